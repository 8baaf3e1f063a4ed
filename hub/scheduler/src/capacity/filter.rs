//! Drops the candidates that have no free slot. A cluster that is already selected needs none.

use berth_crds::key::ObjectKey;
use jiff::Timestamp;

use super::footprint::Footprint;
use super::index::{CapacityIndex, ClusterCapacity, NoCapacity};
use crate::index::{ClusterId, ClusterIds, Fleet, Reservation, Sets};
use crate::util::earlier;

/// The fleet's capacity, as one Placement sees it at one time.
pub struct CapacityView<'a> {
    pub placement: &'a ObjectKey,
    pub footprint: &'a Footprint,
    pub index: &'a CapacityIndex,
    pub fleet: &'a Fleet,
    pub sets: &'a Sets,
    pub now: Timestamp,
}

/// The capacity of a cluster that passes the filter.
pub enum FreeSlots {
    /// The Placement has already reserved a slot there.
    OwnReservation,
    Unreserved(u32),
}

/// The clusters that have no free slot, for each cause.
#[derive(Default)]
pub struct WithoutCapacity([ClusterIds; 3]);

impl WithoutCapacity {
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(ClusterIds::is_empty)
    }

    pub fn cause(&self, id: ClusterId) -> Option<NoCapacity> {
        NoCapacity::ALL.into_iter().find(|cause| self.0[*cause as usize].contains(id))
    }

    pub fn set(&mut self, id: ClusterId, cause: Option<NoCapacity>) {
        for listed in NoCapacity::ALL {
            self.0[listed as usize].set(id, cause == Some(listed));
        }
    }

    pub fn counts(&self) -> impl Iterator<Item = (usize, NoCapacity)> {
        self.0.iter().map(ClusterIds::count).zip(NoCapacity::ALL)
    }
}

/// What the filter found for the candidates that are not selected yet.
#[derive(Default)]
pub struct CapacityFilter {
    pub passed: Vec<(ClusterId, FreeSlots)>,
    pub dropped: WithoutCapacity,
    /// When a reservation in one of the dropped clusters expires.
    pub recheck_at: Option<Timestamp>,
}

impl<'a> CapacityView<'a> {
    pub fn of_cluster(&self, id: ClusterId) -> ClusterCapacity<'a> {
        let is_bound = |namespace: &str| self.sets.bound_to(namespace).any(|(_, set)| set.members.contains(id));
        self.index.cluster_capacity(self.fleet.name(id), self.footprint, self.placement, self.now, is_bound)
    }

    /// The reservation that newly selecting the cluster makes.
    pub fn new_reservation(&self, id: ClusterId) -> Reservation {
        self.footprint.reserve(self.fleet.name(id), self.now)
    }

    /// Removes the clusters without a free slot from `candidates`.
    pub fn filter(&self, candidates: &mut ClusterIds, already_selected: &ClusterIds) -> CapacityFilter {
        let mut result = CapacityFilter::default();
        let counted = self.index.counted(self.footprint);
        let [no_slot, _, no_report] = &mut result.dropped.0;
        no_report.clone_from(candidates);
        no_report.remove_all(already_selected);
        no_slot.clone_from(no_report);
        no_slot.keep(&counted.without_slots);
        no_report.remove_all(&counted.all);
        candidates.remove_all(no_slot);
        candidates.remove_all(no_report);
        for id in Vec::from_iter(candidates.not_in(already_selected)) {
            let capacity = self.of_cluster(id);
            match capacity.free_slots() {
                Ok(_) if capacity.reserved_by_self > 0 => result.passed.push((id, FreeSlots::OwnReservation)),
                Ok(count) => result.passed.push((id, FreeSlots::Unreserved(count))),
                Err(cause) => {
                    candidates.set(id, false);
                    result.dropped.set(id, Some(cause));
                    result.recheck_at = earlier(result.recheck_at, capacity.freed_at());
                }
            }
        }
        result
    }
}
