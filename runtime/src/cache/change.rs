//! What the cache tells a subscriber.

use berth_crds::key::ObjectKey;
use kube::api::ObjectMeta;
use serde::Deserialize;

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
    Remove(ObjectKey),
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
