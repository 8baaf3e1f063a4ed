//! Turns a selection into edits of PlacementDecisions.
//!
//! `group` divides the clusters into decision groups, and `layout` gives each cluster a slice of its group.
//! `entry_scores` and `reservations` say what else each slice records. `edit` compares all that with the existing
//! slices, and orders the writes.

pub mod edit;
mod entry_scores;
pub mod group;
pub mod layout;
mod reservations;

pub use edit::{Action, Edit};
pub use entry_scores::EntryScores;
pub use layout::DesiredSlice;
pub use reservations::{LiveReservations, new_reservations};
