//! What a policy wants for one pod: the policy's own constraints, merged with those that the pod's owner declares.
//!
//! The owner's declaration has precedence. If no node could satisfy both the declaration and a part of the policy, that
//! part is left out and reported as a conflict.

use std::sync::Arc;

use berth_crds::berth::{NodeTaint, Strategy, WhenUnsatisfiable};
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
    /// Whether the required affinity comes from `avoidNodes`, wholly or in part.
    pub avoids_nodes: bool,
    /// A label that `nodeSelectorFrom` reads and the ManagedCluster lacks. The intent then lacks that key.
    pub missing_cluster_label: Option<String>,
    /// The policies that want this together, if there are several.
    pub combined_from: Vec<String>,
    /// The policy, as `namespace/name`, if it has `restore`. All that it wants then is a pod which it has not steered.
    pub restores: Option<String>,
}

/// A part of an intent that cannot be added to other constraints.
pub(crate) struct Rejected {
    /// The part as a finding names it.
    pub name: String,
    pub constraints: Constraints,
    pub why: Rejection,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rejection {
    /// No node could meet both.
    Contradicts,
    TooManyTerms,
}

/// Each term of one required affinity is paired with each of the next, so without a limit their number would grow
/// exponentially with the policies.
pub(crate) const MAX_COMBINED_TERMS: usize = 64;

impl Intent {
    /// This intent merged with the owner's declaration. It is `None` if neither of them asks for anything.
    pub fn merged_with_owner(&self, owner: &DeclaringOwner) -> Option<Self> {
        let declaration = &owner.record.facts.declaration;
        if declaration.is_empty() && self.constraints == Constraints::default() && self.missing_cluster_label.is_none()
        {
            return None;
        }
        let mut constraints = declaration.constraints();
        let conflicts = self.add_to(&mut constraints).into_iter().map(|rejected| rejected.name).collect();
        let when_unsatisfiable =
            if owner.integration.best_effort { WhenUnsatisfiable::Skip } else { self.when_unsatisfiable };
        Some(Self {
            constraints,
            conflicts,
            when_unsatisfiable,
            owner: Some(owner.record.clone()),
            integration: Some(owner.integration),
            strategy: self.strategy,
            avoids_nodes: self.avoids_nodes,
            missing_cluster_label: self.missing_cluster_label.clone(),
            ..Self::default()
        })
    }

    /// Adds every part of this intent that goes with `constraints`, and returns the others.
    pub fn add_to(&self, constraints: &mut Constraints) -> Vec<Rejected> {
        let Constraints { node_selector, required, preferred, tolerations } = self.constraints.clone();
        let keys = node_selector.into_iter().map(|(key, value)| {
            let name = format!("nodeSelector {key}={value}");
            (name, Constraints { node_selector: [(key, value)].into(), ..Constraints::default() })
        });
        let terms = (!required.is_empty())
            .then(|| (self.required_field().to_owned(), Constraints { required, ..Constraints::default() }));
        let rejected = keys.chain(terms).filter_map(|(name, part)| {
            let why = constraints.add(&part).err()?;
            // An intent that contradicts itself must stay unsatisfiable, and not become half of itself.
            if why == Rejection::Contradicts && !part.required.is_empty() && !is_satisfiable(&self.constraints) {
                constraints.merge(&part);
                return None;
            }
            Some(Rejected { name, constraints: part, why })
        });
        let rejected = rejected.collect();
        constraints.merge(&Constraints { preferred, tolerations, ..Constraints::default() });
        rejected
    }

    /// Those of its tolerations that would change for how long one of the `earlier` ones holds.
    pub fn overriding_tolerations(&self, earlier: &Constraints) -> Vec<Rejected> {
        let rejected = self.constraints.tolerations.iter().filter_map(|toleration| {
            let part = Constraints { tolerations: vec![toleration.clone()], ..Constraints::default() };
            let name = format!("time of the toleration {}", toleration.key.as_deref().unwrap_or("of every taint"));
            earlier.is_overridden_by(&part).then_some(Rejected { name, constraints: part, why: Rejection::Contradicts })
        });
        rejected.collect()
    }

    pub fn without(&self, rejected: &[Rejected]) -> Self {
        let mut rest = self.clone();
        for Rejected { constraints, .. } in rejected {
            rest.constraints.node_selector.retain(|key, _| !constraints.node_selector.contains_key(key));
            if !constraints.required.is_empty() {
                rest.constraints.required.clear();
            }
            // Only a NoExecute taint is tolerated for a time, so a toleration of all effects still serves for scheduling.
            rest.constraints.tolerations.retain_mut(|toleration| {
                if !constraints.tolerations.contains(toleration) {
                    return true;
                }
                toleration.effect.replace(NodeTaint::NO_SCHEDULE.into()).is_none_or(|effect| effect.is_empty())
            });
        }
        rest
    }

    /// The field of the policy that its required affinity comes from.
    pub fn required_field(&self) -> &'static str {
        if self.avoids_nodes { "avoidNodes" } else { "required nodeAffinity" }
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
            .filter(|(key, _)| pod.labels.get(key).is_none())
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

impl Constraints {
    /// Adds the selector and the required affinity of `part`, unless that would leave no possible node where there was
    /// one.
    pub(crate) fn add(&mut self, part: &Self) -> Result<(), Rejection> {
        let mut keys = part.node_selector.iter();
        if keys.any(|(key, value)| self.node_selector.get(key).is_some_and(|own| own != value)) {
            return Err(Rejection::Contradicts);
        }
        let mut both =
            Self { node_selector: self.node_selector.clone(), required: self.required.clone(), ..Self::default() };
        both.merge(part);
        if both.required.len() > MAX_COMBINED_TERMS.max(self.required.len()).max(part.required.len()) {
            return Err(Rejection::TooManyTerms);
        }
        if !is_satisfiable(&both) && is_satisfiable(self) {
            return Err(Rejection::Contradicts);
        }
        (self.node_selector, self.required) = (both.node_selector, both.required);
        Ok(())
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
