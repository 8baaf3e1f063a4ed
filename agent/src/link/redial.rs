//! Decides how long to wait before dialling again, and under which ID.
//!
//! The pause grows with the outage, so a short break is over quickly and a hub that stays down is not pressed. Each
//! pause is drawn from between its base and twice that, which spreads out a fleet that has lost its hub at one moment.

use std::time::Duration;

use berth_crds::names::clip;
use berth_runtime::{pace::Backoff, pki};
use tokio::time::Instant;
use tonic::Code;

use super::dial::HubError;

const SHORTEST: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(8);
/// A stream that lasted this long before the network broke it was a good connection.
const GOOD: Duration = Duration::from_secs(1);
/// One that the hub ended must have lasted longer, since the hub may be shedding load.
const GOOD_DESPITE_HUB: Duration = Duration::from_secs(10);

/// One attempt that has failed.
pub struct Failure<'a> {
    pub error: &'a anyhow::Error,
    pub started: Instant,
    /// When its stream opened, if it did.
    pub opened: Option<Instant>,
}

pub struct Redial {
    /// Tells the hub that a new stream comes from the process that had the old one.
    pub agent_id: String,
    outage_began: Option<Instant>,
    was_displaced: bool,
    last_logged: String,
}

impl Redial {
    pub fn new(agent_id: String) -> Self {
        Self { agent_id, outage_began: None, was_displaced: false, last_logged: String::new() }
    }

    /// Notes a stream that was closed on purpose.
    pub fn succeeded(&mut self) {
        self.outage_began = None;
        self.was_displaced = false;
    }

    /// Logs the failure unless it repeats the last, and returns the pause.
    pub fn failed(&mut self, Failure { error, started, opened }: Failure<'_>) -> Duration {
        let now = Instant::now();
        let code = error.downcast_ref::<HubError>().map(|error| error.code);
        let good = if code.is_some() { GOOD_DESPITE_HUB } else { GOOD };
        if opened.is_some_and(|opened| now - opened >= good) {
            self.outage_began = None;
            self.last_logged.clear();
        }
        // A clone of a running VM has the same ID, so the two keep displacing each other's stream. Once their IDs
        // differ, the hub keeps one and refuses the other.
        let is_displaced = code == Some(Code::Aborted);
        if self.was_displaced && is_displaced {
            self.agent_id = new_agent_id();
        }
        self.was_displaced = is_displaced;
        let message = clip(&format!("{error:#}"), 600);
        if message != self.last_logged {
            tracing::warn!("{message}; trying again");
            self.last_logged = message;
        }
        let outage = now - *self.outage_began.get_or_insert(now);
        // An attempt that ran into a timeout has waited already.
        let base = (outage / 2).min(LONGEST).saturating_sub(now - started).max(SHORTEST);
        Backoff::new(base, base).pause()
    }
}

pub fn new_agent_id() -> String {
    pki::random_hex(8)
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;
    use tokio::time::sleep;

    use super::*;

    /// An attempt that fails at once, or whose stream lasts so many seconds. Returns the pause after it.
    async fn attempt(redial: &mut Redial, stream: Option<f64>, code: Option<Code>) -> Duration {
        let started = Instant::now();
        sleep(Duration::from_secs_f64(stream.unwrap_or_default())).await;
        let error = code.map_or(anyhow!("broken"), |code| HubError { code, message: String::new() }.into());
        redial.failed(Failure { error: &error, started, opened: stream.map(|_| started) })
    }

    async fn after_long_outage() -> Redial {
        let mut redial = Redial::new("first".into());
        attempt(&mut redial, None, None).await;
        sleep(Duration::from_secs(60)).await;
        redial
    }

    #[tokio::test(start_paused = true)]
    async fn the_pause_starts_over_only_after_a_good_connection() {
        let cases = [
            ("no stream", None, None, false),
            ("a stream that broke at once", Some(0.5), None, false),
            ("a stream that the network broke", Some(1.0), None, true),
            ("a stream that the hub soon ended", Some(2.0), Some(Code::Unavailable), false),
            ("a stream that the hub ended later", Some(10.0), Some(Code::Unavailable), true),
        ];
        for (case, stream, code, starts_over) in cases {
            let pause = attempt(&mut after_long_outage().await, stream, code).await.as_secs_f64();
            let expected = if starts_over { 0.5..=1.0 } else { 5.9..=16.0 };
            assert!(expected.contains(&pause), "{case}: {pause}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_link_that_is_up_for_four_seconds_in_six_is_mostly_used() {
        let (start, mut redial, mut connected) = (Instant::now(), Redial::new(String::new()), 0.0);
        while start.elapsed() < Duration::from_secs(6000) {
            let left = Some(4.0 - start.elapsed().as_secs_f64() % 6.0).filter(|left| *left > 0.0);
            connected += left.unwrap_or_default();
            sleep(attempt(&mut redial, left, None).await).await;
        }
        assert!(connected / 4000.0 > 0.75, "{connected} of 4000 s");
    }

    #[tokio::test(start_paused = true)]
    async fn ten_thousand_agents_spread_out_over_a_long_outage() {
        let mut dials_by_second = [0; 17];
        for _ in 0..10_000 {
            dials_by_second[attempt(&mut after_long_outage().await, None, None).await.as_secs() as usize] += 1;
        }
        assert!(dials_by_second.iter().all(|dials| *dials < 1500), "{dials_by_second:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn only_an_agent_that_is_displaced_twice_in_a_row_changes_its_id() {
        let mut redial = Redial::new("first".into());
        let displaced = Some(Code::Aborted);
        for (code, is_kept) in [(displaced, true), (None, true), (displaced, true), (displaced, false)] {
            attempt(&mut redial, Some(1.0), code).await;
            assert_eq!(redial.agent_id == "first", is_kept);
        }
    }
}
