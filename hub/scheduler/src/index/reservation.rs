//! The room that a pick holds, as its PlacementDecision records it.
//!
//! A hold carries its own requests, so it means the same after its Footprint is edited or deleted.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::ocm::PlacementDecision;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::decisions::layout::DesiredSlice;
use crate::index::fleet::{ClusterId, Fleet};
use crate::run::full::CycleState;

/// On a PlacementDecision: a JSON list of [`Reservation`]s.
pub const HOLDS_ANNOTATION: &str = "berth.dev/holds";

/// Room for one copy of a Footprint in one cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    pub cluster: String,
    /// The Footprint's name, in the namespace of the PlacementDecision.
    pub footprint: String,
    pub until: Timestamp,
    pub replicas: u32,
    pub topology_key: String,
    /// What each replica requests, in thousandths.
    pub milli_requests: BTreeMap<String, u64>,
}

impl Reservation {
    /// The holds that a decision records, expired ones too. While a cluster moves between two slices, both have its
    /// hold. An annotation that cannot be read holds nothing.
    pub fn read(decision: &PlacementDecision) -> Vec<Self> {
        let text = decision.metadata.annotations.as_ref().and_then(|all| all.get(HOLDS_ANNOTATION));
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        now < self.until
    }
}

/// The live holds of one Placement's picks, old and new.
pub struct LiveReservations<'a> {
    by_cluster: BTreeMap<&'a str, &'a Reservation>,
    fleet: &'a Fleet,
    now: Timestamp,
}

/// How a slice's holds change. Each is absent if it needs no write.
#[derive(Default)]
pub struct ReservationWrites {
    /// Before the entries are written, so that no pick is ever listed without its hold.
    pub before: Option<Vec<Reservation>>,
    /// Once the clusters that leave are out.
    pub after: Option<Vec<Reservation>>,
}

impl<'a> LiveReservations<'a> {
    pub fn new(&CycleState { slices, fleet, now, .. }: &CycleState<'a>, new: &'a [Reservation]) -> Self {
        let mut written: Vec<_> = slices.slices().flat_map(|slice| &slice.reservations).collect();
        written.sort_by_key(|reservation| reservation.until);
        let live = written.into_iter().chain(new).filter(|reservation| reservation.is_live(now));
        Self { by_cluster: live.map(|reservation| (&*reservation.cluster, reservation)).collect(), fleet, now }
    }

    /// For a Placement whose slices record no hold, and that makes none.
    pub fn none(&CycleState { fleet, now, .. }: &CycleState<'a>) -> Self {
        Self { by_cluster: BTreeMap::new(), fleet, now }
    }

    /// A hold is in the slice that lists its cluster. Expiry alone causes no write.
    pub fn writes_for(&self, target: &DesiredSlice) -> ReservationWrites {
        if self.by_cluster.is_empty() || target.group.is_none() {
            return ReservationWrites::default();
        }
        let of = |ids: &[&[ClusterId]]| {
            let names: BTreeSet<&str> = ids.concat().into_iter().map(|id| &**self.fleet.name(id)).collect();
            names.into_iter().filter_map(|name| Some((*self.by_cluster.get(name)?).clone())).collect::<Vec<_>>()
        };
        let (listed, written) =
            target.current.map_or((&[][..], &[][..]), |slice| (&slice.clusters, &slice.reservations));
        let written: Vec<_> = written.iter().filter(|reservation| reservation.is_live(self.now)).cloned().collect();
        let wanted = of(&[&target.clusters]);
        let before =
            wanted.iter().any(|reservation| !written.contains(reservation)).then(|| of(&[&target.clusters, listed]));
        ReservationWrites { after: Some(wanted).filter(|wanted| wanted != before.as_ref().unwrap_or(&written)), before }
    }
}
