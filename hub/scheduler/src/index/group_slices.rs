//! The slices of one decision group, in the orders in which an incremental run needs them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::slice::{Position, SLICE_CAPACITY, Slice};

#[derive(Default)]
pub struct GroupSlices {
    /// The number of entries.
    pub clusters: usize,
    pub all: BTreeSet<Position>,
    /// Those that can take another cluster.
    pub not_full: BTreeSet<Position>,
    /// Those that have entries, each after the name in its first.
    pub by_first: BTreeSet<(Arc<str>, Position)>,
    /// The same, after the name in its last.
    pub by_last: BTreeSet<(Arc<str>, Position)>,
}

impl GroupSlices {
    pub(super) fn add(&mut self, slice: &Slice) {
        let position = slice.position();
        self.clusters += slice.clusters.len();
        if slice.clusters.len() < SLICE_CAPACITY {
            self.not_full.insert(position.clone());
        }
        if let Some([first, last]) = slice.ends.clone() {
            self.by_first.insert((first, position.clone()));
            self.by_last.insert((last, position.clone()));
        }
        self.all.insert(position);
    }

    pub(super) fn remove(&mut self, slice: &Slice) {
        let position = slice.position();
        self.clusters -= slice.clusters.len();
        self.all.remove(&position);
        self.not_full.remove(&position);
        if let Some([first, last]) = slice.ends.clone() {
            self.by_first.remove(&(first, position.clone()));
            self.by_last.remove(&(last, position));
        }
    }
}
