//! Does to an object of one of Berth's CRDs what the API server would: convert, prune, default and check it.

use std::sync::LazyLock;

use anyhow::ensure;
use berth_crds::{
    berth::{CLUSTER_IMPORT, LABEL_PROPAGATION, NODE_PLACEMENT, validate},
    manifest, names, ocm, v1alpha1,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinitionSpec as Definition, JSONSchemaProps as Schema,
};
use serde_json::Value;

use super::{
    document::Document,
    step::{Step, path},
    walk::{MAX_FAULTS, SchemaWalker, nearest},
    warnings::Warnings,
};

static DEFINITIONS: LazyLock<Vec<Definition>> =
    LazyLock::new(|| [manifest::hub(), manifest::agent()].concat().into_iter().map(|crd| crd.spec).collect());

/// The core kinds without which an audit would check too little.
const CORE_KINDS: [&str; 3] = ["Namespace", "Node", "Pod"];

/// Versions that OCM once served. Apart from what `upgrade` changes, they have the fields of the present one.
const FORMER_VERSIONS: [&str; 2] = ["v1alpha1", "v1beta1"];

/// A warning if the document's group or kind looks like a misspelling of one that Berth reads.
pub fn mistyped(document: &Document) -> Option<String> {
    let group = document.api().0;
    let kind = document.kind();
    if definition(document).is_some() {
        return None;
    }
    if document.object["apiVersion"] == "v1" {
        let letters = kind.trim_matches(|character: char| !character.is_alphanumeric());
        let meant = CORE_KINDS.into_iter().find(|known| *known != kind && known.eq_ignore_ascii_case(letters));
        if let Some(meant) = meant {
            return Some(format!("the kind {kind} is unknown, and is skipped; did you mean {meant}?"));
        }
    }
    // Nobody else has a kind with the name of one of Berth's policies.
    let is_policy = [NODE_PLACEMENT, LABEL_PROPAGATION, CLUSTER_IMPORT].contains(&kind);
    let is_near = |crd: &&Definition| is_policy || nearest(group, [&*crd.group].into_iter(), 0.9).is_some();
    // In Berth's own group, any other kind is a mistake.
    let least = if group == "berth.dev" { 0.0 } else { 0.85 };
    let meant = nearest(kind, DEFINITIONS.iter().filter(is_near).map(|crd| &*crd.names.kind), least)?;
    let meant_group = &DEFINITIONS.iter().find(|crd| crd.names.kind == meant)?.group;
    Some(if meant_group == group {
        format!("the kind {kind} is unknown, and is skipped; did you mean {meant}?")
    } else {
        format!("the kind {kind} of {group:?} is unknown, and is skipped; did you mean {meant} of {meant_group}?")
    })
}

pub fn definition(document: &Document) -> Option<&'static Definition> {
    DEFINITIONS.iter().find(|crd| crd.group == document.api().0 && crd.names.kind == document.kind())
}

/// Brings an object of one of Berth's kinds to the version that a hub stores, and returns its definition.
pub fn resolve(document: &mut Document, warnings: &mut Warnings) -> anyhow::Result<Option<&'static Definition>> {
    let (group, version) = document.api();
    let kind = document.kind();
    ensure!(
        kind.is_ascii() && group.is_ascii(),
        "{}: apiVersion or kind has a character that is not ASCII; type them again",
        document.origin.at(&[])
    );
    let Some(definition) = definition(document) else {
        if let Some(message) = mistyped(document) {
            warnings.add(&document.origin, &["kind".into()], &message);
        }
        return Ok(None);
    };
    let wanted = definition.versions.iter().find(|version| version.storage).map_or(version, |stored| &stored.name);
    if version != wanted {
        let former = group == ocm::GROUP && FORMER_VERSIONS.contains(&version);
        let place = ["apiVersion".into()];
        ensure!(former, "{}: {kind} has no version {version:?}; use {group}/{wanted}", document.origin.at(&place));
        if !v1alpha1::KINDS.contains(&kind) {
            let message = format!("a hub refuses a {kind} of {version}, though it counts here; use {group}/{wanted}");
            warnings.add(&document.origin, &place, &message);
        }
        let api = format!("{group}/{wanted}");
        upgrade(&mut document.object);
        document.object["apiVersion"] = api.into();
    }
    Ok(Some(definition))
}

/// Converts, prunes, defaults and validates an object. The error has one line for each fault.
pub fn admit(document: &mut Document, namespace: &str, warnings: &mut Warnings) -> anyhow::Result<()> {
    let Some(definition) = resolve(document, warnings)? else { return Ok(()) };
    let Some(stored) = definition.versions.iter().find(|version| version.storage) else { return Ok(()) };
    let Document { object, origin, .. } = document;
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    ensure!(
        !name.is_empty(),
        "{}: metadata.name is missing or is not text; give the object a name",
        origin.at(&["metadata".into()])
    );
    if let Err(error) = names::dns_subdomain(name) {
        warnings.add(origin, &["metadata".into(), "name".into()], &error.to_string());
    }
    let mut walk = SchemaWalker::new(origin, warnings);
    let mut metadata = object.as_object_mut().and_then(|fields| fields.remove("metadata")).unwrap_or_default();
    walk.metadata(&mut metadata, (definition.scope == "Namespaced").then_some(namespace));
    if let Some(schema) = stored.schema.as_ref().and_then(|schema| schema.open_api_v3_schema.as_ref()) {
        walk.check(object, schema);
    }
    object["metadata"] = metadata;

    // The hub's webhook makes these further checks. Skip those on a field that the schema has already refused.
    let is_refused =
        |field: &[Step]| walk.faults.iter().any(|(other, _)| other.starts_with(field) || field.starts_with(other));
    let faults = validate::faults(&definition.names.kind, &object["spec"]).into_iter();
    let faults = faults.map(|fault| (path(&fault.field), fault)).filter(|(field, _)| !is_refused(field));
    let faults = Vec::from_iter(faults.take(MAX_FAULTS));
    if object["metadata"]["uid"].is_string() {
        // One invalid policy that a hub has stored must not make its whole dump unreadable.
        walk.finish()?;
        faults.iter().for_each(|(field, fault)| warnings.add(origin, field, &fault.to_string()));
        return Ok(());
    }
    walk.faults.extend(faults.into_iter().map(|(field, fault)| {
        let line = format!("{}: {fault}", origin.at(&field));
        (field, line)
    }));
    walk.finish()
}

/// Gives an admitted object the defaults that it lacks. Lists are left as they are.
pub fn fill_defaults(document: &mut Document) {
    fn fill(value: &mut Value, schema: &Schema) {
        let Some(fields) = value.as_object_mut() else { return };
        for (name, property) in schema.properties.iter().flatten() {
            if let Some(default) = &property.default {
                fields.entry(name).or_insert_with(|| default.0.clone());
            }
            fields.get_mut(name).into_iter().for_each(|value| fill(value, property));
        }
    }
    let stored = definition(document).and_then(|crd| crd.versions.iter().find(|version| version.storage));
    if let Some(schema) = stored.and_then(|version| version.schema.as_ref()?.open_api_v3_schema.as_ref()) {
        fill(&mut document.object, schema);
    }
}

/// Prunes and checks the `spec` of an object whose kind is not one of Berth's.
pub fn conform(document: &mut Document, spec: &Schema, warnings: &mut Warnings) -> anyhow::Result<()> {
    let mut walk = SchemaWalker::new(&document.origin, warnings);
    if let Some(value) = document.object.get_mut("spec").filter(|value| !value.is_null()) {
        walk.inside("spec".into(), value, spec);
    }
    walk.finish()
}

fn upgrade(object: &mut Value) {
    if object["kind"].as_str().is_some_and(|kind| kind.starts_with("Placement")) {
        v1alpha1::up(object);
    }
    let selector_type = object.pointer_mut("/spec/clusterSelector/selectorType");
    if let Some(legacy) = selector_type.filter(|value| **value == "LegacyClusterSetLabel") {
        *legacy = "ExclusiveClusterSetLabel".into();
    }
}
