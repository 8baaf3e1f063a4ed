//! Does to an object of one of Berth's CRDs what the API server would: convert, prune, default and check it.

use std::sync::LazyLock;

use anyhow::{anyhow, ensure};
use berth_crds::{manifest, names, names::clip, ocm, v1alpha1};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinitionSpec as Definition, JSONSchemaProps as Schema, JSONSchemaPropsOrArray,
    JSONSchemaPropsOrBool,
};
use serde_json::{Map, Value};

use super::{Document, Origin, Step, Warnings, origin::Dotted};

static DEFINITIONS: LazyLock<Vec<Definition>> =
    LazyLock::new(|| [manifest::hub(), manifest::agent()].concat().into_iter().map(|crd| crd.spec).collect());

/// Versions that OCM once served. Apart from what `upgrade` changes, they have the fields of the present one.
const FORMER_VERSIONS: [&str; 2] = ["v1alpha1", "v1beta1"];

pub fn admit(document: &mut Document, namespace: &str, warnings: &mut Warnings) -> anyhow::Result<()> {
    let (group, version) = document.api();
    let plain = document.kind().is_ascii() && group.is_ascii();
    ensure!(
        plain,
        "{}: apiVersion or kind has a character that is not ASCII; type them again",
        document.origin.at(&[])
    );
    let mut of_group = DEFINITIONS.iter().filter(|definition| definition.group == group);
    let Some(definition) = of_group.clone().find(|definition| definition.names.kind == document.kind()) else {
        if let Some(meant) = nearest(document.kind(), of_group.by_ref().map(|definition| &definition.names.kind), 0.85)
        {
            let message = format!("the kind {} is unknown, and is skipped; did you mean {meant}?", document.kind());
            warnings.add(&document.origin, &["kind".into()], &message);
        }
        return Ok(());
    };
    let Some(stored) = definition.versions.iter().find(|version| version.storage) else { return Ok(()) };
    if version != stored.name {
        let (place, kind, wanted) = (|| document.origin.at(&["apiVersion".into()]), document.kind(), &stored.name);
        let former = group == ocm::GROUP && FORMER_VERSIONS.contains(&version);
        ensure!(former, "{}: {kind} has no version {version:?}; use {group}/{wanted}", place());
        upgrade(&mut document.object);
        document.object["apiVersion"] = format!("{}/{wanted}", definition.group).into();
    }
    let Document { object, origin } = document;
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let named = !name.is_empty();
    ensure!(
        named,
        "{}: metadata.name is missing or is not text; give the object a name",
        origin.at(&["metadata".into()])
    );
    if let Err(error) = names::dns_subdomain(name) {
        warnings.add(origin, &["metadata".into(), "name".into()], &error.to_string());
    }
    let mut walk = Walk { origin, warnings, path: vec!["metadata".into()] };
    let mut metadata = object.as_object_mut().and_then(|fields| fields.remove("metadata")).unwrap_or_default();
    walk.metadata(&mut metadata, (definition.scope == "Namespaced").then_some(namespace))?;
    walk.path.clear();
    if let Some(schema) = stored.schema.as_ref().and_then(|schema| schema.open_api_v3_schema.as_ref()) {
        walk.value(object, schema)?;
    }
    object["metadata"] = metadata;
    Ok(())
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
    let definition = DEFINITIONS.iter().find(|it| it.group == document.api().0 && it.names.kind == document.kind());
    let stored = definition.and_then(|it| it.versions.iter().find(|version| version.storage));
    if let Some(schema) = stored.and_then(|it| it.schema.as_ref()?.open_api_v3_schema.as_ref()) {
        fill(&mut document.object, schema);
    }
}

/// Prunes and checks the `spec` of an object whose kind is not one of Berth's.
pub fn conform(document: &mut Document, spec: &Schema, warnings: &mut Warnings) -> anyhow::Result<()> {
    let mut walk = Walk { origin: &document.origin, warnings, path: vec!["spec".into()] };
    document.object.get_mut("spec").filter(|it| !it.is_null()).map_or(Ok(()), |value| walk.value(value, spec))
}

fn upgrade(object: &mut Value) {
    if object["kind"].as_str().is_some_and(|kind| kind.starts_with("Placement")) {
        v1alpha1::up(object);
    }
    let selector_type = object.pointer_mut("/spec/clusterSelector/selectorType");
    if let Some(legacy) = selector_type.filter(|it| **it == "LegacyClusterSetLabel") {
        *legacy = "ExclusiveClusterSetLabel".into();
    }
}

fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a String>, least: f64) -> Option<&'a String> {
    let word = clip(word, 100).to_lowercase();
    let scored = known.map(|name| (strsim::normalized_damerau_levenshtein(&word, &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score >= least).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

struct Walk<'a> {
    origin: &'a Origin,
    warnings: &'a mut Warnings,
    path: Vec<Step>,
}

impl Walk<'_> {
    fn require(&self, holds: bool, problem: impl FnOnce() -> String) -> anyhow::Result<()> {
        holds.then_some(()).ok_or_else(|| {
            let field = if self.path.is_empty() { "the object".into() } else { Dotted(&self.path).to_string() };
            anyhow!("{}: {field} {}", self.origin.at(&self.path), problem())
        })
    }

    fn inside(&mut self, step: Step, walk: impl FnOnce(&mut Self) -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.path.push(step);
        walk(self)?;
        self.path.pop();
        Ok(())
    }

    fn metadata(&mut self, metadata: &mut Value, namespace: Option<&str>) -> anyhow::Result<()> {
        let text = Schema { type_: Some("string".into()), ..Schema::default() };
        let additional_properties = Some(JSONSchemaPropsOrBool::Schema(Box::new(text.clone())));
        let texts = Schema { type_: Some("object".into()), additional_properties, ..Schema::default() };
        for (field, schema) in [("labels", &texts), ("annotations", &texts), ("namespace", &text)] {
            let Some(value) = metadata.get_mut(field).filter(|value| !value.is_null()) else { continue };
            // Kubernetes reads a label without a value as an empty one.
            let entries = value.as_object_mut().into_iter().flat_map(Map::values_mut);
            entries.filter(|entry| entry.is_null()).for_each(|entry| *entry = "".into());
            self.inside(field.into(), |walk| walk.value(value, schema))?;
        }
        let Some(fields) = metadata.as_object_mut() else { return Ok(()) };
        fields.remove("managedFields");
        let own = fields.remove("namespace").filter(|own| own.as_str().is_some_and(|own| !own.is_empty()));
        fields.extend(namespace.map(|namespace| ("namespace".into(), own.unwrap_or_else(|| namespace.into()))));
        Ok(())
    }

    fn value(&mut self, value: &mut Value, schema: &Schema) -> anyhow::Result<()> {
        let (fits, wanted) = match schema.type_.as_deref() {
            Some("object") => (value.is_object(), "must be a map of fields"),
            Some("array") => (value.is_array(), "must be a list, each item after a dash"),
            Some("string") => (value.is_string(), "must be text; put it in quotes"),
            Some("integer") => (value.is_i64(), "must be a whole number, without quotes"),
            Some("boolean") => (value.is_boolean(), "must be true or false, without quotes"),
            _ => (true, ""),
        };
        self.require(fits, || format!("is {}, but {wanted}", clip(&value.to_string(), 40)))?;
        if let Some(allowed) = &schema.enum_ {
            let names = || allowed.iter().filter_map(|one| one.0.as_str()).collect::<Vec<_>>().join(", ");
            self.require(allowed.iter().any(|one| one.0 == *value), || format!("is {value}; use one of {}", names()))?;
        }
        let bounds = |least: Option<i64>, most: Option<i64>| (least.map(|it| it as f64), most.map(|it| it as f64));
        let (size, unit, (least, most)) = match &*value {
            Value::Number(number) => (number.as_f64().unwrap_or_default(), "", (schema.minimum, schema.maximum)),
            Value::String(text) => {
                (text.chars().count() as f64, " characters long", bounds(schema.min_length, schema.max_length))
            }
            Value::Array(items) => (items.len() as f64, " items long", bounds(schema.min_items, schema.max_items)),
            _ => (0.0, "", (None, None)),
        };
        self.require(least.is_none_or(|least| size >= least), || {
            format!("is {size}{unit}; the least is {}", least.unwrap_or(size))
        })?;
        self.require(most.is_none_or(|most| size <= most), || {
            format!("is {size}{unit}; the most is {}", most.unwrap_or(size))
        })?;
        match (value, &schema.items) {
            (Value::Object(fields), _) if schema.x_kubernetes_preserve_unknown_fields != Some(true) => {
                self.fields(fields, schema)
            }
            (Value::Array(items), Some(JSONSchemaPropsOrArray::Schema(schema))) => {
                let mut items = items.iter_mut().enumerate();
                items.try_for_each(|(index, item)| self.inside(Step::Item(index), |walk| walk.value(item, schema)))
            }
            _ => Ok(()),
        }
    }

    fn fields(&mut self, fields: &mut Map<String, Value>, schema: &Schema) -> anyhow::Result<()> {
        let properties = || schema.properties.iter().flatten();
        let schema_of = |name: &str| match &schema.additional_properties {
            Some(JSONSchemaPropsOrBool::Schema(any)) => Some(&**any),
            _ => schema.properties.as_ref()?.get(name),
        };
        let envelope = |path: &[Step], name: &str| path.is_empty() && matches!(name, "apiVersion" | "kind");
        fields.retain(|name, value| {
            let known = schema_of(name).is_some() || envelope(&self.path, name);
            let path = || [&self.path[..], &[name.as_str().into()]].concat();
            if !known {
                let meant = nearest(name, properties().map(|(name, _)| name), 0.5);
                let hint = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
                self.warnings.add(
                    self.origin,
                    &path(),
                    &format!("the field {} is unknown, and is ignored{hint}", Dotted(&path())),
                );
            } else if value.is_null() && schema.properties.is_none() {
                self.warnings.add(
                    self.origin,
                    &path(),
                    &format!("{} has no value, and is ignored; write \"\" for an empty one", Dotted(&path())),
                );
            }
            known && !value.is_null()
        });
        for (name, default) in properties().filter_map(|(name, property)| Some((name, property.default.as_ref()?))) {
            fields.entry(name).or_insert_with(|| default.0.clone());
        }
        for name in schema.required.iter().flatten() {
            self.require(fields.contains_key(name), || format!("lacks the field {name}; add it"))?;
        }
        fields.iter_mut().try_for_each(|(name, value)| match schema_of(name) {
            Some(schema) => self.inside(name.as_str().into(), |walk| walk.value(value, schema)),
            None => Ok(()),
        })
    }
}
