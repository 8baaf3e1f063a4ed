//! Sums up the clusters' answers into one policy's status.

use std::time::Instant;

use berth_crds::{
    berth::{AgentTooOld, EVICTIONS_SUSPENDED, MATCHED, PlacementName, PolicyStatus, RolloutStatus, Shortfall},
    condition::{self, Condition, Status},
};
use jiff::Timestamp;

use super::{
    answer::{Answer, suspension_of},
    matched::Matches,
    missing::Unhealthy,
    names::{LISTED, Names},
    progress,
    sources::Sources,
};
use crate::fleet::{Index, NotAccepted, Policy, Report, Suspension, Withheld};

/// The reason for a policy that a cluster does not get, because it has too many older ones.
const TOO_MANY_POLICIES: &str = "TooManyPolicies";

/// The clusters that should have a Placement's policies, by name. Its policies share one.
pub struct SelectedClusters<'a> {
    /// Those that get them, each with its live report.
    pub served: Vec<(&'a String, Option<&'a Report>)>,
    /// Those that have left the decisions only for their health.
    pub missing: Vec<&'a str>,
    /// Whether the Placement says that it selects none. A new one has no decisions either.
    pub is_known_empty: bool,
}

/// The status, reason and message of a condition.
type ConditionValue = (Status, &'static str, String);

impl<'a> SelectedClusters<'a> {
    pub fn of(
        index: &'a Index,
        unhealthy: &Unhealthy<'a>,
        placement: &PlacementName,
        now: Instant,
        date: Timestamp,
    ) -> Self {
        let served =
            Vec::from_iter(index.served(placement).into_iter().map(|name| (name, index.live_report(name, now))));
        let missing = unhealthy.missing_from(index, placement, served.len(), date);
        Self { served, missing, is_known_empty: index.selects_none(placement) }
    }
}

/// The clusters of one policy, by how they stand.
#[derive(Default)]
struct Tally<'a> {
    compliant: u32,
    too_old: Shortfalls<'a>,
    past_limit: Shortfalls<'a>,
    failing: Shortfalls<'a>,
    unknown: Shortfalls<'a>,
    /// How many of the unknown ones are not sent the policy, because they have left the decisions.
    missing: u32,
    /// Those from which the spec is withheld on account of another policy. They are also counted above.
    suspended: Names<'a>,
    matches: Matches<'a>,
    /// Only a ClusterImport has them.
    sources: Option<Sources<'a>>,
}

/// Clusters that are not compliant in the same way. All are counted, and the first are listed.
#[derive(Default)]
struct Shortfalls<'a> {
    names: Names<'a>,
    listed: Vec<Shortfall>,
}

impl<'a> Tally<'a> {
    fn add(&mut self, cluster: &'a str, answer: Answer<'a>, suspension: Option<&Suspension>) {
        let mut reason = "";
        if matches!(answer, Answer::TooOld(_)) {
            reason = AgentTooOld::REASON;
        } else if matches!(answer, Answer::PastLimit) {
            reason = TOO_MANY_POLICIES;
        } else if suspension.is_some() {
            reason = EVICTIONS_SUSPENDED;
            self.suspended.push(cluster);
        }
        if let Answer::Reported(report) = answer {
            self.matches.add(cluster, report);
            self.sources.iter_mut().for_each(|sources| sources.add(cluster, report));
        }
        let (shortfalls, state) = match answer {
            // A suspension does not change this: the agent already has this generation, and has nothing to move.
            Answer::Reported(report) if report.compliant => {
                self.compliant += 1;
                return;
            }
            Answer::Reported(_) => (&mut self.failing, "NonCompliant"),
            Answer::TooOld(_) => (&mut self.too_old, "NonCompliant"),
            Answer::PastLimit => (&mut self.past_limit, "NonCompliant"),
            Answer::Missing(_) => (&mut self.unknown, "Unknown"),
        };
        shortfalls.names.push(cluster);
        if shortfalls.listed.len() < LISTED {
            let (name, message) = (cluster.to_owned(), answer.describe(suspension));
            shortfalls.listed.push(Shortfall { name, state: state.into(), reason: reason.into(), message });
        }
    }
}

pub fn sum_up(
    policy: &Policy,
    rollout: Option<RolloutStatus>,
    selected: &SelectedClusters,
    withheld_specs: &Withheld,
    date: Timestamp,
) -> PolicyStatus {
    let refusal = policy.not_accepted();
    let (served, missing) =
        if refusal.is_none() { (&selected.served[..], &selected.missing[..]) } else { (&[][..], &[][..]) };
    let mut tally =
        Tally { missing: missing.len() as u32, sources: policy.is_import.then(Sources::default), ..Tally::default() };
    for &(name, live) in served {
        tally.add(name, Answer::of(name, live, policy, withheld_specs), suspension_of(withheld_specs, name, policy));
    }
    for name in missing {
        let why = "it has left the Placement's decisions only because it is unreachable or unavailable";
        tally.add(name, Answer::Missing(why), None);
    }
    let imports = tally.sources.take().map(Sources::status).unwrap_or_default();
    // The clusters that do not get the spec come first, because no ClusterReport has a finding that points to them.
    let listed =
        [&tally.too_old, &tally.past_limit, &tally.failing, &tally.unknown].into_iter().flat_map(|group| &group.listed);
    let mut status = PolicyStatus {
        observed_generation: policy.generation,
        placement: policy
            .accepted()
            .filter(|_| !policy.is_staged())
            .map_or(&policy.status.placement, |version| &version.placement)
            .clone(),
        selected: (served.len() + missing.len()) as u32,
        compliant: tally.compliant,
        non_compliant: tally.too_old.names.count() + tally.past_limit.names.count() + tally.failing.names.count(),
        unknown: tally.unknown.names.count(),
        clusters: listed.take(LISTED).cloned().collect(),
        rollout,
        conditions: policy.status.conditions.clone(),
        imports,
    };
    let verdicts = verdicts(&status, &tally, refusal);
    let summary = for_gitops(&verdicts, selected.is_known_empty);
    let kinds = ["Accepted", "RolledOut", "Compliant", MATCHED, "Ready", "Stalled"];
    for (kind, (state, reason, message)) in kinds.into_iter().zip(verdicts.into_iter().chain(summary)) {
        let new = condition::new(kind, state, reason, message, date);
        condition::set(&mut status.conditions, Condition { observed_generation: Some(policy.generation), ..new });
    }
    status
}

/// Ready and Stalled, as kstatus reads them. Findings play no part, since an Audit policy is there to have some.
fn for_gitops([accepted, rolled_out, compliant, _]: &[ConditionValue; 4], is_known_empty: bool) -> [ConditionValue; 2] {
    let (state, reason, message) = if accepted.0 == Status::True { rolled_out } else { accepted };
    // Compliant has another reason if clusters are missing only for their health.
    let is_ready = *state == Status::True || (is_known_empty && [*reason, compliant.1] == ["NoClusters"; 2]);
    // A Placement may be applied a moment after its policy.
    let is_stalled = *reason == "Halted" || accepted.0 != Status::True && *reason != "PlacementNotFound";
    [is_ready, is_stalled].map(|holds| (holds.into(), *reason, message.clone()))
}

/// Accepted, RolledOut, Compliant and Matched.
fn verdicts(status: &PolicyStatus, tally: &Tally, refusal: Option<NotAccepted>) -> [ConditionValue; 4] {
    if let Some(NotAccepted { reason, message }) = refusal {
        let not_served =
            |state| (state, "NotAccepted", "This generation is not served; see the condition Accepted".into());
        let refused = (Status::False, reason, message);
        return [refused, not_served(Status::False), not_served(Status::False), not_served(Status::Unknown)];
    }
    let accepted = (Status::True, "Accepted", "The policy is valid and served".into());
    // A rollout waits only for the clusters that are sent the policy.
    let served = status.selected - tally.missing;
    let staged =
        status.rollout.as_ref().and_then(|rollout| progress::verdict(rollout, status.observed_generation, served));
    let staged = staged.map(|(reason, message)| (Status::False, reason, message));
    if served == 0 {
        let none = |state| (state, "NoClusters", "The Placement selects no cluster; its conditions say why".into());
        let halted = staged.filter(|(_, reason, _)| *reason == "Halted");
        let compliant = if tally.missing > 0 { compliant(status, tally) } else { none(Status::False) };
        return [accepted, halted.unwrap_or_else(|| none(Status::False)), compliant, none(Status::Unknown)];
    }
    let rolled_out = staged.unwrap_or_else(|| rolled_out(status, tally));
    [accepted, rolled_out, compliant(status, tally), tally.matches.verdict(status.selected)]
}

fn rolled_out(status: &PolicyStatus, tally: &Tally) -> ConditionValue {
    let (selected, too_old) = (status.selected - tally.missing, &tally.too_old.names);
    let past_limit = &tally.past_limit.names;
    let confirmed = status.selected - status.unknown - too_old.count() - past_limit.count();
    let message = format!("{confirmed} of {selected} clusters have confirmed this generation");
    if too_old.count() > 0 {
        let message = format!("{message}; the agent is too old for it in {too_old}; see status.clusters");
        (Status::False, AgentTooOld::REASON, message)
    } else if past_limit.count() > 0 {
        let message = format!("{message}; there are too many older policies in {past_limit}; see status.clusters");
        (Status::False, TOO_MANY_POLICIES, message)
    } else if status.unknown > tally.missing {
        (Status::False, "Waiting", message)
    } else {
        (Status::True, "RolledOut", message)
    }
}

fn compliant(status: &PolicyStatus, tally: &Tally) -> ConditionValue {
    let &PolicyStatus { selected, compliant, non_compliant, unknown, .. } = status;
    let comply = format!("{compliant} of {selected} clusters comply");
    let (state, reason, mut message) = match (non_compliant, unknown) {
        (0, 0) => (Status::True, "Compliant", comply),
        (0, _) => (Status::Unknown, "Waiting", format!("{comply}, and {unknown} have not answered")),
        _ => (Status::False, "NonCompliant", format!("{comply}; see status.clusters and their ClusterReports")),
    };
    if tally.suspended.count() > 0 {
        let clusters = &tally.suspended;
        message += &format!(". The spec is withheld from {clusters} to stop evictions on account of another policy");
    }
    (state, reason, message)
}

#[cfg(test)]
mod tests;
