//! Scores clusters, with Open Cluster Management's arithmetic.
//!
//! The order of the floating-point operations is part of the contract: another order rounds differently and picks
//! other clusters. A [`Ranking`] remembers the bar that a cluster had to clear, so that a later change to a cluster
//! that stays below it needs no new run.

use std::cmp::Reverse;
use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use crate::index::cluster::{Cluster, Resource, Scores};
use crate::index::fleet::{ClusterId, ClusterIds, Fleet};
use crate::run::full::CycleState;
use crate::scheduler::work_queue::earlier;
use crate::score::select::Selection;
use crate::spec::rules::{Prioritizer, Rules};

/// How long other Placements' decisions may take to count in Balance. Reacting at once would let two Placements chase
/// each other across the fleet.
pub const REBALANCE_AFTER: SignedDuration = SignedDuration::from_mins(10);

/// Under a Footprint, what one more free slot is worth. That is more than the whole span of Balance.
pub const PER_SLOT: i64 = 250;
/// Under a Footprint, a cluster where the Placement already holds room comes before any with more slots.
pub const OWN_RESERVATION: i64 = 1 << 48;
/// Under a Footprint, a selected cluster comes before all others.
pub const PINNED: i64 = 1 << 56;

/// What scores are relative to.
struct Scale {
    now: Timestamp,
    /// The most decisions of other Placements that list any one cluster.
    max_decision_count: u32,
    /// By resource, the least and the most that a candidate has.
    spans: [Option<Span>; 2],
}

/// Each end has one of the candidates that are there.
#[derive(Clone, Copy)]
struct Span {
    least: (f64, ClusterId),
    most: (f64, ClusterId),
}

impl Span {
    fn join(self, other: Self) -> Self {
        Self {
            least: if other.least.0 < self.least.0 { other.least } else { self.least },
            most: if other.most.0 > self.most.0 { other.most } else { self.most },
        }
    }
}

/// A candidate, as far as its rank goes.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub id: ClusterId,
    pub is_avoided: bool,
    /// Without Spread, and with its head start.
    pub total: i64,
}

impl Candidate {
    pub fn is_pinned(self) -> bool {
        self.total > PINNED / 2
    }

    /// The highest total comes first, and ties go by name.
    pub fn order(self, fleet: &Fleet) -> (bool, Reverse<i64>, &str) {
        (self.is_avoided, Reverse(self.total), fleet.name(self.id))
    }
}

/// What a cluster has to beat in order to bear on a selection.
#[derive(Clone, Copy)]
pub struct Cutoff {
    /// The lowest pick.
    pub last: Candidate,
    /// The lowest of the ranking without Balance, if that had a say in which picks stay.
    pub without_balance: Option<Candidate>,
}

/// The scores of one choice.
pub struct ScoreTable<'a> {
    scale: Scale,
    already_selected: ClusterIds,
    /// By slot, how many decisions of other Placements list the cluster.
    decision_counts: Vec<u32>,
    pub spread: HashMap<ClusterId, i64>,
    rules: &'a Rules,
    fleet: &'a Fleet,
}

impl<'a> ScoreTable<'a> {
    pub fn new(
        &CycleState { slices, fleet, now, .. }: &CycleState<'a>,
        rules: &'a Rules,
        selection: &Selection,
    ) -> Self {
        let mut decision_counts = fleet.decision_counts().to_vec();
        slices.decision_counts().for_each(|id| decision_counts[id as usize] -= 1);
        let spans = [Resource::Cpu, Resource::Memory].map(|resource| {
            let used = rules.weight(&Prioritizer::Allocatable(resource)) != 0;
            let ids = used.then_some(&selection.candidates)?.iter();
            let amounts = ids.filter_map(|id| Some((fleet.cluster(id)?.allocatable(resource)?, id)));
            amounts.map(|end| Span { least: end, most: end }).reduce(Span::join)
        });
        let scale = Scale { now, max_decision_count: decision_counts.iter().copied().max().unwrap_or(0), spans };
        Self {
            scale,
            already_selected: selection.already_selected.clone(),
            decision_counts,
            spread: HashMap::new(),
            rules,
            fleet,
        }
    }

    pub fn entrants(&self, selection: &Selection) -> Vec<Candidate> {
        Self::enter(selection, |id| total(self.rules, self.scores_with(id, 0)))
    }

    pub fn entrants_without_balance(&self, selection: &Selection) -> Vec<Candidate> {
        Self::enter(selection, |id| total_without_balance(self.rules, self.scores_with(id, 0)))
    }

    fn enter(selection: &Selection, total: impl Fn(ClusterId) -> i64) -> Vec<Candidate> {
        let bonus = |id| selection.bonuses.get(&id).copied().unwrap_or(0);
        let total = |id| total(id).saturating_add(bonus(id));
        let candidate = |id| Candidate { id, is_avoided: selection.avoided.contains_key(&id), total: total(id) };
        selection.candidates.iter().map(candidate).collect()
    }

    /// In the order of the prioritizers, before weighting.
    pub fn scores(&self, id: ClusterId) -> impl Iterator<Item = i64> {
        self.scores_with(id, self.spread.get(&id).copied().unwrap_or(0))
    }

    fn scores_with(&self, id: ClusterId, spread: i64) -> impl Iterator<Item = i64> {
        let standing = ScoreInputs {
            is_selected: self.already_selected.contains(id),
            decision_counts: self.decision_counts[id as usize],
            spread,
        };
        self.scale.scores(id, standing, self.rules, self.fleet)
    }

    pub fn total(&self, id: ClusterId) -> i64 {
        total(self.rules, self.scores(id))
    }

    /// When a score changes with no other event.
    pub fn recheck_at(&self, candidates: &ClusterIds) -> Option<Timestamp> {
        let expiry = candidates.iter().filter_map(|id| self.scale.expiry(id, self.rules, self.fleet)).min();
        let is_balanced = self.rules.weight(&Prioritizer::Balance) != 0;
        earlier(expiry, self.scale.now.checked_add(REBALANCE_AFTER).ok().filter(|_| is_balanced))
    }

    /// The namespace and name of each of the cluster's AddOnPlacementScores that would count but has expired.
    pub fn expired(&self, id: ClusterId) -> impl Iterator<Item = String> {
        let expired = read(id, self.rules, self.fleet).filter(|scores| scores.has_expired(self.scale.now));
        expired.map(move |scores| format!("{}/{}", self.fleet.name(id), scores.resource))
    }

    pub fn into_ranking(self, cutoff: Option<Cutoff>) -> Ranking {
        Ranking { scale: self.scale, cutoff }
    }
}

/// What a cluster's scores depend on besides its own facts.
#[derive(Clone, Copy)]
struct ScoreInputs {
    is_selected: bool,
    decision_counts: u32,
    spread: i64,
}

fn total(rules: &Rules, scores: impl Iterator<Item = i64>) -> i64 {
    let weighted = rules.prioritizers.iter().zip(scores).map(|((_, weight), score)| weight.saturating_mul(score));
    weighted.fold(0, i64::saturating_add)
}

fn total_without_balance(rules: &Rules, scores: impl Iterator<Item = i64>) -> i64 {
    let scores = rules.prioritizers.iter().zip(scores);
    total(rules, scores.map(|((prioritizer, _), score)| if *prioritizer == Prioritizer::Balance { 0 } else { score }))
}

pub struct Ranking {
    scale: Scale,
    cutoff: Option<Cutoff>,
}

impl Ranking {
    /// Without a bar, any candidate can bear on the decisions.
    pub fn has_cutoff(&self) -> bool {
        self.cutoff.is_some()
    }

    /// Whether other clusters' scores are the same with and without this one among the candidates.
    pub fn is_within_scale(&self, id: ClusterId, cluster: &Cluster, rules: &Rules) -> bool {
        rules.prioritizers.iter().all(|(prioritizer, _)| match *prioritizer {
            Prioritizer::Allocatable(resource) => cluster.allocatable(resource).is_none_or(|amount| {
                self.scale.spans[resource as usize].is_some_and(|Span { least, most }| {
                    (least.0..=most.0).contains(&amount) && id != least.1 && id != most.1
                })
            }),
            _ => true,
        })
    }

    /// Whether a cluster that is not selected ranks below every one that is.
    pub fn is_below_cutoff(&self, id: ClusterId, rules: &Rules, fleet: &Fleet) -> bool {
        let standing =
            ScoreInputs { is_selected: false, decision_counts: fleet.decision_counts()[id as usize], spread: 0 };
        let scores = || self.scale.scores(id, standing, rules, fleet);
        let is_below =
            |total, cutoff: Candidate| Candidate { id, is_avoided: false, total }.order(fleet) > cutoff.order(fleet);
        self.cutoff.is_some_and(|Cutoff { last, without_balance }| {
            is_below(total(rules, scores()), last)
                && without_balance.is_none_or(|cutoff| is_below(total_without_balance(rules, scores()), cutoff))
        })
    }

    /// When the first of the cluster's scores that counted at the time of this ranking expires.
    pub fn expiry(&self, id: ClusterId, rules: &Rules, fleet: &Fleet) -> Option<Timestamp> {
        self.scale.expiry(id, rules, fleet)
    }
}

impl Scale {
    fn scores(&self, id: ClusterId, standing: ScoreInputs, rules: &Rules, fleet: &Fleet) -> impl Iterator<Item = i64> {
        let ScoreInputs { is_selected, decision_counts, spread } = standing;
        rules.prioritizers.iter().map(move |(prioritizer, _)| match prioritizer {
            Prioritizer::Steady => 100 * i64::from(is_selected),
            Prioritizer::Spread => spread,
            Prioritizer::Balance => balance(decision_counts, self.max_decision_count.max(decision_counts)),
            Prioritizer::Allocatable(resource) => {
                let amount = fleet.cluster(id).and_then(|cluster| cluster.allocatable(*resource));
                let span = self.spans[*resource as usize].map(|span| (span.least.0, span.most.0));
                amount.zip(span).map_or(0, |(amount, span)| allocatable(amount, span))
            }
            Prioritizer::AddOn(score) => {
                fleet.scores(id, &score.resource_name).map_or(0, |scores| scores.value(&score.score_name, self.now))
            }
        })
    }

    fn expiry(&self, id: ClusterId, rules: &Rules, fleet: &Fleet) -> Option<Timestamp> {
        read(id, rules, fleet).filter_map(|scores| scores.expiry(self.now)).min()
    }
}

/// The cluster's AddOnPlacementScores that the prioritizers name.
fn read<'a>(id: ClusterId, rules: &'a Rules, fleet: &'a Fleet) -> impl Iterator<Item = &'a Scores> {
    rules.prioritizers.iter().filter_map(move |(prioritizer, _)| match prioritizer {
        Prioritizer::AddOn(score) => fleet.scores(id, &score.resource_name),
        _ => None,
    })
}

fn balance(decision_counts: u32, most: u32) -> i64 {
    if decision_counts == 0 { 100 } else { 2 * (100.0 * (0.5 - f64::from(decision_counts) / f64::from(most))) as i64 }
}

fn allocatable(amount: f64, (least, most): (f64, f64)) -> i64 {
    if most == least { 100 } else { (((amount - least) / (most - least) - 0.5) * 2.0 * 100.0) as i64 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_round_as_in_open_cluster_management() {
        let cases = [(1, 3, 32, -33), (2, 5, 18, -19), (3, 5, -18, 19), (7, 10, -38, 39), (4, 5, -60, 60)];
        for (part, whole, by_balance, by_resource) in cases.into_iter().chain([(1, 1, -100, 100), (0, 0, 100, 100)]) {
            assert_eq!(balance(part, whole), by_balance, "{part}/{whole}");
            assert_eq!(allocatable(part.into(), (0.0, whole.into())), by_resource, "{part}/{whole}");
        }
    }
}
