//! Which clusters have each label, or each claim, so that a selector need not be tried on every cluster.

use std::collections::HashSet;
use std::sync::Arc;

use berth_crds::selector::{Requirement, Selector, Test};
use foldhash::fast::RandomState;

use super::cluster::LabelMap;
use super::ids::{ClusterId, ClusterIds};
use crate::util::FastMap;

/// By key, then by value. Many values have one holder, so these are not bit sets.
#[derive(Default)]
pub struct Holders(FastMap<Arc<str>, ByValue>);

type ByValue = FastMap<Arc<str>, HashSet<ClusterId, RandomState>>;

impl Holders {
    pub(super) fn replace(&mut self, id: ClusterId, old: Option<&LabelMap>, new: Option<&LabelMap>) {
        if old == new {
            return;
        }
        for (key, value) in old.into_iter().flat_map(LabelMap::iter) {
            let Some(values) = self.0.get_mut(key) else { continue };
            if values.get_mut(value).is_some_and(|holders| holders.remove(&id) && holders.is_empty()) {
                values.remove(value);
            }
            if values.is_empty() {
                self.0.remove(key);
            }
        }
        for (key, value) in new.into_iter().flat_map(LabelMap::iter) {
            self.0.entry(key.clone()).or_default().entry(value.clone()).or_default().insert(id);
        }
    }

    /// Keeps those of `clusters` that the selector matches.
    pub fn narrow(&self, clusters: &mut ClusterIds, selector: &Selector) {
        for Requirement { key, test } in selector.requirements() {
            let values = self.0.get(key.as_str());
            let holders: ClusterIds = match test {
                Test::In(listed) | Test::NotIn(listed) => {
                    listed.iter().filter_map(|value| values?.get(value.as_str())).flatten().copied().collect()
                }
                Test::Exists | Test::DoesNotExist => {
                    values.into_iter().flat_map(FastMap::values).flatten().copied().collect()
                }
            };
            match test {
                Test::In(_) | Test::Exists => clusters.keep(&holders),
                Test::NotIn(_) | Test::DoesNotExist => clusters.remove_all(&holders),
            }
        }
    }
}
