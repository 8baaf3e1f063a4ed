//! The controller that turns Placements into PlacementDecisions.
//!
//! One thread owns the scheduler. It feeds it from the cache, runs the Placements that are due, and hands each run's
//! writes to a task of their own, so a slow or refused write holds up only its own Placement. Nothing is decided unless
//! every source is Fresh, since a partial or outdated fleet would take clusters out of their decisions.

mod context;
mod controller;
mod events;
mod expectations;
mod informers;
mod write;
mod write_limiter;

pub use context::Context;
pub use controller::run;
