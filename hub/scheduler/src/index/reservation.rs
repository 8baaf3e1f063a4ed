//! The capacity that a Placement reserves when it selects a cluster for its Footprint.
//!
//! The API calls a reservation a *hold*, as in `holdFor` and `berth.dev/holds`. In this crate, only the brake holds.

use std::collections::BTreeMap;
use std::sync::Arc;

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
    pub cluster: Arc<str>,
    /// The Footprint's name, in the namespace of the PlacementDecision.
    pub footprint: Arc<str>,
    pub until: Timestamp,
    pub replicas: u32,
    pub topology_key: Arc<str>,
    /// What each replica requests, in thousandths.
    pub milli_requests: Arc<BTreeMap<String, u64>>,
}

impl Reservation {
    /// The reservations that a decision records, including expired ones. A malformed annotation records none.
    ///
    /// While a cluster moves between two decisions of a Placement, both record its reservation.
    pub fn read(decision: &PlacementDecision) -> Vec<Self> {
        let text = annotation(&decision.metadata, HOLDS_ANNOTATION);
        let mut all: Vec<Self> = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        // They are mostly for one Footprint, and its requests take far more memory than the rest.
        if let [first, others @ ..] = &mut all[..] {
            for other in others.iter_mut().filter(|other| other.milli_requests == first.milli_requests) {
                other.milli_requests = first.milli_requests.clone();
            }
        }
        all
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        now < self.until
    }
}
