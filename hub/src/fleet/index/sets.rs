//! ManagedClusterSets and their bindings: which clusters a namespace may reach.

use std::collections::BTreeMap;

use berth_crds::{
    key::ObjectKey,
    ocm::{ManagedClusterSet, ManagedClusterSetBinding},
    selector::Selector,
};
use kube::ResourceExt;

use super::state::{Affected, Index};

impl Index {
    pub fn put_set(&mut self, name: String, set: Option<ManagedClusterSet>) -> Affected {
        let selector = set.as_ref().and_then(|set| set.selector().ok());
        let old = match set {
            Some(set) => self.sets.insert(name, (set, selector.clone())),
            None => self.sets.remove(&name),
        };
        if old.and_then(|(_, selector)| selector) == selector { Affected::CONTROLLERS_ONLY } else { Affected::All }
    }

    pub fn put_binding(&mut self, key: ObjectKey, binding: Option<ManagedClusterSetBinding>) -> Affected {
        let bound = self.bindings.entry(key.namespace.to_string()).or_default();
        let has_come_or_gone = match binding {
            Some(binding) => bound.insert(key.name.to_string(), binding).is_none(),
            None => bound.remove(&*key.name).is_some(),
        };
        if bound.is_empty() {
            self.bindings.remove(&*key.namespace);
        }
        if has_come_or_gone { Affected::All } else { Affected::CONTROLLERS_ONLY }
    }

    /// Anyone who may write a PlacementDecision can name any cluster in it, so the binding is checked here too.
    pub(super) fn is_bound(&self, cluster: &str, namespace: &str) -> bool {
        self.is_in_bound_set(cluster, namespace, &[])
    }

    /// Whether the cluster is in one of the `named` sets that is bound. If none is named, any bound set will do.
    pub fn is_in_bound_set(&self, cluster: &str, namespace: &str, named: &[String]) -> bool {
        self.is_in_any(cluster, self.bound_sets(namespace, named))
    }

    pub(super) fn bound_sets(&self, namespace: &str, named: &[String]) -> impl Iterator<Item = &Selector> {
        let names = self.bindings.get(namespace).into_iter().flat_map(BTreeMap::keys);
        let names = names.filter(|name| named.is_empty() || named.contains(name));
        names.filter_map(|name| self.sets.get(name)?.1.as_ref())
    }

    pub(super) fn is_in_any<'a>(&self, cluster: &str, mut sets: impl Iterator<Item = &'a Selector>) -> bool {
        self.clusters.get(cluster).is_some_and(|cluster| sets.any(|set| set.matches(cluster.labels())))
    }
}
