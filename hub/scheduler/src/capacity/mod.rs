//! Limits a Placement that names a Footprint to the clusters that have a free slot for it.
//!
//! A *slot* is capacity for one copy of a Footprint. Each agent reports how many its cluster has. Newly selecting a
//! cluster reserves a slot for a while, because the report does not show the workload until its pods exist.

mod filter;
mod footprint;
mod index;

pub use filter::{CapacityView, FreeSlots, WithoutCapacity};
pub use footprint::Footprint;
pub use index::{CapacityIndex, ClusterCapacity, FootprintSync, NoCapacity, Source};
