//! One cluster as its hub knows it: its Placements, its slots, and the state of each policy in it.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use berth_crds::berth::PolicyReport;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    NamespaceFilter,
    cluster::{ClusterRow, ClusterState},
    footprint::{self, FootprintRow},
    hub::HubSnapshot,
    observation::{Note, Observation, live_report},
    pause::PauseRow,
    placement::selections,
    policy::{PolicyRow, PolicyState},
    progress::{self, Progress},
    qualified_name,
    warnings::{self, Warning},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterDetail {
    /// Whether nothing needs attention.
    pub healthy: bool,
    pub pauses: Vec<PauseRow>,
    pub cluster: ClusterRow,
    pub agent_version: String,
    /// The clusters that it hosts.
    pub guests: Vec<String>,
    pub warnings: Vec<Warning>,
    /// The Placements that select the cluster, as `namespace/name`.
    pub placements: BTreeSet<String>,
    pub footprints: Vec<FootprintRow>,
    /// Worst first.
    pub policies: Vec<ClusterPolicy>,
    pub moves: Vec<Progress>,
}

/// A policy that the cluster reports on, or should.
#[derive(Serialize)]
pub struct ClusterPolicy {
    pub state: PolicyState,
    #[serde(flatten)]
    pub note: Option<Note>,
    #[serde(flatten)]
    pub report: PolicyReport,
}

impl ClusterDetail {
    /// `None` if the hub has no such cluster. `hub_silence` is the warning to give if the hub has stopped writing.
    pub fn new(
        hub: &HubSnapshot,
        name: &str,
        namespaces: NamespaceFilter,
        hub_silence: Option<&str>,
        now: Timestamp,
    ) -> Option<Self> {
        let cluster = hub.with_agent()(hub.clusters.get(name)?);
        let mut placements = BTreeSet::new();
        for (placement, selection) in selections(&hub.decisions) {
            if namespaces.includes(&placement.namespace) && selection.contains_key(name) {
                placements.insert(qualified_name(&placement.namespace, &placement.name));
            }
        }
        let policies = policies_in(hub, &cluster, &placements, namespaces);

        let mut warnings = warnings::collect(hub, namespaces, hub_silence);
        warnings.retain(|warning| warning.cluster == name || warning.cluster.is_empty());

        let mut footprints = footprint::rows(hub, namespaces, now);
        for footprint in &mut footprints {
            footprint.clusters.retain(|slots| slots.name == name);
        }
        footprints.retain(|footprint| !footprint.clusters.is_empty());

        let mut pauses = hub.pauses_for(namespaces, now);
        pauses.retain(|pause| pause.scope.covers_cluster(&cluster.labels));
        let moves = progress::of_fleet(hub, [&cluster].into_iter(), namespaces, now);
        let healthy = pauses.is_empty()
            && cluster.state == ClusterState::Available
            && !warnings.iter().any(Warning::is_fault)
            && policies.iter().all(|policy| policy.state == PolicyState::Compliant);
        let agent_version = cluster.agent_version.clone();
        let guests = hub.clusters.values().filter(|guest| guest.host == name).map(|guest| guest.name.clone()).collect();
        Some(Self {
            healthy,
            pauses,
            cluster,
            agent_version,
            guests,
            warnings,
            placements,
            footprints,
            policies,
            moves,
        })
    }
}

/// The policies in the cluster's report, and the accepted policies of the Placements that select it.
fn policies_in(
    hub: &HubSnapshot,
    cluster: &ClusterRow,
    placements: &BTreeSet<String>,
    namespaces: NamespaceFilter,
) -> Vec<ClusterPolicy> {
    let cluster_report = hub.reports.get(&cluster.name);
    let is_live = live_report(hub, &cluster.name).is_some();
    let mut policies = BTreeMap::new();
    for report in cluster_report.iter().flat_map(|report| &report.policies) {
        if !namespaces.includes(&report.namespace) {
            continue;
        }
        let state = match (is_live, report.compliant) {
            (true, true) => PolicyState::Compliant,
            (true, false) => PolicyState::NonCompliant,
            (false, _) => PolicyState::Unknown,
        };
        let reported = ClusterPolicy { state, note: None, report: report.clone() };
        policies.insert((&report.namespace, &report.name, &report.kind), reported);
    }

    for policy in hub.policies.values() {
        let is_selected = placements.contains(&qualified_name(&policy.namespace, &policy.placement));
        if is_selected && policy.state != PolicyState::NotAccepted && policy.is_sent_to_agents {
            let entry = policies.entry((&policy.namespace, &policy.name, &policy.kind));
            let reported = matches!(entry, Entry::Occupied(_));
            let own = entry.or_insert_with(|| ClusterPolicy::unreported(policy));
            let Observation { state, note, .. } =
                Observation::new(hub, policy, &cluster.name, reported.then_some(&own.report));
            (own.state, own.note) = (state, note);
        }
    }
    let mut policies = Vec::from_iter(policies.into_values());
    policies.sort_by_key(|policy| policy.state);
    policies
}

impl ClusterPolicy {
    fn unreported(policy: &PolicyRow) -> Self {
        let report = PolicyReport {
            kind: policy.kind.clone(),
            namespace: policy.namespace.clone(),
            name: policy.name.clone(),
            mode: policy.mode.clone(),
            ..PolicyReport::default()
        };
        Self { state: PolicyState::Unknown, note: None, report }
    }
}
