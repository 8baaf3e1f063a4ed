//! Combines this replica's arrivals with those that the others publish.

use std::time::{Duration, Instant};

use super::state::{Affected, Index};
use crate::fleet::arrivals::Published;

/// How long a heartbeat's arrivals count. The reports that end them come through another watch, which may be behind.
const VALID_FOR: Duration = Duration::from_secs(15);

impl Index {
    pub fn put_arrivals(&mut self, replica: &str, annotation: Option<&str>, now: Instant) -> Affected {
        let expired = self.published_arrivals.extract_if(.., |(until, _)| *until <= now).count();
        let Some(text) = annotation.filter(|_| !self.liveness.is_own(replica)) else {
            return if expired > 0 { Affected::CONTROLLERS_ONLY } else { Affected::NoChange };
        };
        let new = Published::read(text);
        self.published_arrivals.retain(|(_, known)| *known != new);
        self.published_arrivals.push((now + VALID_FOR, new));
        Affected::CONTROLLERS_ONLY
    }

    fn arrivals_elsewhere(&self, now: Instant) -> impl Iterator<Item = &Published> {
        self.published_arrivals.iter().filter(move |(until, _)| now < *until).map(|(_, published)| published)
    }

    /// Whether some replica has a stream of this cluster, or may have, which no report shows yet.
    pub fn is_arriving(&self, cluster: &str, now: Instant) -> bool {
        self.arrivals.contains(cluster) || self.arrivals_elsewhere(now).any(|published| published.may_contain(cluster))
    }

    pub fn has_arrivals(&self, now: Instant) -> bool {
        !self.arrivals.is_empty() || self.arrivals_elsewhere(now).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::arrivals::{Arrivals, MAX_NAMED};

    #[test]
    fn another_replicas_arrivals_count_for_some_seconds_after_it_has_last_named_them() {
        let (now, mut index, theirs) = (Instant::now(), Index::new("own".into()), Arrivals::default());
        let mut publish = |second| {
            let at = now + Duration::from_secs(second);
            let _ = index.put_arrivals("other", theirs.annotation().as_deref(), at);
            (["0", "lost"].map(|cluster| index.is_arriving(cluster, at)), index.has_arrivals(at))
        };
        assert_eq!(publish(0), ([false, false], false));
        (0..MAX_NAMED).for_each(|number| theirs.begin(&number.to_string()));
        assert_eq!(publish(4), ([true, false], true));
        theirs.begin("one more");
        assert_eq!(publish(8), ([true, true], true));
        theirs.end("0");
        assert_eq!(publish(22), ([true, true], true));
        assert_eq!(publish(23), ([false, false], true));
        assert!(!index.has_arrivals(now + Duration::from_secs(23) + VALID_FOR));
        let heartbeats = [30, 40, 44].map(|second| index.put_arrivals("own", None, now + Duration::from_secs(second)));
        assert_eq!(heartbeats, [Affected::NoChange, Affected::CONTROLLERS_ONLY, Affected::NoChange]);
    }
}
