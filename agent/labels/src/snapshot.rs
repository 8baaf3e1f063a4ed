//! The summaries of a cluster's objects, and which kinds have been listed completely.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_crds::interner::Interner;
use berth_crds::kind::Kind;
use berth_rules::{Namespaced, set_namespaced};
use serde::Deserialize;
use serde_json::Value;

use crate::edit::Target;
use crate::field::Field;
use crate::kinds;
use crate::object::{Object, ObjectSummary};
use crate::record::Record;

/// An object's namespace and name.
pub(crate) type ObjectKey<'a> = (&'a str, &'a str);

/// An object that selects namespaces or pods.
#[derive(Clone, Copy)]
pub(crate) struct SelectingObject<'a> {
    pub kind: &'static str,
    pub object_key: ObjectKey<'a>,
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
    summaries: BTreeMap<Kind, Namespaced<Stored>>,
    complete: BTreeSet<Kind>,
    shared: Interner<ObjectSummary>,
    records: Interner<Record>,
    node_names: Interner<String>,
}

#[derive(Clone, Debug, PartialEq)]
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
        let namespace = object.metadata.namespace.take().unwrap_or_default();
        let name = object.metadata.name.take().unwrap_or_default();
        let version = object.metadata.resource_version.take().unwrap_or_default().into();
        let node = if kind == Kind::POD { object.take_node().map(|name| self.node_names.intern(name)) } else { None };
        if kind == Kind::NAMESPACE {
            // The API server adds this label, but a manifest lacks it.
            object.metadata.labels.get_or_insert_default().insert("kubernetes.io/metadata.name".into(), name.clone());
        }
        let summary = if kinds::only_selects(kind) {
            let Some(summary) = ObjectSummary::of_selector(object) else { return self.remove(kind, &namespace, &name) };
            summary
        } else {
            ObjectSummary::new(kind, object, &mut self.records)
        };
        let stored = Stored { version, summary: self.shared.intern(summary), node };
        let old = self.stored(kind, &namespace, &name);
        let has_changed = old.is_none_or(|old| old.summary != stored.summary || old.node != stored.node);
        set_namespaced(self.summaries.entry(kind).or_default(), &namespace, &name, Some(stored));
        has_changed
    }

    /// Changes an object's labels, and not the record of who owns them.
    pub(crate) fn relabel(&mut self, target: &Target, changes: &crate::Changes) {
        let in_namespace = self.summaries.entry(kinds::of(target.kind)).or_default().get_mut(&target.namespace);
        let Some(stored) = in_namespace.and_then(|objects| objects.get_mut(target.name.as_str())) else { return };
        let mut labels = stored.summary.labels.unpack();
        labels.retain(|key, _| !changes.contains_key(key));
        labels.extend(changes.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))));
        Arc::make_mut(&mut stored.summary).labels = (&labels).into();
    }

    /// Returns whether the object was there.
    pub fn remove(&mut self, kind: Kind, namespace: &str, name: &str) -> bool {
        set_namespaced(self.summaries.entry(kind).or_default(), namespace, name, None)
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

    pub fn count(&self, kind: Kind) -> usize {
        self.summaries.get(&kind).into_iter().flat_map(BTreeMap::values).map(BTreeMap::len).sum()
    }

    pub(crate) fn stored(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Stored> {
        self.summaries.get(&kind)?.get(namespace)?.get(name)
    }

    /// The objects of one namespace.
    pub(crate) fn within<'a>(
        &'a self,
        kind: Kind,
        namespace: &str,
    ) -> impl Iterator<Item = (ObjectKey<'a>, &'a ObjectSummary)> + use<'a> {
        let objects = self.summaries.get(&kind).and_then(|namespaces| namespaces.get_key_value(namespace));
        objects.into_iter().flat_map(keyed).map(|(object_key, stored)| (object_key, &*stored.summary))
    }

    pub(crate) fn all(&self, kind: Kind) -> impl Iterator<Item = (ObjectKey<'_>, &ObjectSummary)> {
        self.all_stored(kind).map(|(object_key, stored)| (object_key, &*stored.summary))
    }

    pub(crate) fn all_stored(&self, kind: Kind) -> impl Iterator<Item = (ObjectKey<'_>, &Stored)> {
        self.summaries.get(&kind).into_iter().flatten().flat_map(keyed)
    }
}

fn keyed<'a>(
    (namespace, objects): (&'a String, &'a BTreeMap<Box<str>, Stored>),
) -> impl Iterator<Item = (ObjectKey<'a>, &'a Stored)> {
    objects.iter().map(|(name, stored)| ((namespace.as_str(), &**name), stored))
}
