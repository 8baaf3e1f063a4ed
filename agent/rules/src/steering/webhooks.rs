//! Chooses the namespaces for which the API server calls the webhook.
//!
//! A policy's label selector and prefixes are handed to the API server, so the first pod of a new namespace is steered too. If an
//! owner may appear in any namespace, the namespaces without a known owner are matched only for pods that have the
//! label or annotation of the owner's product.
//!
//! No known namespace matches two of the webhooks that see all pods. An agent that hangs therefore delays a pod by one
//! timeout. It delays it by a second one only if other admission then changes the pod, or if the pod fails closed.

use std::collections::BTreeSet;

use berth_crds::selector::{Requirement, Selector, Test};

use crate::model::cluster::Cluster;
use crate::model::namespace::Namespace;
use crate::model::owners::integration::PodLocation;
use crate::policy::policies::Policies;
use crate::policy::target::Filter;
use crate::steering::fail_closed;
use crate::steering::scope::{
    Scope, label_selector, marked, names, namespaces_of, outside_run_levels, protected_names,
};

/// One scope for each webhook to register. The list is empty when no policy steers anything.
pub fn webhook_scopes(cluster: &Cluster, policies: &Policies) -> Vec<Scope> {
    // The API server calls the webhooks in order, so one that fails closed usually finds its pod already steered.
    [fail_open_scopes(cluster, policies), fail_closed::scopes(cluster, policies)].concat()
}

fn fail_open_scopes(cluster: &Cluster, policies: &Policies) -> Vec<Scope> {
    let mut named = BTreeSet::new();
    let mut marks = BTreeSet::new();
    let mut prefixes = BTreeSet::new();
    let mut filters: Vec<Filter> = Vec::new();
    for target in policies.iter().filter(|policy| policy.governs()).flat_map(|policy| &policy.targets) {
        let targeted = || cluster.namespaces.values().filter(|namespace| target.looks_in(namespace, &cluster.owners));
        let filter = match target.integration.map(|integration| integration.pod_location) {
            Some(PodLocation::DedicatedNamespace { label, value }) => {
                let test = value.map_or(Test::Exists, |value| Test::In(vec![value.into()]));
                let labelled = Requirement { key: label.into(), test };
                let selector: Selector = [labelled].into_iter().collect();
                named.extend(
                    targeted()
                        .filter(|namespace| !selector.matches(&namespace.labels))
                        .map(|namespace| namespace.name.clone()),
                );
                &Filter { selector: Some(selector), ..Filter::default() }
            }
            Some(PodLocation::OwnerNamespace(mark)) if target.namespaces == Filter::default() => {
                named.extend(targeted().map(|namespace| namespace.name.clone()));
                marks.insert(mark);
                continue;
            }
            _ => &target.namespaces,
        };
        if filter.selector.is_none() {
            named.extend(filter.names.iter().cloned());
            prefixes.extend(filter.prefixes.iter().cloned());
        } else if !filters.contains(filter) {
            filters.push(filter.clone());
        }
    }
    filters.extend((!prefixes.is_empty()).then(|| Filter { prefixes, ..Filter::default() }));
    let everything = Filter { selector: Some(Selector::default()), ..Filter::default() };
    if filters.contains(&everything) {
        // One webhook for every namespace makes all others needless.
        named.clear();
        marks.clear();
        filters = vec![everything];
    }
    // A namespace that several filters match is listed by name instead, so that only one webhook sees its pods.
    let matches_several = |namespace: &&Namespace| {
        filters.iter().filter(|filter| filter.matches(&namespace.name, &namespace.labels)).count() > 1
    };
    named.extend(cluster.namespaces.values().filter(matches_several).map(|namespace| namespace.name.clone()));

    let protected = protected_names(cluster, &named);
    let elsewhere = names(Test::NotIn, &(&named | &protected));
    let scope = |requirements, condition: Option<_>, label: Option<Requirement>| Scope {
        namespaces: outside_run_levels(requirements),
        pods: label.map(|label| label_selector(vec![label])),
        conditions: Vec::from_iter(condition),
        fails_closed: false,
    };
    let by_name = names(Test::In, &(&named - &protected)).map(|listed| scope(vec![listed], None, None));
    let by_filter = filters.iter().map(|filter| {
        let (requirements, prefixed) = namespaces_of(filter);
        scope(requirements.into_iter().chain(elsewhere.clone()).collect(), prefixed, None)
    });
    let by_mark = marks.into_iter().map(|mark| {
        let (annotated, label) = marked(Some(mark));
        scope(elsewhere.iter().cloned().collect(), annotated, label)
    });
    by_name.into_iter().chain(by_filter).chain(by_mark).collect()
}
