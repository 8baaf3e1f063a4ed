//! Words the outcome of a run as a Placement's status.
//!
//! Condition types and reasons are Open Cluster Management's, because programs read them. Messages say more.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_crds::berth::WAITING_FOR_CAPACITY;
use berth_crds::condition::{self, Condition};
use berth_crds::names::clip;
use berth_crds::ocm::{DecisionGroupStatus, PlacementStatus};
use jiff::Timestamp;

use crate::brake::approval::REMOVALS_HELD;
use crate::capacity::index::NoCapacity;
use crate::decisions::layout::DesiredSlice;
use crate::filter::matches::ClusterMatches;
use crate::filter::taint;
use crate::run::full::PlacementInfo;
use crate::score::select::Selection;
use crate::spec::rules::{Misconfiguration, Rules};

const MISCONFIGURED: &str = "PlacementMisconfigured";
const SATISFIED: &str = "PlacementSatisfied";
const UNSCHEDULED: &str = "NotAllDecisionsScheduled";
const MESSAGE_LIMIT: usize = 1024;
const CAUSES_SHOWN: usize = 5;

/// Whether the Placement has what it asks for.
pub struct Satisfaction {
    met: bool,
    reason: &'static str,
    message: String,
    /// The message of the condition [`WAITING_FOR_CAPACITY`], if the Placement is to have it.
    capacity_wait: Option<String>,
}

impl Satisfaction {
    fn unmet(reason: &'static str, message: impl Into<String>) -> Self {
        Self { met: false, reason, message: message.into(), capacity_wait: None }
    }

    /// For a Placement that is not scheduled because of `obstacle`.
    pub fn obstructed(obstacle: &str) -> Self {
        Self::unmet(UNSCHEDULED, obstacle)
    }

    pub fn of(selection: &Selection, rules: &Rules, matches: &ClusterMatches) -> Self {
        let selected = selection.selected.count();
        let missing = rules.wanted.map_or(0, |wanted| wanted - selected);
        if !matches.has_binding {
            let message = "This namespace is bound to no existing ManagedClusterSet; create a ManagedClusterSetBinding";
            Self::unmet("NoManagedClusterSetBindings", message)
        } else if matches.sets.is_empty() {
            let sets = rules.cluster_sets.join(",");
            let message = format!("None of the ManagedClusterSets [{sets}] is bound to this namespace; bind one");
            Self::unmet("NoIntersection", message)
        } else if matches.available.count() == 0 {
            let message = format!("The ManagedClusterSets [{}] have no member", matches.sets.join(","));
            Self::unmet("AllManagedClusterSetsEmpty", message)
        } else if let Some(footprint) = rules.footprint.as_ref().filter(|_| selection.waits_for_capacity(rules)) {
            let waiting = format!("waiting for room for the Footprint {}", footprint.name);
            let unmet = if selected == 0 {
                let message =
                    format!("No ManagedCluster is selected; {waiting}: {}", causes(selection, rules, matches));
                Self::unmet("NoManagedClusterMatched", message)
            } else {
                let spread = by_spread(selection);
                let causes = tally(lacks(selection).chain(cel_errors(matches)));
                Self::unmet(
                    UNSCHEDULED,
                    format!("{missing} cluster decisions unscheduled{spread}; {waiting}: {causes}"),
                )
            };
            let clusters = tally(lacks(selection));
            let message = format!("Too few clusters have capacity for the Footprint {}: {clusters}", footprint.name);
            Self { capacity_wait: Some(message), ..unmet }
        } else if selected == 0 {
            let message = format!("No ManagedCluster is selected: {}", causes(selection, rules, matches));
            Self::unmet("NoManagedClusterMatched", message)
        } else if missing > 0 {
            Self::unmet(
                UNSCHEDULED,
                format!(
                    "{missing} cluster decisions unscheduled{}{}",
                    by_spread(selection),
                    left_out(selection, rules, matches)
                ),
            )
        } else {
            Self {
                met: true,
                reason: "AllDecisionsScheduled",
                message: format!("All cluster decisions scheduled{}", left_out(selection, rules, matches)),
                capacity_wait: None,
            }
        }
    }

    pub fn record(self, status: &mut PlacementStatus, observed_generation: Option<i64>, now: Timestamp) {
        let satisfied = condition::new(SATISFIED, self.met, self.reason, clip(&self.message, MESSAGE_LIMIT), now);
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

fn by_spread(selection: &Selection) -> String {
    match selection.candidates.count() - selection.selected.count() {
        0 => String::new(),
        held => format!(": {held} held back by spreadPolicy"),
    }
}

/// A failing expression is told of even when other clusters are selected, and so is a lack of room if all are wanted.
fn left_out(selection: &Selection, rules: &Rules, matches: &ClusterMatches) -> String {
    match tally(lacks(selection).filter(|_| rules.wanted.is_none()).chain(cel_errors(matches))) {
        causes if causes.is_empty() => causes,
        causes => format!("; left out: {causes}"),
    }
}

fn lacks(selection: &Selection) -> impl Iterator<Item = (usize, String)> {
    count(selection.no_capacity.values()).map(|(count, lack)| match lack {
        NoCapacity::NoSlot => (count, "with no slot".into()),
        NoCapacity::Held => (count, "with every slot held".into()),
        NoCapacity::NoReport => (count, "with no fresh answer".into()),
    })
}

fn cel_errors(matches: &ClusterMatches) -> impl Iterator<Item = (usize, String)> {
    let errors = count(matches.failures.values().map(|(_, error)| error));
    errors.map(|(count, error)| (count, format!("CEL error{}: {error}", if count == 1 { "" } else { "s" })))
}

pub fn count<T: Ord>(items: impl Iterator<Item = T>) -> impl Iterator<Item = (usize, T)> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_insert(0) += 1);
    counts.into_iter().map(|(item, count)| (count, item))
}

/// Counts the available clusters by why they are not selected.
fn causes(selection: &Selection, rules: &Rules, matches: &ClusterMatches) -> String {
    if rules.wanted == Some(0) {
        return "numberOfClusters is 0".into();
    }
    let tainted = count(selection.untolerated.values().map(|taint| taint::describe(taint)));
    let keyless = (selection.candidates.count(), "lacking a topologyKey".into());
    let unmatched =
        (matches.available.count() - matches.matched.count() - matches.failures.len(), "matching no predicate".into());
    tally(lacks(selection).chain(tainted).chain([unmatched, keyless]).chain(cel_errors(matches)))
}

/// The commonest cause comes first.
pub fn tally(causes: impl Iterator<Item = (usize, String)>) -> String {
    let mut causes: Vec<_> = causes.filter(|(count, _)| *count > 0).collect();
    causes.sort_by_key(|(count, _)| Reverse(*count));
    if causes.len() > CAUSES_SHOWN {
        let rest = causes.drain(CAUSES_SHOWN..).map(|(count, _)| count).sum();
        causes.push((rest, "for other causes".into()));
    }
    causes.iter().map(|(count, cause)| format!("{count} {cause}")).collect::<Vec<_>>().join(", ")
}

/// The status once `targets` are written. Conditions that others have added stay.
pub fn describe(
    placement: &PlacementInfo,
    targets: &[DesiredSlice],
    fault: Option<&Misconfiguration>,
    satisfaction: Satisfaction,
    now: Timestamp,
) -> PlacementStatus {
    let groups = targets.chunk_by(|a, b| a.group == b.group).filter_map(|slices| {
        let id = slices[0].group?;
        Some(DecisionGroupStatus {
            decision_group_index: id.index as i32,
            decision_group_name: id.name.to_string(),
            decisions: slices.iter().map(|slice| slice.name.to_string()).collect(),
            cluster_count: slices.iter().map(|slice| slice.clusters.len() as i32).sum(),
        })
    });
    let decision_groups: Vec<_> = groups.collect();
    let mut status = PlacementStatus {
        number_of_selected_clusters: decision_groups.iter().map(|group| group.cluster_count).sum(),
        decision_groups,
        conditions: placement.status.conditions.clone(),
        last_score_update_time: placement.status.last_score_update_time.clone(),
    };
    let (reason, message) = match fault {
        Some(fault) => ("Misconfigured", clip(&fault.to_string(), MESSAGE_LIMIT)),
        None => ("Succeedconfigured", "Placement configurations check pass".into()),
    };
    condition::set(&mut status.conditions, condition::new(MISCONFIGURED, fault.is_some(), reason, message, now));
    satisfaction.record(&mut status, placement.generation, now);
    status
}

/// Marks the scheduler's own conditions as being about this generation, so that `kubectl wait` passes over older ones.
pub fn observe(status: &mut PlacementStatus, generation: Option<i64>) {
    let own = status.conditions.iter_mut().filter(|it| [MISCONFIGURED, SATISFIED, REMOVALS_HELD].contains(&&*it.type_));
    own.for_each(|condition| condition.observed_generation = generation);
}
