//! Times how long each cluster has been unhealthy, and plans the writes to ManagedClusters.
//!
//! The timers run only while this replica leads and follows the fleet, so the hub's own downtime never counts.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use berth_crds::{
    condition,
    ocm::{CLUSTER_SET_LABEL, ManagedCluster},
};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::{
    health::{self, Connectivity},
    outage,
};
use crate::{
    fleet::{HEARTBEAT, Index},
    managed_cluster::{ACCEPTED, DEFAULT_SET, JOINED, is_health_taint},
    write::Write,
};

#[derive(Default)]
pub struct Clusters {
    pub grace: Duration,
    pub taint_after: Duration,
    /// By UID.
    pub outages: HashMap<String, Outage>,
    /// The resourceVersions of the clusters that were healthy and needed no write.
    pub up_to_date: HashSet<String>,
}

#[derive(Clone, Copy)]
pub struct Outage {
    /// Since when the cluster has not been healthy.
    since: Instant,
    /// Since when it has had no stream.
    lost: Option<Instant>,
    is_tainted: bool,
}

#[derive(Default)]
pub struct Plan {
    /// Newly accepted clusters, which need their namespace.
    pub accepted: Vec<String>,
    pub writes: Vec<Write>,
    /// The clusters whose outage has led to a health taint since the last plan.
    pub tainted: Vec<ManagedCluster>,
    /// When the next timer runs out.
    pub due: Option<Duration>,
    pub mass_loss: bool,
}

impl Clusters {
    pub fn plan(&mut self, index: &Index, now: Instant, date: Timestamp) -> Plan {
        let observing_since = index.observing_since(now).unwrap_or(now);
        let age = |since: Instant| now.duration_since(since.max(observing_since));
        let old = std::mem::take(&mut self.outages);
        let mut tainted = Vec::new();
        let all = index.clusters.iter().map(|(name, cluster)| (name, cluster.as_ref()));
        let live = all.filter(|(_, cluster)| cluster.metadata.deletion_timestamp.is_none());
        let live = live.filter(|(name, _)| index.klusterlet_time_left(name, date).is_none());
        let observed = Vec::from_iter(live.map(|(name, cluster)| {
            let failure = index.live_report(name, now).map(|report| &*report.link.failure);
            if failure == Some("") {
                return (cluster, Connectivity::Healthy, Duration::ZERO);
            }
            let uid = cluster.uid().unwrap_or_default();
            let is_tainted = cluster.spec.taints.iter().any(is_health_taint);
            let old = old.get(&uid).copied().unwrap_or(Outage { since: now, lost: None, is_tainted });
            if is_tainted && !old.is_tainted && has(cluster, JOINED) {
                tainted.push(cluster.clone());
            }
            let lost = old.lost.unwrap_or(now);
            // A cluster that waits to be accepted has no outage yet.
            if cluster.spec.hub_accepts_client || has(cluster, JOINED) {
                let lost = failure.is_none().then_some(lost);
                self.outages.insert(uid, Outage { since: old.since, lost, is_tainted });
            }
            // It has a stream whose report is not stored yet. The timers go on, in case that stream ends before it is.
            if failure.is_none() && index.is_arriving(name, now) {
                return (cluster, Connectivity::Lost(Duration::ZERO), Duration::ZERO);
            }
            (cluster, failure.map_or(Connectivity::Lost(age(lost)), Connectivity::Failing), age(old.since))
        }));

        let many_lost_for = |least: Duration| {
            let is_lost = |connectivity| matches!(connectivity, Connectivity::Lost(time) if time >= least);
            let clusters = observed.iter().map(|&(cluster, connectivity, _)| (cluster, is_lost(connectivity)));
            !self.outages.is_empty() && outage::is_mass_loss(clusters, self.taint_after, date)
        };
        // Every restart of a hub loses the fleet for a moment. That holds taints back, but is no cause for alarm.
        let hold_back = many_lost_for(Duration::ZERO);
        let mut plan = Plan { mass_loss: many_lost_for(self.grace), tainted, ..Plan::default() };
        // While many reports wait to be stored, the delay is the hub's fault. That raises no alarm, but it restarts the
        // timers as a mass loss does.
        if plan.mass_loss || hold_back && index.has_arrivals(now) {
            plan.due = Some(HEARTBEAT);
            // Agents return one by one, and the last of them must not be overdue once most are back.
            self.outages.values_mut().filter(|outage| outage.lost.is_some()).for_each(|outage| outage.since = now);
        }
        plan.due =
            index.clusters.keys().filter_map(|name| index.klusterlet_time_left(name, date)).chain(plan.due).min();
        let mut were_up_to_date = std::mem::replace(&mut self.up_to_date, HashSet::with_capacity(observed.len()));
        for &(cluster, connectivity, unhealthy_for) in &observed {
            let version = cluster.metadata.resource_version.as_ref().filter(|_| connectivity == Connectivity::Healthy);
            if let Some(version) = version.and_then(|version| were_up_to_date.take(version)) {
                self.up_to_date.insert(version);
                continue;
            }
            let lost = if let Connectivity::Lost(time) = connectivity { Some(time) } else { None };
            let timers = [
                lost.map(|time| (self.grace, time)),
                (connectivity != Connectivity::Healthy).then_some((self.taint_after, unhealthy_for)),
            ];
            let left = timers.into_iter().flatten().filter_map(|(limit, time)| limit.checked_sub(time));
            plan.due = left.chain(plan.due).min();
            let overdue = unhealthy_for >= self.taint_after && !(hold_back && lost.is_some());
            if cluster.spec.hub_accepts_client && !has(cluster, ACCEPTED) {
                plan.accepted.push(cluster.name_any());
            }
            match self.write(cluster, connectivity, overdue, date) {
                Some(write) => plan.writes.push(write),
                None => self.up_to_date.extend(version.cloned()),
            }
        }
        plan
    }

    /// The first of the writes that `cluster` needs. Its event leads to the next.
    fn write(
        &self,
        cluster: &ManagedCluster,
        connectivity: Connectivity<'_>,
        overdue: bool,
        date: Timestamp,
    ) -> Option<Write> {
        let conditions = health::conditions(cluster, connectivity, self.grace, date);
        if cluster.status.as_ref().map_or(&[][..], |status| &status.conditions) != conditions {
            return Some(Write::of(cluster, json!({"status": {"conditions": conditions}})));
        }
        let taints = health::taints(cluster, &conditions, overdue, date);
        let set = cluster.labels().get(CLUSTER_SET_LABEL).filter(|set| !set.is_empty());
        (taints != cluster.spec.taints || set.is_none()).then(|| {
            let labels = json!({CLUSTER_SET_LABEL: set.map_or(DEFAULT_SET, |set| set)});
            Write::of(cluster, json!({"metadata": {"labels": labels}, "spec": {"taints": taints}}))
        })
    }
}

fn has(cluster: &ManagedCluster, kind: &str) -> bool {
    cluster.status.as_ref().is_some_and(|status| condition::is_true(&status.conditions, kind))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// Runs the controller once a second from `from` to `to`, with the first `connected` clusters on a stream.
    fn run(
        clusters: &mut Clusters,
        index: &mut Index,
        start: Instant,
        (from, to): (u64, u64),
        connected: usize,
    ) -> usize {
        for number in 0..12 {
            let report = json!({"metadata": {}, "link": {"connected": number < connected, "replica": "own"}});
            let _ = index.put_report(number.to_string(), serde_json::from_value(report).ok());
        }
        for now in (from..=to).map(|second| start + Duration::from_secs(second)) {
            index.liveness.record_heartbeat("own".into(), now);
            for write in clusters.plan(index, now, Timestamp::UNIX_EPOCH).writes {
                let cluster = std::sync::Arc::make_mut(index.clusters.get_mut(&write.name).unwrap());
                cluster.metadata.resource_version.as_mut().unwrap().push('+');
                match &write.patch["status"] {
                    Value::Null => {
                        cluster.spec.taints = serde_json::from_value(write.patch["spec"]["taints"].clone()).unwrap()
                    }
                    status => cluster.status = serde_json::from_value(status.clone()).unwrap(),
                }
            }
        }
        index.clusters.values().filter(|cluster| !cluster.spec.taints.is_empty()).count()
    }

    fn twelve() -> (Clusters, Index) {
        let mut index = Index::new("own".into());
        for name in (0..12).map(|number| number.to_string()) {
            let metadata =
                json!({"name": name, "uid": name, "resourceVersion": name, "labels": {CLUSTER_SET_LABEL: "default"}});
            let cluster = json!({"metadata": metadata, "spec": {"hubAcceptsClient": true}});
            let _ = index.put_cluster(name, serde_json::from_value(cluster).ok());
        }
        let (grace, taint_after) = (Duration::from_secs(30), Duration::from_secs(300));
        (Clusters { grace, taint_after, ..Clusters::default() }, index)
    }

    #[test]
    fn a_cluster_whose_report_only_waits_to_be_written_is_not_unknown() {
        let (start, (mut clusters, mut index)) = (Instant::now(), twelve());
        run(&mut clusters, &mut index, start, (0, 9), 12);
        index.arrivals.begin("11");
        index.arrivals.begin("11");
        for (phase, span, available) in
            [("two streams wait", (10, 400), true), ("one is left", (401, 402), true), ("none is", (403, 403), false)]
        {
            let tainted = run(&mut clusters, &mut index, start, span, 11);
            assert_eq!((has(&index.clusters["11"], berth_crds::ocm::AVAILABLE), tainted), (available, 0), "{phase}");
            index.arrivals.end("11");
        }
    }

    #[test]
    fn time_in_which_the_hub_cannot_store_reports_does_not_count_towards_a_taint() {
        let (start, (mut clusters, mut index)) = (Instant::now(), twelve());
        run(&mut clusters, &mut index, start, (0, 9), 12);
        let waiting = Vec::from_iter((0..11).map(|number| number.to_string()));
        waiting.iter().for_each(|name| index.arrivals.begin(name));
        assert_eq!(run(&mut clusters, &mut index, start, (10, 400), 0), 0, "the reports wait");
        waiting.iter().for_each(|name| index.arrivals.end(name));
        assert_eq!(run(&mut clusters, &mut index, start, (401, 699), 11), 0, "one cluster is still away");
        assert_eq!(run(&mut clusters, &mut index, start, (700, 701), 11), 1, "it has been for long enough");
    }

    #[test]
    fn a_klusterlets_cluster_is_not_written_with_or_without_a_stream() {
        let (start, (mut clusters, mut index)) = (Instant::now(), twelve());
        for (name, age) in [("0", 0), ("10", 600), ("11", 601)] {
            let renewed = Timestamp::UNIX_EPOCH - Duration::from_secs(age);
            let lease = json!({"metadata": {"namespace": name}, "spec": {"renewTime": format!("{renewed:.6}")}});
            let key = berth_crds::key::ObjectKey::new(name, Index::KLUSTERLET_LEASE);
            let _ = index.put_klusterlet(key, Some(serde_json::from_value(lease).unwrap()));
        }
        run(&mut clusters, &mut index, start, (0, 400), 10);
        let is_untouched = |name: &str| index.clusters[name].metadata.resource_version.as_deref() == Some(name);
        assert_eq!(["0", "1", "10", "11"].map(is_untouched), [true, false, true, false]);
    }

    #[test]
    fn a_small_fleet_that_is_cut_off_is_not_tainted() {
        let (start, (mut clusters, mut index)) = (Instant::now(), twelve());
        index.clusters.retain(|name, _| ["0", "1", "2"].contains(&&**name));
        let phases = [
            ("all connect", (0, 9), 3, 0),
            ("the load balancer fails", (10, 999), 0, 0),
            ("two return, and the third gets its whole time", (1000, 1298), 2, 0),
            ("the time is up", (1299, 1300), 2, 1),
            ("the load balancer fails again", (1301, 1999), 0, 1),
        ];
        for (phase, span, connected, tainted) in phases {
            assert_eq!(run(&mut clusters, &mut index, start, span, connected), tainted, "{phase}");
        }
    }

    #[test]
    fn only_a_few_clusters_lost_for_long_while_the_hub_watched_are_tainted() {
        let (start, (mut clusters, mut index)) = (Instant::now(), twelve());
        let phases = [
            ("all connect", (0, 9), 12, 0),
            ("five are lost at once", (10, 979), 7, 0),
            ("three of them are back first", (980, 999), 10, 0),
            ("all return", (1000, 1009), 12, 0),
            ("two are lost, then the hub sleeps", (1010, 1300), 10, 0),
            ("it wakes", (5000, 5299), 10, 0),
            ("the time is up", (5300, 5300), 10, 2),
            ("they return", (5301, 5302), 12, 0),
        ];
        for (phase, span, connected, tainted) in phases {
            assert_eq!(run(&mut clusters, &mut index, start, span, connected), tainted, "{phase}");
        }
    }
}
