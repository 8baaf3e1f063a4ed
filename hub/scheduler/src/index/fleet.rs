//! Gives every cluster name a small number, its slot, so that a set of clusters is a set of bits.
//!
//! A name keeps its slot while a cluster, a score or a decision refers to it. Slots are reused and differ from one
//! process to the next, so no result may depend on their order.

use std::sync::Arc;

use fixedbitset::FixedBitSet;

use crate::FastMap;
use crate::index::cluster::{Cluster, Scores};

pub type ClusterId = u32;

/// A set of slots that grows as needed.
#[derive(Clone, Debug, Default)]
pub struct ClusterIds {
    bits: FixedBitSet,
    count: usize,
    /// No member is lower, so a small set in a large fleet is found without a search.
    floor: usize,
}

impl ClusterIds {
    pub fn contains(&self, id: ClusterId) -> bool {
        self.count > 0 && self.bits.contains(id as usize)
    }

    /// Puts `slot` in or takes it out, and returns whether it was in before.
    pub fn set(&mut self, id: ClusterId, member: bool) -> bool {
        let was_member = self.contains(id);
        if member != was_member {
            self.bits.grow(id as usize + 1);
            self.bits.set(id as usize, member);
            self.floor = if self.count == 0 { id as usize } else { self.floor.min(id as usize) };
            self.count = if member { self.count + 1 } else { self.count - 1 };
        }
        was_member
    }

    pub fn add_all(&mut self, other: &Self) {
        self.bits.union_with(&other.bits);
        self.count = self.bits.count_ones(..);
        self.floor = 0;
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = ClusterId> {
        const WORD: usize = usize::BITS as usize;
        let interner = self.bits.as_slice().iter().enumerate().skip(self.floor / WORD);
        let ids = interner.flat_map(|(index, &word)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| (index * WORD) as ClusterId + rest.trailing_zeros())
        });
        ids.take(self.count)
    }

    pub fn also_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = ClusterId> {
        let (few, many) = if self.count <= other.count { (self, other) } else { (other, self) };
        few.iter().filter(|&id| many.contains(id))
    }

    pub fn not_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = ClusterId> {
        self.iter().filter(|&id| !other.contains(id))
    }
}

impl PartialEq for ClusterIds {
    fn eq(&self, other: &Self) -> bool {
        self.count == other.count && self.bits.is_subset(&other.bits)
    }
}

impl FromIterator<ClusterId> for ClusterIds {
    fn from_iter<I: IntoIterator<Item = ClusterId>>(ids: I) -> Self {
        let mut set = Self::default();
        for id in ids {
            set.set(id, true);
        }
        set
    }
}

struct Record {
    name: Arc<str>,
    cluster: Option<Cluster>,
    scores: Vec<Scores>,
}

#[derive(Default)]
pub struct Fleet {
    ids: FastMap<Arc<str>, ClusterId>,
    records: Vec<Record>,
    /// By slot, how many decisions list the name or are about to.
    decision_counts: Vec<u32>,
    free: Vec<ClusterId>,
    tainted: ClusterIds,
}

impl Fleet {
    /// The slot of `name`. If the caller then stores nothing there, it must call [`Self::free_if_unused`].
    pub fn id(&mut self, name: &str) -> ClusterId {
        if let Some(&id) = self.ids.get(name) {
            return id;
        }
        let name = Arc::<str>::from(name);
        let id = self.free.pop().unwrap_or_else(|| {
            self.records.push(Record { name: name.clone(), cluster: None, scores: Vec::new() });
            self.decision_counts.push(0);
            (self.records.len() - 1) as ClusterId
        });
        self.records[id as usize].name = name.clone();
        self.ids.insert(name, id);
        id
    }

    pub fn find(&self, name: &str) -> Option<ClusterId> {
        self.ids.get(name).copied()
    }

    /// Frees `slot` if nothing refers to it.
    pub fn free_if_unused(&mut self, id: ClusterId) {
        let Record { name, cluster, scores } = &self.records[id as usize];
        if cluster.is_none() && scores.is_empty() && self.decision_counts[id as usize] == 0 {
            self.free.extend(self.ids.remove(name));
        }
    }

    pub fn name(&self, id: ClusterId) -> &Arc<str> {
        &self.records[id as usize].name
    }

    pub fn sort_by_name(&self, ids: &mut [ClusterId]) {
        ids.sort_by_key(|&id| self.name(id));
    }

    /// The first `count` of `slots` in name order.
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

    pub fn tainted(&self) -> &ClusterIds {
        &self.tainted
    }

    /// Returns the facts that were there before.
    pub fn replace_cluster(&mut self, id: ClusterId, cluster: Option<Cluster>) -> Option<Cluster> {
        self.tainted.set(id, cluster.as_ref().is_some_and(|cluster| !cluster.taints.is_empty()));
        std::mem::replace(&mut self.records[id as usize].cluster, cluster)
    }

    pub fn scores(&self, id: ClusterId, resource: &str) -> Option<&Scores> {
        self.records[id as usize].scores.iter().find(|scores| *scores.resource == *resource)
    }

    pub fn replace_scores(&mut self, id: ClusterId, resource: &str, scores: Option<Scores>) {
        let all = &mut self.records[id as usize].scores;
        all.retain(|scores| *scores.resource != *resource);
        all.extend(scores);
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
