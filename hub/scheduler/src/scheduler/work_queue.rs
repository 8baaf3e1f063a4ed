//! When each Placement next needs a run. A Placement is queued once, at the earliest time that was asked for.

use std::collections::BTreeSet;

use berth_crds::key::ObjectKey;
use jiff::Timestamp;

use crate::util::FastMap;

/// A time that is always due.
pub const IMMEDIATELY: Timestamp = Timestamp::MIN;

#[derive(Default)]
pub struct WorkQueue {
    times: FastMap<ObjectKey, Timestamp>,
    order: BTreeSet<(Timestamp, ObjectKey)>,
    /// The Placements whose CEL work is unfinished, each with the time of its last share of that work.
    yielded: FastMap<ObjectKey, Timestamp>,
}

impl WorkQueue {
    pub fn add_now(&mut self, key: &ObjectKey) {
        self.add_at(key, IMMEDIATELY);
    }

    /// Queues a Placement for `time`, unless it is already queued for an earlier one.
    pub fn add_at(&mut self, key: &ObjectKey, time: Timestamp) {
        let time = self.yielded.get(key).map_or(time, |&yielded| time.max(yielded));
        if self.times.get(key).is_none_or(|&planned| time < planned) {
            self.unlist(key);
            self.times.insert(key.clone(), time);
            self.order.insert((time, key.clone()));
        }
    }

    /// Moves a Placement behind all that are due at `now`. No later change brings it forward, so one that changes all
    /// the time cannot keep the front of the queue.
    pub fn send_to_back(&mut self, key: &ObjectKey, now: Timestamp) {
        self.unlist(key);
        self.yielded.insert(key.clone(), now);
        self.add_at(key, now);
    }

    /// Takes a Placement off the queue after a run, and queues it again if it has a time to `recheck_at`.
    pub fn finish(&mut self, key: &ObjectKey, recheck_at: Option<Timestamp>) {
        self.remove(key);
        if let Some(time) = recheck_at {
            self.add_at(key, time);
        }
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        self.yielded.remove(key);
        self.unlist(key);
    }

    fn unlist(&mut self, key: &ObjectKey) {
        if let Some((key, time)) = self.times.remove_entry(key) {
            self.order.remove(&(time, key));
        }
    }

    /// The entries, the earliest first.
    pub fn iter(&self) -> impl Iterator<Item = (Timestamp, &ObjectKey)> {
        self.order.iter().map(|(time, key)| (*time, key))
    }
}
