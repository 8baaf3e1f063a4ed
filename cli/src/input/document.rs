//! One Kubernetes object, from a file or from a cluster.

use std::sync::Arc;

use anyhow::Context;
use berth_crds::key::ObjectKey;
use serde::Deserialize;
use serde_json::{Value, json};

use super::origin::Origin;

/// The kinds that grow with a cluster.
const BULKY: [(&str, &str); 7] = [
    ("", "Event"),
    ("", "Node"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("", "Pod"),
    ("apps", "ReplicaSet"),
    ("batch", "Job"),
];

/// One object, and where it came from.
#[derive(Clone, Debug)]
pub struct Document {
    pub object: Value,
    pub origin: Origin,
    /// The object as JSON, if `object` is only a part of it.
    whole: Option<Arc<str>>,
}

/// Takes the objects that it wants as soon as they are read, and hands back the others.
pub type Sieve<'a> = &'a (dyn Fn(Document) -> Option<Document> + Sync);

impl Document {
    pub fn new(object: Value, origin: Origin) -> Self {
        Self { object, origin, whole: None }
    }

    /// Saves memory by dropping fields from `object` that are needed only through [`Self::read`].
    pub fn abridge(&mut self, whole: Arc<str>, drop_fields: impl FnOnce(&mut Value)) {
        self.whole = Some(whole);
        drop_fields(&mut self.object);
    }

    pub fn is_bulky(&self) -> bool {
        BULKY.contains(&(self.api().0, self.kind()))
    }

    /// Abridges a bulky object to its type and name. As JSON, it takes a tenth of the memory.
    pub fn packed(mut self) -> Self {
        if self.is_bulky() {
            let (ObjectKey { namespace, name }, whole) = (self.key(), self.object.to_string());
            self.abridge(whole.into(), |object| {
                let metadata = json!({"namespace": namespace, "name": name});
                *object = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata});
            });
        }
        self
    }

    /// The whole object as JSON, if it is abridged.
    pub fn whole(&self) -> Option<&Arc<str>> {
        self.whole.as_ref()
    }

    pub fn kind(&self) -> &str {
        self.object["kind"].as_str().unwrap_or_default()
    }

    /// The API group and version.
    pub fn api(&self) -> (&str, &str) {
        let api = self.object["apiVersion"].as_str().unwrap_or_default();
        api.split_once('/').unwrap_or(("", api))
    }

    pub fn key(&self) -> ObjectKey {
        let [namespace, name] =
            ["namespace", "name"].map(|field| self.object["metadata"][field].as_str().unwrap_or_default());
        ObjectKey::new(namespace, name)
    }

    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> anyhow::Result<T> {
        self.whole
            .as_deref()
            .map_or_else(|| T::deserialize(&self.object), serde_json::from_str)
            .with_context(|| format!("{}: this {} cannot be read", self.origin.at(&[]), self.kind()))
    }
}
