//! Label selectors, checked once and then matched without parsing.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use crate::names::{self, NameError};

/// A valid selector. The default one matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector {
    requirements: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: String,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("{0:?} is not an operator; use In, NotIn, Exists or DoesNotExist")]
    Operator(String),
    #[error("the operator {operator} on {key:?} needs values; add at least one")]
    MissingValues { key: String, operator: String },
    #[error("the operator {operator} on {key:?} takes no values; remove them")]
    SurplusValues { key: String, operator: String },
}

impl Requirement {
    pub fn compile(key: &str, operator: &str, values: &[String]) -> Result<Self, SelectorError> {
        names::label_key(key)?;
        values.iter().try_for_each(|value| names::label_value(value))?;
        let key = key.to_owned();
        let test = match (operator, values.is_empty()) {
            ("In", false) => Test::In(values.to_vec()),
            ("NotIn", false) => Test::NotIn(values.to_vec()),
            ("Exists", true) => Test::Exists,
            ("DoesNotExist", true) => Test::DoesNotExist,
            ("In" | "NotIn", true) => return Err(SelectorError::MissingValues { key, operator: operator.into() }),
            ("Exists" | "DoesNotExist", false) => {
                return Err(SelectorError::SurplusValues { key, operator: operator.into() });
            }
            _ => return Err(SelectorError::Operator(names::clip(operator, 40))),
        };
        Ok(Self { key, test })
    }

    /// Whether an object whose label `key` has this value, or is absent, passes.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let among = |values: &[String]| value.is_some_and(|value| values.iter().any(|listed| listed == value));
        match &self.test {
            Test::In(values) => among(values),
            Test::NotIn(values) => !among(values),
            Test::Exists => value.is_some(),
            Test::DoesNotExist => value.is_none(),
        }
    }
}

impl Selector {
    pub fn compile(selector: &LabelSelector) -> Result<Self, SelectorError> {
        let equal = selector.match_labels.iter().flatten();
        let equal = equal.map(|(key, value)| Requirement::compile(key, "In", std::slice::from_ref(value)));
        let expressions = selector.match_expressions.iter().flatten().map(|expression| {
            let LabelSelectorRequirement { key, operator, values } = expression;
            Requirement::compile(key, operator, values.as_deref().unwrap_or_default())
        });
        equal.chain(expressions).collect()
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.requirements
    }

    /// The labels that a matching object must have, each with the values that will do.
    pub fn required_labels(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.requirements.iter().filter_map(|Requirement { key, test }| match test {
            Test::In(values) => Some((key.as_str(), values.as_slice())),
            _ => None,
        })
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.matches_with(|key| labels.get(key).map(String::as_str))
    }

    /// Matches labels that are kept in some other form than a map.
    pub fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.requirements.iter().all(|requirement| requirement.accepts(label(&requirement.key)))
    }
}

/// As kubectl's `--selector` takes it.
impl std::fmt::Display for Selector {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let text = |Requirement { key, test }: &Requirement| match test {
            Test::In(values) if values.len() == 1 => format!("{key}={}", values[0]),
            Test::In(values) => format!("{key} in ({})", values.join(",")),
            Test::NotIn(values) => format!("{key} notin ({})", values.join(",")),
            Test::Exists => key.clone(),
            Test::DoesNotExist => format!("!{key}"),
        };
        formatter.write_str(&Vec::from_iter(self.requirements.iter().map(text)).join(","))
    }
}

impl FromIterator<Requirement> for Selector {
    fn from_iter<I: IntoIterator<Item = Requirement>>(requirements: I) -> Self {
        Self { requirements: requirements.into_iter().collect() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
    }

    #[test]
    fn matches_as_kubernetes_does_or_names_the_mistake() {
        let labels = BTreeMap::from([("env".into(), "prod".into()), ("infra".into(), String::new())]);
        let cases = [
            (json!({}), Ok(true)),
            (json!({"matchLabels": {"env": "prod", "infra": ""}}), Ok(true)),
            (json!({"matchLabels": {"env": "prod", "gpu": ""}}), Ok(false)),
            (expression("env", "In", &["dev", "prod"]), Ok(true)),
            (expression("env", "NotIn", &["prod"]), Ok(false)),
            (expression("gpu", "NotIn", &["true"]), Ok(true)),
            (expression("infra", "Exists", &[]), Ok(true)),
            (expression("infra", "DoesNotExist", &[]), Ok(false)),
            (expression("env", "in", &["prod"]), Err("not an operator")),
            (expression("env", "In", &[]), Err("needs values")),
            (expression("env", "Exists", &["prod"]), Err("takes no values")),
            (json!({"matchLabels": {"a b": "c"}}), Err("not a valid label key")),
            (json!({"matchLabels": {"a": "b,c"}}), Err("not a valid label value")),
        ];
        for (selector, expected) in cases {
            match (Selector::compile(&serde_json::from_value(selector.clone()).unwrap()), expected) {
                (Ok(compiled), Ok(expected)) => assert_eq!(compiled.matches(&labels), expected, "{selector}"),
                (Err(error), Err(expected)) => assert!(error.to_string().contains(expected), "{selector}: {error}"),
                (got, _) => panic!("{selector}: {got:?}"),
            }
        }
    }
}
