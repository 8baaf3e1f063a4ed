//! A real agent of the first release, under a policy that gains a field which it does not know.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_sandbox::Server;
use serde_json::{Value, json};

use super::{HIGH, LOW, wait_shortfall, wait_too_old};
use crate::harness::{policy::*, *};

/// Only the spec that has `scratchVolumes` gives pods this toleration.
const NEW_TOLERATION: &str = "example.com/new";

#[tokio::test(flavor = "multi_thread")]
async fn a_released_agent_keeps_steering_and_evicts_nothing_after_a_policy_gains_scratch_volumes() -> Result<()> {
    let Some(release) = Release::find() else { return Ok(()) };
    let mut fleet = Fleet::with(0).nodes(3).start().await;
    fleet.add_cluster("cluster-1", Role::Managed).await?;
    let sandbox = &mut *fleet;
    let (hub, cluster) = (&sandbox.hub, &mut sandbox.clusters[0]);
    cluster.agent = Server::agent(&release.berth, &cluster.plane)?;
    cluster.join(hub, &[]).await?;

    // `high` governs the pods of shop, and `low` those of blog. Both have put them on node-2.
    make_infra(cluster, "node-2").await?;
    for namespace in ["shop", "blog"] {
        cluster.apply(&format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {namespace}}}}}")).await?;
        cluster.apply_object(&deployment(namespace, namespace, 2, json!({}))).await?;
    }
    place_on_infra(hub, "high", "{mode: Evict, priority: 10, targets: [{namespaces: {names: [shop]}}]}").await?;
    place_on_infra(hub, "low", "{mode: Evict, targets: [{namespaces: {names: [shop, blog]}}]}").await?;
    let before = uids(&wait_all_on(hub, cluster, "node-2").await);

    let tolerations = [INFRA_ROLE, NEW_TOLERATION].map(|key| json!({"key": key, "operator": "Exists"}));
    let new_spec = json!({"spec": {"eviction": {"scratchVolumes": ["tmp"]}, "tolerations": tolerations}});
    hub.patch("NodePlacement", HIGH, new_spec.clone()).await?;
    wait_too_old(hub, "cluster-1", "ScratchVolumes").await?;

    // Now every pod is on a wrong node, and has a node to go to.
    make_infra(cluster, "node-3").await?;
    cluster.patch("Node", "node-2", json!({"metadata": {"labels": {INFRA_ROLE: null}}})).await?;
    eventually_eq("why the misplaced pods stay", vec![json!("HubUnconfirmed"); 4], async || {
        let report = hub.get("ClusterReport", "cluster-1").await?;
        let policies = report["policies"].as_array().into_iter().flatten();
        let findings = policies.flat_map(|policy| policy["findings"].as_array().into_iter().flatten());
        let misplaced = findings.filter(|finding| finding["type"] == "Misplaced");
        Ok(misplaced.map(|finding| finding["reason"].clone()).collect::<Vec<_>>())
    })
    .await;
    wait_shortfall(hub, LOW, "cluster-1", "EvictionsSuspended").await;
    consistently("no pod is evicted", Duration::from_secs(5), async || {
        let pods = cluster.list("Pod", "").await?;
        ensure!(uids(pods.iter().filter(|pod| is_serving(pod))) == before, "{pods:#?}");
        Ok(())
    })
    .await;
    assert!(!steers_by_new_spec(cluster).await?);

    // Without the field the same agent moves the same pods, so nothing else held it back.
    hub.patch("NodePlacement", HIGH, json!({"spec": {"eviction": null, "tolerations": [tolerations[0]]}})).await?;
    wait_all_on(hub, cluster, "node-3").await;

    // An upgrade of the agent is all that it takes to get the spec.
    hub.patch("NodePlacement", HIGH, new_spec).await?;
    wait_too_old(hub, "cluster-1", "ScratchVolumes").await?;
    cluster.agent = Server::agent(Path::new(BERTH), &cluster.plane)?;
    cluster.agent.restart().await?;
    wait_condition(hub, "NodePlacement", HIGH, "Compliant", "True").await;
    assert!(steers_by_new_spec(cluster).await?);
    Ok(())
}

/// Waits until all four pods run on `node` and both policies are compliant.
async fn wait_all_on(hub: &Objects, cluster: &Objects, node: &str) -> Vec<Value> {
    let pods = eventually(&format!("four Ready pods on {node}"), async || {
        let pods = cluster.list("Pod", "").await?;
        let arrived = pods.iter().filter(|pod| is_serving(pod) && pod["spec"]["nodeName"] == node).count();
        ensure!(pods.len() == 4 && arrived == 4, "{arrived} of {} are there", pods.len());
        Ok(pods)
    })
    .await;
    for policy in [HIGH, LOW] {
        wait_condition(hub, "NodePlacement", policy, "Compliant", "True").await;
    }
    pods
}

/// Creates a pod in shop, checks that `high` steers it, and says whether that was by the spec with `scratchVolumes`.
async fn steers_by_new_spec(cluster: &Objects) -> Result<bool> {
    let pod = bare_pod(cluster, "shop", "probe").await?;
    cluster.delete("Pod", "shop/probe").await?;
    wait_gone(cluster, "Pod", "shop/probe").await;
    ensure!(is_steered(&pod) && pod["metadata"]["annotations"]["berth.dev/placed-by"] == HIGH, "{pod:#}");
    let mut tolerations = pod["spec"]["tolerations"].as_array().into_iter().flatten();
    Ok(tolerations.any(|toleration| toleration["key"] == NEW_TOLERATION))
}
