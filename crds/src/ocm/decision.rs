//! PlacementDecision, one slice of the clusters that a Placement selects.

use std::sync::Arc;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// The kind has no `spec`. This is the stand-in that kube's derive needs, and it is never serialised.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cluster.open-cluster-management.io", version = "v1beta1", kind = "PlacementDecision")]
#[kube(namespaced, no_spec, status = "PlacementDecisionStatus", derive = "Default", derive = "PartialEq")]
#[kube(doc = "Up to 100 of the clusters that a Placement selects. Read all that carry the label \
    `cluster.open-cluster-management.io/placement` with its name, and merge them.")]
#[kube(
    printcolumn(
        name = "Placement",
        type_ = "string",
        json_path = r".metadata.labels.cluster\.open-cluster-management\.io/placement"
    ),
    printcolumn(
        name = "Group",
        type_ = "string",
        json_path = r".metadata.labels.cluster\.open-cluster-management\.io/decision-group-index"
    ),
    printcolumn(
        name = "Group Name",
        type_ = "string",
        json_path = r".metadata.labels.cluster\.open-cluster-management\.io/decision-group-name"
    ),
    printcolumn(name = "First Cluster", type_ = "string", json_path = ".status.decisions[0].clusterName"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct PlacementDecisionSpec {}

/// The scheduler's answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlacementDecisionStatus {
    /// The selected clusters.
    pub decisions: Vec<ClusterDecision>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterDecision {
    /// The ManagedCluster's name.
    pub cluster_name: Arc<str>,
    /// A note on the choice. It may be empty.
    pub reason: String,
    /// The cluster's total from the prioritizers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<i64>,
}

impl PlacementDecision {
    /// The names of the clusters in this slice.
    pub fn clusters(&self) -> impl Iterator<Item = &str> {
        self.status.iter().flat_map(|status| &status.decisions).map(|decision| &*decision.cluster_name)
    }

    /// The name of the Placement that this slice answers, in the same namespace.
    pub fn placement(&self) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(super::PLACEMENT_LABEL).map(String::as_str)
    }
}
