//! Computes each prioritizer's score for a cluster, with Open Cluster Management's arithmetic.
//!
//! Keep the order of the floating-point operations: another order rounds differently and selects other clusters.

use jiff::Timestamp;

use crate::index::{Cluster, ClusterId, ClusterIds, Fleet, Resource, Scores};
use crate::spec::{Prioritizer, Rules};

/// What one cluster's scores depend on, besides the cluster itself and the [`Scale`].
#[derive(Clone, Copy)]
pub struct ScoreInputs {
    pub is_selected: bool,
    /// How many decisions of other Placements list the cluster.
    pub decision_count: u32,
    pub spread: i64,
}

/// The values that scores are normalized against.
pub struct Scale {
    pub now: Timestamp,
    /// The highest decision count of any cluster.
    max_decision_count: u32,
    /// Indexed by resource. Absent if no prioritizer reads the resource, or no candidate reports it.
    extremes: [Option<Extremes>; 2],
}

/// How much of a resource a cluster can allocate.
#[derive(Clone, Copy)]
struct Amount {
    value: f64,
    cluster: ClusterId,
}

/// The least and the most of a resource among the candidates.
#[derive(Clone, Copy)]
struct Extremes {
    min: Amount,
    max: Amount,
}

impl Extremes {
    fn among(candidates: &ClusterIds, resource: Resource, fleet: &Fleet) -> Option<Self> {
        let amount_of = |id| Some(Amount { value: fleet.allocatable(id, resource)?, cluster: id });
        let mut amounts = candidates.iter().filter_map(amount_of);
        let first = amounts.next()?;
        Some(amounts.fold(Self { min: first, max: first }, |Self { min, max }, amount| Self {
            min: if amount.value < min.value { amount } else { min },
            max: if amount.value > max.value { amount } else { max },
        }))
    }

    /// Whether the amount lies between the extremes, and belongs to neither of the clusters that set them.
    fn surround(&self, amount: Amount) -> bool {
        (self.min.value..=self.max.value).contains(&amount.value)
            && amount.cluster != self.min.cluster
            && amount.cluster != self.max.cluster
    }
}

impl Scale {
    pub fn new(candidates: &ClusterIds, max_decision_count: u32, rules: &Rules, fleet: &Fleet, now: Timestamp) -> Self {
        let extremes = Resource::ALL.map(|resource| {
            let is_scored = rules.weight(&Prioritizer::Allocatable(resource)) != 0;
            if is_scored { Extremes::among(candidates, resource, fleet) } else { None }
        });
        Self { now, max_decision_count, extremes }
    }

    /// The cluster's scores before weighting, in the order of the Placement's prioritizers.
    pub fn scores(
        &self,
        id: ClusterId,
        inputs: ScoreInputs,
        rules: &Rules,
        fleet: &Fleet,
    ) -> impl Iterator<Item = i64> {
        rules.prioritizers.iter().map(move |(prioritizer, _)| self.score(prioritizer, id, inputs, fleet))
    }

    /// It is inlined, so that a loop over the clusters looks at the prioritizer only once.
    #[inline(always)]
    pub fn score(&self, prioritizer: &Prioritizer, id: ClusterId, inputs: ScoreInputs, fleet: &Fleet) -> i64 {
        let ScoreInputs { is_selected, decision_count, spread } = inputs;
        match prioritizer {
            Prioritizer::Steady => 100 * i64::from(is_selected),
            Prioritizer::Spread => spread,
            Prioritizer::Balance => balance(decision_count, self.max_decision_count.max(decision_count)),
            Prioritizer::Allocatable(resource) => {
                match (fleet.allocatable(id, *resource), self.extremes[*resource as usize]) {
                    (Some(amount), Some(Extremes { min, max })) => allocatable(amount, min.value, max.value),
                    _ => 0,
                }
            }
            Prioritizer::AddOn(score) => {
                fleet.scores(id, &score.resource_name).map_or(0, |scores| scores.value(&score.score_name, self.now))
            }
        }
    }

    /// Whether the scale is the same with and without this cluster among the candidates.
    pub fn is_independent_of(&self, id: ClusterId, cluster: &Cluster, rules: &Rules) -> bool {
        rules.prioritizers.iter().all(|(prioritizer, _)| {
            let Prioritizer::Allocatable(resource) = *prioritizer else { return true };
            let Some(value) = cluster.allocatable(resource) else { return true };
            self.extremes[resource as usize].is_some_and(|extremes| extremes.surround(Amount { value, cluster: id }))
        })
    }

    /// When the first of the cluster's AddOnPlacementScores that counts on this scale expires.
    pub fn expiry(&self, id: ClusterId, rules: &Rules, fleet: &Fleet) -> Option<Timestamp> {
        add_on_scores(id, rules, fleet).filter_map(|scores| scores.expiry(self.now)).min()
    }
}

/// The weighted sum of the result of [`Scale::scores`].
pub fn total(rules: &Rules, scores: impl Iterator<Item = i64>) -> i64 {
    let weighted = rules.prioritizers.iter().zip(scores).map(|((_, weight), score)| weight.saturating_mul(score));
    weighted.fold(0, i64::saturating_add)
}

pub fn total_without_balance(rules: &Rules, scores: impl Iterator<Item = i64>) -> i64 {
    let scores = rules.prioritizers.iter().zip(scores);
    total(rules, scores.map(|((prioritizer, _), score)| if *prioritizer == Prioritizer::Balance { 0 } else { score }))
}

/// The cluster's AddOnPlacementScores that the Placement's prioritizers name.
pub fn add_on_scores<'a>(id: ClusterId, rules: &'a Rules, fleet: &'a Fleet) -> impl Iterator<Item = &'a Scores> {
    rules.prioritizers.iter().filter_map(move |(prioritizer, _)| match prioritizer {
        Prioritizer::AddOn(score) => fleet.scores(id, &score.resource_name),
        _ => None,
    })
}

/// From 100 for a cluster that no decision lists, to -100 for the one that most do.
fn balance(count: u32, max_count: u32) -> i64 {
    if count == 0 { 100 } else { 2 * (100.0 * (0.5 - f64::from(count) / f64::from(max_count))) as i64 }
}

/// From -100 for the smallest cluster to 100 for the largest.
fn allocatable(amount: f64, min: f64, max: f64) -> i64 {
    if max == min { 100 } else { (((amount - min) / (max - min) - 0.5) * 2.0 * 100.0) as i64 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_round_as_in_open_cluster_management() {
        let cases = [(1, 3, 32, -33), (2, 5, 18, -19), (3, 5, -18, 19), (7, 10, -38, 39), (4, 5, -60, 60)];
        for (part, whole, by_balance, by_resource) in cases.into_iter().chain([(1, 1, -100, 100), (0, 0, 100, 100)]) {
            assert_eq!(balance(part, whole), by_balance, "{part}/{whole}");
            assert_eq!(allocatable(part.into(), 0.0, whole.into()), by_resource, "{part}/{whole}");
        }
    }
}
