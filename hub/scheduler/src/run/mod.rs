//! Takes one Placement through the stages and returns the writes that follow. A run changes nothing itself.

mod dirty;
pub mod full;
pub mod incremental;
mod regroup;
mod writes;

pub use dirty::DirtyClusters;
pub use writes::{Outcome, Run, StatusCounts};
