//! Says when a Placement may have its next run.
//!
//! Only the watches feed the scheduler. So a Placement waits while it writes, and then until those writes have come
//! back: a run before that would see its old decisions and repeat them. After a failure it also backs off.

use std::collections::HashMap;
use std::time::Duration;

use berth_scheduler::{Key, Scheduler};
use tokio::time::Instant;

use super::write::{Outcome, Superseded};

/// How long to wait for a write to come back. A run on old state is refused by its `resourceVersion`s.
const ECHO_PATIENCE: Duration = Duration::from_secs(5);
const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

enum Turn {
    Writing,
    Waiting { superseded: Vec<Superseded>, since: Instant, backoff: Duration },
}

#[derive(Default)]
pub struct Turns {
    taken: HashMap<Key, Turn>,
    /// The last pause of each Placement whose last run failed.
    backoffs: HashMap<Key, Duration>,
}

impl Turns {
    pub fn is_free(&self, placement: &Key) -> bool {
        !self.taken.contains_key(placement)
    }

    pub fn begin(&mut self, placement: Key) {
        self.taken.insert(placement, Turn::Writing);
    }

    pub fn end(&mut self, Outcome { placement, superseded, failed }: Outcome, now: Instant) {
        let last = self.backoffs.remove(&placement);
        let backoff = failed.then(|| last.map_or(FIRST_BACKOFF, |last| LONGEST_BACKOFF.min(2 * last)));
        self.backoffs.extend(backoff.map(|backoff| (placement.clone(), backoff)));
        self.taken.insert(placement, Turn::Waiting { superseded, since: now, backoff: backoff.unwrap_or_default() });
    }

    /// Drops the failures of a Placement that has nothing left to write.
    pub fn forget(&mut self, placement: &Key) {
        self.backoffs.remove(placement);
    }

    /// Frees the Placements whose wait is over, and returns how long it is until time alone frees another.
    pub fn advance(&mut self, scheduler: &Scheduler, now: Instant) -> Option<Duration> {
        let mut soonest: Option<Duration> = None;
        self.backoffs.retain(|placement, _| scheduler.placement_version(placement).is_some());
        self.taken.retain(|placement, turn| {
            let Turn::Waiting { superseded, since, backoff } = turn else { return true };
            let is_current = |old: &Superseded| match old {
                Superseded::Placement(version) => scheduler.placement_version(placement) == Some(version),
                Superseded::Decision(key, version) => scheduler.decision_version(key) == version.as_deref(),
            };
            let wait = if superseded.iter().any(is_current) { ECHO_PATIENCE.max(*backoff) } else { *backoff };
            let left = wait.saturating_sub(now - *since);
            soonest = soonest.into_iter().chain(Some(left).filter(|left| !left.is_zero())).min();
            !left.is_zero()
        });
        soonest
    }
}
