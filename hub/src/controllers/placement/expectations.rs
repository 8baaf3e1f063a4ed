//! Says when a Placement may have its next run.
//!
//! Only the cache feeds the scheduler. So a Placement waits while it writes, and then until the cache shows those
//! writes: a run before that would see its old decisions and repeat them. After a failure it also backs off.

use std::collections::HashMap;
use std::time::Duration;

use berth_crds::key::ObjectKey;
use berth_runtime::pace::Backoff;
use berth_scheduler::Scheduler;
use tokio::time::Instant;

use super::write::{OldVersion, Outcome};

/// How long to wait for the cache to show a write. A run on old state is refused by its `resourceVersion`s.
const CACHE_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

enum Phase {
    Writing,
    Waiting { old_versions: Vec<OldVersion>, since: Instant, backoff: Duration },
}

#[derive(Default)]
pub struct Expectations {
    in_flight: HashMap<ObjectKey, Phase>,
    /// Of each Placement whose last run failed.
    backoffs: HashMap<ObjectKey, Backoff>,
}

impl Expectations {
    pub fn is_free(&self, placement: &ObjectKey) -> bool {
        !self.in_flight.contains_key(placement)
    }

    pub fn begin(&mut self, placement: ObjectKey) {
        self.in_flight.insert(placement, Phase::Writing);
    }

    pub fn end(&mut self, Outcome { placement, old_versions, failed }: Outcome, now: Instant) {
        let backoff = if failed {
            let new = || Backoff::new(FIRST_BACKOFF, LONGEST_BACKOFF);
            self.backoffs.entry(placement.clone()).or_insert_with(new).pause()
        } else {
            self.forget(&placement);
            Duration::ZERO
        };
        self.in_flight.insert(placement, Phase::Waiting { old_versions, since: now, backoff });
    }

    /// Drops the failures of a Placement that has nothing left to write.
    pub fn forget(&mut self, placement: &ObjectKey) {
        self.backoffs.remove(placement);
    }

    /// Frees the Placements whose wait is over, and returns how long it is until time alone frees another.
    pub fn advance(&mut self, scheduler: &Scheduler, now: Instant) -> Option<Duration> {
        let mut soonest: Option<Duration> = None;
        self.backoffs.retain(|placement, _| scheduler.placement_version(placement).is_some());
        self.in_flight.retain(|placement, phase| {
            let Phase::Waiting { old_versions, since, backoff } = phase else { return true };
            let is_still_cached = |old: &OldVersion| match old {
                OldVersion::Placement(version) => scheduler.placement_version(placement) == Some(version),
                OldVersion::Decision(key, version) => scheduler.decision_version(key) == version.as_deref(),
            };
            let wait = if old_versions.iter().any(is_still_cached) { CACHE_TIMEOUT.max(*backoff) } else { *backoff };
            let left = wait.saturating_sub(now - *since);
            if left.is_zero() {
                return false;
            }
            soonest = Some(soonest.map_or(left, |soonest| soonest.min(left)));
            true
        });
        soonest
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn cache_shows(scheduler: &mut Scheduler, version: &str) {
        let metadata = json!({"namespace": "team", "name": "web", "resourceVersion": version});
        scheduler.put_placement(&serde_json::from_value(json!({"metadata": metadata, "spec": {}})).unwrap());
    }

    #[test]
    fn a_placement_waits_until_the_cache_shows_its_write_or_for_five_seconds() {
        for (cached, waited, is_free) in [("1", 4, false), ("1", 5, true), ("2", 0, true)] {
            let (key, start) = (ObjectKey::new("team", "web"), Instant::now());
            let (mut scheduler, mut expectations) = (Scheduler::default(), Expectations::default());
            cache_shows(&mut scheduler, cached);
            expectations.begin(key.clone());
            expectations.advance(&scheduler, start + Duration::from_hours(1));
            assert!(!expectations.is_free(&key), "it is still writing");

            let old_versions = vec![OldVersion::Placement("1".into())];
            expectations.end(Outcome { placement: key.clone(), old_versions, failed: false }, start);
            expectations.advance(&scheduler, start + Duration::from_secs(waited));
            assert_eq!(expectations.is_free(&key), is_free, "version {cached} after {waited} s");
        }
    }

    #[test]
    fn failures_back_off_up_to_a_limit_and_a_success_ends_that() {
        let (mut scheduler, mut expectations, now) = (Scheduler::default(), Expectations::default(), Instant::now());
        cache_shows(&mut scheduler, "1");
        let mut pause_after = |failed| {
            expectations
                .end(Outcome { placement: ObjectKey::new("team", "web"), old_versions: Vec::new(), failed }, now);
            expectations.advance(&scheduler, now).unwrap_or_default()
        };
        let twentieth = (0..20).map(|_| pause_after(true)).max().unwrap();
        assert!((LONGEST_BACKOFF..=LONGEST_BACKOFF * 2).contains(&twentieth));
        assert_eq!(pause_after(false), Duration::ZERO);
        assert!((FIRST_BACKOFF..=FIRST_BACKOFF * 2).contains(&pause_after(true)));
    }
}
