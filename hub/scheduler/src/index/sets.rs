//! The members of each ManagedClusterSet, and the sets that each namespace is bound to.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use berth_crds::key::ObjectKey;
use berth_crds::selector::{Selector, SelectorError};

use super::cluster::Cluster;
use super::fleet::Fleet;
use super::ids::{ClusterId, ClusterIds};

pub struct Set {
    pub selector: Result<Selector, SelectorError>,
    pub members: ClusterIds,
}

/// Under an invalid selector every cluster counts as a member, so that none is removed from a decision because of it.
/// None is added either, because a Placement that uses such a set is not scheduled.
fn is_member(selector: &Result<Selector, SelectorError>, cluster: &Cluster) -> bool {
    match selector {
        Ok(selector) => cluster.labels.satisfy(selector),
        Err(_) => true,
    }
}

#[derive(Default)]
pub struct Sets {
    sets: HashMap<Arc<str>, Set>,
    /// For each namespace, the names of the sets that it has a ManagedClusterSetBinding for.
    bindings: HashMap<Arc<str>, BTreeSet<Arc<str>>>,
}

impl Sets {
    pub fn get(&self, name: &str) -> Option<&Set> {
        self.sets.get(name)
    }

    /// Stores or removes a set, and returns whether that changed anything.
    pub fn replace(&mut self, name: &str, selector: Option<Result<Selector, SelectorError>>, fleet: &Fleet) -> bool {
        if self.get(name).map(|set| &set.selector) == selector.as_ref() {
            return false;
        }
        self.sets.remove(name);
        if let Some(selector) = selector {
            let members = fleet.clusters().filter(|(_, cluster)| is_member(&selector, cluster));
            let members = members.map(|(id, _)| id).collect();
            self.sets.insert(name.into(), Set { selector, members });
        }
        true
    }

    /// Updates the membership of one cluster in every set. `cluster` is `None` if it was deleted.
    pub fn update_member(&mut self, id: ClusterId, cluster: Option<&Cluster>) {
        for Set { selector, members } in self.sets.values_mut() {
            members.set(id, cluster.is_some_and(|cluster| is_member(selector, cluster)));
        }
    }

    /// Stores or removes a binding, and returns whether that changed anything.
    pub fn bind(&mut self, binding: &ObjectKey, is_bound: bool) -> bool {
        let names = self.bindings.entry(binding.namespace.clone()).or_default();
        let changed = if is_bound { names.insert(binding.name.clone()) } else { names.remove(&binding.name) };
        if names.is_empty() {
            self.bindings.remove(&binding.namespace);
        }
        changed
    }

    pub fn has_binding(&self, namespace: &str, set: &str) -> bool {
        self.bindings.get(namespace).is_some_and(|names| names.contains(set))
    }

    /// The existing sets that `namespace` is bound to, in name order.
    pub fn bound_to(&self, namespace: &str) -> impl Iterator<Item = (&Arc<str>, &Set)> {
        self.bindings.get(namespace).into_iter().flatten().filter_map(|name| Some((name, self.get(name)?)))
    }
}
