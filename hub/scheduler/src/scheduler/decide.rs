//! Runs or explains one Placement on what the index holds, and remembers what the run found.

use std::task::Poll;

use berth_cel::Reads;
use jiff::Timestamp;

use super::{Entry, Scheduler, enrol};
use crate::Key;
use crate::amend::{self, Doubts};
use crate::approval::HeldRemoval;
use crate::explain::{self, Explanation};
use crate::memory::{Memory, Trace};
use crate::pool::Pool;
use crate::room::{Footprints, Source};
use crate::run::{self, Run, Scene};

/// The CEL work that one [`Scheduler::step`] begins: a few milliseconds.
const STEPS_PER_TURN: u64 = 100_000;
/// The CEL work that one [`Scheduler::step`] may do for older Placements with a Footprint. It covers an ordinary
/// expression on thousands of clusters, and is less than a costly expression may spend on one.
const STEPS_FOR_OLDER: u64 = 1_000_000;
/// The CEL work that one [`Scheduler::explain`] begins: about ten seconds.
const STEPS_PER_EXPLANATION: u64 = 200_000_000;
/// For the calls that must give the hub's final answer. Each cluster still has its own CEL budget.
const UNTIL_COMPLETE: u64 = u64::MAX;

impl Scheduler {
    /// How many clusters were held back from leaving in the last run of each Placement, summed.
    pub fn removals_held(&self) -> usize {
        self.held.values().sum()
    }

    /// The removals that a run would hold now, in name order. [`crate::approval`] releases them.
    pub fn held_removals(&mut self, placement: &Key, now: Timestamp) -> Vec<HeldRemoval> {
        self.scene(placement, now).map(|scene| explain::held_removals(&scene)).unwrap_or_default()
    }

    /// How many removals a run would hold now. Each call does a bounded amount of CEL work, and is pending if the
    /// Placement needs more.
    pub fn count_held(&mut self, placement: &Key, now: Timestamp) -> Poll<usize> {
        if self.evaluate(placement, STEPS_PER_TURN).is_some_and(|(pool, _)| !pool.is_complete()) {
            return Poll::Pending;
        }
        Poll::Ready(self.evaluated_scene(placement, now).map_or(0, |scene| explain::outcome(&scene).held.count()))
    }

    /// Whether some Placement's predicates read AddOnPlacementScores.
    pub fn selects_by_scores(&self) -> bool {
        self.placements.values().filter_map(Entry::reads).any(Reads::uses_scores)
    }

    /// Decides one Placement. The caller makes the writes and passes the resulting objects back in.
    ///
    /// It returns only once CEL is evaluated for every cluster, so it is for previews. A hub calls [`Self::step`].
    pub fn run(&mut self, placement: &Key, now: Timestamp) -> Option<Run> {
        self.evaluate(placement, UNTIL_COMPLETE)?;
        self.decide(placement, now, false)
    }

    /// Like [`Self::run`], but with a bound on CEL work. A Placement that needs more goes to the back of the agenda,
    /// and until it is through, has a run only to take out clusters that are gone. Under a limit on removals, it also
    /// lets removals gather for a few seconds before it makes any.
    pub fn step(&mut self, placement: &Key, now: Timestamp) -> Option<Run> {
        if self.room.state == Footprints::Awaited && self.placements.get(placement)?.subject.footprint().is_some() {
            self.agenda.cancel(placement);
            return None;
        }
        if self.evaluate(placement, STEPS_PER_TURN)?.0.is_complete() {
            return self.decide(placement, now, true);
        }
        let available = &self.placements.get(placement)?.memory.as_ref()?.pool.available;
        let has_lost = self.ledger.account(placement).listed().not_in(available).next().is_some();
        let run = has_lost.then(|| self.decide(placement, now, true)).flatten();
        self.agenda.send_to_back(placement, now);
        run
    }

    /// Does about `steps` of the Placement's pending CEL work. Also returns the steps spent.
    pub(super) fn evaluate(&mut self, placement: &Key, steps: u64) -> Option<(&Pool, u64)> {
        if std::mem::take(&mut self.reads_changed) {
            let mut all = Reads::default();
            self.placements.values().filter_map(Entry::reads).for_each(|reads| all.merge(reads));
            self.dossiers.cover(all);
        }
        let Entry { subject, memory, .. } = self.placements.get_mut(placement)?;
        let rules = subject.rules.as_ref().ok();
        let blank = || Memory::blank(Pool::new(&placement.namespace, rules, &self.fleet, &self.sets));
        let pool = &mut memory.get_or_insert_with(blank).pool;
        let spent = pool.evaluate(rules, &self.fleet, &self.dossiers, steps);
        Some((pool, spent))
    }

    fn amend(&mut self, placement: &Key, now: Timestamp) -> Option<Run> {
        let Entry { subject, memory, .. } = self.placements.get_mut(placement)?;
        let Memory { pool, selected, doubts, .. } = memory.as_mut()?;
        let account = self.ledger.account(placement);
        let scene = Scene { subject, pool, account, fleet: &self.fleet, sets: &self.sets, room: &self.room, now };
        let (mut run, left, picks) = amend::run(&scene, doubts.take()?, selected)?;
        if !self.recounts {
            run.spell_out();
        }
        self.ledger.promise(placement, picks.into_iter(), &mut self.fleet);
        self.agenda.cancel(placement);
        left.until().into_iter().for_each(|time| self.agenda.by(placement, time));
        *doubts = Some(left);
        Some(run)
    }

    fn decide(&mut self, placement: &Key, now: Timestamp, is_paced: bool) -> Option<Run> {
        if let Some(run) = self.amend(placement, now) {
            return Some(run);
        }
        if self.placements.get(placement)?.subject.footprint().is_some() {
            self.serve_elders(placement, now, if is_paced { STEPS_FOR_OLDER } else { UNTIL_COMPLETE });
        }
        let Entry { subject, memory, gathering, .. } = self.placements.get_mut(placement)?;
        let (pool, account) = (memory.take()?.pool, self.ledger.account(placement));
        let scene =
            Scene { subject, pool: &pool, account, fleet: &self.fleet, sets: &self.sets, room: &self.room, now };
        let (run, selection, holds) = run::run(&scene, &self.ledger, is_paced.then_some(gathering));
        let doubts = Doubts::after(&scene, &selection);

        let rules = subject.rules.as_ref().ok().filter(|rules| rules.footprint.is_some());
        let watches_room = rules.is_some_and(|rules| {
            let is_complete = rules.wanted == Some(selection.selected.count()) && selection.kept.is_empty();
            !is_complete || rules.score_interval.is_some()
        });
        enrol(&mut self.room_watchers, placement, watches_room);
        enrol(&mut self.waiting, placement, rules.is_some_and(|rules| selection.waits_for_room(rules)));
        match selection.held.count() {
            0 => self.held.remove(placement),
            count => self.held.insert(placement.clone(), count),
        };

        let recheck_at = selection.recheck_at;
        let trace = Trace::of(selection, now);
        self.ledger.promise(placement, trace.selected.iter(), &mut self.fleet);
        memory.insert(Memory::new(pool, trace)).doubts = doubts;
        if rules.is_some() {
            self.cancel_reservations(placement);
            holds.into_iter().for_each(|hold| self.room.claim(placement, Source::Decided, hold, true));
            self.wake();
        }
        self.agenda.cancel(placement);
        recheck_at.into_iter().for_each(|time| self.agenda.by(placement, time));
        Some(run)
    }

    /// What a run would decide now, and why. It alters neither the agenda nor any later run.
    ///
    /// If the CEL work exceeds its budget, the explanation's obstacle says so, and another call continues the work.
    pub fn explain(&mut self, placement: &Key, now: Timestamp) -> Option<Explanation> {
        self.explain_within(placement, now, STEPS_PER_EXPLANATION)
    }

    pub(crate) fn explain_within(&mut self, placement: &Key, now: Timestamp, steps: u64) -> Option<Explanation> {
        self.evaluate(placement, steps)?;
        self.evaluated_scene(placement, now).map(|scene| explain::explain(&scene))
    }

    /// Those of `clusters` that a run would not select now, each with the reason that [`Self::explain`] gives.
    pub fn rejections<'a>(
        &mut self,
        placement: &Key,
        clusters: impl Iterator<Item = &'a str>,
        now: Timestamp,
    ) -> Vec<(&'a str, String)> {
        self.scene(placement, now).map(|scene| explain::rejections(&scene, clusters)).unwrap_or_default()
    }

    fn scene(&mut self, placement: &Key, now: Timestamp) -> Option<Scene<'_>> {
        self.evaluate(placement, UNTIL_COMPLETE)?;
        self.evaluated_scene(placement, now)
    }

    pub(super) fn evaluated_scene(&self, placement: &Key, now: Timestamp) -> Option<Scene<'_>> {
        let Entry { subject, memory, .. } = self.placements.get(placement)?;
        let pool = &memory.as_ref()?.pool;
        let account = self.ledger.account(placement);
        Some(Scene { subject, pool, account, fleet: &self.fleet, sets: &self.sets, room: &self.room, now })
    }
}
