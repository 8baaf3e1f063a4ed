//! What needs attention, and is neither a cluster's state nor an exception to a policy.

use berth_crds::berth::PolicyReport;
use berth_views::{fleet::FleetSummary, placement::PlacementState};
use serde::Serialize;

use crate::widgets::State;

#[derive(Serialize)]
pub(super) struct Problem {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub state: String,
    pub message: String,
}

/// `orphans` are the reports on policies that are gone, each with its cluster.
pub(super) fn problems(fleet: &FleetSummary, orphans: &[(&str, &PolicyReport)]) -> Vec<Problem> {
    let problem = |kind: &str, namespace: &str, name: &str, state: &str, message: &str| Problem {
        kind: kind.into(),
        namespace: namespace.into(),
        name: name.into(),
        state: state.into(),
        message: message.into(),
    };
    let mut problems = Vec::new();
    for policy in fleet.policies.iter().filter(|policy| policy.is_halted()) {
        let failures = policy.rollout.iter().flat_map(|rollout| &rollout.failures);
        let failures = Vec::from_iter(failures.map(|failure| format!("{} ({})", failure.name, failure.message)));
        let message = format!("Its rollout has failed in {}", failures.join(", "));
        problems.push(problem(&policy.kind, &policy.namespace, &policy.name, "Halted", &message));
    }
    for row in fleet.placements.iter().filter(|row| row.state != PlacementState::Satisfied) {
        problems.push(problem("Placement", &row.namespace, &row.name, &row.state.name(), &row.message));
    }
    for row in &fleet.footprints {
        problems.extend(row.problem.iter().map(|why| problem("Footprint", &row.namespace, &row.name, "Invalid", why)));
    }
    for (cluster, report) in orphans {
        let counts = Vec::from_iter(report.counts.iter().map(|(type_, count)| format!("{count} {type_}")));
        let message = format!("{cluster} still reports on it: {}", counts.join(", "));
        problems.push(problem(&report.kind, &report.namespace, &report.name, "Deleted", &message));
    }
    problems
}
