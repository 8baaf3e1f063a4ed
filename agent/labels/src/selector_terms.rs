//! Reads what an object selects namespaces and pods by. Nothing else of it is kept.

use berth_crds::selector::{Requirement, Selector, Test};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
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

/// One requirement of a namespace selector.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub requirement: Requirement,
    pub effect: Effect,
}

/// One key of a pod selector.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodKey {
    pub key: String,
    /// Where the pods are, unless that is the object's own namespace.
    pub namespaces: Option<Selector>,
}

/// Any JSON can be read as this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selects {
    pub namespaces: Vec<Term>,
    pub pods: Vec<PodKey>,
}

impl Selects {
    /// Adds the namespace selectors anywhere within `value`.
    pub fn add_namespaces(&mut self, value: &Value, effect: Effect) {
        for item in items(value) {
            self.add_namespaces(item, effect);
        }
        for (field, child) in value.as_object().into_iter().flatten() {
            if matches!(field.as_str(), "namespaceSelector" | "namespaces") {
                // No glob copies a bookkeeping key anyway, and most selectors hold nothing but the names of namespaces.
                let relevant = requirements(child).filter(|requirement| !keys::is_bookkeeping(&requirement.key));
                self.namespaces.extend(relevant.map(|requirement| Term { requirement, effect }));
            }
            self.add_namespaces(child, effect);
        }
    }

    /// Adds a list of ingress or egress rules.
    pub fn add_traffic(&mut self, rules: &Value) {
        for rule in items(rules) {
            self.add_namespaces(rule, if rule["action"] == "Deny" { Effect::Restricts } else { Effect::Allows });
            for peer in items(&rule["from"]).chain(items(&rule["to"])) {
                let namespaces = Some(&peer["namespaceSelector"]).filter(|selector| selector.is_object());
                self.add_pods(&peer["podSelector"], namespaces.map(|selector| requirements(selector).collect()));
            }
        }
    }

    pub fn add_pods(&mut self, selector: &Value, namespaces: Option<Selector>) {
        let keys = selector_keys(selector).map(|key| PodKey { key: key.into(), namespaces: namespaces.clone() });
        self.pods.extend(keys);
    }
}

/// The keys of a label selector, or of a plain map as a Service and a ReplicationController have it.
pub fn selector_keys(selector: &Value) -> impl Iterator<Item = &str> {
    let maps = [selector, &selector["matchLabels"]].into_iter().filter_map(Value::as_object);
    let equal = maps.flatten().filter(|(_, value)| value.is_string()).map(|(key, _)| key.as_str());
    equal.chain(items(&selector["matchExpressions"]).filter_map(|expression| expression["key"].as_str()))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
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
