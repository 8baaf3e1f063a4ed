//! Builds a Placement's status from the outcome of a run.

use berth_crds::condition;
use berth_crds::names::clip;
use berth_crds::ocm::{DecisionGroupStatus, PlacementStatus};

use super::removals_held;
use super::satisfaction::{MESSAGE_LIMIT, Satisfaction};
use crate::brake::REMOVALS_HELD;
use crate::cycle_state::CycleState;
use crate::decisions::DesiredSlice;
use crate::score::Selection;

const MISCONFIGURED: &str = "PlacementMisconfigured";

pub struct NewStatus {
    pub status: PlacementStatus,
    /// The message of `RemovalsHeld`, if this run begins a hold.
    pub new_hold: Option<String>,
}

/// The status once `slices` are written. Conditions that other controllers have added stay.
pub fn describe(state: &CycleState, selection: &Selection, slices: &[DesiredSlice]) -> NewStatus {
    let CycleState { placement, now, .. } = *state;
    let decision_groups = describe_groups(slices);
    let mut status = PlacementStatus {
        number_of_selected_clusters: decision_groups.iter().map(|group| group.cluster_count).sum(),
        decision_groups,
        conditions: placement.status.conditions.clone(),
        last_score_update_time: placement.status.last_score_update_time.clone(),
    };
    let misconfigured = match state.misconfiguration() {
        Some(error) => {
            condition::new(MISCONFIGURED, true, "Misconfigured", clip(&error.to_string(), MESSAGE_LIMIT), now)
        }
        // The reason is spelt as in Open Cluster Management.
        None => condition::new(MISCONFIGURED, false, "Succeedconfigured", "Placement configurations check pass", now),
    };
    condition::set(&mut status.conditions, misconfigured);
    Satisfaction::of(state, selection).record(&mut status, placement.generation, now);
    let new_hold = removals_held::record(state, selection, &mut status);

    // `kubectl wait` ignores a condition whose generation is older than the object's, so update even unchanged ones.
    for condition in &mut status.conditions {
        if [MISCONFIGURED, REMOVALS_HELD].contains(&condition.type_.as_str()) {
            condition.observed_generation = placement.generation;
        }
    }
    NewStatus { status, new_hold }
}

fn describe_groups(slices: &[DesiredSlice]) -> Vec<DecisionGroupStatus> {
    let groups = slices.chunk_by(|left, right| left.group == right.group).filter_map(|slices| {
        let id = slices[0].group?;
        Some(DecisionGroupStatus {
            decision_group_index: id.index as i32,
            decision_group_name: id.name.to_string(),
            decisions: slices.iter().map(|slice| slice.name.to_string()).collect(),
            cluster_count: slices.iter().map(|slice| slice.clusters.len() as i32).sum(),
        })
    });
    groups.collect()
}
