//! Finds the label keys that network policies and admission rules select namespaces by.
//!
//! Such a label decides who may connect to whom, or which checks apply. Whoever labels a source must not get to set it
//! through a glob. Of each policy or webhook, only its requirements on namespaces are kept.

use std::collections::HashMap;

use berth_crds::selector::{Requirement, Test};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::{Kind, Snapshot, keys, snapshot::Place};

const NETWORK: &str = "policy.networking.k8s.io";
const ADMISSION: &str = "admissionregistration.k8s.io";

/// The kinds that select namespaces. A cluster may lack any but the first three.
pub const KINDS: [Kind; 13] = [
    Kind::new("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies"),
    Kind::new(ADMISSION, "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
    Kind::new(ADMISSION, "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"),
    Kind::new(ADMISSION, "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
    Kind::new(ADMISSION, "v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"),
    Kind::new(ADMISSION, "v1", "MutatingAdmissionPolicy", "mutatingadmissionpolicies"),
    Kind::new(ADMISSION, "v1", "MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings"),
    Kind::new(ADMISSION, "v1beta1", "MutatingAdmissionPolicy", "mutatingadmissionpolicies"),
    Kind::new(ADMISSION, "v1beta1", "MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings"),
    Kind::new(NETWORK, "v1alpha1", "AdminNetworkPolicy", "adminnetworkpolicies"),
    Kind::new(NETWORK, "v1alpha1", "BaselineAdminNetworkPolicy", "baselineadminnetworkpolicies"),
    Kind::new(NETWORK, "v1alpha2", "ClusterNetworkPolicy", "clusternetworkpolicies"),
    Kind::new("k8s.cni.cncf.io", "v1beta1", "MultiNetworkPolicy", "multi-networkpolicies"),
];

/// What it means for a namespace to match a selector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Effect {
    /// Traffic is allowed.
    Allows,
    /// Traffic is denied, or an admission rule applies.
    Restricts,
    /// Traffic may be allowed or denied, as for the subject of a policy that has both kinds of rule.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    requirement: Requirement,
    effect: Effect,
}

/// The requirements of all namespace selectors within one field. Any JSON can be read as this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Terms(pub Box<[Term]>);

impl Terms {
    /// Reads a list of ingress or egress rules.
    pub fn of_traffic<'de, D: Deserializer<'de>>(field: D) -> Result<Self, D::Error> {
        let rules = Value::deserialize(field)?;
        let mut terms = Vec::new();
        for rule in rules.as_array().into_iter().flatten() {
            collect(rule, if rule["action"] == "Deny" { Effect::Restricts } else { Effect::Allows }, &mut terms);
        }
        Ok(Self(terms.into()))
    }

    /// Reads a list of webhooks, or the match rules of an admission policy or its binding.
    pub fn of_admission<'de, D: Deserializer<'de>>(field: D) -> Result<Self, D::Error> {
        Ok(Self::within(&Value::deserialize(field)?, Effect::Restricts))
    }

    /// Reads the subject of a cluster-wide network policy.
    pub fn of_subject<'de, D: Deserializer<'de>>(field: D) -> Result<Self, D::Error> {
        Ok(Self::within(&Value::deserialize(field)?, Effect::Unknown))
    }

    fn within(value: &Value, effect: Effect) -> Self {
        let mut terms = Vec::new();
        collect(value, effect, &mut terms);
        Self(terms.into())
    }
}

fn collect(value: &Value, effect: Effect, terms: &mut Vec<Term>) {
    for item in value.as_array().into_iter().flatten() {
        collect(item, effect, terms);
    }
    for (field, child) in value.as_object().into_iter().flatten() {
        if matches!(field.as_str(), "namespaceSelector" | "namespaces") {
            // No glob copies a bookkeeping key anyway, and most selectors hold nothing but the names of namespaces.
            let relevant = requirements(child).filter(|requirement| !keys::is_bookkeeping(&requirement.key));
            terms.extend(relevant.map(|requirement| Term { requirement, effect }));
        }
        collect(child, effect, terms);
    }
}

/// The requirements of a selector. Unlike `Selector::compile`, this does not let one invalid requirement hide the
/// others.
fn requirements(selector: &Value) -> impl Iterator<Item = Requirement> + use<> {
    let selector = LabelSelector::deserialize(selector).unwrap_or_default();
    let labels = selector.match_labels.into_iter().flatten();
    let labels = labels.map(|(key, value)| Requirement { key, test: Test::In(vec![value]) });
    labels.chain(selector.match_expressions.into_iter().flatten().map(|expression| {
        let values = expression.values.unwrap_or_default();
        let test = match expression.operator.as_str() {
            "In" => Test::In(values),
            "NotIn" => Test::NotIn(values),
            "DoesNotExist" => Test::DoesNotExist,
            _ => Test::Exists,
        };
        Requirement { key: expression.key, test }
    }))
}

/// An object that selects namespaces.
#[derive(Clone, Copy)]
pub struct Selecting<'a> {
    kind: &'static str,
    place: &'a Place,
}

impl std::fmt::Display for Selecting<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (namespace, name) = self.place;
        let slash = if namespace.is_empty() { "" } else { "/" };
        write!(formatter, "{} {namespace}{slash}{name}", self.kind)
    }
}

/// What a label on a namespace does, compared with its absence.
#[derive(Default)]
pub struct Consequences<'a> {
    /// An object that allows the namespace more traffic, or skips a check for it, because it has the label.
    pub opens: Option<Selecting<'a>>,
    /// An object that would allow the namespace more traffic, or skip a check for it, if the label were removed.
    pub protects: Option<Selecting<'a>>,
}

/// The distinct requirements of a cluster's namespace selectors, by label key, each with the first object that has it.
#[derive(Default)]
pub struct NamespaceSelectors<'a>(HashMap<&'a str, Vec<(&'a Term, Selecting<'a>)>>);

impl<'a> NamespaceSelectors<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let mut index = Self::default();
        let mut seen = std::collections::HashSet::new();
        for kind in KINDS {
            for (place, item) in snapshot.all(kind) {
                for term in item.namespace_terms.0.iter().filter(|term| seen.insert(*term)) {
                    let selecting = Selecting { kind: kind.kind, place };
                    index.0.entry(&term.requirement.key).or_default().push((term, selecting));
                }
            }
        }
        index
    }

    /// An object that selects namespaces by this key.
    pub fn using(&self, key: &str) -> Option<Selecting<'a>> {
        Some(self.0.get(key)?.first()?.1)
    }

    pub fn consequences(&self, key: &str, value: &str) -> Consequences<'a> {
        let mut consequences = Consequences::default();
        for (Term { requirement, effect }, selecting) in self.0.get(key).into_iter().flatten() {
            let matches = requirement.accepts(Some(value));
            if matches == requirement.accepts(None) {
                continue;
            }
            match (effect, matches) {
                (Effect::Allows, true) | (Effect::Restricts, false) => consequences.opens.get_or_insert(*selecting),
                _ => consequences.protects.get_or_insert(*selecting),
            };
        }
        consequences
    }
}
