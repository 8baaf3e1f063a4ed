//! What the scheduler stores.

use std::collections::HashSet;

use berth_cel::Reads;
use berth_crds::interner::Interner;
use berth_crds::key::ObjectKey;
use jiff::Timestamp;

use super::last_run::LastRun;
use super::provisional::Provisional;
use super::work_queue::WorkQueue;
use crate::brake::RemovalDebounce;
use crate::capacity::CapacityIndex;
use crate::cycle_state::CycleState;
use crate::index::{CelInputCache, DecisionIndex, Fleet, Sets};
use crate::spec::PlacementInfo;
use crate::util::FastMap;

/// Indexes the objects that it is given, and decides Placements from them.
#[derive(Default)]
pub struct Scheduler {
    pub(super) strict_ocm: bool,
    /// Whether runs may give a [`crate::StatusCounts`] in place of a whole status.
    pub(super) recounts: bool,
    /// The keys and values of labels and claims, since most recur across the fleet.
    pub(super) interner: Interner<str>,
    pub(super) fleet: Fleet,
    pub(super) cel_inputs: CelInputCache,
    /// Whether `cel_inputs` has yet to learn that a Placement with expressions was added, changed or removed.
    pub(super) cel_reads_changed: bool,
    pub(super) sets: Sets,
    pub(super) decisions: DecisionIndex,
    pub(super) capacity: CapacityIndex,
    pub(super) placements: FastMap<ObjectKey, PlacementState>,
    pub(super) queue: WorkQueue,
    /// The Placements whose decisions or status can change with a cluster's capacity.
    pub(super) capacity_watchers: HashSet<ObjectKey>,
    /// The Placements that have too few clusters for lack of capacity.
    pub(super) waiting_for_capacity: HashSet<ObjectKey>,
    /// For each Placement whose brake holds removals, how many.
    pub(super) held_removals: FastMap<ObjectKey, usize>,
}

/// What is stored for one Placement.
pub(super) struct PlacementState {
    pub info: PlacementInfo,
    /// Absent until the first run, and after a change to the spec or the sets. The Placement is then queued.
    pub last_run: Option<LastRun>,
    pub debounce: RemovalDebounce,
    pub provisional: Provisional,
}

impl Scheduler {
    /// With `strict_ocm`, it decides as Open Cluster Management does: there is no default brake, Balance can displace
    /// a selected cluster, and `spreadPolicy`, `PreferNoSelect` and `sortBy` are ignored.
    pub fn new(strict_ocm: bool) -> Self {
        Self { strict_ocm, ..Default::default() }
    }

    /// Lets runs give [`crate::Run::status_counts`] in place of a status, which saves copying the name of every decision.
    pub fn with_status_counts(self) -> Self {
        Self { recounts: true, ..self }
    }

    /// The queued Placements, each with the time at which it needs a run, the earliest first.
    pub fn queued(&self) -> impl Iterator<Item = (Timestamp, &ObjectKey)> {
        self.queue.iter()
    }

    /// Queues a Placement, as after a write that failed.
    pub fn retry(&mut self, placement: &ObjectKey) {
        if self.placements.contains_key(placement) {
            self.queue.add_now(placement);
        }
    }

    /// The `resourceVersion` of a Placement as it was last given, unless it is not scheduled.
    pub fn placement_version(&self, placement: &ObjectKey) -> Option<&str> {
        self.placements.get(placement).map(|stored| &*stored.info.version)
    }

    /// The `resourceVersion` of a PlacementDecision as it was last given.
    pub fn decision_version(&self, decision: &ObjectKey) -> Option<&str> {
        self.decisions.slice(decision).map(|slice| &*slice.version)
    }

    /// How many removals the last runs of all Placements held.
    pub fn removals_held(&self) -> usize {
        self.held_removals.values().sum()
    }

    /// How many Placements had too few clusters for lack of capacity in their last run.
    pub fn waiting_for_capacity(&self) -> usize {
        self.waiting_for_capacity.len()
    }

    /// Whether some Placement's predicates read AddOnPlacementScores.
    pub fn selects_by_scores(&self) -> bool {
        self.placements.values().filter_map(|stored| stored.info.cel_reads()).any(Reads::uses_scores)
    }

    /// The input for a run. It is absent until [`Self::match_clusters`] has been called for the Placement.
    pub(super) fn cycle_state(&self, placement: &ObjectKey, now: Timestamp) -> Option<CycleState<'_>> {
        let stored = self.placements.get(placement)?;
        Some(CycleState {
            placement: &stored.info,
            matches: &stored.last_run.as_ref()?.matches,
            slices: self.decisions.slices(placement),
            fleet: &self.fleet,
            sets: &self.sets,
            capacity: &self.capacity,
            now,
        })
    }

    pub(super) fn last_run_mut(&mut self, placement: &ObjectKey) -> Option<&mut LastRun> {
        self.placements.get_mut(placement)?.last_run.as_mut()
    }

    /// Queues each Placement that could newly select a cluster whose capacity has changed.
    pub(super) fn enqueue_capacity_watchers(&mut self) {
        let mut changed = std::mem::take(&mut self.capacity.changed);
        if changed.is_empty() || self.capacity_watchers.is_empty() {
            return;
        }
        changed.dedup();
        let changed: Vec<_> = changed.iter().filter_map(|name| self.fleet.find(name)).collect();
        for key in &self.capacity_watchers {
            let Some(last_run) = self.placements.get_mut(key).and_then(|stored| stored.last_run.as_mut()) else {
                continue;
            };
            let listed = self.decisions.slices(key).listed();
            for &id in changed.iter().filter(|&&id| !listed.contains(id)) {
                if last_run.matches.matched.contains(id) {
                    last_run.mark_dirty(id);
                    self.queue.add_now(key);
                    if last_run.dirty.is_none() {
                        break;
                    }
                }
            }
        }
    }
}
