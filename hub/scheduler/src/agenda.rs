//! When each Placement next needs a run. A Placement is listed once, at the earliest time that was asked for.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{FastMap, Key};

#[derive(Default)]
pub struct Agenda {
    times: FastMap<Key, Timestamp>,
    order: BTreeSet<(Timestamp, Key)>,
}

impl Agenda {
    pub fn at_once(&mut self, key: &Key) {
        self.by(key, Timestamp::MIN);
    }

    pub fn by(&mut self, key: &Key, time: Timestamp) {
        if self.times.get(key).is_none_or(|&planned| time < planned) {
            self.cancel(key);
            self.times.insert(key.clone(), time);
            self.order.insert((time, key.clone()));
        }
    }

    pub fn cancel(&mut self, key: &Key) {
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
