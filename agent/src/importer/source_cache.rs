//! Follows the sources of one kind, in the newest version that the cluster serves.

use std::collections::BTreeMap;

use berth_crds::{berth::SourceKind, key::ObjectKey, kind::Kind};
use berth_runtime::cache::{self, Cache, Change, Changes, State};
use futures::{StreamExt, future::select_all};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};

use super::source::{Source, versions};

pub fn resource(kind: &Kind) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(kind.group, kind.version, kind.kind), kind.plural)
}

struct Version {
    changes: Changes<DynamicObject>,
    state: State,
    sources: BTreeMap<ObjectKey, Source>,
}

pub struct SourceCache {
    cache: Cache,
    kind: SourceKind,
    /// The newest first. A version that is not served looks empty, so an older one is followed while the newer ones are.
    followed: Vec<Version>,
}

impl SourceCache {
    pub fn new(cache: Cache, kind: SourceKind) -> Self {
        let mut sources = Self { cache, kind, followed: Vec::new() };
        sources.follow_next_version();
        sources
    }

    fn follow_next_version(&mut self) {
        if let Some(kind) = versions(self.kind).get(self.followed.len()) {
            let changes = self.cache.subscribe(cache::Source::dynamic(&resource(kind)).if_served());
            self.followed.push(Version { changes, state: State::Syncing, sources: BTreeMap::new() });
        }
    }

    /// All sources, unless the cache is listing or stale.
    pub fn fresh(&self) -> Option<&BTreeMap<ObjectKey, Source>> {
        let oldest = self.followed.last()?;
        self.followed.iter().all(|version| version.state == State::Fresh).then_some(&oldest.sources)
    }

    /// Applies one change. It is safe to cancel.
    pub async fn next(&mut self) {
        let (change, index, _) = select_all(self.followed.iter_mut().map(|version| version.changes.next())).await;
        let version = &mut self.followed[index];
        match change {
            Some(Change::Upsert(object)) => {
                let source = Source::read(self.kind, &object);
                version.sources.insert(source.key.clone(), source);
            }
            Some(Change::Remove(key)) => drop(version.sources.remove(&key)),
            Some(Change::State(state)) => version.state = state,
            Some(Change::Unreadable(_)) | None => {}
        }
        if !version.sources.is_empty() {
            self.followed.truncate(index + 1);
        } else if version.state == State::Fresh && index + 1 == self.followed.len() {
            self.follow_next_version();
        }
    }
}
