//! The conditions `PlacementSatisfied` and `WaitingForCapacity`: whether a Placement has the clusters that it asks for.
//!
//! The reasons of `PlacementSatisfied` are Open Cluster Management's, because programs read them. The messages say more.

use berth_crds::berth::WAITING_FOR_CAPACITY;
use berth_crds::condition::{self, Condition};
use berth_crds::names::clip;
use berth_crds::ocm::PlacementStatus;
use jiff::Timestamp;

use super::tally::{count, tally};
use crate::capacity::NoCapacity;
use crate::cycle_state::CycleState;
use crate::filter::{ClusterMatches, taint};
use crate::score::Selection;
use crate::spec::Rules;

/// The most characters in a condition's message.
pub const MESSAGE_LIMIT: usize = 1024;
const SATISFIED: &str = "PlacementSatisfied";
const SOME_UNSCHEDULED: &str = "NotAllDecisionsScheduled";
const NONE_MATCHED: &str = "NoManagedClusterMatched";

pub struct Satisfaction {
    is_met: bool,
    reason: &'static str,
    message: String,
    /// The message of the condition [`WAITING_FOR_CAPACITY`], if the Placement is to have it.
    capacity_wait: Option<String>,
}

impl Satisfaction {
    fn unmet(reason: &'static str, message: impl Into<String>) -> Self {
        Self { is_met: false, reason, message: message.into(), capacity_wait: None }
    }

    /// For a Placement whose decisions cannot be brought up to date.
    pub fn obstructed(message: &str) -> Self {
        Self::unmet(SOME_UNSCHEDULED, message)
    }

    pub fn of(state: &CycleState, selection: &Selection) -> Self {
        let rules = match state.rules() {
            Ok(rules) => rules,
            Err(obstacle) => return Self::obstructed(&format!("Earlier decisions are kept, because {obstacle}")),
        };
        let matches = state.matches;
        if let Some(unmet) = Self::without_available_clusters(rules, matches) {
            return unmet;
        }
        if let Some(footprint) = &rules.footprint
            && selection.waits_for_capacity(rules)
        {
            return Self::waiting_for_capacity(&footprint.name, selection, rules, matches);
        }
        if selection.selected.is_empty() {
            let causes = why_none_selected(selection, rules, matches);
            return Self::unmet(NONE_MATCHED, format!("No ManagedCluster is selected: {causes}"));
        }
        let left_out = left_out(selection, rules, matches);
        if rules.wanted.is_some() && !selection.is_full(rules) {
            return Self::unmet(SOME_UNSCHEDULED, format!("{}{left_out}", shortfall(selection, rules)));
        }
        let message = format!("All cluster decisions scheduled{left_out}");
        Self { is_met: true, reason: "AllDecisionsScheduled", message, capacity_wait: None }
    }

    fn without_available_clusters(rules: &Rules, matches: &ClusterMatches) -> Option<Self> {
        if !matches.has_binding {
            let message = "This namespace is bound to no existing ManagedClusterSet; create a ManagedClusterSetBinding";
            Some(Self::unmet("NoManagedClusterSetBindings", message))
        } else if matches.sets.is_empty() {
            let sets = rules.cluster_sets.join(",");
            let message = format!("None of the ManagedClusterSets [{sets}] is bound to this namespace; bind one");
            Some(Self::unmet("NoIntersection", message))
        } else if matches.available.is_empty() {
            let message = format!("The ManagedClusterSets [{}] have no member", matches.sets.join(","));
            Some(Self::unmet("AllManagedClusterSetsEmpty", message))
        } else {
            None
        }
    }

    fn waiting_for_capacity(footprint: &str, selection: &Selection, rules: &Rules, matches: &ClusterMatches) -> Self {
        // The CLI of earlier releases recognizes this state by these words.
        let waiting = format!("waiting for room for the Footprint {footprint}");
        let unmet = if selection.selected.is_empty() {
            let causes = why_none_selected(selection, rules, matches);
            Self::unmet(NONE_MATCHED, format!("No ManagedCluster is selected; {waiting}: {causes}"))
        } else {
            let causes = tally(capacity_causes(selection).chain(cel_errors(matches)));
            Self::unmet(SOME_UNSCHEDULED, format!("{}; {waiting}: {causes}", shortfall(selection, rules)))
        };
        let clusters = tally(capacity_causes(selection));
        let message = format!("Too few clusters have capacity for the Footprint {footprint}: {clusters}");
        Self { capacity_wait: Some(message), ..unmet }
    }

    /// Sets or removes the conditions in `status`.
    pub fn record(self, status: &mut PlacementStatus, observed_generation: Option<i64>, now: Timestamp) {
        let satisfied = condition::new(SATISFIED, self.is_met, self.reason, clip(&self.message, MESSAGE_LIMIT), now);
        condition::set(&mut status.conditions, Condition { observed_generation, ..satisfied });
        match self.capacity_wait {
            Some(message) => {
                let waiting = condition::new(WAITING_FOR_CAPACITY, true, "NoFreeSlot", message, now);
                condition::set(&mut status.conditions, Condition { observed_generation, ..waiting });
            }
            None => status.conditions.retain(|condition| condition.type_ != WAITING_FOR_CAPACITY),
        }
    }
}

/// How many clusters are missing. A candidate that is unselected even so was kept out by a spread constraint.
fn shortfall(selection: &Selection, rules: &Rules) -> String {
    let selected = selection.selected.count();
    let missing = rules.wanted.map_or(0, |wanted| wanted - selected);
    match selection.candidates.count() - selected {
        0 => format!("{missing} cluster decisions unscheduled"),
        skewed => format!("{missing} cluster decisions unscheduled: {skewed} held back by spreadPolicy"),
    }
}

/// What is worth reporting although clusters are selected: CEL errors, and a lack of capacity if all are wanted.
fn left_out(selection: &Selection, rules: &Rules, matches: &ClusterMatches) -> String {
    let causes = if rules.wanted.is_none() {
        tally(capacity_causes(selection).chain(cel_errors(matches)))
    } else {
        tally(cel_errors(matches))
    };
    if causes.is_empty() { causes } else { format!("; left out: {causes}") }
}

/// Counts the available clusters by the stage that dropped them.
fn why_none_selected(selection: &Selection, rules: &Rules, matches: &ClusterMatches) -> String {
    if rules.wanted == Some(0) {
        return "numberOfClusters is 0".into();
    }
    let tainted = count(selection.untolerated.values().map(|taint| taint::describe(taint)));
    let unmatched = matches.available.count() - matches.matched.count() - matches.failures.len();
    // If nothing is selected, only a hard spread constraint can have kept a candidate out.
    let without_key = selection.candidates.count();
    let others = [(unmatched, "matching no predicate".into()), (without_key, "lacking a topologyKey".into())];
    tally(capacity_causes(selection).chain(tainted).chain(others).chain(cel_errors(matches)))
}

fn capacity_causes(selection: &Selection) -> impl Iterator<Item = (usize, String)> {
    selection.no_capacity.counts().map(|(count, cause)| match cause {
        NoCapacity::NoSlot => (count, "with no slot".into()),
        NoCapacity::AllReserved => (count, "with every slot held".into()),
        NoCapacity::NoReport => (count, "with no fresh answer".into()),
    })
}

fn cel_errors(matches: &ClusterMatches) -> impl Iterator<Item = (usize, String)> {
    let errors = count(matches.failures.values().map(|failure| &failure.error));
    errors.map(|(count, error)| (count, format!("CEL error{}: {error}", if count == 1 { "" } else { "s" })))
}
