//! The whole fleet: clusters, Placements, policies and findings, each worst first.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    NamespaceFilter,
    cluster::{ClusterRow, ClusterState},
    findings::{self, FindingGroup, is_fault},
    footprint::{self, FootprintRow},
    hub::HubSnapshot,
    pause::PauseRow,
    placement::{PlacementRow, PlacementState},
    policy::{PolicyRow, PolicyState},
    progress::{self, Progress},
    warnings::{self, Warning},
};

#[derive(Serialize)]
pub struct FleetSummary {
    /// Whether nothing needs attention.
    pub healthy: bool,
    pub pauses: Vec<PauseRow>,
    pub clusters: Vec<ClusterRow>,
    pub warnings: Vec<Warning>,
    pub placements: Vec<PlacementRow>,
    pub footprints: Vec<FootprintRow>,
    pub policies: Vec<PolicyRow>,
    pub moves: Vec<Progress>,
    pub findings: Vec<FindingGroup>,
}

impl FleetSummary {
    /// `hub_silence` is the warning to give if the hub has stopped writing.
    pub fn new(hub: &HubSnapshot, namespaces: NamespaceFilter, hub_silence: Option<&str>, now: Timestamp) -> Self {
        let mut clusters = Vec::from_iter(hub.clusters.values().map(hub.with_agent()));
        clusters.sort_by_key(|cluster| cluster.state);

        let placements = hub.placements.values().filter(|placement| namespaces.includes(&placement.namespace));
        let mut placements = Vec::from_iter(placements.cloned());
        placements.sort_by_key(|placement| placement.state);

        let policies = hub.policies.values().filter(|policy| namespaces.includes(&policy.namespace));
        let mut policies = Vec::from_iter(policies.cloned());
        policies.sort_by_key(|policy| (!policy.is_halted(), policy.state, Reverse(policy.non_compliant)));

        let reports = hub.reports.iter();
        let reports = reports.flat_map(|(cluster, report)| report.policies.iter().map(move |policy| (cluster, policy)));
        let findings = findings::group(reports.filter(|(_, report)| namespaces.includes(&report.namespace)));
        let footprints = footprint::rows(hub, namespaces, now);
        let warnings = warnings::collect(hub, namespaces, hub_silence);

        let pauses = hub.pauses_for(namespaces, now);
        let moves = progress::of_fleet(hub, hub.clusters.values(), namespaces, now);
        let healthy = pauses.is_empty()
            && clusters.iter().all(|cluster| cluster.state == ClusterState::Available)
            && !warnings.iter().any(Warning::is_fault)
            && placements.iter().all(|placement| placement.state == PlacementState::Satisfied)
            && policies.iter().all(|policy| policy.state == PolicyState::Compliant && !policy.is_halted())
            && footprints.iter().all(|footprint| footprint.problem.is_none())
            && !findings.iter().any(|group| is_fault(&group.type_));
        Self { healthy, pauses, clusters, warnings, placements, footprints, policies, moves, findings }
    }
}
