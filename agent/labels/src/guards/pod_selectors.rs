//! Finds the label keys that other objects select pods by.
//!
//! Such a label decides who owns a pod, which traffic reaches it, or whether it may be evicted.

use std::cell::RefCell;
use std::collections::HashMap;

use berth_crds::kind::Kind;
use berth_crds::selector::Selector;
use berth_rules::PackedLabels;

use crate::kinds::NETWORK_POLICIES;
use crate::snapshot::{SelectingObject, Snapshot};

/// For each key, the first object that selects by it.
type ByKey<'a> = HashMap<&'a str, SelectingObject<'a>>;

pub struct PodSelectors<'a> {
    snapshot: &'a Snapshot,
    kinds: &'a [Kind],
    /// By the objects' own namespace. Each is read when a pod there first needs a change.
    local: RefCell<HashMap<String, ByKey<'a>>>,
    /// By the key, the NetworkPolicies that select pods in other namespaces, each with its selector for those.
    /// No other kind can.
    remote: HashMap<&'a str, Vec<(&'a Selector, SelectingObject<'a>)>>,
}

impl<'a> PodSelectors<'a> {
    pub fn of(snapshot: &'a Snapshot, kinds: &'a [Kind]) -> Self {
        let mut remote = HashMap::<_, Vec<_>>::new();
        let network_policies = kinds.iter().filter(|kind| **kind == NETWORK_POLICIES);
        for (object_key, summary) in network_policies.flat_map(|kind| snapshot.all(*kind)) {
            let selecting = SelectingObject { kind: NETWORK_POLICIES.kind, object_key };
            for pods in &summary.selects.pods {
                if let Some(namespaces) = &pods.namespaces {
                    remote.entry(pods.key.as_str()).or_default().push((namespaces, selecting));
                }
            }
        }
        Self { snapshot, kinds, local: RefCell::default(), remote }
    }

    fn within(&self, namespace: &str) -> ByKey<'a> {
        let mut by_key = ByKey::new();
        for kind in self.kinds {
            for (object_key, summary) in self.snapshot.within(*kind, namespace) {
                for pods in summary.selects.pods.iter().filter(|pods| pods.namespaces.is_none()) {
                    by_key.entry(&pods.key).or_insert(SelectingObject { kind: kind.kind, object_key });
                }
            }
        }
        by_key
    }

    /// An object that selects pods by this key, in the namespace with this name and these labels.
    pub fn using(&self, key: &str, namespace: &str, labels: &PackedLabels) -> Option<SelectingObject<'a>> {
        let mut local = self.local.borrow_mut();
        let local = local.entry(namespace.into()).or_insert_with(|| self.within(namespace));
        let remote = || self.remote.get(key)?.iter().find(|(namespaces, _)| labels.satisfy(namespaces));
        local.get(key).copied().or_else(|| Some(remote()?.1))
    }
}
