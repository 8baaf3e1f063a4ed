//! The PlacementDecisions that exist, by Placement, whoever wrote them.
//!
//! The ledger also keeps the fleet's count of how often each cluster is used. A pick counts from the moment that it
//! is made, so Placements that are decided together balance as if each had waited for the one before.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use berth_crds::ocm::{ClusterDecision, GROUP_INDEX_LABEL, GROUP_NAME_LABEL, PlacementDecision};

use crate::decisions::group::GroupId;
use crate::decisions::layout::SLICE_CAPACITY;
use crate::index::fleet::{ClusterId, ClusterIds, Fleet};
use crate::index::reservation::Reservation;
use crate::{FastMap, Key, decisions::entry_scores};

/// One PlacementDecision.
pub struct Slice {
    pub name: Arc<str>,
    pub version: Arc<str>,
    /// Absent if a label is missing or malformed.
    pub group: Option<GroupId>,
    pub clusters: Vec<ClusterId>,
    /// In the order of `clusters`, or empty if no entry has one.
    scores: Box<[Option<i64>]>,
    /// Whether the entries are in order and give no reason.
    pub is_normalized: bool,
    pub is_terminating: bool,
    /// Whether it is called `<placement>-decision-<number>`.
    pub is_well_named: bool,
    pub reservations: Vec<Reservation>,
}

/// A slice's name after its length, which puts `decision-2` before `decision-10`.
type Position = (usize, Arc<str>);

fn position(name: &Arc<str>) -> Position {
    (name.len(), name.clone())
}

impl Slice {
    pub fn position(&self) -> Position {
        position(&self.name)
    }

    pub fn scores(&self) -> impl Iterator<Item = (ClusterId, Option<i64>)> {
        self.clusters.iter().copied().zip(self.scores.iter().copied().chain(std::iter::repeat(None)))
    }
}

/// The decisions of one Placement.
#[derive(Default)]
pub struct PlacementSlices {
    /// Each with its number, which is its place in `numbered`.
    slices: BTreeMap<Position, (u32, Slice)>,
    numbered: Vec<Option<Position>>,
    not_full: BTreeSet<Position>,
    listed: ClusterIds,
    /// For each listed cluster, the number of the slice that took it last.
    homes: FastMap<ClusterId, u32>,
    /// For each cluster that is listed more than once, how often beyond the first.
    repeats: FastMap<ClusterId, u32>,
    /// Picks whose write has not been seen yet.
    assumed: ClusterIds,
}

impl PlacementSlices {
    pub fn slices(&self) -> impl Iterator<Item = &Slice> {
        self.slices.values().map(|(_, slice)| slice)
    }

    /// Those that are not full, in order.
    pub fn not_full(&self) -> impl Iterator<Item = &Slice> {
        self.not_full.iter().map(|position| &self.slices[position].1)
    }

    /// The first slice that lists the cluster.
    pub fn slice_of(&self, id: ClusterId) -> Option<&Slice> {
        let number = self.homes.get(&id).filter(|_| !self.repeats.contains_key(&id));
        let home = number.and_then(|&number| self.slices.get(self.numbered[number as usize].as_ref()?));
        home.map(|(_, slice)| slice).into_iter().chain(self.slices()).find(|slice| slice.clusters.contains(&id))
    }

    /// Whether some cluster is listed twice.
    pub fn overlaps(&self) -> bool {
        !self.repeats.is_empty()
    }

    pub fn listed(&self) -> &ClusterIds {
        &self.listed
    }

    /// Each cluster as often as this Placement adds to its count of uses.
    pub fn decision_counts(&self) -> impl Iterator<Item = ClusterId> {
        self.slices().flat_map(|slice| slice.clusters.iter().copied()).chain(self.assumed.iter())
    }

    /// `went` and `came` tell its entries from those of the slice that it replaces, if any.
    fn store(&mut self, slice: Slice, went: &[ClusterId], came: &[ClusterId]) {
        let position = slice.position();
        let number = self.slices.get(&position).map(|(number, _)| *number).unwrap_or_else(|| {
            let free = self.numbered.iter().position(Option::is_none).unwrap_or(self.numbered.len());
            self.numbered.resize(self.numbered.len().max(free + 1), None);
            self.numbered[free] = Some(position.clone());
            free as u32
        });
        self.unlist(went);
        for &id in came {
            self.homes.insert(id, number);
            if self.listed.set(id, true) {
                *self.repeats.entry(id).or_default() += 1;
            }
        }
        if slice.clusters.len() < SLICE_CAPACITY {
            self.not_full.insert(position.clone());
        } else {
            self.not_full.remove(&position);
        }
        self.slices.insert(position, (number, slice));
    }

    fn unlist(&mut self, clusters: &[ClusterId]) {
        for &id in clusters {
            match self.repeats.remove(&id) {
                Some(repeats) => self.repeats.extend((repeats > 1).then_some((id, repeats - 1))),
                None => {
                    self.listed.set(id, false);
                    self.homes.remove(&id);
                }
            }
        }
    }

    fn take(&mut self, name: &Arc<str>) -> Option<Slice> {
        let (number, slice) = self.slices.remove(&position(name))?;
        self.numbered[number as usize] = None;
        self.not_full.remove(&slice.position());
        self.unlist(&slice.clusters);
        Some(slice)
    }
}

#[derive(Default)]
pub struct DecisionIndex {
    by_placement: FastMap<Key, PlacementSlices>,
    /// The Placement of each PlacementDecision. Its name is empty for one that belongs to none.
    owners: FastMap<Key, Key>,
}

impl DecisionIndex {
    pub fn slices(&self, placement: &Key) -> &PlacementSlices {
        static EMPTY: LazyLock<PlacementSlices> = LazyLock::new(PlacementSlices::default);
        self.by_placement.get(placement).unwrap_or(&EMPTY)
    }

    pub fn slice(&self, decision: &Key) -> Option<&Slice> {
        self.slices(self.owners.get(decision)?).slices.get(&position(&decision.name)).map(|(_, slice)| slice)
    }

    pub fn owner(&self, decision: &Key) -> Option<&Key> {
        self.owners.get(decision)
    }

    /// Stores a PlacementDecision, and returns the Placement that it belongs to. If that had it before, it also
    /// returns the clusters that have entered or left it, and perhaps some others.
    pub fn put(&mut self, decision: &PlacementDecision, fleet: &mut Fleet) -> (Key, Option<Vec<ClusterId>>) {
        let (key, metadata) = (Key::of(&decision.metadata), &decision.metadata);
        let mut controllers = metadata.owner_references.iter().flatten().filter(|owner| owner.controller == Some(true));
        let controller = controllers.find(|owner| owner.kind == "Placement").map(|owner| owner.name.as_str());
        let owner = key.sibling(decision.placement().or(controller).unwrap_or_default());

        let entries = decision.status.as_ref().map_or(&[][..], |status| &status.decisions);
        let old = self.slices(&owner).slices.get(&position(&key.name)).map(|(_, slice)| slice);
        let is_known = old.is_some();
        let (clusters, went, came) = compare(old.map_or(&[], |slice| &slice.clusters), entries, fleet);
        came.iter().for_each(|&id| fleet.add_decision(id));
        went.iter().for_each(|&id| fleet.drop_decision(id));
        if !is_known {
            self.remove(&key, fleet);
            self.owners.insert(key.clone(), owner.clone());
        }
        let slices = self.by_placement.entry(owner.clone()).or_default();
        came.iter().filter(|&&id| slices.assumed.set(id, false)).for_each(|&id| fleet.drop_decision(id));

        let has_scores = entries.iter().any(|entry| entry.score.is_some());
        let number = key.name.strip_prefix(&*owner.name).and_then(|rest| rest.strip_prefix("-decision-"));
        let slice = Slice {
            name: key.name.clone(),
            version: metadata.resource_version.as_deref().unwrap_or_default().into(),
            group: group_of(decision),
            clusters,
            scores: entries.iter().filter(|_| has_scores).map(|entry| entry.score).collect(),
            is_normalized: entries.iter().map(entry_scores::order).is_sorted()
                && entries.iter().all(|it| it.reason.is_empty()),
            is_terminating: metadata.deletion_timestamp.is_some(),
            is_well_named: number.is_some_and(|number| number.parse::<u32>().is_ok()),
            reservations: Reservation::read(decision),
        };
        slices.store(slice, &went, &came);
        (owner, is_known.then(|| [went, came].concat()))
    }

    pub fn remove(&mut self, decision: &Key, fleet: &mut Fleet) {
        let Some(owner) = self.owners.remove(decision) else { return };
        let slice = self.by_placement.get_mut(&owner).and_then(|slices| slices.take(&decision.name));
        slice.iter().flat_map(|slice| &slice.clusters).for_each(|&id| fleet.drop_decision(id));
        self.close_if_empty(&owner);
    }

    /// Counts `picks` as used by `placement` until they are listed, in place of what it promised before.
    pub fn assume(&mut self, placement: &Key, picks: impl Iterator<Item = ClusterId>, fleet: &mut Fleet) {
        let slices = self.by_placement.entry(placement.clone()).or_default();
        let former: Vec<_> = slices.assumed.iter().collect();
        for &id in &former {
            slices.assumed.set(id, false);
        }
        let unlisted = picks.filter(|&id| !slices.listed.contains(id));
        unlisted.filter(|&id| !slices.assumed.set(id, true)).for_each(|id| fleet.add_decision(id));
        former.into_iter().for_each(|id| fleet.drop_decision(id));
        self.close_if_empty(placement);
    }

    fn close_if_empty(&mut self, placement: &Key) {
        let slices = self.slices(placement);
        if slices.slices.is_empty() && slices.assumed.count() == 0 {
            self.by_placement.remove(placement);
        }
    }
}

/// The slots of `entries`. Then, between the beginning and the end that they share with `old`: its part and theirs.
fn compare(
    old: &[ClusterId],
    entries: &[ClusterDecision],
    fleet: &mut Fleet,
) -> (Vec<ClusterId>, Vec<ClusterId>, Vec<ClusterId>) {
    let is_same = |&(&id, entry): &(&ClusterId, &ClusterDecision)| **fleet.name(id) == *entry.cluster_name;
    let head = old.iter().zip(entries).take_while(is_same).count();
    let tail = old[head..].iter().rev().zip(entries[head..].iter().rev()).take_while(is_same).count();
    let came: Vec<_> = entries[head..entries.len() - tail].iter().map(|it| fleet.id(&it.cluster_name)).collect();
    let end = old.len() - tail;
    ([&old[..head], &came, &old[end..]].concat(), old[head..end].to_vec(), came)
}

fn group_of(decision: &PlacementDecision) -> Option<GroupId> {
    let labels = decision.placement().and(decision.metadata.labels.as_ref())?;
    let index = labels.get(GROUP_INDEX_LABEL)?.parse().ok()?;
    Some(GroupId { index, name: labels.get(GROUP_NAME_LABEL)?.as_str().into() })
}
