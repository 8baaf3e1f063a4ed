//! Tells a time that is safe to write into a certificate, by comparing this machine's clock with the API server's.
//!
//! While the two agree, that is this machine's time. When they stop agreeing, either may have jumped, so the time is
//! counted on from their last agreement by the monotonic clock. If they have never agreed, it is the API server's.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::{Client, client::Body};
use tokio::time::{sleep, timeout};

use crate::health::Health;

/// Clocks that differ by no more than this agree. Certificates start twice as long before they are made.
pub const TOLERANCE: Duration = Duration::from_hours(12);
const CHECK_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Clock(Arc<Mutex<Option<Reference>>>);

/// A time that the API server told, and when it did.
#[derive(Clone, Copy)]
struct Reference {
    time: Timestamp,
    read_at: Instant,
    /// Whether this machine's clock agreed.
    agreed: bool,
}

/// Both clocks at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Readings {
    pub own: Timestamp,
    pub api_server: Timestamp,
}

impl Readings {
    /// Fails with the remedy if the clocks disagree.
    pub fn agreement(self) -> anyhow::Result<()> {
        let Self { own, api_server } = self;
        ensure!(
            agree(own, api_server),
            "this machine's clock says {own:.0}, but the API server's says {api_server:.0}; correct the wrong one"
        );
        Ok(())
    }
}

fn agree(one: Timestamp, other: Timestamp) -> bool {
    one.duration_since(other).unsigned_abs() <= TOLERANCE
}

impl Clock {
    fn reference(&self) -> MutexGuard<'_, Option<Reference>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn now(&self) -> Timestamp {
        self.correct(Timestamp::now(), Instant::now())
    }

    fn correct(&self, own: Timestamp, at: Instant) -> Timestamp {
        let expected = self
            .reference()
            .and_then(|reference| reference.time.checked_add(at.duration_since(reference.read_at)).ok());
        expected.filter(|expected| !agree(own, *expected)).unwrap_or(own)
    }

    /// Reads the API server's clock from the `Date` header of a reply. If a proxy drops that, the clocks count as equal.
    pub async fn compare(&self, client: &Client) -> anyhow::Result<Readings> {
        let ask = async {
            let (reply, body) = client.send(http::Request::get("/version").body(Body::empty())?).await?.into_parts();
            body.collect_bytes().await?;
            anyhow::Ok(reply.headers)
        };
        let headers = timeout(CHECK_INTERVAL, ask).await.map_err(Into::into).flatten();
        let headers = headers.context("cannot ask the API server for the time")?;
        let date = headers.get(http::header::DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        let own = Timestamp::now();
        let readings = Readings { own, api_server: date.unwrap_or(own) };
        self.record(readings, Instant::now());
        Ok(readings)
    }

    fn record(&self, readings: Readings, read_at: Instant) {
        let (mut reference, agreed) = (self.reference(), agree(readings.own, readings.api_server));
        if agreed || reference.is_none_or(|last| !last.agreed) {
            *reference = Some(Reference { time: readings.api_server, read_at, agreed });
        }
    }

    /// Keeps the process unready until the clocks agree.
    pub async fn wait_for_agreement(&self, client: &Client, health: &Health) -> anyhow::Result<()> {
        let _pending = health.pending("this machine's clock to agree with the API server's");
        while let Err(error) = self.compare(client).await?.agreement() {
            tracing::error!("not starting yet: {error}");
            sleep(CHECK_INTERVAL).await;
        }
        Ok(())
    }

    /// Returns only if this machine's clock jumps away from the API server's.
    pub async fn fail_on_jump(&self, client: &Client) -> anyhow::Result<()> {
        loop {
            sleep(CHECK_INTERVAL).await;
            if let Ok(readings) = self.compare(client).await
                && !agree(readings.own, self.now())
            {
                readings.agreement().context("stopping, because the clock has jumped")?;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_process_stops_only_if_it_is_its_own_clock_that_jumps() {
        let (now, year) = (Timestamp::now(), Duration::from_hours(365 * 24));
        // When the clocks last agreed, and what the API server says now.
        for (agreed, api_server, stops) in [(now, now, false), (now, now + year, false), (now - year, now - year, true)]
        {
            let date = jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&api_server).unwrap();
            let reply =
                move |_| std::future::ready(http::Response::builder().header("date", &date).body(Body::empty()));
            let (clock, client) = (Clock::default(), Client::new(tower::service_fn(reply), "default"));
            clock.record(Readings { own: agreed, api_server: agreed }, Instant::now());
            let outcome = timeout(CHECK_INTERVAL * 3, clock.fail_on_jump(&client)).await;
            assert_eq!(outcome.is_ok_and(|check| check.is_err()), stops, "{agreed} {api_server}");
        }
    }

    #[test]
    fn the_time_follows_neither_clock_when_it_jumps_alone() {
        const YEAR: i64 = 365 * 24;
        // How many hours each clock is off: this machine's and the API server's at each hourly comparison, this
        // machine's an hour after the last, and the time that is told then.
        type Comparisons = &'static [(i64, i64)];
        let cases: [(&str, Comparisons, i64, i64); 10] = [
            ("both right", &[(0, 0)], 0, 0),
            ("at the limit", &[(12, 0)], 12, 12),
            ("past the limit", &[(13, 0)], 13, 0),
            ("started ahead", &[(YEAR, 0), (YEAR, 0)], YEAR, 0),
            ("started behind", &[(-YEAR, 0)], -YEAR, 0),
            ("jumped since the last comparison", &[(0, 0)], YEAR, 0),
            ("jumped and compared", &[(0, 0), (-YEAR, 0)], -YEAR, 0),
            ("the API server jumped", &[(0, 0), (0, YEAR)], 0, 0),
            ("the API server was corrected", &[(0, YEAR), (0, 0)], 0, 0),
            ("both were corrected", &[(YEAR, YEAR), (0, 0)], 0, 0),
        ];
        let at = |hours: i64| Timestamp::from_second(1_800_000_000 + hours * 3600).unwrap();
        for (case, comparisons, own, expected) in cases {
            let (clock, mut instant, mut hour) = (Clock::default(), Instant::now(), 0);
            for (own, api_server) in comparisons {
                clock.record(Readings { own: at(hour + own), api_server: at(hour + api_server) }, instant);
                (instant, hour) = (instant + Duration::from_hours(1), hour + 1);
            }
            assert_eq!(clock.correct(at(hour + own), instant), at(hour + expected), "{case}");
        }
    }
}
