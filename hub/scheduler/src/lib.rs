//! Decides which clusters each Placement selects, and which writes bring its PlacementDecisions up to date.
//!
//! Objects and the time go in; decisions and reasons come out. There is no client and no clock, so the hub and a
//! preview in the CLI reach the same answer from the same objects.
//!
//! A *run* decides one Placement. The modules are listed in the order that its data flows, and each imports only those
//! above it:
//!
//! | Module | Job |
//! |---|---|
//! | `index` | Stores clusters, sets, scores and existing PlacementDecisions compactly |
//! | `spec` | Validates and compiles a Placement |
//! | `filter` | Finds the clusters in its sets that match its predicates and whose taints it tolerates |
//! | `capacity` | Drops the clusters that have no free slot for its Footprint |
//! | `cycle_state` | Bundles the above as the read-only input of one run |
//! | `score` | Scores the remaining clusters and selects the best |
//! | `brake` | Keeps clusters in the decisions if too many would be removed |
//! | `decisions` | Divides the clusters among PlacementDecisions, and orders the writes |
//! | `explain` | Reports the outcome as a status, Events and a reason for each cluster |
//! | `run` | Takes one Placement through those stages |
//! | `scheduler` | Receives changes to objects, and queues the Placements that they affect |
//!
//! Start reading at `run/full.rs`, which calls the stages in order.

mod brake;
mod capacity;
mod cycle_state;
mod decisions;
mod explain;
mod filter;
mod index;
mod run;
mod scheduler;
mod score;
mod spec;
#[cfg(test)]
mod tests;
mod util;

pub use brake::{HeldRemoval, REMOVALS_HELD, approval, approval_of_message, may_hold_removals};
pub use capacity::FootprintSync;
pub use decisions::{Action, Edit};
pub use explain::{CapacityExplanation, ClusterExplanation, Event, Explanation, Verdict, WeightedPrioritizer};
pub use filter::{Eligibility, UnhealthyCluster, tolerates};
pub use index::{GroupId, HOLDS_ANNOTATION, Reservation};
pub use run::{Run, StatusCounts};
pub use scheduler::Scheduler;
pub use spec::{APPROVAL_ANNOTATION, IneffectiveKey, MAX_REMOVALS_ANNOTATION, ineffective_keys};
