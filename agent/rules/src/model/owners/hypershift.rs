//! HyperShift: a HostedCluster's declaration applies to every pod in its control plane's namespace, whichever
//! controller created the pod.
//!
//! HyperShift's pod labels are not used, because the pods that do not get the declaration do not get those labels
//! either.

use std::sync::Arc;

use berth_crds::berth::HostedClusterMatch;
use berth_crds::kind::Kind;
use berth_crds::names::clip;
use k8s_openapi::api::core::v1::{self as core, Toleration};
use serde_json::Value;

use crate::model::control_plane::{
    self, CLUSTER_KEY, HOSTED_CLUSTERS, HOSTED_CONTROL_PLANES, MANAGED_CLUSTER_NAME, MARK, NODE_SIZE,
};
use crate::model::maps::Labels;
use crate::model::namespace::{Namespace, parse_node_selector};
use crate::model::owners::declaration::Declaration;
use crate::model::owners::integration::{OwnerIntegration, OwnerLookup, PodLocation, non_empty_text};
use crate::model::owners::store::{OwnerFacts, OwnerObject, Owners, SizeClass};
use crate::model::pod::Pod;

pub(crate) static INTEGRATION: OwnerIntegration = OwnerIntegration {
    matched_by: |target| target.hosted_clusters.as_ref().map(HostedClusterMatch::owners),
    kinds: &[HOSTED_CLUSTERS, HOSTED_CONTROL_PLANES],
    pod_location: PodLocation::DedicatedNamespace { label: MARK.0, value: Some(MARK.1) },
    best_effort: false,
    remedy: None,
    read,
    owners_for: |owners, namespace| hosted_cluster(owners, namespace).into_iter().collect(),
    may_have_pods_in,
    owner_of,
    lookups,
};

/// A HostedControlPlane links to its HostedCluster.
pub(super) fn read(kind: &Kind, object: &Value) -> OwnerFacts {
    let metadata = &object["metadata"];
    if *kind == HOSTED_CONTROL_PLANES {
        return OwnerFacts {
            links: non_empty_text(&metadata["annotations"][CLUSTER_KEY]).into_iter().collect(),
            ..OwnerFacts::default()
        };
    }
    let [owner_namespace, name] =
        ["namespace", "name"].map(|field| non_empty_text(&metadata[field]).unwrap_or_default());
    let namespace = control_plane::namespace(&owner_namespace, &name);
    let mut declaration = Declaration::read(&object["spec"], "spec", |spec| {
        Ok(Declaration {
            node_selector: spec.get::<Labels>("nodeSelector")?.filter(|selector| !selector.is_empty()),
            tolerations: spec.get("tolerations")?.unwrap_or_default(),
            labels: spec.get("labels")?.unwrap_or_default(),
            ..Declaration::default()
        })
    });
    // Nodes that are set aside for control planes have these taints.
    let taints = [("hypershift.openshift.io/control-plane", "true"), (CLUSTER_KEY, &namespace)];
    declaration.default_tolerations.extend(taints.map(|(key, value)| Toleration {
        key: Some(key.into()),
        value: Some(value.into()),
        effect: Some("NoSchedule".into()),
        ..Toleration::default()
    }));
    OwnerFacts {
        declaration,
        managed_cluster: non_empty_text(&metadata["annotations"][MANAGED_CLUSTER_NAME]),
        size_class: size_class(metadata),
        ..OwnerFacts::default()
    }
}

/// The label holds the size that the cluster should have. HyperShift copies it into the additional selector only once
/// nodes of that size are ready, so the selector may be behind.
fn size_class(metadata: &Value) -> Option<SizeClass> {
    let annotation = |name| metadata["annotations"][format!("hypershift.openshift.io/{name}")].as_str();
    let is_dedicated = annotation("topology") == Some("dedicated-request-serving-components");
    let selector = annotation("request-serving-node-additional-selector").filter(|_| is_dedicated);
    let selected = parse_node_selector(selector.unwrap_or_default()).remove(NODE_SIZE).filter(|size| !size.is_empty());
    let is_required = selected.is_some();
    let name = non_empty_text(&metadata["labels"]["hypershift.openshift.io/hosted-cluster-size"]).or(selected)?;
    Some(SizeClass { name: clip(&name, 63), is_required })
}

fn may_have_pods_in(owners: &Owners, namespace: &Namespace) -> bool {
    control_plane::is_marked(&namespace.labels) || named(owners, namespace).is_some()
}

/// The namespace and name of the HostedCluster that the namespace's HostedControlPlane points to.
fn named<'a>(owners: &'a Owners, namespace: &Namespace) -> Option<(&'a str, &'a str)> {
    control_plane::named(owners.within(&HOSTED_CONTROL_PLANES, &namespace.name).flat_map(|plane| &plane.facts.links))
}

fn owner_of(owners: &Owners, pod: &Pod, namespace: &Namespace) -> Option<Arc<OwnerObject>> {
    // This pod must run beside its virtual machine.
    if pod.labels.get("app").is_some_and(|app| app == "vmi-console-debug") {
        return None;
    }
    hosted_cluster(owners, namespace).cloned()
}

fn hosted_cluster<'a>(owners: &'a Owners, namespace: &Namespace) -> Option<&'a Arc<OwnerObject>> {
    let clusters_in = |owner_namespace: &str| {
        owners.within(&HOSTED_CLUSTERS, owner_namespace).map(|cluster| (cluster.name.as_str(), cluster))
    };
    control_plane::owner(
        &namespace.name,
        control_plane::is_marked(&namespace.labels),
        named(owners, namespace),
        clusters_in,
    )
}

fn lookups(owners: &Owners, _: &core::Pod, namespace: &Namespace) -> Vec<OwnerLookup> {
    match named(owners, namespace) {
        Some((owner_namespace, name)) => {
            vec![OwnerLookup {
                kind: &HOSTED_CLUSTERS,
                namespace: Some(owner_namespace.into()),
                name: Some(name.into()),
            }]
        }
        None if may_have_pods_in(owners, namespace) => {
            vec![OwnerLookup::within(&HOSTED_CONTROL_PLANES, namespace), OwnerLookup::all(&HOSTED_CLUSTERS)]
        }
        None => Vec::new(),
    }
}
