//! What the gateway, the webhooks and the controllers all do with a ManagedCluster: its namespace, its conditions'
//! names, its health taints and its Events.

pub use berth_crds::ocm::AVAILABLE;
use berth_crds::{
    names::clip,
    ocm::{CLUSTER_NAME_LABEL, ManagedCluster, Taint, TaintEffect, UNAVAILABLE_TAINT, UNREACHABLE_TAINT},
};
use berth_runtime::{
    events::{Event, Recorder, Severity},
    store,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Client, Resource, ResourceExt};

pub const ACCEPTED: &str = "HubAcceptedManagedCluster";
pub const JOINED: &str = "ManagedClusterJoined";
/// The set of a cluster that names none.
pub const DEFAULT_SET: &str = "default";

pub async fn ensure_namespace(client: &Client, cluster: &str) -> anyhow::Result<()> {
    let mut metadata = store::named(cluster);
    metadata.labels = Some([(CLUSTER_NAME_LABEL.into(), cluster.into())].into());
    store::ensure_namespace(client, metadata).await
}

pub fn health_taint(key: &str, now: Timestamp) -> Taint {
    Taint { key: key.into(), value: String::new(), effect: TaintEffect::NoSelect, time_added: Some(Time(now)) }
}

pub fn is_health_taint_key(key: &str) -> bool {
    [UNREACHABLE_TAINT, UNAVAILABLE_TAINT].contains(&key)
}

pub fn is_health_taint(taint: &Taint) -> bool {
    is_health_taint_key(&taint.key)
}

/// Writes one log line and one Event. `action` is what the hub did, such as `Join`.
pub fn record_event(
    recorder: &Recorder,
    cluster: &ManagedCluster,
    severity: Severity,
    action: &'static str,
    reason: &'static str,
    note: &str,
) {
    let note = clip(note, 512);
    match severity {
        Severity::Normal => tracing::info!(cluster = cluster.name_any(), reason, "{note}"),
        Severity::Warning => tracing::warn!(cluster = cluster.name_any(), reason, "{note}"),
    }
    recorder.record(Event {
        regarding: cluster.object_ref(&()),
        related: None,
        controller: "berth.dev/hub",
        severity,
        reason,
        action,
        note,
        id: None,
        is_routine: false,
    });
}
