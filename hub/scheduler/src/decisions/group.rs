//! Divides a Placement's selected clusters into decision groups, numbered from 0 without gaps.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_crds::ocm::{GROUP_INDEX_LABEL, GROUP_NAME_LABEL, PLACEMENT_LABEL};

use crate::index::decisions::PlacementSlices;
use crate::index::fleet::{ClusterId, ClusterIds, Fleet};
use crate::score::select::Selection;
use crate::spec::rules::{GroupSize, Rules};

/// What a PlacementDecision's labels say of its group.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct GroupId {
    pub index: u32,
    /// Empty for the groups of the clusters that no named group takes.
    pub name: Arc<str>,
}

impl GroupId {
    /// The labels of this group's PlacementDecisions.
    pub fn labels(&self, placement: &str) -> BTreeMap<String, String> {
        BTreeMap::from([
            (PLACEMENT_LABEL.into(), placement.into()),
            (GROUP_INDEX_LABEL.into(), self.index.to_string()),
            (GROUP_NAME_LABEL.into(), self.name.to_string()),
        ])
    }
}

#[derive(Default)]
pub struct Group {
    pub id: GroupId,
    /// In no particular order.
    pub members: Vec<ClusterId>,
}

/// The groups that `rules` ask for, in order. There is always at least one. A cluster that only the brake keeps stays
/// under the group name that it has, whatever its labels have become.
pub fn divide(selection: &Selection, rules: &Rules, slices: &PlacementSlices, fleet: &Fleet) -> Vec<Group> {
    let mut rest: Vec<_> = selection.staying().iter().collect();
    let mut settled = HashMap::new();
    for slice in slices.slices().take_while(|_| !selection.kept.is_empty()) {
        let Some(GroupId { name, .. }) = &slice.group else { continue };
        if name.is_empty() || rules.named_groups.iter().any(|(known, _)| **known == **name) {
            settled.extend(slice.clusters.iter().filter(|&&it| selection.kept.contains(it)).map(|&it| (it, &**name)));
        }
    }
    let size = largest_size(rules.group_size, rest.len());
    let mut groups = Vec::new();
    let mut cut = |name: &str, mut members: Vec<ClusterId>| {
        if members.len() > size {
            fleet.sort_by_name(&mut members);
        }
        for run in members.chunks(size) {
            groups.push(Group { id: GroupId { index: groups.len() as u32, name: name.into() }, members: run.to_vec() });
        }
    };
    for (name, matcher) in &rules.named_groups {
        let matches = |id: &mut ClusterId| match settled.get(id) {
            Some(settled) => *settled == name,
            None => fleet.cluster(*id).is_some_and(|cluster| matcher.matches(cluster)),
        };
        cut(name, rest.extract_if(.., matches).collect());
    }
    cut("", rest);
    or_one_empty(groups)
}

/// The groups as they stand, in order, with only those of their clusters that are in `kept`.
pub fn as_written(kept: &ClusterIds, slices: &PlacementSlices) -> Vec<Group> {
    let (mut groups, mut unclaimed) = (BTreeMap::<_, Vec<_>>::new(), kept.clone());
    for slice in slices.slices() {
        let members = slice.clusters.iter().filter(|&&id| unclaimed.set(id, false));
        groups.entry(slice.group.clone().unwrap_or_default()).or_default().extend(members);
    }
    or_one_empty(groups.into_iter().map(|(id, members)| Group { id, members }).collect())
}

fn or_one_empty(groups: Vec<Group>) -> Vec<Group> {
    if groups.is_empty() { vec![Group::default()] } else { groups }
}

fn largest_size(size: GroupSize, selected: usize) -> usize {
    let size = match size {
        GroupSize::Clusters(clusters) => usize::try_from(clusters).unwrap_or(0),
        // In doubles, as Open Cluster Management does: 7% of 100 is 8.
        GroupSize::Percent(percent) => (f64::from(percent) / 100.0 * selected as f64).ceil() as usize,
    };
    if size == 0 { usize::MAX } else { size }
}
