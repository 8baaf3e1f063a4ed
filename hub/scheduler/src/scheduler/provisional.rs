//! The slots that are reserved for a Placement's next run.

use jiff::Timestamp;

use crate::index::{ClusterId, ClusterIds};

#[derive(Default)]
pub(super) struct Provisional {
    pub clusters: ClusterIds,
    /// When the first of the reservations expires.
    pub until: Option<Timestamp>,
    /// Whether those are all the slots that it needs.
    pub has_all_slots: bool,
}

impl Provisional {
    pub fn contains(&self, id: ClusterId) -> bool {
        self.clusters.contains(id)
    }

    /// The reservations will be checked again before the next younger Placement selects.
    pub fn mark_stale(&mut self) {
        self.has_all_slots = false;
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    pub fn is_enough(&self, now: Timestamp) -> bool {
        self.has_all_slots && !self.has_expired(now)
    }
}
