//! What the controller runs with. It is made once, and used in each term of leadership.

use std::sync::Arc;

use berth_runtime::{cache::Cache, health::Health};
use kube::Client;
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};

use super::write_limiter::WriteLimiter;
use crate::{fleet::Fleet, history::History};

#[derive(Clone)]
pub struct Context {
    /// Writes only while this replica leads.
    pub(super) client: Client,
    pub(super) cache: Cache,
    pub(super) health: Health,
    pub(super) strict_ocm: bool,
    /// Where Footprints and the agents' counts come from, if the hub serves agents.
    pub(super) fleet: Option<Arc<Fleet>>,
    pub(super) history: Option<History>,
    pub(super) write_limiter: WriteLimiter,
    pub(super) runs: Counter,
    pub(super) writes: Counter,
    pub(super) failures: Counter,
    pub(super) dropped_events: Counter,
    pub(super) removals_held: Gauge,
    pub(super) waiting_for_capacity: Gauge,
}

impl Context {
    pub fn new(
        client: Client,
        cache: Cache,
        health: Health,
        strict_ocm: bool,
        fleet: Option<Arc<Fleet>>,
        history: Option<History>,
    ) -> Self {
        let counter = |name, help| health.metric(name, help, Counter::default());
        let gauge = |name, help| health.metric(name, help, Gauge::default());
        Self {
            runs: counter("placement_runs", "Times that a Placement was decided"),
            writes: counter("placement_writes", "Write requests for Placements and PlacementDecisions"),
            failures: counter(
                "placement_write_failures",
                "Write requests for Placements and PlacementDecisions that failed",
            ),
            dropped_events: counter("placement_dropped_events", "Events that were not recorded"),
            removals_held: gauge("placement_removals_held", "Clusters whose removal waits for approval"),
            waiting_for_capacity: gauge(
                "placement_waiting_for_room",
                "Placements that wait for a slot for their Footprint",
            ),
            write_limiter: WriteLimiter::default(),
            client,
            cache,
            health,
            strict_ocm,
            fleet,
            history,
        }
    }
}
