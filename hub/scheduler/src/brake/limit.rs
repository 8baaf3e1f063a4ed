//! The brake that `berth.dev/max-removals` asks for: a limit on how many clusters are removed at once.
//!
//! One command can change many clusters one at a time. So removals within the limit are debounced: they wait a few
//! seconds to see whether more follow.

use jiff::{SignedDuration, Timestamp};

use super::stored::reported_count;
use crate::cycle_state::CycleState;
use crate::index::ClusterIds;
use crate::score::Selection;
use crate::spec::Limit;
use crate::util::earlier;

/// Removals are made once no other has joined them for this long.
const QUIET_PERIOD: SignedDuration = SignedDuration::from_secs(3);
const MAX_DEBOUNCE: SignedDuration = SignedDuration::from_secs(60);

/// One Placement's removals that are waiting for more to follow, if any. This is kept in memory between runs.
#[derive(Default)]
pub struct RemovalDebounce(Option<Box<Batch>>);

struct Batch {
    /// How many clusters the Placement had when the batch began.
    size_at_start: usize,
    clusters: ClusterIds,
    started: Timestamp,
    due: Timestamp,
    /// Whether a run has already let these clusters go. The batch stays until that is written.
    is_released: bool,
}

impl RemovalDebounce {
    pub(super) fn reset(&mut self) {
        self.0 = None;
    }

    /// Ends the batch if nothing is leaving any more, or if it was released and other clusters are leaving now.
    fn end_finished_batch(&mut self, leaving: &ClusterIds) {
        self.0.take_if(|batch| leaving.is_empty() || (batch.is_released && !leaving.is_subset(&batch.clusters)));
    }

    /// Adds `leaving` to the batch. Returns until when they must wait, or `None` if they may be removed now.
    fn delay(&mut self, leaving: &ClusterIds, size: usize, now: Timestamp) -> Option<Timestamp> {
        let batch = self.0.get_or_insert_with(|| {
            let clusters = ClusterIds::default();
            Box::new(Batch { size_at_start: size, clusters, started: now, due: now, is_released: false })
        });
        if !leaving.is_subset(&batch.clusters) {
            let after = |time: Timestamp, wait| time.checked_add(wait).unwrap_or(time);
            batch.due = after(now, QUIET_PERIOD).min(after(batch.started, MAX_DEBOUNCE));
            batch.clusters.add_all(leaving);
        }
        batch.is_released = batch.due <= now;
        if batch.is_released { None } else { Some(batch.due) }
    }
}

/// Holds `leaving` if they are too many of the `listed` clusters. Otherwise keeps them while they are debounced.
pub fn apply(
    limit: Limit,
    state: &CycleState,
    listed: usize,
    leaving: ClusterIds,
    selection: &mut Selection,
    mut debounce: Option<&mut RemovalDebounce>,
) {
    // The status is written last. If a run added clusters and then failed to record its hold, the added clusters must
    // not raise the limit.
    let mut size = match reported_count(&state.placement.status) {
        0 => listed,
        reported => listed.min(reported),
    };
    if let Some(debounce) = &mut debounce {
        debounce.end_finished_batch(&leaving);
        if let Some(batch) = &debounce.0 {
            size = batch.size_at_start;
        }
    }
    if leaving.count() > limit.max_removals(size) {
        selection.held = leaving;
    } else if let Some(debounce) = debounce
        && !leaving.is_empty()
        && let Some(due) = debounce.delay(&leaving, size, state.now)
    {
        selection.recheck_at = earlier(selection.recheck_at, Some(due));
        selection.kept = leaving;
    }
}
