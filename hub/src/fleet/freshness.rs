//! Tracks how far the index can be trusted, from the state of each watch that feeds it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use berth_runtime::cache::State;

/// A list that takes longer counts as a stale cache, since deleted policies are still in the index meanwhile.
const SYNC_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Freshness {
    /// The sources that are not Fresh, each with the time since when.
    behind: HashMap<String, (State, Instant)>,
    /// When the index last stopped being stale.
    recovered_at: Option<Instant>,
    completed_syncs: u64,
}

impl Freshness {
    pub fn set(&mut self, source: &str, state: State, now: Instant) {
        let was_stale = self.is_stale(now);
        if state == State::Fresh {
            self.completed_syncs += u64::from(self.behind.remove(source).is_some());
        } else {
            // A source that has been Stale stays so until its list is complete.
            let (worst, _) = self.behind.entry(source.into()).or_insert((state, now));
            *worst = state.max(*worst);
        }
        if was_stale && !self.is_stale(now) {
            self.recovered_at = Some(now);
        }
    }

    pub fn is_fresh(&self) -> bool {
        self.behind.is_empty()
    }

    pub fn is_source_fresh(&self, source: &str) -> bool {
        !self.behind.contains_key(source)
    }

    pub fn is_stale(&self, now: Instant) -> bool {
        self.behind.values().any(|(state, since)| *state == State::Stale || now.duration_since(*since) >= SYNC_TIMEOUT)
    }

    pub fn recovered_at(&self) -> Option<Instant> {
        self.recovered_at
    }

    /// Rises whenever a source has listed again. What was written earlier may be gone then, as after a restore of etcd.
    pub fn completed_syncs(&self) -> u64 {
        self.completed_syncs
    }
}

#[cfg(test)]
mod tests {
    use berth_runtime::cache::State::{Fresh, Stale, Syncing};

    use super::*;

    #[test]
    fn one_failing_or_endless_list_makes_the_index_stale_until_it_is_complete() {
        let start = Instant::now();
        let mut freshness = Freshness::default();
        let steps = [
            ("a list begins", 0, "policies", Syncing, false),
            ("it ends", 29, "policies", Fresh, false),
            ("a watch fails", 40, "policies", Stale, true),
            ("another is well", 41, "clusters", Fresh, true),
            ("it lists again", 42, "policies", Syncing, true),
            ("it has listed", 43, "policies", Fresh, false),
            ("another list begins", 50, "clusters", Syncing, false),
            ("it never ends", 80, "policies", Fresh, true),
        ];
        for (step, second, source, state, is_stale) in steps {
            let now = start + Duration::from_secs(second);
            freshness.set(source, state, now);
            assert_eq!(freshness.is_stale(now), is_stale, "{step}");
        }
        assert_eq!(freshness.recovered_at(), Some(start + Duration::from_secs(43)));
        assert_eq!(freshness.completed_syncs(), 2);
    }
}
