//! The existing PlacementDecisions by Placement, whoever wrote them.
//!
//! This also maintains how many decisions list each cluster, which the Balance prioritizer reads. A newly selected
//! cluster is *assumed*: it counts before its write is seen. Placements that are decided in quick succession therefore
//! balance as if each had waited for the writes of the one before.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use berth_crds::key::ObjectKey;
use berth_crds::ocm::{ClusterDecision, PlacementDecision};

use super::fleet::Fleet;
use super::group_slices::GroupSlices;
use super::ids::{ClusterId, ClusterIds};
use super::slice::{GroupId, Position, Slice, entries, position};
use crate::util::FastMap;

/// A short reference to a slice of one Placement: its index in [`PlacementSlices::positions`].
type Handle = u32;

/// The PlacementDecisions of one Placement.
#[derive(Default)]
pub struct PlacementSlices {
    slices: BTreeMap<Position, (Handle, Slice)>,
    /// Indexed by handle. `None` marks a free handle.
    positions: Vec<Option<Position>>,
    /// Without the slices that name no group.
    groups: BTreeMap<GroupId, GroupSlices>,
    /// The clusters that some slice lists.
    listed: ClusterIds,
    /// For each listed cluster, the slice that it was last added to.
    last_added_to: FastMap<ClusterId, Handle>,
    /// For each cluster that is listed more than once, the number of extra entries.
    duplicates: FastMap<ClusterId, u32>,
    /// The selected clusters whose write has not been seen yet.
    assumed: ClusterIds,
}

impl PlacementSlices {
    /// The slices, in order.
    pub fn iter(&self) -> impl Iterator<Item = &Slice> {
        self.slices.values().map(|(_, slice)| slice)
    }

    pub fn count(&self) -> usize {
        self.slices.len()
    }

    pub fn groups(&self) -> &BTreeMap<GroupId, GroupSlices> {
        &self.groups
    }

    /// The first slice that lists the cluster.
    pub fn slice_of(&self, id: ClusterId) -> Option<&Slice> {
        // The likely slice usually saves searching all of them.
        self.likely_slice_of(id).into_iter().chain(self.iter()).find(|slice| slice.clusters.contains(&id))
    }

    pub fn group_of(&self, id: ClusterId) -> Option<&GroupId> {
        if self.listed.contains(id) { self.slice_of(id)?.group.as_ref() } else { None }
    }

    fn likely_slice_of(&self, id: ClusterId) -> Option<&Slice> {
        if self.duplicates.contains_key(&id) {
            return None;
        }
        let handle = *self.last_added_to.get(&id)?;
        self.get(self.positions[handle as usize].as_ref()?)
    }

    pub fn get(&self, position: &Position) -> Option<&Slice> {
        self.slices.get(position).map(|(_, slice)| slice)
    }

    /// Whether some cluster is listed twice.
    pub fn has_duplicates(&self) -> bool {
        !self.duplicates.is_empty()
    }

    pub fn listed(&self) -> &ClusterIds {
        &self.listed
    }

    /// This Placement's share of the fleet's decision counts: each cluster once for every time that it is counted.
    pub fn counted_clusters(&self) -> impl Iterator<Item = ClusterId> {
        self.iter().flat_map(|slice| slice.clusters.iter().copied()).chain(self.assumed.iter())
    }

    /// Stores a slice. `removed` and `added` are its differences from the version that it replaces.
    fn store(&mut self, slice: Slice, removed: &[ClusterId], added: &[ClusterId]) {
        let position = slice.position();
        let handle = match self.slices.remove(&position) {
            Some((handle, old)) => {
                self.ungroup(&old);
                handle
            }
            None => self.allocate_handle(&position),
        };
        self.unlist(removed);
        for &id in added {
            self.last_added_to.insert(id, handle);
            let was_listed = self.listed.set(id, true);
            if was_listed {
                *self.duplicates.entry(id).or_default() += 1;
            }
        }
        if let Some(group) = &slice.group {
            self.groups.entry(group.clone()).or_default().add(&slice);
        }
        self.slices.insert(position, (handle, slice));
    }

    fn ungroup(&mut self, slice: &Slice) {
        let Some((id, group)) = slice.group.as_ref().and_then(|id| Some((id, self.groups.get_mut(id)?))) else {
            return;
        };
        group.remove(slice);
        if group.all.is_empty() {
            self.groups.remove(id);
        }
    }

    fn allocate_handle(&mut self, position: &Position) -> Handle {
        let has_free = self.positions.len() > self.slices.len();
        let free = has_free.then(|| self.positions.iter().position(Option::is_none)).flatten().unwrap_or_else(|| {
            self.positions.push(None);
            self.positions.len() - 1
        });
        self.positions[free] = Some(position.clone());
        free as Handle
    }

    /// Forgets one entry of each cluster.
    fn unlist(&mut self, clusters: &[ClusterId]) {
        for &id in clusters {
            match self.duplicates.remove(&id) {
                None => {
                    self.listed.set(id, false);
                    self.last_added_to.remove(&id);
                }
                Some(1) => {}
                Some(extra) => {
                    self.duplicates.insert(id, extra - 1);
                }
            }
        }
    }

    fn take(&mut self, name: &Arc<str>) -> Option<Slice> {
        let (handle, slice) = self.slices.remove(&position(name))?;
        self.positions[handle as usize] = None;
        self.ungroup(&slice);
        self.unlist(&slice.clusters);
        Some(slice)
    }
}

/// The result of storing a PlacementDecision.
pub struct Stored {
    pub placement: ObjectKey,
    /// The clusters that entered or left the decision. Absent unless the Placement had this decision before, in the same
    /// group.
    pub changed: Option<Vec<ClusterId>>,
}

#[derive(Default)]
pub struct DecisionIndex {
    by_placement: FastMap<ObjectKey, PlacementSlices>,
    /// The Placement of each PlacementDecision. The name is empty for a decision that belongs to none.
    owners: FastMap<ObjectKey, ObjectKey>,
}

impl DecisionIndex {
    pub fn slices(&self, placement: &ObjectKey) -> &PlacementSlices {
        static EMPTY: LazyLock<PlacementSlices> = LazyLock::new(PlacementSlices::default);
        self.by_placement.get(placement).unwrap_or(&EMPTY)
    }

    pub fn slice(&self, decision: &ObjectKey) -> Option<&Slice> {
        self.slices(self.owner(decision)?).get(&position(&decision.name))
    }

    pub fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.owners.keys()
    }

    pub fn owner(&self, decision: &ObjectKey) -> Option<&ObjectKey> {
        self.owners.get(decision)
    }

    pub fn put(&mut self, decision: &PlacementDecision, fleet: &mut Fleet) -> Stored {
        let key = ObjectKey::of(&decision.metadata);
        let placement = key.sibling(placement_name(decision).unwrap_or_default());
        let old = self.slices(&placement).get(&position(&key.name));
        let is_update = old.is_some();
        let old_group = old.map(|slice| slice.group.clone());
        let old_clusters = old.map_or(&[][..], |slice| &slice.clusters);
        let EntryDiff { clusters, removed, added } = EntryDiff::new(old_clusters, entries(decision), fleet);

        // Counts go up before they go down, so that an id that stays in use is never freed in between.
        for &id in &added {
            fleet.add_decision(id);
        }
        for &id in &removed {
            fleet.drop_decision(id);
        }
        if !is_update {
            // It may have belonged to another Placement until now.
            self.remove(&key, fleet);
            self.owners.insert(key.clone(), placement.clone());
        }
        let slices = self.by_placement.entry(placement.clone()).or_default();
        for &id in &added {
            let was_assumed = slices.assumed.set(id, false);
            if was_assumed {
                fleet.drop_decision(id);
            }
        }
        let slice =
            Slice::new(key.name.clone(), decision, &placement.name, clusters, slices.get(&position(&key.name)), fleet);
        let stays_in_group = old_group.as_ref() == Some(&slice.group);
        slices.store(slice, &removed, &added);
        Stored { placement, changed: stays_in_group.then(|| in_only_one(removed, added)) }
    }

    pub fn remove(&mut self, decision: &ObjectKey, fleet: &mut Fleet) {
        let Some(placement) = self.owners.remove(decision) else { return };
        if let Some(slice) = self.by_placement.get_mut(&placement).and_then(|slices| slices.take(&decision.name)) {
            for id in slice.clusters {
                fleet.drop_decision(id);
            }
        }
        self.forget_if_empty(&placement);
    }

    /// Counts the `selected` clusters that are not listed yet as if they were. This replaces what was assumed for
    /// the Placement before.
    pub fn assume(&mut self, placement: &ObjectKey, selected: impl Iterator<Item = ClusterId>, fleet: &mut Fleet) {
        let slices = self.by_placement.entry(placement.clone()).or_default();
        let previous: Vec<_> = slices.assumed.iter().collect();
        for &id in &previous {
            slices.assumed.set(id, false);
        }
        for id in selected {
            if !slices.listed.contains(id) && !slices.assumed.set(id, true) {
                fleet.add_decision(id);
            }
        }
        for id in previous {
            fleet.drop_decision(id);
        }
        self.forget_if_empty(placement);
    }

    fn forget_if_empty(&mut self, placement: &ObjectKey) {
        let slices = self.slices(placement);
        if slices.count() == 0 && slices.assumed.is_empty() {
            self.by_placement.remove(placement);
        }
    }
}

fn in_only_one(mut removed: Vec<ClusterId>, mut added: Vec<ClusterId>) -> Vec<ClusterId> {
    removed.sort_unstable();
    added.sort_unstable();
    let left = removed.iter().filter(|id| added.binary_search(id).is_err());
    left.chain(added.iter().filter(|id| removed.binary_search(id).is_err())).copied().collect()
}

/// The Placement that the decision's label names, or else its controller.
fn placement_name(decision: &PlacementDecision) -> Option<&str> {
    decision.placement().or_else(|| {
        let mut owners = decision.metadata.owner_references.iter().flatten();
        let controller = owners.find(|owner| owner.controller == Some(true) && owner.kind == "Placement")?;
        Some(controller.name.as_str())
    })
}

/// How a decision's entries differ from their previous version.
///
/// Only a common prefix and suffix are matched, so a cluster between two changes is both removed and added.
struct EntryDiff {
    /// The ids of all the new entries.
    clusters: Vec<ClusterId>,
    removed: Vec<ClusterId>,
    added: Vec<ClusterId>,
}

impl EntryDiff {
    fn new(old: &[ClusterId], new: &[ClusterDecision], fleet: &mut Fleet) -> Self {
        let is_same = |&(&id, entry): &(&ClusterId, &ClusterDecision)| **fleet.name(id) == *entry.cluster_name;
        let prefix = old.iter().zip(new).take_while(is_same).count();
        let suffix = old[prefix..].iter().rev().zip(new[prefix..].iter().rev()).take_while(is_same).count();
        let added: Vec<_> = new[prefix..new.len() - suffix].iter().map(|entry| fleet.id(&entry.cluster_name)).collect();
        let old_end = old.len() - suffix;
        Self {
            clusters: [&old[..prefix], &added, &old[old_end..]].concat(),
            removed: old[prefix..old_end].to_vec(),
            added,
        }
    }
}
