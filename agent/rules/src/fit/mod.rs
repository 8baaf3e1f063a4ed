//! Predicts whether kube-scheduler would find a node on which a pod can start, and if not, why.
//!
//! It repeats the scheduler's filters and leaves out preemption, because a move never relies on displacing another pod.
//! `tests/oracle` compares its answers with those of the real scheduler.
//!
//! | Question | Who asks | Entry point |
//! |---|---|---|
//! | Could any node ever take this pod? | The webhook | [`eventual_fit`] |
//! | Which node has room for this pod's replacement now? | An eviction | [`Occupancy::fit`] |
//! | What are all the obstacles of each node? | An eviction, and the oracle | [`Occupancy::obstacles`] |
//! | How many more copies of a Footprint fit? | The capacity report | [`crate::FreeCapacity::slots`] |

pub(crate) mod affinity;
pub(crate) mod eventual;
pub(crate) mod filters;
pub(crate) mod node_index;
pub(crate) mod obstacle;
pub(crate) mod occupancy;
pub(crate) mod pending;
pub(crate) mod platform;
mod pod_index;
pub(crate) mod search;
pub(crate) mod slots;
pub(crate) mod topology;
pub(crate) mod unbound_claims;
pub(crate) mod volume_needs;

pub use eventual::eventual_fit;
pub use obstacle::{NoFit, NodeObstacle};
pub use occupancy::Occupancy;
