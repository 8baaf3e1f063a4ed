//! The state of a ManagedCluster.

use std::collections::BTreeMap;

use berth_crds::{
    berth::{TIME_ZONE_ANNOTATION, host_of},
    condition::{Condition, Status, is_true},
    ocm::{AVAILABLE, CLUSTER_SET_LABEL, ManagedCluster, Taint},
};
use serde::Serialize;

use crate::condition::{self, ConditionRow};

pub(crate) const JOINED: &str = "ManagedClusterJoined";

/// Declared worst first, which is the order in which clusters are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum ClusterState {
    /// Its agent is connected, and reports that the cluster's API server fails.
    Unavailable,
    /// It has joined, and its agent is no longer connected.
    Unknown,
    /// It is accepted, and its agent has never connected. That is no outage, however long it lasts.
    NotJoined,
    NotAccepted,
    Available,
}

impl ClusterState {
    pub fn of(cluster: &ManagedCluster) -> Self {
        classify(cluster).0
    }
}

/// Whether the cluster's condition says that it is not available. A cluster in a handwritten file may have no condition.
pub fn is_down(cluster: &ManagedCluster) -> bool {
    condition::find(conditions(cluster), AVAILABLE).is_some_and(|(status, _)| status != Status::True)
}

/// The state, and a message that explains any state but Available.
fn classify(cluster: &ManagedCluster) -> (ClusterState, &str) {
    if !cluster.spec.hub_accepts_client {
        return (ClusterState::NotAccepted, "It cannot connect until `berth accept` lets it");
    }
    let conditions = conditions(cluster);
    match condition::find(conditions, AVAILABLE) {
        Some((Status::True, _)) => (ClusterState::Available, ""),
        Some((Status::False, message)) => (ClusterState::Unavailable, message),
        Some((Status::Unknown, message)) if is_true(conditions, JOINED) => (ClusterState::Unknown, message),
        _ => (ClusterState::NotJoined, "Its agent has never connected; install one with `berth join`"),
    }
}

fn conditions(cluster: &ManagedCluster) -> &[Condition] {
    cluster.status.as_ref().map_or(&[], |status| &status.conditions)
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRow {
    pub name: String,
    pub state: ClusterState,
    pub message: String,
    pub set: String,
    pub kubernetes: String,
    /// The version of the agent that last connected.
    pub agent_version: String,
    /// The policies whose status lists the agent as too old, as `namespace/name`.
    pub too_old_for: Vec<String>,
    /// The cluster that hosts this one's control plane, if one does.
    pub host: String,
    /// Each as `key=value:Effect`.
    pub taints: Vec<String>,
    #[serde(skip)]
    pub labels: BTreeMap<String, String>,
    #[serde(skip)]
    pub is_down: bool,
    #[serde(skip)]
    pub time_zone: Option<String>,
    pub conditions: Vec<ConditionRow>,
}

impl ClusterRow {
    pub fn new(cluster: &ManagedCluster) -> Self {
        let (state, message) = classify(cluster);
        let labels = cluster.metadata.labels.clone().unwrap_or_default();
        Self {
            name: cluster.metadata.name.clone().unwrap_or_default(),
            state,
            message: message.into(),
            set: labels.get(CLUSTER_SET_LABEL).cloned().unwrap_or_default(),
            kubernetes: cluster.status.as_ref().map(|status| status.version.kubernetes.clone()).unwrap_or_default(),
            agent_version: String::new(),
            too_old_for: Vec::new(),
            host: host_of(&cluster.metadata).unwrap_or_default().into(),
            taints: cluster.spec.taints.iter().map(describe_taint).collect(),
            labels,
            is_down: is_down(cluster),
            time_zone: cluster.metadata.annotations.as_ref().and_then(|all| all.get(TIME_ZONE_ANNOTATION)).cloned(),
            conditions: condition::rows(conditions(cluster)),
        }
    }
}

fn describe_taint(Taint { key, value, effect, .. }: &Taint) -> String {
    if value.is_empty() { format!("{key}:{effect:?}") } else { format!("{key}={value}:{effect:?}") }
}
