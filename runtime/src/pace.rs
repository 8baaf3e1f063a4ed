//! The three ways in which a loop holds back: after failures, by what its work costs, and to a fixed rate.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep_until};

/// Pauses that double from `first` to `longest`. Each is stretched at random by up to as much again.
pub struct Backoff {
    builder: ExponentialBuilder,
    pauses: ExponentialBackoff,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let builder = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest);
        let builder = builder.with_jitter().without_max_times();
        Self { builder, pauses: builder.build() }
    }

    /// The pause after one more failure.
    pub fn pause(&mut self) -> Duration {
        self.pauses.next().unwrap_or_default()
    }

    pub fn reset(&mut self) {
        self.pauses = self.builder.build();
    }
}

/// Spaces out passes over much data, so that they take only a share of a core.
pub struct Throttle {
    factor: u32,
    shortest: Duration,
    not_before: Instant,
}

impl Throttle {
    /// A pass is also slow when the whole process is stalled, and that must not hold up the next for long.
    pub const LONGEST_PAUSE: Duration = Duration::from_secs(5);

    /// After each pass it pauses for `factor` times as long as the pass took, and at least for `shortest`.
    pub fn new(factor: u32, shortest: Duration) -> Self {
        Self { factor, shortest, not_before: Instant::now() }
    }

    /// Notes that a pass which began at `started` has just ended.
    pub fn record(&mut self, started: Instant) {
        self.delay((started.elapsed() * self.factor).min(Self::LONGEST_PAUSE).max(self.shortest));
    }

    /// Allows the next pass only after `pause` from now.
    pub fn delay(&mut self, pause: Duration) {
        self.not_before = Instant::now() + pause;
    }

    pub fn set_factor(&mut self, factor: u32) {
        self.factor = factor;
    }

    pub fn not_before(&self) -> Instant {
        self.not_before
    }

    /// Waits until the next pass may begin. Cancelling the wait loses none of it.
    pub async fn ready(&self) {
        sleep_until(self.not_before).await;
    }
}

/// A token bucket: it allows a `burst` at once, and then one for each `interval`.
pub struct RateLimit {
    interval: Duration,
    burst: u32,
    /// When the bucket is full again.
    full_at: Instant,
}

impl RateLimit {
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, full_at: Instant::now() }
    }

    pub fn is_full(&self) -> bool {
        self.full_at <= Instant::now()
    }

    pub fn is_empty(&self) -> bool {
        let now = Instant::now();
        self.full_at.max(now) + self.interval > now + self.interval * self.burst
    }

    /// Takes a token, if there is one.
    pub fn allows(&mut self) -> bool {
        let has_token = !self.is_empty();
        if has_token {
            self.full_at = self.full_at.max(Instant::now()) + self.interval;
        }
        has_token
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{advance, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_backoff_doubles_to_its_limit_and_starts_over() {
        let mut backoff = Backoff::new(SECOND, 4 * SECOND);
        for _ in 0..2 {
            for least in [1, 2, 4, 4].map(Duration::from_secs) {
                assert!((least..=least * 2).contains(&backoff.pause()));
            }
            backoff.reset();
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_throttle_is_capped_and_survives_cancelled_waits() {
        let mut throttle = Throttle::new(20, Duration::from_millis(50));
        for (cost, pause) in [(0, 50), (10, 200), (3000, 5000)] {
            let started = Instant::now();
            advance(Duration::from_millis(cost)).await;
            throttle.record(started);
            let ended = Instant::now();
            while timeout(Duration::from_millis(30), throttle.ready()).await.is_err() {}
            assert_eq!(ended.elapsed(), Duration::from_millis(pause));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_followed_by_a_steady_rate_and_refusals_cost_nothing() {
        let mut limit = RateLimit::new(Duration::from_millis(50), 100);
        for (millis, expected) in [(0, 100), (49, 0), (951, 20), (60_000, 100)] {
            advance(Duration::from_millis(millis)).await;
            assert_eq!((0..500).filter(|_| limit.allows()).count(), expected, "after {millis} ms");
        }
    }
}
