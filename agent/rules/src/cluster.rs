//! A snapshot of one cluster, filled from watches by the agent or from a dump by the CLI.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{self as core, NodeSelectorTerm};

use crate::owners::Declarer;
use crate::{Labels, Namespace, Node, Owners, Pod};

/// Objects by namespace, then name.
pub type Namespaced<T> = BTreeMap<String, BTreeMap<Box<str>, T>>;

#[derive(Debug, Clone, Default)]
pub struct Cluster {
    pub namespaces: BTreeMap<String, Namespace>,
    pub nodes: BTreeMap<String, Node>,
    pub volumes: BTreeMap<String, Volume>,
    pub claims: Namespaced<Claim>,
    /// Boxed, because a tree's half-empty nodes would double their size.
    pub pods: Namespaced<Box<Pod>>,
    pub owners: Owners,
    /// OpenShift's cluster-wide default node selector, possibly empty. `None` on any other Kubernetes.
    pub default_node_selector: Option<Labels>,
    /// Namespaces that no policy may touch, besides the built-in ones: names, or prefixes that end in `*`.
    pub protected: Vec<String>,
}

/// The labels that name a zone or region, each in its old and its current spelling.
const TOPOLOGY_KEYS: [[&str; 2]; 2] = [
    ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"],
    ["failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"],
];

/// A PersistentVolumeClaim.
#[derive(Debug, Clone, PartialEq)]
pub struct Claim {
    volume: Option<String>,
    deleting: bool,
    /// Its volume attaches to one node at a time.
    exclusive: bool,
}

/// A PersistentVolume.
#[derive(Debug, Clone, PartialEq)]
pub struct Volume {
    affinity: Vec<NodeSelectorTerm>,
    /// Volumes older than node affinity name their zones in labels.
    topology: Vec<(String, String)>,
}

impl Cluster {
    pub fn protects(&self, namespace: &Namespace) -> bool {
        namespace.is_protected(&self.protected, self.default_node_selector.is_some())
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

    /// A claim of the pod whose bound volume cannot be used from `node`.
    pub(crate) fn claim_out_of_reach<'a>(&self, pod: &'a Pod, node: &Node) -> Option<&'a String> {
        let volume = |name| self.volumes.get(self.claim(pod, name)?.volume.as_ref()?);
        pod.storage.claims.iter().find(|name| volume(name).is_some_and(|volume| !volume.reaches(node)))
    }

    /// A claim that would keep a new pod from starting anywhere.
    pub(crate) fn broken_claim<'a>(&self, pod: &'a Pod) -> Option<&'a String> {
        let usable = |claim: &Claim| !claim.deleting && claim.volume.iter().all(|it| self.volumes.contains_key(it));
        pod.storage.claims.iter().find(|name| !self.claim(pod, name).is_some_and(usable))
    }

    /// The pod's claims that other pods keep attached to one node, each with that node.
    pub(crate) fn held_claims<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a String, &'a Node)> {
        let exclusive = pod.storage.claims.iter().filter(|name| self.claim(pod, name).is_some_and(|it| it.exclusive));
        exclusive.flat_map(move |name| {
            (self.pods_in(&pod.namespace))
                .filter(move |other| other.uid != pod.uid && other.storage.claims.contains(name))
                .filter_map(move |other| Some((name, self.node_of(other)?)))
        })
    }

    fn claim(&self, pod: &Pod, name: &str) -> Option<&Claim> {
        self.claims.get(pod.namespace.as_str())?.get(name)
    }
}

impl From<core::PersistentVolumeClaim> for Claim {
    fn from(claim: core::PersistentVolumeClaim) -> Self {
        let spec = claim.spec.unwrap_or_default();
        Self {
            exclusive: !spec.access_modes.iter().flatten().any(|mode| mode.ends_with("Many")),
            volume: spec.volume_name.filter(|name| !name.is_empty()),
            deleting: claim.metadata.deletion_timestamp.is_some(),
        }
    }
}

impl From<core::PersistentVolume> for Volume {
    fn from(volume: core::PersistentVolume) -> Self {
        let required = volume.spec.and_then(|spec| spec.node_affinity?.required);
        let is_topology = |key: &str| TOPOLOGY_KEYS.as_flattened().contains(&key);
        Self {
            affinity: required.map(|it| it.node_selector_terms).unwrap_or_default(),
            topology: volume.metadata.labels.into_iter().flatten().filter(|(key, _)| is_topology(key)).collect(),
        }
    }
}

impl Volume {
    fn reaches(&self, node: &Node) -> bool {
        let within = |(key, zones): &(String, String)| {
            let renamed = || node.labels.get(TOPOLOGY_KEYS.iter().find(|[old, _]| old == key)?[1]);
            node.labels.get(key).or_else(renamed).is_some_and(|zone| zones.split("__").any(|it| it == zone))
        };
        // The scheduler excuses only a node that has none of these labels.
        let unzoned = || !TOPOLOGY_KEYS.as_flattened().iter().any(|key| node.labels.contains_key(*key));
        node.meets_any(&self.affinity) && (self.topology.iter().all(within) || unzoned())
    }
}
