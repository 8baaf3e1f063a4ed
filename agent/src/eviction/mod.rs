//! Reports on the NodePlacements and moves misplaced pods, on the leader.
//!
//! The `engine` evaluates the cache and picks a pod. The `mover` evicts it once a `dry_run` has shown that its
//! replacement would run. `events` records what happened on the pod's owner, and `ledger` keeps it for the hub's history.

mod dry_run;
mod engine;
mod events;
pub mod ledger;
mod mover;

pub use engine::Engine;
pub use events::Events;
pub use mover::Mover;
