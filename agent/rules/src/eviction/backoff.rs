//! Paces the retries for an owner whose eviction the API server has denied.
//!
//! This crate is pure, so it cannot use the runtime's `Backoff`, which draws a random jitter.

use std::time::Duration;

use jiff::Timestamp;

use crate::findings::denial::Denial;

/// Why the last try to evict one of an owner's pods was denied, and when to try again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EvictionBackoff {
    pub denial: Denial,
    pub retry_at: Timestamp,
    pause: Duration,
}

impl EvictionBackoff {
    /// The pause before the next try doubles with each denial in a row, from a second to half a minute.
    pub fn new(denial: Denial, previous: Option<&Self>, now: Timestamp) -> Self {
        let pause = previous.map_or(Duration::from_secs(1), |previous| Duration::from_secs(30).min(previous.pause * 2));
        Self { denial, retry_at: now.saturating_add(pause).unwrap_or(now), pause }
    }
}
