//! The pods that one webhook is called for, and the pieces of its selectors.

use std::collections::BTreeSet;

use berth_crds::selector::{Requirement, Test};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use crate::model::cluster::Cluster;
use crate::model::exempt::RUN_LEVEL;
use crate::model::namespace::{NAME_LABEL, Namespace};
use crate::model::owners::integration::PodMark;

/// The pods that one webhook is called for.
#[derive(Debug, Clone, PartialEq)]
pub struct Scope {
    pub namespaces: LabelSelector,
    /// An annotation that the pods must have.
    pub annotation: Option<&'static str>,
    /// A selector that the pods must match.
    pub pods: Option<LabelSelector>,
    /// Set if the API server is to refuse these pods while no agent answers.
    pub fail_closed: Option<FailClosed>,
}

/// The extra filter of a [`Scope`] that fails closed, so that it refuses no pod that must always start.
#[derive(Debug, Clone, PartialEq)]
pub struct FailClosed {
    /// A CEL expression that the request must meet.
    pub condition: String,
}

/// What selects the pods with this mark: an annotation, or a requirement on their labels.
pub(crate) fn marked(mark: Option<PodMark>) -> (Option<&'static str>, Option<Requirement>) {
    match mark {
        Some(PodMark::Annotation(key)) => (Some(key), None),
        Some(PodMark::Label(key)) => (None, Some(Requirement { key: key.into(), test: Test::Exists })),
        None => (None, None),
    }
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
