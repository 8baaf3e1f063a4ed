//! Turns a PlacementRule into the Placement that comes closest to it.

use std::sync::LazyLock;

use berth_crds::{ocm, v1alpha1};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use serde_json::{Value, json};

use super::{
    differences::{self, Difference, OtherObjects},
    json::{items, remove, remove_annotation},
    rule::{DISABLED, USER, USER_GROUP, conditions, has_other_scheduler, is_blank, listed_names, wants_available},
};
use crate::input::{self, Document, Step, Warnings};

/// This many cluster names of the maximum length fit into one CEL expression.
const NAMES_PER_EXPRESSION: usize = 200;

static SPEC: LazyLock<JSONSchemaProps> = LazyLock::new(|| {
    let text = json!({"type": "string"});
    let one_of = |values: [&str; 3]| json!({"type": "string", "enum": values});
    let list = |items: &Value| json!({"type": "array", "items": items});
    let map = |fields: Value, required: &[&str]| json!({"type": "object", "properties": fields, "required": required});
    let expression = map(json!({"key": text, "operator": text, "values": list(&text)}), &["key", "operator"]);
    let labels = json!({"type": "object", "additionalProperties": text});
    let fields = json!({
        "clusterConditions": list(&map(json!({"type": text, "status": text}), &[])),
        "clusterReplicas": {"type": "integer", "minimum": 0, "maximum": i32::MAX},
        "clusterSelector": map(json!({"matchLabels": labels, "matchExpressions": list(&expression)}), &[]),
        "clusters": list(&map(json!({"name": text}), &["name"])),
        "policies": {"type": "array"},
        "resourceHint": map(json!({"type": one_of(["cpu", "memory", ""]), "order": one_of(["asc", "desc", ""])}), &[]),
        "schedulerName": text,
    });
    serde_json::from_value(map(fields, &[])).expect("the schema is well formed")
});

/// Warns about the field at a path.
type Warn<'a> = &'a mut dyn FnMut(&[&str], &str);

/// Returns whether the Placement selects the same clusters. If it may not, warnings say why.
pub fn convert(document: &mut Document, other_objects: &OtherObjects, warnings: &mut Warnings) -> anyhow::Result<bool> {
    let written = document.object["spec"].clone();
    input::conform(document, &SPEC, warnings)?;
    let rule = document.object.clone();
    document.object["apiVersion"] = v1alpha1::STORAGE_API_VERSION.into();
    document.object["kind"] = "Placement".into();
    remove(&mut document.object, "status");
    document.object["spec"] = json!({});
    // This checks all but the spec. It fills in defaults, so it gets a copy.
    input::admit(&mut document.clone(), "default", warnings)?;

    let origin = document.origin.clone();
    let warn = &mut |path: &[&str], message: &str| {
        warnings.add(&origin, &Vec::from_iter(path.iter().copied().map(Step::from)), message);
    };
    metadata(&mut document.object["metadata"], &rule["spec"], warn);
    document.object["spec"] = spec(&rule["spec"], warn);

    let mut differences = differences::find(&rule, document, other_objects);
    if has_lost_a_value(&written, &rule["spec"]) {
        differences
            .push(Difference(&["spec"], "an unknown field may have narrowed the rule; correct or remove it".into()));
    }
    for Difference(path, cause) in &differences {
        warn(path, &format!("this Placement may select other clusters than its rule: {cause}"));
    }
    Ok(differences.is_empty())
}

/// Whether pruning has dropped a value from the spec as it was written.
fn has_lost_a_value(written: &Value, kept: &Value) -> bool {
    match written {
        Value::Object(fields) => fields.iter().any(|(field, value)| has_lost_a_value(value, &kept[field])),
        Value::Array(items) => items.iter().enumerate().any(|(index, item)| has_lost_a_value(item, &kept[index])),
        value => value != kept,
    }
}

fn metadata(metadata: &mut Value, rule: &Value, warn: Warn) {
    if remove(metadata, "finalizers").is_some_and(|finalizers| !items(&finalizers).is_empty()) {
        warn(
            &["metadata", "finalizers"],
            "the finalizers are dropped, since their controllers wait for a PlacementRule",
        );
    }
    remove_annotation(metadata, USER_GROUP);
    remove_annotation(metadata, USER);
    if remove_annotation(metadata, DISABLED).is_some_and(|value| value == "true") || has_other_scheduler(rule) {
        metadata["annotations"][ocm::SCHEDULING_DISABLED_ANNOTATION] = "true".into();
    }
}

fn spec(rule: &Value, warn: Warn) -> Value {
    // A rule ignores taints. But where it asks for Available clusters, the hub's health taints do that job.
    let mut spec = if wants_available(rule) { json!({}) } else { json!({"tolerations": [{"operator": "Exists"}]}) };
    let selectors = selectors(rule, warn).into_iter().filter(|selector| !selector.is_null());
    let predicates = Vec::from_iter(selectors.map(|selector| json!({"requiredClusterSelector": selector})));
    if !predicates.is_empty() {
        spec["predicates"] = predicates.into();
    }
    if let Some(replicas) = rule.get("clusterReplicas") {
        spec["numberOfClusters"] = replicas.clone();
    }
    if let Some(policy) = prioritizers(rule) {
        spec["prioritizerPolicy"] = policy;
    }
    if !items(&rule["policies"]).is_empty() {
        warn(
            &["spec", "policies"],
            "spec.policies has no equivalent, and is dropped; it filters nothing in a rule either",
        );
    }
    spec
}

/// The cluster selector of each predicate. A cluster is selected if it matches any of them.
fn selectors(rule: &Value, warn: Warn) -> Vec<Value> {
    let conditions = conditions(rule).into_iter().filter(|entry| *entry != (ocm::AVAILABLE, "True"));
    let conditions = Vec::from_iter(conditions.map(condition));

    let labels = &rule["clusterSelector"];
    let names = Vec::from_iter(listed_names(rule));
    if names.is_empty() {
        let mut selector = Value::Null;
        let mut labels = labels.clone();
        let expressions = [take_name_requirements(&mut labels), conditions].concat();
        if !is_blank(&labels) {
            selector["labelSelector"] = labels;
        }
        if !expressions.is_empty() {
            selector["celSelector"] = json!({"celExpressions": expressions});
        }
        return vec![selector];
    }
    if !is_blank(labels) {
        warn(
            &["spec", "clusterSelector"],
            "spec.clusterSelector is dropped, since a rule with spec.clusters ignores it",
        );
    }
    let selector = |names| {
        let expressions = Vec::from_iter([is_named(names)].into_iter().chain(conditions.clone()));
        json!({"celSelector": {"celExpressions": expressions}})
    };
    names.chunks(NAMES_PER_EXPRESSION).map(selector).collect()
}

/// A rule finds clusters by the label `name`. Berth's hub does not add that label, so the cluster's name is the default.
fn is_named(names: &[&str]) -> String {
    format!("managedCluster.metadata.?labels.?name.orValue(managedCluster.metadata.name) in {}", json!(names))
}

/// Removes a selector's requirements on the label `name`, and returns them as CEL. A malformed requirement stays.
fn take_name_requirements(selector: &mut Value) -> Vec<String> {
    let mut expressions = Vec::new();
    if let Some(name) = selector.get_mut("matchLabels").and_then(|labels| remove(labels, "name")) {
        expressions.push(is_named(name.as_str().as_slice()));
    }
    let mut is_taken = |requirement: &Value| {
        let names = Vec::from_iter(items(&requirement["values"]).iter().filter_map(Value::as_str));
        expressions.push(match (requirement["operator"].as_str(), names.is_empty()) {
            (Some("In"), false) => is_named(&names),
            (Some("NotIn"), false) => format!("!({})", is_named(&names)),
            (Some("Exists"), true) => "true".into(),
            (Some("DoesNotExist"), true) => "false".into(),
            _ => return false,
        });
        true
    };
    if let Some(requirements) = selector.get_mut("matchExpressions").and_then(Value::as_array_mut) {
        requirements.retain(|requirement| !(requirement["key"] == "name" && is_taken(requirement)));
    }
    if let Some(fields) = selector.as_object_mut() {
        fields.retain(|_, value| *value != json!({}) && *value != json!([]));
    }
    expressions
}

/// A rule passes a cluster that lacks the condition.
fn condition((kind, status): (&str, &str)) -> String {
    // A JSON string is also a CEL string.
    let kind = json!(kind);
    let status = json!(status);
    format!("managedCluster.status.?conditions.orValue([]).all(c, c.type != {kind} || c.status == {status})")
}

fn prioritizers(rule: &Value) -> Option<Value> {
    let only = |name: &str, weight: i32| json!([{"scoreCoordinate": {"builtIn": name}, "weight": weight}]);
    let resource = match rule["resourceHint"]["type"].as_str() {
        Some("cpu") => "ResourceAllocatableCPU",
        Some("memory") => "ResourceAllocatableMemory",
        // A rule keeps the clusters it has. Three times Steady's 100 outweighs the range of Balance, which is 200.
        _ => return rule.get("clusterReplicas").map(|_| json!({"configurations": only("Steady", 3)})),
    };
    let weight = if rule["resourceHint"]["order"] == "asc" { -1 } else { 1 };
    Some(json!({"mode": "Exact", "configurations": only(resource, weight)}))
}
