//! Feeds in Footprints and answers, and hands out room, the oldest Placement first.
//!
//! A Placement that waits is put on the agenda whenever room that it could use changes. So an older one can have a
//! use for a slot only if its run is due, and room is set aside for each of those before a younger one picks.

use berth_crds::berth::{FootprintReport, FootprintSpec};
use jiff::Timestamp;

use super::Scheduler;
use crate::hold::Hold;
use crate::room::{Footprints, Need, Source};
use crate::{Key, select};

impl Scheduler {
    /// `spec` is the result of [`FootprintSpec::parse`]. Only answers for this `uid` and `generation` count.
    pub fn put_footprint(&mut self, key: &Key, uid: &str, generation: i64, spec: Result<FootprintSpec, String>) {
        let need = spec.and_then(|spec| Need::new(key, uid, generation, spec));
        if self.room.needs.get(key) != Some(&need) {
            self.room.needs.insert(key.clone(), need);
            self.reconsider(|footprint| footprint == key);
        }
    }

    pub fn remove_footprint(&mut self, key: &Key) {
        if self.room.needs.remove(key).is_some() {
            self.reconsider(|footprint| footprint == key);
        }
    }

    pub fn set_footprints(&mut self, state: Footprints) {
        if std::mem::replace(&mut self.room.state, state) != state {
            self.reconsider(|_| true);
        }
    }

    /// Replaces all of a cluster's answers. An empty slice means that it has no fresh one.
    pub fn put_room(&mut self, cluster: &str, answers: &[FootprintReport]) {
        self.room.answer(cluster, answers);
        self.wake();
    }

    /// How many Placements fell short for want of room in their last run.
    pub fn waiting_for_room(&self) -> usize {
        self.waiting.len()
    }

    fn reconsider(&mut self, is_affected: impl Fn(&Key) -> bool) {
        for (key, entry) in &mut self.placements {
            if entry.subject.footprint().is_some_and(&is_affected) {
                entry.is_served = false;
                self.agenda.at_once(key);
            }
        }
    }

    /// Plans a run for each Placement that the changes of room concern.
    pub(super) fn wake(&mut self) {
        let slots: Vec<_> = self.room.changed.drain(..).filter_map(|name| self.fleet.find(&name)).collect();
        for key in self.room_watchers.iter().take_while(|_| !slots.is_empty()) {
            let Some(memory) = self.placements.get(key).and_then(|entry| entry.memory.as_ref()) else { continue };
            let listed = self.ledger.account(key).listed();
            if slots.iter().any(|&slot| memory.pool.matched.contains(slot) && !listed.contains(slot)) {
                self.agenda.at_once(key);
            }
        }
    }

    /// Starts or stops counting the holds that the ledger has for a PlacementDecision.
    pub(super) fn count_holds(&mut self, decision: &Key, counted: bool) {
        let Some((owner, slice)) = self.ledger.owner(decision).zip(self.ledger.slice(decision)) else { return };
        for hold in &slice.holds {
            let source = Source::Written(slice.name.clone());
            if !counted {
                self.room.release(owner, &source, &hold.cluster);
                continue;
            }
            let is_listed = self.fleet.find(&hold.cluster).is_some_and(|slot| slice.clusters.contains(&slot));
            self.room.claim(owner, source, hold.clone(), is_listed);
            if is_listed {
                self.room.release(owner, &Source::Decided, &hold.cluster);
            }
        }
    }

    /// Sets room aside for the older Placements that are due, if this one is about to take any.
    ///
    /// Their pending CEL work shares `budget` steps. One whose work does not fit gets nothing new set aside until it
    /// has finished in its own runs, because waiting for it would let one tenant stall the others.
    pub(super) fn serve_elders(&mut self, placement: &Key, now: Timestamp, budget: u64) {
        if self.picks(placement, now).0.is_empty() {
            return;
        }
        self.room.forget_expired(now);
        let age = |key: &Key| (self.placements[key].subject.created, key.name.clone(), key.namespace.clone());
        let due = self.agenda.iter().take_while(|(time, _)| *time <= now).map(|(_, key)| key);
        let is_unserved =
            |key: &&Key| self.placements.get(key).is_some_and(|it| !it.is_served && it.subject.footprint().is_some());
        let own = age(placement);
        let mut elders: Vec<_> = due.filter(is_unserved).filter(|key| age(key) < own).cloned().collect();
        elders.sort_by_cached_key(age);
        let mut steps_left = budget;
        for elder in elders {
            // Work that has already outgrown the budget would otherwise be charged to every younger Placement.
            let memory = self.placements[&elder].memory.as_ref();
            let already_spent = memory.map_or(0, |memory| memory.pool.unfinished_steps());
            let steps = steps_left.min(budget.saturating_sub(already_spent));
            let Some((pool, spent)) = self.evaluate(&elder, steps) else { continue };
            steps_left = steps_left.saturating_sub(spent);
            if !pool.is_complete() {
                continue;
            }
            let (holds, is_served) = self.picks(&elder, now);
            self.cancel_reservations(&elder);
            let Some(entry) = self.placements.get_mut(&elder) else { continue };
            entry.is_served = is_served && !holds.is_empty();
            entry.reserved = holds.iter().map(|hold| hold.cluster.clone()).collect();
            holds.into_iter().for_each(|hold| self.room.claim(&elder, Source::Reserved, hold, true));
        }
    }

    pub(super) fn cancel_reservations(&mut self, placement: &Key) {
        let Some(entry) = self.placements.get_mut(placement) else { return };
        entry.is_served = false;
        for cluster in std::mem::take(&mut entry.reserved) {
            self.room.release(placement, &Source::Reserved, &cluster);
        }
    }

    /// The holds that a run would make now, and whether the Placement would then have all that it asks for.
    fn picks(&self, placement: &Key, now: Timestamp) -> (Vec<Hold>, bool) {
        let picks = self.evaluated_scene(placement, now).and_then(|scene| {
            let rules = scene.rules().ok()?;
            let selection = select::settle(&scene, rules);
            Some((scene.new_holds(&selection), rules.wanted == Some(selection.selected.count())))
        });
        picks.unwrap_or_default()
    }
}
