//! Finds the label keys that other objects select pods by.
//!
//! Such a label decides who owns a pod, which traffic reaches it, or whether it may be evicted.

use std::collections::HashMap;

use berth_crds::kind::Kind;
use berth_crds::selector::Selector;
use berth_rules::Labels;

use crate::snapshot::{SelectingObject, Snapshot};

/// For each key, the first object that selects by it.
#[derive(Default)]
pub struct PodSelectors<'a> {
    /// By the object's own namespace and the key.
    local: HashMap<(&'a str, &'a str), SelectingObject<'a>>,
    /// By the key, the NetworkPolicies that select pods in other namespaces, each with its selector for those.
    remote: HashMap<&'a str, Vec<(&'a Selector, SelectingObject<'a>)>>,
}

impl<'a> PodSelectors<'a> {
    pub fn of(snapshot: &'a Snapshot, kinds: &[Kind]) -> Self {
        let mut index = Self::default();
        for &kind in kinds {
            for (object_key, summary) in snapshot.all(kind) {
                let selecting = SelectingObject { kind: kind.kind, object_key };
                for pods in &summary.selects.pods {
                    match &pods.namespaces {
                        None => drop(index.local.entry((&object_key.0, &pods.key)).or_insert(selecting)),
                        Some(namespaces) => index.remote.entry(&pods.key).or_default().push((namespaces, selecting)),
                    }
                }
            }
        }
        index
    }

    /// An object that selects pods by this key, in the namespace with this name and these labels.
    pub fn using(&self, key: &str, namespace: &str, labels: &Labels) -> Option<SelectingObject<'a>> {
        let remote = || self.remote.get(key)?.iter().find(|(namespaces, _)| namespaces.matches(labels));
        self.local.get(&(namespace, key)).copied().or_else(|| Some(remote()?.1))
    }
}
