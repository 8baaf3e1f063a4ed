//! Reads the requirements of the namespace selectors in a network policy or an admission rule. Nothing else of it is
//! kept.

use berth_crds::selector::{Requirement, Test};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::keys;

/// What it means for a namespace to match a selector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// Traffic is allowed.
    Allows,
    /// Traffic is denied, or an admission rule applies.
    Restricts,
    /// Traffic may be allowed or denied, as for the subject of a policy that has both kinds of rule.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub requirement: Requirement,
    pub effect: Effect,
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
