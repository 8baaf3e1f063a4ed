//! Says why a Placement selects one cluster, or at which stage it drops it.

use berth_crds::names::clip;
use berth_crds::ocm::Taint;
use serde::Serialize;

use crate::capacity::NoCapacity;
use crate::cycle_state::CycleState;
use crate::filter::taint;
use crate::index::{Cluster, ClusterId, ClusterIds};
use crate::score::{Selection, spread};
use crate::spec::Rules;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Verdict {
    Selected,
    /// It is in none of the sets that the Placement can use.
    OutsideSets,
    /// It matches no predicate.
    Unmatched,
    /// It matches no predicate, and an expression failed on it.
    CelError,
    Tainted,
    Outranked,
    /// A spread constraint keeps it out.
    HeldBySpread,
    /// The Placement or one of its sets is invalid, so no cluster is newly selected.
    NotConsidered,
    /// It has no free slot for the Footprint: it is full, its slots are reserved, or it has no fresh report.
    NoSlot,
    /// It is no longer selected, and stays in the decisions until its removal is approved.
    RemovalHeld,
}

pub struct Explainer<'a> {
    state: &'a CycleState<'a>,
    selection: &'a Selection<'a>,
    /// The clusters that would be selected if there were no spread constraint. Empty if there is none.
    best_without_spread: ClusterIds,
}

impl<'a> Explainer<'a> {
    pub fn new(state: &'a CycleState<'a>, selection: &'a Selection<'a>) -> Self {
        let mut best_without_spread = ClusterIds::default();
        if let (Ok(rules), Some(table)) = (state.rules(), &selection.table)
            && !rules.spread.is_empty()
        {
            let mut candidates = Vec::from_iter(selection.scored_candidates(table));
            candidates.sort_by_key(|candidate| candidate.order(state.fleet));
            candidates.truncate(rules.wanted.unwrap_or(usize::MAX));
            best_without_spread = candidates.iter().map(|candidate| candidate.id).collect();
        }
        Self { state, selection, best_without_spread }
    }

    /// The verdict and its reason. For a held removal, the reason says why the cluster would be removed.
    pub fn verdict(&self, id: ClusterId) -> (Verdict, String) {
        let (verdict, reason) = self.verdict_without_brake(id);
        (if self.selection.held.contains(id) { Verdict::RemovalHeld } else { verdict }, reason)
    }

    pub fn reason(&self, id: ClusterId) -> String {
        self.verdict_without_brake(id).1
    }

    fn verdict_without_brake(&self, id: ClusterId) -> (Verdict, String) {
        let CycleState { matches, fleet, slices, .. } = self.state;
        let Some(cluster) = fleet.cluster(id) else { return (Verdict::OutsideSets, "deleted".into()) };
        if !matches.available.contains(id) {
            let reason = if matches.sets.is_empty() {
                "the Placement has no bound set".into()
            } else {
                format!("in none of the sets {}", clip(&matches.sets.join(", "), 200))
            };
            return (Verdict::OutsideSets, reason);
        }
        let is_selected = self.selection.selected.contains(id);
        let Ok(rules) = self.state.rules() else {
            return if is_selected {
                (Verdict::Selected, "kept from the last good decisions".into())
            } else {
                (Verdict::NotConsidered, "nothing is newly selected until the error is fixed".into())
            };
        };
        if is_selected {
            let reason = if slices.listed().contains(id) { "stays selected" } else { "newly selected" };
            return (Verdict::Selected, reason.into());
        }
        if !matches.matched.contains(id) {
            let failure = matches.failures.get(&id);
            let verdict = if failure.is_some() { Verdict::CelError } else { Verdict::Unmatched };
            return (verdict, rules.predicates.describe_mismatch(cluster, failure));
        }
        self.why_not_selected(id, cluster, rules)
    }

    /// For a cluster that matches the predicates.
    fn why_not_selected(&self, id: ClusterId, cluster: &Cluster, rules: &Rules) -> (Verdict, String) {
        let selection = self.selection;
        if let Some(taint) = selection.untolerated.get(&id) {
            return (Verdict::Tainted, describe_with_effect(taint));
        }
        if rules.wanted == Some(0) {
            return (Verdict::Outranked, "numberOfClusters is 0".into());
        }
        if let Some(reason) = self.why_no_slot(id) {
            return (Verdict::NoSlot, reason);
        }
        if let Some(constraint) = rules.spread.iter().find(|constraint| spread::topology(constraint, cluster).is_none())
            && (spread::is_hard(constraint) || selection.is_full(rules))
        {
            let kind = format!("{:?}", constraint.topology_key_type).to_lowercase();
            return (Verdict::HeldBySpread, format!("has no {kind} {}", constraint.topology_key));
        }
        if selection.refused_moves.contains(id) {
            let reason = "only Balance ranks it above a pick, and Balance moves none unless the Placement names it";
            return (Verdict::Outranked, reason.into());
        }
        let count = selection.selected.count();
        let wants_more = rules.wanted.is_none_or(|wanted| count < wanted);
        if !rules.spread.is_empty() && (wants_more || self.best_without_spread.contains(id)) {
            let topologies = rules.spread.iter().filter_map(|constraint| {
                Some(format!("{}={}", constraint.topology_key, clip(spread::topology(constraint, cluster)?, 63)))
            });
            return (Verdict::HeldBySpread, format!("{} has its share", topologies.collect::<Vec<_>>().join(", ")));
        }
        let reason = if let Some(taint) = selection.avoided.get(&id) {
            format!("ranks last, being {}", describe_with_effect(taint))
        } else if rules.footprint.is_some() {
            format!("not among the best {count}: picks stay, and new ones go by slots and total")
        } else {
            format!("not among the best {count}, by total and then by name")
        };
        (Verdict::Outranked, reason)
    }

    fn why_no_slot(&self, id: ClusterId) -> Option<String> {
        let cause = self.selection.no_capacity.cause(id)?;
        // A listed cluster needs no free slot. If it was found to have none, it had already lost its place.
        if self.state.slices.listed().contains(id) {
            return None;
        }
        Some(match (cause, self.state.capacity_view()?.of_cluster(id).report) {
            (NoCapacity::AllReserved, _) => "every slot is held by other Placements".into(),
            (_, None) => "no fresh answer from its agent".into(),
            (_, Some(report)) if report.reason.is_empty() => "no slot".into(),
            (_, Some(report)) => format!("no slot: {}", clip(&report.reason, 200)),
        })
    }
}

fn describe_with_effect(taint: &Taint) -> String {
    format!("{} ({:?})", taint::describe(taint), taint.effect)
}
