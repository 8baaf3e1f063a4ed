//! Scores clusters and keeps the best, with Open Cluster Management's arithmetic.
//!
//! The order of the floating-point operations is part of the contract: another order rounds differently and picks
//! other clusters. A [`Ranking`] remembers the bar that a cluster had to clear, so that a later change to a cluster
//! that stays below it needs no new run.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};

use crate::agenda::earlier;
use crate::cluster::{Cluster, Resource, Scores};
use crate::fleet::{Fleet, Slot, Slots};
use crate::ledger::Account;
use crate::rules::{Prioritizer, Rules};

/// How long other Placements' decisions may take to count in Balance. Reacting at once would let two Placements chase
/// each other across the fleet.
pub const REBALANCE_AFTER: SignedDuration = SignedDuration::from_mins(10);

/// What scores are relative to.
struct Scale {
    now: Timestamp,
    /// The most decisions of other Placements that list any one cluster.
    most_uses: u32,
    /// By resource, the least and the most that a candidate has.
    spans: [Option<(f64, f64)>; 2],
}

pub struct Ranking {
    scale: Scale,
    /// The total and the slot of the last cluster that was picked.
    bar: (i64, Slot),
    /// When a score changes with no other event.
    pub recheck_at: Option<Timestamp>,
}

/// Picks the best `wanted` of `candidates`, of which there must be more, and at least one wanted.
pub fn pick(
    candidates: &Slots,
    wanted: usize,
    rules: &Rules,
    account: &Account,
    fleet: &Fleet,
    now: Timestamp,
) -> (Slots, Ranking) {
    let mut uses = fleet.uses().to_vec();
    account.uses().for_each(|slot| uses[slot as usize] -= 1);
    let spans = [Resource::Cpu, Resource::Memory].map(|resource| {
        let used = rules.weight(&Prioritizer::Allocatable(resource)) != 0;
        let amounts = used.then_some(candidates)?.iter().filter_map(|slot| fleet.cluster(slot)?.allocatable(resource));
        amounts.map(|amount| (amount, amount)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    });
    let scale = Scale { now, most_uses: uses.iter().copied().max().unwrap_or(0), spans };

    let total = |slot| scale.total(slot, account.listed().contains(slot), uses[slot as usize], rules, fleet);
    let mut totals: Vec<_> = candidates.iter().map(|slot| (total(slot), slot)).collect();
    let (_, &mut bar, _) = totals.select_nth_unstable_by_key(wanted - 1, |&entry| order(entry, fleet));

    let expiry = candidates.iter().filter_map(|slot| scale.expiry(slot, rules, fleet)).min();
    let rebalance = now.checked_add(REBALANCE_AFTER).ok().filter(|_| rules.weight(&Prioritizer::Balance) != 0);
    let picked = totals[..wanted].iter().map(|&(_, slot)| slot).collect();
    (picked, Ranking { scale, bar, recheck_at: earlier(expiry, rebalance) })
}

/// The highest total comes first, and ties go by name.
fn order((total, slot): (i64, Slot), fleet: &Fleet) -> (Reverse<i64>, &str) {
    (Reverse(total), fleet.name(slot))
}

impl Ranking {
    pub fn time(&self) -> Timestamp {
        self.scale.now
    }

    /// Whether other clusters' scores are the same with and without this one among the candidates.
    pub fn is_within_scale(&self, cluster: &Cluster, rules: &Rules) -> bool {
        rules.prioritizers.iter().all(|(prioritizer, _)| match *prioritizer {
            Prioritizer::Allocatable(resource) => cluster.allocatable(resource).is_none_or(|amount| {
                self.scale.spans[resource as usize].is_some_and(|(least, most)| least < amount && amount < most)
            }),
            _ => true,
        })
    }

    /// Whether a cluster that is not selected ranks below every one that is.
    pub fn is_below_bar(&self, slot: Slot, rules: &Rules, fleet: &Fleet) -> bool {
        let total = self.scale.total(slot, false, fleet.uses()[slot as usize], rules, fleet);
        order((total, slot), fleet) > order(self.bar, fleet)
    }

    /// When the first of the cluster's scores that counted at the time of this ranking expires.
    pub fn expiry(&self, slot: Slot, rules: &Rules, fleet: &Fleet) -> Option<Timestamp> {
        self.scale.expiry(slot, rules, fleet)
    }
}

impl Scale {
    fn total(&self, slot: Slot, selected: bool, uses: u32, rules: &Rules, fleet: &Fleet) -> i64 {
        let score = |prioritizer: &Prioritizer| match prioritizer {
            Prioritizer::Steady => 100 * i64::from(selected),
            Prioritizer::Balance => balance(uses, self.most_uses.max(uses)),
            Prioritizer::Allocatable(resource) => {
                let amount = fleet.cluster(slot).and_then(|cluster| cluster.allocatable(*resource));
                amount.zip(self.spans[*resource as usize]).map_or(0, |(amount, span)| allocatable(amount, span))
            }
            Prioritizer::AddOn(score) => {
                fleet.scores(slot, &score.resource_name).map_or(0, |scores| scores.value(&score.score_name, self.now))
            }
        };
        let weighted = rules.prioritizers.iter().map(|(prioritizer, weight)| weight.saturating_mul(score(prioritizer)));
        weighted.fold(0, i64::saturating_add)
    }

    fn expiry(&self, slot: Slot, rules: &Rules, fleet: &Fleet) -> Option<Timestamp> {
        let read = rules.prioritizers.iter().filter_map(|(prioritizer, _)| match prioritizer {
            Prioritizer::AddOn(score) => fleet.scores(slot, &score.resource_name),
            _ => None,
        });
        read.filter_map(|scores: &Scores| scores.expiry(self.now)).min()
    }
}

fn balance(uses: u32, most: u32) -> i64 {
    if uses == 0 { 100 } else { 2 * (100.0 * (0.5 - f64::from(uses) / f64::from(most))) as i64 }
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
