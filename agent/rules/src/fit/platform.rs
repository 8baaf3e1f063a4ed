//! Keeps a move from taking a pod to an operating system or an architecture that its image may not support.

use k8s_openapi::api::core::v1::NodeSelectorTerm;

use crate::model::cluster::Cluster;
use crate::model::constraints::Constraints;
use crate::model::node::Node;
use crate::model::pod::Pod;

/// The labels for the operating system and for the architecture, each in its current and its old spelling.
const LABELS: [[&str; 2]; 2] =
    [["kubernetes.io/os", "beta.kubernetes.io/os"], ["kubernetes.io/arch", "beta.kubernetes.io/arch"]];

/// A node that the replacement may be scheduled to, and whose platform differs from that of the running pod's node.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PlatformChange<'a> {
    pub key: &'static str,
    pub from: &'a str,
    pub to: &'a str,
    pub node: &'a str,
}

/// Whether this selector key says what an image can run on.
pub(crate) fn is_key(key: &str) -> bool {
    LABELS.as_flattened().contains(&key) || key == "node.kubernetes.io/windows-build"
}

/// What a required node affinity says about the platform. It is empty if some term admits any platform.
pub(crate) fn terms(required: &[NodeSelectorTerm]) -> Vec<NodeSelectorTerm> {
    let mut terms = Vec::new();
    for term in required {
        let kept = Vec::from_iter(term.match_expressions.iter().flatten().filter(|kept| is_key(&kept.key)).cloned());
        if kept.is_empty() {
            return Vec::new();
        }
        let term = NodeSelectorTerm { match_expressions: Some(kept), match_fields: None };
        if !terms.contains(&term) {
            terms.push(term);
        }
    }
    terms
}

/// Whether the nodes differ in their operating system or their architecture.
pub(crate) fn are_several(cluster: &Cluster) -> bool {
    LABELS.iter().any(|keys| {
        let mut values = cluster.nodes.values().filter_map(|node| keys.iter().find_map(|key| node.labels.get(*key)));
        values.next().is_some_and(|first| values.any(|other| other != first))
    })
}

/// Finds a node of another platform that the constraints admit. The scheduler may choose any such node, so one is
/// enough to block the eviction.
pub(crate) fn change<'a>(cluster: &'a Cluster, pod: &Pod, constraints: &Constraints) -> Option<PlatformChange<'a>> {
    let current = cluster.node_of(pod)?;
    LABELS.iter().filter(|keys| !names(constraints, keys)).find_map(|keys| {
        let value = |node: &'a Node| keys.iter().find_map(|key| node.labels.get(*key));
        let from = value(current)?;
        cluster.nodes.values().find_map(|node| {
            let to = value(node).filter(|to| *to != from)?;
            let is_admitted = constraints.selects(node) && constraints.untolerated(node).is_none();
            is_admitted.then_some(PlatformChange { key: keys[0], from, to, node: &node.name })
        })
    })
}

/// Whether the selector, or every term of the required affinity, mentions one of these labels.
fn names(constraints: &Constraints, keys: &[&str; 2]) -> bool {
    let term_names = |term: &NodeSelectorTerm| {
        term.match_expressions.iter().flatten().any(|expression| keys.contains(&expression.key.as_str()))
    };
    keys.iter().any(|key| constraints.node_selector.contains_key(*key))
        || (!constraints.required.is_empty() && constraints.required.iter().all(term_names))
}
