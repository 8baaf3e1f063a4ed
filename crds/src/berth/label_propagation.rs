//! LabelPropagation: which labels and taints are copied from where to where.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NodeTaint, PlacementRef, PolicyStatus, Rollout, WriteMode};

pub const LABEL_PROPAGATION: &str = "LabelPropagation";

/// Which labels and taints to copy, in the clusters that a Placement selects.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "LabelPropagation", namespaced, category = "berth")]
#[kube(status = "PolicyStatus", derive = "PartialEq", derive = "Default")]
#[kube(
    doc = "A LabelPropagation copies labels to nodes, namespaces and pods, and taints to nodes, in the clusters that a Placement selects."
)]
#[kube(shortname = "lprop")]
#[kube(printcolumn(name = "Placement", type_ = "string", json_path = ".spec.placementRef.name"))]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"))]
#[kube(printcolumn(
    name = "Accepted",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Accepted")].status"#
))]
#[kube(printcolumn(name = "Selected", type_ = "integer", json_path = ".status.selected"))]
#[kube(printcolumn(name = "Compliant", type_ = "integer", json_path = ".status.compliant"))]
#[kube(printcolumn(name = "Non-compliant", type_ = "integer", json_path = ".status.nonCompliant"))]
#[kube(printcolumn(name = "Unknown", type_ = "integer", json_path = ".status.unknown"))]
#[kube(printcolumn(name = "Rollout", type_ = "string", json_path = ".status.rollout.phase"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct LabelPropagationSpec {
    /// The Placement, in this namespace, that selects the clusters.
    pub placement_ref: PlacementRef,
    /// How a change reaches the clusters. Without it, all get it at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// How many earlier specs the hub keeps for `berth rollout undo`. The default is 10.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100))]
    pub revision_history_limit: Option<u32>,
    #[serde(flatten)]
    pub rule: LabelRule,
}

// As with NodeRule, a field added here must be optional and have no schema default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LabelRule {
    /// Audit only reports. Enforce also writes labels and taints.
    #[serde(default)]
    pub mode: WriteMode,
    /// Of the policies that give a key different values, the highest priority wins, then the first by namespace and name.
    #[serde(default)]
    pub priority: i32,
    /// Whether the labels and taints that Berth added are removed when the policy is deleted or the cluster is deselected.
    #[serde(default)]
    pub prune: bool,
    /// What to copy. Of two rules that give a key different values, the first wins.
    #[schemars(length(min = 1, max = 32))]
    pub rules: Vec<Route>,
}

/// Some labels and taints, and the way that they take.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    /// The kind of object that they are read from, or Inline for the values in this rule.
    pub from: LabelSource,
    /// The kind of object that gets them.
    pub to: LabelTarget,
    /// The keys of the labels to copy. In each, * stands for any text and ? for one character.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 64))]
    pub keys: Vec<String>,
    /// The keys of the taints to copy from a MachineSet or a NodePool, with the same wildcards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub taint_keys: Vec<String>,
    /// The labels and taints of a rule with from: Inline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inline: Option<InlineValues>,
    /// Narrows the rule to sources with these labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// Narrows the rule to targets with these labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InlineValues {
    /// The labels that every target gets.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub labels: BTreeMap<String, String>,
    /// The taints that every target gets. Only Nodes have taints.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub taints: Vec<NodeTaint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum LabelSource {
    MachineSet,
    HostedCluster,
    ManagedCluster,
    Namespace,
    NodePool,
    Node,
    Inline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum LabelTarget {
    Node,
    Namespace,
    Pod,
}

impl LabelSource {
    /// Where this source's labels can go.
    pub fn targets(self) -> &'static [LabelTarget] {
        match self {
            Self::MachineSet | Self::NodePool => &[LabelTarget::Node],
            Self::HostedCluster => &[LabelTarget::Pod, LabelTarget::Namespace],
            Self::ManagedCluster => &[LabelTarget::Node, LabelTarget::Namespace],
            Self::Namespace | Self::Node => &[LabelTarget::Pod],
            Self::Inline => &[LabelTarget::Node, LabelTarget::Namespace, LabelTarget::Pod],
        }
    }
}

impl LabelRule {
    pub fn reads(&self, source: LabelSource) -> bool {
        self.rules.iter().any(|route| route.from == source)
    }
}

impl fmt::Display for LabelSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl fmt::Display for LabelTarget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}
