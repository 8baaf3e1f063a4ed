//! Divides a Placement's clusters into decision groups.

use std::collections::{BTreeMap, HashMap};

use crate::cycle_state::CycleState;
use crate::index::{ClusterId, ClusterIds, Fleet, GroupId, PlacementSlices};
use crate::score::Selection;
use crate::spec::{GroupSize, Rules};

#[derive(Default)]
pub struct Group {
    pub id: GroupId,
    /// In no particular order.
    pub members: Vec<ClusterId>,
}

/// The groups, in order. There is always at least one. A Placement that cannot be scheduled keeps those that it has.
pub fn divide(state: &CycleState, selection: &Selection) -> Vec<Group> {
    let groups = match state.rules() {
        Ok(rules) => by_rules(selection, rules, state.slices, state.fleet),
        Err(_) => as_written(selection.to_list(), state.slices),
    };
    if groups.is_empty() { vec![Group::default()] } else { groups }
}

/// The named groups and then the unnamed rest, each cut to the maximum size. They are numbered from 0 without gaps.
fn by_rules(selection: &Selection, rules: &Rules, slices: &PlacementSlices, fleet: &Fleet) -> Vec<Group> {
    let mut ungrouped: Vec<_> = selection.to_list().iter().collect();
    let max_size = max_size(rules.group_size, ungrouped.len());
    let mut groups = Vec::new();
    let mut add_groups = |name: &str, mut members: Vec<ClusterId>| {
        if members.len() > max_size {
            fleet.sort_by_name(&mut members);
        }
        for chunk in members.chunks(max_size) {
            let id = GroupId { index: groups.len() as u32, name: name.into() };
            groups.push(Group { id, members: chunk.to_vec() });
        }
    };
    let kept_names = group_names_of_kept(&selection.kept, rules, slices);
    for (name, matcher) in &rules.named_groups {
        let belongs = |id: &mut ClusterId| match kept_names.get(id) {
            Some(kept_name) => *kept_name == name,
            None => fleet.cluster(*id).is_some_and(|cluster| matcher.matches(cluster)),
        };
        add_groups(name, ungrouped.extract_if(.., belongs).collect());
    }
    add_groups("", ungrouped);
    groups
}

/// A cluster that the brake keeps stays under its present group name, whatever its labels have become, as long as the
/// spec still has that name.
fn group_names_of_kept<'a>(
    kept: &ClusterIds,
    rules: &Rules,
    slices: &'a PlacementSlices,
) -> HashMap<ClusterId, &'a str> {
    let mut names = HashMap::new();
    if kept.is_empty() {
        return names;
    }
    for slice in slices.iter() {
        let Some(group) = &slice.group else { continue };
        let name = &*group.name;
        if name.is_empty() || rules.named_groups.iter().any(|(known, _)| known == name) {
            names.extend(slice.clusters.iter().filter(|&&id| kept.contains(id)).map(|&id| (id, name)));
        }
    }
    names
}

/// The existing groups, with only those of their clusters that are in `ungrouped`.
fn as_written(mut ungrouped: ClusterIds, slices: &PlacementSlices) -> Vec<Group> {
    let mut groups = BTreeMap::<GroupId, Vec<ClusterId>>::new();
    for slice in slices.iter() {
        let members = groups.entry(slice.group.clone().unwrap_or_default()).or_default();
        for &id in &slice.clusters {
            let was_ungrouped = ungrouped.set(id, false);
            if was_ungrouped {
                members.push(id);
            }
        }
    }
    groups.into_iter().map(|(id, members)| Group { id, members }).collect()
}

pub fn max_size(size: GroupSize, cluster_count: usize) -> usize {
    let size = match size {
        GroupSize::Clusters(clusters) => usize::try_from(clusters).unwrap_or(0),
        // In doubles, as Open Cluster Management does: 7% of 100 is 8.
        GroupSize::Percent(percent) => (f64::from(percent) / 100.0 * cluster_count as f64).ceil() as usize,
    };
    if size == 0 { usize::MAX } else { size }
}
