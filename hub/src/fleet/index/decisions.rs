//! PlacementDecisions, which are called slices here: which clusters each Placement lists, and the reverse.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_crds::{
    berth::{AssignedGroup, PlacementName},
    key::ObjectKey,
    names,
    ocm::{self, ClusterDecision, PlacementDecision, PlacementDecisionStatus},
};
use kube::{ResourceExt, api::ObjectMeta};

use super::state::{Affected, Index, Slice, put};

/// A scheduler writes a Placement's slices one by one. They count as complete once none has changed for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(2);

fn read_slice(decision: &PlacementDecision) -> Option<Slice> {
    // A label value need not be a valid name, and an Assignment is named after it.
    let name = decision.placement().filter(|name| names::dns_subdomain(name).is_ok())?;
    let label = |key| decision.labels().get(key).cloned().unwrap_or_default();
    Some(Slice {
        placement: PlacementName { namespace: decision.namespace()?, name: name.into() },
        group: AssignedGroup {
            index: label(ocm::GROUP_INDEX_LABEL).parse().unwrap_or_default(),
            name: label(ocm::GROUP_NAME_LABEL),
        },
        clusters: decision.clusters().map(String::from).collect(),
    })
}

fn unlist<K: Hash + Eq>(lists: &mut HashMap<K, BTreeSet<Arc<ObjectKey>>>, owner: &K, slice: &ObjectKey) {
    if lists.get_mut(owner).is_some_and(|list| list.remove(slice) && list.is_empty()) {
        lists.remove(owner);
    }
}

impl Index {
    pub fn put_decision(&mut self, key: ObjectKey, decision: Option<PlacementDecision>) -> Affected {
        let old = self.slices.remove(&key);
        let new = decision.as_ref().and_then(read_slice);
        let key = Arc::new(key);

        let no_clusters = BTreeSet::new();
        let [before, after] = [&old, &new].map(|slice| slice.as_ref().map_or(&no_clusters, |slice| &slice.clusters));
        for cluster in before.difference(after) {
            unlist(&mut self.slices_of_cluster, cluster, &key);
        }
        for cluster in after.difference(before) {
            self.slices_of_cluster.entry(cluster.clone()).or_default().insert(key.clone());
        }

        let [old_group, new_group] =
            [&old, &new].map(|slice| slice.as_ref().map(|slice| (&slice.placement, &slice.group)));
        let mut affected: Vec<_> = if old_group == new_group {
            before.symmetric_difference(after).cloned().collect()
        } else {
            before.union(after).cloned().collect()
        };
        let mut changed_placements = Vec::new();
        if !affected.is_empty() || old_group != new_group {
            changed_placements.extend(old.iter().chain(&new).map(|slice| slice.placement.clone()));
        }

        if let Some(old) = &old {
            unlist(&mut self.slices_of_placement, &old.placement, &key);
        }
        if let Some(new) = new {
            self.slices_of_placement.entry(new.placement.clone()).or_default().insert(key.clone());
            self.slices.insert(key, new);
        }
        for placement in changed_placements {
            let has_slices = self.slices_of_placement.contains_key(&placement);
            if self.regrouped.contains_key(&placement) != has_slices {
                self.review_policies(&placement).add_to(&mut affected);
            }
            put(&mut self.regrouped, placement, has_slices.then(Instant::now));
        }
        Affected::Clusters(affected)
    }

    fn slices_of(&self, placement: &PlacementName) -> impl Iterator<Item = (&ObjectKey, &Slice)> {
        self.slices_of_placement.get(placement).into_iter().flatten().map(|key| (&**key, &self.slices[key]))
    }

    /// The clusters that a Placement's decisions list. One that is changing slices comes twice.
    pub fn decided(&self, placement: &PlacementName) -> impl Iterator<Item = &String> {
        self.slices_of(placement).flat_map(|(_, slice)| &slice.clusters)
    }

    /// The clusters that get a Placement's policies, by name.
    pub fn served(&self, placement: &PlacementName) -> BTreeSet<&String> {
        let sets = Vec::from_iter(self.bound_sets(&placement.namespace, &[]));
        self.decided(placement).filter(|cluster| self.is_in_any(cluster, sets.iter().copied())).collect()
    }

    /// The decision group of each cluster that gets a Placement's policies. Of two groups, the later counts.
    pub fn groups(&self, placement: &PlacementName) -> BTreeMap<&String, u32> {
        let mut groups = BTreeMap::new();
        for (_, slice) in self.slices_of(placement) {
            for cluster in slice.clusters.iter().filter(|cluster| self.is_bound(cluster, &placement.namespace)) {
                let group = groups.entry(cluster).or_default();
                *group = slice.group.index.max(*group);
            }
        }
        groups
    }

    /// False while a scheduler may be in the middle of changing the Placement's groups.
    pub fn has_stable_groups(&self, placement: &PlacementName, now: Instant) -> bool {
        self.regrouped.get(placement).is_none_or(|changed_at| now.duration_since(*changed_at) >= QUIET_PERIOD)
    }

    /// The Placement of each slice that lists the cluster.
    pub fn placements_of<'a>(&'a self, cluster: &str) -> impl Iterator<Item = &'a PlacementName> + use<'a> {
        self.slices_of_cluster.get(cluster).into_iter().flatten().map(|key| &self.slices[key].placement)
    }

    /// A Placement's decisions, with nothing but their clusters.
    pub fn decisions(&self, placement: &PlacementName) -> impl Iterator<Item = PlacementDecision> {
        self.slices_of(placement).map(|(key, slice)| {
            let metadata = ObjectMeta {
                namespace: Some(key.namespace.to_string()),
                name: Some(key.name.to_string()),
                labels: Some([(ocm::PLACEMENT_LABEL.into(), placement.name.clone())].into()),
                ..Default::default()
            };
            let decision = |name: &String| ClusterDecision { cluster_name: name.as_str().into(), ..Default::default() };
            let decisions = slice.clusters.iter().map(decision).collect();
            PlacementDecision { metadata, status: Some(PlacementDecisionStatus { decisions }), ..Default::default() }
        })
    }
}
