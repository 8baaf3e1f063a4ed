//! Assignment: what the hub asks of one cluster for one Placement, as that cluster stores it.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AssignmentStatus, Move, NodePools, Restriction, Rule, RuleError};

/// One Placement's decision for this cluster. The agent writes it from what the hub sends.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "Assignment", category = "berth")]
#[kube(status = "AssignmentStatus", derive = "PartialEq", derive = "Default")]
#[kube(
    doc = "An Assignment says that a Placement on the hub selects this cluster, and holds that Placement's policies."
)]
#[kube(shortname = "asgn")]
#[kube(printcolumn(name = "Namespace", type_ = "string", json_path = ".spec.placement.namespace"))]
#[kube(printcolumn(name = "Placement", type_ = "string", json_path = ".spec.placement.name"))]
#[kube(printcolumn(name = "Group", type_ = "integer", json_path = ".spec.decisionGroup.index"))]
#[kube(printcolumn(name = "Withdrawn", type_ = "date", json_path = ".spec.withdrawnAt"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct AssignmentSpec {
    /// The Placement on the hub.
    pub placement: PlacementName,
    /// The Placement's decision group that holds this cluster.
    #[serde(default)]
    pub decision_group: AssignedGroup,
    /// The policies that name the Placement.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<AssignedPolicy>,
    /// The ManagedCluster's labels on the hub, if a policy reads them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_labels: Option<BTreeMap<String, String>>,
    /// This cluster's NodePools in its hosting cluster, if it has one and a policy reads them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_pools: Option<NodePools>,
    /// When the agent came back from an outage to find the cluster deselected. It drops the Assignment once that has settled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withdrawn_at: Option<Time>,
    /// For how long the agent has been connected since then, in all. It is written in steps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settled_seconds: Option<u32>,
}

impl Assignment {
    /// The recorded moves, each with its policy's namespace.
    pub fn moves(&self) -> Vec<Move> {
        let mut moves = self.status.clone().unwrap_or_default().moves;
        for record in moves.iter_mut().filter(|record| record.policy_namespace.is_empty()) {
            record.policy_namespace.clone_from(&self.spec.placement.namespace);
        }
        moves
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct PlacementName {
    /// The namespace of the Placement and its policies.
    pub namespace: String,
    /// The Placement's name.
    pub name: String,
}

impl PlacementName {
    /// The Assignment's name. A namespace has no dot, so two Placements never share one.
    pub fn assignment(&self) -> String {
        format!("{}.{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AssignedGroup {
    /// The group's place in the order of rollout, from 0.
    pub index: u32,
    /// The group's name, if it has one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
}

/// One generation of one policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AssignedPolicy {
    /// The policy's kind.
    pub kind: String,
    /// The policy's name.
    pub name: String,
    /// The policy's UID on the hub.
    pub uid: String,
    /// The generation that spec belongs to.
    pub generation: i64,
    /// The policy's spec, without the fields that only the hub uses.
    #[schemars(schema_with = "any_object")]
    pub spec: Value,
    /// What the hub last forbade the policy. It holds through a restart of the agent, until the hub lifts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restriction: Option<Restriction>,
    /// When the agent came back from an outage to find the policy gone. Until that has settled, the policy applies but evicts and removes nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withdrawn_at: Option<Time>,
    /// For how long the agent has been connected since then, in all. It is written in steps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settled_seconds: Option<u32>,
}

impl AssignedPolicy {
    pub fn parse(&self) -> Result<Rule, RuleError> {
        Rule::parse(&self.kind, &self.spec)
    }
}

pub(super) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
