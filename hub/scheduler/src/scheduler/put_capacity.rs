//! Receives Footprints, and the slots that clusters report for them.

use berth_crds::berth::{FootprintReport, FootprintSpec};
use berth_crds::key::ObjectKey;

use super::state::Scheduler;
use crate::capacity::{Footprint, FootprintSync};

impl Scheduler {
    /// `spec` is the result of [`FootprintSpec::parse`]. Only reports for this `uid` and `generation` count.
    pub fn put_footprint(&mut self, key: &ObjectKey, uid: &str, generation: i64, spec: Result<FootprintSpec, String>) {
        let footprint = spec.and_then(|spec| Footprint::new(key, uid, generation, spec));
        if self.capacity.set_footprint(key, Some(footprint), &self.fleet) {
            self.enqueue_footprint_users(|footprint| footprint == key);
        }
    }

    pub fn remove_footprint(&mut self, key: &ObjectKey) {
        if self.capacity.set_footprint(key, None, &self.fleet) {
            self.enqueue_footprint_users(|footprint| footprint == key);
        }
    }

    pub fn set_footprint_sync(&mut self, sync_state: FootprintSync) {
        if self.capacity.sync_state != sync_state {
            self.capacity.sync_state = sync_state;
            self.enqueue_footprint_users(|_| true);
        }
    }

    /// Replaces all of a cluster's reports. Pass none if the cluster has no fresh report.
    pub fn put_capacity(&mut self, cluster: &str, reports: &[FootprintReport]) {
        self.capacity.set_reports(cluster, reports, &self.fleet);
        if let Some(id) = self.fleet.find(cluster) {
            self.mark_provisional_stale_in(id);
        }
        self.enqueue_capacity_watchers();
    }

    fn enqueue_footprint_users(&mut self, is_affected: impl Fn(&ObjectKey) -> bool) {
        let users = self.placements.iter().filter(|(_, stored)| stored.info.footprint().is_some_and(&is_affected));
        for key in Vec::from_iter(users.map(|(key, _)| key.clone())) {
            self.cancel_provisional(&key);
            self.last_run_mut(&key).into_iter().for_each(|last_run| last_run.dirty = None);
            self.queue.add_now(&key);
        }
        self.enqueue_capacity_watchers();
    }
}
