//! Says of each cluster why a Placement selects it or not. Events and `berth explain` use the same words.

use std::collections::HashMap;

use berth_crds::names::clip;
use serde::Serialize;

use crate::brake::approval::HeldRemoval;
use crate::capacity::index::NoCapacity;
use crate::decisions::group::GroupId;
use crate::index::fleet::{ClusterId, ClusterIds};
use crate::run::full::CycleState;
use crate::score::select::{self, Selection};
use crate::score::table::ScoreTable;
use crate::spec::rules::Rules;
use crate::{brake, filter::taint, score::spread};

/// What a run would decide now, and why.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// Why the earlier decisions are kept and nothing is ranked, if so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    /// The name of the Footprint that the Placement needs room for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub footprint: Option<String>,
    pub prioritizers: Vec<WeightedPrioritizer>,
    /// Every cluster of the fleet: the selected first, then by total, then by name.
    pub clusters: Vec<ClusterExplanation>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WeightedPrioritizer {
    /// A built-in's name, or `AddOn/<resourceName>/<scoreName>`.
    pub name: String,
    pub weight: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterExplanation {
    pub name: String,
    pub verdict: Verdict,
    pub reason: String,
    /// Before weighting, in the order of the prioritizers. Empty for a cluster that is not ranked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scores: Vec<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupId>,
    /// Absent unless the Placement names a valid Footprint and the cluster is in its sets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room: Option<RoomExplanation>,
}

/// A cluster's room, in copies of the Placement's Footprint.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct RoomExplanation {
    /// What the agent counts. Absent if it has no fresh answer.
    pub slots: Option<u32>,
    /// The slots that holds take, this Placement's own included.
    pub held: u32,
    /// The slots that are left.
    pub free: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Verdict {
    Selected,
    /// In none of the sets that the Placement can use.
    OutsideSets,
    /// It matches no predicate.
    Unmatched,
    /// It matches no predicate, and an expression failed on it.
    CelError,
    Tainted,
    Outranked,
    HeldBySpread,
    /// The Placement or one of its sets has a fault, so no cluster is newly selected.
    NotConsidered,
    /// It has no free slot for the Footprint: it is full, its slots are held, or it has no fresh answer.
    NoSlot,
    /// It would leave, and stays in the decisions until that is approved.
    RemovalHeld,
}

/// What a run would select and hold, with the scores that lead to it.
pub fn outcome<'a>(state: &CycleState<'a>) -> Selection<'a> {
    let mut selection = state.rules().map_or_else(|_| state.keep_previous(), |rules| select::decisive(state, rules));
    brake::apply(state, &mut selection, None);
    selection
}

/// In name order.
pub fn held_removals(state: &CycleState) -> Vec<HeldRemoval> {
    let selection = outcome(state);
    let mut held = Vec::from_iter(selection.held.iter());
    state.fleet.sort_by_name(&mut held);
    let explainer = Explainer::new(state, &selection);
    let removal =
        |id| HeldRemoval { cluster: state.fleet.name(id).to_string(), reason: explainer.verdict_without_brake(id).1 };
    held.into_iter().map(removal).collect()
}

pub fn explain(state: &CycleState) -> Explanation {
    let (rules, obstacle) = (state.rules().ok(), state.rules().err());
    let mut selection = outcome(state);
    let footprint = state.footprint().ok().flatten();
    if let Some(rules) = rules.filter(|_| selection.table.is_none()) {
        selection.table = Some(ScoreTable::new(state, rules, &selection));
    }
    let groups = state.groups(&selection);
    let groups: HashMap<_, _> = groups.iter().flat_map(|it| it.members.iter().map(|&id| (id, &it.id))).collect();
    let explainer = Explainer::new(state, &selection);
    let describe = |(id, _)| {
        let (verdict, reason) = explainer.verdict(id);
        let table = selection.table.as_ref().filter(|_| selection.candidates.contains(id));
        ClusterExplanation {
            name: state.fleet.name(id).to_string(),
            verdict,
            reason,
            scores: table.map(|table| table.scores(id).collect()).unwrap_or_default(),
            total: table.map(|table| table.total(id)),
            group: groups.get(&id).map(|&id| id.clone()),
            room: footprint
                .filter(|_| state.matches.available.contains(id))
                .map(|it| state.cluster_capacity(id, it).explain()),
        }
    };
    let mut clusters: Vec<_> = state.fleet.clusters().map(describe).collect();
    clusters.sort_by(|a, b| (b.group.is_some(), b.total, &a.name).cmp(&(a.group.is_some(), a.total, &b.name)));
    let weighted = rules.iter().flat_map(|rules| &rules.prioritizers);
    let prioritizers = weighted.map(|(it, weight)| WeightedPrioritizer { name: it.to_string(), weight: *weight });
    Explanation {
        obstacle,
        footprint: state.placement.footprint().map(|key| key.name.to_string()),
        prioritizers: prioritizers.collect(),
        clusters,
    }
}

/// Those of `clusters` that a run would not select, each with the reason.
pub fn rejections<'a>(state: &CycleState, clusters: impl Iterator<Item = &'a str>) -> Vec<(&'a str, String)> {
    let selection = outcome(state);
    let explainer = Explainer::new(state, &selection);
    let reject = |name| match state.fleet.find(name) {
        Some(id) if selection.selected.contains(id) || selection.kept.contains(id) => None,
        Some(id) => Some((name, explainer.verdict(id).1)),
        None => Some((name, "deleted".into())),
    };
    clusters.filter_map(reject).collect()
}

pub struct Explainer<'a> {
    state: &'a CycleState<'a>,
    selection: &'a Selection<'a>,
    /// The clusters that would be selected if there were no spread constraint.
    best: ClusterIds,
}

impl<'a> Explainer<'a> {
    pub fn new(state: &'a CycleState<'a>, selection: &'a Selection<'a>) -> Self {
        let rules = state.rules().ok().filter(|rules| !rules.spread.is_empty());
        let best = rules.zip(selection.table.as_ref()).map(|(rules, table)| {
            let mut entrants = table.entrants(selection);
            entrants.sort_by_key(|candidate| candidate.order(state.fleet));
            entrants.iter().take(rules.wanted.unwrap_or(usize::MAX)).map(|candidate| candidate.id).collect()
        });
        Self { state, selection, best: best.unwrap_or_default() }
    }

    pub fn verdict(&self, id: ClusterId) -> (Verdict, String) {
        let (verdict, reason) = self.verdict_without_brake(id);
        (if self.selection.held.contains(id) { Verdict::RemovalHeld } else { verdict }, reason)
    }

    /// The verdict if there were no brake.
    pub fn verdict_without_brake(&self, id: ClusterId) -> (Verdict, String) {
        let (CycleState { matches, fleet, slices, .. }, selection) = (self.state, self.selection);
        let Some(cluster) = fleet.cluster(id) else { return (Verdict::OutsideSets, "deleted".into()) };
        if !matches.available.contains(id) {
            let reason = match matches.sets.join(", ") {
                sets if sets.is_empty() => "the Placement has no bound set".into(),
                sets => format!("in none of the sets {}", clip(&sets, 200)),
            };
            return (Verdict::OutsideSets, reason);
        }
        match (self.state.rules(), selection.selected.contains(id)) {
            (Err(_), true) => (Verdict::Selected, "kept from the last good decisions".into()),
            (Err(_), false) => (Verdict::NotConsidered, "nothing is newly selected until the fault is mended".into()),
            (Ok(_), true) if slices.listed().contains(id) => (Verdict::Selected, "stays selected".into()),
            (Ok(_), true) => (Verdict::Selected, "newly selected".into()),
            (Ok(rules), false) if !matches.matched.contains(id) => {
                let failure = matches.failures.get(&id);
                (failure.map_or(Verdict::Unmatched, |_| Verdict::CelError), rules.predicates.mismatch(cluster, failure))
            }
            (Ok(rules), false) => self.why_not_selected(id, rules),
        }
    }

    fn why_not_selected(&self, id: ClusterId, rules: &Rules) -> (Verdict, String) {
        let selection = self.selection;
        let tainted = |it: &&_| format!("{} ({:?})", taint::describe(it), it.effect);
        if let Some(taint) = selection.untolerated.get(&id) {
            return (Verdict::Tainted, tainted(taint));
        }
        if rules.wanted == Some(0) {
            return (Verdict::Outranked, "numberOfClusters is 0".into());
        }
        // One that is listed needs no room, and has only lost its place to another.
        let lack = selection.no_capacity.get(&id).filter(|_| !self.state.slices.listed().contains(id));
        if let Some((lack, footprint)) = lack.zip(self.state.footprint().ok().flatten()) {
            let reason = match (lack, self.state.cluster_capacity(id, footprint).report) {
                (NoCapacity::Held, _) => "every slot is held by other Placements".into(),
                (_, None) => "no fresh answer from its agent".into(),
                (_, Some(report)) if report.reason.is_empty() => "no slot".into(),
                (_, Some(report)) => format!("no slot: {}", clip(&report.reason, 200)),
            };
            return (Verdict::NoSlot, reason);
        }
        let cluster = self.state.fleet.cluster(id);
        let picks = selection.selected.count();
        if let Some(lacked) = rules.spread.iter().find(|it| cluster.and_then(|c| spread::topology(it, c)).is_none())
            && (spread::is_hard(lacked) || rules.wanted == Some(picks))
        {
            let kind = format!("{:?}", lacked.topology_key_type).to_lowercase();
            return (Verdict::HeldBySpread, format!("has no {kind} {}", lacked.topology_key));
        }
        if selection.refused_moves.contains(id) {
            let reason = "only Balance ranks it above a pick, and Balance moves none unless the Placement names it";
            return (Verdict::Outranked, reason.into());
        }
        if !rules.spread.is_empty() && (self.best.contains(id) || rules.wanted.is_none_or(|wanted| picks < wanted)) {
            let places = rules.spread.iter().filter_map(|constraint| {
                Some(format!("{}={}", constraint.topology_key, clip(spread::topology(constraint, cluster?)?, 63)))
            });
            return (Verdict::HeldBySpread, format!("{} has its share", places.collect::<Vec<_>>().join(", ")));
        }
        match selection.avoided.get(&id) {
            Some(taint) => (Verdict::Outranked, format!("ranks last, being {}", tainted(taint))),
            None if rules.footprint.is_some() => (
                Verdict::Outranked,
                format!("not among the best {picks}: picks stay, and new ones go by slots and total"),
            ),
            None => (Verdict::Outranked, format!("not among the best {picks}, by total and then by name")),
        }
    }
}
