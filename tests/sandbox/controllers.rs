//! A managed cluster of the sandbox taints nodes, evicts by taints, counts quotas and lets pods take time to end.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_sandbox::TERMINATION_ANNOTATION;
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn a_node_stays_ready_without_heartbeats() -> Result<()> {
    let cluster = Standalone::start(Role::Managed, 1).await;
    wait_condition(&cluster, "Node", "node-1", "Ready", "True").await;
    wait_taints(&cluster, &[]).await;
    let version = cluster.get("Node", "node-1").await?["metadata"]["resourceVersion"].clone();
    // By default, the node lifecycle controller gives up on a silent node after 50 s.
    consistently("nothing writes the idle node", Duration::from_secs(60), async || {
        let node = cluster.get("Node", "node-1").await?;
        ensure!(node["metadata"]["resourceVersion"] == version, "{node:#}");
        Ok(())
    })
    .await;
    Ok(())
}

fn pod(namespace: &str, name: &str, node: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"nodeName": node, "containers": [{"name": "main", "image": "none"}]},
    })
}

/// Waits until `node-1` has just these taints, as `key:effect` without the prefix `node.kubernetes.io/`.
async fn wait_taints(cluster: &Objects, expected: &[&str]) {
    eventually_eq("the taints of node-1", expected, async || {
        let node = cluster.get("Node", "node-1").await?;
        let mut taints = Vec::new();
        for taint in node["spec"]["taints"].as_array().into_iter().flatten() {
            let key = taint["key"].as_str().unwrap().trim_start_matches("node.kubernetes.io/");
            taints.push(format!("{key}:{}", taint["effect"].as_str().unwrap()));
        }
        taints.sort();
        Ok(taints)
    })
    .await;
}

#[tokio::test]
async fn a_cordon_and_a_ready_condition_become_taints() -> Result<()> {
    let cluster = &Standalone::start(Role::Managed, 2).await;
    wait_condition(cluster, "Node", "node-1", "Ready", "True").await;
    cluster.patch("Node", "node-1", json!({"spec": {"unschedulable": true}})).await?;
    wait_taints(cluster, &["unschedulable:NoSchedule"]).await;
    cluster.patch("Node", "node-1", json!({"spec": {"unschedulable": false}})).await?;
    wait_taints(cluster, &[]).await;

    let cases: [(&str, &[&str]); 3] = [
        ("False", &["not-ready:NoExecute", "not-ready:NoSchedule"]),
        ("Unknown", &["unreachable:NoExecute", "unreachable:NoSchedule"]),
        ("True", &[]),
    ];
    for (ready, taints) in cases {
        cluster.patch_status("Node", "node-1", json!({"conditions": [{"type": "Ready", "status": ready}]})).await?;
        wait_taints(cluster, taints).await;
    }
    Ok(())
}

#[tokio::test]
async fn a_no_execute_taint_evicts() -> Result<()> {
    let cluster = &Standalone::start(Role::Managed, 2).await;
    wait_condition(cluster, "Node", "node-1", "Ready", "True").await;
    wait_taints(cluster, &[]).await;
    let mut tolerant = pod("default", "tolerant", "node-1");
    tolerant["spec"]["tolerations"] = json!([{"key": "dedicated", "operator": "Exists"}]);
    cluster.apply_object(&tolerant).await?;
    cluster.apply_object(&pod("default", "intolerant", "node-1")).await?;

    let taint = json!({"key": "dedicated", "effect": "NoExecute"});
    cluster.patch("Node", "node-1", json!({"spec": {"taints": [taint]}})).await?;

    wait_gone(cluster, "Pod", "intolerant").await;
    assert!(cluster.get("Pod", "tolerant").await?["metadata"]["deletionTimestamp"].is_null());
    Ok(())
}

#[tokio::test]
async fn a_full_quota_refuses_a_pod() -> Result<()> {
    let cluster = &Standalone::start(Role::Managed, 2).await;
    let objects = "
{apiVersion: v1, kind: Namespace, metadata: {name: limited}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: one, namespace: limited}, spec: {hard: {pods: '1'}}}
";
    cluster.apply(objects).await?;
    let used = async || Ok(cluster.get("ResourceQuota", "limited/one").await?["status"]["used"]["pods"].clone());
    eventually_eq("the pods that the new quota counts", "0", used).await;
    cluster.apply_object(&pod("limited", "first", "node-2")).await?;
    let refusal = cluster.create(&pod("limited", "second", "node-2")).await.unwrap_err();
    assert!(refusal.to_string().contains("exceeded quota: one"), "{refusal}");

    // Admission only ever raises the count. It takes the controller to lower it.
    cluster.delete("Pod", "limited/first").await?;
    eventually_eq("the pods that the quota counts after a deletion", "0", used).await;
    Ok(())
}

#[tokio::test]
async fn an_ephemeral_volume_gets_its_claim() -> Result<()> {
    let cluster = &Standalone::start(Role::Managed, 2).await;
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let mut owner = pod("default", "cache", "node-2");
    owner["spec"]["volumes"] = json!([{"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}]);
    let owner = cluster.apply_object(&owner).await?;

    let claim = eventually("the claim", async || cluster.get("PersistentVolumeClaim", "cache-data").await).await;
    assert_eq!(claim["metadata"]["ownerReferences"][0]["uid"], owner["metadata"]["uid"]);
    Ok(())
}

#[tokio::test]
async fn an_annotated_pod_takes_time_to_end() -> Result<()> {
    let cluster = &Standalone::start(Role::Managed, 2).await;
    let mut slow = pod("default", "slow", "node-2");
    slow["metadata"]["annotations"] = json!({TERMINATION_ANNOTATION: "4"});
    cluster.apply_object(&slow).await?;
    wait_condition(cluster, "Pod", "slow", "Ready", "True").await;

    let deleted_at = Instant::now();
    cluster.delete("Pod", "slow").await?;
    wait_gone(cluster, "Pod", "slow").await;
    assert!(deleted_at.elapsed() >= Duration::from_secs(4), "it went after {:?}", deleted_at.elapsed());
    Ok(())
}
