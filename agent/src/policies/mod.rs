//! Parses Assignments into policies, and decides which of them the hub confirms. Nothing here does I/O.

mod assignments;
mod confirmed;
mod label_policies;

pub use assignments::{Assignments, ImportPolicy, MoveRecords};
pub use confirmed::{Confirmation, ConfirmedGenerations};
pub use label_policies::{LabelPolicies, is_paused};
