//! The things that enforcement can watch, and which of them a set of policies needs.

use std::collections::BTreeSet;

use berth_crds::berth::Mode;
use berth_crds::key::ObjectKey;
use berth_crds::kind::Kind;
use berth_rules::exempt::OPENSHIFT_SCHEDULER;
use berth_rules::{EmptyMachineSets, Labels, Policies, Policy, Storage, UNPACK_LABEL, Workloads, parse_node_selector};
use berth_runtime::cache::{Cache, Change, Source, State};
use futures::stream::{BoxStream, StreamExt};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Resource, api::DynamicObject};
use serde::de::DeserializeOwned;

use super::trimmed::{Node, PAGE_SIZE, Pod};
use crate::reads::resource;

/// Past this many namespaces, one watch of all pods is cheaper for the API server than one for each.
const MAX_POD_WATCHES: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Watch {
    Namespaces,
    Nodes,
    DefaultSelector,
    Storage(&'static Kind),
    /// A kind of HyperShift, OLM or the like, whose CRD may be absent.
    Owners(&'static Kind),
    /// A kind that creates pods, or the Events that say why one cannot.
    Workloads(&'static Kind),
    EmptyMachineSets,
    Pods(PodScope),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PodScope {
    All,
    Namespace(String),
    /// Shares the labeller's watch of all pods, and keeps only those of these namespaces.
    SharedFor(BTreeSet<String>),
    /// Only OLM's unpack pods, in all namespaces but these.
    UnpackingOutside(BTreeSet<String>),
}

/// What decides the watches, beside the policies.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Demand {
    pub is_leading: bool,
    pub has_moves: bool,
    pub has_footprints: bool,
    pub labeller_watches_pods: bool,
}

pub enum Event {
    State(State),
    Object(Box<Object>),
}

/// An object's key, and the object unless it is gone.
pub type Update<K> = (ObjectKey, Option<K>);

#[expect(clippy::large_enum_variant, reason = "it is boxed as a whole")]
pub enum Object {
    Namespace(Update<Namespace>),
    Node(Update<Node>),
    DefaultSelector(Option<Labels>),
    Json(&'static Kind, Update<DynamicObject>),
    Pod(Update<Pod>),
}

impl Object {
    /// Only for a pod, and for a kind that is read as JSON.
    pub fn key(&self) -> Option<&ObjectKey> {
        match self {
            Self::Json(_, (key, _)) | Self::Pod((key, _)) => Some(key),
            Self::Namespace(_) | Self::Node(_) | Self::DefaultSelector(_) => None,
        }
    }
}

impl Watch {
    /// What counting slots needs.
    pub const CAPACITY: [Self; 2] = [Self::Nodes, Self::Pods(PodScope::All)];

    /// No two of the result overlap, with each other or with a watch of the labeller.
    pub fn needed(policies: &Policies, demand: Demand) -> BTreeSet<Self> {
        let mut watches = BTreeSet::new();
        let is_counting = demand.is_leading && demand.has_footprints;
        if is_counting {
            watches.extend(Self::CAPACITY);
        }
        if policies.is_empty() && !demand.has_moves {
            return watches;
        }
        watches.extend([Self::Namespaces, Self::Nodes, Self::DefaultSelector]);
        watches.extend(Storage::KINDS.iter().map(Self::Storage));
        watches.extend(policies.owner_kinds().map(Self::Owners));
        if demand.is_leading {
            watches.extend(Workloads::KINDS.iter().map(Self::Workloads));
            watches.insert(Self::EmptyMachineSets);
        }
        // Every replica steers, and for that it must know which pods hold a claim to their node.
        let needs_pods = demand.is_leading || policies.iter().any(Policy::governs);
        if needs_pods && !is_counting {
            watches.extend(pod_scopes(policies, demand).into_iter().map(Self::Pods));
        }
        watches
    }

    /// Whether a new pod must wait for this to be listed. The webhook reads missing pods and owners live.
    pub fn is_needed_to_steer(&self) -> bool {
        matches!(self, Self::Namespaces | Self::Nodes | Self::DefaultSelector | Self::Storage(_))
    }

    pub fn open(&self, cache: &Cache) -> BoxStream<'static, Event> {
        match self {
            Self::Namespaces => events(cache, Source::of::<Namespace>(), Object::Namespace),
            Self::Nodes => events(cache, Source::of::<Node>(), Object::Node),
            Self::DefaultSelector => {
                events(cache, dynamic(&OPENSHIFT_SCHEDULER), |(_, scheduler): Update<DynamicObject>| {
                    Object::DefaultSelector(scheduler.map(|scheduler| {
                        parse_node_selector(scheduler.data["spec"]["defaultNodeSelector"].as_str().unwrap_or_default())
                    }))
                })
            }
            Self::Storage(kind) | Self::Owners(kind) | Self::Workloads(kind) => json_events(cache, kind),
            Self::EmptyMachineSets => json_events(cache, &EmptyMachineSets::KIND),
            Self::Pods(PodScope::All | PodScope::SharedFor(_)) => events(cache, Source::of::<Pod>(), Object::Pod),
            Self::Pods(PodScope::Namespace(name)) => events(cache, Source::of::<Pod>().in_namespace(name), Object::Pod),
            Self::Pods(PodScope::UnpackingOutside(_)) => {
                events(cache, Source::of::<Pod>().labels(UNPACK_LABEL), Object::Pod)
            }
        }
    }
}

impl PodScope {
    pub fn covers(&self, namespace: &str) -> bool {
        match self {
            Self::All => true,
            Self::Namespace(name) => name == namespace,
            Self::SharedFor(names) => names.contains(namespace),
            Self::UnpackingOutside(names) => !names.contains(namespace),
        }
    }
}

/// Only an eviction needs to see all pods of the namespaces that no policy targets.
fn pod_scopes(policies: &Policies, demand: Demand) -> Vec<PodScope> {
    let evicts = demand.has_moves || policies.iter().any(|policy| policy.mode == Mode::Evict);
    match policies.named_namespaces() {
        Some(names) if !evicts && names.len() <= MAX_POD_WATCHES => {
            let names = BTreeSet::from_iter(names.into_iter().cloned());
            let mut scopes = if demand.labeller_watches_pods {
                vec![PodScope::SharedFor(names.clone())]
            } else {
                names.iter().cloned().map(PodScope::Namespace).collect()
            };
            if demand.is_leading && policies.iter().any(Policy::reports_unpack_pods) {
                scopes.push(PodScope::UnpackingOutside(names));
            }
            scopes
        }
        _ => vec![PodScope::All],
    }
}

/// The objects of a kind that the cluster may not serve.
pub fn dynamic(kind: &Kind) -> Source {
    Source::dynamic(&resource(kind)).labels(kind.labels).fields(kind.fields).page_size(PAGE_SIZE).if_served()
}

fn json_events(cache: &Cache, kind: &'static Kind) -> BoxStream<'static, Event> {
    events(cache, dynamic(kind), move |update| Object::Json(kind, update))
}

fn events<K: Resource + DeserializeOwned + Send + 'static>(
    cache: &Cache,
    source: Source,
    wrap: impl Fn(Update<K>) -> Object + Send + 'static,
) -> BoxStream<'static, Event> {
    let events = cache.subscribe::<K>(source.page_size(PAGE_SIZE)).filter_map(move |change| {
        let object = |update| Some(Event::Object(Box::new(wrap(update))));
        std::future::ready(match change {
            Change::State(state) => Some(Event::State(state)),
            Change::Upsert(new) => object((ObjectKey::of(new.meta()), Some(new))),
            Change::Remove(key) => object((key, None)),
            Change::Unreadable(_) => None,
        })
    });
    events.boxed()
}
