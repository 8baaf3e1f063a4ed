//! What a pod demands of the pods around it: required affinity and anti-affinity, spread, and host ports.
//! Also whether it demands a runtime, which only some nodes may have.

use std::hash::{Hash, Hasher};

use berth_crds::selector::Selector;
use k8s_openapi::api::core::v1::{PodAffinityTerm, PodSpec, TopologySpreadConstraint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::{Cluster, Labels, Pod};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Neighbours {
    pub near: Vec<Term>,
    pub apart: Vec<Term>,
    pub spread: Vec<Spread>,
    /// Protocol and number. Addresses are ignored, which errs towards seeing a clash.
    pub host_ports: Vec<(String, i32)>,
    pub has_runtime_class: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Term {
    pub topology_key: String,
    pods: Option<Selector>,
    namespaces: Vec<String>,
    namespace_selector: Option<Selector>,
}

/// A `DoNotSchedule` topology spread constraint.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Spread {
    pub topology_key: String,
    pub max_skew: i32,
    pub min_domains: i32,
    pub honours_affinity: bool,
    pub honours_taints: bool,
    pods: Option<Selector>,
}

impl Eq for Neighbours {}

impl Hash for Neighbours {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.near.iter().chain(&self.apart).for_each(|term| (&term.pods, &term.namespaces).hash(state));
        self.spread.iter().for_each(|spread| spread.pods.hash(state));
        self.host_ports.hash(state);
    }
}

impl Neighbours {
    pub fn of(spec: &PodSpec, namespace: &str, labels: &Labels) -> Self {
        let terms = |terms: Option<&Vec<PodAffinityTerm>>| {
            terms.into_iter().flatten().map(|term| Term::new(term, namespace)).collect()
        };
        let near = spec.affinity.as_ref().and_then(|it| it.pod_affinity.as_ref());
        let apart = spec.affinity.as_ref().and_then(|it| it.pod_anti_affinity.as_ref());
        let spread = spec.topology_spread_constraints.iter().flatten();
        let ports = spec.containers.iter().chain(spec.init_containers.iter().flatten()).flat_map(|it| &it.ports);
        Self {
            near: terms(near.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref())),
            apart: terms(apart.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref())),
            spread: (spread.filter(|it| it.when_unsatisfiable == "DoNotSchedule"))
                .map(|it| Spread::new(it, labels))
                .collect(),
            has_runtime_class: spec.runtime_class_name.is_some(),
            host_ports: (ports.flatten())
                .filter_map(|port| {
                    let number = port.host_port.filter(|number| *number > 0)?;
                    Some((port.protocol.as_deref().unwrap_or("TCP").to_owned(), number))
                })
                .collect(),
        }
    }
}

impl Term {
    fn new(term: &PodAffinityTerm, own_namespace: &str) -> Self {
        let mut namespaces = term.namespaces.clone().unwrap_or_default();
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.push(own_namespace.to_owned());
        }
        Self {
            topology_key: term.topology_key.clone(),
            pods: compile(term.label_selector.as_ref()),
            namespaces,
            namespace_selector: compile(term.namespace_selector.as_ref()),
        }
    }

    pub fn looks_in(&self, namespace: &str, cluster: &Cluster) -> bool {
        self.namespaces.iter().any(|name| name == namespace)
            || (self.namespace_selector.as_ref()).is_some_and(|selector| {
                cluster.namespaces.get(namespace).is_some_and(|it| selector.matches(&it.labels))
            })
    }

    pub fn selects(&self, pod: &Pod, cluster: &Cluster) -> bool {
        self.looks_in(&pod.namespace, cluster) && self.pods.as_ref().is_some_and(|pods| pods.matches(&pod.labels))
    }
}

impl Spread {
    fn new(constraint: &TopologySpreadConstraint, labels: &Labels) -> Self {
        let mut selector = constraint.label_selector.clone();
        if let Some(selector) = &mut selector {
            let keys = constraint.match_label_keys.iter().flatten();
            let shared = keys.filter_map(|key| Some((key.clone(), labels.get(key)?.clone())));
            selector.match_labels.get_or_insert_default().extend(shared);
        }
        Self {
            topology_key: constraint.topology_key.clone(),
            max_skew: constraint.max_skew,
            min_domains: constraint.min_domains.unwrap_or(1),
            honours_affinity: constraint.node_affinity_policy.as_deref() != Some("Ignore"),
            honours_taints: constraint.node_taints_policy.as_deref() == Some("Honor"),
            pods: compile(selector.as_ref()),
        }
    }

    pub fn counts(&self, pod: &Pod) -> bool {
        !pod.terminating && self.selects(pod)
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        self.pods.as_ref().is_some_and(|pods| pods.matches(&pod.labels))
    }
}

/// An absent selector selects nothing.
fn compile(selector: Option<&LabelSelector>) -> Option<Selector> {
    Selector::compile(selector?).ok()
}
