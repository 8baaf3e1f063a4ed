//! The agent's record of the pods that it is moving.
//!
//! A move is written here before its pod is evicted, so a restarted agent knows all that it has started.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PolicyName;

/// What the agent has done under this Assignment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AssignmentStatus {
    /// Moves that are under way or have failed. One that succeeds is removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Move>,
    /// Moves that have ended, until the hub has them in its history.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreported: Vec<MoveReport>,
    /// How many moves each policy has completed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub completed: Vec<CompletedMoves>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CompletedMoves {
    /// The policy's UID on the hub.
    pub policy_uid: String,
    /// The generation that made the moves.
    pub generation: i64,
    /// Their number.
    pub count: u32,
}

/// What the hub's history is told of one move.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MoveReport {
    /// The policy that started the move.
    pub policy: PolicyName,
    /// That policy's generation.
    pub generation: i64,
    /// The pod's namespace.
    pub namespace: String,
    /// The evicted pod's name.
    pub pod: String,
    /// The evicted pod's UID, which tells this move from any other in the cluster.
    pub pod_uid: String,
    /// The evicted pod's node, if it had one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub from_node: String,
    /// Its replacement's node, if it has one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub to_node: String,
    /// When the move was recorded.
    pub started_at: Time,
    /// Started, Moved, Failed or Dropped.
    pub result: MoveResult,
    /// Whether the move was to return the pod to its own constraints.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restores: bool,
    /// For a failure, what has become of the replacement.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// How many earlier reports were dropped, because too many waited for the hub.
    #[serde(default)]
    pub dropped_before: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum MoveResult {
    Started,
    Moved,
    Failed,
    // The move is no longer followed, though its replacement has not arrived.
    Dropped,
}

/// The eviction of one pod, and the wait for its replacement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    /// The name of the policy that started the move.
    pub policy: String,
    /// That policy's namespace on the hub. If it is absent, it is that of the Assignment's Placement.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub policy_namespace: String,
    /// That policy's UID on the hub.
    pub policy_uid: String,
    /// That policy's generation when the move started.
    pub generation: i64,
    /// The labels of the ManagedCluster that its nodeSelectorFrom had read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cluster_labels: BTreeMap<String, String>,
    /// The other policies in the mode Evict that the pod broke, as namespace/name. The move counts against them too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_policies: Vec<String>,
    /// The pod's namespace.
    pub namespace: String,
    /// The evicted pod's name.
    pub pod: String,
    /// The evicted pod's UID.
    pub pod_uid: String,
    /// The evicted pod's node, if it had one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub from_node: String,
    /// Whether the move is to return the pod to its own constraints.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restores: bool,
    /// The controller that makes the replacement.
    pub owner: Owner,
    /// A node that had room for the replacement. The scheduler may choose another.
    pub room_on: String,
    /// What the replacement requests. Other moves leave this much free on that node.
    #[schemars(with = "BTreeMap<String, String>")]
    pub requests: BTreeMap<String, Quantity>,
    /// The move is done when this many of the owner's pods are Ready on nodes that satisfy the policy.
    pub wanted: u32,
    /// When the move was recorded.
    pub started_at: Time,
    /// Moving and Failed count against maxUnavailable. Recovered has failed, but its owner is healthy again.
    pub phase: MovePhase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MovePhase {
    Moving,
    Failed,
    Recovered,
}

/// The controller of a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    /// Its API group and version.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
}

impl Owner {
    /// Its API group, which is empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}
