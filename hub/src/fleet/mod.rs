//! What every replica knows of clusters, decisions, policies and reports. The gateway and the leader's controllers
//! share it.
//!
//! `follow` applies the cache's changes to the [`Index`]. [`Fleet`] holds the index, and wakes only the streams of the
//! clusters that a change affects.

mod arrivals;
mod broadcast;
mod capacity_sync;
pub mod cluster_hash;
mod follow;
mod freshness;
mod index;
mod liveness;
pub mod pin;
mod policies;
mod receipts;
mod resync;
mod shared;
mod work;

pub use arrivals::ARRIVALS_ANNOTATION;
pub use capacity_sync::{CapacityChange, CapacitySync};
pub use follow::follow;
#[cfg(test)]
pub use index::tests as fixtures;
pub use index::{
    Affected, Entry, FootprintSpecs, Index, KnownPause, PauseId, Report, Restrictions, Suspension, Withheld, wait_for,
};
pub use liveness::{HEARTBEAT, REPLICA_LABEL};
pub use pin::Pin;
pub use policies::policy::{NotAccepted, Policy, policy_resource};
pub use policies::revision::{PolicyKey, REVISION_LABEL, Revision, Version};
pub use receipts::{Generations, RECEIPTS_ANNOTATION, Receipt, ReportVersion};
pub use resync::ThrottledResync;
pub use shared::Fleet;
pub use work::{AgentSpec, AgentWork, WorkRecord};
