//! Says what a PlacementDecision's entries carry besides names, and when new scores may be written.

use std::cmp::Reverse;

use berth_crds::ocm::ClusterDecision;
use jiff::{SignedDuration, Timestamp};

use crate::decisions::layout::DesiredSlice;
use crate::index::decisions::Slice;
use crate::index::fleet::{ClusterId, Fleet};
use crate::score::table::ScoreTable;

#[derive(Clone, Copy)]
pub enum EntryScores<'a> {
    Names,
    /// Whatever scores the entries have now.
    AsWritten,
    Scores(&'a ScoreTable<'a>),
}

/// The highest score comes first. Ties, and entries without scores, go by name.
pub fn order(entry: &ClusterDecision) -> (Reverse<Option<i64>>, &str) {
    (Reverse(entry.score), &entry.cluster_name)
}

impl<'a> EntryScores<'a> {
    /// Holds back a change of scores alone until `interval` has passed, and then also returns when that is.
    pub fn rate_limited(
        table: &'a ScoreTable<'a>,
        targets: &[DesiredSlice],
        last_written: Option<Timestamp>,
        interval: SignedDuration,
        now: Timestamp,
    ) -> (Self, Option<Timestamp>) {
        let fresh = Self::Scores(table);
        // The recorded time has lost its fraction of a second.
        let wait = interval + SignedDuration::from_secs(interval.signum().into());
        let due = last_written.and_then(|last| last.checked_add(wait).ok()).filter(|&due| now < due);
        let is_intact = |target: &DesiredSlice| {
            let is_scored = |slice: &Slice| slice.scores().all(|(_, score)| score.is_some());
            target.current.is_some_and(|slice| slice.clusters == target.clusters && is_scored(slice))
        };
        if due.is_none() || !targets.iter().all(is_intact) {
            return (fresh, None);
        }
        let is_stale = targets.iter().filter_map(|target| target.current).any(|slice| !fresh.agrees_with(slice));
        (Self::AsWritten, due.filter(|_| is_stale))
    }

    /// Whether the entries of `slice` are right, provided that its clusters are.
    pub fn agrees_with(self, slice: &Slice) -> bool {
        slice.is_normalized && slice.scores().all(|(id, written)| self.score(id, || written) == written)
    }

    pub fn entries(
        self,
        ids: impl Iterator<Item = ClusterId>,
        old: Option<&Slice>,
        fleet: &Fleet,
    ) -> Vec<ClusterDecision> {
        let score = |id| self.score(id, || old?.scores().find(|(listed, _)| *listed == id)?.1);
        let mut scored: Vec<_> = ids.map(|id| (Reverse(score(id)), &**fleet.name(id), id)).collect();
        scored.sort();
        scored.dedup_by_key(|(.., id)| *id);
        let entry = |(Reverse(score), name, _): (_, &str, _)| ClusterDecision {
            cluster_name: name.into(),
            reason: String::new(),
            score,
        };
        scored.into_iter().map(entry).collect()
    }

    fn score(self, id: ClusterId, written: impl FnOnce() -> Option<i64>) -> Option<i64> {
        match self {
            Self::Names => None,
            Self::AsWritten => written(),
            Self::Scores(table) => Some(table.total(id)),
        }
    }
}
