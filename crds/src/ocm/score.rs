//! AddOnPlacementScore, through which other programs rank a cluster.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema;

// The kind has no `spec`. This is the stand-in that kube's derive needs, and it is never serialised.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cluster.open-cluster-management.io", version = "v1alpha1", kind = "AddOnPlacementScore")]
#[kube(namespaced, no_spec, status = "AddOnPlacementScoreStatus", derive = "Default", derive = "PartialEq")]
#[kube(doc = "Scores for the cluster that this namespace is named after. Placements can rank clusters by them.")]
#[kube(
    printcolumn(name = "Valid Until", type_ = "string", json_path = ".status.validUntil"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct AddOnPlacementScoreSpec {}

/// What the scoring program reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddOnPlacementScoreStatus {
    /// The scoring program's own conditions. The scheduler does not read them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::keyed_conditions")]
    pub conditions: Vec<Condition>,
    /// The scores, each under its own name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub scores: Vec<AddOnScore>,
    /// After this time every score counts as 0. Without it they never expire.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "schema::far_time")]
    pub valid_until: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AddOnScore {
    /// What a Placement gives as `scoreName`.
    pub name: String,
    /// Higher is better.
    #[schemars(range(min = -100, max = 100))]
    pub value: i32,
}
