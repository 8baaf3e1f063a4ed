//! The capacity that a Placement reserves when it selects a cluster for its Footprint.
//!
//! The API calls a reservation a *hold*, as in `holdFor` and `berth.dev/holds`. In this crate, only the brake holds.

use std::collections::BTreeMap;

use berth_crds::ocm::PlacementDecision;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::util::annotation;

/// On a PlacementDecision: a JSON list of [`Reservation`]s.
pub const HOLDS_ANNOTATION: &str = "berth.dev/holds";

/// Capacity for one copy of a Footprint in one cluster.
///
/// It repeats the Footprint's requests, so it means the same after the Footprint is edited or deleted.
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
    /// The reservations that a decision records, including expired ones. A malformed annotation records none.
    ///
    /// While a cluster moves between two decisions of a Placement, both record its reservation.
    pub fn read(decision: &PlacementDecision) -> Vec<Self> {
        let text = annotation(&decision.metadata, HOLDS_ANNOTATION);
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        now < self.until
    }
}
