//! Gives every cluster a slice of its group, moving as few clusters as possible.
//!
//! A cluster stays in its slice while it stays in its group. New clusters fill the gaps in name order, and then new
//! slices, so a Placement's first layout is the one that Open Cluster Management writes. A group also has no more slices
//! than it would there: the emptiest surplus slices are given up, and their clusters count as new.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use berth_crds::key::ObjectKey;

use super::group::Group;
use crate::index::{ClusterId, DecisionIndex, Fleet, GroupId, SLICE_CAPACITY, Slice};

/// How many slices a group of this many clusters has.
pub fn slices_for(clusters: usize) -> usize {
    clusters.div_ceil(SLICE_CAPACITY).max(1)
}

/// What one PlacementDecision should become.
pub struct DesiredSlice<'a> {
    pub name: Arc<str>,
    /// Absent if the slice is to be created.
    pub current: Option<&'a Slice>,
    /// Absent if the slice is to be deleted.
    pub group: Option<&'a GroupId>,
    /// The clusters that stay come first, in their present order.
    pub clusters: Vec<ClusterId>,
}

impl DesiredSlice<'_> {
    pub fn current_clusters(&self) -> &[ClusterId] {
        self.current.map_or(&[], |slice| &slice.clusters)
    }

    /// Takes as many of `new_clusters` as fit.
    pub fn fill_from(&mut self, new_clusters: &mut impl Iterator<Item = ClusterId>) {
        self.clusters.extend(new_clusters.take(SLICE_CAPACITY - self.clusters.len()));
    }
}

/// One entry for every slice that exists or is needed. Those of one group are adjacent, and groups keep their order.
pub fn arrange<'a>(
    placement: &ObjectKey,
    groups: &'a [Group],
    decisions: &'a DecisionIndex,
    fleet: &Fleet,
) -> Vec<DesiredSlice<'a>> {
    let mut layout = Layout::new(groups, fleet);
    layout.keep_clusters_in_place(decisions.slices(placement).iter());
    layout.give_up_surplus_slices();
    let mut free_names = (1..)
        .map(|number| placement.sibling(format!("{}-decision-{number}", placement.name)))
        .filter(|key| decisions.owner(key).is_none());
    layout.place_new_clusters(fleet, || free_names.next().expect("the numbers never run out").name);
    layout.by_group.into_iter().flatten().chain(layout.spare).chain(layout.unusable).collect()
}

struct Layout<'a> {
    groups: &'a [Group],
    /// Indexed by cluster id. For a cluster that has no slice yet, the position of its group in `groups`.
    unassigned: Vec<Option<u32>>,
    /// The slices of each group, in the order of `groups`.
    by_group: Vec<Vec<DesiredSlice<'a>>>,
    /// Existing slices that keep no cluster. Any group may reuse them, and the rest are deleted.
    spare: VecDeque<DesiredSlice<'a>>,
    /// Existing slices that are terminating or wrongly named.
    unusable: Vec<DesiredSlice<'a>>,
}

impl<'a> Layout<'a> {
    fn new(groups: &'a [Group], fleet: &Fleet) -> Self {
        let mut unassigned = vec![None; fleet.id_limit()];
        for (position, group) in (0..).zip(groups) {
            for &id in &group.members {
                unassigned[id as usize] = Some(position);
            }
        }
        let by_group = groups.iter().map(|_| Vec::new()).collect();
        Self { groups, unassigned, by_group, spare: VecDeque::new(), unusable: Vec::new() }
    }

    fn keep_clusters_in_place(&mut self, existing: impl Iterator<Item = &'a Slice>) {
        // Correctly labelled slices go first, so that a stray duplicate does not pull a cluster out of its own slice.
        let mut existing: Vec<_> = existing.map(|slice| (slice, self.group_by_labels(slice))).collect();
        existing.sort_by_key(|(_, position)| position.is_none());
        for (slice, position) in existing {
            let mut desired =
                DesiredSlice { name: slice.name.clone(), current: Some(slice), group: None, clusters: Vec::new() };
            if slice.is_terminating || !slice.is_well_named {
                self.unusable.push(desired);
                continue;
            }
            let Some(position) = position.or_else(|| self.group_by_members(slice)) else {
                self.spare.push_back(desired);
                continue;
            };
            for &id in &slice.clusters {
                if self.unassigned[id as usize] == Some(position as u32) && desired.clusters.len() < SLICE_CAPACITY {
                    self.unassigned[id as usize] = None;
                    desired.clusters.push(id);
                }
            }
            if desired.clusters.is_empty() {
                self.spare.push_back(desired);
            } else {
                self.by_group[position].push(desired);
            }
        }
    }

    /// The position of the group that the slice's labels name.
    fn group_by_labels(&self, slice: &Slice) -> Option<usize> {
        let id = slice.group.as_ref()?;
        self.groups.binary_search_by(|group| group.id.cmp(id)).ok()
    }

    /// The position of the group that the slice's clusters are in now, if it has the same name. A group's index changes
    /// when another group appears or vanishes before it.
    fn group_by_members(&self, slice: &Slice) -> Option<usize> {
        let positions = slice.clusters.iter().filter_map(|&id| self.unassigned[id as usize]);
        positions.map(|position| position as usize).find(|&position| {
            slice.group.as_ref().is_none_or(|old_group| old_group.name == self.groups[position].id.name)
        })
    }

    fn give_up_surplus_slices(&mut self) {
        for ((position, group), slices) in (0..).zip(self.groups).zip(&mut self.by_group) {
            let needed = slices_for(group.members.len());
            if slices.len() <= needed {
                continue;
            }
            slices.sort_by_key(|slice| Reverse(slice.clusters.len()));
            for mut surplus in slices.split_off(needed) {
                for id in surplus.clusters.drain(..) {
                    self.unassigned[id as usize] = Some(position);
                }
                self.spare.push_back(surplus);
            }
        }
    }

    fn place_new_clusters(&mut self, fleet: &Fleet, mut next_name: impl FnMut() -> Arc<str>) {
        for (group, slices) in self.groups.iter().zip(&mut self.by_group) {
            let mut new_clusters: Vec<_> =
                group.members.iter().copied().filter(|&id| self.unassigned[id as usize].is_some()).collect();
            fleet.sort_by_name(&mut new_clusters);
            let mut new_clusters = new_clusters.into_iter();
            for slice in slices.iter_mut() {
                slice.fill_from(&mut new_clusters);
            }
            // Even an empty group has one slice.
            while new_clusters.len() > 0 || slices.is_empty() {
                let mut slice = take_spare(&mut self.spare, &group.id).unwrap_or_else(|| DesiredSlice {
                    name: next_name(),
                    current: None,
                    group: None,
                    clusters: Vec::new(),
                });
                slice.fill_from(&mut new_clusters);
                slices.push(slice);
            }
            for slice in slices.iter_mut() {
                slice.group = Some(&group.id);
            }
            slices.sort_by(|left, right| (left.name.len(), &left.name).cmp(&(right.name.len(), &right.name)));
        }
    }
}

/// Prefers a slice that already has the group's labels, which saves a write.
fn take_spare<'a>(spare: &mut VecDeque<DesiredSlice<'a>>, group: &GroupId) -> Option<DesiredSlice<'a>> {
    let has_labels = |slice: &DesiredSlice| slice.current.is_some_and(|current| current.group.as_ref() == Some(group));
    spare.remove(spare.iter().position(has_labels).unwrap_or(0))
}
