//! One cluster as text: its conditions, taints, Placements, policies, and findings by node.

use berth_crds::berth::Finding;
use berth_views::{
    cluster::{ClusterRow, ClusterState},
    cluster_detail::{ClusterDetail, ClusterPolicy},
    findings::{Severity, is_fault},
    observation::Note,
    policy::PolicyState,
    qualified_name,
};

use super::{
    footprints, moves, notes,
    text::{Limit, Section, bad_if, headline, or_dash},
};
use crate::output::Tone;

const MAP_ADVICE: &str =
    "The hub cannot read this cluster's pods. For the full map: berth status --nodes --context CONTEXT";

pub fn sections(detail: &ClusterDetail, limit: Limit) -> Vec<Section> {
    let mut listed = Vec::from_iter(detail.policies.iter().flat_map(|policy| &policy.report.findings));
    listed.sort_by_cached_key(|finding| (Severity::of(&finding.type_), node_of(finding)));
    vec![
        moves::pauses(&detail.pauses, limit),
        overview(detail, limit),
        conditions(&detail.cluster, limit),
        notes::warnings(&detail.warnings, limit),
        footprints::by_cluster(&detail.footprints, limit),
        policies(&detail.policies, limit),
        policy_notes(&detail.policies, limit),
        moves::unfinished(&detail.moves, limit),
        findings(detail, &listed, limit),
        notes::reasons(listed, limit),
        vec![Tone::Faint.paint(MAP_ADVICE)],
    ]
}

fn overview(detail: &ClusterDetail, limit: Limit) -> Section {
    let ClusterRow { name, state, message, set, kubernetes, host, taints, .. } = &detail.cluster;
    let fields = [
        ("Set:", or_dash(set)),
        ("Kubernetes:", or_dash(kubernetes)),
        ("Agent:", or_dash(&detail.agent_version)),
        ("Taints:", limit.names(taints)),
        ("Placements:", limit.names(&detail.placements)),
    ];
    let mut lines = vec![Tone::Bold.paint(format!("Cluster {name} is {state:?}. {message}").trim_end())];
    let hosting = [("Hosted by:", or_dash(host)), ("Guests:", limit.names(&detail.guests))];
    let fields = fields.into_iter().chain(hosting.into_iter().filter(|(_, value)| value != "-"));
    lines.extend(fields.map(|(label, value)| Tone::Plain.paint(&format!("{label:13}{value}"))));
    lines
}

fn conditions(cluster: &ClusterRow, limit: Limit) -> Section {
    limit.table(["CONDITION", "STATUS", "MESSAGE"], &cluster.conditions, |condition| {
        let cells = [or_dash(&condition.type_), or_dash(&condition.status), or_dash(&condition.message)];
        (bad_if(condition.status != "True"), cells)
    })
}

fn policies(policies: &[ClusterPolicy], limit: Limit) -> Section {
    let header = ["POLICY", "KIND", "MODE", "STATE", "CHECKED", "MOVING", "FINDINGS"];
    limit.table(header, policies, |ClusterPolicy { state, report, .. }| {
        let mut counts = Vec::from_iter(&report.counts);
        counts.sort_by_cached_key(|(type_, _)| Severity::of(type_));
        let counts = counts.into_iter().map(|(type_, count)| format!("{count} {type_}"));
        let cells = [
            qualified_name(&report.namespace, &report.name),
            report.kind.clone(),
            or_dash(&report.mode),
            format!("{state:?}"),
            report.checked.to_string(),
            report.moving.to_string(),
            if report.error.is_empty() { limit.names(counts) } else { report.error.clone() },
        ];
        (bad_if(*state != PolicyState::Compliant), cells)
    })
}

fn policy_notes(policies: &[ClusterPolicy], limit: Limit) -> Section {
    limit.notes(policies.iter().filter_map(|ClusterPolicy { note, report, .. }| {
        let Note { reason, message } = note.as_ref()?;
        let policy = qualified_name(&report.namespace, &report.name);
        Some((format!("{reason}, for {policy}: {message}"), String::new()))
    }))
}

/// A report counts all findings, but lists only the first ones.
fn findings(detail: &ClusterDetail, listed: &[&Finding], limit: Limit) -> Section {
    let counts = detail.policies.iter().flat_map(|policy| policy.report.counts.values());
    let total: usize = counts.map(|count| *count as usize).sum();
    let mut caveats = Vec::new();
    if listed.len() < total {
        caveats.push(format!("the report lists {}", listed.len()));
    }
    if detail.cluster.state != ClusterState::Available {
        caveats.push("as last reported".into());
    }
    let mut lines = Section::new();
    if total > 0 {
        lines.push(headline("Findings", total, caveats));
    }
    lines.extend(limit.table(["NODE", "FINDING", "OBJECT", "REASON"], listed, |finding| {
        let object = format!("{} {}", finding.kind, qualified_name(&finding.namespace, &finding.name));
        let cells = [or_dash(node_of(finding)), finding.type_.clone(), object, finding.reason.clone()];
        (bad_if(is_fault(&finding.type_)), cells)
    }));
    lines
}

fn node_of(finding: &Finding) -> &str {
    if finding.kind == "Node" { &finding.name } else { &finding.node }
}
