//! What a policy wants for one pod: the policy's own constraints, merged with those that the pod's owner declares.
//!
//! The owner's declaration has precedence. If no node could satisfy both the declaration and a part of the policy, that
//! part is left out and reported as a conflict.

use std::sync::Arc;

use berth_crds::berth::{Strategy, WhenUnsatisfiable};
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, PodSpec};

use crate::model::constraints::Constraints;
use crate::model::node;
use crate::model::owners::declaration::Declaration;
use crate::model::owners::integration::OwnerIntegration;
use crate::model::owners::registry::DeclaringOwner;
use crate::model::owners::store::OwnerObject;
use crate::model::pod::Pod;
use crate::model::scheduling_needs::SchedulingNeeds;

/// Steering, findings and evictions all read a policy's constraints from here.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Intent {
    pub constraints: Constraints,
    pub strategy: Strategy,
    pub when_unsatisfiable: WhenUnsatisfiable,
    /// The owner whose declaration is part of this.
    pub owner: Option<Arc<OwnerObject>>,
    /// How the pod leads to that owner.
    pub integration: Option<&'static OwnerIntegration>,
    /// The parts of the policy that contradict the owner.
    pub conflicts: Vec<String>,
}

impl Intent {
    /// This intent merged with the owner's declaration. It is `None` if neither of them asks for anything.
    pub fn merged_with_owner(&self, owner: &DeclaringOwner) -> Option<Self> {
        let declaration = &owner.record.facts.declaration;
        let wanted = &self.constraints;
        if declaration.is_empty() && *wanted == Constraints::default() {
            return None;
        }
        let mut constraints = declaration.constraints();
        let mut conflicts = Vec::new();
        let mut add = |part: Constraints, name: String| {
            let mut both = constraints.clone();
            both.merge(&part);
            if !both.include(&constraints) || (is_satisfiable(&constraints) && !is_satisfiable(&both)) {
                conflicts.push(name);
            } else {
                constraints = both;
            }
        };
        for (key, value) in &wanted.node_selector {
            let node_selector = [(key.clone(), value.clone())].into();
            add(Constraints { node_selector, ..Constraints::default() }, format!("nodeSelector {key}={value}"));
        }
        add(
            Constraints { required: wanted.required.clone(), ..Constraints::default() },
            "required nodeAffinity".into(),
        );
        let preferred = wanted.preferred.clone();
        let tolerations = wanted.tolerations.clone();
        constraints.merge(&Constraints { preferred, tolerations, ..Constraints::default() });
        let when_unsatisfiable =
            if owner.integration.best_effort { WhenUnsatisfiable::Skip } else { self.when_unsatisfiable };
        Some(Self {
            constraints,
            conflicts,
            when_unsatisfiable,
            owner: Some(owner.record.clone()),
            integration: Some(owner.integration),
            strategy: self.strategy,
        })
    }

    pub fn is_best_effort(&self) -> bool {
        self.integration.is_some_and(|integration| integration.best_effort)
    }

    pub fn declaration(&self) -> Option<&Declaration> {
        self.owner.as_ref().map(|owner| &owner.facts.declaration)
    }

    /// The labels that the owner declares and the pod lacks. An existing value is never changed, since that could
    /// orphan the pod from its controller.
    pub fn missing_labels<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a String, &'a String)> {
        self.declaration()
            .into_iter()
            .flat_map(|declaration| &declaration.labels)
            .filter(|(key, _)| !pod.labels.contains_key(*key))
    }

    /// The pod, with the pod affinity and anti-affinity that its owner declares in place of its own.
    pub fn with_declared_affinity(&self, pod: Pod) -> Pod {
        let Some(Declaration { affinity, .. }) = self.declaration() else { return pod };
        let spec = PodSpec { affinity: Some(affinity.clone()), ..PodSpec::default() };
        let declaration = SchedulingNeeds::of(&spec, &pod.namespace, &pod.labels);
        let mut needs = SchedulingNeeds::clone(&pod.needs);
        if affinity.pod_affinity.is_some() {
            needs.pod_affinity = declaration.pod_affinity;
        }
        if affinity.pod_anti_affinity.is_some() {
            needs.pod_anti_affinity = declaration.pod_anti_affinity;
        }
        Pod { needs: needs.into(), ..pod }
    }
}

/// Whether any set of labels could meet both the selector and the required affinity.
fn is_satisfiable(constraints: &Constraints) -> bool {
    let possible = |all: &[NodeSelectorRequirement], key: &String| {
        let on_key = || all.iter().filter(|requirement| requirement.key == *key);
        let accepts = |value: Option<&String>| on_key().all(|requirement| node::holds(requirement, value));
        match constraints.node_selector.get(key) {
            Some(value) => accepts(Some(value)),
            None if on_key().any(|requirement| matches!(&*requirement.operator, "Gt" | "Lt")) => true,
            // A space is not a valid label value, so it stands for any value that no requirement lists.
            None => {
                let listed = on_key().flat_map(|requirement| requirement.values.iter().flatten());
                accepts(None) || accepts(Some(&" ".into())) || listed.map(Some).any(accepts)
            }
        }
    };
    let mut terms = constraints.required.iter().map(|term| term.match_expressions.as_deref().unwrap_or_default());
    constraints.required.is_empty() || terms.any(|all| all.iter().all(|requirement| possible(all, &requirement.key)))
}
