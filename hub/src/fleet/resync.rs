//! Paces a controller that reads the whole fleet in each pass, so that it uses about a twentieth of a core.

use std::time::Duration;

use berth_runtime::pace::Throttle;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{Fleet, Index};

const PAUSE_FACTOR: u32 = 20;
/// The same while the controller is [in a hurry](ThrottledResync::hurry), and for how long that lasts.
const HURRIED_FACTOR: u32 = 3;
const HURRY: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

pub struct ThrottledResync<'a> {
    fleet: &'a Fleet,
    controller: &'static str,
    changes: watch::Receiver<()>,
    throttle: Throttle,
    last_pass: Instant,
    hurried_until: Instant,
}

impl<'a> ThrottledResync<'a> {
    /// The first pass runs at once. `controller` names the span of each pass.
    pub fn new(fleet: &'a Fleet, controller: &'static str) -> Self {
        let mut changes = fleet.subscribe_to_all();
        changes.mark_changed();
        let throttle = Throttle::new(PAUSE_FACTOR, SHORTEST_PAUSE);
        Self { fleet, controller, changes, throttle, last_pass: Instant::now(), hurried_until: Instant::now() }
    }

    /// Lets the passes use a quarter of a core for some seconds, since somebody is waiting for their result.
    pub fn hurry(&mut self) {
        if self.hurried_until <= Instant::now() {
            self.throttle.delay(SHORTEST_PAUSE);
        }
        self.hurried_until = Instant::now() + HURRY;
    }

    /// Runs `pass` once something has changed, or `requeue_after` the last pass, and only on a current index.
    pub async fn next<T>(&mut self, requeue_after: Option<Duration>, mut pass: impl FnMut(&Index) -> T) -> T {
        loop {
            let if_current = |index: &Index| index.is_current(std::time::Instant::now()).then(|| pass(index));
            if let Some(outcome) = self.next_in_any_state(requeue_after, if_current).await {
                return outcome;
            }
            self.changes.mark_changed();
            self.fleet.current().await;
        }
    }

    /// Like [`Self::next`], also while the index is incomplete or stale. Cancelling either loses no change.
    pub async fn next_in_any_state<T>(&mut self, requeue_after: Option<Duration>, pass: impl FnOnce(&Index) -> T) -> T {
        self.throttle.ready().await;
        let left = requeue_after.map_or(Duration::MAX, |after| after.saturating_sub(self.last_pass.elapsed()));
        let _ = timeout(left, self.changes.clone().changed()).await;
        let timed_pass = |index: &Index| {
            self.changes.mark_unchanged();
            let started = Instant::now();
            let outcome = tracing::debug_span!("reconcile", controller = self.controller).in_scope(|| pass(index));
            self.throttle.set_factor(if started < self.hurried_until { HURRIED_FACTOR } else { PAUSE_FACTOR });
            self.throttle.record(started);
            self.last_pass = Instant::now();
            outcome
        };
        self.fleet.scan(timed_pass).await
    }
}

#[cfg(test)]
mod tests {
    use berth_runtime::cache::State;
    use futures::FutureExt;

    use super::*;
    use crate::fleet::{Affected, fixtures};

    const HOUR: Duration = Duration::from_hours(1);

    #[tokio::test(start_paused = true)]
    async fn a_slow_pass_delays_the_next_by_seconds_even_if_the_wait_is_cancelled() {
        let fleet = Fleet::new(fixtures::fleet(std::time::Instant::now()));
        let mut resync = ThrottledResync::new(&fleet, "test");
        resync.next(None, |_| tokio::time::advance(Duration::from_secs(3)).now_or_never()).await;
        fleet.notify(Affected::CONTROLLERS_ONLY);
        let ended = Instant::now();
        while timeout(Duration::from_secs(1), resync.next(None, |_| ())).await.is_err() {}
        assert_eq!(ended.elapsed(), Throttle::LONGEST_PAUSE);
    }

    #[tokio::test(start_paused = true)]
    async fn in_a_hurry_the_pauses_are_short_for_a_while() {
        let fleet = Fleet::new(fixtures::fleet(std::time::Instant::now()));
        let mut resync = ThrottledResync::new(&fleet, "test");
        let work = Duration::from_millis(100);
        for (hurries, wait, factor) in [(true, Duration::ZERO, HURRIED_FACTOR), (false, HURRY, PAUSE_FACTOR)] {
            if hurries {
                resync.hurry();
            }
            tokio::time::sleep(wait).await;
            resync.next(Some(Duration::ZERO), |_| tokio::time::advance(work).now_or_never()).await;
            assert_eq!(resync.throttle.not_before() - Instant::now(), work * factor);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_pass_needs_a_change_or_its_time_and_a_current_index() {
        let fleet = Fleet::new(fixtures::fleet(std::time::Instant::now()));
        let mut resync = ThrottledResync::new(&fleet, "test");
        resync.next(None, |_| ()).await;
        assert!(timeout(HOUR, resync.next(None, |_| ())).await.is_err());
        assert!(timeout(HOUR, resync.next(Some(HOUR), |_| ())).await.is_ok());

        fleet.update(|index| index.set_state("pods", State::Stale, std::time::Instant::now())).await;
        assert!(timeout(HOUR, resync.next(Some(Duration::ZERO), |_| ())).await.is_err());
        fleet.update(|index| index.set_state("pods", State::Fresh, std::time::Instant::now())).await;
        assert!(timeout(HOUR, resync.next(None, |_| ())).await.is_ok());
    }
}
