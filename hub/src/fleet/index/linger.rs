//! Keeps a cluster's entry for a moment after another scheduler has taken it out of a Placement's decisions.
//!
//! Open Cluster Management writes slices one by one, so a cluster that moves between two can briefly be in neither.
//! Only the decision lingers, and a lost binding or a deleted policy counts at once.

use std::time::{Duration, Instant};

use berth_crds::{key::ObjectKey, ocm::PlacementDecision};

use super::{
    entries::Entries,
    state::{Affected, Departure, Index},
};

const LINGER: Duration = Duration::from_secs(10);

impl Index {
    pub fn put_foreign_decision(
        &mut self,
        key: ObjectKey,
        decision: Option<PlacementDecision>,
        now: Instant,
    ) -> Affected {
        let old = self.slices.get(&key).cloned();
        let affected = self.put_decision(key.clone(), decision);
        let Some(old) = old else { return affected };
        let kept = self.slices.get(&key).filter(|new| new.placement == old.placement);
        let left = old.clusters.iter().filter(|cluster| kept.is_none_or(|new| !new.clusters.contains(*cluster)));
        for cluster in left.filter(|cluster| self.clusters.contains_key(*cluster)) {
            let departures = self.departures.entry(cluster.clone()).or_default();
            departures.retain(|_, departure| departure.until > now);
            departures.insert(old.placement.clone(), Departure { group: old.group.clone(), until: now + LINGER });
        }
        affected
    }

    /// The cluster's entries with those that linger, and how long until the first of those goes.
    pub fn entries_with_lingering(&self, cluster: &str, now: Instant) -> (Entries, Option<Duration>) {
        let mut entries = self.entries(cluster);
        let mut due = None;
        for (placement, Departure { group, until }) in self.departures.get(cluster).into_iter().flatten() {
            if *until > now && !entries.contains_key(placement) && self.is_bound(cluster, &placement.namespace) {
                entries.insert(placement.clone(), self.entry(cluster, placement, group));
                due = due.into_iter().chain([*until - now]).min();
            }
        }
        (entries, due)
    }
}
