//! Compact copies of the objects that scheduling reads: clusters, their scores, cluster sets and PlacementDecisions.

mod cel_input;
mod cluster;
mod decisions;
mod fleet;
mod group_slices;
mod holders;
mod ids;
mod reservation;
mod sets;
mod slice;

pub use cel_input::{CelInputCache, ClusterUpdate};
pub use cluster::{Cluster, LabelMap, Resource, Scores};
pub use decisions::{DecisionIndex, PlacementSlices};
pub use fleet::{Fleet, NameOrder};
pub use group_slices::GroupSlices;
pub use ids::{ClusterId, ClusterIds};
pub use reservation::{HOLDS_ANNOTATION, Reservation};
pub use sets::Sets;
pub use slice::{GroupId, SLICE_CAPACITY, Slice};
