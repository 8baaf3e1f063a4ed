//! The mutating webhook: which pods it is called for (`webhooks.rs`), and how it patches each of them (`admission.rs`).

pub(crate) mod admission;
pub mod exclusions;
pub(crate) mod fail_closed;
pub(crate) mod fallback;
pub(crate) mod patch;
pub(crate) mod scope;
pub(crate) mod stale_owners;
pub(crate) mod steer;
pub(crate) mod warning;
pub(crate) mod webhooks;
