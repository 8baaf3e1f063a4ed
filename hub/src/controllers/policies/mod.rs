//! The controller `policies`: it keeps each policy's status, its rollout and the ControllerRevisions of its released specs.

mod answer;
mod clock;
mod controller;
mod matched;
mod missing;
mod names;
mod paused;
mod progress;
mod revisions;
mod rollout;
mod sources;
mod stale;
mod status;
#[cfg(test)]
mod tests;

pub use controller::run;
