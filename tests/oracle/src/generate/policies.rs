//! The theme of NodePlacements that combine. It works out the nodes that they allow from their meaning in the manual.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::draft::Draft;
use super::merge;

/// The NodePlacements of a case.
pub struct Policies {
    pub specs: Vec<Value>,
    pub cluster_labels: Value,
    /// The names of the nodes that the pod and the policies which target it allow together.
    pub allowed: BTreeSet<String>,
}

/// What a node's labels must meet.
type Test = Box<dyn Fn(&Value) -> bool>;

pub fn combined(draft: &mut Draft) {
    for node in draft.all_nodes() {
        for key in ["rack", "tenant", "disk", "model"] {
            if draft.random.percent(85) {
                let value = draft.random.pick(&["a", "a", "a", "b"]);
                draft.label_node(node, key, value);
            }
        }
    }
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "job", "controller": true});
    let on_rack = json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]});
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_rack]}});
    let own = json!({"nodeSelector": {"pool": "worker"}, "affinity": {"nodeAffinity": affinity}});
    merge(&mut draft.template, json!({"metadata": {"ownerReferences": [owner]}, "spec": own}));

    let strategy = draft.random.pick(&["Merge", "Replace", "ReplaceAll"]);
    let selector = json!({"case": draft.name, "pool": "infra"});
    let mut specs = vec![spec(
        &json!({"namespaces": {"names": [draft.name]}}),
        json!({"nodeSelector": selector, "strategy": strategy}),
    )];
    let mut tests: Vec<Test> = vec![Box::new(|labels| labels["pool"] == "infra")];
    if strategy != "ReplaceAll" {
        tests.push(Box::new(|labels| labels["rack"] == "a"));
    }

    for (fields, test) in additions() {
        if draft.random.percent(45) {
            let (target, matches) = target(draft);
            specs.push(spec(&target, fields));
            tests.extend(matches.then_some(test));
        }
    }
    let allowed =
        draft.nodes.iter().map(|node| &node["metadata"]).filter(|node| tests.iter().all(|test| test(&node["labels"])));
    let allowed = allowed.filter_map(|node| node["name"].as_str()).map(String::from).collect();
    draft.policies = Some(Policies { specs, cluster_labels: json!({"example.com/model": "a"}), allowed });
}

/// The fields of Additive policies, each with its meaning.
fn additions() -> [(Value, Test); 5] {
    let expression = |key, operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
    let additions: [(Value, Test); 5] = [
        (
            json!({"avoidNodes": {"matchLabels": {"tenant": "a", "disk": "b"}}}),
            Box::new(|labels| !(labels["tenant"] == "a" && labels["disk"] == "b")),
        ),
        (
            json!({"avoidNodes": {"matchExpressions": [expression("tenant", "NotIn", &["a"]), expression("rack", "Exists", &[])]}}),
            Box::new(|labels| !(labels["tenant"] != "a" && labels["rack"].is_string())),
        ),
        (
            json!({"avoidNodes": {"matchExpressions": [expression("disk", "DoesNotExist", &[])]}}),
            Box::new(|labels| labels["disk"].is_string()),
        ),
        (
            json!({"nodeSelectorFrom": [{"key": "model", "clusterLabel": "example.com/model"}]}),
            Box::new(|labels| labels["model"] == "a"),
        ),
        // It loses to the Exclusive policy.
        (json!({"priority": -1, "nodeSelector": {"pool": "worker"}}), Box::new(|_| true)),
    ];
    additions.map(|(mut fields, test)| {
        fields["combine"] = json!("Additive");
        (fields, test)
    })
}

/// A target, and whether it matches the case's pod.
fn target(draft: &mut Draft) -> (Value, bool) {
    let (mut target, matches) = draft.random.pick(&[
        (json!({}), true),
        (json!({"ownerKinds": ["StatefulSet", "Job"]}), true),
        (json!({"resources": ["cpu"]}), true),
        (json!({"ownerKinds": ["Deployment"]}), false),
        (json!({"resources": ["example.com/absent"]}), false),
    ]);
    let (prefix, has_prefix) = draft.random.pick(&[("c*", true), ("c*", true), ("c*", true), ("d*", false)]);
    target["namespaces"] = json!({"names": [prefix]});
    (target, matches && has_prefix)
}

fn spec(target: &Value, mut fields: Value) -> Value {
    merge(&mut fields, json!({"mode": "Enforce", "whenUnsatisfiable": "Pend", "targets": [target]}));
    fields
}
