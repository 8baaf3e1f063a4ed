//! Runs one Placement, and remembers what the run found.

use std::collections::HashSet;

use berth_crds::key::ObjectKey;
use jiff::Timestamp;

use super::cel_budget::{STEPS_FOR_OLDER, STEPS_PER_QUANTUM, UNTIL_COMPLETE};
use super::last_run::SelectionSummary;
use super::state::Scheduler;
use crate::capacity::{FootprintSync, Source};
use crate::run::{Outcome, Run, full, incremental};
use crate::score::Selection;
use crate::spec::Rules;

#[derive(Clone, Copy, PartialEq)]
enum RunKind {
    /// CEL work is bounded, and removals are debounced.
    Hub,
    /// The run gives the final answer at once.
    Preview,
}

/// How a Placement's outcome depends on the capacity of clusters.
#[derive(Default)]
struct CapacityInterest {
    /// Whether a change of capacity can alter its decisions or status.
    is_watching: bool,
    /// Whether it has too few clusters for lack of capacity.
    is_waiting: bool,
}

impl CapacityInterest {
    fn of(rules: Option<&Rules>, selection: &Selection) -> Self {
        let Some(rules) = rules.filter(|rules| rules.footprint.is_some()) else { return Self::default() };
        Self {
            is_watching: !selection.is_full(rules) || !selection.kept.is_empty() || rules.score_interval.is_some(),
            is_waiting: selection.waits_for_capacity(rules),
        }
    }
}

impl Scheduler {
    /// Decides one Placement. The caller makes the writes and passes the resulting objects back in.
    ///
    /// It returns only once CEL is evaluated for every cluster, so it is for previews. A hub calls [`Self::step`].
    pub fn run(&mut self, placement: &ObjectKey, now: Timestamp) -> Option<Run> {
        self.match_clusters(placement, UNTIL_COMPLETE)?;
        self.decide(placement, now, RunKind::Preview)
    }

    /// Like [`Self::run`], with two differences.
    ///
    /// CEL work is bounded. A Placement that needs more goes to the back of the queue. Until its evaluation is
    /// complete, it gets a run only to remove clusters that were deleted or have left its sets.
    ///
    /// Under a limit on removals, they wait a few seconds in case more follow.
    pub fn step(&mut self, placement: &ObjectKey, now: Timestamp) -> Option<Run> {
        if self.capacity.sync_state == FootprintSync::Syncing && self.has_footprint(placement) {
            // It is queued again once the Footprints are known.
            self.queue.remove(placement);
            return None;
        }
        if self.match_clusters(placement, STEPS_PER_QUANTUM)?.is_complete {
            return self.decide(placement, now, RunKind::Hub);
        }
        let state = self.cycle_state(placement, now)?;
        let has_lost_a_cluster = !state.slices.listed().is_subset(&state.matches.available);
        let run = if has_lost_a_cluster { self.decide(placement, now, RunKind::Hub) } else { None };
        self.queue.send_to_back(placement, now);
        run
    }

    fn has_footprint(&self, placement: &ObjectKey) -> bool {
        self.placements.get(placement).is_some_and(|stored| stored.info.footprint().is_some())
    }

    fn decide(&mut self, placement: &ObjectKey, now: Timestamp, kind: RunKind) -> Option<Run> {
        let has_footprint = self.has_footprint(placement);
        if has_footprint {
            self.reserve_for_older(placement, now, if kind == RunKind::Hub { STEPS_FOR_OLDER } else { UNTIL_COMPLETE });
        }

        // The cycle state borrows the whole scheduler, so what a run updates is taken out meanwhile.
        let stored = self.placements.get_mut(placement)?;
        let last_run = stored.last_run.as_mut()?;
        let (dirty, previous) = (last_run.dirty.take(), last_run.summary.take_previous());
        let mut debounce = std::mem::take(&mut stored.debounce);
        let mut in_use = (kind == RunKind::Hub).then_some(&mut debounce);
        let state = self.cycle_state(placement, now)?;
        let Outcome { mut run, selection, added, reservations, dirty } = dirty
            .and_then(|dirty| incremental::run(&state, dirty, previous, in_use.as_deref_mut()))
            .unwrap_or_else(|| full::run(&state, &self.decisions, in_use));
        if !self.recounts {
            run.expand_recount();
        }
        let interest = CapacityInterest::of(state.placement.valid_rules(), &selection);
        let held = selection.held.count();
        let recheck_at = selection.recheck_at;
        let summary = SelectionSummary::of(selection, now);

        self.decisions.assume(placement, added.into_iter(), &mut self.fleet);
        set_membership(&mut self.capacity_watchers, placement, interest.is_watching);
        set_membership(&mut self.waiting_for_capacity, placement, interest.is_waiting);
        if held == 0 {
            self.held_removals.remove(placement);
        } else {
            self.held_removals.insert(placement.clone(), held);
        }
        let stored = self.placements.get_mut(placement)?;
        stored.debounce = debounce;
        let last_run = stored.last_run.as_mut()?;
        last_run.summary = summary;
        last_run.dirty = dirty;

        if has_footprint {
            self.cancel_provisional(placement);
            for reservation in reservations {
                self.capacity.reserve(placement, Source::Decided, reservation, true);
            }
            self.enqueue_capacity_watchers();
        }
        self.queue.finish(placement, recheck_at);
        Some(run)
    }
}

fn set_membership(set: &mut HashSet<ObjectKey>, key: &ObjectKey, is_member: bool) {
    if is_member {
        set.insert(key.clone());
    } else {
        set.remove(key);
    }
}
