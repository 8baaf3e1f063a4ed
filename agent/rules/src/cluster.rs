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
    /// The pods are boxed, because the half-empty nodes of a B-tree would otherwise double their size.
    pub pods: Namespaced<Box<Pod>>,
    pub workloads: Workloads,
    pub owners: Owners,
    pub empty_pools: EmptyPools,
    /// OpenShift's cluster-wide default node selector, possibly empty. `None` on any other Kubernetes.
    pub default_node_selector: Option<Labels>,
    /// Namespaces that no policy may touch, besides the built-in ones: names, or prefixes that end in `*`.
    pub protected: Vec<String>,
    /// The namespace that the agent runs in. It is empty if the cluster has no agent.
    pub agent_namespace: String,
    /// Whether the agent has `--allow-fail-closed`.
    pub allows_fail_closed: bool,
    /// The requirements that a cloud provider has added to the namespace selectors of the agent's webhooks. The API
    /// server calls the webhook only for the namespaces that match them.
    pub steerable: Selector,
    /// Lets pods and pod templates share the parts of their summaries that are equal.
    pub summariser: Summariser,
}

impl Cluster {
    /// Stores a pod, or removes it if `pod` is `None`. Returns whether anything changed.
    pub fn set_pod(&mut self, namespace: &str, name: &str, pod: Option<&core::Pod>) -> bool {
        let summary = pod.and_then(|pod| self.summariser.summarise(pod));
        let finished = if summary.is_none() { pod } else { None };
        let finished_changed = self.workloads.set_finished_pod(namespace, name, finished);
        set_namespaced(&mut self.pods, namespace, name, summary.map(Box::new)) || finished_changed
    }

    /// Whether no policy may touch this namespace.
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

    /// The node selector that admission is asked to put on every pod of the namespace: its own, or the cluster's
    /// default.
    pub(crate) fn namespace_selector<'a>(&'a self, namespace: &'a Namespace) -> Option<&'a Labels> {
        namespace.node_selector.as_ref().or(self.default_node_selector.as_ref())
    }

    /// The keys of the namespace's node selector that a new pod already has. If admission enforces that selector, it
    /// adds these keys before it calls any webhook.
    pub(crate) fn forced_selector(&self, namespace: &Namespace, constraints: &Constraints) -> Labels {
        let mut forced = self.namespace_selector(namespace).cloned().unwrap_or_default();
        forced.retain(|key, value| constraints.node_selector.get(key) == Some(value));
        forced
    }

    /// The pods that the namespace's workloads cannot create, each with the API server's reason.
    pub(crate) fn refused_pods(&self, namespace: &str) -> impl Iterator<Item = (&Pod, &str)> + use<'_> {
        self.workloads.refused(namespace, self.pods_in(namespace)).into_iter()
    }

    /// Whether the agent's Ready pods belong to more than one ReplicaSet. Any of them may be asked to steer a
    /// replacement, and an older one may not understand the policy.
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

/// Sets an entry, or removes it if `value` is `None`. Returns whether anything changed.
pub fn set_entry<K: Ord, T: PartialEq>(entries: &mut BTreeMap<K, T>, key: K, value: Option<T>) -> bool {
    let changed = entries.get(&key) != value.as_ref();
    match value {
        Some(value) => entries.insert(key, value),
        None => entries.remove(&key),
    };
    changed
}

/// Like [`set_entry`], for a namespaced object. The namespace's map is removed with its last entry.
pub fn set_namespaced<T: PartialEq>(all: &mut Namespaced<T>, namespace: &str, name: &str, value: Option<T>) -> bool {
    let entries = all.entry(namespace.to_owned()).or_default();
    let changed = set_entry(entries, name.into(), value);
    if entries.is_empty() {
        all.remove(namespace);
    }
    changed
}
