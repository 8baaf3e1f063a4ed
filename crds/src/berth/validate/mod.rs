//! Checks of a policy that its schema cannot make.
//!
//! Whatever passes here is valid in a pod. Otherwise steering would make the API server refuse pods.

use std::{collections::BTreeMap, fmt::Display};

use k8s_openapi::{
    api::core::v1::{NodeAffinity, NodeSelectorRequirement, NodeSelectorTerm, Toleration},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    CLUSTER_IMPORT, FootprintSpec, ImportRule, LABEL_PROPAGATION, LabelRule, NODE_PLACEMENT, NodeRule, PauseSpec,
    agent_spec, policy::read_strictly, rollout::RolloutPart,
};
use crate::{
    names,
    selector::{Requirement, Selector},
};

/// Each required term is paired with each of a pod's own, so their number multiplies.
const MAX_TERMS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct FieldError {
    pub field: String,
    pub problem: String,
}

type Faults = Vec<FieldError>;

/// Every fault of the whole spec of a policy, a Pause or a Footprint. Other kinds have none.
///
/// The hub's admission and the command line both go by this.
pub fn faults(kind: &str, spec: &Value) -> Faults {
    fn of<T: DeserializeOwned>(spec: &Value, check: impl Fn(&T) -> Faults) -> Faults {
        read_strictly(spec).map_or_else(|error| at("spec", Err::<(), _>(error)), |read| check(&read))
    }
    let rollout = || of(&json!({"rollout": spec["rollout"]}), RolloutPart::faults);
    match kind {
        NODE_PLACEMENT => [of(&agent_spec(spec), NodeRule::faults), rollout()].concat(),
        LABEL_PROPAGATION => [of(&agent_spec(spec), LabelRule::faults), rollout()].concat(),
        CLUSTER_IMPORT => {
            let has_no_stages = spec["source"] == "Klusterlet" && spec["rollout"]["type"] == "ProgressivePerGroup";
            let problem = "the source Klusterlet has no hosting clusters to roll out to; remove rollout";
            [
                of(&agent_spec(spec), ImportRule::faults),
                rollout(),
                require(!has_no_stages, "spec.rollout.type", problem),
            ]
            .concat()
        }
        "Pause" => of(spec, PauseSpec::faults),
        "Footprint" => of(spec, FootprintSpec::faults),
        _ => Faults::new(),
    }
}

pub fn first(faults: Faults) -> Result<(), FieldError> {
    faults.into_iter().next().map_or(Ok(()), Err)
}

pub(super) fn at<T>(field: &str, result: Result<T, impl Display>) -> Faults {
    Vec::from_iter(result.err().map(|problem| FieldError { field: field.into(), problem: problem.to_string() }))
}

pub(super) fn require(holds: bool, field: &str, problem: impl Display) -> Faults {
    at(field, if holds { Ok(()) } else { Err(problem) })
}

fn each<T>(field: &str, items: &[T], check: impl Fn(&str, &T) -> Faults) -> Faults {
    items.iter().enumerate().flat_map(|(index, item)| check(&format!("{field}[{index}]"), item)).collect()
}

fn optional<T>(field: &str, item: Option<&T>, check: impl Fn(&str, &T) -> Faults) -> Faults {
    item.map(|item| check(field, item)).unwrap_or_default()
}

fn selector(field: &str, selector: Option<&LabelSelector>) -> Faults {
    optional(field, selector, |field, selector| at(field, Selector::compile(selector)))
}

pub fn labels(field: &str, labels: &BTreeMap<String, String>) -> Faults {
    labels.iter().flat_map(|(key, value)| at(field, names::label_key(key).and(names::label_value(value)))).collect()
}

pub fn toleration(field: &str, toleration: &Toleration) -> Faults {
    let [key, operator, value, effect] = [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
        .map(|text| text.as_deref().unwrap_or_default());
    let part = |name: &str| format!("{field}.{name}");
    let known = matches!(effect, "" | "NoSchedule" | "PreferNoSchedule" | "NoExecute");
    let timed_rightly = toleration.toleration_seconds.is_none() || effect == "NoExecute";
    [
        require(matches!(operator, "" | "Equal" | "Exists"), &part("operator"), "is unknown; use Equal or Exists"),
        match key {
            "" => require(operator == "Exists", &part("key"), "is empty; set it, or use the operator Exists"),
            _ => at(&part("key"), names::label_key(key)),
        },
        require(
            operator != "Exists" || value.is_empty(),
            &part("value"),
            "cannot go with the operator Exists; remove it",
        ),
        at(&part("value"), names::label_value(value)),
        require(known, &part("effect"), "is unknown; use NoSchedule, PreferNoSchedule or NoExecute"),
        require(timed_rightly, &part("tolerationSeconds"), "needs the effect NoExecute; set that, or remove it"),
    ]
    .concat()
}

pub fn node_affinity(field: &str, affinity: &NodeAffinity) -> Faults {
    let required = affinity.required_during_scheduling_ignored_during_execution.as_ref();
    let terms = format!("{field}.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms");
    let required = optional(&terms, required, |field, required| {
        let terms = &required.node_selector_terms;
        let count = format_args!("has {} terms; give 1 to {MAX_TERMS}", terms.len());
        [require((1..=MAX_TERMS).contains(&terms.len()), field, count), each(field, terms, term)].concat()
    });
    let preferred = affinity.preferred_during_scheduling_ignored_during_execution.as_deref().unwrap_or_default();
    let preferred =
        each(&format!("{field}.preferredDuringSchedulingIgnoredDuringExecution"), preferred, |field, weighted| {
            [
                require(
                    (1..=100).contains(&weighted.weight),
                    &format!("{field}.weight"),
                    "is out of range; use 1 to 100",
                ),
                term(&format!("{field}.preference"), &weighted.preference),
            ]
            .concat()
        });
    [required, preferred].concat()
}

fn term(field: &str, term: &NodeSelectorTerm) -> Faults {
    let [expressions, fields] =
        [&term.match_expressions, &term.match_fields].map(|list| list.as_deref().unwrap_or_default());
    let filled = !expressions.is_empty() || !fields.is_empty();
    let of_fields = each(&format!("{field}.matchFields"), fields, |field, requirement| {
        match (&*requirement.key, &*requirement.operator, requirement.values.as_deref()) {
            ("metadata.name", "In" | "NotIn", Some([name])) => at(field, names::dns_subdomain(name)),
            _ => require(false, field, "is not supported; use the key metadata.name, In or NotIn, and one value"),
        }
    });
    [
        require(filled, field, "is empty, so it matches no node; add matchExpressions"),
        each(&format!("{field}.matchExpressions"), expressions, expression),
        of_fields,
    ]
    .concat()
}

fn expression(field: &str, requirement: &NodeSelectorRequirement) -> Faults {
    let values = requirement.values.as_deref().unwrap_or_default();
    let compares = matches!(&*requirement.operator, "Gt" | "Lt");
    if compares && !matches!(values, [value] if value.parse::<i64>().is_ok()) {
        return require(false, field, "Gt and Lt compare numbers; give exactly one integer");
    }
    at(field, Requirement::compile(&requirement.key, if compares { "In" } else { &requirement.operator }, values))
}

mod footprint;
mod import;
mod node_placement;
mod propagation;
pub use node_placement::namespace_pattern;
pub use propagation::{key_pattern, taint};

#[cfg(test)]
mod tests;
