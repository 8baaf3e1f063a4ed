//! Keeps the labeller's snapshot of the cluster current. A kind is watched only while it is asked for, and by its
//! metadata alone where that is enough.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use berth_crds::{berth::LabelTarget, key::ObjectKey, kind::Kind};
use berth_labels::{Object, Snapshot, Target, kinds};
use berth_runtime::cache::{Cache, Change, Changes, State};
use futures::StreamExt;
use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
    core::{DynamicResourceScope, Version},
};
use serde::{
    Deserialize, Deserializer,
    de::{Error, value::MapDeserializer},
};
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio_stream::StreamMap;

use super::{assignments::AssignmentCache, progress::Progress, sources::dynamic};
use crate::policies::Assignments;

/// What one change means for the last evaluation.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    /// Only the `resourceVersion` of this target is new.
    NewVersion(Target),
    /// This pod has come, gone or changed, which affects no other target.
    Pod(Target),
    /// A ReplicaSet, a Job or the like has come, gone or changed. Its selector can only hold back its pods' labels.
    Controller,
    Changed,
    /// A watch has missed changes, so the evaluation's edits and reports may be wrong.
    FellBehind,
}

struct Watched {
    is_metadata_only: bool,
    progress: Progress,
    /// The objects of a kind that has an older version, which is not watched while this one has any.
    keys: Option<BTreeSet<ObjectKey>>,
}

pub struct LabelCache {
    shared: Cache,
    snapshot: Snapshot,
    /// The kinds that were last asked for.
    kinds: BTreeSet<Kind>,
    watched: BTreeMap<Kind, Watched>,
    streams: StreamMap<Kind, Changes<Object>>,
    assignment_updates: watch::Receiver<AssignmentCache>,
    assigned: AssignmentCache,
}

impl LabelCache {
    pub fn new(shared: Cache, mut assignment_updates: watch::Receiver<AssignmentCache>) -> Self {
        let assigned = assignment_updates.borrow_and_update().clone();
        Self {
            shared,
            snapshot: Snapshot::default(),
            kinds: BTreeSet::new(),
            watched: BTreeMap::new(),
            streams: StreamMap::new(),
            assignment_updates,
            assigned,
        }
    }

    /// A kind that is not Fresh is marked as incomplete in it.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// `None` unless they are Fresh.
    pub fn assignments(&self) -> Option<&Assignments> {
        self.assigned.progress.is_fresh().then_some(&self.assigned.assignments)
    }

    /// Keeps exactly these kinds in the snapshot.
    pub fn follow(&mut self, kinds: &BTreeSet<Kind>, needs_nodes_of_pods: bool) {
        for kind in self.kinds.clone().difference(kinds) {
            self.close(*kind);
        }
        self.kinds.clone_from(kinds);
        for &kind in kinds {
            let is_metadata_only = kinds::is_metadata_enough(kind, needs_nodes_of_pods);
            if self.has_newer_version(kind) {
                if self.watched.contains_key(&kind) {
                    self.close(kind);
                }
                self.snapshot.set_complete(kind, true);
            } else if self.watched.get(&kind).is_none_or(|watched| watched.is_metadata_only != is_metadata_only) {
                self.close(kind);
                let open = if is_metadata_only { open::<true> } else { open::<false> };
                self.streams.insert(kind, open(&self.shared, kind));
                let keys = kinds.iter().any(|other| supersedes(kind, *other)).then(BTreeSet::new);
                self.watched.insert(kind, Watched { is_metadata_only, progress: Progress::default(), keys });
            }
        }
    }

    /// Whether a newer version of this kind is known to be served. It then shows the same objects.
    fn has_newer_version(&self, kind: Kind) -> bool {
        self.watched.iter().any(|(newer, watched)| {
            let has_objects = watched.keys.as_ref().is_some_and(|keys| !keys.is_empty());
            supersedes(*newer, kind) && watched.progress.has_listed && has_objects
        })
    }

    fn close(&mut self, kind: Kind) {
        self.streams.remove(&kind);
        self.watched.remove(&kind);
        self.snapshot.forget(kind);
    }

    /// Takes in one change. It is safe to cancel.
    pub async fn next(&mut self) -> Effect {
        tokio::select! {
            Ok(()) = self.assignment_updates.changed() => {
                self.assigned = self.assignment_updates.borrow_and_update().clone();
                effect_of(self.assigned.progress)
            }
            Some((kind, change)) = self.streams.next() => self.apply(kind, change),
            else => std::future::pending().await,
        }
    }

    fn apply(&mut self, kind: Kind, change: Change<Object>) -> Effect {
        let Some(watched) = self.watched.get_mut(&kind) else { return Effect::None };
        match change {
            Change::State(state) => {
                watched.progress.enter(state);
                self.snapshot.set_complete(kind, state == State::Fresh);
                effect_of(watched.progress)
            }
            Change::Upsert(object) => {
                let key = ObjectKey::of(&object.metadata);
                let is_first = watched.keys.as_mut().is_some_and(|keys| keys.insert(key.clone()) && keys.len() == 1);
                let has_changed = self.snapshot.put(kind, object) || is_first;
                if watched.progress.is_fresh() { effect_on(kind, &key, has_changed) } else { Effect::None }
            }
            Change::Remove(key) => {
                if let Some(keys) = &mut watched.keys {
                    keys.remove(&key);
                }
                self.snapshot.remove(kind, &key.namespace, &key.name);
                effect_on(kind, &key, true)
            }
            Change::Unreadable(_) => Effect::None,
        }
    }
}

fn effect_on(kind: Kind, key: &ObjectKey, has_changed: bool) -> Effect {
    let target = [LabelTarget::Node, LabelTarget::Namespace, LabelTarget::Pod]
        .into_iter()
        .find(|target| kinds::of(*target) == kind);
    let target = target.map(|kind| Target { kind, namespace: key.namespace.to_string(), name: key.name.to_string() });
    match (target, has_changed) {
        (None, false) => Effect::None,
        (Some(target), false) => Effect::NewVersion(target),
        (Some(target), true) if kind == Kind::POD => Effect::Pod(target),
        (None, true) if kinds::CONTROLLERS.contains(&kind) => Effect::Controller,
        (_, true) => Effect::Changed,
    }
}

fn effect_of(progress: Progress) -> Effect {
    if progress.is_behind() { Effect::FellBehind } else { Effect::Changed }
}

fn supersedes(newer: Kind, older: Kind) -> bool {
    newer.group == older.group
        && newer.plural == older.plural
        && Version::parse(newer.version).priority() > Version::parse(older.version).priority()
}

fn open<const METADATA_ONLY: bool>(cache: &Cache, kind: Kind) -> Changes<Object> {
    let changes = cache.subscribe::<AnyObject<METADATA_ONLY>>(dynamic(&kind)).map(|change| match change {
        Change::Upsert(AnyObject(object)) => Change::Upsert(object),
        Change::Remove(key) => Change::Remove(key),
        Change::Unreadable(unreadable) => Change::Unreadable(unreadable),
        Change::State(state) => Change::State(state),
    });
    changes.boxed()
}

struct AnyObject<const METADATA_ONLY: bool>(Object);

impl<'de, const METADATA_ONLY: bool> Deserialize<'de> for AnyObject<METADATA_ONLY> {
    /// A shared watch carries whole objects if another subscriber needs them. Their specs must not reach the snapshot.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Partial {
            metadata: Box<RawValue>,
        }

        if !METADATA_ONLY {
            return Object::deserialize(deserializer).map(Self);
        }
        let Partial { metadata } = Partial::deserialize(deserializer)?;
        let fields = MapDeserializer::<_, serde_json::Error>::new([("metadata", &*metadata)].into_iter());
        Object::deserialize(fields).map(Self).map_err(D::Error::custom)
    }
}

impl<const METADATA_ONLY: bool> Resource for AnyObject<METADATA_ONLY> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }

    fn metadata_api() -> bool {
        METADATA_ONLY
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0.metadata
    }
}
