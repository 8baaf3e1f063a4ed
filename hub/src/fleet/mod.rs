//! What every replica knows of clusters, decisions, policies and reports. The gateway and the leader's controllers
//! share it.
//!
//! `follow` applies the cache's changes to the [`Index`]. [`Fleet`] holds the index, and wakes only the streams of the
//! clusters that a change affects.

mod broadcast;
mod bundle;
mod capacity_sync;
mod follow;
mod freshness;
mod index;
mod offer;
pub mod pin;
mod policy;
mod presence;
mod resync;
mod revision;
pub mod roster;
mod shared;

pub use capacity_sync::{CapacityChange, CapacitySync};
pub use follow::follow;
#[cfg(test)]
pub use index::tests as fixtures;
pub use index::{Entries, Entry, Index, Questions, Report, Suspension, Suspensions, Touched};
pub use pin::Pin;
pub use policy::{POLICY_KINDS, Policy, Refusal};
pub use presence::{HEARTBEAT, REPLICA_LABEL};
pub use resync::ThrottledResync;
pub use revision::{PolicyKey, REVISION_LABEL, Revision, Version};
pub use shared::Fleet;
