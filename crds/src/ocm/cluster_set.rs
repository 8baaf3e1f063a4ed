//! ManagedClusterSet, a named group of clusters, and ManagedClusterSetBinding, which lends one to a namespace.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CLUSTER_SET_LABEL;
use super::schema::{self, optional_spec};
use crate::selector::{Requirement, Selector, SelectorError, Test};

/// Which clusters belong to the set.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cluster.open-cluster-management.io", version = "v1beta2", kind = "ManagedClusterSet")]
#[kube(status = "ManagedClusterSetStatus", derive = "Default", derive = "PartialEq")]
#[kube(shortname = "mclset", shortname = "mclsets")]
#[kube(doc = "A named group of clusters. Placements can use it in the namespaces that it is bound to.")]
#[kube(
    printcolumn(
        name = "Empty",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="ClusterSetEmpty")].status"#
    ),
    printcolumn(name = "Selector", type_ = "string", json_path = ".spec.clusterSelector.selectorType"),
    printcolumn(
        name = "Members",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="ClusterSetEmpty")].message"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(remote = "Self", rename_all = "camelCase")]
#[schemars(extend("default" = ManagedClusterSetSpec::default()))]
pub struct ManagedClusterSetSpec {
    /// How members are found.
    #[serde(default)]
    pub cluster_selector: ManagedClusterSelector,
    /// Namespaces that every member should have. Berth does not act on them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub managed_namespaces: Vec<ManagedNamespace>,
}
optional_spec!(ManagedClusterSetSpec);

impl ManagedClusterSet {
    /// The selector that a cluster's labels match exactly if it is a member.
    pub fn selector(&self) -> Result<Selector, SelectorError> {
        let set_label_among =
            |names| Selector::from_iter([Requirement { key: CLUSTER_SET_LABEL.into(), test: Test::In(names) }]);
        let ManagedClusterSelector { selector_type, label_selector } = &self.spec.cluster_selector;
        match (selector_type, label_selector) {
            (SelectorType::ExclusiveClusterSetLabel, _) => {
                Ok(set_label_among(Vec::from_iter(self.metadata.name.clone())))
            }
            (SelectorType::LabelSelector, Some(selector)) => Selector::compile(selector),
            (SelectorType::LabelSelector, None) => Ok(set_label_among(Vec::new())),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("required" = ["selectorType"]))]
pub struct ManagedClusterSelector {
    /// ExclusiveClusterSetLabel takes the clusters whose label `cluster.open-cluster-management.io/clusterset` is
    /// this set's name. LabelSelector takes those that match `labelSelector`.
    #[serde(default)]
    pub selector_type: SelectorType,
    /// For the type LabelSelector. `{}` matches every cluster; leaving it out matches none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::label_selector")]
    pub label_selector: Option<LabelSelector>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SelectorType {
    #[default]
    ExclusiveClusterSetLabel,
    LabelSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ManagedNamespace {
    /// The namespace's name.
    #[schemars(length(max = 63), pattern(schema::DNS_LABEL))]
    pub name: String,
}

/// What the hub finds of the set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ManagedClusterSetStatus {
    /// ClusterSetEmpty says whether the set has members, and its message counts them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}

/// The set to bind.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cluster.open-cluster-management.io", version = "v1beta2", kind = "ManagedClusterSetBinding")]
#[kube(namespaced, status = "ManagedClusterSetBindingStatus", derive = "Default", derive = "PartialEq")]
#[kube(shortname = "mclsetbinding", shortname = "mclsetbindings")]
#[kube(doc = "Lets the Placements of this namespace select the clusters of the ManagedClusterSet of the same name.")]
#[kube(
    printcolumn(name = "Set", type_ = "string", json_path = ".spec.clusterSet"),
    printcolumn(name = "Bound", type_ = "string", json_path = r#".status.conditions[?(@.type=="Bound")].status"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct ManagedClusterSetBindingSpec {
    /// The set's name, which must also be the name of this binding.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1))]
    pub cluster_set: String,
}
optional_spec!(ManagedClusterSetBindingSpec);

/// What the hub finds of the binding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ManagedClusterSetBindingStatus {
    /// Bound says whether the set exists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}
