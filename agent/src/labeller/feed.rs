//! Keeps the Assignments and a snapshot of the cluster current. A kind is watched only while it is asked for, and by
//! its metadata alone where that is enough.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use berth_crds::berth::{Assignment, AssignmentSpec};
use berth_labels::{Kind, Object, Snapshot};
use berth_runtime::watch::{Change, Config, Key, changes, changes_if_served};
use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, GroupVersionKind, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::Deserialize;
use tokio_stream::StreamMap;

use crate::trimmed::PAGE_SIZE;

pub struct LabelCache {
    client: Client,
    pub snapshot: Snapshot,
    /// By kind, and whether the watch is of metadata only.
    watches: StreamMap<(Kind, bool), BoxStream<'static, Change<Object>>>,
    assigned: BoxStream<'static, Change<Assignment>>,
    assignments: BTreeMap<Key, AssignmentSpec>,
    synced: bool,
}

impl LabelCache {
    pub fn new(client: Client) -> Self {
        let assigned = changes(Api::all(client.clone()), Config::default()).boxed();
        let (snapshot, watches, assignments) = Default::default();
        Self { client, snapshot, watches, assigned, assignments, synced: false }
    }

    pub fn has_assignments(&self) -> bool {
        self.synced
    }

    pub fn assignments(&self) -> impl Iterator<Item = &AssignmentSpec> {
        self.assignments.values()
    }

    /// Watches exactly these kinds.
    pub fn follow(&mut self, kinds: &BTreeSet<Kind>) {
        let wanted = BTreeSet::from_iter(kinds.iter().map(|kind| (*kind, kind.is_metadata_enough(kinds))));
        let open = BTreeSet::from_iter(self.watches.keys().copied());
        for watch in open.difference(&wanted) {
            self.watches.remove(watch);
            self.snapshot.forget(watch.0);
        }
        for &(kind, metadata) in wanted.difference(&open) {
            let open = if metadata { watch::<true> } else { watch::<false> };
            self.watches.insert((kind, metadata), open(self.client.clone(), kind));
        }
    }

    /// Takes in one change, and returns whether it may alter a survey. It is safe to cancel.
    pub async fn next(&mut self) -> bool {
        tokio::select! {
            Some(change) = self.assigned.next() => self.assign(change),
            Some(((kind, _), change)) = self.watches.next() => self.observe(kind, change),
        }
    }

    fn assign(&mut self, change: Change<Assignment>) -> bool {
        match change {
            Change::Listing => self.synced = false,
            Change::Synced => self.synced = true,
            Change::Upsert(assignment) => drop(self.assignments.insert(Key::of(&assignment.metadata), assignment.spec)),
            Change::Remove(key) => drop(self.assignments.remove(&key)),
            // The last readable version stays in force.
            Change::Unreadable(_) => {}
        }
        true
    }

    fn observe(&mut self, kind: Kind, change: Change<Object>) -> bool {
        match change {
            Change::Listing => self.snapshot.set_complete(kind, false),
            Change::Synced => self.snapshot.set_complete(kind, true),
            Change::Upsert(object) => return self.snapshot.put(kind, object) && self.snapshot.lacks([kind]).is_none(),
            Change::Remove(Key { namespace, name }) => self.snapshot.remove(kind, namespace, name),
            // Its targets then have no source, and keep their labels.
            Change::Unreadable(broken) => {
                let Key { namespace, name } = Key::of(&broken.metadata);
                self.snapshot.remove(kind, namespace, name);
            }
        }
        true
    }
}

pub fn resource(kind: Kind) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(kind.group, kind.version, kind.kind), kind.plural)
}

fn watch<const METADATA: bool>(client: Client, kind: Kind) -> BoxStream<'static, Change<Object>> {
    let (api, config) = (Api::all_with(client, &resource(kind)), Config::default().page_size(PAGE_SIZE));
    let changes = changes_if_served::<Watched<METADATA>>(api, config).map(|change| match change {
        Change::Upsert(Watched(object)) => Change::Upsert(object),
        Change::Listing => Change::Listing,
        Change::Synced => Change::Synced,
        Change::Remove(key) => Change::Remove(key),
        Change::Unreadable(broken) => Change::Unreadable(broken),
    });
    changes.boxed()
}

#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
struct Watched<const METADATA: bool>(Object);

impl<const METADATA: bool> Resource for Watched<METADATA> {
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
        METADATA
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0.metadata
    }
}
