//! The streams whose ClusterReport has yet to be written. Their clusters do not count as lost.
//!
//! When a large fleet reconnects, those writes take minutes. So each replica names its own on its Lease, for the leader.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use super::cluster_hash::{self, ClusterHash, ClusterHashSet};

pub const ARRIVALS_ANNOTATION: &str = "berth.dev/arrivals";
/// The most clusters that the annotation names. They take 43 KiB, which the receipts leave free.
pub(super) const MAX_NAMED: usize = 4000;
/// The annotation's value when there are more.
const MANY: &str = "many";

/// What another replica's Lease says.
#[derive(PartialEq)]
pub enum Published {
    These(ClusterHashSet),
    /// Any cluster may be among them.
    Many,
}

impl Published {
    pub fn read(annotation: &str) -> Self {
        if annotation == MANY { Self::Many } else { Self::These(cluster_hash::read(annotation)) }
    }

    pub fn may_contain(&self, cluster: &str) -> bool {
        match self {
            Self::These(clusters) => clusters.contains(&hash(cluster)),
            Self::Many => true,
        }
    }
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

    pub fn contains(&self, cluster: &str) -> bool {
        self.streams().contains_key(cluster)
    }

    pub fn is_empty(&self) -> bool {
        self.streams().is_empty()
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
