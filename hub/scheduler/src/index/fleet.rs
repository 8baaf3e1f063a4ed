//! Assigns each cluster name an id, and stores the cluster and its scores under that id.
//!
//! A name keeps its id while a ManagedCluster, an AddOnPlacementScore or a PlacementDecision refers to it.

use std::sync::Arc;

use super::cluster::{Cluster, Resource, Scores};
use super::holders::Holders;
use super::ids::{ClusterId, ClusterIds};
use crate::util::{FastMap, least};

/// Sorts as a cluster's name does. The number holds the name's first bytes, which settle most comparisons.
pub type NameOrder<'a> = (u128, &'a str);

fn first_bytes(name: &str) -> u128 {
    u128::from_be_bytes(std::array::from_fn(|position| name.as_bytes().get(position).copied().unwrap_or(0)))
}

#[derive(Default)]
struct Record {
    /// Absent if only scores or decisions refer to the name.
    cluster: Option<Cluster>,
    scores: Vec<Scores>,
}

#[derive(Default)]
pub struct Fleet {
    ids: FastMap<Arc<str>, ClusterId>,
    /// Indexed by id.
    records: Vec<Record>,
    /// Indexed by id: the name, after its [`first_bytes`].
    names: Vec<(u128, Arc<str>)>,
    /// Indexed by id: how many decisions list the cluster, including those that are not written yet.
    decision_counts: Vec<u32>,
    /// Indexed by resource, then by id. A ranking reads these for every candidate, so they lie close together.
    allocatable: [Vec<Option<f64>>; 2],
    free_ids: Vec<ClusterId>,
    tainted: ClusterIds,
    pub labels: Holders,
    pub claims: Holders,
}

impl Fleet {
    /// The id of `name`, which is assigned if it has none. A caller that then stores nothing under it must call
    /// [`Self::free_if_unused`].
    pub fn id(&mut self, name: &str) -> ClusterId {
        if let Some(&id) = self.ids.get(name) {
            return id;
        }
        let name = Arc::<str>::from(name);
        let id = self.free_ids.pop().unwrap_or_else(|| {
            self.records.push(Record::default());
            self.names.push(Default::default());
            self.decision_counts.push(0);
            self.allocatable.iter_mut().for_each(|amounts| amounts.push(None));
            (self.records.len() - 1) as ClusterId
        });
        self.names[id as usize] = (first_bytes(&name), name.clone());
        self.ids.insert(name, id);
        id
    }

    pub fn find(&self, name: &str) -> Option<ClusterId> {
        self.ids.get(name).copied()
    }

    pub fn free_if_unused(&mut self, id: ClusterId) {
        let Record { cluster, scores } = &self.records[id as usize];
        if cluster.is_none() && scores.is_empty() && self.decision_counts[id as usize] == 0 {
            self.free_ids.extend(self.ids.remove(&self.names[id as usize].1));
        }
    }

    /// Every id is below this.
    pub fn id_limit(&self) -> usize {
        self.records.len()
    }

    pub fn name(&self, id: ClusterId) -> &Arc<str> {
        &self.names[id as usize].1
    }

    pub fn name_order(&self, id: ClusterId) -> NameOrder<'_> {
        let (first_bytes, name) = &self.names[id as usize];
        (*first_bytes, name)
    }

    pub fn sort_by_name(&self, ids: &mut [ClusterId]) {
        ids.sort_by_key(|&id| self.name_order(id));
    }

    /// The first `count` of `ids` in name order.
    pub fn first_by_name(&self, ids: impl Iterator<Item = ClusterId>, count: usize) -> Vec<ClusterId> {
        let mut first = least(ids, count, |left, right| self.name_order(*left).cmp(&self.name_order(*right)));
        self.sort_by_name(&mut first);
        first
    }

    pub fn cluster(&self, id: ClusterId) -> Option<&Cluster> {
        self.records[id as usize].cluster.as_ref()
    }

    pub fn clusters(&self) -> impl Iterator<Item = (ClusterId, &Cluster)> {
        (0..).zip(&self.records).filter_map(|(id, record)| Some((id, record.cluster.as_ref()?)))
    }

    /// The clusters that have at least one taint.
    pub fn tainted(&self) -> &ClusterIds {
        &self.tainted
    }

    /// Stores or removes a cluster, and returns the previous one.
    pub fn replace_cluster(&mut self, id: ClusterId, cluster: Option<Cluster>) -> Option<Cluster> {
        self.tainted.set(id, cluster.as_ref().is_some_and(|cluster| !cluster.taints.is_empty()));
        let stored = &mut self.records[id as usize].cluster;
        let (old, new) = (stored.as_ref(), cluster.as_ref());
        self.labels.replace(id, old.map(|old| &old.labels), new.map(|new| &new.labels));
        self.claims.replace(id, old.map(|old| &old.claims), new.map(|new| &new.claims));
        for resource in Resource::ALL {
            self.allocatable[resource as usize][id as usize] = new.and_then(|new| new.allocatable(resource));
        }
        std::mem::replace(stored, cluster)
    }

    pub fn allocatable(&self, id: ClusterId, resource: Resource) -> Option<f64> {
        self.allocatable[resource as usize][id as usize]
    }

    /// The cluster's AddOnPlacementScore that is named `resource`.
    pub fn scores(&self, id: ClusterId, resource: &str) -> Option<&Scores> {
        self.records[id as usize].scores.iter().find(|scores| *scores.resource == *resource)
    }

    pub fn replace_scores(&mut self, id: ClusterId, resource: &str, scores: Option<Scores>) {
        let stored = &mut self.records[id as usize].scores;
        stored.retain(|scores| *scores.resource != *resource);
        stored.extend(scores);
    }

    pub fn decision_counts(&self) -> &[u32] {
        &self.decision_counts
    }

    pub fn add_decision(&mut self, id: ClusterId) {
        self.decision_counts[id as usize] += 1;
    }

    pub fn drop_decision(&mut self, id: ClusterId) {
        self.decision_counts[id as usize] -= 1;
        self.free_if_unused(id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_sort_as_text_whatever_their_length() {
        let long = "prod-eu-west-1-cluster";
        let names = ["b", &format!("{long}-2"), "a-1", long, "", &long[..16], "a", &format!("{long}-10"), &long[..15]];
        let mut fleet = Fleet::default();
        let ids = names.map(|name| fleet.id(name));
        let mut sorted = names.to_vec();
        sorted.sort_unstable();
        for count in 0..=names.len() + 1 {
            let first = fleet.first_by_name(ids.into_iter(), count);
            assert_eq!(Vec::from_iter(first.iter().map(|&id| &**fleet.name(id))), sorted[..count.min(names.len())]);
        }
    }
}
