//! ACM in hosted mode: a hosted cluster's klusterlet runs on the hosting cluster, in `klusterlet-<ManagedCluster>`.
//!
//! ACM names that ManagedCluster in one of two ways, and neither includes the HostedCluster's namespace:
//!
//! - As the HostedCluster's annotation says, or else like the HostedCluster.
//! - `<hosting cluster>-<HostedCluster>`, if it discovered the cluster. The hosting cluster's own Klusterlets give the
//!   first part.
//!
//! So several HostedClusters can claim one namespace, which then has no owner. No claim outranks another, because a
//! tenant could otherwise take over a neighbour's klusterlet with an annotation.

use std::sync::Arc;

use berth_crds::kind::Kind;
use k8s_openapi::api::core::v1 as core;
use serde_json::Value;

use crate::model::control_plane::HOSTED_CLUSTERS;
use crate::model::namespace::Namespace;
use crate::model::owners::hypershift;
use crate::model::owners::integration::{OwnerIntegration, OwnerLookup, PodLocation, non_empty_text};
use crate::model::owners::store::{OwnerFacts, OwnerObject, Owners};

pub(super) const KLUSTERLETS: Kind =
    Kind::new("operator.open-cluster-management.io", "v1", "Klusterlet", "klusterlets");
const NAMESPACE_PREFIX: &str = "klusterlet-";

pub(crate) static INTEGRATION: OwnerIntegration = OwnerIntegration {
    matched_by: |target| {
        let matched = target.hosted_clusters.as_ref()?;
        (matched.include_klusterlet == Some(true)).then(|| matched.owners())
    },
    kinds: &[HOSTED_CLUSTERS, KLUSTERLETS],
    pod_location: PodLocation::DedicatedNamespace {
        label: "open-cluster-management.io/created-by-klusterlet",
        value: None,
    },
    best_effort: false,
    remedy: Some(
        "ACM does not place a klusterlet by its HostedCluster; give its ManagedCluster the annotations \
         open-cluster-management/nodeSelector and open-cluster-management/tolerations, or apply a NodePlacement with \
         hostedClusters.includeKlusterlet",
    ),
    read,
    owners_for: |owners, namespace| hosted_cluster(owners, namespace).into_iter().collect(),
    may_have_pods_in: |owners, namespace| !claimants(owners, namespace).is_empty(),
    owner_of: |owners, _, namespace| hosted_cluster(owners, namespace).cloned(),
    lookups,
};

/// A Klusterlet that registers this cluster itself, and not a hosted one, links to the name that its hub uses.
fn read(kind: &Kind, object: &Value) -> OwnerFacts {
    if *kind == HOSTED_CLUSTERS {
        return hypershift::read(kind, object);
    }
    let spec = &object["spec"];
    let is_hosted = matches!(spec["deployOption"]["mode"].as_str(), Some("Hosted" | "SingletonHosted"));
    let name = non_empty_text(&spec["clusterName"]).filter(|_| !is_hosted);
    OwnerFacts { links: name.into_iter().collect(), ..OwnerFacts::default() }
}

/// The HostedClusters whose klusterlet ACM would run in this namespace.
pub(crate) fn claimants<'a>(owners: &'a Owners, namespace: &Namespace) -> Vec<&'a Arc<OwnerObject>> {
    let Some(managed_cluster) = namespace.name.strip_prefix(NAMESPACE_PREFIX) else { return Vec::new() };
    let hosts = owners.within(&KLUSTERLETS, "").flat_map(|klusterlet| &klusterlet.facts.links);
    let discovered: Vec<&str> =
        hosts.filter_map(|host| managed_cluster.strip_prefix(host.as_str())?.strip_prefix('-')).collect();
    let claims = |cluster: &&Arc<OwnerObject>| {
        cluster.facts.managed_cluster.as_ref().unwrap_or(&cluster.name) == managed_cluster
            || discovered.contains(&cluster.name.as_str())
    };
    owners.all(&HOSTED_CLUSTERS).filter(claims).collect()
}

fn hosted_cluster<'a>(owners: &'a Owners, namespace: &Namespace) -> Option<&'a Arc<OwnerObject>> {
    match claimants(owners, namespace)[..] {
        [only] => Some(only),
        _ => None,
    }
}

fn lookups(owners: &Owners, _: &core::Pod, namespace: &Namespace) -> Vec<OwnerLookup> {
    let is_unclaimed = namespace.name.starts_with(NAMESPACE_PREFIX) && claimants(owners, namespace).is_empty();
    INTEGRATION.kinds.iter().filter(|_| is_unclaimed).map(OwnerLookup::all).collect()
}
