//! When each Placement next needs a run. A Placement is listed once, at the earliest time that was asked for.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{FastMap, Key};

#[derive(Default)]
pub struct WorkQueue {
    times: FastMap<Key, Timestamp>,
    order: BTreeSet<(Timestamp, Key)>,
    /// The Placements whose CEL work is unfinished, each with the time of its last share of that work.
    yielded: FastMap<Key, Timestamp>,
}

impl WorkQueue {
    pub fn add_now(&mut self, key: &Key) {
        self.by(key, Timestamp::MIN);
    }

    pub fn by(&mut self, key: &Key, time: Timestamp) {
        let time = self.yielded.get(key).map_or(time, |&yielded| time.max(yielded));
        if self.times.get(key).is_none_or(|&planned| time < planned) {
            self.unlist(key);
            self.times.insert(key.clone(), time);
            self.order.insert((time, key.clone()));
        }
    }

    /// Moves a Placement behind all that are due at `now`. No later change brings it forward, so one that changes all
    /// the time cannot keep the front of the queue.
    pub fn send_to_back(&mut self, key: &Key, now: Timestamp) {
        self.unlist(key);
        self.yielded.insert(key.clone(), now);
        self.by(key, now);
    }

    pub fn cancel(&mut self, key: &Key) {
        self.yielded.remove(key);
        self.unlist(key);
    }

    fn unlist(&mut self, key: &Key) {
        if let Some((key, time)) = self.times.remove_entry(key) {
            self.order.remove(&(time, key));
        }
    }

    /// The entries, the earliest first.
    pub fn iter(&self) -> impl Iterator<Item = (Timestamp, &Key)> {
        self.order.iter().map(|(time, key)| (*time, key))
    }
}

/// The earlier of two times, either of which may be never.
pub fn earlier(a: Option<Timestamp>, b: Option<Timestamp>) -> Option<Timestamp> {
    a.into_iter().chain(b).min()
}
