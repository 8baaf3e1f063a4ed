//! Which kinds each view reads, and whether a cluster or a dump is a hub's.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use berth_crds::kind::Kind;
use berth_crds::ocm;
use futures::future::try_join_all;
use kube::{
    Api, Client,
    api::{DynamicObject, ListParams},
};

use super::view::Subject;
use crate::{
    connection::{failed, list_if_served, resource},
    input::Document,
    output::print_warning,
};

const CLUSTER: Kind = Kind::new(ocm::GROUP, "v1", "ManagedCluster", "managedclusters");
const DECISION: Kind = Kind::new(ocm::GROUP, "v1beta1", "PlacementDecision", "placementdecisions");
const ASSIGNMENT: Kind = Kind::new("berth.dev", "v1alpha1", "Assignment", "assignments");
const IMPORT: Kind = Kind::new("berth.dev", "v1alpha1", "ClusterImport", "clusterimports");
const PAUSE: Kind = Kind::new("berth.dev", "v1alpha1", "Pause", "pauses");
const FLEET_KINDS: [Kind; 5] = [
    CLUSTER,
    Kind::new(ocm::GROUP, "v1beta1", "Placement", "placements"),
    Kind::new("berth.dev", "v1alpha1", "NodePlacement", "nodeplacements"),
    Kind::new("berth.dev", "v1alpha1", "LabelPropagation", "labelpropagations"),
    Kind::new("berth.dev", "v1alpha1", "ClusterReport", "clusterreports"),
];

/// The further kinds that are needed to count the slots of Footprints. Footprint itself comes first.
const CAPACITY_KINDS: [Kind; 4] = [
    Kind::new("berth.dev", "v1alpha1", "Footprint", "footprints"),
    Kind::new(ocm::GROUP, "v1beta2", "ManagedClusterSet", "managedclustersets"),
    Kind::new(ocm::GROUP, "v1beta2", "ManagedClusterSetBinding", "managedclustersetbindings"),
    DECISION,
];

/// The kinds that a view reads.
///
/// ClusterImports and Pauses are left out if they are forbidden. Those for slots are left out if one of them is forbidden. Unless `follows` asks for later changes too, they are also
/// left out while no Footprint exists.
pub async fn kinds(client: &Client, subject: &Subject, follows: bool) -> BTreeSet<Kind> {
    let mut kinds = match subject {
        Subject::Fleet => BTreeSet::from(FLEET_KINDS),
        Subject::Cluster(_) | Subject::Rollout(_) => FLEET_KINDS.into_iter().chain([DECISION]).collect(),
        Subject::Nodes => return node_kinds(client).await,
    };
    for kind in [IMPORT, PAUSE] {
        match has_objects(client, &kind).await {
            Ok(_) => _ = kinds.insert(kind),
            Err(error) => print_warning(&format!("{}s are left out: {error:#}", kind.kind)),
        }
    }
    match try_join_all(CAPACITY_KINDS.iter().map(|kind| has_objects(client, kind))).await {
        Ok(found) if follows || found[0] == Some(true) => kinds.extend(CAPACITY_KINDS),
        Ok(_) => {}
        Err(error) => print_warning(&format!("Footprints are left out: {error:#}")),
    }
    kinds
}

/// The kinds of further owners are left out if they are forbidden.
async fn node_kinds(client: &Client) -> BTreeSet<Kind> {
    let mut kinds = BTreeSet::from_iter(berth_rules::snapshot_kinds().copied().chain([ASSIGNMENT]));
    for kind in berth_rules::owner_kinds() {
        if !kinds.contains(kind) {
            match has_objects(client, kind).await {
                Ok(_) => _ = kinds.insert(*kind),
                Err(error) => print_warning(&format!("the map may be incomplete: {error:#}")),
            }
        }
    }
    kinds
}

/// Fails if the kind is served and cannot be listed.
pub async fn is_served(client: &Client, kind: &Kind) -> Result<bool> {
    Ok(has_objects(client, kind).await?.is_some())
}

/// `None` if the kind is not served.
async fn has_objects(client: &Client, kind: &Kind) -> Result<Option<bool>> {
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource(kind));
    match api.list_metadata(&ListParams::default().limit(1)).await {
        Ok(first) => Ok(Some(!first.items.is_empty())),
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
        Err(error) => Err(failed(&format!("list {}", kind.plural), error)),
    }
}

/// False for a managed cluster, and an error for one that is neither.
pub async fn is_hub(client: &Client) -> Result<bool> {
    match is_served(client, &CLUSTER).await {
        Ok(true) => Ok(true),
        // The API server checks permissions first, so a managed cluster may forbid a kind that it does not even serve.
        Err(error) if client.list_api_group_resources(&resource(&CLUSTER).api_version).await.is_ok() => Err(error),
        _ if is_served(client, &ASSIGNMENT).await? => Ok(false),
        _ => bail!("this cluster is not a hub and has no agent; choose another with --context, or map it with --nodes"),
    }
}

pub fn is_dump_of_hub(documents: &[Document], wants_nodes: bool) -> Result<bool> {
    let holds = |kind: &Kind| documents.iter().any(|document| kind.describes(&document.object));
    let has_nodes = documents.iter().any(|document| document.kind() == "Node");
    if wants_nodes || (has_nodes && !holds(&CLUSTER)) {
        ensure!(has_nodes, "the files hold no Node; add `kubectl get nodes -o yaml` to the dump");
        return Ok(false);
    }
    ensure!(
        FLEET_KINDS.iter().any(holds),
        "the files hold no ManagedCluster, Placement, policy or Node; dump one of these"
    );
    Ok(true)
}

/// A kind that is not served counts as empty.
pub async fn fetch(client: &Client, subject: &Subject) -> Result<Vec<Document>> {
    let lists = kinds(client, subject, false)
        .await
        .into_iter()
        .map(async |kind| list_if_served(client, &resource(&kind), kind.labels).await);
    Ok(try_join_all(lists).await?.into_iter().flatten().flatten().collect())
}
