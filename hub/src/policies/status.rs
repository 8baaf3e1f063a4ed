//! Sums up the clusters' reports into one policy's status.
//!
//! Only a report on this very generation, over a stream that is open now, counts as an answer.

use std::time::Instant;

use berth_crds::{
    berth::{PlacementName, PolicyReport, PolicyStatus, RolloutStatus, Shortfall},
    condition::{self, Condition, Status},
};
use jiff::Timestamp;

use super::{LISTED, progress};
use crate::fleet::{Index, Policy, Refusal, Report};

/// The clusters that get a Placement's policies, by name, each with its live report. Its policies share one.
pub type Audience<'a> = Vec<(&'a String, Option<&'a Report>)>;

pub fn audience<'a>(index: &'a Index, placement: &PlacementName, now: Instant) -> Audience<'a> {
    index.served(placement).into_iter().map(|name| (name, index.live_report(name, now))).collect()
}

pub fn answer<'a>(live: Option<&'a Report>, policy: &Policy) -> Result<&'a PolicyReport, &'static str> {
    let report = live.ok_or("the agent is not connected")?;
    if !report.link.failure.is_empty() {
        return Err("the cluster's API server is failing");
    }
    let this = |entry: &&PolicyReport| entry.generation == policy.generation && entry.uid == policy.uid;
    report.policies.iter().find(this).ok_or("the agent has not confirmed this generation yet")
}

pub fn describe(report: &PolicyReport) -> String {
    let counts = report.counts.iter().filter(|(_, count)| **count > 0).map(|(kind, count)| format!("{count} {kind}"));
    let moves = [(report.moving, "moving"), (report.failed_moves, "failed to move")];
    let moves = moves.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    let error = Some(report.error.clone()).filter(|error| !error.is_empty());
    error.into_iter().chain(counts).chain(moves).collect::<Vec<_>>().join(", ")
}

pub fn sum_up(
    index: &Index,
    policy: &Policy,
    rollout: Option<RolloutStatus>,
    audience: &Audience,
    date: Timestamp,
) -> PolicyStatus {
    let mut status = PolicyStatus { observed_generation: policy.generation, rollout, ..PolicyStatus::default() };
    let mut refusal = policy.refusal();
    let served = if refusal.is_none() { &audience[..] } else { &[] };
    let mut unknown = Vec::new();
    for &(name, live) in served {
        let shortfall = |state: &str, message| Shortfall { name: name.clone(), state: state.into(), message };
        match answer(live, policy) {
            Ok(report) if report.compliant => status.compliant += 1,
            Ok(report) => {
                status.non_compliant += 1;
                status
                    .clusters
                    .extend((status.clusters.len() < LISTED).then(|| shortfall("NonCompliant", describe(report))));
            }
            Err(why) => {
                status.unknown += 1;
                unknown.extend((unknown.len() < LISTED).then(|| shortfall("Unknown", why.into())));
            }
        }
    }
    status.selected = served.len() as u32;
    status.clusters.extend(unknown);
    status.clusters.truncate(LISTED);
    if served.is_empty() && !index.placements.contains(&policy.placement) {
        let name = &policy.placement.name;
        let message =
            format!("spec.placementRef.name: this namespace has no Placement {name:?}; create it, or correct the name");
        refusal.get_or_insert(Refusal { reason: "PlacementNotFound", message });
    }
    let mut conditions = policy.status.conditions.clone();
    for (kind, (state, reason, message)) in
        ["Accepted", "RolledOut", "Compliant"].into_iter().zip(verdicts(&status, refusal))
    {
        let new = condition::new(kind, state, reason, message, date);
        condition::set(&mut conditions, Condition { observed_generation: Some(policy.generation), ..new });
    }
    PolicyStatus { conditions, ..status }
}

/// The status, reason and message of Accepted, RolledOut and Compliant.
fn verdicts(status: &PolicyStatus, refusal: Option<Refusal>) -> [(Status, &'static str, String); 3] {
    if let Some(Refusal { reason, message }) = refusal {
        let held =
            (Status::False, "NotAccepted", "This generation is not served; see the condition Accepted".to_owned());
        return [(Status::False, reason, message), held.clone(), held];
    }
    let accepted = (Status::True, "Accepted", "The policy is valid and served".into());
    let &PolicyStatus { selected, compliant, non_compliant, unknown, .. } = status;
    let staged = status.rollout.as_ref().and_then(|it| progress::verdict(it, status.observed_generation, selected));
    let staged = staged.map(|(reason, message)| (Status::False, reason, message));
    if selected == 0 {
        let none = (Status::False, "NoClusters", "The Placement selects no cluster; its conditions say why".to_owned());
        return [accepted, staged.filter(|(_, reason, _)| *reason == "Halted").unwrap_or_else(|| none.clone()), none];
    }
    let confirmed = format!("{} of {selected} clusters have confirmed this generation", selected - unknown);
    let comply = format!("{compliant} of {selected} clusters comply");
    let rolled_out = ((unknown == 0).into(), if unknown == 0 { "RolledOut" } else { "Waiting" }, confirmed);
    let compliant = match (non_compliant, unknown) {
        (0, 0) => (Status::True, "Compliant", comply),
        (0, _) => (Status::Unknown, "Waiting", format!("{comply}, and {unknown} have not answered")),
        _ => (Status::False, "NonCompliant", format!("{comply}; see status.clusters and their ClusterReports")),
    };
    [accepted, staged.unwrap_or(rolled_out), compliant]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fleet::fixtures::{apply, decide, fleet, policy_key};

    #[test]
    fn compliant_needs_a_live_answer_on_this_generation_from_every_selected_cluster() {
        // Each cluster's replica, the generation that it reports, and whether it complies.
        let good = ("own", 2, true);
        let cases: [(&[_], _, _); 6] = [
            (&[], "False False False", ""),
            (&[good, good], "True True True", ""),
            (&[good, ("own", 1, true)], "True False Unknown", "b: the agent has not confirmed this generation yet"),
            (&[good, ("dead", 2, true)], "True False Unknown", "b: the agent is not connected"),
            (&[good, ("own", 2, false)], "True True False", "b: 3 Misplaced"),
            (
                &[("dead", 2, true), ("own", 2, false)],
                "True False False",
                "b: 3 Misplaced; a: the agent is not connected",
            ),
        ];
        for (answers, conditions, shortfalls) in cases {
            let now = Instant::now();
            let mut index = fleet(now);
            let _ = decide(&mut index, "prod-1", 0, &["x", "a", "b"][..=answers.len()]);
            let _ = apply(&mut index, "p", 2, json!(["shop"]), "team");
            for (name, (replica, generation, compliant)) in ["a", "b"].into_iter().zip(answers) {
                let policy =
                    json!({"uid": "p", "generation": generation, "compliant": compliant, "counts": {"Misplaced": 3}});
                let report =
                    json!({"metadata": {}, "link": {"connected": true, "replica": replica}, "policies": [policy]});
                let _ = index.put_report(name.into(), serde_json::from_value(report).ok());
            }

            let policy = &index.policies[&policy_key("p")];
            let status = sum_up(&index, policy, None, &audience(&index, &policy.placement, now), Timestamp::UNIX_EPOCH);

            assert_eq!(status.conditions.iter().map(|it| &*it.status).collect::<Vec<_>>().join(" "), conditions);
            let listed: Vec<_> = status.clusters.iter().map(|it| format!("{}: {}", it.name, it.message)).collect();
            assert_eq!(listed.join("; "), shortfalls);
            assert_eq!(status.selected as usize, answers.len());
            assert_eq!(status.compliant + status.non_compliant + status.unknown, status.selected);
        }
    }
}
