//! Counts this replica's streams whose ClusterReport has yet to be written, so that their clusters do not count as lost.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// It has its own lock, so that a stream never needs to write to the index.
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

    pub fn contains(&self, cluster: &str) -> bool {
        self.streams().contains_key(cluster)
    }

    pub fn is_empty(&self) -> bool {
        self.streams().is_empty()
    }
}
