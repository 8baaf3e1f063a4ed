//! What one cluster reports about the current generation of one policy.
//!
//! Only a report on this very generation, over a stream that is open now, counts as an answer.

use berth_crds::berth::{AgentTooOld, PolicyReport};
use berth_proto::MAX_POLICIES;

use crate::fleet::{Policy, Report, Suspension, Withheld};

#[derive(Clone, Copy)]
pub enum Answer<'a> {
    Reported(&'a PolicyReport),
    /// The agent is never sent this generation, whatever it reports.
    TooOld(AgentTooOld),
    /// The cluster has too many older policies, so it is not sent this one's spec.
    PastLimit,
    /// Says why there is no answer.
    Missing(&'static str),
}

impl<'a> Answer<'a> {
    /// `live` is the cluster's report, if its stream is open.
    pub fn of(cluster: &str, live: Option<&'a Report>, policy: &Policy, withheld_specs: &Withheld) -> Self {
        let Some(report) = live else {
            return Self::Missing("the agent is not connected");
        };
        if withheld_specs.past_limit.get(cluster).is_some_and(|uids| uids.contains(&policy.uid)) {
            return Self::PastLimit;
        }
        let needs = policy.accepted().map(|version| version.needs).unwrap_or_default();
        if let Err(too_old) = report.capabilities.check(needs) {
            return Self::TooOld(too_old);
        }
        if !report.link.failure.is_empty() {
            return Self::Missing("the cluster's API server is failing");
        }
        match report.policies.iter().find(|entry| entry.generation == policy.generation && entry.uid == policy.uid) {
            Some(entry) => Self::Reported(entry),
            None => Self::Missing("the agent has not confirmed this generation yet"),
        }
    }

    /// Why the cluster is not compliant, in words.
    pub fn describe(self, suspension: Option<&Suspension>) -> String {
        match (self, suspension) {
            (Self::TooOld(too_old), _) => too_old.to_string(),
            (Self::PastLimit, _) => format!(
                "the cluster has {MAX_POLICIES} older policies, which is the limit, so this spec is not sent; an \
                 agent that has an earlier one only steers by it; delete or merge policies"
            ),
            (Self::Reported(report), None) => describe_report(report),
            (Self::Reported(report), Some(suspension)) => format!("{}; {suspension}", describe_report(report)),
            (Self::Missing(why), None) => why.into(),
            (Self::Missing(_), Some(suspension)) => suspension.to_string(),
        }
    }
}

/// Why this policy's spec is withheld from a cluster on account of another policy, if it is.
pub fn suspension_of<'a>(withheld_specs: &'a Withheld, cluster: &str, policy: &Policy) -> Option<&'a Suspension> {
    let suspension = withheld_specs.by_cluster.get(cluster)?;
    let evicts = policy.accepted().is_some_and(|version| version.terms.is_some());
    (evicts && suspension.uid != policy.uid).then_some(suspension)
}

fn describe_report(report: &PolicyReport) -> String {
    let counts = report.counts.iter().filter(|(_, count)| **count > 0).map(|(kind, count)| format!("{count} {kind}"));
    let moves = [(report.moving, "moving"), (report.failed_moves, "failed to move")];
    let moves = moves.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    let error = Some(report.error.clone()).filter(|error| !error.is_empty());
    error.into_iter().chain(counts).chain(moves).collect::<Vec<_>>().join(", ")
}
