//! Lists a pod's constraints one by one, with who asks for each and whether the pod has it.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, Toleration};
use serde::Serialize;
use serde_json::json;

use crate::eviction::targeted_pod::TargetedPod;
use crate::model::constraints::Constraints;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::policy::combination::Member;

/// One constraint, and where it comes from.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ConstraintOrigin {
    pub field: &'static str,
    pub value: String,
    /// `Pod`, or the kind and name of another object.
    pub from: String,
    pub state: ConstraintState,
    /// The NodePlacement that has precedence and contradicts this constraint, as `namespace/name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overruled_by: Option<String>,
    /// Whether the pod's node satisfies the constraint. It is set only for a node selector or required node affinity,
    /// and only if the pod has a node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_meets: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum ConstraintState {
    Present,
    Missing,
    /// The constraint is the pod's own, and steering removes it.
    Dropped,
    /// The constraint is not applied, because it contradicts another policy, the owner or the pod.
    Conflict,
}

const FIELDS: [&str; 7] =
    ["nodeSelector", "requiredAffinity", "preferredAffinity", "toleration", "podAffinity", "podAntiAffinity", "label"];

/// A constraint that several objects ask for is listed once, under the one with the highest precedence.
pub(super) fn origins(pod: &Pod, node: Option<&Node>, deciding: Option<TargetedPod>) -> Vec<ConstraintOrigin> {
    let mut origins = Vec::<ConstraintOrigin>::new();
    let winner_over = |part: &Constraints| {
        let mut contradictions = deciding?.combination.contradictions.iter();
        Some(contradictions.find(|found| found.lost.constraints.include(part))?.winner.id.to_string())
    };
    // `kept` is the part of `asked` that applies in the end. The rest gets the state `lost`.
    let mut list = |from: &str, asked: &Constraints, kept: &Constraints, lost| {
        for (field, value, part) in parts(asked) {
            if origins.iter().any(|known| known.field == field && known.value == value) {
                continue;
            }
            let state = if holds(kept, &part) { presence(holds(&pod.constraints, &part)) } else { lost };
            let node_meets = node.filter(|_| FIELDS[..2].contains(&field)).map(|node| part.selects(node));
            let overruled_by = winner_over(&part).filter(|_| state == ConstraintState::Conflict);
            origins.push(ConstraintOrigin { field, value, from: from.into(), state, overruled_by, node_meets });
        }
    };
    if let Some(targeted) = deciding {
        for Member { policy, intent, .. } in &targeted.combination.members {
            let wanted = &intent.constraints;
            if let Some(owner) = &intent.owner {
                list(&owner.to_string(), &owner.facts.declaration.constraints(), wanted, ConstraintState::Conflict);
            }
            list(
                &format!("NodePlacement {}", policy.id),
                &policy.intent.constraints,
                wanted,
                ConstraintState::Conflict,
            );
        }
        let forced = Constraints { node_selector: targeted.forced(), ..Constraints::default() };
        list(&format!("Namespace {}", pod.namespace), &forced, &forced, ConstraintState::Conflict);
        list("Pod", &pod.unsteered, &targeted.new_pod().merged(&pod.unsteered), ConstraintState::Dropped);
        origins.extend(declared_extras(pod, targeted));
    } else {
        list("Pod", &pod.unsteered, &pod.unsteered, ConstraintState::Dropped);
    }
    origins.sort_by_key(|origin| FIELDS.iter().position(|field| *field == origin.field));
    origins
}

/// What the pod itself records of its steering: the policies' names, and the constraints before and after.
pub fn recorded_origins(pod: &Pod) -> Vec<ConstraintOrigin> {
    let steered_by = format!("NodePlacement {}", pod.placed_by.as_deref().map_or("", String::as_str));
    let origin = |field, value, from: &str, state| ConstraintOrigin {
        field,
        value,
        from: from.into(),
        state,
        overruled_by: None,
        node_meets: None,
    };
    let mut origins = Vec::new();
    for (field, value, part) in parts(&pod.constraints) {
        let from = if holds(&pod.unsteered, &part) { "Pod" } else { &steered_by };
        origins.push(origin(field, value, from, ConstraintState::Present));
    }
    let dropped = parts(&pod.unsteered).into_iter().filter(|(.., part)| !holds(&pod.constraints, part));
    origins.extend(dropped.map(|(field, value, _)| origin(field, value, "Pod", ConstraintState::Dropped)));
    origins.sort_by_key(|origin| FIELDS.iter().position(|field| *field == origin.field));
    origins
}

/// The pod affinity and the labels that the pod's owner declares.
fn declared_extras(pod: &Pod, targeted: TargetedPod) -> Vec<ConstraintOrigin> {
    let Some(owner) = &targeted.combination.intent.owner else { return Vec::new() };
    let origin = |field, value, state| ConstraintOrigin {
        field,
        value,
        from: owner.to_string(),
        state,
        overruled_by: None,
        node_meets: None,
    };
    let own = &pod.needs;
    let wanted = &targeted.replacement_pod().needs;
    let affinity = json!(owner.facts.declaration.affinity);
    let affinities = [
        ("podAffinity", own.pod_affinity == wanted.pod_affinity),
        ("podAntiAffinity", own.pod_anti_affinity == wanted.pod_anti_affinity),
    ];
    let affinities = (affinities.into_iter().filter(|(field, _)| affinity[field].is_object()))
        .map(|(field, present)| origin(field, affinity[field].to_string(), presence(present)));
    let labels = owner.facts.declaration.labels.iter().map(|(key, value)| {
        let state = match pod.labels.get(key) {
            Some(own) if own != value => ConstraintState::Conflict,
            own => presence(own.is_some()),
        };
        origin("label", format!("{key}={value}"), state)
    });
    affinities.chain(labels).collect()
}

fn presence(present: bool) -> ConstraintState {
    if present { ConstraintState::Present } else { ConstraintState::Missing }
}

fn holds(all: &Constraints, part: &Constraints) -> bool {
    all.include(part)
        && part.preferred.iter().all(|wanted| all.preferred.iter().any(|own| own.preference == wanted.preference))
}

/// Splits the constraints into single ones, each with the name of its field and its text.
fn parts(all: &Constraints) -> Vec<(&'static str, String, Constraints)> {
    let none = Constraints::default;
    let selector = all.node_selector.iter().map(|(key, value)| {
        let node_selector = [(key.clone(), value.clone())].into();
        ("nodeSelector", format!("{key}={value}"), Constraints { node_selector, ..none() })
    });
    let required = (!all.required.is_empty()).then(|| {
        let text = Vec::from_iter(all.required.iter().map(term)).join(" or ");
        ("requiredAffinity", text, Constraints { required: all.required.clone(), ..none() })
    });
    let preferred = all.preferred.iter().map(|preferred| {
        let text = format!("{}, weight {}", term(&preferred.preference), preferred.weight);
        ("preferredAffinity", text, Constraints { preferred: vec![preferred.clone()], ..none() })
    });
    let tolerations = (all.tolerations.iter())
        .map(|own| ("toleration", toleration(own), Constraints { tolerations: vec![own.clone()], ..none() }));
    selector.chain(required).chain(preferred).chain(tolerations).collect()
}

fn term(term: &NodeSelectorTerm) -> String {
    let requirement = |NodeSelectorRequirement { key, operator, values }: &_| match values.as_deref() {
        None | Some([]) => format!("{key} {operator}"),
        Some(values) => format!("{key} {operator} ({})", values.join(", ")),
    };
    Vec::from_iter(term.match_expressions.iter().chain(&term.match_fields).flatten().map(requirement)).join(" and ")
}

fn toleration(Toleration { key, value, effect, toleration_seconds, .. }: &Toleration) -> String {
    let part = |sign: &str, text: &Option<String>| {
        text.as_ref().filter(|text| !text.is_empty()).map(|text| format!("{sign}{text}"))
    };
    let key = part("", key).or(Some("every taint".into()));
    let seconds = toleration_seconds.map(|seconds| format!(" for {seconds}s"));
    [key, part("=", value), part(":", effect), seconds].into_iter().flatten().collect()
}
