//! Receives Placements and PlacementDecisions, including the results of the scheduler's own writes.

use std::sync::Arc;

use berth_crds::key::ObjectKey;
use berth_crds::ocm::{DecisionGroupStatus, Placement, PlacementDecision, PlacementStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::state::{PlacementState, Scheduler};
use super::work_queue::IMMEDIATELY;
use crate::capacity::Source;
use crate::index::ClusterId;
use crate::spec::{Misconfiguration, PlacementInfo, Rules, is_scheduled};

impl Scheduler {
    /// A Placement that is being deleted, or that is left to another controller, gets no runs.
    pub fn put_placement(&mut self, placement: &Placement) {
        let key = ObjectKey::of(&placement.metadata);
        let previous = self.placements.get(&key).and_then(|stored| stored.info.valid_rules());
        let rules = Rules::compile(&key.name, &placement.spec, self.strict_ocm, previous);
        self.put_info(key, &placement.metadata, rules, placement.status.as_ref().unwrap_or(&Default::default()));
    }

    /// A Placement that could not be deserialized, as with a number past 32 bits, counts as misconfigured.
    pub fn put_unreadable_placement(&mut self, metadata: &ObjectMeta, error: &str) {
        let rules = Err(Misconfiguration::unreadable(error));
        self.put_info(ObjectKey::of(metadata), metadata, rules, &PlacementStatus::default());
    }

    fn put_info(
        &mut self,
        key: ObjectKey,
        metadata: &ObjectMeta,
        rules: Result<Rules, Misconfiguration>,
        status: &PlacementStatus,
    ) {
        if !is_scheduled(metadata) {
            return self.remove_placement(&key);
        }
        let (status, status_changed) = self.store_status(&key, status);
        let info = PlacementInfo::new(key.clone(), metadata, rules, status, self.strict_ocm);
        match self.placements.get_mut(&key) {
            Some(stored) if stored.info.uid == info.uid && stored.info.rules == info.rules => {
                let old = &stored.info;
                let is_edited =
                    old.brake != info.brake || old.approval != info.approval || old.generation != info.generation;
                stored.info = info;
                if is_edited {
                    self.queue.add_now(&key);
                } else if status_changed {
                    self.enqueue_after_write(&key);
                }
            }
            _ => self.replace_state(key, info),
        }
    }

    /// For a Placement that is new or has other rules, so that nothing of its last run applies.
    fn replace_state(&mut self, key: ObjectKey, info: PlacementInfo) {
        self.queue.add_now(&key);
        self.cancel_provisional(&key);
        self.enqueue_capacity_watchers();
        self.cel_reads_changed |= info.cel_reads().is_some();
        let mut stored =
            PlacementState { info, last_run: None, debounce: Default::default(), provisional: Default::default() };
        if let Some(old) = self.placements.remove(&key) {
            self.cel_reads_changed |= old.info.cel_reads().is_some();
            if old.info.uid == stored.info.uid {
                stored.debounce = old.debounce;
            }
        }
        self.placements.insert(key, stored);
    }

    /// Returns a copy of `status`, and whether it differs from the stored one.
    ///
    /// A large Placement's status names many decisions. If those are unchanged, the stored copy is updated in place.
    fn store_status(&mut self, key: &ObjectKey, status: &PlacementStatus) -> (Arc<PlacementStatus>, bool) {
        let Some(stored) = self.placements.get_mut(key) else { return (Arc::new(status.clone()), true) };
        let PlacementStatus { number_of_selected_clusters, decision_groups, conditions, last_score_update_time } =
            status;
        if !stored.info.status.decision_groups.iter().map(group_layout).eq(decision_groups.iter().map(group_layout)) {
            if let Some(last_run) = &mut stored.last_run {
                last_run.dirty = None;
            }
            return (Arc::new(status.clone()), true);
        }
        let current = Arc::make_mut(&mut stored.info.status);
        let mut changed = update(&mut current.number_of_selected_clusters, number_of_selected_clusters);
        changed |= update(&mut current.conditions, conditions);
        changed |= update(&mut current.last_score_update_time, last_score_update_time);
        for (stored_group, group) in current.decision_groups.iter_mut().zip(decision_groups) {
            changed |= update(&mut stored_group.cluster_count, &group.cluster_count);
        }
        (stored.info.status.clone(), changed)
    }

    /// The Placement's decisions are left to the garbage collector or to another controller.
    pub fn remove_placement(&mut self, key: &ObjectKey) {
        self.cancel_provisional(key);
        self.capacity_watchers.remove(key);
        self.waiting_for_capacity.remove(key);
        self.held_removals.remove(key);
        self.enqueue_capacity_watchers();
        if let Some(old) = self.placements.remove(key) {
            self.cel_reads_changed |= old.info.cel_reads().is_some();
        }
        self.queue.remove(key);
        self.decisions.assume(key, std::iter::empty(), &mut self.fleet);
    }

    pub fn put_decision(&mut self, decision: &PlacementDecision) {
        let key = ObjectKey::of(&decision.metadata);
        let previous_owner = self.decisions.owner(&key).cloned();
        self.release_written_reservations(&key);
        let stored = self.decisions.put(decision, &mut self.fleet);
        self.add_written_reservations(&key);
        self.enqueue_capacity_watchers();
        if let Some(previous_owner) = previous_owner
            && previous_owner != stored.placement
        {
            self.slice_removed(&previous_owner);
        }
        self.mark_dirty(&stored.placement, &key, stored.changed);
        self.enqueue_after_write(&stored.placement);
    }

    /// Notes the clusters that `changed` in a decision. A new decision has no such list, and calls for a full run.
    fn mark_dirty(&mut self, placement: &ObjectKey, decision: &ObjectKey, changed: Option<Vec<ClusterId>>) {
        let Some(last_run) = self.placements.get_mut(placement).and_then(|stored| stored.last_run.as_mut()) else {
            return;
        };
        last_run.dirty = match (last_run.dirty.take(), self.decisions.slice(decision), changed) {
            (Some(dirty), Some(slice), Some(changed)) => dirty.with_slice_update(slice, changed, &self.fleet),
            _ => None,
        };
    }

    pub fn remove_decision(&mut self, decision: &ObjectKey) {
        let Some(owner) = self.decisions.owner(decision).cloned() else { return };
        self.release_written_reservations(decision);
        self.decisions.remove(decision, &mut self.fleet);
        self.enqueue_capacity_watchers();
        self.slice_removed(&owner);
    }

    fn slice_removed(&mut self, placement: &ObjectKey) {
        if let Some(last_run) = self.last_run_mut(placement) {
            last_run.dirty = None;
        }
        self.enqueue_after_write(placement);
    }

    /// Queues a Placement whose status or decisions someone has written, so that a run checks them.
    fn enqueue_after_write(&mut self, placement: &ObjectKey) {
        if let Some(stored) = self.placements.get(placement) {
            let not_before = stored.last_run.as_ref().and_then(|last_run| last_run.summary.not_before);
            self.queue.add_at(placement, not_before.unwrap_or(IMMEDIATELY));
        }
    }

    /// Starts counting the reservations that the stored version of a decision records.
    pub(super) fn add_written_reservations(&mut self, decision: &ObjectKey) {
        let (Some(owner), Some(slice)) = (self.decisions.owner(decision), self.decisions.slice(decision)) else {
            return;
        };
        for reservation in slice.reservations.iter() {
            if self.capacity.has_forgotten(reservation) {
                continue;
            }
            // The entries are in the status, which takes more permissions to write than the annotation does.
            let is_listed = self.fleet.find(&reservation.cluster).is_some_and(|id| slice.clusters.contains(&id));
            self.capacity.reserve(owner, Source::Written(slice.name.clone()), reservation.clone(), is_listed);
            if is_listed {
                self.capacity.release(owner, &Source::Decided, &reservation.cluster);
            }
        }
    }

    /// Stops counting the reservations that the stored version of a decision records.
    fn release_written_reservations(&mut self, decision: &ObjectKey) {
        let (Some(owner), Some(slice)) = (self.decisions.owner(decision), self.decisions.slice(decision)) else {
            return;
        };
        for reservation in slice.reservations.iter() {
            if !self.capacity.has_forgotten(reservation) {
                self.capacity.release(owner, &Source::Written(slice.name.clone()), &reservation.cluster);
            }
        }
    }
}

/// Everything in a group's status except its count.
fn group_layout(group: &DecisionGroupStatus) -> (i32, &str, &[String]) {
    (group.decision_group_index, &group.decision_group_name, &group.decisions)
}

/// Copies `new` into `stored` if they differ, and returns whether they did.
fn update<T: Clone + PartialEq>(stored: &mut T, new: &T) -> bool {
    let differs = stored != new;
    if differs {
        stored.clone_from(new);
    }
    differs
}
