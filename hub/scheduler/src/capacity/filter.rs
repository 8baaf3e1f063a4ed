//! Drops the candidates that have no free slot. A cluster that is already selected needs none.

use std::collections::HashMap;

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

/// What the filter found for the candidates that are not selected yet.
#[derive(Default)]
pub struct CapacityFilter {
    pub passed: Vec<(ClusterId, FreeSlots)>,
    pub dropped: HashMap<ClusterId, NoCapacity>,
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
        for id in candidates.clone().not_in(already_selected) {
            let capacity = self.of_cluster(id);
            match capacity.free_slots() {
                Ok(_) if capacity.reserved_by_self > 0 => result.passed.push((id, FreeSlots::OwnReservation)),
                Ok(count) => result.passed.push((id, FreeSlots::Unreserved(count))),
                Err(cause) => {
                    candidates.set(id, false);
                    result.dropped.insert(id, cause);
                    if cause == NoCapacity::AllReserved {
                        result.recheck_at = earlier(result.recheck_at, capacity.next_expiry);
                    }
                }
            }
        }
        result
    }
}
