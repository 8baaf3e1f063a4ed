//! The agent's compact copies of the cluster's objects. They are fed by the process's shared watches.
//!
//! | Copy | Read by |
//! |---|---|
//! | [`AssignmentCache`] | the two below |
//! | [`ClusterCache`], which fills the [`View`] | steering, eviction and capacity |
//! | [`LabelCache`] | the labeller |
//!
//! A kind is watched only while a policy or a Footprint needs it. An unreadable object keeps its last readable version.

mod assignments;
mod cluster;
mod impact;
mod labels;
mod progress;
mod sources;
#[cfg(test)]
mod tests;
pub mod trimmed;
mod view;

pub use assignments::{AssignmentCache, follow_assignments};
pub use cluster::ClusterCache;
pub use impact::{Impact, routine_delay};
pub use labels::{Effect, LabelCache};
pub use sources::dynamic;
pub use trimmed::PAGE_SIZE;
pub use view::{View, ViewData};
