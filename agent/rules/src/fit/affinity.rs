//! Which other pods an affinity term or a topology spread constraint selects.

use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::model::scheduling_needs::{AffinityTerm, SpreadConstraint};

impl Pod {
    /// The topology keys of the anti-affinity terms, of either pod, that select the other pod.
    pub(crate) fn anti_affinity_keys<'a>(
        &'a self,
        other: &'a Pod,
        cluster: &'a Cluster,
    ) -> impl Iterator<Item = &'a str> {
        let own = self.needs.pod_anti_affinity.iter().filter(|term| term.selects(other, cluster));
        let theirs = other.needs.pod_anti_affinity.iter().filter(|term| term.selects(self, cluster));
        own.chain(theirs).map(|term| term.topology_key.as_str())
    }

    /// Whether this pod has required affinity, and the other one meets every term of it.
    pub(crate) fn affinity_is_met_by(&self, other: &Pod, cluster: &Cluster) -> bool {
        let terms = &self.needs.pod_affinity;
        !terms.is_empty() && terms.iter().all(|term| term.selects(other, cluster))
    }
}

impl AffinityTerm {
    pub fn looks_in(&self, namespace: &str, cluster: &Cluster) -> bool {
        self.namespaces.iter().any(|name| name == namespace)
            || (self.namespace_selector.as_ref()).is_some_and(|selector| {
                cluster.namespaces.get(namespace).is_some_and(|namespace| selector.matches(&namespace.labels))
            })
    }

    pub fn selects(&self, pod: &Pod, cluster: &Cluster) -> bool {
        self.looks_in(&pod.namespace, cluster) && self.pods.as_ref().is_some_and(|pods| pod.labels.satisfy(pods))
    }
}

impl SpreadConstraint {
    /// Whether a pod on a node counts towards its domain. An empty selector selects every pod, yet counts none.
    pub fn counts(&self, pod: &Pod) -> bool {
        let is_empty = self.pods.as_ref().is_some_and(|pods| pods.requirements().is_empty());
        !is_empty && !pod.terminating && self.selects(pod)
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        self.pods.as_ref().is_some_and(|pods| pod.labels.satisfy(pods))
    }
}
