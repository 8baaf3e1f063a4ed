//! ManagedCluster, the hub's record of one cluster, and ClusterClaim, a fact that a cluster states about itself.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::{self, is_default, optional_spec};

/// What the hub's administrators decide about the cluster.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cluster.open-cluster-management.io", version = "v1", kind = "ManagedCluster")]
#[kube(
    status = "ManagedClusterStatus",
    derive = "Default",
    derive = "PartialEq",
    shortname = "mcl",
    shortname = "mcls"
)]
#[kube(doc = "A cluster that the hub knows. Placements select it by its labels, claims and taints.")]
#[kube(
    printcolumn(name = "Hub Accepted", type_ = "boolean", json_path = ".spec.hubAcceptsClient"),
    printcolumn(
        name = "Joined",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="ManagedClusterJoined")].status"#
    ),
    printcolumn(
        name = "Available",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="ManagedClusterConditionAvailable")].status"#
    ),
    printcolumn(
        name = "Set",
        type_ = "string",
        json_path = r".metadata.labels.cluster\.open-cluster-management\.io/clusterset"
    ),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.version.kubernetes"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct ManagedClusterSpec {
    /// Whether the cluster's agent may connect. Setting it to false cuts the agent off.
    #[serde(default)]
    #[schemars(skip_serializing_if = "schema::no_default")]
    pub hub_accepts_client: bool,
    /// Seconds between the heartbeats of an Open Cluster Management agent.
    #[serde(default = "default_lease_duration")]
    pub lease_duration_seconds: i32,
    /// Where the cluster's API server can be reached.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub managed_cluster_client_configs: Vec<ClientConfig>,
    /// Marks that keep away the Placements that do not tolerate them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
}
optional_spec!(ManagedClusterSpec);

fn default_lease_duration() -> i32 {
    60
}

impl Default for ManagedClusterSpec {
    fn default() -> Self {
        Self {
            hub_accepts_client: false,
            lease_duration_seconds: default_lease_duration(),
            managed_cluster_client_configs: Vec::new(),
            taints: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientConfig {
    /// The API server's address.
    pub url: String,
    /// The PEM certificates that its own is signed by. Without them, the system's roots apply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "byte"))]
    pub ca_bundle: Option<ByteString>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    /// The taint's name, in the form of a label key.
    #[schemars(length(max = 316), pattern(schema::QUALIFIED_NAME))]
    pub key: String,
    /// A value that tolerations can compare.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub value: String,
    /// What happens without a toleration. NoSelect excludes the cluster. NoSelectIfNew excludes it unless it is
    /// already selected. PreferNoSelect does not exclude it.
    pub effect: TaintEffect,
    /// When the taint was added. A toleration's `tolerationSeconds` count from here.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "schema::far_time")]
    pub time_added: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    #[default]
    NoSelect,
    PreferNoSelect,
    NoSelectIfNew,
}

/// What is known of the cluster, mostly from its agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManagedClusterStatus {
    /// Whether the cluster is accepted, has joined and is available.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::keyed_conditions")]
    pub conditions: Vec<Condition>,
    /// The resources of its nodes, summed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "schema::quantities")]
    pub capacity: BTreeMap<String, Quantity>,
    /// The part of `capacity` that pods can be given, whether in use or not.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "schema::quantities")]
    pub allocatable: BTreeMap<String, Quantity>,
    /// The software that it runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: ManagedClusterVersion,
    /// A copy of the cluster's ClusterClaims.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_claims: Vec<ManagedClusterClaim>,
    /// The namespaces that its sets ask for. Berth does not act on them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["clusterSet", "name"]))]
    pub managed_namespaces: Vec<ManagedNamespaceStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ManagedClusterVersion {
    /// The API server's version, such as `v1.34.3`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kubernetes: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ManagedClusterClaim {
    /// The ClusterClaim's name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The ClusterClaim's value.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 1024))]
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManagedNamespaceStatus {
    /// The namespace's name.
    #[schemars(length(max = 63), pattern(schema::DNS_LABEL))]
    pub name: String,
    /// The set that asks for it.
    pub cluster_set: String,
    /// Whether it is in place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::keyed_conditions")]
    pub conditions: Vec<Condition>,
}

/// The fact that is claimed.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cluster.open-cluster-management.io", version = "v1alpha1", kind = "ClusterClaim")]
#[kube(derive = "Default", derive = "PartialEq")]
#[kube(doc = "A fact that a managed cluster states about itself. The agent copies it to the hub's ManagedCluster.")]
#[kube(
    printcolumn(name = "Value", type_ = "string", json_path = ".spec.value"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(remote = "Self")]
pub struct ClusterClaimSpec {
    /// What a Placement's `claimSelector` finds under this object's name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 1024))]
    pub value: String,
}
optional_spec!(ClusterClaimSpec);
