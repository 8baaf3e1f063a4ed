//! Pods and nodes as they are watched: without `managedFields` and a node's images, which are most of their weight.

use std::collections::BTreeMap;

use berth_rules::trimmed_metadata;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::api::resource::Quantity};
use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;

/// A page of a list is held in memory whole, so its size sets the agent's peak memory.
pub const PAGE_SIZE: u32 = 50;

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::Pod)]
pub struct Pod {
    #[serde(deserialize_with = "trimmed_metadata")]
    metadata: ObjectMeta,
    spec: Option<core::PodSpec>,
    status: Option<core::PodStatus>,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::Node)]
pub struct Node {
    #[serde(default, deserialize_with = "trimmed_metadata")]
    metadata: ObjectMeta,
    pub spec: Option<core::NodeSpec>,
    pub status: Option<NodeStatus>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct NodeStatus {
    pub capacity: Option<BTreeMap<String, Quantity>>,
    pub allocatable: Option<BTreeMap<String, Quantity>>,
    conditions: Option<Vec<core::NodeCondition>>,
    #[serde(rename = "declaredFeatures")]
    declared_features: Option<Vec<String>>,
}

impl From<Pod> for core::Pod {
    fn from(Pod { metadata, spec, status }: Pod) -> Self {
        Self { metadata, spec, status }
    }
}

impl From<Node> for berth_rules::Node {
    fn from(Node { metadata, spec, mut status }: Node) -> Self {
        let declared_features = status.as_mut().and_then(|status| status.declared_features.take()).unwrap_or_default();
        let status = status.map(|NodeStatus { capacity, allocatable, conditions, .. }| core::NodeStatus {
            capacity,
            allocatable,
            conditions,
            ..core::NodeStatus::default()
        });
        Self { declared_features, ..core::Node { metadata, spec, status }.into() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(spec: Value, status: Value) -> Value {
        let metadata = json!({
            "name": "a", "namespace": "n", "uid": "1", "labels": {"app": "a"}, "generation": 3,
            "annotations": {"kubernetes.io/config.mirror": ""}, "deletionTimestamp": "2026-01-01T00:00:00Z",
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "2", "controller": true}],
            "managedFields": [{"manager": "kubelet", "fieldsV1": {"f:status": {}}}],
        });
        json!({"metadata": metadata, "spec": spec, "status": status})
    }

    #[test]
    fn summaries_are_those_of_the_whole_objects() {
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        let pod = object(json!({"containers": [], "nodeName": "x"}), json!({"conditions": conditions}));
        let summary = |pod: core::Pod| berth_rules::Summariser::default().summarise(&pod).unwrap();
        assert_eq!(summary(Pod::deserialize(&pod).unwrap().into()), summary(core::Pod::deserialize(&pod).unwrap()));

        let status = json!({"conditions": conditions, "allocatable": {"cpu": "2"}, "images": [{"names": ["i"]}]});
        let mut node = object(json!({"taints": [{"key": "k", "effect": "NoSchedule"}]}), status);
        node["metadata"]["deletionTimestamp"].take();
        let whole = berth_rules::Node::from(core::Node::deserialize(&node).unwrap());
        assert!(whole.open);
        assert_eq!(berth_rules::Node::from(Node::deserialize(&node).unwrap()), whole);
    }
}
