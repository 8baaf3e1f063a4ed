//! The hub's webhooks, which every replica serves.
//!
//! Each of `clusters`, `policies`, `v1alpha1` and `warnings` has routes, which answer through `admission`, and writes its
//! own webhook configuration through `configuration`.

mod admission;
pub mod clusters;
pub mod configuration;
pub mod policies;
mod server;
pub mod v1alpha1;
pub mod warnings;

pub use server::Webhooks;
