//! What the hub and the agent both need in order to run: the cache, tasks, certificates, TLS, election and health.

pub mod api;
pub mod ca;
pub mod cache;
pub mod clock;
pub mod election;
pub mod events;
#[cfg(any(test, feature = "fake"))]
pub mod fake;
pub mod health;
pub mod install;
mod log;
pub mod pace;
pub mod pki;
pub mod process;
pub mod release;
pub mod store;
pub mod tasks;
pub mod tls;
pub mod token;
pub mod webhook;
