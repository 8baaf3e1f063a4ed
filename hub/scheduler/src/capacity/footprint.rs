//! A valid Footprint, and how reservations are measured against it.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_crds::berth::{FootprintReport, FootprintSpec};
use berth_crds::key::ObjectKey;
use jiff::{SignedDuration, Timestamp};

use crate::index::Reservation;
use crate::util::round_up_to_second;

#[derive(PartialEq)]
pub struct Footprint {
    pub(super) key: ObjectKey,
    uid: String,
    generation: i64,
    replicas: u32,
    topology_key: Arc<str>,
    /// What each replica requests, in thousandths. No amount is 0.
    requests: Arc<BTreeMap<String, u64>>,
    hold_for: SignedDuration,
}

impl Footprint {
    pub fn new(key: &ObjectKey, uid: &str, generation: i64, spec: FootprintSpec) -> Result<Self, String> {
        let hold_for = spec.hold_for().map_err(|error| format!("holdFor: {error}"))?;
        let amounts = spec.amounts().into_iter();
        let requests = amounts.map(|(name, milli)| (name.into(), milli.try_into().unwrap_or(u64::MAX))).collect();
        Ok(Self {
            key: key.clone(),
            uid: uid.into(),
            generation,
            replicas: spec.replicas.max(1),
            requests: Arc::new(requests),
            topology_key: spec.topology_key.into(),
            hold_for: hold_for.try_into().unwrap_or(SignedDuration::MAX),
        })
    }

    /// Whether the report counts slots for this very version of the Footprint.
    pub(super) fn is_subject_of(&self, report: &FootprintReport) -> bool {
        report.uid == self.uid
            && report.generation == self.generation
            && *report.name == *self.key.name
            && *report.namespace == *self.key.namespace
    }

    /// The reservation for selecting `cluster` now. It ends on a whole second.
    pub(super) fn reserve(&self, cluster: &Arc<str>, now: Timestamp) -> Reservation {
        let until = now.checked_add(self.hold_for).ok().and_then(round_up_to_second);
        Reservation {
            cluster: cluster.clone(),
            footprint: self.key.name.clone(),
            until: until.unwrap_or(Timestamp::MAX),
            replicas: self.replicas,
            topology_key: self.topology_key.clone(),
            milli_requests: self.requests.clone(),
        }
    }

    /// How many of this Footprint's slots a reservation takes, assuming that its pods land on the same nodes.
    pub(super) fn slots_taken_by(&self, reservation: &Reservation) -> u32 {
        // One reserved replica displaces as many of our replicas as its relatively largest request covers.
        let ratios = self.requests.iter().filter_map(|(resource, own_request)| {
            Some(reservation.milli_requests.get(resource)?.div_ceil(*own_request))
        });
        let displaced_per_replica = u32::try_from(ratios.max().unwrap_or(1)).unwrap_or(u32::MAX);
        // If both spread by the same key, its replicas are in different domains and so displace parts of one copy.
        let replicas_per_copy = if reservation.topology_key == self.topology_key { self.replicas } else { 1 };
        displaced_per_replica.saturating_mul(reservation.replicas.div_ceil(replicas_per_copy))
    }
}
