//! The clusters that a Placement can draw on: the members of its sets, and those that match its predicates.
//!
//! Neither depends on the time or on earlier decisions. So a pool is built once and then follows each cluster's
//! changes, one cluster at a time.

use std::sync::Arc;

use berth_crds::selector::SelectorError;

use crate::fleet::{Fleet, Slot, Slots};
use crate::rules::Rules;
use crate::sets::Sets;

pub struct Pool {
    /// Whether the namespace is bound to any set that exists.
    pub has_binding: bool,
    /// The bound sets that the Placement uses, in name order.
    pub sets: Vec<Arc<str>>,
    /// The first of them whose selector is invalid.
    pub faulty_set: Option<(Arc<str>, SelectorError)>,
    pub available: Slots,
    pub matched: Slots,
}

impl Pool {
    /// Without rules, as for a misconfigured Placement, every bound set is used and nothing matches.
    pub fn new(namespace: &str, rules: Option<&Rules>, fleet: &Fleet, sets: &Sets) -> Self {
        let named = rules.map_or(&[][..], |rules| &rules.cluster_sets);
        let is_used = |name: &str| named.is_empty() || named.iter().any(|listed| listed == name);
        let used: Vec<_> = sets.bound_to(namespace).filter(|(name, _)| is_used(name)).collect();
        let mut available = Slots::default();
        used.iter().for_each(|(_, set)| available.add_all(&set.members));
        Self {
            has_binding: sets.bound_to(namespace).next().is_some(),
            sets: used.iter().map(|&(name, _)| name.clone()).collect(),
            faulty_set: used.iter().find_map(|&(name, set)| Some((name.clone(), set.selector.as_ref().err()?.clone()))),
            matched: available.iter().filter(|&slot| matches(slot, rules, fleet)).collect(),
            available,
        }
    }

    /// Tests one cluster again.
    pub fn update(&mut self, slot: Slot, rules: Option<&Rules>, fleet: &Fleet, sets: &Sets) {
        let available = self.sets.iter().filter_map(|name| sets.get(name)).any(|set| set.members.contains(slot));
        self.available.set(slot, available);
        self.matched.set(slot, available && matches(slot, rules, fleet));
    }
}

fn matches(slot: Slot, rules: Option<&Rules>, fleet: &Fleet) -> bool {
    rules.zip(fleet.cluster(slot)).is_some_and(|(rules, cluster)| rules.matches(cluster))
}
