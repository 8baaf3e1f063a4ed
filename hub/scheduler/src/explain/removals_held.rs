//! The condition `RemovalsHeld`: which removals the brake holds, and how to approve them.

use berth_crds::condition;
use berth_crds::names::clip;
use berth_crds::ocm::PlacementStatus;

use super::tally::{count, tally};
use super::verdict::Explainer;
use crate::brake::{NOTHING_HELD, REMOVALS_HELD, floor, held_since, name_held};
use crate::cycle_state::CycleState;
use crate::score::Selection;
use crate::spec::{Brake, MAX_REMOVALS_ANNOTATION};

/// Updates the condition in `status`. Returns its message if this run begins a hold.
pub(super) fn record(state: &CycleState, selection: &Selection, status: &mut PlacementStatus) -> Option<String> {
    let CycleState { placement, now, .. } = *state;
    if placement.brake == Brake::Off {
        status.conditions.retain(|condition| condition.type_ != REMOVALS_HELD);
        return None;
    }
    let was_held = held_since(&placement.status).is_some();
    if !selection.held.is_empty() {
        let (reason, message) = describe_hold(state, selection);
        condition::set(&mut status.conditions, condition::new(REMOVALS_HELD, true, reason, &message, now));
        return if was_held { None } else { Some(message) };
    }
    // While the Placement cannot be scheduled, nothing shows that its clusters match again. Only approval ends a hold.
    if was_held && state.rules().is_err() && !state.acts_on_approval() {
        return None;
    }
    let message = match placement.brake {
        Brake::Floor => floor::describe_no_hold(state, selection.selected.count() + selection.kept.count())?,
        _ => NOTHING_HELD.into(),
    };
    condition::set(&mut status.conditions, condition::new(REMOVALS_HELD, false, "NothingHeld", message, now));
    None
}

/// The condition's reason and message.
fn describe_hold(state: &CycleState, selection: &Selection) -> (&'static str, String) {
    let CycleState { placement, fleet, .. } = *state;
    let held = Vec::from_iter(selection.held.iter());
    let explainer = Explainer::new(state, selection);
    let causes = count(held.iter().map(|&id| explainer.reason(id)));
    let causes = tally(causes.map(|(count, cause)| (count, format!("({cause})"))));
    let (reason, why) = match placement.brake {
        Brake::Floor => (floor::REASON, floor::describe_hold(state, selection.selected.count())),
        _ => ("TooManyRemovals", format!("by {MAX_REMOVALS_ANNOTATION}")),
    };
    let removals_are = if held.len() == 1 { "1 removal is".into() } else { format!("{} removals are", held.len()) };
    let message = format!(
        "{removals_are} held {why}{}Causes: {}. Undo the change, or run: berth approve {} -n {}",
        name_held(fleet, &selection.held),
        clip(&causes, 400),
        placement.key.name,
        placement.key.namespace,
    );
    (reason, message)
}
