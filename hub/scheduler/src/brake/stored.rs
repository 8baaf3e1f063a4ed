//! What the brake reads back from a Placement's status.

use berth_crds::condition::{self, Condition};
use berth_crds::ocm::PlacementStatus;
use jiff::Timestamp;

/// The type of the condition that is True while removals are held.
pub const REMOVALS_HELD: &str = "RemovalsHeld";
/// How that condition's message begins while it is False.
pub const NOTHING_HELD: &str = "No removal is held";

/// The condition, while it is True.
pub fn hold(status: &PlacementStatus) -> Option<&Condition> {
    condition::find(&status.conditions, REMOVALS_HELD).filter(|held| held.status == "True")
}

/// When the current hold began, if there is one.
pub fn held_since(status: &PlacementStatus) -> Option<Timestamp> {
    Some(hold(status)?.last_transition_time.0)
}

/// How many clusters the decisions list, according to the status.
pub fn reported_count(status: &PlacementStatus) -> usize {
    usize::try_from(status.number_of_selected_clusters).unwrap_or(0)
}
