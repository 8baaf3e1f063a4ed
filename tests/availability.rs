//! No one replica is needed, and two never act as the leader.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_crds::ocm::ManagedCluster;
use berth_sandbox::Server;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use tokio::time::sleep;

use crate::harness::policy::*;
use crate::harness::proxy::Flow;
use crate::harness::replicas::{AVAILABLE, Replicated, leads, metric, sum};
use crate::harness::witness::{Witness, within_budget};
use crate::harness::*;

const VERSION: &str = "cluster.open-cluster-management.io/v1beta1";
/// Reading a Placement in this version takes the conversion webhook.
const OLD_PLACEMENT: &str = "cluster.open-cluster-management.io/v1alpha1/Placement";
const APPS: [&str; 3] = ["web", "cart", "search"];

#[tokio::test]
async fn replicas_stand_in_for_each_other() -> Result<()> {
    let mut it = Replicated::start(1, 2, &["--log-format=json", "--drain=8s"]).await?;
    it.fleet.hub.apply(include_str!("../examples/infra-nodes/binding.yaml")).await?;
    decide(&it.fleet.hub, "first").await?;

    both_hubs_serve(&it).await?;
    overlapping_agents_keep_the_budget(&mut it).await?;
    crate::observability::check(&it).await?;
    a_killed_leader_is_replaced(&mut it).await?;
    a_paused_leader_writes_nothing(&mut it).await?;
    a_hub_without_its_api_server_is_unready(&mut it).await?;
    a_hub_drains(&mut it).await?;
    downtime_taints_nobody(&mut it).await
}

/// Creates a Placement, and waits until it is decided.
async fn decide(hub: &Objects, name: &str) -> Result<()> {
    let metadata = json!({"name": name, "namespace": "berth-policies"});
    let placement = json!({"apiVersion": VERSION, "kind": "Placement", "metadata": metadata, "spec": {}});
    eventually("a Placement to be stored", async || hub.apply_object(&placement).await).await;
    wait_condition(hub, "Placement", &format!("berth-policies/{name}"), "PlacementSatisfied", "True").await;
    Ok(())
}

/// Sends the agent and the API server to one hub, and waits until it has served both.
async fn serve_from(it: &Replicated, replica: usize) {
    let hub = &it.hubs.servers[replica];
    it.hubs.answer_from(&[replica]);
    it.links[0].route([hub.port.address()]);
    eventually_eq("its streams", 1.0, async || metric(hub, "berth_hub_streams").await).await;
    eventually("a conversion", async || it.fleet.hub.get(OLD_PLACEMENT, "berth-policies/first").await).await;
}

async fn both_hubs_serve(it: &Replicated) -> Result<()> {
    for (replica, hub) in it.hubs.servers.iter().enumerate() {
        let calls = async || metric(hub, "berth_webhook_duration_seconds_count").await.unwrap_or_default();
        let before = calls().await;
        serve_from(it, replica).await;
        assert!(calls().await > before, "replica {replica} answered no webhook");
    }
    Ok(())
}

async fn overlapping_agents_keep_the_budget(it: &mut Replicated) -> Result<()> {
    let (hub, cluster, agents) = (&it.fleet.hub, &it.fleet.clusters[0], &mut it.agents[0]);
    make_infra(cluster, "node-2").await?;
    cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").await?;
    for app in APPS {
        cluster.apply_object(&deployment("shop", app, 2, json!({}))).await?;
    }
    ready_pods(cluster, "shop", 6).await;
    let budget = Witness::start::<Pod>(cluster, |pods| within_budget(pods, "shop", &APPS, 2, 1)).await?;
    let let_pods_start = |ready: &str| json!({"metadata": {"annotations": {READY_ANNOTATION: ready}}});
    cluster.patch("Node", "node-2", let_pods_start("false")).await?;
    place_on_infra(hub, "infra", "{mode: Evict, targets: [{namespaces: {names: [shop]}}]}").await?;
    let evictions = async |agent: &Server| metric(agent, "berth_evictions_total").await;
    let old = agents.leader().await;
    eventually_eq("the leader's evictions", 1.0, async || evictions(&agents.servers[old]).await).await;
    eventually("the replacement", async || {
        ensure!(cluster.list("Pod", "shop").await?.iter().any(is_steered));
        Ok(())
    })
    .await;

    // The old leader wakes up in the middle of its move, and still believes that it leads.
    agents.answer_from(&[1 - old]);
    agents.servers[old].pause()?;
    eventually_eq("the new leader's stream", 1.0, async || {
        metric(&agents.servers[1 - old], "berth_agent_connected").await
    })
    .await;
    consistently("the move keeps its place", Duration::from_secs(2), async || budget.verdict().map(drop)).await;
    agents.servers[old].resume()?;
    agents.answer_from(&[0, 1]);
    cluster.patch("Node", "node-2", let_pods_start("true")).await?;

    wait_condition(hub, "NodePlacement", "berth-policies/infra", "Compliant", "True").await;
    assert!(ready_pods(cluster, "shop", 6).await.iter().all(|pod| pod["spec"]["nodeName"] == "node-2"));
    assert_eq!((evictions(&agents.servers[old]).await?, evictions(&agents.servers[1 - old]).await?), (1.0, 5.0));
    budget.verdict().map(drop)
}

async fn a_killed_leader_is_replaced(it: &mut Replicated) -> Result<()> {
    let old = it.hubs.leader().await;
    serve_from(it, 1 - old).await;
    it.hubs.servers[old].kill();
    let killed = Instant::now();
    decide(&it.fleet.hub, "after-kill").await?;
    println!("a new leader decided {:.1?} after the kill", killed.elapsed());
    assert!(killed.elapsed() < Duration::from_secs(15), "{:?}", killed.elapsed());
    it.hubs.servers[old].restart().await
}

/// The write requests that the API server has had for the leader's kinds, whether or not they succeeded.
async fn writes(hub: &ControlPlane) -> f64 {
    let page = kubectl(hub, &["get", "--raw=/metrics"]).await.success();
    let is_write = |line: &str| {
        let has = |label, values: &[&str]| values.iter().any(|value| line.contains(&format!(",{label}=\"{value}\"")));
        line.starts_with("apiserver_request_total{")
            && has("resource", &["placements", "placementdecisions", "managedclusters", "nodeplacements"])
            && has("verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
    };
    sum(&page, is_write).expect("the API server counts requests")
}

async fn a_paused_leader_writes_nothing(it: &mut Replicated) -> Result<()> {
    let old = it.hubs.leader().await;
    serve_from(it, 1 - old).await;
    it.hubs.servers[old].pause()?;
    // The news of this Placement waits in the old leader's sockets.
    decide(&it.fleet.hub, "while-paused").await?;
    let settled = eventually("the new leader to finish", async || {
        let before = writes(&it.fleet.hub).await;
        sleep(Duration::from_secs(1)).await;
        ensure!(writes(&it.fleet.hub).await == before);
        Ok(before)
    })
    .await;
    it.hubs.servers[old].resume()?;
    assert_eq!(it.hubs.leader().await, 1 - old);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(writes(&it.fleet.hub).await, settled);
    Ok(())
}

async fn wait_unready(server: &Server, cause: &str) {
    eventually(&format!("/readyz to name {cause}"), async || {
        let answer = server.page("/readyz").await;
        ensure!(answer.as_ref().is_err_and(|error| error.to_string().contains(cause)), "{answer:?}");
        server.page("/healthz").await
    })
    .await;
}

async fn a_hub_without_its_api_server_is_unready(it: &mut Replicated) -> Result<()> {
    it.fleet.hub.plane.apiserver.pause()?;
    for hub in &it.hubs.servers {
        wait_unready(hub, "the API server").await;
    }
    it.fleet.hub.plane.apiserver.resume()?;
    for hub in &mut it.hubs.servers {
        hub.wait_ready().await?;
    }
    Ok(())
}

async fn a_hub_drains(it: &mut Replicated) -> Result<()> {
    let old = it.hubs.leader().await;
    serve_from(it, old).await;
    it.hubs.servers[old].terminate()?;
    let leaving = &it.hubs.servers[old];
    wait_unready(leaving, "the process to exit").await;
    decide(&it.fleet.hub, "while-draining").await?;
    assert!(leads(&it.hubs.servers[1 - old]).await && !leads(leaving).await);
    it.fleet.hub.get(OLD_PLACEMENT, "berth-policies/while-draining").await?;
    assert_eq!(metric(leaving, "berth_hub_streams").await?, 1.0, "it still serves, although another has decided");

    let leaving = &mut it.hubs.servers[old];
    let exit = eventually("the hub to exit", async || leaving.check().err().ok_or(anyhow::anyhow!("it runs"))).await;
    assert!(exit.to_string().contains("stopped (exit status: 0)"), "{exit}");
    serve_from(it, 1 - old).await;
    Ok(())
}

async fn downtime_taints_nobody(it: &mut Replicated) -> Result<()> {
    let hub = &it.fleet.hub;
    let untainted = Witness::start::<ManagedCluster>(hub, |clusters| {
        ensure!(clusters[0]["spec"]["taints"].as_array().is_none_or(Vec::is_empty), "{}", clusters[0]);
        Ok(())
    });
    let (untainted, last, agent) = (untainted.await?, it.hubs.leader().await, it.agents[0].leader().await);
    it.hubs.servers[last].terminate()?;
    it.links[0].set(Flow::Cut);
    sleep(Duration::from_secs(11)).await;

    // The hub comes back first, and finds that the cluster has been away for longer than it allows.
    it.hubs.servers[last].set_flags(&["--grace=1s", "--taint-after=10s"]);
    it.hubs.servers[last].restart().await?;
    wait_condition(hub, "ManagedCluster", "cluster-1", AVAILABLE, "Unknown").await;
    it.links[0].set(Flow::Open);
    // The other agent dials at once, where this one may be in a long pause.
    it.agents[0].servers[agent].terminate()?;
    wait_condition(hub, "ManagedCluster", "cluster-1", AVAILABLE, "True").await;
    untainted.verdict().map(drop)
}
