//! Summarizes many clusters by cause, as in `4 matching no predicate, 1 tainted gpu=true`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

const CAUSES_SHOWN: usize = 5;

/// Each distinct item, after the number of times that it occurs.
pub fn count<T: Ord>(items: impl Iterator<Item = T>) -> impl Iterator<Item = (usize, T)> {
    let mut counts = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_insert(0) += 1;
    }
    counts.into_iter().map(|(item, count)| (count, item))
}

/// Lists the commonest causes first, and sums up the rest.
pub fn tally(causes: impl Iterator<Item = (usize, String)>) -> String {
    let mut causes: Vec<_> = causes.filter(|(count, _)| *count > 0).collect();
    causes.sort_by_key(|(count, _)| Reverse(*count));
    if causes.len() > CAUSES_SHOWN {
        let rest = causes.drain(CAUSES_SHOWN..).map(|(count, _)| count).sum();
        causes.push((rest, "for other causes".into()));
    }
    causes.iter().map(|(count, cause)| format!("{count} {cause}")).collect::<Vec<_>>().join(", ")
}
