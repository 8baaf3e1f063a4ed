//! Keeps the view up to date from exactly the watches that the policies and Footprints need, and knows when it is complete.

use std::collections::BTreeMap;

use berth_crds::berth::Mode;
use berth_rules::{EmptyPools, Storage, Summariser, Workloads, set_entry};
use futures::{StreamExt, stream::BoxStream};
use kube::Client;
use tokio_stream::StreamMap;

use super::assigned::{Assignments, ParsedAssignment};
use super::sources::{Event, Object, Source, Update};
use super::view::View;

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    FirstList,
    /// The watch fell behind. What it has is good enough to steer by, but not to report or evict by.
    Relisting,
    /// The API server sends no bookmarks for Events, so a quiet watch of them expires every few minutes. The last report
    /// stands while they are listed again, for as long as it would during a first list.
    Renewing,
    Synced,
}

pub struct ClusterCache {
    pub assigned: Assignments,
    pub view: View,
    client: Client,
    max_mode: Mode,
    leading: bool,
    counting: bool,
    streams: StreamMap<Source, BoxStream<'static, Event>>,
    progress: BTreeMap<Source, Progress>,
}

impl ClusterCache {
    pub fn new(client: Client, view: View, max_mode: Mode) -> Self {
        let (assigned, streams, progress) = Default::default();
        let mut feed = Self { assigned, view, client, max_mode, leading: false, counting: false, streams, progress };
        feed.adjust();
        feed
    }

    pub fn set_leading(&mut self, leading: bool) {
        self.leading = leading;
        self.adjust();
    }

    /// Sets whether there are Footprints to count, and says whether that is a change.
    pub fn set_counting(&mut self, counting: bool) -> bool {
        let changed = std::mem::replace(&mut self.counting, counting) != counting;
        if changed {
            self.adjust();
        }
        changed
    }

    /// Whether the view has every node and every pod, as they are now.
    pub fn knows_room(&self) -> bool {
        Source::ROOM.iter().all(|source| self.progress.get(source) == Some(&Progress::Synced))
    }

    pub fn is_synced(&self) -> bool {
        self.progress.values().all(|progress| *progress == Progress::Synced)
    }

    /// Whether a watch has missed changes, so that what was last reported may be untrue.
    pub fn is_behind(&self) -> bool {
        self.progress.values().any(|progress| *progress == Progress::Relisting)
    }

    /// Applies the next event, and says whether it changed anything. Cancelling it loses nothing.
    pub async fn next(&mut self) -> bool {
        let Some((source, event)) = self.streams.next().await else { return std::future::pending().await };
        let Some(progress) = self.progress.get_mut(&source) else { return false };
        match event {
            Event::Object(object) => return self.apply(*object),
            Event::Listing if *progress == Progress::Synced => {
                let is_routine = source == Source::Workloads(&Workloads::EVENTS);
                *progress = if is_routine { Progress::Renewing } else { Progress::Relisting };
            }
            Event::Synced if *progress != Progress::Synced => *progress = Progress::Synced,
            _ => return false,
        }
        self.adjust();
        true
    }

    fn apply(&mut self, object: Object) -> bool {
        match object {
            Object::Assignment((key, assignment)) => {
                match assignment {
                    Some(assignment) => {
                        self.assigned.0.insert(key.name, ParsedAssignment::new(assignment, self.max_mode))
                    }
                    None => self.assigned.0.remove(&key.name),
                };
                if self.progress.get(&Source::Assignments) == Some(&Progress::Synced) {
                    self.adjust();
                }
                true
            }
            Object::Namespace(update) => summarise(&mut self.view.write().cluster.namespaces, update),
            Object::Node(update) => summarise(&mut self.view.write().cluster.nodes, update),
            Object::DefaultSelector(selector) => {
                std::mem::replace(&mut self.view.write().cluster.default_node_selector, selector.clone()) != selector
            }
            Object::Json(kind, (key, object)) => {
                let object = object.map(|object| serde_json::json!(object));
                let stored = self.view.write().cluster.set(kind, &key.namespace, &key.name, object.as_ref());
                stored.unwrap_or_else(|error| {
                    tracing::warn!(kind = kind.kind, object = %key, %error, "an object cannot be read");
                    false
                })
            }
            Object::Pod((key, pod)) => {
                let pod = pod.map(Into::into);
                self.view.write().cluster.set_pod(&key.namespace, &key.name, pod.as_ref())
            }
        }
    }

    /// Puts the policies in force, and opens and closes watches to suit them.
    fn adjust(&mut self) {
        let policies = self.assigned.policies();
        let enforced = Source::needed(&policies, self.leading, self.assigned.moves().next().is_some());
        let needed = if self.leading && self.counting { Source::with_room(&enforced) } else { enforced.clone() };
        let closed: Vec<_> = self.progress.extract_if(.., |source, _| !needed.contains(source)).collect();
        closed.into_iter().for_each(|(source, _)| self.close(&source));
        for source in needed {
            self.progress.entry(source).or_insert_with_key(|source| {
                self.streams.insert(source.clone(), source.open(self.client.clone()));
                Progress::FirstList
            });
        }
        let has_listed = |is_of_kind: fn(&Source) -> bool| {
            self.progress.iter().all(|(source, progress)| !is_of_kind(source) || *progress != Progress::FirstList)
        };
        {
            let mut known = self.view.write();
            known.policies = policies;
            known.has_pods = has_listed(|source| matches!(source, Source::Pods(_)));
            known.cluster.storage.complete = has_listed(|source| matches!(source, Source::Storage(_)));
        }
        // The webhook reads a missing owner live, so a kind that cannot be listed holds up no pod.
        let awaited = |(source, progress): (&Source, &Progress)| {
            *progress == Progress::FirstList
                && enforced.contains(source)
                && !matches!(source, Source::Pods(_) | Source::Owners(_) | Source::Workloads(_) | Source::EmptyPools)
        };
        self.view.set_ready(!self.progress.iter().any(awaited));
    }

    fn close(&mut self, source: &Source) {
        self.streams.remove(source);
        let cluster = &mut self.view.write().cluster;
        match source {
            Source::Assignments | Source::DefaultSelector => {}
            Source::Namespaces => cluster.namespaces.clear(),
            Source::Nodes => cluster.nodes.clear(),
            // The kinds of storage open and close together, and so do those of workloads.
            Source::Storage(_) => cluster.storage = Storage::default(),
            Source::Workloads(_) => cluster.workloads = Workloads::default(),
            Source::EmptyPools => cluster.empty_pools = EmptyPools::default(),
            Source::Owners(kind) => cluster.owners.forget(kind),
            Source::Pods(only) => cluster.pods.retain(|namespace, _| only.as_ref().is_some_and(|it| it != namespace)),
        }
        if cluster.pods.is_empty() {
            cluster.summariser = Summariser::default();
        }
    }
}

fn summarise<K, T: From<K> + PartialEq>(summaries: &mut BTreeMap<String, T>, (key, object): Update<K>) -> bool {
    set_entry(summaries, key.name, object.map(T::from))
}
