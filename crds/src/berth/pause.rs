//! Pause: the switch that stops evictions, writes of labels and taints, and rollouts.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    PolicyName,
    validate::{FieldError, at, require},
};
use crate::{
    names::{self, clip},
    selector::Selector,
};

/// The condition of a policy that a Pause applies to. Other policies have no condition of this type.
pub const PAUSED: &str = "Paused";

/// What stands still, and why.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "Pause", category = "berth")]
#[kube(status = "PauseStatus", derive = "PartialEq", derive = "Default")]
#[kube(doc = "A Pause stops evictions, writes of labels and taints, and rollouts. New pods are still steered.")]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".spec.reason"))]
#[kube(printcolumn(name = "Until", type_ = "string", json_path = ".spec.until"))]
#[kube(printcolumn(name = "Confirmed", type_ = "integer", json_path = ".status.confirmed"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct PauseSpec {
    /// Why, for whoever finds the Pause. A ticket's number will do.
    #[schemars(length(min = 1, max = 200))]
    pub reason: String,
    /// When it ends by itself. Without this, it applies until it is deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    /// The policies that it applies to. The default is all, also those that come later.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub policies: Vec<PolicyName>,
    /// The labels of the ManagedClusters that it applies to. The default is all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_selector: Option<LabelSelector>,
}

/// The clusters that are known to have stopped. Each list is in base64, with eight bytes of a digest for each cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PauseStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// The number of clusters whose agents have confirmed this generation.
    pub confirmed: u32,
    /// Those clusters.
    pub confirmed_clusters: String,
    /// The clusters whose agents are too old for a Pause, and from which the hub withholds every spec in the mode Evict.
    pub withheld_clusters: String,
}

impl PauseSpec {
    pub(super) fn faults(&self) -> Vec<FieldError> {
        let mut faults = require(!self.reason.trim().is_empty(), "spec.reason", "is empty; say why");
        faults.extend(at("spec.clusterSelector", self.cluster_selector.as_ref().map(Selector::compile).transpose()));
        for (index, PolicyName { namespace, name, .. }) in self.policies.iter().enumerate() {
            faults.extend(at(&format!("spec.policies[{index}].namespace"), names::dns_label(namespace)));
            faults.extend(at(&format!("spec.policies[{index}].name"), names::dns_subdomain(name)));
        }
        faults
    }
}

/// What one Pause applies to.
#[derive(Clone, Debug, PartialEq)]
pub struct PauseScope {
    pub reason: String,
    pub until: Option<Timestamp>,
    /// It is empty for all policies.
    pub policies: Vec<PolicyName>,
    pub clusters: Selector,
}

impl PauseScope {
    /// A part that cannot be read narrows nothing, so a mistake stops too much and never too little.
    pub fn read(spec: &Value) -> Self {
        let selector = LabelSelector::deserialize(&spec["clusterSelector"]).ok();
        Self {
            reason: clip(spec["reason"].as_str().unwrap_or_default(), 200),
            until: spec["until"].as_str().and_then(|text| text.parse().ok()),
            policies: Deserialize::deserialize(&spec["policies"]).unwrap_or_default(),
            clusters: selector.and_then(|selector| Selector::compile(&selector).ok()).unwrap_or_default(),
        }
    }

    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    pub fn covers_cluster(&self, labels: &BTreeMap<String, String>) -> bool {
        self.clusters.matches(labels)
    }

    pub fn covers_policy(&self, kind: &str, namespace: &str, name: &str) -> bool {
        self.policies.is_empty() || self.policies.iter().any(|policy| policy.is(kind, namespace, name))
    }
}

impl std::fmt::Display for PauseScope {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.policies[..] {
            [] => write!(formatter, "all policies")?,
            [only] => write!(formatter, "{only}")?,
            [first, others @ ..] => write!(formatter, "{first} and {} more", others.len())?,
        }
        match self.clusters.requirements() {
            [] => write!(formatter, " in all clusters")?,
            _ => write!(formatter, " in the clusters with {}", self.clusters)?,
        }
        self.until.map_or(Ok(()), |until| write!(formatter, " until {until:.0}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_part_that_cannot_be_read_widens_the_pause() {
        let (us, late) = (BTreeMap::from([("region".into(), "us".into())]), Timestamp::MAX);
        let narrow = PauseScope::read(&json!({
            "until": "2027-01-09T06:00:00Z",
            "policies": [{"kind": "NodePlacement", "namespace": "a", "name": "infra"}],
            "clusterSelector": {"matchLabels": {"region": "eu"}},
        }));
        let broken = PauseScope::read(&json!({
            "until": "tomorrow",
            "policies": [{"name": "infra"}],
            "clusterSelector": {"matchExpressions": [{"key": "region", "operator": "Is", "values": ["eu"]}]},
        }));
        let applies = |pause: &PauseScope| {
            [pause.is_in_force(late), pause.covers_cluster(&us), pause.covers_policy("LabelPropagation", "a", "infra")]
        };
        assert_eq!([applies(&narrow), applies(&broken)], [[false; 3], [true; 3]]);
        assert!(narrow.covers_policy("NodePlacement", "a", "infra") && narrow.is_in_force(Timestamp::UNIX_EPOCH));
    }
}
