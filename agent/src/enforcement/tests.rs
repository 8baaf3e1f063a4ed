//! Runs the cache, the engine, the mover and the slot counter together against a fake cluster.

use std::sync::Arc;

use berth_crds::{berth::NODE_PLACEMENT, selector::Selector};
use berth_proto::v1::Footprint;
use berth_rules::Cluster;
use berth_runtime::tasks::Tasks;
use futures::future::{BoxFuture, FutureExt};
use serde_json::{Value, json};

use super::*;
use crate::{
    cache::View,
    eviction::{Events, Mover},
    fake_cluster::{ASSIGNMENTS, FakeCluster, eventually, let_time_pass},
    steering::{WebhookChannels, WebhookConfig, WebhookProbe, WebhookProbeResult},
};

const RECORD: &str = "PATCH assignments.berth.dev/status n.p";
const EVICTION: &str = "POST pods/eviction web-1";

struct WorkingWebhook;

impl WebhookProbe for WorkingWebhook {
    fn probe<'a>(&'a self, _: &'a WebhookConfig) -> BoxFuture<'a, Result<Selector, String>> {
        async { Ok(Selector::default()) }.boxed()
    }
}

async fn register_at_once(webhook: WebhookChannels) -> anyhow::Result<()> {
    let mut desired = webhook.desired.subscribe();
    loop {
        let config = desired.borrow_and_update().clone();
        webhook
            .probed
            .send_replace(config.map(|config| WebhookProbeResult { config, outcome: Ok(Selector::default()) }));
        desired.changed().await?;
    }
}

struct Agent {
    cluster: FakeCluster,
    view: View,
    _tasks: Tasks,
}

impl Agent {
    /// A policy wants the pod `web-1` on the node `infra`, and the hub has not confirmed it yet.
    async fn with_pod_on(node: &str) -> Self {
        let cluster = FakeCluster::start();
        populate(&cluster, node);
        let view = View::new(Cluster::default());
        let webhook = WebhookChannels::default();
        let FakeCluster { client, cache, health, channels, .. } = &cluster;
        let mut tasks = Tasks::default();
        let events = Events::start(client.clone(), health, &mut tasks);
        let mover = Mover::new(client.clone(), view.clone(), Arc::new(WorkingWebhook), channels.clone(), health);
        let engine = Engine::new(mover, events, channels.clone(), webhook.clone());
        let cache = ClusterCache::new(cache.clone(), view.clone(), cluster.follow_assignments(), channels);
        tasks.spawn("registrar", register_at_once(webhook));
        tasks.spawn("enforcement", run(cache, SlotCounter::new(channels), engine));
        let agent = Self { cluster, view, _tasks: tasks };
        eventually("the first report", || agent.is_compliant().is_some()).await;
        agent
    }

    /// `None` without a report.
    fn is_compliant(&self) -> Option<bool> {
        self.cluster.channels.node_reports.borrow().first().map(|report| report.compliant)
    }

    fn writes_but_events(&self) -> Vec<String> {
        self.cluster.server().writes.iter().filter(|write| !write.contains("events")).cloned().collect()
    }

    async fn break_watch(&self, resource: &str) {
        self.cluster.server().broken.insert(resource.into());
        eventually(&format!("{resource} to go Stale"), || !self.view.read().is_fresh).await;
    }
}

fn populate(cluster: &FakeCluster, pod_node: &str) {
    let spec = json!({
        "mode": "Evict", "targets": [{"namespaces": {"names": ["a"]}}], "nodeSelector": {"role": "infra"},
        "eviction": {"allow": ["SingleReplica"]},
    });
    cluster.assign("p", NODE_PLACEMENT, spec);
    let ready = json!([{"type": "Ready", "status": "True"}]);
    let mut server = cluster.server();
    server.put("namespaces", json!({"metadata": {"name": "a"}}));
    for name in ["infra", "worker"] {
        let status = json!({"conditions": ready, "allocatable": {"cpu": "4", "memory": "4Gi", "pods": "10"}});
        server.put("nodes", json!({"metadata": {"name": name, "labels": {"role": name, "kubernetes.io/hostname": name}}, "status": status}));
    }
    let owned_by = |kind: &str| -> Value {
        json!([{"apiVersion": "apps/v1", "kind": kind, "name": "web", "uid": kind, "controller": true}])
    };
    // The fake cluster has no admission, so the template has what the webhook would add to a replacement.
    let template = json!({"spec": {"containers": [{"name": "c"}], "nodeSelector": {"role": "infra"}}});
    server.put(
        "replicasets.apps",
        json!({
            "metadata": {"namespace": "a", "name": "web", "uid": "ReplicaSet", "ownerReferences": owned_by("Deployment")},
            "spec": {"replicas": 1, "template": template}, "status": {"replicas": 1, "readyReplicas": 1},
        }),
    );
    server.put(
        "pods",
        json!({
            "metadata": {"namespace": "a", "name": "web-1", "uid": "1", "ownerReferences": owned_by("ReplicaSet")},
            "spec": {"containers": [{"name": "c"}], "nodeName": pod_node},
            "status": {"phase": "Running", "conditions": ready},
        }),
    );
}

#[tokio::test(start_paused = true)]
async fn a_confirmed_policy_records_a_move_and_then_evicts_once() {
    let agent = Agent::with_pod_on("worker").await;
    let_time_pass().await;
    assert_eq!((agent.is_compliant(), agent.writes_but_events()), (Some(false), vec![]));

    // The engine must not start the move again while the cache lacks its record.
    agent.cluster.server().is_lagging = true;
    agent.cluster.confirm(&["p"]);
    let_time_pass().await;
    assert_eq!(agent.writes_but_events(), [RECORD, EVICTION], "{:?}", agent.cluster.channels.node_reports.borrow());
    let events = agent.cluster.server().writes.iter().filter(|write| write.contains("events.k8s.io web.")).count();
    assert_eq!(events, 2, "one on the ReplicaSet and one on its Deployment");
}

#[tokio::test(start_paused = true)]
async fn each_watch_that_fails_withdraws_the_report_while_steering_goes_on() {
    let agent = Agent::with_pod_on("infra").await;
    let resources = agent.cluster.server().watched_resources();
    assert!(resources.len() > 15 && resources.iter().any(|resource| resource == ASSIGNMENTS), "{resources:?}");
    for resource in resources {
        assert_eq!(agent.is_compliant(), Some(true), "{resource}");
        agent.break_watch(&resource).await;
        assert_eq!(agent.is_compliant(), None, "{resource}");
        assert!(agent.view.is_ready() && !agent.cluster.health.is_ready(), "{resource}");
        assert_eq!((agent.view.read().policies.len(), agent.view.read().cluster.nodes.len()), (1, 2), "{resource}");
        agent.cluster.server().broken.clear();
        eventually(&format!("{resource} to recover"), || agent.is_compliant().is_some()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_evicted_until_a_stale_watch_recovers() {
    for resource in [ASSIGNMENTS, "nodes", "namespaces", "replicasets.apps", "persistentvolumes"] {
        let agent = Agent::with_pod_on("worker").await;
        agent.break_watch(resource).await;
        agent.cluster.confirm(&["p"]);
        let_time_pass().await;
        assert_eq!(agent.writes_but_events(), [""; 0], "{resource}");
        agent.cluster.server().broken.clear();
        eventually("the eviction", || agent.writes_but_events() == [RECORD, EVICTION]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_is_taken_back_if_the_grounds_for_evicting_are_lost_while_it_is_written() {
    for lost in ["the Lease", "the hub", "a watch"] {
        let agent = Agent::with_pod_on("worker").await;
        let cluster = &agent.cluster;
        cluster.server().holding = Some("/status");
        if lost == "a watch" {
            // It goes Stale well before the held write times out.
            cluster.server().broken.insert("nodes".into());
            tokio::time::sleep(std::time::Duration::from_secs(7)).await;
        }
        cluster.confirm(&["p"]);
        eventually("the record", || cluster.server().is_holding_a_write()).await;
        match lost {
            "the Lease" => drop(cluster.channels.leading.send_replace(false)),
            "the hub" => drop(cluster.channels.confirmation.send_replace(None)),
            _ => agent.break_watch("nodes").await,
        }
        cluster.server().holding = None;
        let_time_pass().await;
        assert_eq!(agent.writes_but_events(), [RECORD, RECORD], "{lost}");
        assert_eq!(cluster.server().get(ASSIGNMENTS, "", "n.p")["status"]["moves"], json!([]), "{lost}");
    }
}

#[tokio::test(start_paused = true)]
async fn reports_come_back_after_a_restore_has_undone_the_last_write() {
    let agent = Agent::with_pod_on("worker").await;
    agent.cluster.server().is_lagging = true;
    let backup = agent.cluster.server().back_up();
    agent.cluster.confirm(&["p"]);
    eventually("the eviction", || agent.writes_but_events() == [RECORD, EVICTION]).await;

    agent.break_watch(ASSIGNMENTS).await;
    assert_eq!(agent.is_compliant(), None);
    agent.cluster.server().restore(backup);
    agent.cluster.server().is_lagging = false;
    agent.cluster.server().broken.clear();

    eventually("a report", || agent.is_compliant().is_some()).await;
}

#[tokio::test(start_paused = true)]
async fn slots_are_counted_only_while_nodes_and_pods_are_fresh() {
    let agent = Agent::with_pod_on("infra").await;
    let channels = &agent.cluster.channels;
    let slots = || channels.footprint_reports.borrow().first().map(|report| report.slots);
    let spec_json = json!({"requests": {"cpu": "2"}}).to_string();
    channels.footprints.send_replace(vec![Footprint { spec_json, ..Footprint::default() }]);
    for (resource, expected) in [("nodes", None), ("pods", None), ("replicasets.apps", Some(4))] {
        eventually("a count", || slots() == Some(4) && agent.view.read().is_fresh).await;
        agent.break_watch(resource).await;
        let_time_pass().await;
        assert_eq!(slots(), expected, "{resource}");
        agent.cluster.server().broken.clear();
    }

    channels.footprints.send_replace(Vec::new());
    eventually("the count to go with its Footprint", || slots().is_none()).await;
}

#[tokio::test(start_paused = true)]
async fn in_a_large_cluster_a_healthy_pod_waits_for_its_count_and_a_fault_does_not() {
    const PODS: u32 = 4000;
    let agent = Agent::with_pod_on("infra").await;
    let put = |number: u32, node: &str| {
        let metadata = json!({"namespace": "a", "name": format!("p{number}"), "uid": format!("p{number}")});
        let spec = json!({"containers": [], "nodeName": node, "nodeSelector": {"role": node}});
        agent.cluster.server().put("pods", json!({"metadata": metadata, "spec": spec}));
    };
    let report = || agent.cluster.channels.node_reports.borrow()[0].clone();
    let after = async |millis| {
        tokio::time::sleep(std::time::Duration::from_millis(millis)).await;
        (report().checked, Vec::from_iter(report().counts.into_keys().filter(|found| found != "Unpinned")))
    };
    (1..PODS).for_each(|number| put(number, "infra"));
    eventually("all to be counted", || report().checked == PODS).await;
    let_time_pass().await;

    put(PODS, "infra");
    assert_eq!(after(1500).await, (PODS, vec![]));
    assert_eq!(after(1000).await, (PODS + 1, vec![]));
    put(PODS, "worker");
    assert_eq!(after(300).await, (PODS + 1, vec!["Misplaced".into()]));
    put(PODS, "infra");
    assert_eq!(after(300).await, (PODS + 1, vec![]));

    let mut refused = agent.cluster.server().get("replicasets.apps", "a", "web");
    refused["status"] = json!({"conditions": [{"type": "ReplicaFailure", "status": "True", "message": "no"}]});
    agent.cluster.server().put("replicasets.apps", refused);
    assert_eq!(after(300).await, (PODS + 1, vec!["Refused".into()]));
}

#[tokio::test(start_paused = true)]
async fn in_a_large_cluster_a_pod_moves_as_soon_as_its_sibling_has_gone() {
    let agent = Agent::with_pod_on("worker").await;
    let mut sibling = agent.cluster.server().get("pods", "a", "web-1");
    sibling["metadata"]["name"] = json!("web-0");
    sibling["metadata"]["uid"] = json!("0");
    sibling["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    agent.cluster.server().put("pods", sibling.clone());
    for number in 0..4000 {
        let metadata = json!({"namespace": "other", "name": format!("p{number}")});
        agent
            .cluster
            .server()
            .put("pods", json!({"metadata": metadata, "spec": {"containers": [], "nodeName": "worker"}}));
    }
    let_time_pass().await;
    agent.cluster.confirm(&["p"]);
    let_time_pass().await;
    assert_eq!(agent.writes_but_events(), [""; 0]);

    sibling["status"]["phase"] = json!("Succeeded");
    agent.cluster.server().put("pods", sibling);
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(agent.writes_but_events(), [RECORD, EVICTION]);
}
