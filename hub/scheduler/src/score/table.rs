//! The scores of one Placement's candidates. Each is computed when it is asked for.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use super::candidate::Cutoff;
use super::prioritizers::{Scale, ScoreInputs, add_on_scores, total};
use super::ranking::Ranking;
use crate::cycle_state::CycleState;
use crate::index::{ClusterId, ClusterIds, Fleet};
use crate::spec::{Prioritizer, Rules};
use crate::util::earlier;

/// How long it may take until other Placements' decisions count in Balance. If they counted at once, two Placements
/// could keep displacing each other.
pub const REBALANCE_AFTER: SignedDuration = SignedDuration::from_mins(10);

pub struct ScoreTable<'a> {
    scale: Scale,
    already_selected: ClusterIds,
    /// Indexed by cluster id: how many decisions of other Placements list the cluster.
    decision_counts: Vec<u32>,
    /// Each cluster's Spread score. It is known only once the clusters have been selected.
    pub(super) spread: HashMap<ClusterId, i64>,
    rules: &'a Rules,
    fleet: &'a Fleet,
}

impl<'a> ScoreTable<'a> {
    pub fn new(
        state: &CycleState<'a>,
        rules: &'a Rules,
        candidates: &ClusterIds,
        already_selected: &ClusterIds,
    ) -> Self {
        let mut decision_counts = state.fleet.decision_counts().to_vec();
        state.slices.counted_clusters().for_each(|id| decision_counts[id as usize] -= 1);
        let max_decision_count = decision_counts.iter().copied().max().unwrap_or(0);
        Self {
            scale: Scale::new(candidates, max_decision_count, rules, state.fleet, state.now),
            already_selected: already_selected.clone(),
            decision_counts,
            spread: HashMap::new(),
            rules,
            fleet: state.fleet,
        }
    }

    /// The cluster's scores before weighting, in the order of the Placement's prioritizers.
    pub fn scores(&self, id: ClusterId) -> impl Iterator<Item = i64> {
        self.scale.scores(id, self.inputs(id, self.spread.get(&id).copied().unwrap_or(0)), self.rules, self.fleet)
    }

    fn inputs(&self, id: ClusterId, spread: i64) -> ScoreInputs {
        let decision_count = self.decision_counts.get(id as usize).copied().unwrap_or(0);
        ScoreInputs { is_selected: self.already_selected.contains(id), decision_count, spread }
    }

    pub fn total(&self, id: ClusterId) -> i64 {
        total(self.rules, self.scores(id))
    }

    /// Each cluster's weighted sum over the prioritizers that `count`. It takes one prioritizer at a time, since the
    /// processor can then work on several clusters at once.
    pub(super) fn totals_without_spread(&self, ids: &[ClusterId], counts: fn(&Prioritizer) -> bool) -> Vec<i64> {
        let mut totals = vec![0_i64; ids.len()];
        for (prioritizer, weight) in self.rules.prioritizers.iter().filter(|(prioritizer, _)| counts(prioritizer)) {
            for (total, &id) in totals.iter_mut().zip(ids) {
                let score = self.scale.score(prioritizer, id, self.inputs(id, 0), self.fleet);
                *total = total.saturating_add(weight.saturating_mul(score));
            }
        }
        totals
    }

    /// When the scores must be computed again even if no object changes.
    pub(super) fn recheck_at(&self, candidates: &ClusterIds) -> Option<Timestamp> {
        let expiring = self.rules.ranks_by_add_ons().then(|| candidates.iter()).into_iter().flatten();
        let expiry = expiring.filter_map(|id| self.scale.expiry(id, self.rules, self.fleet)).min();
        if self.rules.weight(&Prioritizer::Balance) == 0 {
            return expiry;
        }
        earlier(expiry, self.scale.now.checked_add(REBALANCE_AFTER).ok())
    }

    /// The cluster's AddOnPlacementScores that would count but have expired, each as `namespace/name`.
    pub fn expired(&self, id: ClusterId) -> impl Iterator<Item = String> {
        let expired = add_on_scores(id, self.rules, self.fleet).filter(|scores| scores.has_expired(self.scale.now));
        expired.map(move |scores| format!("{}/{}", self.fleet.name(id), scores.resource))
    }

    pub fn into_ranking(self, cutoff: Option<Cutoff>) -> Ranking {
        Ranking { scale: self.scale, cutoff }
    }
}
