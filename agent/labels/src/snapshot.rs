//! The summaries of a cluster's objects, and which kinds have been listed completely.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_crds::interner::Interner;
use berth_crds::kind::Kind;
use serde::Deserialize;
use serde_json::Value;

use crate::edit::Target;
use crate::field::Field;
use crate::kinds;
use crate::object::{Object, ObjectSummary};
use crate::record::Record;

/// An object's namespace and name.
pub(crate) type ObjectKey = (String, String);

/// An object that selects namespaces or pods.
#[derive(Clone, Copy)]
pub(crate) struct SelectingObject<'a> {
    pub kind: &'static str,
    pub object_key: &'a ObjectKey,
}

impl std::fmt::Display for SelectingObject<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (namespace, name) = self.object_key;
        let slash = if namespace.is_empty() { "" } else { "/" };
        write!(formatter, "{} {namespace}{slash}{name}", self.kind)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    summaries: BTreeMap<Kind, BTreeMap<ObjectKey, Stored>>,
    complete: BTreeSet<Kind>,
    shared: Interner<ObjectSummary>,
    records: Interner<Record>,
    node_names: Interner<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub version: Box<str>,
    pub summary: Arc<ObjectSummary>,
    /// A pod's node, if its spec was read.
    pub node: Option<Arc<String>>,
}

impl Snapshot {
    /// A whole cluster, from objects that each have `apiVersion` and `kind`. Objects of other `kinds` are skipped.
    pub fn of<'a>(kinds: &BTreeSet<Kind>, objects: impl IntoIterator<Item = &'a Value>) -> Result<Self, String> {
        let mut snapshot = Self { complete: kinds.clone(), ..Self::default() };
        objects.into_iter().try_for_each(|object| snapshot.add(kinds, object))?;
        Ok(snapshot)
    }

    /// Stores an object that has `apiVersion` and `kind`, if it is of one of these kinds.
    pub fn add(&mut self, kinds: &BTreeSet<Kind>, object: &Value) -> Result<(), String> {
        let Some(kind) = kinds.iter().find(|kind| kinds::is_read_as(object, **kind)) else { return Ok(()) };
        let read = Object::deserialize(object).map_err(|error| {
            let message = format!("cannot read {} {}: {error}", kind.kind, object["metadata"]["name"]);
            berth_crds::names::clip(&message, 500)
        });
        self.put(*kind, read?);
        Ok(())
    }

    /// Stores an object. Returns whether anything but its resource version changed.
    pub fn put(&mut self, kind: Kind, mut object: Object) -> bool {
        let namespace = object.metadata.namespace.take();
        let name = object.metadata.name.take();
        let object_key = (namespace.unwrap_or_default(), name.unwrap_or_default());
        let version = object.metadata.resource_version.take().unwrap_or_default().into();
        let node = if kind == Kind::POD { object.take_node().map(|name| self.node_names.intern(name)) } else { None };
        let mut summary = if kinds::only_selects(kind) {
            let Some(summary) = ObjectSummary::of_selector(object) else {
                return self.summaries.entry(kind).or_default().remove(&object_key).is_some();
            };
            summary
        } else {
            ObjectSummary::new(kind, object, &mut self.records)
        };
        if kind == Kind::NAMESPACE {
            // The API server adds this label, but a manifest lacks it.
            summary.labels.insert("kubernetes.io/metadata.name".into(), object_key.1.clone());
        }
        let summary = self.shared.intern(summary);
        let stored = Stored { version, summary: summary.clone(), node: node.clone() };
        let old = self.summaries.entry(kind).or_default().insert(object_key, stored);
        old.is_none_or(|old| old.summary != summary || old.node != node)
    }

    /// Changes an object's labels, and not the record of who owns them.
    pub(crate) fn relabel(&mut self, target: &Target, changes: &crate::Changes) {
        let of_kind = self.summaries.entry(kinds::of(target.kind)).or_default();
        let Some(stored) = of_kind.get_mut(&(target.namespace.clone(), target.name.clone())) else { return };
        let labels = &mut Arc::make_mut(&mut stored.summary).labels;
        labels.retain(|key, _| !changes.contains_key(key));
        labels.extend(changes.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))));
    }

    pub fn remove(&mut self, kind: Kind, namespace: String, name: String) {
        self.summaries.entry(kind).or_default().remove(&(namespace, name));
    }

    pub fn forget(&mut self, kind: Kind) {
        self.summaries.remove(&kind);
        self.shared.sweep();
        self.records.sweep();
        self.node_names.sweep();
        self.complete.remove(&kind);
    }

    /// Says whether a kind has been listed completely. A policy that reads an incomplete kind is not evaluated.
    pub fn set_complete(&mut self, kind: Kind, complete: bool) {
        if complete {
            self.complete.insert(kind);
        } else {
            self.complete.remove(&kind);
        }
    }

    /// The first of these kinds that is not complete.
    pub fn lacks(&self, kinds: impl IntoIterator<Item = Kind>) -> Option<Kind> {
        kinds.into_iter().find(|kind| !self.complete.contains(kind))
    }

    pub fn version(&self, target: &Target) -> Option<&str> {
        Some(&self.stored(kinds::of(target.kind), &target.namespace, &target.name)?.version)
    }

    pub fn value(&self, target: &Target, field: Field, key: &str) -> Option<&str> {
        self.get(kinds::of(target.kind), &target.namespace, &target.name)?.value(field, key)
    }

    pub(crate) fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&ObjectSummary> {
        Some(&self.stored(kind, namespace, name)?.summary)
    }

    fn stored(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Stored> {
        self.summaries.get(&kind)?.get(&(namespace.to_owned(), name.to_owned()))
    }

    /// The objects of one namespace, each with its name.
    pub(crate) fn within<'a>(
        &'a self,
        kind: Kind,
        namespace: &str,
    ) -> impl Iterator<Item = (&'a String, &'a ObjectSummary)> + use<'a> {
        let start = (namespace.to_owned(), String::new());
        let onwards = self.summaries.get(&kind).map(|summaries| summaries.range(start.clone()..)).into_iter().flatten();
        onwards
            .take_while(move |((owner_namespace, _), _)| *owner_namespace == start.0)
            .map(|((_, name), stored)| (name, &*stored.summary))
    }

    pub(crate) fn all(&self, kind: Kind) -> impl Iterator<Item = (&ObjectKey, &ObjectSummary)> {
        self.all_stored(kind).map(|(object_key, stored)| (object_key, &*stored.summary))
    }

    pub(crate) fn all_stored(&self, kind: Kind) -> impl Iterator<Item = (&ObjectKey, &Stored)> {
        self.summaries.get(&kind).into_iter().flatten()
    }
}
