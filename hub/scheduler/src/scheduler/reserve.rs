//! Gives free slots to the oldest Placement first, in whatever order the Placements run.
//!
//! A waiting Placement is queued whenever capacity that it could use changes. So the only older Placements that could
//! want a slot are those that are due. Before a younger one selects, slots are provisionally reserved for them.

use berth_crds::key::ObjectKey;
use jiff::Timestamp;

use super::state::Scheduler;
use crate::capacity::Source;
use crate::decisions::new_reservations;
use crate::index::Reservation;
use crate::run::incremental;
use crate::score;

/// What a run of a Placement would reserve now.
#[derive(Default)]
struct Demand {
    reservations: Vec<Reservation>,
    /// Whether the Placement would then have all the clusters that it asks for.
    is_satisfied: bool,
}

impl Scheduler {
    /// Reserves slots for the older Placements that are due, if `placement` is about to take any.
    ///
    /// Their pending CEL work shares `budget` steps. One whose work does not fit gets no new reservation until it has
    /// finished in its own runs, because waiting for it would let one tenant stall the others.
    pub(super) fn reserve_for_older(&mut self, placement: &ObjectKey, now: Timestamp, budget: u64) {
        let must_recall = self.capacity.has_forgotten_too_much(now);
        self.capacity.forget_expired(now);
        if must_recall {
            for decision in Vec::from_iter(self.decisions.keys().cloned()) {
                self.add_written_reservations(&decision);
            }
            self.enqueue_capacity_watchers();
        }
        if self.demand(placement, now).reservations.is_empty() {
            return;
        }
        let mut steps_left = budget;
        for older in self.older_and_due(placement, now) {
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
            self.placements.get(key).is_some_and(|stored| stored.info.footprint().is_some() && !stored.has_all_slots)
        };
        let own_seniority = seniority(placement);
        let due = self.queue.iter().take_while(|(time, _)| *time <= now).map(|(_, key)| key);
        let mut older: Vec<_> = due.filter(|key| needs_slots(key) && seniority(key) < own_seniority).cloned().collect();
        older.sort_by_cached_key(seniority);
        older
    }

    fn reserve_provisionally(&mut self, placement: &ObjectKey, now: Timestamp) {
        let Demand { reservations, is_satisfied } = self.demand(placement, now);
        let clusters = reservations.iter().map(|reservation| &reservation.cluster);
        let is_renewal = self.placements.get(placement).is_some_and(|stored| clusters.eq(&stored.provisional));
        self.cancel_provisional(placement);
        let Some(stored) = self.placements.get_mut(placement) else { return };
        stored.has_all_slots = is_satisfied && !reservations.is_empty();
        for reservation in reservations {
            stored.provisional.push(reservation.cluster.clone());
            self.capacity.reserve(placement, Source::Provisional, reservation, true);
        }
        if !is_renewal {
            self.enqueue_capacity_watchers();
        }
    }

    fn demand(&self, placement: &ObjectKey, now: Timestamp) -> Demand {
        let Some(state) = self.cycle_state(placement, now) else { return Demand::default() };
        let Ok(rules) = state.rules() else { return Demand::default() };
        let dirty = self.placements.get(placement).and_then(|stored| stored.last_run.as_ref()?.dirty.as_ref());
        if let Some(reservations) = dirty.and_then(|dirty| incremental::demand(&state, dirty)) {
            // It takes every cluster that it can get.
            return Demand { reservations, is_satisfied: false };
        }
        let selection = score::select(&state);
        Demand { reservations: new_reservations(&state, &selection), is_satisfied: selection.is_full(rules) }
    }
}
