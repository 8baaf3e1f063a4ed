//! The members of each cluster set, and the sets that each namespace is bound to.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use berth_crds::selector::{Selector, SelectorError};

use crate::Key;
use crate::index::cluster::Cluster;
use crate::index::fleet::{ClusterId, ClusterIds, Fleet};

pub struct Set {
    pub selector: Result<Selector, SelectorError>,
    pub members: ClusterIds,
}

impl Set {
    /// With a faulty selector no cluster is known to be outside the set. It may keep its place, but is never picked.
    fn may_hold(selector: &Result<Selector, SelectorError>, cluster: &Cluster) -> bool {
        selector.as_ref().map_or(true, |selector| cluster.labels.satisfy(selector))
    }
}

#[derive(Default)]
pub struct Sets {
    sets: HashMap<Arc<str>, Set>,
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
            let members = fleet.clusters().filter(|(_, cluster)| Set::may_hold(&selector, cluster));
            let members = members.map(|(id, _)| id).collect();
            self.sets.insert(name.into(), Set { selector, members });
        }
        true
    }

    pub fn update_member(&mut self, id: ClusterId, cluster: Option<&Cluster>) {
        for Set { selector, members } in self.sets.values_mut() {
            members.set(id, cluster.is_some_and(|cluster| Set::may_hold(selector, cluster)));
        }
    }

    /// Stores or removes a binding, and returns whether that changed anything.
    pub fn bind(&mut self, binding: &Key, bound: bool) -> bool {
        let names = self.bindings.entry(binding.namespace.clone()).or_default();
        let changed = if bound { names.insert(binding.name.clone()) } else { names.remove(&binding.name) };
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
