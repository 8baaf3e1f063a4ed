//! The streams whose ClusterReport has yet to be written. Their clusters do not count as lost.
//!
//! When a large fleet reconnects, those writes take minutes. So each replica names its own on its Lease, for the leader.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use super::state::{Affected, Index};
use crate::fleet::cluster_hash::{self, ClusterHash, ClusterHashSet};

pub const ARRIVALS_ANNOTATION: &str = "berth.dev/arrivals";
/// These take 43 KiB, which the receipts leave free.
const MAX_NAMED: usize = 4000;
/// Stands for more than that.
const MANY: &str = "many";
/// How long a heartbeat's arrivals count. The reports that end them come through another watch, which may be behind.
const VALID_FOR: Duration = Duration::from_secs(15);

/// What another replica's Lease says.
#[derive(PartialEq)]
pub enum Published {
    These(ClusterHashSet),
    /// Any cluster may be among them.
    Many,
}

fn hash(cluster: &str) -> ClusterHash {
    cluster_hash::of_name(cluster, "")
}

/// This replica's. It has its own lock, so that a stream never needs to write to the index.
#[derive(Default)]
pub struct Arrivals(Mutex<HashMap<String, usize>>);

impl Arrivals {
    fn streams(&self) -> MutexGuard<'_, HashMap<String, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin(&self, cluster: &str) {
        *self.streams().entry(cluster.into()).or_default() += 1;
    }

    pub fn end(&self, cluster: &str) {
        let mut streams = self.streams();
        match streams.get_mut(cluster) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(streams.remove(cluster)),
        }
    }

    /// `None` if there is none.
    pub fn annotation(&self) -> Option<String> {
        let streams = self.streams();
        match streams.len() {
            0 => None,
            1..=MAX_NAMED => Some(cluster_hash::write(&streams.keys().map(|cluster| hash(cluster)).collect())),
            _ => Some(MANY.into()),
        }
    }
}

impl Index {
    pub fn put_arrivals(&mut self, replica: &str, annotation: Option<&str>, now: Instant) -> Affected {
        self.published_arrivals.retain(|(until, _)| now < *until);
        let Some(text) = annotation.filter(|_| !self.liveness.is_own(replica)) else { return Affected::NoChange };
        let new = if text == MANY { Published::Many } else { Published::These(cluster_hash::read(text)) };
        self.published_arrivals.retain(|(_, known)| *known != new);
        self.published_arrivals.push((now + VALID_FOR, new));
        Affected::CONTROLLERS_ONLY
    }

    fn arrivals_elsewhere(&self, now: Instant) -> impl Iterator<Item = &Published> {
        self.published_arrivals.iter().filter(move |(until, _)| now < *until).map(|(_, published)| published)
    }

    /// Whether some replica has a stream of this cluster, or may have, which no report shows yet.
    pub fn is_arriving(&self, cluster: &str, now: Instant) -> bool {
        self.arrivals.streams().contains_key(cluster)
            || self.arrivals_elsewhere(now).any(|published| match published {
                Published::These(clusters) => clusters.contains(&hash(cluster)),
                Published::Many => true,
            })
    }

    pub fn has_arrivals(&self, now: Instant) -> bool {
        !self.arrivals.streams().is_empty() || self.arrivals_elsewhere(now).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
    }
}
