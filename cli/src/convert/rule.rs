//! Turns a PlacementRule into the Placement that selects the same clusters, and warns where none can.

use std::{collections::BTreeMap, sync::LazyLock};

use berth_crds::{ocm, v1alpha1};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use serde_json::{Value, json};

use super::{remove, remove_annotation};
use crate::input::{self, Document, Step, Warnings};

pub const API_VERSION: &str = "apps.open-cluster-management.io/v1";
pub const KIND: &str = "PlacementRule";

const AVAILABLE: &str = "ManagedClusterConditionAvailable";
const RULE_DISABLED: &str = "apps.open-cluster-management.io/experimental-controller-disable";
const USER: &str = "open-cluster-management.io/user-identity";
const USER_GROUP: &str = "open-cluster-management.io/user-group";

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

pub fn convert(document: &mut Document, warnings: &mut Warnings) -> anyhow::Result<()> {
    input::conform(document, &SPEC, warnings)?;
    let rule = document.object["spec"].take();
    document.object["apiVersion"] = v1alpha1::STORAGE_API_VERSION.into();
    document.object["kind"] = "Placement".into();
    remove(&mut document.object, "status");
    document.object["spec"] = json!({});
    // This checks all but the spec. It fills in defaults, so it gets a copy.
    input::admit(&mut document.clone(), "default", warnings)?;

    let Document { object, origin } = document;
    let warn = &mut |path: &[&str], message: &str| {
        warnings.add(origin, &Vec::from_iter(path.iter().copied().map(Step::from)), message);
    };
    metadata(&mut object["metadata"], &rule, warn);
    object["spec"] = spec(&rule, warn);
    Ok(())
}

fn metadata(metadata: &mut Value, rule: &Value, warn: Warn) {
    if metadata["name"].as_str().is_some_and(|name| name.len() > 63) {
        warn(&["metadata", "name"], "a Placement whose name is over 63 characters gets no decisions; shorten it");
    }
    if remove(metadata, "finalizers").is_some_and(|finalizers| !items(&finalizers).is_empty()) {
        warn(
            &["metadata", "finalizers"],
            "the finalizers are dropped, since their controllers wait for a PlacementRule",
        );
    }
    remove_annotation(metadata, USER_GROUP);
    if remove_annotation(metadata, USER).is_some() {
        warn(
            &["metadata", "annotations", USER],
            "a Placement is not limited to the clusters that its author may see; bind only the sets that it may use",
        );
    }
    let scheduler = rule["schedulerName"].as_str().filter(|name| !matches!(*name, "" | "default" | "mcm"));
    let disabled = remove_annotation(metadata, RULE_DISABLED).is_some_and(|it| it == "true");
    if disabled || scheduler.is_some() {
        metadata["annotations"][ocm::SCHEDULING_DISABLED_ANNOTATION] = "true".into();
        warn(
            if disabled { &["metadata", "annotations", RULE_DISABLED] } else { &["spec", "schedulerName"] },
            "another controller decides for this rule, so the Placement has scheduling turned off; \
             check that the controller supports Placements",
        );
    }
}

fn spec(rule: &Value, warn: Warn) -> Value {
    let (mut spec, mut selector) = (json!({}), Value::Null);
    if let Some(labels) = label_selector(rule, warn) {
        selector["labelSelector"] = labels;
    }
    // Of two entries for one type, the last counts.
    let conditions = items(&rule["clusterConditions"]).iter();
    let conditions = conditions.map(|it| ["type", "status"].map(|key| it[key].as_str().unwrap_or_default()));
    let mut conditions = BTreeMap::from_iter(conditions.map(|[kind, status]| (kind, status)));
    if conditions.get(AVAILABLE) == Some(&"True") {
        // The hub's taints keep the others out.
        conditions.remove(AVAILABLE);
    } else {
        let tolerate = |taint| json!({"key": taint, "operator": "Exists"});
        spec["tolerations"] = json!([ocm::UNREACHABLE_TAINT, ocm::UNAVAILABLE_TAINT].map(tolerate));
    }
    if !conditions.is_empty() {
        selector["celSelector"]["celExpressions"] = conditions.into_iter().map(condition).collect();
    }
    if !selector.is_null() {
        spec["predicates"] = json!([{"requiredClusterSelector": selector}]);
    }
    if let Some(replicas) = rule.get("clusterReplicas") {
        spec["numberOfClusters"] = replicas.clone();
        if *replicas != 0 {
            warn(
                &["spec", "clusterReplicas"],
                "the Placement chooses afresh, so it may pick other clusters than the rule has; compare with berth plan",
            );
        }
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

fn label_selector(rule: &Value, warn: Warn) -> Option<Value> {
    let selector = rule.get("clusterSelector").filter(|selector| **selector != json!({}));
    let names = Vec::from_iter(items(&rule["clusters"]).iter().map(|cluster| &cluster["name"]));
    if names.is_empty() {
        return selector.cloned();
    }
    warn(&["spec", "clusters"], "like the rule, the Placement finds these by the label name; check that they have it");
    if selector.is_some() {
        warn(
            &["spec", "clusterSelector"],
            "spec.clusterSelector is dropped, since a rule with spec.clusters ignores it",
        );
    }
    Some(json!({"matchExpressions": [{"key": "name", "operator": "In", "values": names}]}))
}

/// A rule passes a cluster that lacks the condition.
fn condition((kind, status): (&str, &str)) -> String {
    // A JSON string is also a CEL string.
    let (kind, status) = (json!(kind), json!(status));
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

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
