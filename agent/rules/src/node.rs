//! What is remembered of a node, and how node selector terms judge it.

use k8s_openapi::api::core::v1::{self as core, NodeSelectorRequirement, NodeSelectorTerm, Taint};

use crate::{Labels, Resources};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    /// Only the taints that keep pods off.
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    /// Ready, not cordoned and not being deleted.
    pub open: bool,
}

impl From<core::Node> for Node {
    fn from(node: core::Node) -> Self {
        let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let ready = status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
        Self {
            name: node.metadata.name.unwrap_or_default(),
            labels: node.metadata.labels.unwrap_or_default(),
            taints: spec.taints.into_iter().flatten().filter(|taint| taint.effect != "PreferNoSchedule").collect(),
            allocatable: Resources::read(status.allocatable.iter().flatten()),
            open: ready && spec.unschedulable != Some(true) && node.metadata.deletion_timestamp.is_none(),
        }
    }
}

impl Node {
    /// Whether any of `terms` selects this node. No terms at all is no restriction.
    pub(crate) fn meets_any(&self, terms: &[NodeSelectorTerm]) -> bool {
        terms.is_empty() || terms.iter().any(|term| self.meets(term))
    }

    fn meets(&self, term: &NodeSelectorTerm) -> bool {
        !is_empty(term)
            && term.match_expressions.iter().flatten().all(|it| holds(it, self.labels.get(&it.key)))
            && term.match_fields.iter().flatten().all(|it| holds(it, Some(&self.name)))
    }
}

/// An empty term selects no node.
pub(crate) fn is_empty(term: &NodeSelectorTerm) -> bool {
    term.match_expressions.iter().chain(&term.match_fields).all(Vec::is_empty)
}

pub(crate) fn holds(requirement: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let listed = || value.is_some_and(|value| values.contains(value));
    let numbers = || Some((value?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
    match requirement.operator.as_str() {
        "In" => listed(),
        "NotIn" => !listed(),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}
