//! Chooses the namespaces for which the API server calls the webhook.
//!
//! A policy's label selector is handed to the API server, so the first pod of a new namespace is steered too. If an
//! owner may appear in any namespace, the namespaces without a known owner are matched only for pods that have the
//! annotation of the owner's product.
//!
//! No known namespace matches two of the webhooks that see all pods. An agent that hangs therefore delays a pod by one
//! timeout. It delays it by a second one only if other admission then changes the pod, or if the pod fails closed.

use std::collections::BTreeSet;

use berth_crds::selector::{Requirement, Selector, Test};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use crate::exempt::RUN_LEVEL;
use crate::namespace::NAME_LABEL;
use crate::owners::Reach;
use crate::target::Filter;
use crate::{Cluster, FailClosed, Namespace, Policies, fail_closed};

/// The pods that one webhook is called for.
#[derive(Debug, Clone, PartialEq)]
pub struct Scope {
    pub namespaces: LabelSelector,
    /// An annotation that the pods must have.
    pub annotation: Option<&'static str>,
    /// Set if the API server is to refuse these pods while no agent answers.
    pub fail_closed: Option<FailClosed>,
}

/// One scope for each webhook to register. The list is empty when no policy steers anything.
pub fn webhook_scopes(cluster: &Cluster, policies: &Policies) -> Vec<Scope> {
    // The API server calls the webhooks in order, so one that fails closed usually finds its pod already steered.
    [fail_open_scopes(cluster, policies), fail_closed::scopes(cluster, policies)].concat()
}

fn fail_open_scopes(cluster: &Cluster, policies: &Policies) -> Vec<Scope> {
    let mut named = BTreeSet::new();
    let mut annotations = BTreeSet::new();
    let mut selectors: Vec<Selector> = Vec::new();
    for target in policies.iter().filter(|policy| policy.governs()).flat_map(|policy| &policy.targets) {
        let held = || cluster.namespaces.values().filter(|namespace| target.looks_in(namespace, &cluster.owners));
        let filter = match target.product.map(|product| product.reach) {
            Some(Reach::Apart { label, value }) => {
                let labelled = Requirement { key: label.into(), test: Test::In(vec![value.into()]) };
                let selector: Selector = [labelled].into_iter().collect();
                named.extend(
                    held()
                        .filter(|namespace| !selector.matches(&namespace.labels))
                        .map(|namespace| namespace.name.clone()),
                );
                &Filter { selector: Some(selector), ..Filter::default() }
            }
            Some(Reach::Beside { annotation }) if target.namespaces == Filter::default() => {
                named.extend(held().map(|namespace| namespace.name.clone()));
                annotations.insert(annotation);
                continue;
            }
            _ => &target.namespaces,
        };
        let Some(selector) = &filter.selector else {
            named.extend(filter.names.iter().cloned());
            continue;
        };
        let narrowed = selector.requirements().iter().cloned().chain(names(Test::In, &filter.names)).collect();
        if !selectors.contains(&narrowed) {
            selectors.push(narrowed);
        }
    }
    if selectors.contains(&Selector::default()) {
        // One webhook for every namespace makes all others needless.
        named.clear();
        annotations.clear();
        selectors = vec![Selector::default()];
    }
    // A namespace that several selectors match is listed by name instead, so that only one webhook sees its pods.
    let contested =
        |namespace: &&Namespace| selectors.iter().filter(|selector| selector.matches(&namespace.labels)).count() > 1;
    named.extend(cluster.namespaces.values().filter(contested).map(|namespace| namespace.name.clone()));

    let protected = protected_names(cluster, &named);
    let by_name = names(Test::In, &(&named - &protected)).map(|listed| vec![listed]);
    let elsewhere = names(Test::NotIn, &(&named | &protected));
    let by_label =
        selectors.iter().map(|selector| selector.requirements().iter().cloned().chain(elsewhere.clone()).collect());
    let scope = |requirements, annotation| Scope {
        namespaces: outside_run_levels(requirements),
        annotation,
        fail_closed: None,
    };
    let marked = annotations.into_iter().map(|annotation| scope(elsewhere.iter().cloned().collect(), Some(annotation)));
    by_name.into_iter().chain(by_label).map(|requirements| scope(requirements, None)).chain(marked).collect()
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
