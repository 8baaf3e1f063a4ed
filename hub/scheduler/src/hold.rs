//! The room that a pick holds, as its PlacementDecision records it.
//!
//! A hold carries its own requests, so it means the same after its Footprint is edited or deleted.

use std::collections::BTreeMap;

use berth_crds::ocm::PlacementDecision;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// On a PlacementDecision: a JSON list of [`Hold`]s.
pub const HOLDS_ANNOTATION: &str = "berth.dev/holds";

/// Room for one copy of a Footprint in one cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub cluster: String,
    /// The Footprint's name, in the namespace of the PlacementDecision.
    pub footprint: String,
    pub until: Timestamp,
    pub replicas: u32,
    pub topology_key: String,
    /// What each replica requests, in thousandths.
    pub milli_requests: BTreeMap<String, u64>,
}

impl Hold {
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
