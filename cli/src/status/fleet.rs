//! The fleet's summary as text.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::berth::{RolloutPhase, RolloutStatus, SourceReport, SourceState};
use berth_views::{
    cluster::{ClusterRow, ClusterState},
    count::by_frequency,
    findings::{FindingGroup, is_fault},
    fleet::FleetSummary,
    placement::{PlacementRow, PlacementState},
    policy::{PolicyRow, PolicyState},
    qualified_name,
};

use super::{
    footprints, moves, notes,
    text::{Limit, Section, bad_if, headline, or_dash, state_counts, titled},
};
use crate::output::Tone;

pub fn sections(fleet: &FleetSummary, hides_clusters: bool, limit: Limit) -> Vec<Section> {
    vec![
        moves::pauses(&fleet.pauses, limit),
        if hides_clusters { Section::new() } else { clusters(&fleet.clusters, limit) },
        notes::warnings(&fleet.warnings, limit),
        taints(&fleet.clusters, limit),
        agents(&fleet.clusters, limit),
        hosts(&fleet.clusters, limit),
        placements(&fleet.placements, limit),
        footprints::totals(&fleet.footprints, limit),
        footprints::by_cluster(&fleet.footprints, limit),
        policies(&fleet.policies, limit),
        rollouts(&fleet.policies, limit),
        moves::unfinished(&fleet.moves, limit),
        imports(&fleet.policies, limit),
        findings(&fleet.findings, limit),
        notes::reasons(fleet.findings.iter().filter_map(|group| group.example.as_ref()), limit),
    ]
}

/// Clusters in the same state share a row, so that an outage of a thousand does not hide the one that is failing.
fn clusters(clusters: &[ClusterRow], limit: Limit) -> Section {
    let states = state_counts(clusters.iter().map(|cluster| cluster.state));
    let mut lines = vec![headline("Clusters", clusters.len(), states)];
    let groups = clusters.chunk_by(|a, b| a.state == b.state && !limit.shows_all);
    let shown = groups.filter(|group| limit.shows_all || group[0].state != ClusterState::Available);
    lines.extend(limit.table(["STATE", "CLUSTERS", "WHY"], shown, |group| {
        let state = group[0].state;
        let messages = by_frequency(group.iter().map(|cluster| &cluster.message));
        let (message, count) = messages[0];
        let why = if messages.len() > 1 { format!("For {count}: {message}") } else { or_dash(message) };
        let names = limit.names(group.iter().map(|cluster| &cluster.name));
        (bad_if(state != ClusterState::Available), [format!("{state:?}"), names, why])
    }));
    lines
}

fn taints(clusters: &[ClusterRow], limit: Limit) -> Section {
    let tainted = Vec::from_iter(clusters.iter().filter(|cluster| !cluster.taints.is_empty()));
    let taints = by_frequency(tainted.iter().flat_map(|cluster| &cluster.taints));
    let table = limit.table(["TAINT", "CLUSTERS"], taints, |(taint, _)| {
        let with_taint = tainted.iter().filter(|cluster| cluster.taints.contains(taint));
        (Tone::Plain, [taint.clone(), limit.names(with_taint.map(|cluster| &cluster.name))])
    });
    titled(headline("Tainted clusters", tainted.len(), []), table)
}

/// Agents of one version that are too old for the same policies share a row.
fn agents(clusters: &[ClusterRow], limit: Limit) -> Section {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for cluster in clusters.iter().filter(|cluster| !cluster.agent_version.is_empty()) {
        let is_current = cluster.too_old_for.is_empty();
        groups.entry((is_current, &cluster.agent_version, &cluster.too_old_for)).or_default().push(&cluster.name);
    }
    let total = groups.values().map(Vec::len).sum();
    let table =
        limit.table(["VERSION", "CLUSTERS", "TOO OLD FOR"], groups, |((is_current, version, policies), mut names)| {
            names.sort();
            (bad_if(!is_current), [version.clone(), limit.names(names), limit.names(policies)])
        });
    titled(headline("Agents", total, []), table)
}

fn hosts(clusters: &[ClusterRow], limit: Limit) -> Section {
    let mut guests = BTreeMap::<_, BTreeSet<_>>::new();
    for cluster in clusters.iter().filter(|cluster| !cluster.host.is_empty()) {
        guests.entry(&cluster.host).or_default().insert(&cluster.name);
    }
    let total = guests.values().map(BTreeSet::len).sum();
    let table =
        limit.table(["HOST", "GUESTS"], guests, |(host, guests)| (Tone::Plain, [host.clone(), limit.names(guests)]));
    titled(headline("Hosted clusters", total, []), table)
}

/// The sources that are not simply imported.
fn imports(policies: &[PolicyRow], limit: Limit) -> Section {
    let sources = policies.iter().flat_map(|policy| &policy.imports.sources);
    let mut shown = Vec::from_iter(sources.clone().filter(|source| limit.shows_all || !source.reason.is_empty()));
    shown.sort_by_key(|source| source.state());
    let table = limit.table(["CLUSTER", "STATE", "REASON", "WHY"], shown, |source| {
        let cells = [source.cluster.clone(), source.state.clone(), or_dash(&source.reason), or_dash(&source.message)];
        (bad_if(source.state() != SourceState::Imported), cells)
    });
    titled(headline("Imports", sources.clone().count(), state_counts(sources.map(SourceReport::state))), table)
}

fn placements(placements: &[PlacementRow], limit: Limit) -> Section {
    let states = state_counts(placements.iter().map(|placement| placement.state));
    let mut lines = vec![headline("Placements", placements.len(), states)];
    let shown = placements.iter().filter(|placement| limit.shows_all || placement.state != PlacementState::Satisfied);
    lines.extend(limit.table(["PLACEMENT", "STATE", "SELECTED", "WHY"], shown, |placement| {
        let PlacementRow { namespace, name, state, message, selected, wanted, .. } = placement;
        let selected = match wanted {
            Some(wanted) => format!("{selected} of {wanted}"),
            None => selected.to_string(),
        };
        let cells = [qualified_name(namespace, name), format!("{state:?}"), selected, or_dash(message)];
        (bad_if(*state != PlacementState::Satisfied), cells)
    }));
    if let Some(held) = placements.iter().find(|placement| placement.state == PlacementState::RemovalsHeld) {
        let advice = format!("To review held removals: berth approve {} -n {}", held.name, held.namespace);
        lines.push(Tone::Faint.paint(&advice));
    }
    lines
}

fn policies(policies: &[PolicyRow], limit: Limit) -> Section {
    let header = ["POLICY", "KIND", "MODE", "STATE", "COMPLIANT", "FAILING", "UNKNOWN", "WHY"];
    let table = limit.table(header, policies, |policy| {
        let why = match policy.clusters.first() {
            Some(first) if policy.state == PolicyState::NonCompliant => format!("{}: {}", first.name, first.message),
            _ => or_dash(&policy.message),
        };
        let cells = [
            qualified_name(&policy.namespace, &policy.name),
            policy.kind.clone(),
            policy.mode.clone(),
            format!("{:?}", policy.state),
            format!("{} of {}", policy.compliant, policy.selected),
            policy.non_compliant.to_string(),
            policy.unknown.to_string(),
            why,
        ];
        (bad_if(policy.state != PolicyState::Compliant), cells)
    });
    let states = state_counts(policies.iter().map(|policy| policy.state));
    titled(headline("Policies", policies.len(), states), table)
}

fn rollouts(policies: &[PolicyRow], limit: Limit) -> Section {
    let rollouts = policies.iter().filter_map(|policy| Some((policy, policy.rollout.as_ref()?)));
    let shown =
        Vec::from_iter(rollouts.filter(|(_, rollout)| limit.shows_all || rollout.phase != RolloutPhase::Complete));
    let header = ["POLICY", "KIND", "PHASE", "GENERATION", "GROUP", "UPDATED", "FAILED", "WHY"];
    let table = limit.table(header, &shown, |(policy, rollout)| rollout_row(policy, rollout));
    titled(headline("Rollouts", shown.len(), []), table)
}

fn rollout_row(policy: &PolicyRow, rollout: &RolloutStatus) -> (Tone, [String; 8]) {
    let generation = match rollout.released_generation {
        Some(released) if released != rollout.generation => format!("{released} → {}", rollout.generation),
        _ => rollout.generation.to_string(),
    };
    let rolled_out = policy.conditions.iter().find(|condition| condition.type_ == "RolledOut");
    let why = match rollout.failures.first() {
        Some(failure) if policy.is_halted() => format!("{}: {}", failure.name, failure.message),
        _ => or_dash(rolled_out.map_or("", |condition| &condition.message)),
    };
    let cells = [
        qualified_name(&policy.namespace, &policy.name),
        policy.kind.clone(),
        format!("{:?}", rollout.phase),
        generation,
        rollout.group.map_or("-".into(), |group| group.to_string()),
        format!("{} of {}", rollout.updated, policy.selected),
        rollout.failed.to_string(),
        why,
    ];
    (bad_if(policy.is_halted()), cells)
}

fn findings(groups: &[FindingGroup], limit: Limit) -> Section {
    let table = limit.table(["FINDING", "COUNT", "POLICY", "COMMONEST REASON", "CLUSTERS"], groups, |group| {
        let reason = or_dash(group.example.as_ref().map_or("", |example| &example.reason));
        let clusters = group.clusters.iter().map(|cluster| format!("{} ({})", cluster.name, cluster.count));
        let cells = [group.type_.clone(), group.count.to_string(), group.policy.clone(), reason, limit.names(clusters)];
        (bad_if(is_fault(&group.type_)), cells)
    });
    let total = groups.iter().map(|group| group.count as usize).sum();
    titled(headline("Findings", total, []), table)
}
