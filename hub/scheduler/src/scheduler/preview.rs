//! Says what a run would do now. None of this changes the queue or the result of a later run.

use std::task::Poll;

use berth_crds::key::ObjectKey;
use jiff::Timestamp;

use super::cel_budget::{STEPS_PER_EXPLANATION, STEPS_PER_QUANTUM, UNTIL_COMPLETE};
use super::state::Scheduler;
use crate::brake::HeldRemoval;
use crate::cycle_state::CycleState;
use crate::explain::{Explanation, explanation};

impl Scheduler {
    /// What a run would decide now, and why.
    ///
    /// If the CEL work exceeds its budget, the explanation's obstacle says so, and another call continues the work.
    pub fn explain(&mut self, placement: &ObjectKey, now: Timestamp) -> Option<Explanation> {
        self.explain_within(placement, now, STEPS_PER_EXPLANATION)
    }

    pub(crate) fn explain_within(&mut self, placement: &ObjectKey, now: Timestamp, budget: u64) -> Option<Explanation> {
        Some(explanation::explain(&self.evaluated_state(placement, now, budget)?))
    }

    /// The removals that a run would hold now, in name order. [`crate::approval`] approves them.
    pub fn held_removals(&mut self, placement: &ObjectKey, now: Timestamp) -> Vec<HeldRemoval> {
        let Some(state) = self.evaluated_state(placement, now, UNTIL_COMPLETE) else { return Vec::new() };
        explanation::held_removals(&state)
    }

    /// How many removals a run would hold now. Each call does a bounded amount of CEL work, and is pending if the
    /// Placement needs more.
    pub fn count_held(&mut self, placement: &ObjectKey, now: Timestamp) -> Poll<usize> {
        match self.evaluated_state(placement, now, STEPS_PER_QUANTUM) {
            None => Poll::Ready(0),
            Some(state) if state.matches.is_complete() => Poll::Ready(explanation::preview(&state).held.count()),
            Some(_) => Poll::Pending,
        }
    }

    /// Those of `clusters` that a run would not list now, each with the reason that [`Self::explain`] gives.
    pub fn rejections<'a>(
        &mut self,
        placement: &ObjectKey,
        clusters: impl Iterator<Item = &'a str>,
        now: Timestamp,
    ) -> Vec<(&'a str, String)> {
        let Some(state) = self.evaluated_state(placement, now, UNTIL_COMPLETE) else { return Vec::new() };
        explanation::rejections(&state, clusters)
    }

    fn evaluated_state(&mut self, placement: &ObjectKey, now: Timestamp, budget: u64) -> Option<CycleState<'_>> {
        self.match_clusters(placement, budget)?;
        self.cycle_state(placement, now)
    }
}
