//! Decides which scores a PlacementDecision's entries carry, and limits how often they are rewritten.

use std::cmp::Reverse;

use berth_crds::ocm::ClusterDecision;
use jiff::{SignedDuration, Timestamp};

use super::layout::DesiredSlice;
use crate::cycle_state::CycleState;
use crate::index::{ClusterId, Fleet, Slice};
use crate::score::{ScoreTable, Selection};

#[derive(Clone, Copy)]
pub enum EntryScores<'a> {
    /// Entries have only a name.
    Omitted,
    /// Entries keep whatever score they have.
    AsWritten,
    /// Entries get the totals of this run.
    Fresh(&'a ScoreTable<'a>),
}

impl<'a> EntryScores<'a> {
    /// If only scores have changed and `scoreRateLimit` delays them, this also returns when they may be written.
    pub fn choose(
        state: &CycleState,
        selection: &'a Selection<'a>,
        desired: &[DesiredSlice],
    ) -> (Self, Option<Timestamp>) {
        let Ok(rules) = state.rules() else { return (Self::AsWritten, None) };
        let (Some(interval), Some(table)) = (rules.score_interval, &selection.table) else {
            return (Self::Omitted, None);
        };
        let fresh = Self::Fresh(table);
        let Some(due) = next_write_at(state, interval).filter(|&due| state.now < due) else { return (fresh, None) };
        // The limit does not delay a change of clusters, or the first scores.
        let needs_only_new_scores = |slice: &DesiredSlice| {
            slice.current.is_some_and(|current| {
                current.clusters == slice.clusters && current.scores().all(|(_, score)| score.is_some())
            })
        };
        if !desired.iter().all(needs_only_new_scores) {
            return (fresh, None);
        }
        let is_stale = desired.iter().filter_map(|slice| slice.current).any(|current| !fresh.agrees_with(current));
        (Self::AsWritten, is_stale.then_some(due))
    }

    /// Whether the entries of `slice` need no write, provided that it lists the right clusters.
    pub fn agrees_with(self, slice: &Slice) -> bool {
        slice.is_normalized && slice.scores().all(|(id, written)| self.score(id, || written) == written)
    }

    /// The entries for these clusters: the highest score first, and then by name.
    pub(super) fn entries(
        self,
        clusters: impl Iterator<Item = ClusterId>,
        current: Option<&Slice>,
        fleet: &Fleet,
    ) -> Vec<ClusterDecision> {
        let written_score = |id| current?.scores().find(|(listed, _)| *listed == id)?.1;
        let sort_key = |id| (Reverse(self.score(id, || written_score(id))), fleet.name_order(id), id);
        let mut sorted: Vec<_> = clusters.map(sort_key).collect();
        sorted.sort();
        sorted.dedup_by_key(|(.., id)| *id);
        let entries = sorted.into_iter().map(|(Reverse(score), _, id)| ClusterDecision {
            cluster_name: fleet.name(id).clone(),
            reason: String::new(),
            score,
        });
        entries.collect()
    }

    fn score(self, id: ClusterId, written: impl FnOnce() -> Option<i64>) -> Option<i64> {
        match self {
            Self::Omitted => None,
            Self::AsWritten => written(),
            Self::Fresh(table) => Some(table.total(id)),
        }
    }
}

fn next_write_at(state: &CycleState, interval: SignedDuration) -> Option<Timestamp> {
    let last_written = state.placement.status.last_score_update_time.as_ref()?.0;
    // The stored time was rounded down to a whole second, so add one to wait at least the interval.
    let rounding = SignedDuration::from_secs(if interval.is_zero() { 0 } else { 1 });
    last_written.checked_add(interval + rounding).ok()
}
