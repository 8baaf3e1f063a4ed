//! Sums over the fleet. No label names a cluster or a policy, so the number of series does not grow with the fleet.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use berth_crds::berth::FindingType;
use berth_runtime::health::{Health, Labelled};
use berth_views::policy::is_halted;
use prometheus_client::metrics::gauge::Gauge;

use super::states::{CLUSTER_STATES, OTHER, POLICY_STATES, cluster_label, policy_label};
use crate::fleet::Fleet;

/// A gauge for each of a fixed list of label values.
struct GaugesByLabel(BTreeMap<String, Gauge>);

impl GaugesByLabel {
    fn new(health: &Health, name: &str, help: &str, label: &'static str, values: &[impl ToString]) -> Self {
        let family = health.metric(name, help, Labelled::<Gauge>::default());
        let gauge = |value: String| (value.clone(), family.get_or_create(&[(label, value)]).clone());
        Self(values.iter().map(ToString::to_string).map(gauge).collect())
    }

    /// Sets each gauge to the sum of the counts for its label value.
    fn set<'a>(&self, counts: impl Iterator<Item = (&'a str, u32)>) {
        let mut sums = BTreeMap::<_, i64>::new();
        for (value, count) in counts {
            let value = if self.0.contains_key(value) { value } else { OTHER };
            *sums.entry(value).or_default() += i64::from(count);
        }
        for (value, gauge) in &self.0 {
            gauge.set(sums.get(value.as_str()).copied().unwrap_or(0));
        }
    }
}

pub fn publish(health: &Health, fleet: Arc<Fleet>) {
    let types: Vec<_> = FindingType::ALL.iter().map(ToString::to_string).chain([OTHER.into()]).collect();
    let clusters = GaugesByLabel::new(health, "hub_clusters", "ManagedClusters", "state", &CLUSTER_STATES);
    let policies = GaugesByLabel::new(health, "hub_policies", "Policies of all kinds", "state", &POLICY_STATES);
    let findings = GaugesByLabel::new(health, "hub_findings", "Findings in connected clusters", "type", &types);
    let moves = GaugesByLabel::new(health, "hub_moves", "Moves in connected clusters", "state", &["Moving", "Failed"]);
    let halted = health.metric("hub_rollouts_halted", "Policies whose rollout is halted", Gauge::<i64>::default());
    let second_agents =
        health.metric("hub_second_agents", "Clusters for which a second agent is refused", Gauge::<i64>::default());
    let pauses = health.metric("hub_pauses", "Pauses that apply", Gauge::<i64>::default());
    let pause_age = health.metric(
        "hub_pause_age_seconds",
        "The age of the oldest Pause that applies and has no end",
        Gauge::<i64>::default(),
    );
    health.before_scrape(move || {
        let index = fleet.blocking_scan();
        clusters.set(index.clusters.values().map(|cluster| (cluster_label(cluster), 1)));
        second_agents.set(index.reports.values().filter(|report| report.second_agent.is_some()).count() as i64);

        let now = Instant::now();
        policies.set(index.policies.values().map(|policy| (policy_label(&index, policy, now), 1)));
        halted.set(index.policies.values().filter(|policy| is_halted(policy.status.rollout.as_ref())).count() as i64);

        let date = jiff::Timestamp::now();
        pauses.set(index.pauses_in_force(date).count() as i64);
        let endless = index.pauses_in_force(date).filter(|(_, pause)| pause.scope.until.is_none());
        let oldest = endless.filter_map(|(_, pause)| pause.created).min();
        pause_age.set(oldest.map_or(0, |created| date.duration_since(created).as_secs().max(0)));
        let live_reports = || index.clusters.keys().filter_map(|name| index.live_report(name, now));
        let reports = || live_reports().flat_map(|report| &report.policies);
        findings.set(reports().flat_map(|report| &report.counts).map(|(type_, count)| (&**type_, *count)));
        moves.set(reports().flat_map(|report| [("Moving", report.moving), ("Failed", report.failed_moves)]));
    });
}
