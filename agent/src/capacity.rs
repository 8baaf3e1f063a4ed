//! Counts the free slots for each of the hub's Footprints, from the cache that enforcement keeps.
//!
//! It depends on the watches of nodes and pods alone, and gives no count unless both are Fresh.

use std::time::Duration;

use berth_crds::berth::{FootprintReport, FootprintSpec};
use berth_proto::v1::Footprint;
use berth_rules::{FreeCapacity, Slots};
use berth_runtime::pace::Throttle;
use futures::future::OptionFuture;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{
    cache::{ClusterCache, Impact, routine_delay},
    channels::{Channels, publish},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// Counting takes at most a tenth of a core.
const PAUSE_FACTOR: u32 = 9;
/// Any pod can change a count, and the hub selects by it. So a count waits only a part of a routine change's delay.
const DELAY_DIVISOR: u32 = 5;

struct ParsedFootprint {
    /// Names the Footprint and its generation.
    blank_report: FootprintReport,
    /// The spec, or what is wrong with it.
    spec: Result<FootprintSpec, String>,
}

pub struct SlotCounter {
    requested: watch::Receiver<Vec<Footprint>>,
    reports: watch::Sender<Vec<FootprintReport>>,
    footprints: Vec<ParsedFootprint>,
    /// From when a count is needed, if one is.
    due: Option<Instant>,
    was_fresh: bool,
    throttle: Throttle,
}

impl SlotCounter {
    pub fn new(channels: &Channels) -> Self {
        let mut requested = channels.footprints.subscribe();
        requested.mark_changed();
        Self {
            requested,
            reports: channels.footprint_reports.clone(),
            footprints: Vec::new(),
            due: None,
            was_fresh: false,
            throttle: Throttle::new(PAUSE_FACTOR, SHORTEST_PAUSE),
        }
    }

    pub fn cache_changed(&mut self, cache: &ClusterCache, impact: &Impact) {
        if !self.footprints.is_empty() {
            let delay = match impact {
                Impact::Routine { .. } => routine_delay(cache.view().read().cluster.pod_count()) / DELAY_DIVISOR,
                _ => Duration::ZERO,
            };
            self.due = self.due.into_iter().chain([Instant::now() + delay]).min();
        }
        let is_fresh = cache.has_all_nodes_and_pods();
        if self.was_fresh && !is_fresh {
            // The last counts may be wrong now, so they are withdrawn without a pause.
            self.throttle.delay(Duration::ZERO);
        }
        self.was_fresh = is_fresh;
    }

    /// Waits until there is [work](Self::work). It is safe to cancel.
    pub async fn wait(&mut self) {
        let count_at = self.due.map(|due| due.max(self.throttle.not_before()));
        tokio::select! {
            Ok(()) = self.requested.changed() => {
                self.footprints = self.requested.borrow_and_update().iter().map(parse).collect();
                self.due = Some(Instant::now());
            }
            Some(()) = OptionFuture::from(count_at.map(sleep_until)) => {}
            else => std::future::pending().await,
        }
    }

    /// Returns whether it changed what the cache watches.
    pub fn work(&mut self, cache: &mut ClusterCache) -> bool {
        let watches_changed = cache.set_counting(self.footprints.iter().any(|footprint| footprint.spec.is_ok()));
        let started = Instant::now();
        if started >= self.throttle.not_before() {
            let _span = tracing::debug_span!("reconcile", controller = "capacity").entered();
            publish(&self.reports, self.count(cache));
            self.due = None;
            self.throttle.record(started);
        }
        watches_changed
    }

    fn count(&self, cache: &ClusterCache) -> Vec<FootprintReport> {
        let view = cache.view().read();
        let room = cache.has_all_nodes_and_pods().then(|| FreeCapacity::of(&view.cluster));
        let mut reports = Vec::new();
        for ParsedFootprint { blank_report, spec } in &self.footprints {
            let Slots { count, reason } = match (spec, &room) {
                (Ok(spec), Some(room)) => room.slots(spec),
                (Ok(_), None) => continue,
                (Err(reason), _) => Slots { count: 0, reason: Some(reason.clone()) },
            };
            reports.push(FootprintReport { slots: count, reason: reason.unwrap_or_default(), ..blank_report.clone() });
        }
        reports
    }
}

fn parse(footprint: &Footprint) -> ParsedFootprint {
    let Footprint { namespace, name, uid, generation, spec_json } = footprint.clone();
    let spec = parse_spec(&spec_json)
        .map_err(|error| format!("the agent cannot read the Footprint: {error}; correct it, or upgrade the agent"));
    let blank_report = FootprintReport { namespace, name, uid, generation, ..FootprintReport::default() };
    ParsedFootprint { blank_report, spec }
}

fn parse_spec(json: &str) -> anyhow::Result<FootprintSpec> {
    Ok(FootprintSpec::parse(&serde_json::from_str(json)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unreadable_spec_is_explained() {
        let cases = [
            ("no JSON", "{", "EOF"),
            ("a field of a newer hub", r#"{"requests": {"cpu": 1}, "spread": true}"#, "spread"),
            ("a bad quantity", r#"{"requests": {"cpu": "lots"}}"#, "lots"),
        ];
        for (case, spec_json, words) in cases {
            let spec = parse(&Footprint { spec_json: spec_json.into(), ..Footprint::default() }).spec;
            assert!(spec.as_ref().is_err_and(|reason| reason.contains(words)), "{case}: {spec:?}");
        }
    }
}
