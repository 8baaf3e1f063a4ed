//! A run that considers every cluster of the Placement.

use berth_crds::names;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::dirty::DirtyClusters;
use super::writes::{Outcome, Run};
use crate::brake::{self, RemovalDebounce};
use crate::cycle_state::CycleState;
use crate::decisions::{Action, Edit, EntryScores, LiveReservations, edit, group, layout, new_reservations};
use crate::explain::status::{self, NewStatus};
use crate::explain::{Event, changes, event};
use crate::index::DecisionIndex;
use crate::score;
use crate::util::earlier;

pub fn run<'a>(
    state: &CycleState<'a>,
    decisions: &DecisionIndex,
    debounce: Option<&mut RemovalDebounce>,
) -> Outcome<'a> {
    let CycleState { placement, fleet, now, .. } = *state;

    // Filter by taints and capacity, score, and select.
    let mut selection = score::select(state);

    let selected_until = selection.recheck_at;

    // Keep clusters if too many would be removed.
    brake::apply(state, &mut selection, debounce);

    // Lay the clusters out in PlacementDecisions. Those carry the Placement's name as a label, so it must be a valid one.
    let groups = group::divide(state, &selection);
    let can_label = names::label_value(&placement.key.name).is_ok();
    let slices = if can_label { layout::arrange(&placement.key, &groups, decisions, fleet) } else { Vec::new() };
    let (scores, scores_due_at) = EntryScores::choose(state, &selection, &slices);
    let reservations = new_reservations(state, selection.selected.not_in(state.slices.listed()));
    let waves = edit::waves(&slices, scores, &LiveReservations::new(state, &slices, &reservations), fleet);

    // Report the outcome.
    let NewStatus { mut status, new_hold } = status::describe(state, &selection, &slices);
    if matches!(scores, EntryScores::Fresh(_)) && writes_entries(&waves) {
        status.last_score_update_time = Timestamp::from_second(now.as_second()).ok().map(Time);
    }
    let (listed, to_list) = (state.slices.listed(), selection.to_list());
    let (added, removed) = (Vec::from_iter(to_list.not_in(listed)), listed.not_in(&to_list).collect());
    let changes = if waves.is_empty() { None } else { changes::describe(state, &selection, &added, removed) };
    let mut events = event::for_edits(state, &selection, &waves, changes.as_ref());
    events.extend(new_hold.map(Event::removals_held));

    let mut run = Run::new(state, waves, events, changes);
    run.holds_removals = !selection.held.is_empty();
    if status != *placement.status {
        run.status = Some(status);
    }
    let dirty = DirtyClusters::after_full_run(state, &selection, &slices, selected_until);
    selection.recheck_at = earlier(selection.recheck_at, scores_due_at);
    Outcome { run, selection, added, reservations, dirty }
}

fn writes_entries(waves: &[Vec<Edit>]) -> bool {
    waves.iter().flatten().flat_map(|edit| &edit.actions).any(|action| matches!(action, Action::List(_)))
}
