//! Keeps the JSON schemas in `schemas/` current. They are laid out as kubeconform expects, and cover what people write.

use std::path::Path;

use serde_json::{Value, json};

use super::{tests::keep_current, *};

const WRITTEN_BY_SERVERS: [&str; 5] = ["Assignment", "ClusterReport", "HistoryPage", "PlacementDecision", "Preview"];

/// Turns a CRD's OpenAPI schema into JSON Schema, in which an unknown field is an error. As for the API server, a
/// field with a default may be missing, and an optional one may be null.
fn convert(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    let is_open = keywords.contains_key("x-kubernetes-preserve-unknown-fields");
    keywords.remove("nullable");
    let mut required = keywords.remove("required").and_then(|list| list.as_array().cloned()).unwrap_or_default();
    for (name, field) in keywords.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        required.retain(|other| other != name || field.get("default").is_none());
        if !required.contains(&name.as_str().into()) {
            allow_null(field);
        }
    }
    if !required.is_empty() {
        keywords.insert("required".into(), required.into());
    }
    keywords.retain(|keyword, _| !keyword.starts_with("x-kubernetes-") && keyword != "format");
    if keywords.contains_key("properties") && !is_open {
        keywords.insert("additionalProperties".into(), false.into());
    }
    for (keyword, inner) in keywords {
        match keyword.as_str() {
            "properties" => inner.as_object_mut().unwrap().values_mut().for_each(convert),
            "items" | "additionalProperties" => convert(inner),
            _ => {}
        }
    }
}

fn allow_null(schema: &mut Value) {
    if let Some(kind) = schema.get_mut("type") {
        *kind = json!([kind.take(), "null"]);
    }
    for (keyword, null) in [("enum", Value::Null), ("anyOf", json!({"type": "null"}))] {
        if let Some(choices) =
            schema.get_mut(keyword).and_then(Value::as_array_mut).filter(|choices| !choices.contains(&null))
        {
            choices.push(null);
        }
    }
}

#[test]
fn the_json_schemas_are_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../schemas");
    for crd in [hub(), agent()].concat().iter().filter(|crd| !WRITTEN_BY_SERVERS.contains(&&*crd.spec.names.kind)) {
        let (group, kind, version) = (&crd.spec.group, &crd.spec.names.kind, &crd.spec.versions[0]);
        let mut schema = json!(version.schema)["openAPIV3Schema"].take();
        convert(&mut schema);
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        let mut required = schema["required"].as_array().cloned().unwrap_or_default();
        required.extend(["apiVersion", "kind", "metadata"].map(Value::from));
        schema["required"] = required.into();
        let fields = &mut schema["properties"];
        fields["apiVersion"] =
            json!({"description": "The group and version.", "const": format!("{group}/{}", version.name)});
        fields["kind"] = json!({"description": "The kind of object.", "const": kind});
        fields["metadata"] = json!({"description": "The name, namespace, labels and annotations.", "type": "object"});
        if fields.get("status").is_some() {
            fields["status"] = json!({"description": "What controllers report. A manifest needs none."});
        }
        let path = folder.join(format!("{group}/{}_{}.json", kind.to_lowercase(), version.name));
        keep_current(&path, &format!("{schema:#}\n"));
    }
}

#[test]
fn an_editor_takes_null_and_a_missing_default_and_refuses_an_unknown_field() {
    let mut schema = json!({"type": "object", "required": ["name", "weight"], "properties": {
        "name": {"type": "string"},
        "weight": {"type": "integer", "format": "int32", "default": 1},
        "format": {"type": "string", "enum": ["a"], "nullable": true},
    }});
    convert(&mut schema);
    let expected = json!({"type": "object", "required": ["name"], "additionalProperties": false, "properties": {
        "name": {"type": "string"},
        "weight": {"type": ["integer", "null"], "default": 1},
        "format": {"type": ["string", "null"], "enum": ["a", null]},
    }});
    assert_eq!(schema, expected);
}
