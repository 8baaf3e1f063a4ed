//! What is kept of a run's scores, so that a change to a cluster that still ranks too low needs no new run.

use jiff::Timestamp;

use super::candidate::{Candidate, Cutoff};
use super::prioritizers::{Scale, ScoreInputs, total, total_without_balance};
use crate::index::{Cluster, ClusterId, Fleet};
use crate::spec::Rules;

pub struct Ranking {
    pub(super) scale: Scale,
    pub(super) cutoff: Option<Cutoff>,
}

impl Ranking {
    /// Without a cutoff, a change to any candidate can change the decisions.
    pub fn has_cutoff(&self) -> bool {
        self.cutoff.is_some()
    }

    /// Whether other clusters' scores are the same with and without this one among the candidates.
    pub fn is_within_scale(&self, id: ClusterId, cluster: &Cluster, rules: &Rules) -> bool {
        self.scale.is_independent_of(id, cluster, rules)
    }

    /// Whether an unselected cluster, as it is now, ranks below every selected one.
    pub fn is_below_cutoff(&self, id: ClusterId, rules: &Rules, fleet: &Fleet) -> bool {
        let Some(Cutoff { last, without_balance }) = self.cutoff else { return false };
        let inputs =
            ScoreInputs { is_selected: false, decision_count: fleet.decision_counts()[id as usize], spread: 0 };
        let scores = || self.scale.scores(id, inputs, rules, fleet);
        let ranks_below =
            |total, other: Candidate| Candidate { id, is_avoided: false, total }.order(fleet) > other.order(fleet);
        ranks_below(total(rules, scores()), last)
            && without_balance.is_none_or(|last| ranks_below(total_without_balance(rules, scores()), last))
    }

    /// When the first of the cluster's AddOnPlacementScores that was valid at the time of the run expires.
    pub fn expiry(&self, id: ClusterId, rules: &Rules, fleet: &Fleet) -> Option<Timestamp> {
        self.scale.expiry(id, rules, fleet)
    }
}
