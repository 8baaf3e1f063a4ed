//! What a run would decide now and why, for previews. Nothing here leads to a write.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Serialize;

use super::verdict::{Explainer, Verdict};
use crate::brake::{self, HeldRemoval};
use crate::capacity::ClusterCapacity;
use crate::cycle_state::CycleState;
use crate::decisions::group;
use crate::index::GroupId;
use crate::score::{self, ScoreTable, Selection};

/// What a run would decide now, and why.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// Why the Placement cannot be scheduled, if so. Its previous decisions are then kept, and nothing is scored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    /// The name of the Placement's Footprint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub footprint: Option<String>,
    pub prioritizers: Vec<WeightedPrioritizer>,
    /// Every cluster of the fleet: the selected first, then by total, then by name.
    pub clusters: Vec<ClusterExplanation>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WeightedPrioritizer {
    /// A built-in's name, or `AddOn/<resourceName>/<scoreName>`.
    pub name: String,
    pub weight: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterExplanation {
    pub name: String,
    pub verdict: Verdict,
    pub reason: String,
    /// Before weighting, in the order of the prioritizers. Empty for a cluster that a filter dropped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scores: Vec<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupId>,
    /// Absent unless the Placement names a valid Footprint and the cluster is in its sets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room: Option<CapacityExplanation>,
}

/// A cluster's capacity, in copies of the Placement's Footprint.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct CapacityExplanation {
    /// The slots that the cluster's agent reports. Absent if it has no fresh report.
    pub slots: Option<u32>,
    /// The reserved slots, including this Placement's own.
    pub held: u32,
    /// The slots that are left.
    pub free: u32,
}

impl CapacityExplanation {
    fn of(capacity: &ClusterCapacity) -> Self {
        let slots = capacity.report.map(|report| report.slots);
        let held = capacity.reserved_by_others.saturating_add(capacity.reserved_by_self);
        Self { slots, held, free: slots.unwrap_or(0).saturating_sub(held) }
    }
}

/// What a run would select and hold, with the scores that lead to it.
pub fn preview<'a>(state: &CycleState<'a>) -> Selection<'a> {
    let mut selection = score::select_for_explanation(state);
    brake::apply(state, &mut selection, None);
    selection
}

pub fn explain(state: &CycleState) -> Explanation {
    let rules = state.rules();
    let mut selection = preview(state);
    if let Ok(rules) = rules
        && selection.table.is_none()
    {
        // The selection needed no scores, but the explanation shows them all the same.
        selection.table = Some(ScoreTable::new(state, rules, &selection.candidates, &selection.already_selected));
    }
    let prioritizers = rules.iter().flat_map(|rules| &rules.prioritizers);
    let prioritizers = prioritizers
        .map(|(prioritizer, weight)| WeightedPrioritizer { name: prioritizer.to_string(), weight: *weight })
        .collect();
    Explanation {
        obstacle: rules.err(),
        footprint: state.placement.footprint().map(|key| key.name.to_string()),
        prioritizers,
        clusters: explain_clusters(state, &selection),
    }
}

fn explain_clusters(state: &CycleState, selection: &Selection) -> Vec<ClusterExplanation> {
    let groups = group::divide(state, selection);
    let group_of: HashMap<_, _> =
        groups.iter().flat_map(|group| group.members.iter().map(|&id| (id, &group.id))).collect();
    let capacity = state.capacity_view();
    let explainer = Explainer::new(state, selection);
    let mut clusters = Vec::new();
    for (id, _) in state.fleet.clusters() {
        let (verdict, reason) = explainer.verdict(id);
        let table = selection.table.as_ref().filter(|_| selection.candidates.contains(id));
        let capacity = capacity.as_ref().filter(|_| state.matches.available.contains(id));
        clusters.push(ClusterExplanation {
            name: state.fleet.name(id).to_string(),
            verdict,
            reason,
            scores: table.map(|table| table.scores(id).collect()).unwrap_or_default(),
            total: table.map(|table| table.total(id)),
            group: group_of.get(&id).copied().cloned(),
            room: capacity.map(|capacity| CapacityExplanation::of(&capacity.of_cluster(id))),
        });
    }
    let rank = |cluster: &ClusterExplanation| Reverse((cluster.group.is_some(), cluster.total));
    clusters.sort_by(|left, right| (rank(left), &left.name).cmp(&(rank(right), &right.name)));
    clusters
}

/// The removals that a run would hold, in name order.
pub fn held_removals(state: &CycleState) -> Vec<HeldRemoval> {
    let selection = preview(state);
    let mut held = Vec::from_iter(selection.held.iter());
    state.fleet.sort_by_name(&mut held);
    let explainer = Explainer::new(state, &selection);
    let removal = |id| HeldRemoval { cluster: state.fleet.name(id).to_string(), reason: explainer.reason(id) };
    held.into_iter().map(removal).collect()
}

/// Those of `clusters` that a run would not list, each with the reason.
pub fn rejections<'a>(state: &CycleState, clusters: impl Iterator<Item = &'a str>) -> Vec<(&'a str, String)> {
    let selection = preview(state);
    let explainer = Explainer::new(state, &selection);
    let rejection = |name| match state.fleet.find(name) {
        Some(id) if selection.selected.contains(id) || selection.kept.contains(id) => None,
        Some(id) => Some((name, explainer.reason(id))),
        None => Some((name, "deleted".into())),
    };
    clusters.filter_map(rejection).collect()
}
