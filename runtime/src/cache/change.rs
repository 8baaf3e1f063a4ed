//! What the cache tells a subscriber.

use std::fmt;

use kube::api::ObjectMeta;
use serde::Deserialize;

/// An object's namespace and name. The namespace is empty for a cluster-scoped object.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(default)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn of(metadata: &ObjectMeta) -> Self {
        Self {
            namespace: metadata.namespace.clone().unwrap_or_default(),
            name: metadata.name.clone().unwrap_or_default(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => formatter.write_str(&self.name),
            namespace => write!(formatter, "{namespace}/{}", self.name),
        }
    }
}

/// How far a projection can be trusted. One that has several sources is in the greatest of their states.
///
/// Unless it is Fresh, nothing may be evicted, confirmed, removed or reported as compliant on its account.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// It has every object, and follows their changes.
    Fresh,
    /// A list is under way, so objects may be missing, and deleted ones may still be there.
    #[default]
    Syncing,
    /// Its watch or its list has failed for `--stale-after` or longer.
    Stale,
}

#[derive(Debug)]
pub enum Change<K> {
    Upsert(K),
    Remove(Key),
    /// The object exists, but does not fit the type `K`. This has been logged.
    ///
    /// It never counts as deleted: a projection keeps what it last read, and may use the metadata to report the object.
    Unreadable(Box<Unreadable>),
    /// The state from now on. Before `Fresh`, whatever vanished meanwhile has been removed.
    State(State),
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Unreadable {
    pub metadata: ObjectMeta,
    #[serde(skip)]
    pub error: String,
}
