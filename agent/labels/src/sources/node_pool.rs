//! HyperShift's NodePools. They are in the hosting cluster, and the hub relays them with the policy.
//!
//! HyperShift writes a NodePool's labels and taints to a Node once, and records nothing.

use std::borrow::Cow;
use std::collections::HashMap;

use berth_crds::berth::{LabelSource, NodePool, NodePools};

use crate::annotations::LABELS_SYNCED;
use crate::object::ObjectSummary;
use crate::policy::Purpose;
use crate::sources::source::{
    DeliveryGap, Find, MissingSource, Source, SourceKind, Sources, Subject, label_offers, taint_offers,
};

/// HyperShift's label that names a Node's NodePool.
const POOL_LABEL: &str = "hypershift.openshift.io/nodePool";
/// Karpenter's label on the Nodes that it makes. HyperShift writes nothing to those.
const KARPENTER_POOL: &str = "karpenter.sh/nodepool";
const NOT_RELAYED: &str = "the hub relays none, since the ManagedCluster names no HostedCluster in berth.dev/hosted-by";

static OLDER_NODE: DeliveryGap = DeliveryGap {
    reason: "OlderNode",
    cause: "an edit of a NodePool reaches only Nodes that are made after it",
    remedy: "replace the Node",
};

pub static SOURCE: SourceKind = SourceKind {
    from: LabelSource::NodePool,
    kinds: &[],
    find: Find::ForRule(|policy, _| {
        Box::new(Relayed(match &policy.node_pools {
            None => Err(NOT_RELAYED),
            Some(NodePools { error, .. }) if !error.is_empty() => Err(error),
            Some(NodePools { pools, .. }) => Ok(pools.iter().map(|pool| (pool.name.as_str(), source(pool))).collect()),
        }))
    }),
};

/// The NodePools by name, or why they are not known.
struct Relayed<'a>(Result<HashMap<&'a str, Source<'a>>, &'a str>);

impl Sources for Relayed<'_> {
    fn of<'s>(&'s self, node: &Subject<'s>) -> Result<Option<&'s Source<'s>>, MissingSource<'s>> {
        if self.0.is_ok() && is_unsynced(node.summary) {
            return Err(MissingSource::NotSynced);
        }
        let Some(name) = node.summary.label(POOL_LABEL) else { return Ok(None) };
        let pools = self.0.as_ref().map_err(|cause| MissingSource::NodePoolsUnknown(cause))?;
        pools.get(name).map(Some).ok_or(MissingSource::NodePoolNotFound(name))
    }
}

/// For a Node of a hosted cluster: whether HyperShift has yet to write to it.
pub fn is_unsynced(node: &ObjectSummary) -> bool {
    node.annotation(LABELS_SYNCED).is_none() && node.label(KARPENTER_POOL).is_none()
}

fn source(pool: &NodePool) -> Source<'_> {
    let labels = label_offers(Some(&pool.node_labels), Purpose::Nodes, Some(&OLDER_NODE));
    Source {
        name: format!("NodePool/{}", pool.name),
        labels: Cow::Owned((&pool.labels).into()),
        offered_labels: labels.filter(|(key, _)| key != POOL_LABEL).collect(),
        offered_taints: taint_offers(&pool.taints, Some(&OLDER_NODE)),
        stale: Vec::new(),
        is_adopted_from: true,
    }
}
