//! ClusterImport: which clusters get an agent and join the hub without a person's help.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ImportStatus, Mode, PlacementRef, PolicyStatus, Rollout, WriteMode};
use crate::{glob, key::ObjectKey, selector::Selector};

pub const CLUSTER_IMPORT: &str = "ClusterImport";

/// How many agents get a new image at once, for each hosting cluster and for each ClusterImport of klusterlets.
pub const MAX_CONCURRENT_UPGRADES: usize = 3;

const DEFAULT_NAME_TEMPLATE: &str = "{host}-{name}";
/// Labels that say who a cluster is or which set it is in. Whoever can edit a source must not choose those.
const RESERVED_LABELS: [&str; 5] =
    ["open-cluster-management.io/*", "*.open-cluster-management.io/*", "berth.dev/*", "local-cluster", "name"];

/// Which clusters to import.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "ClusterImport", namespaced, category = "berth")]
#[kube(status = "ClusterImportStatus", derive = "PartialEq")]
#[kube(
    doc = "A ClusterImport installs an agent in hosted clusters, or in those that Open Cluster Management manages, and joins them to this hub."
)]
#[kube(shortname = "cimport")]
#[kube(printcolumn(name = "Placement", type_ = "string", json_path = ".spec.placementRef.name"))]
#[kube(printcolumn(name = "Source", type_ = "string", json_path = ".spec.source"))]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"))]
#[kube(printcolumn(
    name = "Accepted",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Accepted")].status"#
))]
#[kube(printcolumn(name = "Imported", type_ = "integer", json_path = ".status.imported"))]
#[kube(printcolumn(name = "Waiting", type_ = "integer", json_path = ".status.waiting"))]
#[kube(printcolumn(name = "Failed", type_ = "integer", json_path = ".status.failed"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct ClusterImportSpec {
    /// The Placement, in this namespace, that selects the hosting clusters. With the source Klusterlet, it selects the clusters themselves.
    pub placement_ref: PlacementRef,
    /// How a change reaches the hosting clusters. Without it, all get it at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// How many earlier specs the hub keeps for `berth rollout undo`. The default is 10.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100))]
    pub revision_history_limit: Option<u32>,
    #[serde(flatten)]
    pub rule: ImportRule,
}

/// How the policy stands across the clusters that its Placement selects, and how each source stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterImportStatus {
    #[serde(flatten)]
    pub policy: PolicyStatus,
    #[serde(flatten)]
    pub imports: ImportStatus,
}

// As with NodeRule, a field added here must be optional and have no schema default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImportRule {
    /// Audit only lists what it would import. Enforce imports it.
    #[serde(default)]
    pub mode: WriteMode,
    /// What stands for a cluster: HyperShift's HostedCluster, Kamaji's TenantControlPlane, Cluster API's Cluster, or a ManagedCluster that has a klusterlet.
    pub source: SourceKind,
    /// Narrows the policy to sources with these labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// The ManagedCluster's name. It must hold {name}, and may hold {host} and {namespace}. The default is {host}-{name}.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name_template: Option<String>,
    /// The cluster set of the imported clusters. It must be bound to this namespace. Without it, a new cluster is in the set default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_set: Option<String>,
    /// The keys of the source's labels to keep on the ManagedCluster. In each, * stands for any text and ? for one character.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub copy_labels: Vec<String>,
    /// The agent that is installed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<ImportedAgent>,
    /// Keep, the default, leaves the ManagedCluster when its source is deleted. Detach deletes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_source_deleted: Option<OnSourceDeleted>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum SourceKind {
    HostedCluster,
    TenantControlPlane,
    ClusterAPI,
    Klusterlet,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImportedAgent {
    /// The agent's --max-mode. The default is Enforce. It is lowered to the hosting cluster's own, and with the source Klusterlet to Enforce.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_mode: Option<Mode>,
    /// The agent's image. The default is the hosting cluster's own, or with the source Klusterlet the hub's --agent-image. It may differ from that only in its tag or digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnSourceDeleted {
    Keep,
    Detach,
}

impl ImportRule {
    /// The name of the ManagedCluster for one source. It may be no valid name.
    pub fn cluster_name(&self, host: &str, source: &ObjectKey) -> String {
        let template = self.name_template.as_deref().unwrap_or(DEFAULT_NAME_TEMPLATE);
        template.replace("{host}", host).replace("{namespace}", &source.namespace).replace("{name}", &source.name)
    }

    /// Those of a source's labels that its ManagedCluster gets.
    pub fn copied_labels(&self, labels: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let copied = labels.iter().filter(|(key, _)| glob::any(&self.copy_labels, key) && !is_reserved_label(key));
        copied.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// Tests a source's labels. A selector that is not valid selects none.
    pub fn selects(&self) -> impl Fn(&BTreeMap<String, String>) -> bool + use<> {
        let selector = self.selector.as_ref().map_or(Ok(Selector::default()), Selector::compile);
        move |labels| selector.as_ref().is_ok_and(|selector| selector.matches(labels))
    }

    pub fn max_mode(&self) -> Mode {
        self.agent.as_ref().and_then(|agent| agent.max_mode).unwrap_or(Mode::Enforce)
    }

    /// The image to install, with a tag as the chart gives it one.
    ///
    /// Another repository than that of `default` would let the hub run any code in the cluster.
    pub fn image(&self, default: &str) -> Result<String, String> {
        let image = self.agent.as_ref().and_then(|agent| agent.image.as_deref()).unwrap_or(default);
        let repository = crate::image::repository(default);
        if crate::image::repository(image) == repository {
            let (name, version) = crate::image::split(image);
            Ok(format!("{name}:{version}"))
        } else {
            Err(format!("agent.image is not in the repository {repository}; change only the tag or the digest"))
        }
    }
}

pub(super) fn is_reserved_label(key: &str) -> bool {
    glob::any(&RESERVED_LABELS, key)
}

impl SourceKind {
    /// The kind of the objects that are the sources.
    pub fn object_kind(self) -> &'static str {
        match self {
            Self::HostedCluster => "HostedCluster",
            Self::TenantControlPlane => "TenantControlPlane",
            Self::ClusterAPI => "Cluster",
            Self::Klusterlet => "ManagedCluster",
        }
    }
}

impl fmt::Display for SourceKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}
