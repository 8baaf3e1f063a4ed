//! A snapshot of one cluster, filled from watches by the agent or from a dump by the CLI.

use std::collections::BTreeMap;

use berth_crds::berth::{Move, Owner};
use berth_crds::kind::Kind;
use berth_crds::selector::Selector;
use k8s_openapi::api::core::v1 as core;
use serde_json::Value;

use crate::model::constraints::Constraints;
use crate::model::machine_sets::EmptyMachineSets;
use crate::model::maps::{Labels, Namespaced, set_namespaced};
use crate::model::namespace::Namespace;
use crate::model::node::Node;
use crate::model::owners::registry::DeclaringOwner;
use crate::model::owners::store::Owners;
use crate::model::pod::{Pod, Summariser};
use crate::model::restart_loops::RestartLoops;
use crate::model::storage::store::Storage;
use crate::model::workload::Workloads;

/// How many seconds the API server's clock may be behind the agent's, with a new pod still recognised as the
/// replacement.
const CLOCK_SKEW: i64 = 2;

#[derive(Debug, Clone, Default)]
pub struct Cluster {
    pub namespaces: BTreeMap<String, Namespace>,
    pub nodes: BTreeMap<String, Node>,
    /// Whether the cluster has nodes that could not be read, as for a user of one namespace.
    pub hides_nodes: bool,
    pub storage: Storage,
    /// The pods are boxed, because the half-empty nodes of a B-tree would otherwise double their size.
    pub pods: Namespaced<Box<Pod>>,
    pub workloads: Workloads,
    pub restart_loops: RestartLoops,
    pub owners: Owners,
    pub empty_machine_sets: EmptyMachineSets,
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
        if let Some((pod, summary)) = pod.zip(summary.as_ref()) {
            self.restart_loops.observe(pod, summary);
        } else if let Some(gone) = self.pods.get(namespace).and_then(|pods| pods.get(name)) {
            self.restart_loops.observe_deletion(gone);
        }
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

    pub fn pod(&self, namespace: &str, name: &str) -> Option<&Pod> {
        self.pods.get(namespace)?.get(name).map(Box::as_ref)
    }

    pub fn pod_count(&self) -> usize {
        self.pods.values().map(BTreeMap::len).sum()
    }

    pub fn pods_in(&self, namespace: &str) -> impl Iterator<Item = &Pod> + use<'_> {
        self.pods.get(namespace).into_iter().flat_map(BTreeMap::values).map(Box::as_ref)
    }

    pub(crate) fn pods_owned_by<'a>(
        &'a self,
        namespace: &str,
        owner: &'a Owner,
    ) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.pods_in(namespace).filter(|pod| pod.owner.as_ref().is_some_and(|controller| controller.uid == owner.uid))
    }

    /// The pod that the owner has created since the eviction. If there are several, one that is not Ready is preferred.
    pub(crate) fn replacement_of<'a>(&'a self, record: &'a Move) -> Option<&'a Pod> {
        let earliest = record.started_at.0.as_second() - CLOCK_SKEW;
        let is_new = |pod: &&Pod| !pod.terminating && *pod.uid != record.pod_uid && pod.created >= earliest;
        let new_pods = self.pods_owned_by(&record.namespace, &record.owner).filter(is_new);
        // Times have whole seconds, so a sibling that has yet to move may seem as new.
        new_pods.max_by_key(|pod| (!pod.ready, pod.created, pod.node.as_deref() != Some(&record.from_node)))
    }

    pub fn node_of(&self, pod: &Pod) -> Option<&Node> {
        self.nodes.get(pod.node.as_deref()?)
    }

    /// The objects that declare where the pod runs.
    pub(crate) fn declaring_owners(&self, pod: &Pod, namespace: &Namespace) -> Vec<DeclaringOwner> {
        self.owners.declaring_owners(&self.namespaces, pod, namespace)
    }

    /// Stores an object of a kind that is read as JSON, or removes it if `object` is `None`. Returns whether anything
    /// changed.
    pub fn set(
        &mut self,
        kind: &'static Kind,
        namespace: &str,
        name: &str,
        object: Option<&Value>,
    ) -> Result<bool, serde_json::Error> {
        if Storage::KINDS.contains(kind) {
            return self.storage.set(kind, namespace, name, object);
        }
        if *kind == EmptyMachineSets::KIND {
            return Ok(self.empty_machine_sets.set(namespace, name, object));
        }
        // A CatalogSource is both: it creates a pod, and declares where that runs.
        let workload_changed = Workloads::KINDS.contains(kind) && self.set_workload(kind, namespace, name, object);
        Ok(self.owners.set(kind, namespace, name, object) || workload_changed)
    }

    /// Like [`Self::set`], for one of [`Workloads::KINDS`]. It leaves the owners alone.
    pub fn set_workload(&mut self, kind: &Kind, namespace: &str, name: &str, object: Option<&Value>) -> bool {
        self.workloads.set(kind, namespace, name, object, &mut self.summariser)
    }

    /// The other pods that keep one of this pod's claims attached to a single node, each with the name of that claim.
    pub(crate) fn claim_holders<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a String, &'a Pod)> {
        self.claim_holders_among(pod, move || self.pods_in(&pod.namespace))
    }

    /// Like [`Self::claim_holders`], with `others` in place of the pods that the cluster has in the namespace.
    pub(crate) fn claim_holders_among<'a, I: Iterator<Item = &'a Pod>>(
        &'a self,
        pod: &'a Pod,
        others: impl Fn() -> I,
    ) -> impl Iterator<Item = (&'a String, &'a Pod)> {
        let exclusive = pod.volumes.claims.iter().filter(|name| self.storage.is_for_one_node(pod, name));
        exclusive.flat_map(move |name| {
            others()
                .filter(move |other| other.uid != pod.uid && other.node.is_some())
                .filter(move |other| other.volumes.claims.contains(name))
                .map(move |other| (name, other))
        })
    }
}
