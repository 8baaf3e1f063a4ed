//! Gives free slots to the oldest Placement first, in whatever order the Placements run.
//!
//! A waiting Placement is queued whenever capacity that it could use changes. So the only older Placements that could
//! want a slot are those that are due. Before a younger one selects, slots are provisionally reserved for them.

use berth_crds::key::ObjectKey;
use jiff::Timestamp;

use super::state::Scheduler;
use crate::capacity::Source;
use crate::decisions::new_reservations;
use crate::index::{ClusterId, ClusterIds};
use crate::run::{DirtyClusters, incremental};
use crate::score;
use crate::util::earlier;

/// What a run of a Placement would reserve now.
#[derive(Default)]
struct Demand {
    clusters: ClusterIds,
    /// Whether the Placement would then have all the clusters that it asks for.
    is_satisfied: bool,
}

impl Scheduler {
    /// Reserves slots for the older Placements that are due, if `placement` is about to take any.
    ///
    /// Their pending CEL work shares `budget` steps. One whose work does not fit gets no new reservation until it has
    /// finished in its own runs, because waiting for it would let one tenant stall the others.
    pub(super) fn reserve_for_older(&mut self, placement: &ObjectKey, now: Timestamp, budget: u64) {
        let must_recall = self.capacity.has_clock_gone_back(now);
        self.capacity.forget_expired(now);
        if must_recall {
            for decision in Vec::from_iter(self.decisions.keys().cloned()) {
                self.add_written_reservations(&decision);
            }
            self.enqueue_capacity_watchers();
        }
        // The cheaper question goes first. Without dirty clusters, the demand costs as much as the run itself.
        let takes_none = || self.demand(placement, now).clusters.is_empty();
        let is_incremental = self.dirty(placement).is_some();
        if is_incremental && takes_none() {
            return;
        }
        let older_and_due = self.older_and_due(placement, now);
        if older_and_due.is_empty() || (!is_incremental && takes_none()) {
            return;
        }
        let mut steps_left = budget;
        for older in older_and_due {
            // Work that has already outgrown the budget would otherwise be charged to every younger Placement.
            let already_spent = self.last_run_mut(&older).map_or(0, |last_run| last_run.matches.unfinished_steps());
            let steps = steps_left.min(budget.saturating_sub(already_spent));
            let Some(progress) = self.match_clusters(&older, steps) else { continue };
            steps_left = steps_left.saturating_sub(progress.spent);
            if progress.is_complete {
                self.reserve_provisionally(&older, now);
            }
        }
    }

    /// The queued Placements that are older than `placement` and still need slots, the oldest first.
    fn older_and_due(&self, placement: &ObjectKey, now: Timestamp) -> Vec<ObjectKey> {
        let seniority = |key: &ObjectKey| (self.placements[key].info.created, key.name.clone(), key.namespace.clone());
        let needs_slots = |key: &ObjectKey| {
            let stored = self.placements.get(key);
            stored.is_some_and(|stored| stored.info.footprint().is_some() && !stored.provisional.is_enough(now))
        };
        let own_seniority = seniority(placement);
        let due = self.queue.iter().take_while(|(time, _)| *time <= now).map(|(_, key)| key);
        let mut older: Vec<_> = due.filter(|key| needs_slots(key) && seniority(key) < own_seniority).cloned().collect();
        older.sort_by_cached_key(seniority);
        older
    }

    /// Changes only what differs from the last time, since each younger Placement that runs first comes by here.
    fn reserve_provisionally(&mut self, placement: &ObjectKey, now: Timestamp) {
        if self.placements.get(placement).is_some_and(|stored| stored.provisional.has_expired(now)) {
            self.cancel_provisional(placement);
        }
        let Demand { clusters, is_satisfied } = self.demand(placement, now);
        let Some(state) = self.cycle_state(placement, now) else { return };
        let reserved = &self.placements[placement].provisional.clusters;
        let reservations = new_reservations(&state, clusters.not_in(reserved));

        let Some(stored) = self.placements.get_mut(placement) else { return };
        let provisional = &mut stored.provisional;
        for id in provisional.clusters.not_in(&clusters) {
            self.capacity.release(placement, &Source::Provisional, self.fleet.name(id));
        }
        provisional.has_all_slots = is_satisfied && !clusters.is_empty();
        provisional.clusters = clusters;
        for reservation in reservations {
            provisional.until = earlier(provisional.until, Some(reservation.until));
            self.capacity.reserve(placement, Source::Provisional, reservation, true);
        }
        self.enqueue_capacity_watchers();
    }

    /// Call this when a cluster or its reports change. A Placement that counted on a slot there may need another.
    pub(super) fn mark_provisional_stale_in(&mut self, id: ClusterId) {
        for placement in self.capacity.provisional_holders(self.fleet.name(id)) {
            self.placements.get_mut(placement).into_iter().for_each(|stored| stored.provisional.mark_stale());
        }
    }

    /// Releases the Placement's provisional reservations.
    pub(super) fn cancel_provisional(&mut self, placement: &ObjectKey) {
        let Some(stored) = self.placements.get_mut(placement) else { return };
        for id in std::mem::take(&mut stored.provisional).clusters.iter() {
            self.capacity.release(placement, &Source::Provisional, self.fleet.name(id));
        }
    }

    fn dirty(&self, placement: &ObjectKey) -> Option<&DirtyClusters> {
        self.placements.get(placement)?.last_run.as_ref()?.dirty.as_ref()
    }

    fn demand(&self, placement: &ObjectKey, now: Timestamp) -> Demand {
        let Some(state) = self.cycle_state(placement, now) else { return Demand::default() };
        let Ok(rules) = state.rules() else { return Demand::default() };
        if let Some(clusters) = self.dirty(placement).and_then(|dirty| incremental::demand(&state, dirty)) {
            // It takes every cluster that it can get.
            return Demand { clusters, is_satisfied: false };
        }
        // Where its clusters do not compete, those that are reserved already need no second look.
        let selection = if rules.takes_all() {
            score::select_with_reserved(&state, &self.placements[placement].provisional.clusters)
        } else {
            score::select(&state)
        };
        let is_satisfied = selection.is_full(rules);
        let mut clusters = selection.selected;
        clusters.remove_all(state.slices.listed());
        Demand { clusters, is_satisfied }
    }
}
