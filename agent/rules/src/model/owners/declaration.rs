//! What an owner declares for its pods, in a form that is the same for every product.
//!
//! A CRD validates less than the API server does for a pod. A declaration that would make a pod invalid is marked, and
//! never applied.

use berth_crds::berth::validate::{self, FieldError};
use berth_crds::names;
use berth_crds::selector::Selector;
use k8s_openapi::api::core::v1::{
    Affinity, NodeAffinity, PodAffinityTerm, PreferredSchedulingTerm, Toleration, WeightedPodAffinityTerm,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::constraints::Constraints;
use crate::model::maps::Labels;
use crate::model::node;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Declaration {
    /// If set, this replaces the pod's node selector.
    pub node_selector: Option<Labels>,
    pub tolerations: Vec<Toleration>,
    /// Tolerations that the product adds to each pod by itself. A pod that lacks them is still compliant.
    pub default_tolerations: Vec<Toleration>,
    /// Each part that is set replaces the pod's, and an empty one removes it.
    pub affinity: Affinity,
    pub labels: Labels,
    /// Why a pod with this declaration would be refused.
    pub invalid: Option<String>,
    /// Whether a field has the wrong type. No node is then known to satisfy the declaration.
    pub unreadable: bool,
}

impl Declaration {
    /// Builds a declaration from the fields of `parent` with `read`, and validates it. `path` is where `parent` is in
    /// its object.
    pub(super) fn read(parent: &Value, path: &str, read: impl FnOnce(Fields) -> Result<Self, FieldError>) -> Self {
        let (mut declaration, unreadable) = match read(Fields { parent, path }) {
            Ok(declaration) => (declaration, None),
            Err(error) => (Self { unreadable: true, ..Self::default() }, Some(error)),
        };
        declaration.invalid =
            unreadable.or(declaration.validate(path).err()).map(|error| names::clip(&error.to_string(), 300));
        declaration
    }

    /// Reads the three fields that have the same names and meanings as in a pod's spec.
    pub(super) fn as_in_a_pod(fields: Fields) -> Result<Self, FieldError> {
        Ok(Self {
            node_selector: fields.get("nodeSelector")?,
            tolerations: fields.get("tolerations")?.unwrap_or_default(),
            affinity: fields.get("affinity")?.unwrap_or_default(),
            ..Self::default()
        })
    }

    /// Whether the owner asks for nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self { default_tolerations: self.default_tolerations.clone(), ..Self::default() }
    }

    pub fn constraints(&self) -> Constraints {
        let selector = self.node_selector.clone().unwrap_or_default();
        Constraints::new(selector, self.affinity.node_affinity.as_ref(), self.tolerations.clone())
    }

    fn validate(&self, path: &str) -> Result<(), FieldError> {
        if let Some(selector) = &self.node_selector {
            validate::first(validate::labels(&format!("{path}.nodeSelector"), selector))?;
        }
        validate::first(validate::labels(&format!("{path}.labels"), &self.labels))?;
        for (index, toleration) in self.tolerations.iter().enumerate() {
            validate::first(validate::toleration(&format!("{path}.tolerations[{index}]"), toleration))?;
        }
        let Affinity { node_affinity, pod_affinity, pod_anti_affinity } = self.affinity.clone();
        if let Some(affinity) = node_affinity.map(without_empty_preferences) {
            validate::first(validate::node_affinity(&format!("{path}.affinity.nodeAffinity"), &affinity))?;
        }
        let pod_affinity = pod_affinity.unwrap_or_default();
        let pod_anti_affinity = pod_anti_affinity.unwrap_or_default();
        let required = (pod_affinity.required_during_scheduling_ignored_during_execution.into_iter())
            .chain(pod_anti_affinity.required_during_scheduling_ignored_during_execution);
        let preferred = (pod_affinity.preferred_during_scheduling_ignored_during_execution.into_iter())
            .chain(pod_anti_affinity.preferred_during_scheduling_ignored_during_execution);
        let weighted = |term: WeightedPodAffinityTerm| (term.weight, term.pod_affinity_term);
        let mut terms = required.flatten().map(|term| (1, term)).chain(preferred.flatten().map(weighted));
        (terms.try_for_each(|(weight, term)| pod_term(weight, &term)))
            .map_err(|problem| FieldError { field: format!("{path}.affinity"), problem })
    }
}

/// Removes the empty preferences before validation, since a pod may have them although a policy may not.
fn without_empty_preferences(mut affinity: NodeAffinity) -> NodeAffinity {
    let says_nothing =
        |term: &PreferredSchedulingTerm| (1..=100).contains(&term.weight) && node::is_empty(&term.preference);
    if let Some(preferred) = &mut affinity.preferred_during_scheduling_ignored_during_execution {
        preferred.retain(|term| !says_nothing(term));
    }
    affinity
}

fn pod_term(weight: i32, term: &PodAffinityTerm) -> Result<(), String> {
    if !(1..=100).contains(&weight) {
        return Err("a weight is out of range; use 1 to 100".into());
    }
    let label_keys = || term.match_label_keys.iter().chain(&term.mismatch_label_keys).flatten();
    if term.label_selector.is_none() && label_keys().next().is_some() {
        return Err("matchLabelKeys and mismatchLabelKeys need a labelSelector; add one".into());
    }
    label_keys()
        .chain([&term.topology_key])
        .try_for_each(|key| names::label_key(key))
        .map_err(|error| error.to_string())?;
    term.namespaces.iter().flatten().try_for_each(|name| names::dns_label(name)).map_err(|error| error.to_string())?;
    let mut selectors = term.label_selector.iter().chain(&term.namespace_selector);
    selectors.try_for_each(|selector| Selector::compile(selector).map(drop)).map_err(|error| error.to_string())
}

pub(super) struct Fields<'a> {
    parent: &'a Value,
    path: &'a str,
}

impl Fields<'_> {
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, FieldError> {
        serde_json::from_value(self.parent[name].clone())
            .map_err(|error| FieldError { field: format!("{}.{name}", self.path), problem: error.to_string() })
    }
}
