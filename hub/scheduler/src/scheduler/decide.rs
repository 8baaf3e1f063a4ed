//! Runs or explains one Placement on what the index holds, and remembers what the run found.

use std::task::Poll;

use berth_cel::Reads;
use jiff::Timestamp;

use super::{Entry, Scheduler, set_membership};
use crate::Key;
use crate::brake::approval::HeldRemoval;
use crate::capacity::index::{Footprints, Source};
use crate::explain::explanation::{self as explain, Explanation};
use crate::filter::matches::ClusterMatches;
use crate::run::full::{self as run, CycleState, Run};
use crate::run::incremental::{self, DirtyClusters};
use crate::scheduler::last_run::{LastRun, SelectionSummary};

/// The CEL work that one [`Scheduler::step`] begins: a few milliseconds.
const STEPS_PER_QUANTUM: u64 = 100_000;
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
        self.state(placement, now).map(|state| explain::held_removals(&state)).unwrap_or_default()
    }

    /// How many removals a run would hold now. Each call does a bounded amount of CEL work, and is pending if the
    /// Placement needs more.
    pub fn count_held(&mut self, placement: &Key, now: Timestamp) -> Poll<usize> {
        if self.evaluate(placement, STEPS_PER_QUANTUM).is_some_and(|(matches, _)| !matches.is_complete()) {
            return Poll::Pending;
        }
        Poll::Ready(self.cycle_state(placement, now).map_or(0, |state| explain::outcome(&state).held.count()))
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
        if self.capacity.state == Footprints::Awaited && self.placements.get(placement)?.info.footprint().is_some() {
            self.work_queue.cancel(placement);
            return None;
        }
        if self.evaluate(placement, STEPS_PER_QUANTUM)?.0.is_complete() {
            return self.decide(placement, now, true);
        }
        let available = &self.placements.get(placement)?.last_run.as_ref()?.matches.available;
        let has_lost = self.decision_index.slices(placement).listed().not_in(available).next().is_some();
        let run = has_lost.then(|| self.decide(placement, now, true)).flatten();
        self.work_queue.send_to_back(placement, now);
        run
    }

    /// Does about `steps` of the Placement's pending CEL work. Also returns the steps spent.
    pub(super) fn evaluate(&mut self, placement: &Key, steps: u64) -> Option<(&ClusterMatches, u64)> {
        if std::mem::take(&mut self.reads_changed) {
            let mut all = Reads::default();
            self.placements.values().filter_map(Entry::reads).for_each(|reads| all.merge(reads));
            self.cel_inputs.cover(all);
        }
        let Entry { info, last_run, .. } = self.placements.get_mut(placement)?;
        let rules = info.rules.as_ref().ok();
        let blank = || LastRun::blank(ClusterMatches::new(&placement.namespace, rules, &self.fleet, &self.sets));
        let matches = &mut last_run.get_or_insert_with(blank).matches;
        let spent = matches.evaluate(rules, &self.fleet, &self.cel_inputs, steps);
        Some((matches, spent))
    }

    fn incremental(&mut self, placement: &Key, now: Timestamp) -> Option<Run> {
        let Entry { info, last_run, .. } = self.placements.get_mut(placement)?;
        let LastRun { matches, selected, dirty, .. } = last_run.as_mut()?;
        let slices = self.decision_index.slices(placement);
        let state = CycleState {
            placement: info,
            matches,
            slices,
            fleet: &self.fleet,
            sets: &self.sets,
            capacity: &self.capacity,
            now,
        };
        let (mut run, left, picks) = incremental::run(&state, dirty.take()?, selected)?;
        if !self.recounts {
            run.expand_recount();
        }
        self.decision_index.assume(placement, picks.into_iter(), &mut self.fleet);
        self.work_queue.cancel(placement);
        left.until().into_iter().for_each(|time| self.work_queue.by(placement, time));
        *dirty = Some(left);
        Some(run)
    }

    fn decide(&mut self, placement: &Key, now: Timestamp, is_step: bool) -> Option<Run> {
        if let Some(run) = self.incremental(placement, now) {
            return Some(run);
        }
        if self.placements.get(placement)?.info.footprint().is_some() {
            self.reserve_for_older(placement, now, if is_step { STEPS_FOR_OLDER } else { UNTIL_COMPLETE });
        }
        let Entry { info, last_run, debounce, .. } = self.placements.get_mut(placement)?;
        let (matches, slices) = (last_run.take()?.matches, self.decision_index.slices(placement));
        let state = CycleState {
            placement: info,
            matches: &matches,
            slices,
            fleet: &self.fleet,
            sets: &self.sets,
            capacity: &self.capacity,
            now,
        };
        let (run, selection, reservations) = run::run(&state, &self.decision_index, is_step.then_some(debounce));
        let dirty = DirtyClusters::after(&state, &selection);

        let rules = info.rules.as_ref().ok().filter(|rules| rules.footprint.is_some());
        let watches_capacity = rules.is_some_and(|rules| {
            let is_complete = rules.wanted == Some(selection.selected.count()) && selection.kept.is_empty();
            !is_complete || rules.score_interval.is_some()
        });
        set_membership(&mut self.capacity_watchers, placement, watches_capacity);
        set_membership(&mut self.waiting, placement, rules.is_some_and(|rules| selection.waits_for_capacity(rules)));
        match selection.held.count() {
            0 => self.held.remove(placement),
            count => self.held.insert(placement.clone(), count),
        };

        let recheck_at = selection.recheck_at;
        let summary = SelectionSummary::of(selection, now);
        self.decision_index.assume(placement, summary.selected.iter(), &mut self.fleet);
        last_run.insert(LastRun::new(matches, summary)).dirty = dirty;
        if rules.is_some() {
            self.cancel_provisional(placement);
            reservations
                .into_iter()
                .for_each(|reservation| self.capacity.claim(placement, Source::Decided, reservation, true));
            self.enqueue_capacity_watchers();
        }
        self.work_queue.cancel(placement);
        recheck_at.into_iter().for_each(|time| self.work_queue.by(placement, time));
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
        self.cycle_state(placement, now).map(|state| explain::explain(&state))
    }

    /// Those of `clusters` that a run would not select now, each with the reason that [`Self::explain`] gives.
    pub fn rejections<'a>(
        &mut self,
        placement: &Key,
        clusters: impl Iterator<Item = &'a str>,
        now: Timestamp,
    ) -> Vec<(&'a str, String)> {
        self.state(placement, now).map(|state| explain::rejections(&state, clusters)).unwrap_or_default()
    }

    fn state(&mut self, placement: &Key, now: Timestamp) -> Option<CycleState<'_>> {
        self.evaluate(placement, UNTIL_COMPLETE)?;
        self.cycle_state(placement, now)
    }

    pub(super) fn cycle_state(&self, placement: &Key, now: Timestamp) -> Option<CycleState<'_>> {
        let Entry { info, last_run, .. } = self.placements.get(placement)?;
        let matches = &last_run.as_ref()?.matches;
        let slices = self.decision_index.slices(placement);
        Some(CycleState {
            placement: info,
            matches,
            slices,
            fleet: &self.fleet,
            sets: &self.sets,
            capacity: &self.capacity,
            now,
        })
    }
}
