//! Walks an object beside its schema: it prunes unknown fields, fills in defaults and notes each fault.

use std::{
    collections::HashMap,
    sync::{LazyLock, Mutex, PoisonError},
};

use anyhow::{bail, ensure};
use berth_crds::names::{self, clip};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps as Schema, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use regex_automata::nfa::thompson::pikevm::PikeVM;
use serde_json::{Map, Value};

use super::{
    origin::Origin,
    step::{Dotted, Step},
    warnings::Warnings,
};

/// At most this many faults are reported for one object.
pub const MAX_FAULTS: usize = 30;
const METADATA_FIELDS: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Whether `text` matches a pattern of one of Berth's CRDs.
fn matches(pattern: &str, text: &str) -> bool {
    static COMPILED: LazyLock<Mutex<HashMap<String, Option<PikeVM>>>> = LazyLock::new(Mutex::default);
    let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    let regex = compiled.entry(pattern.into()).or_insert_with(|| PikeVM::new(pattern).ok());
    regex.as_ref().is_none_or(|regex| regex.is_match(&mut regex.create_cache(), text))
}

/// The known name that is most like `word`, if their similarity, from 0 to 1, is at least `least`.
pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>, least: f64) -> Option<&'a str> {
    let word = clip(word.trim(), 100).to_lowercase();
    let scored = known.map(|name| (strsim::normalized_damerau_levenshtein(&word, &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score >= least).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

pub struct SchemaWalker<'a> {
    origin: &'a Origin,
    warnings: &'a mut Warnings,
    path: Vec<Step>,
    /// The path of each faulty field, and a message that begins with its file and line.
    pub faults: Vec<(Vec<Step>, String)>,
}

impl<'a> SchemaWalker<'a> {
    pub fn new(origin: &'a Origin, warnings: &'a mut Warnings) -> Self {
        Self { origin, warnings, path: Vec::new(), faults: Vec::new() }
    }

    /// Its error has one line for each fault.
    pub fn finish(self) -> anyhow::Result<()> {
        let lines = Vec::from_iter(self.faults.into_iter().take(MAX_FAULTS).map(|(_, line)| line));
        ensure!(lines.is_empty(), "{}", lines.join("\n"));
        Ok(())
    }

    fn require(&self, holds: bool, problem: impl FnOnce() -> String) -> anyhow::Result<()> {
        if holds {
            return Ok(());
        }
        let field = if self.path.is_empty() { "the object".into() } else { Dotted(&self.path).to_string() };
        bail!("{}: {field} {}", self.origin.at(&self.path), problem())
    }

    /// Checks a value against its schema. Returns false, and records the fault, if the value itself is invalid.
    pub fn check(&mut self, value: &mut Value, schema: &Schema) -> bool {
        let Err(fault) = self.value(value, schema) else { return true };
        self.faults.push((self.path.clone(), fault.to_string()));
        false
    }

    /// Like [`Self::check`], for a field or an item of the current value.
    pub fn inside(&mut self, step: Step, value: &mut Value, schema: &Schema) -> bool {
        if self.faults.len() >= MAX_FAULTS {
            return true;
        }
        self.path.push(step);
        let can_stay = self.check(value, schema);
        self.path.pop();
        can_stay
    }

    fn warn_of_unknown<'k>(&mut self, name: &str, known: impl Iterator<Item = &'k str>) {
        let path = [&self.path[..], &[name.into()]].concat();
        let hint = nearest(name, known, 0.5).map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
        self.warnings.add(self.origin, &path, &format!("the field {} is unknown, and is ignored{hint}", Dotted(&path)));
    }

    /// `namespace` is the default for an object without one. It is `None` for a cluster-scoped kind.
    pub fn metadata(&mut self, metadata: &mut Value, namespace: Option<&str>) {
        self.path.push("metadata".into());
        let text = Schema { type_: Some("string".into()), ..Schema::default() };
        let additional_properties = Some(JSONSchemaPropsOrBool::Schema(Box::new(text.clone())));
        let texts = Schema { type_: Some("object".into()), additional_properties, ..Schema::default() };
        for (field, schema) in [("labels", &texts), ("annotations", &texts), ("namespace", &text)] {
            let Some(value) = metadata.get_mut(field).filter(|value| !value.is_null()) else { continue };
            // Kubernetes reads a label without a value as an empty one.
            let entries = value.as_object_mut().into_iter().flat_map(Map::values_mut);
            entries.filter(|entry| entry.is_null()).for_each(|entry| *entry = "".into());
            self.inside(field.into(), value, schema);
        }
        let keys = metadata.as_object().into_iter().flat_map(Map::keys);
        for unknown in keys.filter(|key| !METADATA_FIELDS.contains(&key.as_str())) {
            self.warn_of_unknown(unknown, METADATA_FIELDS.into_iter());
        }
        self.path.pop();
        self.warn_of_bad_names(metadata);
        let Some(fields) = metadata.as_object_mut() else { return };
        fields.remove("managedFields");
        let own = fields.remove("namespace").filter(|own| own.as_str().is_some_and(|own| !own.is_empty()));
        if let Some(default) = namespace {
            fields.insert("namespace".into(), own.unwrap_or_else(|| default.into()));
        }
    }

    fn warn_of_bad_names(&mut self, metadata: &Value) {
        let entries = |field: &str| metadata[field].as_object().into_iter().flatten();
        let mut warn = |path: &[&str], checked: Result<(), names::NameError>| {
            if let Err(error) = checked {
                let path = Vec::from_iter(["metadata"].iter().chain(path).map(|step| Step::from(*step)));
                self.warnings.add(self.origin, &path, &error.to_string());
            }
        };
        for (key, value) in entries("labels") {
            warn(&["labels", key], names::label_key(key).and(names::label_value(value.as_str().unwrap_or_default())));
        }
        for (key, _) in entries("annotations") {
            warn(&["annotations", key], names::annotation_key(key));
        }
        if let Some(namespace) = metadata["namespace"].as_str().filter(|namespace| !namespace.is_empty()) {
            warn(&["namespace"], names::dns_label(namespace));
        }
    }

    fn value(&mut self, value: &mut Value, schema: &Schema) -> anyhow::Result<()> {
        let (fits, wanted) = match schema.type_.as_deref() {
            _ if schema.x_kubernetes_int_or_string == Some(true) => {
                (value.is_i64() || value.is_string(), "must be a whole number or text; put a fraction in quotes")
            }
            Some("string") if schema.format.as_deref() == Some("date-time") => (
                value.as_str().is_some_and(|text| text.parse::<jiff::Timestamp>().is_ok()),
                "must be a time such as 2026-01-31T09:00:00Z",
            ),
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
        let bounds =
            |least: Option<i64>, most: Option<i64>| (least.map(|bound| bound as f64), most.map(|bound| bound as f64));
        let (size, unit, (least, most)) = match &*value {
            Value::Number(number) => (number.as_f64().unwrap_or_default(), "", (schema.minimum, schema.maximum)),
            Value::String(text) => {
                (text.chars().count() as f64, " characters long", bounds(schema.min_length, schema.max_length))
            }
            Value::Array(items) => (items.len() as f64, " items long", bounds(schema.min_items, schema.max_items)),
            _ => (0.0, "", (None, None)),
        };
        if let Some(least) = least {
            self.require(size >= least, || format!("is {size}{unit}; the minimum is {least}"))?;
        }
        if let Some(most) = most {
            self.require(size <= most, || format!("is {size}{unit}; the maximum is {most}"))?;
        }
        // Patterns are slow, and a dump has a lot of status, which a server has validated already.
        if let (Some(pattern), Some(text)) = (&schema.pattern, value.as_str())
            && self.path.first() != Some(&"status".into())
        {
            self.require(matches(pattern, text), || format!("is {:?}, but must match {pattern}", clip(text, 40)))?;
        }
        match (value, &schema.items) {
            (Value::Object(fields), _) if schema.x_kubernetes_preserve_unknown_fields != Some(true) => {
                self.fields(fields, schema)
            }
            (Value::Array(items), Some(JSONSchemaPropsOrArray::Schema(schema))) => {
                items.iter_mut().enumerate().for_each(|(index, item)| _ = self.inside(Step::Item(index), item, schema));
                Ok(())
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
            if !known {
                self.warn_of_unknown(name, properties().map(|(name, _)| name.as_str()));
            } else if value.is_null() && schema.properties.is_none() {
                let path = [&self.path[..], &[name.as_str().into()]].concat();
                self.warnings.add(
                    self.origin,
                    &path,
                    &format!("{} has no value, and is ignored; write \"\" for an empty one", Dotted(&path)),
                );
            }
            known && !value.is_null()
        });
        for (name, default) in properties().filter_map(|(name, property)| Some((name, property.default.as_ref()?))) {
            fields.entry(name).or_insert_with(|| default.0.clone());
        }
        let missing = Vec::from_iter(schema.required.iter().flatten().filter(|name| !fields.contains_key(*name)));
        // Without its faulty fields, the rest of the object can still be read and checked.
        fields.retain(|name, value| {
            schema_of(name).is_none_or(|schema| self.inside(name.as_str().into(), value, schema))
        });
        for name in missing {
            if let Err(fault) = self.require(false, || format!("lacks the field {name}; add it")) {
                self.faults.push(([&self.path[..], &[name.as_str().into()]].concat(), fault.to_string()));
            }
        }
        Ok(())
    }
}
