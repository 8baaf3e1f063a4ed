//! A snapshot of one cluster, filled from watches by the agent or from a dump by the CLI.

use std::collections::BTreeMap;

use berth_crds::selector::Selector;
use k8s_openapi::api::core::v1 as core;

use crate::owners::Declarer;
use crate::{Constraints, EmptyPools, Labels, Namespace, Node, Owners, Pod, Storage, Summariser, Workloads};

/// Objects by namespace, then name.
pub type Namespaced<T> = BTreeMap<String, BTreeMap<Box<str>, T>>;

#[derive(Debug, Clone, Default)]
pub struct Cluster {
    pub namespaces: BTreeMap<String, Namespace>,
    pub nodes: BTreeMap<String, Node>,
    pub storage: Storage,
    /// Boxed, because a tree's half-empty nodes would double their size.
    pub pods: Namespaced<Box<Pod>>,
    pub workloads: Workloads,
    pub owners: Owners,
    pub empty_pools: EmptyPools,
    /// OpenShift's cluster-wide default node selector, possibly empty. `None` on any other Kubernetes.
    pub default_node_selector: Option<Labels>,
    /// Namespaces that no policy may touch, besides the built-in ones: names, or prefixes that end in `*`.
    pub protected: Vec<String>,
    /// Empty where no agent runs.
    pub agent_namespace: String,
    /// Whether the agent has `--allow-fail-closed`.
    pub allows_fail_closed: bool,
    /// What a cloud has added to the namespace selectors of the agent's webhooks. No pod is steered outside it.
    pub steerable: Selector,
    /// Lets pods and their owners' templates share their equal parts.
    pub summariser: Summariser,
}

impl Cluster {
    /// Stores a pod, or forgets it if there is none. Says whether that changed anything.
    pub fn set_pod(&mut self, namespace: &str, name: &str, pod: Option<&core::Pod>) -> bool {
        let summary = pod.and_then(|pod| self.summariser.summarise(pod));
        let has_finished = self.workloads.set_finished_pod(namespace, name, pod.filter(|_| summary.is_none()));
        set_namespaced(&mut self.pods, namespace, name, summary.map(Box::new)) || has_finished
    }

    pub fn protects(&self, namespace: &Namespace) -> bool {
        namespace.is_protected(&self.protected, self.is_openshift())
    }

    /// Whether a cloud keeps the API server from calling the agent's webhook for this namespace.
    pub fn excludes(&self, namespace: &Namespace) -> bool {
        !self.steerable.matches(&namespace.labels)
    }

    pub(crate) fn is_openshift(&self) -> bool {
        self.default_node_selector.is_some()
    }

    /// The selector that the namespace, or else the cluster, asks admission to put on every pod.
    pub(crate) fn namespace_selector<'a>(&'a self, namespace: &'a Namespace) -> Option<&'a Labels> {
        namespace.node_selector.as_ref().or(self.default_node_selector.as_ref())
    }

    /// The keys of that selector which a pod has. Admission adds them before any webhook, if it enforces them at all.
    pub(crate) fn forced_selector(&self, namespace: &Namespace, constraints: &Constraints) -> Labels {
        let mut forced = self.namespace_selector(namespace).cloned().unwrap_or_default();
        forced.retain(|key, value| constraints.node_selector.get(key) == Some(value));
        forced
    }

    /// The pods that the namespace's owners cannot create, each with the API server's reason.
    pub(crate) fn refused_pods(&self, namespace: &str) -> impl Iterator<Item = (&Pod, &str)> + use<'_> {
        self.workloads.refused(namespace, self.pods_in(namespace)).into_iter()
    }

    /// Whether Ready pods of the agent's chart have different templates. Any of them may get a replacement to steer,
    /// and an older one may not understand the policy.
    pub(crate) fn agent_is_rolling_out(&self) -> bool {
        let is_agent = |pod: &&Pod| pod.ready && pod.deployment() == Some("berth-agent");
        let mut replica_sets = self.pods_in(&self.agent_namespace).filter(is_agent).map(|pod| &pod.owner);
        replica_sets.next().is_some_and(|first| replica_sets.any(|other| other != first))
    }

    pub fn pods_in(&self, namespace: &str) -> impl Iterator<Item = &Pod> + use<'_> {
        self.pods.get(namespace).into_iter().flat_map(BTreeMap::values).map(Box::as_ref)
    }

    pub fn node_of(&self, pod: &Pod) -> Option<&Node> {
        self.nodes.get(pod.node.as_deref()?)
    }

    /// The objects that declare where the pod runs.
    pub(crate) fn declarers(&self, pod: &Pod, namespace: &Namespace) -> Vec<Declarer> {
        self.owners.declarers(self, pod, namespace)
    }
}

/// Sets or removes an entry, and says whether that changed anything.
pub fn set_entry<K: Ord, T: PartialEq>(entries: &mut BTreeMap<K, T>, key: K, value: Option<T>) -> bool {
    let changed = entries.get(&key) != value.as_ref();
    match value {
        Some(value) => entries.insert(key, value),
        None => entries.remove(&key),
    };
    changed
}

/// Like [`set_entry`]. A namespace goes with its last entry.
pub fn set_namespaced<T: PartialEq>(all: &mut Namespaced<T>, namespace: &str, name: &str, value: Option<T>) -> bool {
    let entries = all.entry(namespace.to_owned()).or_default();
    let changed = set_entry(entries, name.into(), value);
    if entries.is_empty() {
        all.remove(namespace);
    }
    changed
}
