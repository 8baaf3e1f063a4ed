//! The leader learns what another replica's agents have said, while that replica's writes of ClusterReports wait.

use anyhow::{Result, ensure};
use berth_sandbox::condition;

use super::*;
use crate::harness::{api_proxy::ApiProxy, policy::place_on_infra, replicas::Replicated};

const POLICY: &str = "berth-policies/infra";

/// Two replicas, and the index of the one that does not lead.
async fn start() -> Result<(Replicated, usize)> {
    let mut it = Replicated::start(0, 0, &["--grace=2s"]).await?;
    it.hubs.insert_api_proxies().await?;
    let follower = 1 - it.hubs.leader().await;
    Ok((it, follower))
}

async fn join(it: &Replicated, name: &str, replica: usize) -> Agent {
    let mut agent = Agent::invited(&it.fleet, &["--cluster", name]).await;
    agent.use_gateway(it.hubs.servers[replica].port.to_string());
    agent.enrol(name).await;
    agent
}

fn hello(cluster: &str) -> v1::Hello {
    v1::Hello { cluster: cluster.into(), agent_id: cluster.into(), ..<_>::default() }
}

async fn some_lease_has(hub: &Objects, annotation: &str) -> Result<bool> {
    let leases = hub.list("Lease", "berth-system").await?;
    Ok(leases.iter().any(|lease| lease["metadata"]["annotations"][annotation].is_string()))
}

/// Waits for this generation of the policy, and reports that the cluster complies with it.
async fn confirm(stream: &mut Stream, generation: i64) {
    loop {
        let mut policies = stream.next().await.unwrap().entries.into_iter().flat_map(|entry| entry.policies);
        if let Some(v1::Policy { kind, name, uid, .. }) = policies.find(|policy| policy.generation == generation) {
            let (namespace, mode) = ("berth-policies".into(), "Enforce".into());
            let report =
                v1::PolicyReport { kind, namespace, name, uid, generation, mode, compliant: true, ..<_>::default() };
            return stream.report_policies(vec![report]).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_receipt_counts_in_the_policys_status_before_its_report_is_stored() -> Result<()> {
    // A replica makes eight writes at once, so the others queue up.
    const CLUSTERS: usize = 12;
    let (it, follower) = start().await?;
    let (hub, proxy): (&Objects, &ApiProxy) = (&it.fleet.hub, &it.hubs.api_proxies[follower]);
    let mut streams = Vec::new();
    for name in (0..CLUSTERS).map(|number| format!("cluster-{number}")) {
        streams.push(join(&it, &name, follower).await.greet(hello(&name)).await?);
    }
    place_on_infra(hub, "infra", "{mode: Enforce, targets: [{namespaces: {names: [shop]}}]}").await?;
    let compliant_with = async |generation: i64| {
        let status = hub.get("NodePlacement", POLICY).await?["status"].take();
        Ok(status["compliant"].as_u64().filter(|_| status["observedGeneration"] == generation).unwrap_or(0) as usize)
    };
    let stored_with = async |generation: i64| {
        let reports = hub.list("ClusterReport", "").await?;
        anyhow::Ok(reports.iter().filter(|report| report["policies"][0]["generation"] == generation).count())
    };
    futures::future::join_all(streams.iter_mut().map(|stream| confirm(stream, 1))).await;
    eventually_eq("the stored reports", CLUSTERS, async || stored_with(1).await).await;

    proxy.hold_writes(Some("clusterreports"));
    hub.patch("NodePlacement", POLICY, json!({"spec": {"priority": 1}})).await?;
    futures::future::join_all(streams.iter_mut().map(|stream| confirm(stream, 2))).await;
    eventually("a cluster to count by its receipt", async || {
        ensure!(compliant_with(2).await? > 0, "none does");
        Ok(())
    })
    .await;
    assert_eq!(stored_with(2).await?, 0);

    proxy.hold_writes(None);
    eventually_eq("the stored reports", CLUSTERS, async || stored_with(2).await).await;
    eventually_eq("a receipt to be left", false, async || some_lease_has(hub, "berth.dev/receipts").await).await;
    eventually_eq("the compliant clusters", CLUSTERS, async || compliant_with(2).await).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_that_has_arrived_at_another_replica_does_not_become_unknown() -> Result<()> {
    let (it, follower) = start().await?;
    let (hub, proxy) = (&it.fleet.hub, &it.hubs.api_proxies[follower]);
    let (mut moving, lost) = (join(&it, "moving", 1 - follower).await, join(&it, "lost", 1 - follower).await);
    let (earlier, last) = (moving.greet(hello("moving")).await?, lost.greet(hello("lost")).await?);
    for name in ["moving", "lost"] {
        wait_condition(hub, "ManagedCluster", name, AVAILABLE, "True").await;
    }

    eventually_eq("an arrival to be left", false, async || some_lease_has(hub, "berth.dev/arrivals").await).await;
    proxy.hold_writes(Some("clusterreports"));
    moving.use_gateway(it.hubs.servers[follower].port.to_string());
    let later = moving.greet(hello("moving")).await?;
    eventually_eq("an arrival", true, async || some_lease_has(hub, "berth.dev/arrivals").await).await;
    drop(earlier);
    let is_connected = async || Ok(hub.get("ClusterReport", "moving").await?["link"]["connected"].take());
    eventually_eq("the stored link", false, is_connected).await;
    drop(last);

    wait_condition(hub, "ManagedCluster", "lost", AVAILABLE, "Unknown").await;
    assert_eq!(condition(&hub.get("ManagedCluster", "moving").await?, AVAILABLE)["status"], "True");

    // The hub may have ended the stream whose write took so long. A real agent then connects again.
    proxy.hold_writes(None);
    drop(later);
    let _again = moving.greet(hello("moving")).await?;
    eventually_eq("the stored link", true, is_connected).await;
    eventually_eq("an arrival to be left", false, async || some_lease_has(hub, "berth.dev/arrivals").await).await;
    Ok(())
}
