//! The Footprints, each cluster's answers to them, and the holds that take from those answers.
//!
//! A pick claims its room in memory when it is decided. That claim ends only when a PlacementDecision shows the pick
//! with its hold, or when it expires, since a write that seemed to fail may still land.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_crds::berth::{FOOTPRINT_ANNOTATION, FootprintReport, FootprintSpec};
use berth_crds::names::clip;
use jiff::{SignedDuration, Timestamp};

use crate::Key;
use crate::explain::explanation::RoomExplanation;
use crate::index::reservation::Reservation;
use crate::spec::rules::{Misconfiguration, annotation_fault};

/// A valid Footprint.
#[derive(PartialEq)]
pub struct Footprint {
    pub key: Key,
    uid: String,
    generation: i64,
    replicas: u32,
    topology_key: String,
    requests: BTreeMap<String, u64>,
    hold_for: SignedDuration,
}

impl Footprint {
    pub fn new(key: &Key, uid: &str, generation: i64, spec: FootprintSpec) -> Result<Self, String> {
        let hold_for = spec.hold_for().map_err(|error| format!("holdFor: {error}"))?;
        let amounts = spec.amounts().into_iter();
        Ok(Self {
            key: key.clone(),
            uid: uid.into(),
            generation,
            replicas: spec.replicas.max(1),
            requests: amounts.map(|(name, milli)| (name.into(), milli.try_into().unwrap_or(u64::MAX))).collect(),
            topology_key: spec.topology_key,
            hold_for: hold_for.try_into().unwrap_or(SignedDuration::MAX),
        })
    }

    /// The hold of a pick that is made now. It ends on a whole second.
    pub fn reservation(&self, cluster: &str, now: Timestamp) -> Reservation {
        let end = now.checked_add(self.hold_for).ok();
        let end =
            end.and_then(|end| Timestamp::from_second(end.as_second() + i64::from(end.subsec_nanosecond() > 0)).ok());
        Reservation {
            cluster: cluster.into(),
            footprint: self.key.name.to_string(),
            until: end.unwrap_or(Timestamp::MAX),
            replicas: self.replicas,
            topology_key: self.topology_key.clone(),
            milli_requests: self.requests.clone(),
        }
    }

    /// The slots that `hold` takes, supposing that it lands on this Footprint's nodes. Each of its replicas displaces
    /// as many of these as its largest request covers, rounded up. Replicas that are kept apart by the same key
    /// displace replicas of the same copies.
    fn cost(&self, reservation: &Reservation) -> u32 {
        let displaced =
            self.requests.iter().filter_map(|(name, own)| Some(reservation.milli_requests.get(name)?.div_ceil(*own)));
        let displaced = u32::try_from(displaced.max().unwrap_or(1)).unwrap_or(u32::MAX);
        let abreast = if reservation.topology_key == self.topology_key { self.replicas } else { 1 };
        displaced.saturating_mul(reservation.replicas.div_ceil(abreast))
    }
}

/// Where a hold is known from.
#[derive(Clone, PartialEq)]
pub enum Source {
    /// Set aside for a Placement whose run is due, because a younger one runs first.
    Provisional,
    /// A run has made the pick.
    Decided,
    /// The PlacementDecision of this name records it.
    Written(Arc<str>),
}

struct Claim {
    placement: Key,
    source: Source,
    reservation: Reservation,
    /// Whether the hub is known to have made the pick. Anyone who may create a PlacementDecision can annotate it.
    is_proven: bool,
}

/// Why a cluster has no free slot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NoCapacity {
    NoSlot,
    Held,
    NoReport,
}

/// A cluster's room as one Placement sees it.
#[derive(Default)]
pub struct ClusterCapacity<'a> {
    pub report: Option<&'a FootprintReport>,
    /// The slots that other Placements hold.
    pub held: u32,
    /// The slots that it holds itself, which are free to it.
    pub own: u32,
    /// When the first of the holds expires.
    pub changes_at: Option<Timestamp>,
}

impl ClusterCapacity<'_> {
    pub fn free(&self) -> Result<u32, NoCapacity> {
        match self.report.map(|report| report.slots) {
            None => Err(NoCapacity::NoReport),
            Some(0) => Err(NoCapacity::NoSlot),
            Some(slots) if slots <= self.held => Err(NoCapacity::Held),
            Some(slots) => Ok(slots - self.held),
        }
    }

    pub fn explain(&self) -> RoomExplanation {
        let (slots, held) = (self.report.map(|report| report.slots), self.held.saturating_add(self.own));
        RoomExplanation { slots, held, free: slots.unwrap_or(0).saturating_sub(held) }
    }
}

/// How much is known of the Footprints.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Footprints {
    /// One that has not been given does not exist.
    #[default]
    Known,
    /// They are still being read, so a Placement that names one gets no [`crate::Scheduler::step`].
    Awaited,
    /// The hub serves no agents, so naming one is a misconfiguration.
    Unserved,
}

#[derive(Default)]
pub struct CapacityIndex {
    pub state: Footprints,
    pub footprints: HashMap<Key, Result<Footprint, String>>,
    reports: HashMap<String, Vec<FootprintReport>>,
    /// By cluster.
    claims: HashMap<String, Vec<Claim>>,
    /// The clusters whose room has changed since these were last taken.
    pub changed: Vec<String>,
}

impl CapacityIndex {
    pub fn footprint(&self, key: &Key) -> Result<&Footprint, Misconfiguration> {
        let name = || clip(&key.name, 253);
        let problem = match (self.state, self.footprints.get(key)) {
            (Footprints::Unserved, _) => {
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
        Err(annotation_fault(FOOTPRINT_ANNOTATION, problem))
    }

    pub fn report(&mut self, cluster: &str, reports: &[FootprintReport]) {
        if self.reports.get(cluster).map_or(&[][..], Vec::as_slice) != reports {
            match reports {
                [] => self.reports.remove(cluster),
                _ => self.reports.insert(cluster.into(), reports.to_vec()),
            };
            self.changed.push(cluster.into());
        }
    }

    /// `may_use` tells whether a namespace is bound to the cluster. From any other, only a proven hold counts.
    pub fn cluster_capacity(
        &self,
        cluster: &str,
        footprint: &Footprint,
        placement: &Key,
        now: Timestamp,
        may_use: impl Fn(&str) -> bool,
    ) -> ClusterCapacity<'_> {
        let report = self.reports.get(cluster).into_iter().flatten().find(|it| {
            (&it.uid, it.generation, &*it.name, &*it.namespace)
                == (&footprint.uid, footprint.generation, &*footprint.key.name, &*footprint.key.namespace)
        });
        let mut cluster_capacity = ClusterCapacity { report, ..Default::default() };
        // One pick can be known from several sources, and counts once.
        let mut costs = BTreeMap::<&Key, u32>::new();
        let live = self.claims.get(cluster).into_iter().flatten().filter(|claim| claim.reservation.is_live(now));
        for claim in live.filter(|claim| claim.is_proven || may_use(&claim.placement.namespace)) {
            let cost = costs.entry(&claim.placement).or_default();
            *cost = footprint.cost(&claim.reservation).max(*cost);
            cluster_capacity.changes_at =
                crate::scheduler::work_queue::earlier(cluster_capacity.changes_at, Some(claim.reservation.until));
        }
        cluster_capacity.own = costs.remove(placement).unwrap_or(0);
        cluster_capacity.held = costs.into_values().fold(0, u32::saturating_add);
        cluster_capacity
    }

    /// Replaces what the Placement has from that source in that cluster.
    pub fn claim(&mut self, placement: &Key, source: Source, reservation: Reservation, is_proven: bool) {
        self.release(placement, &source, &reservation.cluster);
        self.changed.push(reservation.cluster.clone());
        self.claims.entry(reservation.cluster.clone()).or_default().push(Claim {
            placement: placement.clone(),
            source,
            reservation,
            is_proven,
        });
    }

    pub fn release(&mut self, placement: &Key, source: &Source, cluster: &str) {
        let Some(claims) = self.claims.get_mut(cluster) else { return };
        if claims.extract_if(.., |claim| claim.placement == *placement && claim.source == *source).count() > 0 {
            self.changed.push(cluster.into());
        }
        if claims.is_empty() {
            self.claims.remove(cluster);
        }
    }

    /// Takes note that other namespaces than before may use `cluster`, or any cluster.
    pub fn rebind(&mut self, cluster: Option<&str>) {
        let affected = self.claims.iter().filter(|(name, _)| cluster.is_none_or(|it| it == *name));
        let doubtful = affected.filter(|(_, claims)| claims.iter().any(|claim| !claim.is_proven));
        self.changed.extend(doubtful.map(|(name, _)| name.clone()));
    }

    pub fn forget_expired(&mut self, now: Timestamp) {
        self.claims.retain(|_, claims| {
            claims.retain(|claim| claim.reservation.is_live(now));
            !claims.is_empty()
        });
    }
}
