//! No one replica is needed, and two never act as the leader.

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_crds::ocm::ManagedCluster;
use berth_sandbox::Server;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::harness::policy::*;
use crate::harness::proxy::Flow;
use crate::harness::replicas::{AVAILABLE, Replicated, leads, metric};
use crate::harness::witness::{Witness, within_budget};
use crate::harness::*;

const VERSION: &str = "cluster.open-cluster-management.io/v1beta1";
/// Reading a Placement in this version takes the conversion webhook.
const OLD_PLACEMENT: &str = "cluster.open-cluster-management.io/v1alpha1/Placement";
const APPS: [&str; 3] = ["web", "cart", "search"];

/// Two hubs and two agents, with the Placement `first`.
pub async fn start() -> Result<Replicated> {
    let replicated = Replicated::start(1, 2, &["--log-format=json", "--drain=8s"]).await?;
    replicated.fleet.hub.apply(include_str!("../examples/infra-nodes/binding.yaml")).await?;
    decide(&replicated.fleet.hub, "first").await?;
    Ok(replicated)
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
async fn serve_from(replicated: &Replicated, replica: usize) {
    let hub = &replicated.hubs.servers[replica];
    replicated.hubs.answer_from(&[replica]);
    replicated.links[0].route([hub.port.address()]);
    eventually_eq("its streams", 1.0, async || metric(hub, "berth_hub_streams").await).await;
    eventually("a conversion", async || replicated.fleet.hub.get(OLD_PLACEMENT, "berth-policies/first").await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn both_hubs_serve() -> Result<()> {
    let replicated = &start().await?;
    for (replica, hub) in replicated.hubs.servers.iter().enumerate() {
        let calls = async || metric(hub, "berth_webhook_duration_seconds_count").await.unwrap_or_default();
        let before = calls().await;
        serve_from(replicated, replica).await;
        assert!(calls().await > before, "replica {replica} answered no webhook");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn overlapping_agents_keep_the_budget() -> Result<()> {
    let replicated = &mut start().await?;
    let (hub, cluster, agents) = (&replicated.fleet.hub, &replicated.fleet.clusters[0], &mut replicated.agents[0]);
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

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_leader_is_replaced() -> Result<()> {
    let replicated = &mut start().await?;
    let old = replicated.hubs.leader().await;
    serve_from(replicated, 1 - old).await;
    replicated.hubs.servers[old].kill();
    decide(&replicated.fleet.hub, "after-kill").await?;
    replicated.hubs.servers[old].restart().await?;
    assert_eq!(replicated.hubs.leader().await, 1 - old);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_leader_writes_nothing() -> Result<()> {
    let replicated = &mut start().await?;
    replicated.hubs.insert_api_proxies().await?;
    let old = replicated.hubs.leader().await;
    serve_from(replicated, 1 - old).await;
    replicated.hubs.servers[old].pause()?;
    // The event for this Placement waits in the old leader's sockets.
    decide(&replicated.fleet.hub, "while-paused").await?;
    replicated.hubs.api_proxies[old].take_writes();
    replicated.hubs.servers[old].resume()?;
    assert_eq!(replicated.hubs.leader().await, 1 - old);
    // It serves an agent only once its caches are current again.
    serve_from(replicated, old).await;
    let mut writes = replicated.hubs.api_proxies[old].take_writes();
    assert!(writes.iter().any(|path| path.contains("/leases/")), "the proxy sees no heartbeat: {writes:?}");
    writes.retain(|path| ["placement", "managedcluster"].iter().any(|resource| path.contains(resource)));
    assert_eq!(writes, [""; 0]);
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

#[tokio::test(flavor = "multi_thread")]
async fn a_hub_without_its_api_server_is_unready() -> Result<()> {
    let replicated = &mut start().await?;
    replicated.fleet.hub.plane.apiserver.pause()?;
    for hub in &replicated.hubs.servers {
        wait_unready(hub, "the API server").await;
    }
    replicated.fleet.hub.plane.apiserver.resume()?;
    for hub in &mut replicated.hubs.servers {
        hub.wait_ready().await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hub_drains() -> Result<()> {
    let replicated = &mut start().await?;
    let old = replicated.hubs.leader().await;
    serve_from(replicated, old).await;
    replicated.hubs.servers[old].terminate()?;
    let leaving = &replicated.hubs.servers[old];
    wait_unready(leaving, "the process to exit").await;
    decide(&replicated.fleet.hub, "while-draining").await?;
    assert!(leads(&replicated.hubs.servers[1 - old]).await && !leads(leaving).await);
    replicated.fleet.hub.get(OLD_PLACEMENT, "berth-policies/while-draining").await?;
    assert_eq!(metric(leaving, "berth_hub_streams").await?, 1.0, "it still serves, although another has decided");

    let leaving = &mut replicated.hubs.servers[old];
    let exit = eventually("the hub to exit", async || leaving.check().err().ok_or(anyhow::anyhow!("it runs"))).await;
    assert!(exit.to_string().contains("stopped (exit status: 0)"), "{exit}");
    serve_from(replicated, 1 - old).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn downtime_taints_nobody() -> Result<()> {
    let replicated = &mut start().await?;
    let hub = &replicated.fleet.hub;
    let untainted = Witness::start::<ManagedCluster>(hub, |clusters| {
        ensure!(clusters[0]["spec"]["taints"].as_array().is_none_or(Vec::is_empty), "{}", clusters[0]);
        Ok(())
    });
    let (untainted, last, agent) =
        (untainted.await?, replicated.hubs.leader().await, replicated.agents[0].leader().await);
    replicated.hubs.servers.iter_mut().for_each(|server| server.kill());
    replicated.links[0].set(Flow::Cut);
    eventually("the hubs to have been down for longer than --taint-after", async || {
        for lease in hub.list("Lease", "berth-system").await? {
            let renewed: jiff::Timestamp = serde_json::from_value(lease["spec"]["renewTime"].clone())?;
            ensure!(renewed + Duration::from_secs(11) < jiff::Timestamp::now(), "{lease}");
        }
        Ok(())
    })
    .await;

    // The hub comes back first, and finds that the cluster has been away for longer than it allows.
    replicated.hubs.servers[last].set_flags(&["--grace=1s", "--taint-after=10s"]);
    replicated.hubs.servers[last].restart().await?;
    wait_condition(hub, "ManagedCluster", "cluster-1", AVAILABLE, "Unknown").await;
    replicated.links[0].set(Flow::Open);
    // The other agent dials at once, where this one may be in a long pause.
    replicated.agents[0].servers[agent].terminate()?;
    wait_condition(hub, "ManagedCluster", "cluster-1", AVAILABLE, "True").await;
    untainted.verdict().map(drop)
}
