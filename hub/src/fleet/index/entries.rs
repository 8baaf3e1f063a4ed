//! What one cluster gets: an entry for each Placement that selects it. Its agent stores each as an Assignment.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use berth_crds::berth::{AssignedGroup, NodePools, PlacementName};
use kube::ResourceExt;

use super::state::Index;
use crate::fleet::{cluster_hash, policies::desired::DesiredPolicies};

/// A cluster's labels are stored in its Assignments beside the policies, and those must fit into etcd.
const MAX_LABEL_BYTES: usize = 64 * 1024;

pub type Entries = BTreeMap<PlacementName, Entry>;

#[derive(Debug, Default, PartialEq)]
pub struct Entry {
    pub group: AssignedGroup,
    pub desired: Arc<DesiredPolicies>,
    /// This and `node_pools` are filled in only by [`Index::entries_for_agent`].
    pub cluster_labels: Option<BTreeMap<String, String>>,
    pub node_pools: Option<NodePools>,
}

impl Index {
    /// The cluster's entries under the current decisions. [`Self::entries_for_agent`] applies the limits.
    pub fn entries(&self, cluster: &str) -> Entries {
        let slices = self.slices_of_cluster.get(cluster).into_iter().flatten().map(|key| &self.slices[key]);
        let mut entries = Entries::new();
        for slice in slices.filter(|slice| self.is_bound(cluster, &slice.placement.namespace)) {
            // A cluster that changes groups is briefly in two. Use the one that a rollout reaches last.
            if entries.get(&slice.placement).is_none_or(|entry| entry.group.index < slice.group.index) {
                entries.insert(slice.placement.clone(), self.entry(cluster, &slice.placement, &slice.group));
            }
        }
        entries
    }

    pub(super) fn entry(&self, cluster: &str, placement: &PlacementName, group: &AssignedGroup) -> Entry {
        let desired = match (self.policy_targets.get(placement), self.clusters.get(cluster)) {
            (Some(targets), Some(cluster)) => targets.desired(cluster_hash::of(cluster)),
            _ => Arc::default(),
        };
        Entry { group: group.clone(), desired, ..Entry::default() }
    }

    /// Adds what the entries' policies read beside their specs.
    pub(super) fn add_inputs(&self, cluster: &str, entries: &mut Entries, now: Instant) {
        for entry in entries.values_mut() {
            let reads = entry.desired.reads;
            entry.cluster_labels = if reads.cluster_labels { self.labels_to_send(cluster, None) } else { None };
            entry.node_pools = if reads.node_pools { self.node_pools_for(cluster, now) } else { None };
        }
    }

    /// `previewed` stand in for the cluster's own.
    pub(super) fn labels_to_send(
        &self,
        cluster: &str,
        previewed: Option<&BTreeMap<String, String>>,
    ) -> Option<BTreeMap<String, String>> {
        let labels = previewed.unwrap_or(self.clusters.get(cluster)?.labels());
        let size: usize = labels.iter().map(|(key, value)| key.len() + value.len()).sum();
        (size <= MAX_LABEL_BYTES).then(|| labels.clone())
    }
}
