//! HyperShift's NodePools, as far as they travel from a hosting cluster through the hub to their own guest.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::names::clip;

/// A Node has at most one taint with a given key and effect.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct NodeTaint {
    /// The taint's key.
    pub key: String,
    /// Its value, which may be empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// NoSchedule, PreferNoSchedule or NoExecute. Berth reports a missing NoExecute taint, and never writes it.
    pub effect: String,
}

impl NodeTaint {
    pub const NO_SCHEDULE: &str = "NoSchedule";
    pub const NO_EXECUTE: &str = "NoExecute";
    pub const EFFECTS: [&str; 3] = [Self::NO_SCHEDULE, "PreferNoSchedule", Self::NO_EXECUTE];
}

/// One NodePool of a hosted cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodePool {
    /// The NodePool's name.
    pub name: String,
    /// Its own labels, which a rule's selector is matched against.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The labels that it declares for its Nodes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_labels: BTreeMap<String, String>,
    /// The taints that it declares for its Nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<NodeTaint>,
}

impl NodePool {
    /// Reads HyperShift's object.
    pub fn read(object: &Value) -> Result<Self, String> {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let mut fields = json!({
            "name": metadata["name"], "labels": metadata["labels"], "nodeLabels": spec["nodeLabels"], "taints": spec["taints"],
        });
        fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        Self::deserialize(fields).map_err(|error| {
            let name = metadata["name"].as_str().unwrap_or_default();
            clip(&format!("the NodePool {name} cannot be read: {error}"), 300)
        })
    }
}

/// All NodePools of one hosted cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodePools {
    /// The NodePools, by name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<NodePool>,
    /// Why they are not known, if they are not. Their labels and taints then stay as they are.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub error: String,
}

impl NodePools {
    pub fn unknown(error: impl Into<String>) -> Self {
        Self { pools: Vec::new(), error: error.into() }
    }
}

/// What a hosting cluster's agent has read for one of its guests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct GuestReport {
    /// The guest's ManagedCluster.
    pub cluster: String,
    /// Its HostedCluster as namespace/name, if one was found.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub hosted_cluster: String,
    /// That HostedCluster's UID.
    #[serde(rename = "hostedClusterUID", skip_serializing_if = "String::is_empty")]
    pub hosted_cluster_uid: String,
    /// That HostedCluster's NodePools.
    pub node_pools: NodePools,
}
