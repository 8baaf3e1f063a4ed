//! A managed cluster's etcd runs out of space, or the hub's.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::replicas::{AVAILABLE, Replicated, leads, metric};
use crate::harness::{policy::*, *};

async fn call_etcd(cluster: &ControlPlane, method: &str, body: Value) -> Result<Value> {
    let url = cluster.etcd.flags().value("--listen-client-urls").context("etcd has no URL")?;
    let (mut stream, body) = (TcpStream::connect(url.trim_start_matches("http://")).await?, body.to_string());
    let request = format!("POST /v3/maintenance/{method} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    Ok(serde_json::from_str(reply.split_once("\r\n\r\n").context("the reply is not HTTP")?.1)?)
}

async fn set_space_alarm(cluster: &ControlPlane, action: &str) -> Result<()> {
    let member = call_etcd(cluster, "status", json!({})).await?["header"]["member_id"].take();
    call_etcd(cluster, "alarm", json!({"action": action, "memberID": member, "alarm": "NOSPACE"})).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_etcd_is_reported_as_that_and_no_agent_leads() -> Result<()> {
    let mut it = Replicated::start(1, 0, &[]).await?;
    let (hub, cluster, agents) = (&it.fleet.hub, &it.fleet.clusters[0], &mut it.agents[0]);
    place_on_infra(hub, "infra", "{mode: Evict, targets: [{namespaces: {names: [shop]}}]}").await?;
    wait_condition(hub, "NodePlacement", "berth-policies/infra", "Compliant", "True").await;

    set_space_alarm(cluster, "ACTIVATE").await?;
    let failing = wait_condition(hub, "ManagedCluster", "cluster-1", AVAILABLE, "False").await;
    let message = condition(&failing, AVAILABLE)["message"].as_str().unwrap_or_default();
    ensure!(message.contains("refuses the agent's writes") && message.contains("space exceeded"), "{message}");
    assert!(!leads(&agents.servers[0]).await && !leads(&agents.servers[1]).await);
    wait_condition(hub, "NodePlacement", "berth-policies/infra", "Compliant", "Unknown").await;

    // The other replica takes over the telling, and is no second agent.
    let teller = usize::from(metric(&agents.servers[0], "berth_agent_connected").await? == 0.0);
    agents.servers[teller].restart().await?;
    let connected = async || metric(&agents.servers[1 - teller], "berth_agent_connected").await;
    eventually_eq("the other replica's stream", 1.0, connected).await;
    let status = berth(hub, &["status"]).await.stdout;
    assert!(status.contains("1 Unavailable") && status.contains("space exceeded"), "{status}");
    assert!(!status.contains("SecondAgent") && !status.contains("route to the hub"), "{status}");

    set_space_alarm(cluster, "DEACTIVATE").await?;
    wait_condition(hub, "ManagedCluster", "cluster-1", AVAILABLE, "True").await;
    wait_condition(hub, "NodePlacement", "berth-policies/infra", "Compliant", "True").await;
    agents.leader().await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_an_agent_without_a_lease_nor_a_hub_reads_as_healthy_on_a_full_etcd() -> Result<()> {
    let fleet = Fleet::with(1).start().await;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    let wait_status = async |code, words: &str| {
        eventually(words, async || {
            let status = berth(hub, &["status"]).await;
            ensure!(status.code == Some(code) && status.stdout.contains(words), "{status:#?}");
            Ok(())
        })
        .await;
    };
    set_space_alarm(cluster, "ACTIVATE").await?;
    place_on_infra(hub, "infra", "{mode: Audit, targets: [{namespaces: {names: [shop]}}]}").await?;
    wait_status(1, "WriteRefused, for cluster-1: ").await;
    set_space_alarm(cluster, "DEACTIVATE").await?;
    wait_status(0, "Nothing needs attention").await;

    set_space_alarm(hub, "ACTIVATE").await?;
    wait_status(1, "HubSilent, for every cluster: ").await;
    set_space_alarm(hub, "DEACTIVATE").await?;
    wait_status(0, "Nothing needs attention").await;
    Ok(())
}
