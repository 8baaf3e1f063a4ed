//! Gives every selected cluster a slice of its group, moving as few as possible.
//!
//! A cluster stays in its slice while it stays in its group. Newcomers fill the gaps in name order, and then new
//! slices, so a first layout is the one that Open Cluster Management writes. A group has no more slices than there:
//! the emptiest of any surplus are given up, and their clusters count as newcomers.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use crate::Key;
use crate::decisions::group::{Group, GroupId};
use crate::index::decisions::{DecisionIndex, Slice};
use crate::index::fleet::{ClusterId, Fleet};

pub const SLICE_CAPACITY: usize = 100;

/// How many slices a group of this many clusters has.
pub fn slices_for(clusters: usize) -> usize {
    clusters.div_ceil(SLICE_CAPACITY).max(1)
}

/// What one PlacementDecision should become.
pub struct DesiredSlice<'a> {
    pub name: Arc<str>,
    pub current: Option<&'a Slice>,
    /// Absent if the slice is no longer needed.
    pub group: Option<&'a GroupId>,
    /// Those that stay come first, in their present order.
    pub clusters: Vec<ClusterId>,
}

/// A target for every slice that exists or is needed. Those of one group are adjacent, and groups keep their order.
pub fn arrange<'a>(
    placement: &Key,
    groups: &'a [Group],
    decision_index: &'a DecisionIndex,
    fleet: &Fleet,
) -> Vec<DesiredSlice<'a>> {
    // By slot, the position of the group of each cluster that has no slice yet.
    let mut unassigned: Vec<Option<u32>> = vec![None; fleet.decision_counts().len()];
    for (position, group) in (0..).zip(groups) {
        group.members.iter().for_each(|&id| unassigned[id as usize] = Some(position));
    }

    let mut by_group: Vec<Vec<DesiredSlice>> = groups.iter().map(|_| Vec::new()).collect();
    let (mut spare, mut unusable) = (VecDeque::new(), Vec::new());
    // Slices with the right labels choose first, so a stray copy of a cluster does not draw it out of its own.
    let mut slices: Vec<_> =
        decision_index.slices(placement).slices().map(|it| (labelled_for(it, groups), it)).collect();
    slices.sort_by_key(|(position, _)| position.is_none());
    for (position, slice) in slices {
        let mut target =
            DesiredSlice { name: slice.name.clone(), current: Some(slice), group: None, clusters: Vec::new() };
        if slice.is_terminating || !slice.is_well_named {
            unusable.push(target);
            continue;
        }
        let position = position.or_else(|| renumbered_to(slice, groups, &unassigned));
        let stays =
            |id: &&ClusterId| unassigned[**id as usize].take_if(|home| Some(*home as usize) == position).is_some();
        target.clusters.extend(slice.clusters.iter().filter(stays).take(SLICE_CAPACITY));
        match position {
            Some(position) if !target.clusters.is_empty() => by_group[position].push(target),
            _ => spare.push_back(target),
        }
    }

    for ((position, group), targets) in (0..).zip(groups).zip(&mut by_group) {
        let needed = slices_for(group.members.len());
        if targets.len() > needed {
            targets.sort_by_key(|target| Reverse(target.clusters.len()));
            for mut surplus in targets.split_off(needed) {
                surplus.clusters.drain(..).for_each(|id| unassigned[id as usize] = Some(position));
                spare.push_back(surplus);
            }
        }
    }

    let mut unused_names = (1..)
        .map(|number| placement.sibling(format!("{}-decision-{number}", placement.name)))
        .filter(|key| decision_index.owner(key).is_none());
    for (group, targets) in groups.iter().zip(&mut by_group) {
        let mut newcomers: Vec<_> =
            group.members.iter().copied().filter(|&it| unassigned[it as usize].is_some()).collect();
        fleet.sort_by_name(&mut newcomers);
        let mut newcomers = newcomers.into_iter();
        for target in targets.iter_mut() {
            target.clusters.extend(newcomers.by_ref().take(SLICE_CAPACITY - target.clusters.len()));
        }
        while newcomers.len() > 0 || targets.is_empty() {
            let own = spare.iter().position(|it| it.current.is_some_and(|it| it.group.as_ref() == Some(&group.id)));
            let (name, current) = match spare.remove(own.unwrap_or(0)) {
                Some(reused) => (reused.name, reused.current),
                None => (unused_names.next().expect("the numbers never run out").name, None),
            };
            targets.push(DesiredSlice {
                name,
                current,
                group: None,
                clusters: newcomers.by_ref().take(SLICE_CAPACITY).collect(),
            });
        }
        targets.iter_mut().for_each(|target| target.group = Some(&group.id));
        targets.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
    }
    by_group.into_iter().flatten().chain(spare).chain(unusable).collect()
}

fn labelled_for(slice: &Slice, groups: &[Group]) -> Option<usize> {
    let id = slice.group.as_ref()?;
    groups.binary_search_by(|group| group.id.cmp(id)).ok()
}

/// The group that the slice's own has become, now that another has appeared or vanished before it.
fn renumbered_to(slice: &Slice, groups: &[Group], unassigned: &[Option<u32>]) -> Option<usize> {
    let mut positions = slice.clusters.iter().filter_map(|&id| unassigned[id as usize]).map(|it| it as usize);
    positions.find(|&position| slice.group.as_ref().is_none_or(|id| id.name == groups[position].id.name))
}
