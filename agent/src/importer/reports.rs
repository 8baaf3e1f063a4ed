//! Hands the importer's reports to the agent, through a ConfigMap. Only the agent has a stream to the hub.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use berth_crds::berth::PolicyReport;
use berth_runtime::{
    api::{describe, with_timeout},
    cache::{Cache, Change, Changes, Source, State},
    store,
};
use futures::{StreamExt, future::OptionFuture};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    cache::AssignmentCache,
    channels::{Channels, publish},
};

const CONFIG_MAP: &str = "berth-imports";
const HEARTBEAT: Duration = Duration::from_secs(30);
/// Two heartbeats, and a margin for the two pods' clocks.
const STALE_AFTER: Duration = Duration::from_secs(75);
const WRITE_INTERVAL: Duration = Duration::from_millis(500);
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// In the importer: writes each change, and at least one heartbeat in a while.
pub(super) async fn write(
    client: Client,
    namespace: String,
    mut reports: watch::Receiver<Vec<PolicyReport>>,
) -> Result<()> {
    let config_maps = Api::<ConfigMap>::namespaced(client, &namespace);
    let params = PatchParams::apply("berth-importer").force();
    loop {
        // Cut to the limits of a report, which fit into a ConfigMap.
        let listed = berth_proto::read_report(&berth_proto::write_report(&reports.borrow_and_update()));
        let data = [("reports", serde_json::to_string(&listed)?), ("renewedAt", Timestamp::now().to_string())];
        let data = Some(BTreeMap::from(data.map(|(key, text)| (key.to_owned(), text))));
        let config_map = ConfigMap { metadata: store::named(CONFIG_MAP), data, ..ConfigMap::default() };
        let written = with_timeout(config_maps.patch(CONFIG_MAP, &params, &Patch::Apply(config_map))).await;
        sleep(WRITE_INTERVAL).await;
        if let Err(error) = &written {
            tracing::warn!(error = describe(error), "cannot write the ConfigMap {CONFIG_MAP}; trying again");
        }
        if let Ok(changed) = timeout(if written.is_ok() { HEARTBEAT } else { CHECK_INTERVAL }, reports.changed()).await
        {
            changed?;
        }
    }
}

/// What the importer has last written.
#[derive(Default)]
struct Written {
    reports: Vec<PolicyReport>,
    renewed_at: Option<Timestamp>,
}

impl Written {
    fn read(config_map: ConfigMap) -> Option<Self> {
        let data = config_map.data?;
        Some(Self {
            reports: serde_json::from_str(data.get("reports")?).ok()?,
            renewed_at: data.get("renewedAt")?.parse().ok(),
        })
    }

    /// The reports on the `assigned` generations, given as blank reports. One that the importer has not answered is left out.
    fn on(&self, assigned: &[PolicyReport], now: Timestamp) -> Vec<PolicyReport> {
        let error = match self.renewed_at {
            None => "no importer runs in this cluster; set the agent's Helm value importNamespaces",
            Some(renewed_at) if now.duration_since(renewed_at).unsigned_abs() > STALE_AFTER => {
                "the importer has stopped reporting; see the Deployment berth-importer, and the clocks of its node and the agent's"
            }
            Some(_) => {
                let is_assigned = |report: &&PolicyReport| {
                    assigned.iter().any(|blank| (&blank.uid, blank.generation) == (&report.uid, report.generation))
                };
                return self.reports.iter().filter(is_assigned).cloned().collect();
            }
        };
        assigned.iter().map(|blank| PolicyReport { error: error.into(), ..blank.clone() }).collect()
    }
}

/// In the agent: passes the reports to the link. It watches only while it leads and has a ClusterImport.
pub async fn relay(
    cache: Cache,
    namespace: String,
    mut assignments: watch::Receiver<AssignmentCache>,
    channels: Channels,
) -> Result<()> {
    let mut leading = channels.leading.subscribe();
    let mut changes: Option<Changes<ConfigMap>> = None;
    let (mut state, mut written) = (State::Syncing, Written::default());
    loop {
        let policies = assignments
            .borrow_and_update()
            .fresh()
            .map(|assignments| assignments.import_policies())
            .unwrap_or_default();
        let assigned = Vec::from_iter(policies.into_iter().map(|policy| policy.report));
        if assigned.is_empty() || !*leading.borrow_and_update() {
            (changes, state, written) = (None, State::Syncing, Written::default());
        } else if changes.is_none() {
            changes = Some(cache.subscribe(Source::of::<ConfigMap>().in_namespace(&namespace).named(CONFIG_MAP)));
        }
        publish(
            &channels.import_reports,
            if state == State::Fresh { written.on(&assigned, Timestamp::now()) } else { Vec::new() },
        );

        let is_watching = changes.is_some();
        tokio::select! {
            changed = assignments.changed() => changed?,
            changed = leading.changed() => changed?,
            () = sleep(CHECK_INTERVAL), if is_watching => {}
            Some(Some(change)) = OptionFuture::from(changes.as_mut().map(StreamExt::next)) => match change {
                Change::Upsert(config_map) => written = Written::read(config_map).unwrap_or_default(),
                Change::Remove(_) | Change::Unreadable(_) => written = Written::default(),
                Change::State(new) => state = new,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recent_report_on_the_assigned_generation_counts() {
        let report =
            |generation, compliant| PolicyReport { uid: "p".into(), generation, compliant, ..PolicyReport::default() };
        let at = |second| Timestamp::from_second(second).ok();
        let cases = [
            (at(25), 2, Some((true, ""))),
            (at(25), 1, None),
            (at(24), 2, Some((false, "the importer has stopped"))),
            (at(200), 2, Some((false, "the importer has stopped"))),
            (None, 2, Some((false, "no importer runs"))),
        ];
        for (renewed_at, generation, expected) in cases {
            let written = Written { reports: vec![report(generation, true)], renewed_at };
            let relayed = written.on(&[report(2, false)], at(100).unwrap()).pop();
            assert_eq!(relayed.as_ref().map(|report| report.compliant), expected.map(|(compliant, _)| compliant));
            assert!(relayed.zip(expected).is_none_or(|(report, (_, error))| report.error.starts_with(error)));
        }
    }
}
