//! Decides which of the clusters that a selection drops must stay for now.

use berth_crds::ocm::Placement;
use jiff::Timestamp;

use super::approval::Approval;
use super::floor;
use super::limit::{self, RemovalDebounce};
use super::stored::{held_since, reported_count};
use crate::cycle_state::CycleState;
use crate::index::ClusterIds;
use crate::score::Selection;
use crate::spec::Brake;

/// Whether the brake might hold a run that leaves the Placement `left` clusters. This needs no other object.
pub fn may_hold_removals(placement: &Placement, left: usize, strict_ocm: bool, now: Timestamp) -> bool {
    let Some(status) = &placement.status else { return false };
    let listed = reported_count(status);
    match Brake::of(&placement.metadata, strict_ocm).unwrap_or(Brake::HOLD_ALL) {
        Brake::Off => false,
        _ if held_since(status).is_some() => true,
        Brake::Floor => floor::is_too_few(left, floor::recent_size(status, listed, now)),
        Brake::Limit(limit) => listed.saturating_sub(left) > limit.max_removals(listed),
    }
}

/// Whether the number of selected clusters alone shows that all the others may be removed at once.
fn allows_all_removals(state: &CycleState, selection: &Selection) -> bool {
    let left = selection.selected.count();
    match state.placement.brake {
        Brake::Off => true,
        Brake::Floor => !floor::is_too_few(left, floor::size(state, left)),
        Brake::Limit(_) => false,
    }
}

/// Fills in `selection.kept` and `selection.held`. Without `debounce`, removals within a limit are made at once.
pub fn apply(state: &CycleState, selection: &mut Selection, debounce: Option<&mut RemovalDebounce>) {
    let CycleState { placement, matches, slices, fleet, .. } = *state;
    let held_since = held_since(&placement.status);
    // While CEL is still being evaluated, the selection cannot show that a hold is over.
    let may_still_hold = held_since.is_some() && !matches.is_complete();
    if placement.brake == Brake::Off || (allows_all_removals(state, selection) && !may_still_hold) {
        return;
    }
    let (leaving, deleted): (Vec<_>, Vec<_>) =
        slices.listed().not_in(&selection.selected).partition(|&id| fleet.cluster(id).is_some());
    let leaving = ClusterIds::from_iter(leaving);
    if !matches.is_complete() {
        selection.kept = leaving;
        return;
    }
    if let Some(since) = held_since {
        if let Some(debounce) = debounce {
            debounce.reset();
        }
        selection.held = Approval::new(placement, since).leaves_held(fleet, &leaving);
    } else if let Brake::Limit(limit) = placement.brake {
        limit::apply(limit, state, slices.listed().count() - deleted.len(), leaving, selection, debounce);
    } else {
        selection.held = leaving;
    }
    selection.kept.add_all(&selection.held);
}
