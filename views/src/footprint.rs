//! The slots of each Footprint in each cluster.
//!
//! The hub's own scheduler counts them, by explaining a made-up Placement that asks for nothing but the Footprint.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_crds::{
    berth::{ClusterReportBody, FOOTPRINT_ANNOTATION, FootprintReport, FootprintSpec},
    key::ObjectKey,
    ocm::{ManagedCluster, Placement},
};
use berth_scheduler::{CapacityExplanation, Scheduler};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::{NamespaceFilter, hub::HubSnapshot};

#[derive(Serialize)]
pub struct FootprintRow {
    pub namespace: String,
    pub name: String,
    /// Why its spec is invalid, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The Placements that wait for a free slot.
    pub waiting: Vec<String>,
    /// The clusters that its namespace is bound to. The one with the most free slots comes first.
    pub clusters: Vec<ClusterSlots>,
}

#[derive(Serialize)]
pub struct ClusterSlots {
    pub name: String,
    #[serde(flatten)]
    pub counts: CapacityExplanation,
    /// Why the cluster has no free slot. Empty if it has one.
    pub reason: String,
}

impl FootprintRow {
    /// The sum of one count over all clusters.
    pub fn total(&self, count: impl Fn(&CapacityExplanation) -> u32) -> u64 {
        self.clusters.iter().map(|cluster| u64::from(count(&cluster.counts))).sum()
    }
}

/// The slot counts of a ClusterReport that the hub relies on.
///
/// A hub replica that is killed leaves its links `connected`, so the cluster's own condition has to agree.
pub fn live_slot_counts(report: &ClusterReportBody, is_cluster_down: bool) -> &[FootprintReport] {
    let is_live = !is_cluster_down && report.link.connected && report.link.failure.is_empty();
    if is_live { &report.footprints } else { &[] }
}

/// Gives a Footprint to a scheduler, as the hub does.
pub fn load(scheduler: &mut Scheduler, key: &ObjectKey, footprint: &Value) {
    let metadata = &footprint["metadata"];
    if !metadata["deletionTimestamp"].is_null() {
        scheduler.remove_footprint(key);
        return;
    }
    let uid = metadata["uid"].as_str().unwrap_or_default();
    let generation = metadata["generation"].as_i64().unwrap_or_default();
    let spec = FootprintSpec::parse(&footprint["spec"]).map_err(|error| error.to_string());
    scheduler.put_footprint(key, uid, generation, spec);
}

/// Invalid Footprints come first, then those that the most Placements wait for, then the fullest.
pub(crate) fn rows(hub: &HubSnapshot, namespaces: NamespaceFilter, now: Timestamp) -> Vec<FootprintRow> {
    let shown = Vec::from_iter(hub.footprints.iter().filter(|(key, _)| namespaces.includes(&key.namespace)));
    if shown.is_empty() {
        return Vec::new();
    }
    let mut scheduler = scheduler_for(hub);
    let mut rows = Vec::new();
    for (key, footprint) in shown {
        let problem = FootprintSpec::parse(&footprint["spec"]).err().map(|error| error.to_string());
        let clusters = count_slots(&mut scheduler, hub, key, now);
        let is_full = !clusters.is_empty() && clusters.iter().all(|cluster| cluster.counts.free == 0);
        let waiting = hub.placements.values().filter(|placement| placement.waits_for(key, is_full));
        rows.push(FootprintRow {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            problem,
            waiting: waiting.map(|placement| placement.name.clone()).collect(),
            clusters,
        });
    }
    rows.sort_by_cached_key(|row| (row.problem.is_none(), Reverse(row.waiting.len()), row.total(|counts| counts.free)));
    rows
}

fn scheduler_for(hub: &HubSnapshot) -> Scheduler {
    let mut scheduler = Scheduler::new(false);
    for (key, footprint) in &hub.footprints {
        load(&mut scheduler, key, footprint);
    }
    hub.sets.values().for_each(|set| scheduler.put_set(set));
    hub.bindings.keys().for_each(|binding| scheduler.put_binding(binding));
    for row in hub.clusters.values() {
        // Taints are left out, so that a tainted cluster's slots are counted too.
        let mut cluster = ManagedCluster::default();
        cluster.metadata.name = Some(row.name.clone());
        cluster.metadata.labels = Some(row.labels.clone());
        scheduler.put_cluster(&cluster);
        if let Some(report) = hub.reports.get(&row.name) {
            scheduler.put_capacity(&row.name, live_slot_counts(report, row.is_down));
        }
    }
    hub.decisions.values().for_each(|decision| scheduler.put_decision(decision));
    scheduler
}

fn count_slots(
    scheduler: &mut Scheduler,
    hub: &HubSnapshot,
    footprint: &ObjectKey,
    now: Timestamp,
) -> Vec<ClusterSlots> {
    let probe_key = footprint.sibling("probe");
    let mut probe = Placement::new(&probe_key.name, Default::default());
    probe.metadata.namespace = Some(footprint.namespace.to_string());
    probe.metadata.annotations = Some(BTreeMap::from([(FOOTPRINT_ANNOTATION.into(), footprint.name.to_string())]));
    scheduler.put_placement(&probe);
    let explanation = scheduler.explain(&probe_key, now);
    scheduler.remove_placement(&probe_key);

    let mut clusters = Vec::new();
    for cluster in explanation.into_iter().flat_map(|explanation| explanation.clusters) {
        let Some(counts) = cluster.room else { continue };
        let reason = match (counts.slots, counts.free) {
            (None, _) => "no fresh answer from its agent",
            (Some(0), _) => reported_reason(hub, &cluster.name, footprint).unwrap_or_default(),
            (_, 0) => "its slots are held",
            _ => "",
        };
        clusters.push(ClusterSlots { name: cluster.name, counts, reason: reason.into() });
    }
    clusters.sort_by_cached_key(|cluster| (Reverse((cluster.counts.free, cluster.counts.slots)), cluster.name.clone()));
    clusters
}

/// Why the cluster's agent found no slot.
fn reported_reason<'a>(hub: &'a HubSnapshot, cluster: &str, footprint: &ObjectKey) -> Option<&'a str> {
    let mut reported = hub.reports.get(cluster)?.footprints.iter();
    let report =
        reported.find(|report| *report.namespace == *footprint.namespace && *report.name == *footprint.name)?;
    Some(&report.reason)
}
