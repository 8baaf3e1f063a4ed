//! Generates the reference of fields from the CRDs that the hub and the agent install.

use berth_crds::manifest;
use serde_json::Value;

use super::generated::{assert_page_is_current, code_list, table};

const TEST_FILTER: &str = "manual::fields";
const HEADER: [&str; 4] = ["Field", "Type", "Default", "Description"];

/// Types of Kubernetes, each with a field that identifies it. The reference names them, and leaves out their fields.
const KUBERNETES_TYPES: [(&str, &str); 3] = [
    ("LabelSelector", "matchLabels"),
    ("Condition", "lastTransitionTime"),
    ("NodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"),
];

/// The keywords of a schema that limit a value, each with the words before and after its number.
const LIMITS: [(&str, &str, &str); 5] = [
    ("minimum", "At least", ""),
    ("maximum", "At most", ""),
    ("maxLength", "At most", " characters"),
    ("maxItems", "At most", " items"),
    ("maxProperties", "At most", " keys"),
];

#[test]
fn the_reference_has_the_fields_of_every_kind() {
    let mut index = Vec::new();
    for (location, crds) in [("Hub", manifest::hub()), ("Managed cluster", manifest::agent())] {
        for crd in crds {
            let version = &crd.spec.versions[0];
            let schema = serde_json::to_value(&version.schema).unwrap()["openAPIV3Schema"].take();
            let kind = &crd.spec.names.kind;
            let api_version = format!("`{}/{}`", crd.spec.group, version.name);
            let file = format!("fields/{}.md", kind.to_lowercase());

            let page = format!(
                "# Fields of {kind}\n\n{}\n\nIts API version is {api_version}, and its scope is {}. \
                 The [index](../fields.md) explains the notation.\n{}",
                description(&schema),
                crd.spec.scope,
                sections(&schema),
            );
            assert_page_is_current(&file, TEST_FILTER, &page);
            let short_names = code_list(crd.spec.names.short_names.iter().flatten());
            index.push([format!("[{kind}]({file})"), api_version, short_names, location.to_owned()]);
        }
    }
    let page = format!(
        "# Fields\n\n\
         These pages show the schemas of Berth's CRDs, as `kubectl explain` does. In a field's path, `[]` stands for each\n\
         item of a list. A required field is required only if its parent is present. LabelSelector, Condition and\n\
         NodeAffinity are the usual Kubernetes types.\n\n{}",
        table(["Kind", "API version", "Short names", "Installed in"], index)
    );
    assert_page_is_current("fields.md", TEST_FILTER, &page);
}

/// One section for `spec` and one for `status`. A kind without a spec, such as ClusterReport, has its fields at the top.
fn sections(schema: &Value) -> String {
    let mut top = schema.clone();
    let fields = top["properties"].as_object_mut().unwrap();
    fields.retain(|name, _| !["apiVersion", "kind", "metadata"].contains(&name.as_str()));
    let mut text = String::new();
    for name in ["spec", "status"] {
        if let Some(part) = fields.remove(name) {
            text += &format!("\n## {name}\n\n{}", table(HEADER, rows("", &part)));
        }
    }
    if !fields.is_empty() {
        text += &format!("\n{}", table(HEADER, rows("", &top)));
    }
    text
}

/// A row for each field of an object, followed by the rows of the fields inside it.
fn rows(prefix: &str, object: &Value) -> Vec<[String; 4]> {
    let mut found = Vec::new();
    if kubernetes_type(object).is_some() {
        return found;
    }
    let required = object["required"].as_array().cloned().unwrap_or_default();
    for (name, field) in object["properties"].as_object().into_iter().flatten() {
        let default = match field.get("default") {
            Some(default) => code_list([plain(default)]),
            None if required.contains(&Value::from(name.as_str())) => "Required".to_owned(),
            None => String::new(),
        };
        found.push([format!("`{prefix}{name}`"), type_name(field), default, description(field)]);
        match field.get("items") {
            Some(item) => found.extend(rows(&format!("{prefix}{name}[]."), item)),
            None => found.extend(rows(&format!("{prefix}{name}."), field)),
        }
    }
    found
}

fn kubernetes_type(schema: &Value) -> Option<&'static str> {
    let found = KUBERNETES_TYPES.iter().find(|(_, field)| schema["properties"].get(field).is_some());
    found.map(|(name, _)| *name)
}

fn type_name(schema: &Value) -> String {
    if let Some(name) = kubernetes_type(schema) {
        name.to_owned()
    } else if let Some(values) = schema["enum"].as_array() {
        code_list(values.iter().filter(|value| !value.is_null()).map(plain))
    } else if let Some(item) = schema.get("items") {
        format!("list of {}", type_name(item))
    } else if schema["additionalProperties"].is_object() {
        format!("map of {}", type_name(&schema["additionalProperties"]))
    } else if schema["x-kubernetes-int-or-string"] == true {
        "integer or string".to_owned()
    } else {
        schema["type"].as_str().unwrap_or("any").to_owned()
    }
}

/// The schema's description, that of a list's items, and its limits.
fn description(schema: &Value) -> String {
    let texts = [&schema["description"], &schema["items"]["description"]];
    let mut sentences = Vec::from_iter(texts.into_iter().filter_map(Value::as_str).map(String::from));
    for (keyword, before, after) in LIMITS {
        // Every unsigned integer has the minimum 0, which says nothing.
        if let Some(limit) = schema[keyword].as_f64().filter(|limit| *limit != 0.0) {
            sentences.push(format!("{before} {limit}{after}."));
        }
    }
    sentences.join(" ")
}

/// A value as it is written in YAML: a string has no quotes unless it is empty.
fn plain(value: &Value) -> String {
    match value.as_str() {
        Some(text) if !text.is_empty() => text.to_owned(),
        _ => value.to_string(),
    }
}
