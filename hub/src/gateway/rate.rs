//! Limits how fast joins are tried. Each costs requests to the API server, and anyone can ask for one.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(50);
const BURST: u32 = 100;

/// Allows 20 a second, after a burst of 100.
#[derive(Default)]
pub struct Rate {
    /// When the allowance is whole again.
    rested_at: Option<Instant>,
}

impl Rate {
    pub fn allows(&mut self, now: Instant) -> bool {
        let rested_at = self.rested_at.map_or(now, |rested_at| rested_at.max(now)) + INTERVAL;
        let allowed = rested_at <= now + INTERVAL * BURST;
        self.rested_at = if allowed { Some(rested_at) } else { self.rested_at };
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_a_steady_rate_and_refusals_cost_nothing() {
        let (start, mut rate) = (Instant::now(), Rate::default());
        for (millis, expected) in [(0, 100), (49, 0), (1000, 20), (60_000, 100)] {
            let now = start + Duration::from_millis(millis);
            assert_eq!((0..500).filter(|_| rate.allows(now)).count(), expected, "at {millis} ms");
        }
    }
}
