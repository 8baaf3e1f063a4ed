//! Checks of a NodePlacement.

use k8s_openapi::{api::core::v1::NodeAffinity, apimachinery::pkg::apis::meta::v1::LabelSelector};

use super::{
    Faults, FieldError, MAX_TERMS, at, each, first, labels, node_affinity, optional, require, selector, toleration,
};
use crate::{
    berth::{EvictionLimits, NamespaceMatch, NodeRule, OwnerMatch, SelectorFromCluster, Target, Window},
    names,
};

impl NodeRule {
    pub fn validate(&self) -> Result<(), FieldError> {
        first(self.faults())
    }

    pub(super) fn faults(&self) -> Faults {
        let affinity = self.node_affinity.as_ref().filter(|affinity| **affinity != NodeAffinity::default());
        let says_where = !self.node_selector.is_empty()
            || !self.node_selector_from.is_empty()
            || !self.tolerations.is_empty()
            || affinity.is_some()
            || self.avoid_nodes.is_some();
        let declared = self.targets.iter().all(|target| target.namespaces.is_none());
        let silent =
            "nothing says where the pods of a namespaces target run; set it, tolerations, nodeAffinity or avoidNodes";
        [
            require(!self.targets.is_empty(), "spec.targets", "is empty; add a target"),
            each("spec.targets", &self.targets, target),
            labels("spec.nodeSelector", &self.node_selector),
            each("spec.nodeSelectorFrom", &self.node_selector_from, |field, from| self.selector_from(field, from)),
            each("spec.tolerations", &self.tolerations, toleration),
            optional("spec.nodeAffinity", affinity, node_affinity),
            optional("spec.avoidNodes", self.avoid_nodes.as_ref(), |field, avoided| {
                avoid_nodes(field, avoided, affinity)
            }),
            require(says_where || declared, "spec.nodeSelector", silent),
            optional("spec.eviction", self.eviction.as_ref(), eviction),
        ]
        .concat()
    }

    fn selector_from(&self, field: &str, SelectorFromCluster { key, cluster_label }: &SelectorFromCluster) -> Faults {
        let uses = self.node_selector_from.iter().filter(|other| other.key == *key).count();
        let is_unique = uses == 1 && !self.node_selector.contains_key(key);
        [
            at(&format!("{field}.key"), names::label_key(key)),
            require(is_unique, &format!("{field}.key"), "is given a value twice; keep one, here or in nodeSelector"),
            at(&format!("{field}.clusterLabel"), names::label_key(cluster_label)),
        ]
        .concat()
    }
}

/// A node is avoided only if it meets every requirement. So in a pod, the opposite of each becomes a term of its own.
fn avoid_nodes(field: &str, avoided: &LabelSelector, affinity: Option<&NodeAffinity>) -> Faults {
    let requirements =
        avoided.match_labels.iter().flatten().count() + avoided.match_expressions.iter().flatten().count();
    let required = affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
    let terms = requirements * required.map_or(1, |required| required.node_selector_terms.len());
    let too_many = format_args!(
        "makes {terms} terms of node affinity, one for each requirement and each term of nodeAffinity; the limit is \
         {MAX_TERMS}"
    );
    [
        selector(field, Some(avoided)),
        require(requirements > 0, field, "is empty, so it would keep the pods off every node; add matchLabels"),
        require(terms <= MAX_TERMS, field, too_many),
    ]
    .concat()
}

fn eviction(field: &str, limits: &EvictionLimits) -> Faults {
    let (in_range, timeout) = ((1..=100).contains(&limits.max_unavailable), format!("{field}.timeout"));
    let is_too_short = limits.timeout().is_ok_and(|timeout| timeout.as_secs() == 0);
    [
        require(in_range, &format!("{field}.maxUnavailable"), "is out of range; use 1 to 100"),
        each(&format!("{field}.scratchVolumes"), &limits.scratch_volumes, |field, name| {
            at(field, names::dns_label(name))
        }),
        optional(&format!("{field}.windows"), limits.windows.as_ref(), |field, windows| {
            let is_empty = "is empty; add a window, or remove the field to evict at any time";
            [require(!windows.is_empty(), field, is_empty), each(field, windows, Window::faults)].concat()
        }),
        at(&timeout, limits.timeout()),
        require(!is_too_short, &timeout, "would fail every move; use 1s or more"),
    ]
    .concat()
}

fn target(field: &str, target: &Target) -> Faults {
    let keys =
        Vec::from_iter(target.namespaces.iter().map(|_| "namespaces").chain(target.owners().map(|(key, _)| key)));
    let none = "names no pods; set namespaces, hostedClusters, tenantControlPlanes, subscriptions, catalogSources or \
                clusterExtensions (`{}` matches all owners)";
    let several = format!("has several groups of pods, {}; give each its own entry", keys.join(" and "));
    [
        selector(&format!("{field}.podSelector"), target.pod_selector.as_ref()),
        each(&format!("{field}.resources"), &target.resources, |field, name| at(field, resource_name(name))),
        each(&format!("{field}.ownerKinds"), &target.owner_kinds, |field, kind| at(field, owner_kind(kind))),
        require(!keys.is_empty(), field, none),
        require(keys.len() <= 1, field, several),
        optional(&format!("{field}.namespaces"), target.namespaces.as_ref(), namespaces),
        target.owners().flat_map(|(key, matched)| owners(&format!("{field}.{key}"), &matched)).collect(),
    ]
    .concat()
}

/// A pod can request only Kubernetes' own resources, and those with a domain.
fn resource_name(name: &str) -> Result<(), String> {
    let is_built_in = matches!(name, "cpu" | "memory" | "ephemeral-storage") || name.starts_with("hugepages-");
    if names::label_key(name).is_ok() && (is_built_in || name.contains('/')) {
        return Ok(());
    }
    Err(format!("no pod can request {:?}; name it as a container does, such as nvidia.com/gpu", names::clip(name, 80)))
}

fn owner_kind(kind: &str) -> Result<(), String> {
    let is_well_formed = kind.len() <= 63
        && kind.starts_with(|first: char| first.is_ascii_uppercase())
        && kind.chars().all(|letter| letter.is_ascii_alphanumeric());
    match kind {
        "CronJob" => Err("a CronJob's pods belong to its Jobs; use Job".into()),
        "DaemonSet" => Err("no policy touches a DaemonSet's pods; remove it".into()),
        _ if is_well_formed => Ok(()),
        _ => Err(format!("{:?} is not a kind; write it as in a manifest, such as StatefulSet", names::clip(kind, 80))),
    }
}

fn owners(field: &str, matched: &OwnerMatch) -> Faults {
    [
        each(&format!("{field}.names"), &matched.names, |field, name| at(field, names::dns_subdomain(name))),
        selector(&format!("{field}.selector"), matched.selector.as_ref()),
        optional(&format!("{field}.namespaces"), matched.namespaces.as_ref(), namespaces),
    ]
    .concat()
}

fn namespaces(field: &str, matched: &NamespaceMatch) -> Faults {
    let chosen = !matched.names.is_empty() || matched.selector.is_some();
    [
        require(chosen, field, "is empty; set names or selector (`selector: {}` matches every namespace)"),
        each(&format!("{field}.names"), &matched.names, |field, name| at(field, namespace_pattern(name))),
        selector(&format!("{field}.selector"), matched.selector.as_ref()),
    ]
    .concat()
}

/// Checks a namespace's name, or a prefix that ends in `*`.
pub fn namespace_pattern(text: &str) -> Result<(), String> {
    if !text.contains('*') {
        return names::dns_label(text).map_err(|error| error.to_string());
    }
    if text.strip_suffix('*').is_some_and(|prefix| names::dns_label(&format!("{prefix}x")).is_ok()) {
        return Ok(());
    }
    Err(format!(
        "{:?} matches no namespace; write the start of a name and then one *, as in team-*",
        names::clip(text, 80)
    ))
}
