//! Finds the pods that a selector may match, and the anti-affinity terms that may match a pod, without trying them all.
//!
//! Many workloads keep their replicas apart, so trying each pod against each term would be quadratic.

use std::cell::RefCell;
use std::collections::HashMap;

use berth_crds::selector::Selector;

use crate::model::cluster::Cluster;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::scheduling_needs::AffinityTerm;

type ByValue<'a> = HashMap<&'a str, Vec<&'a Pod>>;

/// By a namespace and a label's key. Each entry is built when a selector first names that key.
#[derive(Default)]
pub(super) struct PodsByLabel<'a>(RefCell<HashMap<(&'a str, &'a str), ByValue<'a>>>);

impl<'a> PodsByLabel<'a> {
    /// Every pod of the namespace that the selector matches, each once, and perhaps some that it does not.
    pub fn candidates(&self, cluster: &'a Cluster, namespace: &'a str, selector: Option<&'a Selector>) -> Vec<&'a Pod> {
        let mut index = self.0.borrow_mut();
        let count = |(key, values): &(&'a str, &'a [String])| -> usize {
            let by_value = index.entry((namespace, key)).or_insert_with(|| by_value(cluster, namespace, key));
            values.iter().filter_map(|value| by_value.get(value.as_str())).map(Vec::len).sum()
        };
        let Some((key, values)) = selector.into_iter().flat_map(Selector::required_labels).min_by_key(count) else {
            return cluster.pods_in(namespace).collect();
        };
        let distinct = values.iter().enumerate().filter(|(position, value)| !values[..*position].contains(value));
        distinct.filter_map(|(_, value)| index[&(namespace, key)].get(value.as_str())).flatten().copied().collect()
    }
}

fn by_value<'a>(cluster: &'a Cluster, namespace: &str, key: &str) -> ByValue<'a> {
    let mut by_value = ByValue::new();
    for pod in cluster.pods_in(namespace) {
        if let Some(value) = pod.labels.get(key) {
            by_value.entry(value).or_default().push(pod);
        }
    }
    by_value
}

/// A required anti-affinity term of a pod on a node.
#[derive(Clone, Copy)]
pub(super) struct PlacedTerm<'a> {
    pub term: &'a AffinityTerm,
    pub pod: &'a Pod,
    pub node: &'a Node,
}

/// What a pod must have for a term to match it. `None` stands for any.
#[derive(PartialEq, Eq, Hash)]
struct Needed<'a> {
    namespace: Option<&'a str>,
    label: Option<(&'a str, &'a str)>,
}

#[derive(Default)]
pub(super) struct AntiAffinityTerms<'a>(HashMap<Needed<'a>, Vec<PlacedTerm<'a>>>);

impl<'a> AntiAffinityTerms<'a> {
    pub fn add(&mut self, placed: PlacedTerm<'a>) {
        let term = placed.term;
        let namespaces = match term.namespace_selector {
            Some(_) => vec![None],
            None => term.namespaces.iter().map(|name| Some(name.as_str())).collect(),
        };
        for namespace in namespaces {
            let needed = |key, value: &'a String| Needed { namespace, label: Some((key, value)) };
            // The label that the fewest terms are filed under tells them apart best.
            let crowding = |(key, values): &(&'a str, &'a [String])| -> usize {
                values.iter().filter_map(|value| self.0.get(&needed(key, value))).map(Vec::len).sum()
            };
            match term.pods.iter().flat_map(Selector::required_labels).min_by_key(crowding) {
                Some((key, values)) => {
                    values.iter().for_each(|value| self.0.entry(needed(key, value)).or_default().push(placed));
                }
                None => self.0.entry(Needed { namespace, label: None }).or_default().push(placed),
            }
        }
    }

    /// Every term that matches the pod, and perhaps some that do not.
    pub fn candidates(&self, pod: &'a Pod) -> impl Iterator<Item = &PlacedTerm<'a>> {
        let labels = pod.labels.iter().map(Some).chain([None]);
        let namespaces = [Some(pod.namespace.as_str()), None];
        let keys = labels.flat_map(move |label| namespaces.map(|namespace| Needed { namespace, label }));
        keys.filter_map(|needed| self.0.get(&needed)).flatten()
    }
}
