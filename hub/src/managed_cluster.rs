//! What the gateway, the webhooks and the controllers all do with a ManagedCluster: its namespace, its conditions'
//! names, its health taints and its Events.

use std::collections::BTreeMap;

pub use berth_crds::ocm::AVAILABLE;
use berth_crds::{
    names::clip,
    ocm::{
        CLUSTER_NAME_LABEL, CLUSTER_SET_LABEL, ManagedCluster, Taint, TaintEffect, UNAVAILABLE_TAINT, UNREACHABLE_TAINT,
    },
};
use berth_runtime::{
    events::{Event, Recorder, Severity},
    store,
};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::Time};
use kube::{Client, Resource, ResourceExt};

pub const ACCEPTED: &str = "HubAcceptedManagedCluster";
pub const JOINED: &str = "ManagedClusterJoined";
/// The set of a cluster that names none.
pub const DEFAULT_SET: &str = "default";
/// The set of all clusters.
pub const GLOBAL_SET: &str = "global";

pub async fn ensure_namespace(client: &Client, cluster: &str) -> anyhow::Result<()> {
    let mut metadata = store::named(cluster);
    metadata.labels = Some([(CLUSTER_NAME_LABEL.into(), cluster.into())].into());
    store::ensure_namespace(client, metadata).await
}

/// Whether a namespace with a cluster's name was made for something else.
pub fn is_unrelated(namespace: &Namespace, cluster: &str) -> bool {
    namespace.labels().get(CLUSTER_NAME_LABEL).is_none_or(|named| named != cluster)
}

/// A cluster that is yet to be created. Tainted from birth, it is not selected before its agent is there.
pub fn new(name: &str, mut labels: BTreeMap<String, String>, is_accepted: bool) -> ManagedCluster {
    labels.entry(CLUSTER_SET_LABEL.into()).or_insert_with(|| DEFAULT_SET.into());
    let mut cluster = ManagedCluster { metadata: store::named(name), ..ManagedCluster::default() };
    cluster.metadata.labels = Some(labels);
    cluster.spec.hub_accepts_client = is_accepted;
    cluster.spec.taints = vec![health_taint(UNREACHABLE_TAINT, Timestamp::now())];
    cluster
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
