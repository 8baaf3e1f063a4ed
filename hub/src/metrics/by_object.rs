//! With `--metrics-by-object`: series that name a cluster, a Placement, a policy or a Pause, so that an alert can too.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use berth_crds::berth::FindingType;
use berth_runtime::health::Health;
use berth_views::{findings::is_fault, placement::PlacementRow, policy::is_halted};
use jiff::Timestamp;
use prometheus_client::metrics::{family::Family, gauge::Gauge};

use super::states::{OTHER, cluster_label, policy_label};
use crate::fleet::{Fleet, Index, PolicyKey};

/// The most series of findings, which could otherwise be clusters times policies times types.
const MAX_FINDING_SERIES: usize = 50_000;

type Labels = Vec<(&'static str, String)>;
type Series = BTreeMap<Labels, i64>;
type Read = fn(&Index, Instant) -> Series;

const METRICS: [(&str, &str, Read); 5] = [
    ("hub_cluster_state", "1 for the state of each ManagedCluster", clusters),
    ("hub_placement_state", "1 for the state of each Placement", placements),
    ("hub_policy_state", "1 for the state of each policy", policies),
    ("hub_policy_halted", "1 for each policy whose rollout is halted, and 0 for the others", halts),
    ("hub_endless_pause_seconds", "The age of each Pause that has no end", pauses),
];

pub fn publish(health: &Health, fleet: Arc<Fleet>) {
    let family = |name, help| health.metric(name, help, Family::<Labels, Gauge>::default());
    let metrics = METRICS.map(|(name, help, read)| (family(name, help), read));
    let faults = family("hub_policy_findings", "Findings that break compliance, by connected cluster and policy");
    let omitted = health.metric("hub_series_omitted", "Series of findings past the limit", Gauge::<i64>::default());
    health.before_scrape(move || {
        let (index, now) = (fleet.blocking_scan(), Instant::now());
        let read = metrics.each_ref().map(|(family, read)| (family, read(&index, now)));
        let (found, past_limit) = findings(&index, now, MAX_FINDING_SERIES);
        drop(index);
        omitted.set(past_limit);
        for (family, series) in read.into_iter().chain([(&faults, found)]) {
            family.clear();
            series.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value));
        }
    });
}

/// Prometheus gives a scraped series its own `namespace`, and often a `cluster`, so the labels here have other names.
fn of_policy(PolicyKey { namespace, kind, name }: &PolicyKey) -> Labels {
    vec![("kind", kind.clone()), ("policy_namespace", namespace.clone()), ("policy", name.clone())]
}

fn in_state(mut labels: Labels, state: &str) -> (Labels, i64) {
    labels.push(("state", state.into()));
    (labels, 1)
}

fn clusters(index: &Index, _: Instant) -> Series {
    let clusters = index.clusters.iter();
    clusters.map(|(name, cluster)| in_state(vec![("managed_cluster", name.clone())], cluster_label(cluster))).collect()
}

fn placements(index: &Index, _: Instant) -> Series {
    let rows = index.placements.keys().filter_map(|name| index.placement(name)).map(PlacementRow::new);
    let series = |PlacementRow { namespace, name, state, .. }| {
        in_state(vec![("placement_namespace", namespace), ("placement", name)], &format!("{state:?}"))
    };
    rows.map(series).collect()
}

fn policies(index: &Index, now: Instant) -> Series {
    index.policies.iter().map(|(key, policy)| in_state(of_policy(key), policy_label(index, policy, now))).collect()
}

fn halts(index: &Index, _: Instant) -> Series {
    let policies = index.policies.iter();
    policies.map(|(key, policy)| (of_policy(key), is_halted(policy.status.rollout.as_ref()).into())).collect()
}

fn pauses(index: &Index, _: Instant) -> Series {
    let date = Timestamp::now();
    let endless = index.pauses_in_force(date).filter(|(_, pause)| pause.scope.until.is_none());
    let age = |created: Timestamp| date.duration_since(created).as_secs().max(0);
    endless.map(|(name, pause)| (vec![("pause", name.clone())], pause.created.map_or(0, age))).collect()
}

/// The most serious `limit` series, and how many more there are. A label's text comes from the hub, never from an agent.
fn findings(index: &Index, now: Instant, limit: usize) -> (Series, i64) {
    let keys = BTreeMap::from_iter(index.policies.iter().map(|(key, policy)| (&policy.uid, key)));
    let mut counts = BTreeMap::<_, i64>::new();
    for cluster in index.clusters.keys() {
        for report in index.live_report(cluster, now).into_iter().flat_map(|report| &report.policies) {
            let Some(policy) = keys.get(&report.uid) else { continue };
            for (type_, count) in report.counts.iter().filter(|(type_, count)| **count > 0 && is_fault(type_)) {
                let type_ = type_.parse::<FindingType>().map_err(drop);
                *counts.entry((type_, cluster, *policy)).or_default() += i64::from(*count);
            }
        }
    }
    let omitted = counts.len().saturating_sub(limit) as i64;
    let series = counts.into_iter().take(limit).map(|((type_, cluster, policy), count)| {
        let type_ = type_.map_or(OTHER.into(), |known| known.to_string());
        ([of_policy(policy), vec![("managed_cluster", cluster.clone()), ("type", type_)]].concat(), count)
    });
    (series.collect(), omitted)
}
