//! Feeds in Footprints and answers, and hands out room, the oldest Placement first.
//!
//! A Placement that waits is put on the agenda whenever room that it could use changes. So an older one can have a
//! use for a slot only if its run is due, and room is set aside for each of those before a younger one picks.

use berth_crds::berth::{FootprintReport, FootprintSpec};
use jiff::Timestamp;

use super::Scheduler;
use crate::capacity::index::{Footprint, Footprints, Source};
use crate::index::reservation::Reservation;
use crate::{Key, score::select};

impl Scheduler {
    /// `spec` is the result of [`FootprintSpec::parse`]. Only answers for this `uid` and `generation` count.
    pub fn put_footprint(&mut self, key: &Key, uid: &str, generation: i64, spec: Result<FootprintSpec, String>) {
        let footprint = spec.and_then(|spec| Footprint::new(key, uid, generation, spec));
        if self.capacity.footprints.get(key) != Some(&footprint) {
            self.capacity.footprints.insert(key.clone(), footprint);
            self.enqueue_footprint_users(|footprint| footprint == key);
        }
    }

    pub fn remove_footprint(&mut self, key: &Key) {
        if self.capacity.footprints.remove(key).is_some() {
            self.enqueue_footprint_users(|footprint| footprint == key);
        }
    }

    pub fn set_footprints(&mut self, state: Footprints) {
        if std::mem::replace(&mut self.capacity.state, state) != state {
            self.enqueue_footprint_users(|_| true);
        }
    }

    /// Replaces all of a cluster's answers. An empty slice means that it has no fresh one.
    pub fn put_room(&mut self, cluster: &str, answers: &[FootprintReport]) {
        self.capacity.report(cluster, answers);
        self.enqueue_capacity_watchers();
    }

    /// How many Placements fell short for want of room in their last run.
    pub fn waiting_for_room(&self) -> usize {
        self.waiting.len()
    }

    fn enqueue_footprint_users(&mut self, is_affected: impl Fn(&Key) -> bool) {
        for (key, entry) in &mut self.placements {
            if entry.info.footprint().is_some_and(&is_affected) {
                entry.has_all_slots = false;
                self.work_queue.add_now(key);
            }
        }
    }

    /// Plans a run for each Placement that the changes of room concern.
    pub(super) fn enqueue_capacity_watchers(&mut self) {
        let ids: Vec<_> = self.capacity.changed.drain(..).filter_map(|name| self.fleet.find(&name)).collect();
        for key in self.capacity_watchers.iter().take_while(|_| !ids.is_empty()) {
            let Some(last_run) = self.placements.get(key).and_then(|entry| entry.last_run.as_ref()) else { continue };
            let listed = self.decision_index.slices(key).listed();
            if ids.iter().any(|&id| last_run.matches.matched.contains(id) && !listed.contains(id)) {
                self.work_queue.add_now(key);
            }
        }
    }

    /// Starts or stops counting the holds that the ledger has for a PlacementDecision.
    pub(super) fn count_reservations(&mut self, decision: &Key, counted: bool) {
        let Some((owner, slice)) = self.decision_index.owner(decision).zip(self.decision_index.slice(decision)) else {
            return;
        };
        for reservation in &slice.reservations {
            let source = Source::Written(slice.name.clone());
            if !counted {
                self.capacity.release(owner, &source, &reservation.cluster);
                continue;
            }
            let is_listed = self.fleet.find(&reservation.cluster).is_some_and(|id| slice.clusters.contains(&id));
            self.capacity.claim(owner, source, reservation.clone(), is_listed);
            if is_listed {
                self.capacity.release(owner, &Source::Decided, &reservation.cluster);
            }
        }
    }

    /// Sets room aside for the older Placements that are due, if this one is about to take any.
    ///
    /// Their pending CEL work shares `budget` steps. One whose work does not fit gets nothing new set aside until it
    /// has finished in its own runs, because waiting for it would let one tenant stall the others.
    pub(super) fn reserve_for_older(&mut self, placement: &Key, now: Timestamp, budget: u64) {
        if self.picks(placement, now).0.is_empty() {
            return;
        }
        self.capacity.forget_expired(now);
        let age = |key: &Key| (self.placements[key].info.created, key.name.clone(), key.namespace.clone());
        let due = self.work_queue.iter().take_while(|(time, _)| *time <= now).map(|(_, key)| key);
        let lacks_slots =
            |key: &&Key| self.placements.get(key).is_some_and(|it| !it.has_all_slots && it.info.footprint().is_some());
        let own = age(placement);
        let mut older_placements: Vec<_> = due.filter(lacks_slots).filter(|key| age(key) < own).cloned().collect();
        older_placements.sort_by_cached_key(age);
        let mut steps_left = budget;
        for older in older_placements {
            // Work that has already outgrown the budget would otherwise be charged to every younger Placement.
            let last_run = self.placements[&older].last_run.as_ref();
            let already_spent = last_run.map_or(0, |last_run| last_run.matches.unfinished_steps());
            let steps = steps_left.min(budget.saturating_sub(already_spent));
            let Some((matches, spent)) = self.evaluate(&older, steps) else { continue };
            steps_left = steps_left.saturating_sub(spent);
            if !matches.is_complete() {
                continue;
            }
            let (reservations, has_all_slots) = self.picks(&older, now);
            self.cancel_provisional(&older);
            let Some(entry) = self.placements.get_mut(&older) else { continue };
            entry.has_all_slots = has_all_slots && !reservations.is_empty();
            entry.reserved = reservations.iter().map(|reservation| reservation.cluster.clone()).collect();
            reservations
                .into_iter()
                .for_each(|reservation| self.capacity.claim(&older, Source::Provisional, reservation, true));
        }
    }

    pub(super) fn cancel_provisional(&mut self, placement: &Key) {
        let Some(entry) = self.placements.get_mut(placement) else { return };
        entry.has_all_slots = false;
        for cluster in std::mem::take(&mut entry.reserved) {
            self.capacity.release(placement, &Source::Provisional, &cluster);
        }
    }

    /// The holds that a run would make now, and whether the Placement would then have all that it asks for.
    fn picks(&self, placement: &Key, now: Timestamp) -> (Vec<Reservation>, bool) {
        let picks = self.cycle_state(placement, now).and_then(|state| {
            let rules = state.rules().ok()?;
            let selection = select::select(&state, rules);
            Some((state.new_reservations(&selection), rules.wanted == Some(selection.selected.count())))
        });
        picks.unwrap_or_default()
    }
}
