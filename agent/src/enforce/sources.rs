//! The things that enforcement can watch, and which of them a set of policies needs.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_crds::berth::{Assignment, Mode};
use berth_rules::{EmptyPools, Kind, Labels, Policies, Policy, Storage, Workloads, parse_node_selector};
use berth_runtime::watch::{Change, Config, Guarded, Key, changes, changes_if_served};
use futures::stream::{self, BoxStream, Stream, StreamExt};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client, Resource};

use super::promptly;
use crate::trimmed::{Node, PAGE_SIZE, Pod};

/// Past this many namespaces, one watch of all pods is cheaper for the API server than one for each.
const MAX_POD_WATCHES: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Assignments,
    Namespaces,
    Nodes,
    DefaultSelector,
    Storage(&'static Kind),
    /// A kind of HyperShift, OLM or the like, whose CRD may be absent.
    Owners(&'static Kind),
    /// A kind that creates pods, or the Events that say why one cannot.
    Workloads(&'static Kind),
    EmptyPools,
    /// Of one namespace, or of all.
    Pods(Option<String>),
}

pub enum Event {
    Listing,
    Synced,
    Object(Box<Object>),
}

/// An object and its namespace and name, or just these if it is gone.
pub type Update<K> = (Key, Option<K>);

#[expect(clippy::large_enum_variant, reason = "it is boxed as a whole")]
pub enum Object {
    Assignment(Update<Assignment>),
    Namespace(Update<Namespace>),
    Node(Update<Node>),
    DefaultSelector(Option<Labels>),
    Json(&'static Kind, Update<DynamicObject>),
    Pod(Update<Pod>),
}

impl Source {
    /// What counting slots needs.
    pub const ROOM: [Self; 2] = [Self::Nodes, Self::Pods(None)];

    /// Adds [`Self::ROOM`], whose one watch of pods replaces the others.
    pub fn with_room(sources: &BTreeSet<Self>) -> BTreeSet<Self> {
        sources.iter().filter(|source| !matches!(source, Self::Pods(_))).cloned().chain(Self::ROOM).collect()
    }

    /// What to watch. Only a move needs to see the pods of other namespaces.
    pub fn needed(policies: &Policies, leading: bool, moving: bool) -> BTreeSet<Self> {
        let mut sources = BTreeSet::from([Self::Assignments]);
        if policies.is_empty() && !moving {
            return sources;
        }
        sources.extend([Self::Namespaces, Self::Nodes, Self::DefaultSelector]);
        sources.extend(Storage::KINDS.iter().map(Self::Storage));
        sources.extend(policies.owner_kinds().map(Self::Owners));
        if leading {
            sources.extend(Workloads::KINDS.iter().map(Self::Workloads).chain([Self::EmptyPools]));
        }
        // Every replica steers, and for that it must know which pods hold a claim to their node.
        if leading || policies.iter().any(Policy::governs) {
            let evicts = moving || policies.iter().any(|policy| policy.mode == Mode::Evict);
            match policies.named_namespaces().filter(|names| !evicts && names.len() <= MAX_POD_WATCHES) {
                Some(names) => sources.extend(names.into_iter().map(|name| Self::Pods(Some(name.clone())))),
                None => sources.extend([Self::Pods(None)]),
            }
        }
        sources
    }

    pub fn open(&self, client: Client) -> BoxStream<'static, Event> {
        match self {
            Self::Assignments => watch(Api::all(client), Object::Assignment),
            Self::Namespaces => watch(Api::all(client), Object::Namespace),
            Self::Nodes => watch(Api::all(client), Object::Node),
            Self::DefaultSelector => poll_default_selector(client),
            Self::Storage(kind) | Self::Owners(kind) | Self::Workloads(kind) => watch_json(client, kind),
            Self::EmptyPools => watch_json(client, &EmptyPools::KIND),
            Self::Pods(None) => watch(Api::all(client), Object::Pod),
            Self::Pods(Some(namespace)) => watch(Api::namespaced(client, namespace), Object::Pod),
        }
    }
}

pub fn resource(kind: &Kind) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(kind.group, kind.version, kind.kind), kind.plural)
}

fn watch<K>(api: Api<Guarded<K>>, wrap: fn(Update<K>) -> Object) -> BoxStream<'static, Event>
where
    K: Resource + Clone + serde::de::DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    events(changes(api, Config::default().page_size(PAGE_SIZE)), wrap)
}

fn watch_json(client: Client, kind: &'static Kind) -> BoxStream<'static, Event> {
    let config = Config::default().page_size(PAGE_SIZE).labels(kind.labels).fields(kind.fields);
    events(changes_if_served(Api::all_with(client, &resource(kind)), config), move |update| Object::Json(kind, update))
}

fn events<K: Resource>(
    changes: impl Stream<Item = Change<K>> + Send + 'static,
    wrap: impl Fn(Update<K>) -> Object + Send + 'static,
) -> BoxStream<'static, Event> {
    let events = changes.filter_map(move |change| {
        let object = |update| Some(Event::Object(Box::new(wrap(update))));
        std::future::ready(match change {
            Change::Listing => Some(Event::Listing),
            Change::Synced => Some(Event::Synced),
            Change::Upsert(new) => object((Key::of(new.meta()), Some(new))),
            Change::Remove(key) => object((key, None)),
            // The last readable version stays in force.
            Change::Unreadable(_) => None,
        })
    });
    events.boxed()
}

/// OpenShift's default node selector. It is polled, because other clusters do not serve its kind.
fn poll_default_selector(client: Client) -> BoxStream<'static, Event> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("config.openshift.io", "v1", "Scheduler"));
    let api = Api::<DynamicObject>::all_with(client, &kind);
    let polls = stream::unfold((api, Duration::ZERO), async |(api, pause)| {
        tokio::time::sleep(pause).await;
        Some(match promptly(api.get("cluster")).await {
            Ok(scheduler) => {
                let text = scheduler.data["spec"]["defaultNodeSelector"].as_str().unwrap_or_default();
                (Some(Some(parse_node_selector(text))), (api, Duration::from_secs(30)))
            }
            Err(kube::Error::Api(status)) if status.code == 404 => (Some(None), (api, Duration::from_secs(300))),
            Err(error) => {
                tracing::warn!(%error, "cannot read schedulers.config.openshift.io; grant get on it, on any cluster");
                (None, (api, Duration::from_secs(3)))
            }
        })
    });
    let events = |selector| stream::iter([Event::Object(Box::new(Object::DefaultSelector(selector))), Event::Synced]);
    polls.filter_map(std::future::ready).flat_map(events).boxed()
}
