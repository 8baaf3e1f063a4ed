//! Carries out the LabelPropagations in this cluster's Assignments, on the leader.
//!
//! The `labeller` evaluates a snapshot of just the kinds that the policies need, brings the record of `ownership` up to
//! date, and hands the edits to the `writer`. Without the hub, labels and taints are still added and changed but never removed.

mod backlog;
mod labeller;
mod ownership;
#[cfg(test)]
mod tests;
mod writer;

pub use labeller::{Context, run};
pub use ownership::LabelOwnership;
