//! The controller `registration`: it keeps the conditions and health taints of ManagedClusters, and the cluster sets.

mod clusters;
mod controller;
mod health;
mod outage;
mod sets;

pub use controller::run;
pub use sets::ensure_sets;
