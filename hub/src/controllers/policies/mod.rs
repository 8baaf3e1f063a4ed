//! The controller `policies`: it keeps each policy's status, its rollout and the ControllerRevision of its released spec.

mod answer;
mod controller;
mod matched;
mod missing;
mod names;
mod progress;
mod rollout;
mod sources;
mod stale;
mod status;
#[cfg(test)]
mod tests;

pub use controller::run;
