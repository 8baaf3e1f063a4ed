//! Counts equal items.

use std::{cmp::Reverse, collections::BTreeMap};

/// How often each item occurs.
pub fn tally<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    counts
}

/// Each different item with its count, the most frequent first.
pub fn by_frequency<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<(T, usize)> {
    let mut counts = Vec::from_iter(tally(items));
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
}
