//! Works out which parts of a cluster an expression can read, and keeps only those.
//!
//! An expression gives the same answer on the kept parts as on the whole cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use berth_crds::ocm::ManagedCluster;
use berth_crds::quantity::{Quantity, format_milli};
use serde_json::{Value as Json, json};

use crate::tree::Node;
use crate::value::Value;

/// Finds the names and values in the cluster's AddOnPlacementScore of a given name.
pub type Scores<'a> = dyn Fn(&str) -> Option<Vec<(String, i64)>> + 'a;

/// The fields of `managedCluster` and the score resources that expressions can read. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reads {
    fields: Fields,
    scores: BTreeSet<Arc<str>>,
    /// Whether the name of some score resource is computed.
    any_score: bool,
}

/// Either all of a value, or some of its fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Fields {
    all: bool,
    some: BTreeMap<Arc<str>, Fields>,
}

impl Fields {
    fn insert(&mut self, path: &[Arc<str>]) {
        match path {
            _ if self.all => {}
            [] => *self = Self { all: true, some: BTreeMap::new() },
            [first, rest @ ..] => self.some.entry(first.clone()).or_default().insert(rest),
        }
    }

    fn merge(&mut self, other: &Self) {
        if other.all {
            self.insert(&[]);
        } else if !self.all {
            other.some.iter().for_each(|(name, inner)| self.some.entry(name.clone()).or_default().merge(inner));
        }
    }

    fn extract(&self, json: Json) -> Json {
        match json {
            Json::Object(mut fields) if !self.all => {
                let field = |(name, inner): (&Arc<str>, &Self)| {
                    Some((name.to_string(), inner.extract(fields.remove(&**name)?)))
                };
                self.some.iter().filter_map(field).collect()
            }
            _ => json,
        }
    }
}

impl Reads {
    pub(crate) fn of(root: &Node) -> Self {
        let mut reads = Self::default();
        let mut pending = vec![root];
        while let Some(node) = pending.pop() {
            if let Some(path) = path(node) {
                reads.fields.insert(&path);
            } else if let Node::Scores(parts) = node {
                let [cluster, name] = &**parts;
                match name {
                    Node::Constant(Value::Str(name)) => reads.scores.extend([name.clone()]),
                    _ => reads.any_score = true,
                }
                if !matches!(cluster, Node::Cluster) {
                    reads.fields.insert(&["metadata".into(), "name".into()]);
                    pending.push(cluster);
                }
                pending.push(name);
            } else {
                pending.extend(node.children());
            }
        }
        reads
    }

    /// Adds what `other` reads.
    pub fn merge(&mut self, other: &Self) {
        self.fields.merge(&other.fields);
        self.scores.extend(other.scores.iter().cloned());
        self.any_score |= other.any_score;
    }

    /// Whether nothing of the cluster's spec or status can be read.
    pub fn uses_only_metadata(&self) -> bool {
        !self.fields.all && self.fields.some.keys().all(|part| &**part == "metadata")
    }

    pub fn uses_scores(&self) -> bool {
        self.any_score || !self.scores.is_empty()
    }

    /// Whether the AddOnPlacementScore of this name can be read.
    pub fn uses_score(&self, resource: &str) -> bool {
        self.any_score || self.scores.contains(resource)
    }
}

/// The keys that lead from `managedCluster` to `node`, if they are all constant.
fn path(node: &Node) -> Option<Vec<Arc<str>>> {
    match node {
        Node::Cluster => Some(Vec::new()),
        Node::Access(_, parts) => {
            let [container, Node::Constant(Value::Str(key))] = &**parts else { return None };
            let mut path = path(container)?;
            path.push(key.clone());
            Some(path)
        }
        _ => None,
    }
}

/// The parts of one cluster that some [`Reads`] name. Clones share them. The default holds nothing.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    value: Option<Value>,
    /// The value as JSON. Equal facts give equal answers.
    text: Box<str>,
}

impl Facts {
    pub fn of(cluster: &ManagedCluster, reads: &Reads) -> Self {
        let fields = &reads.fields;
        if *fields == Fields::default() {
            return Self::default();
        }
        let wanted = |part: &&str| fields.all || fields.some.contains_key(*part);
        let parts = ["metadata", "spec", "status"].into_iter().filter(wanted);
        let json = fields.extract(parts.map(|name| (name, encode_part(cluster, name))).collect());
        Self { value: Some(Value::from_json(&json, true)), text: json.to_string().into() }
    }

    pub(crate) fn value(&self) -> Value {
        self.value.clone().unwrap_or_else(|| Value::map([]))
    }
}

impl PartialEq for Facts {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Facts {}

impl Hash for Facts {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

/// One part of the cluster as Go encodes it: empty collections are absent, and empty structs are present.
fn encode_part(cluster: &ManagedCluster, name: &str) -> Json {
    let encoded = match name {
        "metadata" => serde_json::to_value(&cluster.metadata),
        "spec" => serde_json::to_value(&cluster.spec),
        _ => serde_json::to_value(&cluster.status),
    };
    let mut fields = if let Ok(Json::Object(fields)) = encoded { fields } else { Default::default() };
    fields.retain(|_, field| *field != json!({}) && *field != json!([]) && *field != json!(0));
    if name == "status" {
        fields.entry("version").or_insert(json!({}));
        let lists = fields.iter_mut().filter(|(name, _)| ["capacity", "allocatable"].contains(&name.as_str()));
        for amount in lists.filter_map(|(_, list)| list.as_object_mut()).flat_map(|list| list.values_mut()) {
            if let Some(text) = amount.as_str().and_then(canonical) {
                *amount = text.into();
            }
        }
    }
    Json::Object(fields)
}

/// Go rewrites a quantity such as `8000m` as `8`. One with an exponent or three decimal places stays as it is.
fn canonical(text: &str) -> Option<String> {
    let quantity = Quantity::parse(text)?;
    let places = quantity.fraction.len() + if quantity.suffix == "m" { 2 } else { 0 };
    let has_exponent = quantity.suffix.contains(|c: char| c.is_ascii_digit());
    if places >= 3 || has_exponent || matches!(quantity.suffix, "n" | "u") {
        return None;
    }
    Some(format_milli(quantity.to_milli()?, quantity.is_binary()))
}
