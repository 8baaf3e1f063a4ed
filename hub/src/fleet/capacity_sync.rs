//! Works out what a scheduler must be told of the Footprints, and of the slots that agents have counted for them.
//!
//! Only changes are passed on. While the index is not current, no count is trusted for long.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use berth_crds::{
    berth::{FootprintReport, FootprintSpec},
    key::ObjectKey,
};
use berth_scheduler::{FootprintSync, Scheduler};

use super::Index;

/// How long counts stand while the index is not current.
const SYNC_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum CapacityChange {
    /// From now on, a Footprint that the scheduler has not been given does not exist.
    FootprintsListed,
    PutFootprint {
        key: ObjectKey,
        uid: String,
        generation: i64,
        spec: Result<FootprintSpec, String>,
    },
    RemoveFootprint(ObjectKey),
    /// All that a cluster has counted. It is empty if its counts are no longer to be trusted.
    PutCounts {
        cluster: String,
        counts: Vec<FootprintReport>,
    },
}

impl CapacityChange {
    pub fn apply(self, scheduler: &mut Scheduler) {
        match self {
            Self::FootprintsListed => scheduler.set_footprint_sync(FootprintSync::Synced),
            Self::PutFootprint { key, uid, generation, spec } => scheduler.put_footprint(&key, &uid, generation, spec),
            Self::RemoveFootprint(key) => scheduler.remove_footprint(&key),
            Self::PutCounts { cluster, counts } => scheduler.put_capacity(&cluster, &counts),
        }
    }
}

/// What one scheduler has been told so far.
#[derive(Default)]
pub struct CapacitySync {
    has_listed: bool,
    /// The UID and generation of each Footprint, and whether it is valid.
    footprints: HashMap<ObjectKey, (String, i64, bool)>,
    counts: HashMap<String, Vec<FootprintReport>>,
    not_current_since: Option<Instant>,
}

impl CapacitySync {
    pub fn changes(&mut self, index: &Index, now: Instant) -> Vec<CapacityChange> {
        let mut changes = Vec::new();
        if index.is_current(now) {
            self.not_current_since = None;
            self.add_footprint_changes(index, &mut changes);
            self.add_count_changes(index, now, &mut changes);
        } else if now.duration_since(*self.not_current_since.get_or_insert(now)) >= SYNC_TIMEOUT {
            changes.extend(self.counts.drain().map(|(cluster, _)| withdraw(cluster)));
        }
        changes
    }

    fn add_footprint_changes(&mut self, index: &Index, changes: &mut Vec<CapacityChange>) {
        if !self.has_listed {
            self.has_listed = true;
            changes.push(CapacityChange::FootprintsListed);
        }
        let mut earlier = std::mem::take(&mut self.footprints);
        for (key, footprint) in &index.footprints {
            let key = key.clone();
            let version = (footprint.uid.clone(), footprint.generation, footprint.spec.is_ok());
            if earlier.remove(&key).as_ref() != Some(&version) {
                changes.push(CapacityChange::PutFootprint {
                    key: key.clone(),
                    uid: footprint.uid.clone(),
                    generation: footprint.generation,
                    spec: footprint.spec.clone(),
                });
            }
            self.footprints.insert(key, version);
        }
        changes.extend(earlier.into_keys().map(CapacityChange::RemoveFootprint));
    }

    fn add_count_changes(&mut self, index: &Index, now: Instant, changes: &mut Vec<CapacityChange>) {
        let lapsed = self.counts.extract_if(|cluster, _| index.footprint_reports(cluster, now).is_empty());
        changes.extend(lapsed.map(|(cluster, _)| withdraw(cluster)));
        if self.footprints.is_empty() {
            return;
        }
        for (cluster, counts) in index.all_footprint_reports(now) {
            if self.counts.get(cluster).is_none_or(|told| told != counts) {
                self.counts.insert(cluster.clone(), counts.to_vec());
                changes.push(CapacityChange::PutCounts { cluster: cluster.clone(), counts: counts.to_vec() });
            }
        }
    }
}

fn withdraw(cluster: String) -> CapacityChange {
    CapacityChange::PutCounts { cluster, counts: Vec::new() }
}

#[cfg(test)]
mod tests {
    use berth_runtime::cache::State;
    use serde_json::{from_value, json};

    use super::*;
    use crate::fleet::fixtures::{fleet, key};

    #[test]
    fn counts_are_withdrawn_while_the_index_is_behind_and_come_back_with_it() {
        let start = Instant::now();
        let mut index = fleet(start);
        let footprint = json!({"metadata": {"uid": "f", "generation": 1}, "spec": {"requests": {"cpu": "1"}}});
        let _ = index.put_footprint(key("f"), from_value(footprint).ok());
        let report =
            json!({"metadata": {}, "link": {"connected": true, "replica": "own"}, "footprints": [{"slots": 2}]});
        let _ = index.put_report("a".into(), from_value(report).ok());

        let mut sync = CapacitySync::default();
        let steps = [
            (0, State::Fresh, &["listed", "footprint", "counts"][..]),
            (1, State::Fresh, &[]),
            (2, State::Syncing, &[]),
            (7, State::Syncing, &["no counts"]),
            (8, State::Fresh, &["counts"]),
        ];
        for (second, state, expected) in steps {
            let now = start + Duration::from_secs(second);
            let _ = index.set_state("reports", state, now);
            let told = sync.changes(&index, now).into_iter().map(|change| match change {
                CapacityChange::FootprintsListed => "listed",
                CapacityChange::PutFootprint { .. } => "footprint",
                CapacityChange::RemoveFootprint(_) => "no footprint",
                CapacityChange::PutCounts { counts, .. } if counts.is_empty() => "no counts",
                CapacityChange::PutCounts { .. } => "counts",
            });
            assert_eq!(Vec::from_iter(told), expected, "at {second} s");
        }
    }
}
