//! Stores the Footprints, the slots that each cluster reports for them, and the reservations against those slots.
//!
//! A reservation is stored as soon as a run makes it. It stays until it expires or a PlacementDecision shows it, even
//! if its write fails, because a write that seems to fail may still have been applied.

use std::sync::{Arc, LazyLock};

use berth_crds::berth::{FOOTPRINT_ANNOTATION, FootprintReport};
use berth_crds::key::ObjectKey;
use berth_crds::names::clip;
use jiff::Timestamp;

use super::footprint::Footprint;
use crate::index::{ClusterId, ClusterIds, Fleet, Reservation};
use crate::spec::Misconfiguration;
use crate::util::{FastMap, earlier};

/// How the scheduler knows of a reservation.
#[derive(Clone, PartialEq)]
pub enum Source {
    /// It was made on behalf of a queued Placement, so that a younger one that runs first leaves the slot free.
    Provisional,
    /// A run has made it, and its write has not been seen yet.
    Decided,
    /// The PlacementDecision of this name records it.
    Written(Arc<str>),
}

struct StoredReservation {
    placement: ObjectKey,
    source: Source,
    reservation: Reservation,
    /// False if an annotation is the only evidence. Anyone who may create a PlacementDecision can write that.
    is_verified: bool,
}

impl StoredReservation {
    /// The name comes first, since Placements often share a namespace.
    fn is_of(&self, placement: &ObjectKey) -> bool {
        self.placement.name == placement.name && self.placement.namespace == placement.namespace
    }
}

/// Why a cluster has no free slot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NoCapacity {
    NoSlot,
    AllReserved,
    NoReport,
}

impl NoCapacity {
    /// In the order in which they index arrays.
    pub const ALL: [Self; 3] = [Self::NoSlot, Self::AllReserved, Self::NoReport];
}

/// The existing clusters that have a report for one Footprint.
#[derive(Default)]
pub(super) struct Counted {
    pub all: ClusterIds,
    pub without_slots: ClusterIds,
}

impl Counted {
    fn set(&mut self, id: ClusterId, report: Option<&FootprintReport>) {
        self.all.set(id, report.is_some());
        self.without_slots.set(id, report.is_some_and(|report| report.slots == 0));
    }
}

/// One cluster's capacity for one Placement's Footprint.
#[derive(Default)]
pub struct ClusterCapacity<'a> {
    pub report: Option<&'a FootprintReport>,
    pub reserved_by_others: u32,
    /// These slots count as free for this Placement.
    pub reserved_by_self: u32,
    /// When the first of the reservations expires.
    next_expiry: Option<Timestamp>,
}

impl ClusterCapacity<'_> {
    pub fn free_slots(&self) -> Result<u32, NoCapacity> {
        match self.report.map(|report| report.slots) {
            None => Err(NoCapacity::NoReport),
            Some(0) => Err(NoCapacity::NoSlot),
            Some(slots) if slots <= self.reserved_by_others => Err(NoCapacity::AllReserved),
            Some(slots) => Ok(slots - self.reserved_by_others),
        }
    }

    /// When time alone may give the cluster the free slot that it lacks.
    pub fn freed_at(&self) -> Option<Timestamp> {
        self.next_expiry.filter(|_| self.free_slots() == Err(NoCapacity::AllReserved))
    }
}

/// Whether the scheduler has been given all Footprints.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FootprintSync {
    /// It has, so a Footprint that it lacks does not exist.
    #[default]
    Synced,
    /// They are still being listed, so [`crate::Scheduler::step`] skips each Placement that names one.
    Syncing,
    /// The hub serves no agents, so naming a Footprint is a misconfiguration.
    Disabled,
}

#[derive(Default)]
pub struct CapacityIndex {
    pub sync_state: FootprintSync,
    footprints: FastMap<ObjectKey, Result<Footprint, String>>,
    /// For each valid Footprint.
    counted: FastMap<ObjectKey, Counted>,
    /// By cluster name.
    reports: FastMap<Arc<str>, Vec<FootprintReport>>,
    /// By cluster name. In each list, the reservations of one Placement are adjacent.
    reservations: FastMap<Arc<str>, Vec<StoredReservation>>,
    /// No reservation expires before this.
    first_expiry: Option<Timestamp>,
    /// The time of the last [`Self::forget_expired`]. A decision may record a reservation for long after its end.
    forgotten_at: Option<Timestamp>,
    /// The clusters whose free slots may have changed. The scheduler drains this to queue the Placements concerned.
    pub changed: Vec<Arc<str>>,
}

impl CapacityIndex {
    pub fn footprint(&self, key: &ObjectKey) -> Result<&Footprint, Misconfiguration> {
        let name = || clip(&key.name, 253);
        let problem = match (self.sync_state, self.footprints.get(key)) {
            (FootprintSync::Disabled, _) => {
                "this hub serves no agents to count slots; add registration or policies to its --controllers, or \
                 remove the annotation"
                    .into()
            }
            (_, Some(Ok(footprint))) => return Ok(footprint),
            (_, Some(Err(error))) => format!("the Footprint {:?} is invalid: {error}", name()),
            (_, None) => {
                format!("there is no Footprint {:?} in this namespace; create it, or correct the name", name())
            }
        };
        Err(Misconfiguration::in_annotation(FOOTPRINT_ANNOTATION, problem))
    }

    /// Stores or removes a Footprint, and returns whether that changed anything.
    pub fn set_footprint(
        &mut self,
        key: &ObjectKey,
        footprint: Option<Result<Footprint, String>>,
        fleet: &Fleet,
    ) -> bool {
        if self.footprints.get(key) == footprint.as_ref() {
            return false;
        }
        self.counted.remove(key);
        self.footprints.remove(key);
        if let Some(Ok(footprint)) = &footprint {
            let mut counted = Counted::default();
            for (id, _) in fleet.clusters() {
                counted.set(id, self.reports_of(fleet.name(id)).iter().find(|report| footprint.is_subject_of(report)));
            }
            self.counted.insert(key.clone(), counted);
        }
        self.footprints.extend(footprint.map(|footprint| (key.clone(), footprint)));
        true
    }

    pub(super) fn counted(&self, footprint: &Footprint) -> &Counted {
        static NONE: LazyLock<Counted> = LazyLock::new(Counted::default);
        self.counted.get(&footprint.key).unwrap_or(&NONE)
    }

    /// Starts or stops counting a cluster's reports under its id. Call this when it is created or deleted.
    pub fn set_counted(&mut self, cluster: &str, id: ClusterId, is_counted: bool) {
        // Of several reports for one Footprint, the first counts.
        for report in self.reports.get(cluster).into_iter().flatten().rev() {
            let key = ObjectKey::new(&report.namespace, &report.name);
            if let (Some(Ok(footprint)), Some(counted)) = (self.footprints.get(&key), self.counted.get_mut(&key))
                && footprint.is_subject_of(report)
            {
                counted.set(id, is_counted.then_some(report));
            }
        }
    }

    pub fn set_reports(&mut self, cluster: &str, reports: &[FootprintReport], fleet: &Fleet) {
        if self.reports_of(cluster) == reports {
            return;
        }
        let id = fleet.find(cluster).filter(|&id| fleet.cluster(id).is_some());
        id.into_iter().for_each(|id| self.set_counted(cluster, id, false));
        if reports.is_empty() {
            self.reports.remove(cluster);
        } else {
            self.reports.insert(cluster.into(), reports.to_vec());
        }
        id.into_iter().for_each(|id| self.set_counted(cluster, id, true));
        self.changed.push(cluster.into());
    }

    fn reports_of(&self, cluster: &str) -> &[FootprintReport] {
        self.reports.get(cluster).map_or(&[], Vec::as_slice)
    }

    /// `is_bound` tells whether a namespace may use the cluster. Unverified reservations count only if theirs may.
    pub(super) fn cluster_capacity(
        &self,
        cluster: &str,
        footprint: &Footprint,
        placement: &ObjectKey,
        now: Timestamp,
        is_bound: impl Fn(&str) -> bool,
    ) -> ClusterCapacity<'_> {
        let report = self.reports_of(cluster).iter().find(|report| footprint.is_subject_of(report));
        let mut capacity = ClusterCapacity { report, ..Default::default() };
        let in_cluster = self.reservations.get(cluster).map_or(&[][..], Vec::as_slice);
        // One Placement's reservation can be known from several sources, and counts only once.
        for sources in in_cluster.chunk_by(|left, right| left.is_of(&right.placement)) {
            let mut slots = 0;
            for StoredReservation { placement, reservation, is_verified, .. } in sources {
                if reservation.is_live(now) && (*is_verified || is_bound(&placement.namespace)) {
                    slots = slots.max(footprint.slots_taken_by(reservation));
                    capacity.next_expiry = earlier(capacity.next_expiry, Some(reservation.until));
                }
            }
            if sources[0].is_of(placement) {
                capacity.reserved_by_self = slots;
            } else {
                capacity.reserved_by_others = capacity.reserved_by_others.saturating_add(slots);
            }
        }
        capacity
    }

    /// Stores a reservation, in place of any that the Placement has from the same source in the same cluster.
    pub fn reserve(&mut self, placement: &ObjectKey, source: Source, reservation: Reservation, is_verified: bool) {
        self.changed.push(reservation.cluster.clone());
        self.first_expiry = earlier(self.first_expiry, Some(reservation.until));
        let in_cluster = self.reservations.entry(reservation.cluster.clone()).or_default();
        let first = in_cluster.iter().position(|stored| stored.is_of(placement)).unwrap_or(in_cluster.len());
        let mut own = in_cluster[first..].iter().take_while(|stored| stored.is_of(placement));
        let replaced = own.position(|stored| stored.source == source);
        let stored = StoredReservation { placement: placement.clone(), source, reservation, is_verified };
        match replaced {
            Some(offset) => in_cluster[first + offset] = stored,
            None => in_cluster.insert(first, stored),
        }
    }

    pub fn provisional_holders(&self, cluster: &str) -> impl Iterator<Item = &ObjectKey> {
        let in_cluster = self.reservations.get(cluster).into_iter().flatten();
        in_cluster.filter(|stored| stored.source == Source::Provisional).map(|stored| &stored.placement)
    }

    pub fn release(&mut self, placement: &ObjectKey, source: &Source, cluster: &str) {
        let Some(in_cluster) = self.reservations.get_mut(cluster) else { return };
        let is_released = |stored: &StoredReservation| stored.source == *source && stored.is_of(placement);
        if let Some(position) = in_cluster.iter().position(is_released) {
            self.changed.push(in_cluster.remove(position).reservation.cluster);
        }
        if in_cluster.is_empty() {
            self.reservations.remove(cluster);
        }
    }

    /// Call this when the namespaces that may use `cluster` change, or with `None` when that can be any cluster.
    /// Unverified reservations there may start or stop counting.
    pub fn bindings_changed(&mut self, cluster: Option<&str>) {
        let one = cluster.and_then(|cluster| self.reservations.get_key_value(cluster));
        let all = cluster.is_none().then(|| self.reservations.iter()).into_iter().flatten();
        for (name, in_cluster) in all.chain(one) {
            if in_cluster.iter().any(|stored| !stored.is_verified) {
                self.changed.push(name.clone());
            }
        }
    }

    /// Whether the reservation is one that this index no longer keeps.
    pub fn has_forgotten(&self, reservation: &Reservation) -> bool {
        self.forgotten_at.is_some_and(|then| !reservation.is_live(then))
    }

    /// Whether the clock has gone back, so that forgotten reservations may be live again.
    pub fn has_clock_gone_back(&self, now: Timestamp) -> bool {
        self.forgotten_at.is_some_and(|then| now < then)
    }

    pub fn forget_expired(&mut self, now: Timestamp) {
        self.forgotten_at = Some(now);
        if self.first_expiry.is_none_or(|first| now < first) {
            return;
        }
        self.reservations.retain(|_, in_cluster| {
            in_cluster.retain(|stored| stored.reservation.is_live(now));
            !in_cluster.is_empty()
        });
        self.first_expiry = self.reservations.values().flatten().map(|stored| stored.reservation.until).min();
    }
}
