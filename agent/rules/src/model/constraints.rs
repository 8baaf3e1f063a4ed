//! The fields that say which nodes a pod may use, and how a policy's constraints are merged into a pod's.
//!
//! Merging is idempotent. It never lets a pod onto a node that the policy or the pod's own required affinity excludes.

use std::hash::{Hash, Hasher};

use berth_crds::selector::{Requirement, Selector, Test};
use k8s_openapi::api::core::v1::{
    NodeAffinity, NodeSelectorRequirement, NodeSelectorTerm, PodSpec, PreferredSchedulingTerm, Taint, Toleration,
};
use serde::{Deserialize, Serialize};

use crate::model::maps::Labels;
use crate::model::node::{self, Node};
use crate::model::toleration::{covers, exists, tolerates};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Constraints {
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub node_selector: Labels,
    /// Terms of the required node affinity, of which a node must meet one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub required: Vec<NodeSelectorTerm>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preferred: Vec<PreferredSchedulingTerm>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
}

impl Eq for Constraints {}

// Kubernetes' types have no `Hash`. These parts are enough to tell workloads apart.
impl Hash for Constraints {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.node_selector.hash(state);
        self.tolerations.iter().for_each(|toleration| (&toleration.key, &toleration.value).hash(state));
        let terms = self.required.iter().chain(self.preferred.iter().map(|term| &term.preference));
        let lists = terms.flat_map(|term| term.match_expressions.iter().chain(&term.match_fields));
        lists.flatten().for_each(|requirement| (&requirement.key, &requirement.values).hash(state));
    }
}

impl Constraints {
    pub fn new(node_selector: Labels, affinity: Option<&NodeAffinity>, tolerations: Vec<Toleration>) -> Self {
        let required =
            affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
        let preferred =
            affinity.and_then(|affinity| affinity.preferred_during_scheduling_ignored_during_execution.clone());
        Self {
            node_selector,
            required: required.map(|selector| selector.node_selector_terms.clone()).unwrap_or_default(),
            preferred: preferred.unwrap_or_default(),
            tolerations,
        }
    }

    /// Constraints that admit exactly the nodes which the selector does not match.
    pub(crate) fn avoiding(nodes: &Selector) -> Self {
        let opposite = |Requirement { key, test }: &Requirement| {
            let (operator, values) = match test {
                Test::In(values) => ("NotIn", Some(values.clone())),
                Test::NotIn(values) => ("In", Some(values.clone())),
                Test::Exists => ("DoesNotExist", None),
                Test::DoesNotExist => ("Exists", None),
            };
            let requirement = NodeSelectorRequirement { key: key.clone(), operator: operator.into(), values };
            NodeSelectorTerm { match_expressions: Some(vec![requirement]), match_fields: None }
        };
        Self { required: nodes.requirements().iter().map(opposite).collect(), ..Self::default() }
    }

    pub fn of(spec: &PodSpec) -> Self {
        Self::new(
            spec.node_selector.clone().unwrap_or_default(),
            spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref()),
            spec.tolerations.clone().unwrap_or_default(),
        )
    }

    /// Whether the node meets the selector and the required affinity. Taints play no part.
    pub fn selects(&self, node: &Node) -> bool {
        self.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && node.meets_any(&self.required)
    }

    /// The first of the node's permanent taints that these constraints do not tolerate.
    pub fn untolerated<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        node.taints.iter().find(|taint| !self.tolerations.iter().any(|toleration| tolerates(toleration, taint)))
    }

    /// Whether these constraints tolerate all of the node's taints, including the temporary ones, as the scheduler
    /// requires.
    pub(crate) fn tolerate_all_taints(&self, node: &Node) -> bool {
        let is_tolerated = |taint| self.tolerations.iter().any(|toleration| tolerates(toleration, taint));
        node.taints.iter().chain(&node.temporary_taints).all(is_tolerated)
    }

    /// Whether a pod with these constraints already has everything that `rule` requires. Preferred affinity is not
    /// required.
    pub fn include(&self, rule: &Self) -> bool {
        let implied = |own| node::is_empty(own) || rule.required.iter().any(|wanted| implies(own, wanted));
        rule.node_selector.iter().all(|(key, value)| self.node_selector.get(key) == Some(value))
            && (rule.required.is_empty() || (!self.required.is_empty() && self.required.iter().all(implied)))
            && self.missing_tolerations(rule).next().is_none()
    }

    /// The rule's tolerations that the pod lacks, or that one of its own overrides.
    pub(crate) fn missing_tolerations<'a>(&'a self, rule: &'a Self) -> impl Iterator<Item = &'a Toleration> {
        rule.tolerations.iter().filter(|wanted| !self.is_covered(wanted) || self.overrides(wanted, rule))
    }

    fn is_covered(&self, wanted: &Toleration) -> bool {
        self.tolerations.iter().any(|own| covers(own, wanted))
    }

    /// Whether one of the pod's own tolerations would decide how long it stays on a node, where `wanted` should.
    ///
    /// For each NoExecute taint, Kubernetes takes the time of the first toleration that matches it.
    fn overrides(&self, wanted: &Toleration, rule: &Self) -> bool {
        for own in &self.tolerations {
            let lasts_as_long = own.toleration_seconds == wanted.toleration_seconds;
            if lasts_as_long && covers(own, wanted) {
                return false;
            }
            let is_the_rules = || rule.tolerations.iter().any(|other| covers(own, other) && covers(other, own));
            if !lasts_as_long && share_a_no_execute_taint(own, wanted) && !is_the_rules() {
                return true;
            }
        }
        false
    }

    /// Whether [`Self::merge`] would put the rule's tolerations first, so that their times count.
    pub(crate) fn is_overridden_by(&self, rule: &Self) -> bool {
        rule.tolerations.iter().any(|wanted| self.overrides(wanted, rule))
    }

    /// Adds `rule`. No toleration or preference is ever removed.
    pub fn merge(&mut self, rule: &Self) {
        self.node_selector.extend(rule.node_selector.clone());
        self.required = intersect_terms(&self.required, &rule.required);
        for wanted in &rule.preferred {
            if !self.preferred.iter().any(|own| own.preference == wanted.preference) {
                self.preferred.push(wanted.clone());
            }
        }
        if self.is_overridden_by(rule) {
            self.tolerations.splice(..0, rule.tolerations.iter().map(with_explicit_operator));
        }
        for wanted in &rule.tolerations {
            if !self.is_covered(wanted) {
                self.tolerations.push(with_explicit_operator(wanted));
            }
        }
    }
}

/// The toleration with an explicit operator, because a namespace's whitelist accepts no other.
fn with_explicit_operator(toleration: &Toleration) -> Toleration {
    let operator = Some(if exists(toleration) { "Exists" } else { "Equal" }.to_owned());
    Toleration { operator, ..toleration.clone() }
}

/// Whether some NoExecute taint matches both tolerations.
fn share_a_no_execute_taint(a: &Toleration, b: &Toleration) -> bool {
    let keys = [a, b].map(|toleration| toleration.key.as_deref().unwrap_or_default());
    let values = [a, b].map(|toleration| toleration.value.as_deref().unwrap_or_default());
    let taint = |(key, value): (&str, &str)| Taint {
        key: key.into(),
        value: Some(value.into()),
        effect: "NoExecute".into(),
        time_added: None,
    };
    let mut taints = keys.into_iter().flat_map(|key| values.map(|value| (key, value))).map(taint);
    taints.any(|taint| tolerates(a, &taint) && tolerates(b, &taint))
}

/// The terms that a node satisfies only if it satisfies one of `own` and one of `wanted`.
fn intersect_terms(own: &[NodeSelectorTerm], wanted: &[NodeSelectorTerm]) -> Vec<NodeSelectorTerm> {
    if own.is_empty() || wanted.is_empty() {
        return [own, wanted].concat();
    }
    let mut terms = Vec::new();
    for own in own {
        if node::is_empty(own) || wanted.iter().any(|wanted| implies(own, wanted)) {
            terms.push(own.clone());
            continue;
        }
        terms.extend(wanted.iter().filter(|wanted| !node::is_empty(wanted)).map(|wanted| NodeSelectorTerm {
            match_expressions: union(&own.match_expressions, &wanted.match_expressions),
            match_fields: union(&own.match_fields, &wanted.match_fields),
        }));
    }
    // An empty list would select every node, whereas an empty term selects none.
    if terms.is_empty() { vec![NodeSelectorTerm::default()] } else { terms }
}

type Requirements = Option<Vec<NodeSelectorRequirement>>;

fn missing<'a>(own: &'a Requirements, wanted: &'a Requirements) -> impl Iterator<Item = &'a NodeSelectorRequirement> {
    // The API server drops an empty list of values, so an empty list equals an absent one.
    let same = |a: &NodeSelectorRequirement, b: &NodeSelectorRequirement| {
        a.key == b.key && a.operator == b.operator && a.values.iter().flatten().eq(b.values.iter().flatten())
    };
    wanted.iter().flatten().filter(move |wanted| !own.iter().flatten().any(|own| same(own, wanted)))
}

fn union(own: &Requirements, wanted: &Requirements) -> Requirements {
    let all: Vec<_> = own.iter().flatten().chain(missing(own, wanted)).cloned().collect();
    (!all.is_empty()).then_some(all)
}

/// Whether `own` has every requirement of `wanted`.
fn implies(own: &NodeSelectorTerm, wanted: &NodeSelectorTerm) -> bool {
    !node::is_empty(wanted)
        && missing(&own.match_expressions, &wanted.match_expressions).next().is_none()
        && missing(&own.match_fields, &wanted.match_fields).next().is_none()
}
