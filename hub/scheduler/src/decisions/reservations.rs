//! Records each reservation in the slice that lists its cluster.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::layout::DesiredSlice;
use crate::cycle_state::CycleState;
use crate::index::{ClusterId, Fleet, Reservation};
use crate::util::FastMap;

/// A reservation for each of these newly selected clusters, if the Placement has a Footprint.
pub fn new_reservations(state: &CycleState, added: impl Iterator<Item = ClusterId>) -> Vec<Reservation> {
    let Some(capacity) = state.capacity_view() else { return Vec::new() };
    added.map(|id| capacity.new_reservation(id)).collect()
}

/// One Placement's reservations that have not expired, both written and new.
pub struct LiveReservations<'a> {
    by_cluster: FastMap<&'a str, &'a Reservation>,
    fleet: &'a Fleet,
    now: Timestamp,
}

/// The writes of a slice's reservations around the write of its entries. Each is absent if it is not needed.
#[derive(Default)]
pub struct ReservationWrites {
    /// Adds reservations first, so that no cluster is ever listed without its own.
    pub before: Option<Vec<Reservation>>,
    /// Drops the reservations of removed clusters afterwards.
    pub after: Option<Vec<Reservation>>,
}

impl<'a> LiveReservations<'a> {
    /// `slices` must include all that list, or are to list, the clusters in question.
    pub fn new(state: &CycleState<'a>, slices: &[DesiredSlice<'a>], new: &'a [Reservation]) -> Self {
        let mut current = Vec::from_iter(slices.iter().filter_map(|slice| slice.current));
        current.retain(|slice| !slice.reservations.is_empty());
        current.sort_by_cached_key(|slice| slice.position());
        let mut written: Vec<_> = current.into_iter().flat_map(|slice| slice.reservations.iter()).collect();
        // Of several for one cluster, the map keeps the last: the new one, or else the one that lasts longest.
        written.sort_by_key(|reservation| reservation.until);
        let live = written.into_iter().chain(new).filter(|reservation| reservation.is_live(state.now));
        let by_cluster = live.map(|reservation| (&*reservation.cluster, reservation)).collect();
        Self { by_cluster, fleet: state.fleet, now: state.now }
    }

    /// An expired reservation causes no write by itself.
    pub(super) fn writes_for(&self, slice: &DesiredSlice) -> ReservationWrites {
        if self.by_cluster.is_empty() || slice.group.is_none() {
            return ReservationWrites::default();
        }
        let written = slice.current.iter().flat_map(|current| current.reservations.iter());
        let written: Vec<_> = written.filter(|reservation| reservation.is_live(self.now)).cloned().collect();
        let wanted = self.of_clusters(slice.clusters.iter());

        let lacks_one = wanted.iter().any(|reservation| !written.contains(reservation));
        let before = lacks_one.then(|| self.of_clusters(slice.clusters.iter().chain(slice.current_clusters())));
        let needs_second_write = wanted != *before.as_ref().unwrap_or(&written);
        ReservationWrites { before, after: needs_second_write.then_some(wanted) }
    }

    /// In the order of the clusters' names.
    fn of_clusters<'b>(&self, clusters: impl Iterator<Item = &'b ClusterId>) -> Vec<Reservation> {
        let names: BTreeSet<&str> = clusters.map(|&id| &**self.fleet.name(id)).collect();
        names.into_iter().filter_map(|name| self.by_cluster.get(name).copied()).cloned().collect()
    }
}
