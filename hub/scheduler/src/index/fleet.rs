//! Assigns each cluster name an id, and stores the cluster and its scores under that id.
//!
//! A name keeps its id while a ManagedCluster, an AddOnPlacementScore or a PlacementDecision refers to it.

use std::sync::Arc;

use super::cluster::{Cluster, Resource, Scores};
use super::holders::Holders;
use super::ids::{ClusterId, ClusterIds};
use crate::util::FastMap;

struct Record {
    name: Arc<str>,
    /// Absent if only scores or decisions refer to the name.
    cluster: Option<Cluster>,
    scores: Vec<Scores>,
}

#[derive(Default)]
pub struct Fleet {
    ids: FastMap<Arc<str>, ClusterId>,
    /// Indexed by id.
    records: Vec<Record>,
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
            self.records.push(Record { name: name.clone(), cluster: None, scores: Vec::new() });
            self.decision_counts.push(0);
            self.allocatable.iter_mut().for_each(|amounts| amounts.push(None));
            (self.records.len() - 1) as ClusterId
        });
        self.records[id as usize].name = name.clone();
        self.ids.insert(name, id);
        id
    }

    pub fn find(&self, name: &str) -> Option<ClusterId> {
        self.ids.get(name).copied()
    }

    pub fn free_if_unused(&mut self, id: ClusterId) {
        let Record { name, cluster, scores } = &self.records[id as usize];
        if cluster.is_none() && scores.is_empty() && self.decision_counts[id as usize] == 0 {
            self.free_ids.extend(self.ids.remove(name));
        }
    }

    /// Every id is below this.
    pub fn id_limit(&self) -> usize {
        self.records.len()
    }

    pub fn name(&self, id: ClusterId) -> &Arc<str> {
        &self.records[id as usize].name
    }

    pub fn sort_by_name(&self, ids: &mut [ClusterId]) {
        ids.sort_by_key(|&id| self.name(id));
    }

    /// The first `count` of `ids` in name order.
    pub fn first_by_name(&self, ids: impl Iterator<Item = ClusterId>, count: usize) -> Vec<ClusterId> {
        let mut ids: Vec<_> = ids.collect();
        if count < ids.len() {
            ids.select_nth_unstable_by_key(count, |&id| self.name(id));
            ids.truncate(count);
        }
        self.sort_by_name(&mut ids);
        ids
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
