//! What a pod requires of the pods around it: pod affinity and anti-affinity, topology spread and host ports. This also
//! holds whether it needs a RuntimeClass or a kubelet feature, which only some nodes may have.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};

use berth_crds::selector::Selector;
use k8s_openapi::api::core::v1::{PodAffinityTerm, PodSpec, TopologySpreadConstraint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use crate::model::packed_labels::PackedLabels;
use crate::model::resources::is_sidecar;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct SchedulingNeeds {
    pub pod_affinity: Vec<AffinityTerm>,
    pub pod_anti_affinity: Vec<AffinityTerm>,
    pub spread: Vec<SpreadConstraint>,
    pub host_ports: Vec<HostPort>,
    pub has_runtime_class: bool,
    /// What a node must list in `status.declaredFeatures`.
    pub node_features: Vec<&'static str>,
}

#[derive(Debug, Clone, PartialEq, Hash)]
pub(crate) struct HostPort {
    number: i32,
    protocol: String,
    /// The host IP. `None` stands for all of the node's addresses.
    address: Option<String>,
}

/// A required pod affinity or anti-affinity term.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct AffinityTerm {
    pub topology_key: String,
    pub pods: Option<Selector>,
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<Selector>,
}

/// A `DoNotSchedule` topology spread constraint.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SpreadConstraint {
    pub topology_key: String,
    pub max_skew: i32,
    pub min_domains: i32,
    pub honours_affinity: bool,
    pub honours_taints: bool,
    pub pods: Option<Selector>,
}

impl Eq for SchedulingNeeds {}

impl Hash for SchedulingNeeds {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.pod_affinity
            .iter()
            .chain(&self.pod_anti_affinity)
            .for_each(|term| (&term.pods, &term.namespaces).hash(state));
        self.spread.iter().for_each(|spread| spread.pods.hash(state));
        self.host_ports.hash(state);
    }
}

impl SchedulingNeeds {
    pub fn of(spec: &PodSpec, namespace: &str, labels: &PackedLabels) -> Self {
        let terms = |terms: Option<&Vec<PodAffinityTerm>>| {
            terms.into_iter().flatten().map(|term| AffinityTerm::new(term, namespace, labels)).collect()
        };
        let pod_affinity = spec.affinity.as_ref().and_then(|affinity| affinity.pod_affinity.as_ref());
        let pod_anti_affinity = spec.affinity.as_ref().and_then(|affinity| affinity.pod_anti_affinity.as_ref());
        let spread = spec.topology_spread_constraints.iter().flatten();
        Self {
            pod_affinity: terms(
                pod_affinity.and_then(|terms| terms.required_during_scheduling_ignored_during_execution.as_ref()),
            ),
            pod_anti_affinity: terms(
                pod_anti_affinity.and_then(|terms| terms.required_during_scheduling_ignored_during_execution.as_ref()),
            ),
            spread: (spread.filter(|constraint| constraint.when_unsatisfiable == "DoNotSchedule"))
                .map(|constraint| SpreadConstraint::new(constraint, labels))
                .collect(),
            has_runtime_class: spec.runtime_class_name.is_some(),
            host_ports: host_ports(spec),
            node_features: node_features(spec),
        }
    }

    /// A host port that this pod cannot open on the same node as the other pod.
    pub fn port_conflict(&self, other: &Self) -> Option<i32> {
        let conflicts = |own: &HostPort, theirs: &HostPort| {
            let share_an_address = own.address.is_none() || theirs.address.is_none() || own.address == theirs.address;
            own.number == theirs.number && own.protocol == theirs.protocol && share_an_address
        };
        let port = self.host_ports.iter().find(|own| other.host_ports.iter().any(|theirs| conflicts(own, theirs)))?;
        Some(port.number)
    }
}

fn host_ports(spec: &PodSpec) -> Vec<HostPort> {
    let sidecars = spec.init_containers.iter().flatten().filter(|container| is_sidecar(container));
    let mut host_ports = Vec::new();
    for port in spec.containers.iter().chain(sidecars).flat_map(|container| container.ports.iter().flatten()) {
        let number = match port.host_port {
            Some(number) if number > 0 => number,
            // The API server fills the host port in for a pod, but not for its template.
            _ if spec.host_network == Some(true) => port.container_port,
            _ => continue,
        };
        host_ports.push(HostPort {
            number,
            protocol: port.protocol.clone().filter(|protocol| !protocol.is_empty()).unwrap_or_else(|| "TCP".into()),
            address: port.host_ip.clone().filter(|address| !matches!(address.as_str(), "" | "0.0.0.0")),
        });
    }
    host_ports
}

/// The features that the scheduler infers from a pod's spec, as of Kubernetes 1.36.
fn node_features(spec: &PodSpec) -> Vec<&'static str> {
    let mut features = Vec::new();
    let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let mut rules = containers.flat_map(|container| container.restart_policy_rules.iter().flatten());
    if rules.any(|rule| rule.action == "RestartAllContainers") {
        features.push("RestartAllContainersOnContainerExits");
    }
    if spec.host_network == Some(true) && spec.host_users == Some(false) {
        features.push("UserNamespacesHostNetworkSupport");
    }
    features
}

impl AffinityTerm {
    fn new(term: &PodAffinityTerm, own_namespace: &str, labels: &PackedLabels) -> Self {
        let mut pods = term.label_selector.clone();
        if let Some(selector) = &mut pods {
            merge_label_keys(selector, &term.match_label_keys, "In", labels);
            merge_label_keys(selector, &term.mismatch_label_keys, "NotIn", labels);
        }
        let mut namespaces = term.namespaces.clone().unwrap_or_default();
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.push(own_namespace.to_owned());
        }
        Self {
            topology_key: term.topology_key.clone(),
            pods: compile(pods.as_ref()),
            namespaces,
            namespace_selector: compile(term.namespace_selector.as_ref()),
        }
    }
}

impl SpreadConstraint {
    fn new(constraint: &TopologySpreadConstraint, labels: &PackedLabels) -> Self {
        let mut selector = constraint.label_selector.clone();
        if let Some(selector) = &mut selector {
            let keys = constraint.match_label_keys.iter().flatten();
            let shared = keys.filter_map(|key| Some((key.clone(), labels.get(key)?.to_owned())));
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
}

/// Adds the pod's own values of `keys` to the selector, as the API server does when it creates a pod from a template.
fn merge_label_keys(selector: &mut LabelSelector, keys: &Option<Vec<String>>, operator: &str, labels: &PackedLabels) {
    // A stored pod has the expression already, and keeps it even if the label has changed since.
    let existing = selector.match_expressions.iter().flatten();
    let merged = existing
        .filter(|expression| expression.operator == operator && expression.values.iter().flatten().count() == 1);
    let mut merged = BTreeSet::from_iter(merged.map(|expression| expression.key.clone()));
    for key in keys.iter().flatten() {
        let Some(value) = labels.get(key) else { continue };
        let expressions = selector.match_expressions.get_or_insert_default();
        if merged.insert(key.clone()) {
            let key = key.clone();
            let operator = operator.to_owned();
            let values = Some(vec![value.to_owned()]);
            expressions.push(LabelSelectorRequirement { key, operator, values });
        }
    }
}

/// Returns `None` for a selector that is absent or not valid. Such a selector selects nothing.
fn compile(selector: Option<&LabelSelector>) -> Option<Selector> {
    Selector::compile(selector?).ok()
}
