//! Reports the outcome of a run: in the Placement's status, as Events, and cluster by cluster for `berth explain`.
//!
//! All three take a cluster's reason from `verdict`, so they use the same words.

pub mod changes;
pub mod event;
pub mod explanation;
mod removals_held;
mod satisfaction;
pub mod status;
mod tally;
mod verdict;

pub use event::Event;
pub use explanation::{CapacityExplanation, ClusterExplanation, Explanation, WeightedPrioritizer};
pub use satisfaction::Satisfaction;
pub use verdict::Verdict;
