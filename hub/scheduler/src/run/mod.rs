//! Takes one Placement through the stages and returns the writes that follow. A run changes nothing itself.

pub mod full;
pub mod incremental;
mod writes;

pub use incremental::DirtyClusters;
pub use writes::{Run, StatusCounts};
