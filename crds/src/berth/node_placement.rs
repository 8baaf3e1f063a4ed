//! NodePlacement: which nodes some pods must run on.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{
    api::core::v1::{NodeAffinity, Toleration},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Mode, PlacementRef, PolicyStatus, Rollout, Window};

/// Where pods must run, in the clusters that a Placement selects.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "NodePlacement", namespaced, category = "berth")]
#[kube(status = "PolicyStatus", derive = "PartialEq", derive = "Default")]
#[kube(doc = "A NodePlacement keeps pods on chosen nodes, in the clusters that a Placement selects.")]
#[kube(shortname = "npl")]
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
pub struct NodePlacementSpec {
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
    pub rule: NodeRule,
}

// Agents refuse a field that they do not know. So a field added here must be optional, have no schema default,
// and need a capability, which keeps the hub from sending it to an older agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeRule {
    /// Audit only reports. Enforce also steers new pods. Evict also moves running ones.
    #[serde(default)]
    pub mode: Mode,
    /// The pods that the policy is for. A pod may match any entry.
    #[schemars(length(min = 1, max = 32))]
    pub targets: Vec<Target>,
    /// Labels that a pod's node must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32))]
    pub node_selector: BTreeMap<String, String>,
    /// Further labels that a pod's node must have, whose values come from the labels of the ManagedCluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub node_selector_from: Vec<SelectorFromCluster>,
    /// Keeps the pods off the nodes that this selector matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub avoid_nodes: Option<LabelSelector>,
    /// Tolerations that the pods get beside their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub tolerations: Vec<Toleration>,
    /// Node affinity, as in a pod. A node must meet both these required terms and the pod's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_affinity: Option<NodeAffinity>,
    /// Merge keeps the pod's other selector keys. Replace keeps only its operating system, architecture and hostname. ReplaceAll does the same to its node affinity too.
    #[serde(default)]
    pub strategy: Strategy,
    /// For a pod that no node could take once steered: Skip leaves it as it is and reports it. Pend steers it anyway.
    #[serde(default)]
    pub when_unsatisfiable: WhenUnsatisfiable,
    /// Of the Exclusive policies that match a pod, only the first governs it. That is the default. Every Additive one applies on top.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub combine: Option<Combine>,
    /// Of the policies that match a pod, the highest priority comes first, then the first by namespace and name.
    #[serde(default)]
    pub priority: i32,
    /// While no agent answers: Ignore, the default, lets a targeted pod be created unsteered. Fail refuses it, where the agent has --allow-fail-closed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure_policy: Option<FailurePolicy>,
    /// Limits on moving running pods, in the mode Evict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eviction: Option<EvictionLimits>,
    /// If true, the policy stops steering. In the mode Evict it also moves the pods that it has steered back under their own constraints.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<bool>,
}

/// One key of a node selector, with a value for each cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SelectorFromCluster {
    /// The key of the node's label.
    pub key: String,
    /// The key of the ManagedCluster's label that holds the value.
    pub cluster_label: String,
}

/// One group of pods. It has exactly one field beside podSelector, resources and ownerKinds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    /// The pods in these namespaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<NamespaceMatch>,
    /// The control-plane pods of these HyperShift HostedClusters. They also get what their HostedCluster declares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hosted_clusters: Option<HostedClusterMatch>,
    /// The control-plane pods of these Kamaji TenantControlPlanes. They also get what their TenantControlPlane declares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant_control_planes: Option<OwnerMatch>,
    /// The operator pods of these OLM Subscriptions. They also get what their Subscription declares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subscriptions: Option<OwnerMatch>,
    /// The catalog pods and unpack Jobs of these OLM CatalogSources. They also get what their CatalogSource declares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog_sources: Option<OwnerMatch>,
    /// The operator pods of these OLM v1 ClusterExtensions. They also get what their ClusterExtension declares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_extensions: Option<OwnerMatch>,
    /// Narrows the target to pods with these labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<LabelSelector>,
    /// Narrows the target to pods that request one of these resources, such as nvidia.com/gpu.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub resources: Vec<String>,
    /// Narrows the target to pods whose controller is of one of these kinds, such as Job. Deployment counts as one too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub owner_kinds: Vec<String>,
}

impl Target {
    /// The kinds of owner that the target names, each by its key.
    pub fn owners(&self) -> impl Iterator<Item = (&'static str, OwnerMatch)> {
        let keys = [
            ("hostedClusters", self.hosted_clusters.as_ref().map(HostedClusterMatch::owners)),
            ("tenantControlPlanes", self.tenant_control_planes.clone()),
            ("subscriptions", self.subscriptions.clone()),
            ("catalogSources", self.catalog_sources.clone()),
            ("clusterExtensions", self.cluster_extensions.clone()),
        ];
        keys.into_iter().filter_map(|(key, matched)| Some((key, matched?)))
    }
}

/// Objects that declare where their pods run. One must match every field that is set, so an empty value matches all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OwnerMatch {
    /// The objects' names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub names: Vec<String>,
    /// The objects' labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// The namespaces that hold the objects. For a ClusterExtension, the one that it installs into.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<NamespaceMatch>,
}

// This repeats the fields of `OwnerMatch`, because `#[serde(flatten)]` would let an unknown field pass unnoticed.
/// HostedClusters. One must match all of names, selector and namespaces that are set, so an empty value matches all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostedClusterMatch {
    /// The objects' names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub names: Vec<String>,
    /// The objects' labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// The namespaces that hold the objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<NamespaceMatch>,
    /// If true, the target also covers the namespace in which ACM runs each hosted cluster's klusterlet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub include_klusterlet: Option<bool>,
}

impl HostedClusterMatch {
    pub fn owners(&self) -> OwnerMatch {
        let Self { names, selector, namespaces, .. } = self.clone();
        OwnerMatch { names, selector, namespaces }
    }
}

/// Namespaces by name or by label. With both, a namespace must match both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamespaceMatch {
    /// The namespaces' names, or prefixes that end in *.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub names: Vec<String>,
    /// The namespaces' labels. An empty selector matches all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
}

// In the order of how much they drop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    #[default]
    Merge,
    Replace,
    ReplaceAll,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Combine {
    Exclusive,
    Additive,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenUnsatisfiable {
    #[default]
    Skip,
    Pend,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FailurePolicy {
    Ignore,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct EvictionLimits {
    /// How many of this policy's moves may be under way in one cluster.
    #[schemars(range(min = 1, max = 100))]
    pub max_unavailable: u32,
    /// How long a replacement has to become Ready on a node that satisfies the policy, such as 10m.
    #[schemars(length(max = 32))]
    pub timeout: String,
    /// Risks that you accept. A pod that carries any other is reported and stays.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4))]
    pub allow: Vec<Risk>,
    /// Names of emptyDir, hostPath and ephemeral volumes whose data may be lost in a move.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub scratch_volumes: Vec<String>,
    /// Evictions start only inside one of these. Without any, they may start at any time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 16))]
    pub windows: Option<Vec<Window>>,
}

impl Default for EvictionLimits {
    fn default() -> Self {
        Self {
            max_unavailable: 1,
            timeout: "10m".into(),
            allow: Vec::new(),
            scratch_volumes: Vec::new(),
            windows: None,
        }
    }
}

impl EvictionLimits {
    pub fn timeout(&self) -> Result<Duration, crate::duration::DurationError> {
        crate::duration::parse(&self.timeout)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Risk {
    SingleReplica,
    StatefulSet,
    LocalData,
    DoNotEvict,
}
