//! Gives every cluster name a small number, its slot, so that a set of clusters is a set of bits.
//!
//! A name keeps its slot while a cluster, a score or a decision refers to it. Slots are reused and differ from one
//! process to the next, so no result may depend on their order.

use std::sync::Arc;

use fixedbitset::FixedBitSet;

use crate::FastMap;
use crate::cluster::{Cluster, Scores};

pub type Slot = u32;

/// A set of slots that grows as needed.
#[derive(Clone, Debug, Default)]
pub struct Slots {
    bits: FixedBitSet,
    count: usize,
    /// No member is lower, so a small set in a large fleet is found without a search.
    floor: usize,
}

impl Slots {
    pub fn contains(&self, slot: Slot) -> bool {
        self.count > 0 && self.bits.contains(slot as usize)
    }

    /// Puts `slot` in or takes it out, and returns whether it was in before.
    pub fn set(&mut self, slot: Slot, member: bool) -> bool {
        let was_member = self.contains(slot);
        if member != was_member {
            self.bits.grow(slot as usize + 1);
            self.bits.set(slot as usize, member);
            self.floor = if self.count == 0 { slot as usize } else { self.floor.min(slot as usize) };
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

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        const WORD: usize = usize::BITS as usize;
        let words = self.bits.as_slice().iter().enumerate().skip(self.floor / WORD);
        let slots = words.flat_map(|(index, &word)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| (index * WORD) as Slot + rest.trailing_zeros())
        });
        slots.take(self.count)
    }

    pub fn also_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Slot> {
        let (few, many) = if self.count <= other.count { (self, other) } else { (other, self) };
        few.iter().filter(|&slot| many.contains(slot))
    }

    pub fn not_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Slot> {
        self.iter().filter(|&slot| !other.contains(slot))
    }
}

impl PartialEq for Slots {
    fn eq(&self, other: &Self) -> bool {
        self.count == other.count && self.bits.is_subset(&other.bits)
    }
}

impl FromIterator<Slot> for Slots {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut set = Self::default();
        for slot in slots {
            set.set(slot, true);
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
    slots: FastMap<Arc<str>, Slot>,
    records: Vec<Record>,
    /// By slot, how many decisions list the name or are about to.
    uses: Vec<u32>,
    free: Vec<Slot>,
    tainted: Slots,
}

impl Fleet {
    /// The slot of `name`. If the caller then stores nothing there, it must call [`Self::tidy`].
    pub fn slot(&mut self, name: &str) -> Slot {
        if let Some(&slot) = self.slots.get(name) {
            return slot;
        }
        let name = Arc::<str>::from(name);
        let slot = self.free.pop().unwrap_or_else(|| {
            self.records.push(Record { name: name.clone(), cluster: None, scores: Vec::new() });
            self.uses.push(0);
            (self.records.len() - 1) as Slot
        });
        self.records[slot as usize].name = name.clone();
        self.slots.insert(name, slot);
        slot
    }

    pub fn find(&self, name: &str) -> Option<Slot> {
        self.slots.get(name).copied()
    }

    /// Frees `slot` if nothing refers to it.
    pub fn tidy(&mut self, slot: Slot) {
        let Record { name, cluster, scores } = &self.records[slot as usize];
        if cluster.is_none() && scores.is_empty() && self.uses[slot as usize] == 0 {
            self.free.extend(self.slots.remove(name));
        }
    }

    pub fn name(&self, slot: Slot) -> &Arc<str> {
        &self.records[slot as usize].name
    }

    pub fn sort_by_name(&self, slots: &mut [Slot]) {
        slots.sort_by_key(|&slot| self.name(slot));
    }

    /// The first `count` of `slots` in name order.
    pub fn first_by_name(&self, slots: impl Iterator<Item = Slot>, count: usize) -> Vec<Slot> {
        let mut slots: Vec<_> = slots.collect();
        if count < slots.len() {
            slots.select_nth_unstable_by_key(count, |&slot| self.name(slot));
            slots.truncate(count);
        }
        self.sort_by_name(&mut slots);
        slots
    }

    pub fn cluster(&self, slot: Slot) -> Option<&Cluster> {
        self.records[slot as usize].cluster.as_ref()
    }

    pub fn clusters(&self) -> impl Iterator<Item = (Slot, &Cluster)> {
        (0..).zip(&self.records).filter_map(|(slot, record)| Some((slot, record.cluster.as_ref()?)))
    }

    pub fn tainted(&self) -> &Slots {
        &self.tainted
    }

    /// Returns the facts that were there before.
    pub fn replace_cluster(&mut self, slot: Slot, cluster: Option<Cluster>) -> Option<Cluster> {
        self.tainted.set(slot, cluster.as_ref().is_some_and(|cluster| !cluster.taints.is_empty()));
        std::mem::replace(&mut self.records[slot as usize].cluster, cluster)
    }

    pub fn scores(&self, slot: Slot, resource: &str) -> Option<&Scores> {
        self.records[slot as usize].scores.iter().find(|scores| *scores.resource == *resource)
    }

    pub fn replace_scores(&mut self, slot: Slot, resource: &str, scores: Option<Scores>) {
        let all = &mut self.records[slot as usize].scores;
        all.retain(|scores| *scores.resource != *resource);
        all.extend(scores);
    }

    pub fn uses(&self) -> &[u32] {
        &self.uses
    }

    pub fn add_use(&mut self, slot: Slot) {
        self.uses[slot as usize] += 1;
    }

    pub fn drop_use(&mut self, slot: Slot) {
        self.uses[slot as usize] -= 1;
        self.tidy(slot);
    }
}
