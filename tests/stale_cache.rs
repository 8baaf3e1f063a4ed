//! Each watch of a hub and of an agent fails in turn, and the etcd of each is restored from an older snapshot.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use berth_sandbox::Server;
use serde_json::json;

use crate::harness::api_proxy::{ApiProxy, Watch};
use crate::harness::replicas::{metric, sum};
use crate::harness::{policy::*, *};

const POLICY: &str = "berth-policies/infra";
const LABELS: &str = "berth-policies/team";
const LABEL_POLICY: &str =
    "{apiVersion: berth.dev/v1alpha1, kind: LabelPropagation, metadata: {name: team, namespace: berth-policies},
    spec: {placementRef: {name: all}, mode: Enforce, rules: [{from: Namespace, to: Pod, keys: [team]}]}}";
/// A watch that only waits for a CRD to appear feeds no cache.
const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";

/// One cluster that complies with a policy in the mode Evict. Its pods run on the infra node `node-2`.
async fn compliant_fleet() -> Result<Fleet> {
    let flags = ["--stale-after=1s"];
    let fleet = Fleet::with(1).nodes(2).hub_flags(&flags).agent_flags(&flags).start().await;
    let cluster = &fleet.clusters[0];
    make_infra(cluster, "node-2").await?;
    cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: blue}}}").await?;
    cluster.apply_object(&deployment("shop", "web", 2, json!({}))).await?;
    ready_pods(cluster, "shop", 2).await;
    place_on_infra(&fleet.hub, "infra", "{mode: Evict, targets: [{namespaces: {names: [shop]}}]}").await?;
    fleet.hub.apply(LABEL_POLICY).await?;
    wait_compliant(&fleet.hub).await;
    Ok(fleet)
}

async fn wait_compliant(hub: &Objects) {
    wait_condition(hub, "NodePlacement", POLICY, "Compliant", "True").await;
    wait_condition(hub, "LabelPropagation", LABELS, "Compliant", "True").await;
}

async fn wait_stale(server: &Server, resource: &str, is_stale: bool) {
    let series = format!("berth_cache_stale{{resource=\"{resource}\"}}");
    eventually_eq(&series, is_stale, async || Ok(metric(server, &series).await? > 0.0)).await;
}

/// The resources that the server watches, once it has a watch of each of these and no two watches overlap.
async fn watched_resources(proxy: &ApiProxy, expected: &[&str]) -> BTreeSet<String> {
    eventually("watches that do not overlap", async || {
        let watches = proxy.open_watches();
        let is_covered = |watch: &&Watch| watches.iter().filter(|other| other.covers(watch)).count() > 1;
        let overlapping = Vec::from_iter(watches.iter().filter(is_covered));
        ensure!(overlapping.is_empty(), "{overlapping:#?}");
        let resources =
            BTreeSet::from_iter(watches.into_iter().map(|watch| watch.resource).filter(|name| name != CRDS));
        ensure!(expected.iter().all(|resource| resources.contains(*resource)), "{resources:?}");
        Ok(resources)
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hub_whose_watch_fails_is_unready_and_confirms_nothing() -> Result<()> {
    let mut fleet = compliant_fleet().await?;
    let proxy = ApiProxy::insert(&mut fleet.hub.server).await?;
    fleet.hub.server.restart().await?;
    let (hub, agent) = (&fleet.hub, &fleet.clusters[0].agent);
    let scores = "addonplacementscores.cluster.open-cluster-management.io";
    for resource in watched_resources(&proxy, &["nodeplacements.berth.dev", "secrets", scores]).await {
        println!("the watches of {resource} fail");
        wait_compliant(hub).await;
        proxy.fail_watches(Some(&resource));
        wait_stale(&hub.server, &resource, true).await;
        assert!(hub.server.page("/readyz").await.unwrap_err().to_string().contains(&resource));
        if resource.starts_with("leases.") {
            eventually("the replica to miss its heartbeats", async || {
                let waits = hub.server.page("/readyz").await.err().map(|error| error.to_string());
                ensure!(waits.as_ref().is_some_and(|waits| waits.contains("heartbeats")), "{waits:?}");
                Ok(())
            })
            .await;
        }
        hub.server.page("/readyz?exclude=stale-cache").await?;
        // Only the scheduler reads scores, so agents are still served.
        if resource != scores {
            eventually_eq("the agent's streams", 0.0, async || metric(agent, "berth_agent_connected").await).await;
            wait_condition(hub, "NodePlacement", POLICY, "Compliant", "Unknown").await;
        }
        proxy.fail_watches(None);
        wait_stale(&hub.server, &resource, false).await;
        eventually_eq("the agent's streams", 1.0, async || metric(agent, "berth_agent_connected").await).await;
    }
    wait_compliant(hub).await;

    // The API server's own count agrees, for a kind that the index and the scheduler both read.
    let watches_of = async |resource: &str| {
        let page = kubectl(hub, &["get", "--raw", "/metrics"]).await.success();
        let is_watch = |line: &str| line.starts_with("apiserver_longrunning_requests{") && line.contains("WATCH");
        Ok(sum(&page, |line| is_watch(line) && line.contains(&format!("resource=\"{resource}\""))))
    };
    for resource in ["managedclusters", "placements", "placementdecisions"] {
        eventually_eq(&format!("the watches of {resource}"), Some(1.0), async || watches_of(resource).await).await;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_whose_watch_fails_reports_no_compliance() -> Result<()> {
    let mut fleet = compliant_fleet().await?;
    let proxy = ApiProxy::insert(&mut fleet.clusters[0].agent).await?;
    fleet.clusters[0].agent.restart().await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    for resource in watched_resources(&proxy, &["pods", "nodes", "assignments.berth.dev", "replicasets.apps"]).await {
        println!("the watches of {resource} fail");
        wait_compliant(hub).await;
        proxy.fail_watches(Some(&resource));
        wait_stale(&cluster.agent, &resource, true).await;
        assert!(cluster.agent.page("/readyz").await.unwrap_err().to_string().contains(&resource));
        cluster.agent.page("/readyz?exclude=stale-cache").await?;
        // Claims only go into the ManagedCluster's status.
        if !resource.starts_with("clusterclaims.") {
            eventually("a policy not to be compliant", async || {
                let policies = [hub.get("NodePlacement", POLICY).await?, hub.get("LabelPropagation", LABELS).await?];
                ensure!(policies.iter().any(|policy| condition(policy, "Compliant")["status"] != "True"), "{resource}");
                Ok(())
            })
            .await;
        }
        proxy.fail_watches(None);
        wait_stale(&cluster.agent, &resource, false).await;
    }

    wait_compliant(hub).await;
    let before = uids(&ready_pods(cluster, "shop", 2).await);
    proxy.fail_watches(Some("pods"));
    wait_stale(&cluster.agent, "pods", true).await;
    make_infra(cluster, "node-1").await?;
    cluster.patch("Node", "node-2", json!({"metadata": {"labels": {INFRA_ROLE: null}}})).await?;
    // The labeller and the link go on, so this shows that the agent has had time to act on the nodes.
    hub.patch("NodePlacement", POLICY, json!({"spec": {"priority": 1}})).await?;
    eventually("the new generation to arrive", async || {
        let assignment = cluster.get("Assignment", "berth-policies.all").await?;
        ensure!(assignment["spec"]["policies"].as_array().unwrap().iter().any(|policy| policy["generation"] == 2));
        Ok(())
    })
    .await;
    assert_eq!(uids(&cluster.list("Pod", "shop").await?), before, "pods were evicted on a stale cache");
    proxy.fail_watches(None);
    eventually("the pods to move", async || {
        let pods = ready_pods(cluster, "shop", 2).await;
        ensure!(pods.iter().all(|pod| pod["spec"]["nodeName"] == "node-1"));
        Ok(())
    })
    .await;
    Ok(())
}

/// Raises etcd's revision, as other writers do, so that a restore takes it far back.
async fn keep_busy(cluster: &Objects) -> Result<()> {
    for number in 0..200 {
        let metadata = json!({"name": "busy", "namespace": "default"});
        let data = json!({"number": number.to_string()});
        cluster
            .apply_object(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
            .await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_policy_that_a_restore_of_the_hubs_etcd_has_undone_is_withdrawn() -> Result<()> {
    let mut fleet = Fleet::with(1).agent_flags(&["--settle=1s"]).start().await;
    let wait_held = async |fleet: &Fleet, expected: &[&str]| {
        eventually_eq("the policies in the cluster", json!(expected), async || {
            let assignment = fleet.clusters[0].get("Assignment", "berth-policies.all").await?;
            let policies = assignment["spec"]["policies"].as_array().into_iter().flatten();
            Ok(json!(BTreeSet::from_iter(policies.filter_map(|policy| policy["name"].as_str()))))
        })
        .await;
    };
    place_on_infra(&fleet.hub, "infra", "{mode: Audit, targets: [{namespaces: {names: [other]}}]}").await?;
    wait_held(&fleet, &["infra"]).await;
    fleet.hub.plane.snapshot_etcd()?;
    place_on_infra(&fleet.hub, "mistake", "{mode: Evict, targets: [{namespaces: {names: [shop]}}]}").await?;
    wait_held(&fleet, &["infra", "mistake"]).await;
    keep_busy(&fleet.hub).await?;

    fleet.hub.plane.restore_etcd().await?;

    wait_held(&fleet, &["infra"]).await;
    fleet.hub.patch("NodePlacement", POLICY, json!({"spec": {"priority": 1}})).await?;
    wait_condition(&fleet.hub, "NodePlacement", POLICY, "Compliant", "True").await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_that_a_restore_of_the_clusters_etcd_has_brought_back_is_reported() -> Result<()> {
    let mut fleet = Fleet::with(1).nodes(1).start().await;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let cluster = &mut clusters[0];
    cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").await?;
    eventually("a pod", async || bare_pod(cluster, "shop", "stray").await).await;
    ready_pods(cluster, "shop", 1).await;
    cluster.plane.snapshot_etcd()?;
    cluster.delete("Pod", "shop/stray").await?;
    place_on_infra(hub, "infra", "{mode: Audit, targets: [{namespaces: {names: [shop]}}]}").await?;
    wait_condition(hub, "NodePlacement", POLICY, "Compliant", "True").await;
    keep_busy(cluster).await?;

    cluster.plane.restore_etcd().await?;

    wait_condition(hub, "NodePlacement", POLICY, "Compliant", "False").await;
    // Each watch comes back after its own backoff, so the pod may be reported first.
    let assignment = async || cluster.get("Assignment", "berth-policies.all").await;
    eventually("the lost Assignment to be written again", assignment).await;
    Ok(())
}
