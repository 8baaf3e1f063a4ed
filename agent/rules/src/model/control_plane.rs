//! Finds the HostedCluster whose control plane runs in a namespace. Pod placement and label propagation both use this.

use berth_crds::kind::Kind;
use berth_crds::names::{dns_label, dns_subdomain};

use crate::model::maps::Labels;

pub const HOSTED_CLUSTERS: Kind = Kind::new("hypershift.openshift.io", "v1beta1", "HostedCluster", "hostedclusters");
pub const NODE_POOLS: Kind = Kind { kind: "NodePool", plural: "nodepools", ..HOSTED_CLUSTERS };
pub const HOSTED_CONTROL_PLANES: Kind =
    Kind { kind: "HostedControlPlane", plural: "hostedcontrolplanes", ..HOSTED_CLUSTERS };

/// HyperShift's label on a control plane's namespace, and its value.
pub const MARK: (&str, &str) = ("hypershift.openshift.io/hosted-control-plane", "true");
/// The key of the annotation with which a HostedControlPlane names its HostedCluster. It is also the key of the taint
/// on the nodes that are dedicated to that cluster.
pub const CLUSTER_KEY: &str = "hypershift.openshift.io/cluster";
/// The annotation with which a HostedCluster names its ManagedCluster in ACM.
pub const MANAGED_CLUSTER_NAME: &str = "cluster.open-cluster-management.io/managedcluster-name";
/// HyperShift's label on the pods that serve a hosted cluster's requests, such as its API server.
pub(crate) const REQUEST_SERVING: &str = "hypershift.openshift.io/request-serving-component";
/// The label that gives the size class of a node for such pods.
pub(crate) const NODE_SIZE: &str = "hypershift.openshift.io/cluster-size";

/// The namespace of the control plane of the HostedCluster `owner_namespace/name`.
pub(crate) fn namespace(owner_namespace: &str, name: &str) -> String {
    format!("{owner_namespace}-{}", name.replace('.', "-"))
}

pub(crate) fn is_marked(labels: &Labels) -> bool {
    labels.get(MARK.0).is_some_and(|value| value == MARK.1)
}

/// The namespace and name of the HostedCluster that a namespace's HostedControlPlanes give under [`CLUSTER_KEY`].
pub fn named<'a>(annotations: impl Iterator<Item = &'a String>) -> Option<(&'a str, &'a str)> {
    // Anyone who may edit a HostedControlPlane can write any text there, so the names are validated.
    annotations
        .filter_map(|annotation| annotation.split_once('/'))
        .find(|(owner_namespace, name)| dns_label(owner_namespace).and(dns_subdomain(name)).is_ok())
}

/// The HostedCluster whose control plane runs in the namespace `here`. `is_marked` says whether that has the label
/// [`MARK`], and `named` is the result of [`named`] for it.
///
/// `clusters_in` lists the HostedClusters of a namespace, each with its name.
pub fn owner<'a, T, I: Iterator<Item = (&'a str, T)>>(
    here: &str,
    is_marked: bool,
    named: Option<(&str, &str)>,
    clusters_in: impl Fn(&str) -> I,
) -> Option<T> {
    if let Some((owner_namespace, name)) = named {
        if namespace(owner_namespace, name) != here {
            return None;
        }
        return clusters_in(owner_namespace).find(|(found, _)| *found == name).map(|(_, cluster)| cluster);
    }
    if !is_marked {
        return None;
    }
    // Without a HostedControlPlane, only the namespace's name is left to go by. It can be ambiguous, since the
    // HostedClusters `a-b/c` and `a/b-c` give the same name, and then the namespace has no owner.
    let owner_namespaces = here.match_indices('-').map(|(dash, _)| &here[..dash]);
    let mut candidates = owner_namespaces.flat_map(|owner_namespace| {
        clusters_in(owner_namespace).filter(move |(name, _)| namespace(owner_namespace, name) == here)
    });
    match (candidates.next(), candidates.next()) {
        (Some((_, cluster)), None) => Some(cluster),
        _ => None,
    }
}
