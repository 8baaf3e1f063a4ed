//! The pods that one webhook is called for, and the pieces of its selectors.

use std::collections::BTreeSet;

use berth_crds::selector::{Requirement, Selector, Test};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use serde_json::json;

use crate::model::cluster::Cluster;
use crate::model::exempt::RUN_LEVEL;
use crate::model::namespace::{NAME_LABEL, Namespace};
use crate::model::owners::integration::PodMark;
use crate::policy::target::Filter;

/// The pods that one webhook is called for.
#[derive(Debug, Clone, PartialEq)]
pub struct Scope {
    pub namespaces: LabelSelector,
    /// A selector that the pods must match.
    pub pods: Option<LabelSelector>,
    /// What no label selector can say: CEL expressions that the request must meet, each with its name.
    pub conditions: Vec<Condition>,
    /// Whether the API server is to refuse these pods while no agent answers.
    pub fails_closed: bool,
}

pub type Condition = (&'static str, String);

/// What selects the pods with this mark: a condition on their annotations, or a requirement on their labels.
pub(crate) fn marked(mark: Option<PodMark>) -> (Option<Condition>, Option<Requirement>) {
    match mark {
        Some(PodMark::Annotation(key)) => {
            let expression = format!("has(object.metadata.annotations) && {key:?} in object.metadata.annotations");
            (Some(("annotated", expression)), None)
        }
        Some(PodMark::Label(key)) => (None, Some(Requirement { key: key.into(), test: Test::Exists })),
        None => (None, None),
    }
}

/// What selects the filter's namespaces: requirements on their labels, and a condition on their names if it has prefixes.
pub(crate) fn namespaces_of(filter: &Filter) -> (Vec<Requirement>, Option<Condition>) {
    let by_label = filter.selector.iter().flat_map(Selector::requirements).cloned();
    if filter.prefixes.is_empty() {
        return (by_label.chain(names(Test::In, &filter.names)).collect(), None);
    }
    let mut expression = format!("{}.exists(prefix, request.namespace.startsWith(prefix))", json!(filter.prefixes));
    if !filter.names.is_empty() {
        expression += &format!(" || request.namespace in {}", json!(filter.names));
    }
    (by_label.collect(), Some(("prefixed", expression)))
}

/// The names that no policy may touch, among the cluster's namespaces and these `others`.
pub(crate) fn protected_names<'a>(
    cluster: &'a Cluster,
    others: impl IntoIterator<Item = &'a String>,
) -> BTreeSet<String> {
    (cluster.namespaces.keys().chain(others).chain(&cluster.protected))
        .filter(|name| !name.ends_with('*'))
        .filter(|name| cluster.protects(&Namespace { name: name.to_string(), ..Namespace::default() }))
        .cloned()
        .collect()
}

/// A requirement on the names of namespaces, or `None` if there are no names.
pub(crate) fn names(test: fn(Vec<String>) -> Test, names: &BTreeSet<String>) -> Option<Requirement> {
    (!names.is_empty()).then(|| Requirement { key: NAME_LABEL.to_owned(), test: test(names.iter().cloned().collect()) })
}

pub(crate) fn outside_run_levels(mut requirements: Vec<Requirement>) -> LabelSelector {
    requirements
        .push(Requirement { key: RUN_LEVEL.0.to_owned(), test: Test::NotIn(RUN_LEVEL.1.map(String::from).into()) });
    label_selector(requirements)
}

pub(crate) fn label_selector(requirements: Vec<Requirement>) -> LabelSelector {
    let expressions = requirements.into_iter().map(|Requirement { key, test }| {
        let (operator, values) = match test {
            Test::In(values) => ("In", Some(values)),
            Test::NotIn(values) => ("NotIn", Some(values)),
            Test::Exists => ("Exists", None),
            Test::DoesNotExist => ("DoesNotExist", None),
        };
        LabelSelectorRequirement { key, operator: operator.to_owned(), values }
    });
    LabelSelector { match_expressions: Some(expressions.collect()), match_labels: None }
}
