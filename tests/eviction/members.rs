//! Three members of etcd. They have no budget, so only the agent protects their quorum.

use anyhow::Context;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, ListParams, WatchEvent, WatchParams};

use super::*;

const EAGER: &str = "eviction: {maxUnavailable: 3, allow: [StatefulSet, LocalData]}";

fn etcd(namespace: &str) -> Value {
    let mut set = deployment(namespace, "etcd", 3, json!({}));
    (set["kind"], set["spec"]["podManagementPolicy"]) = (json!("StatefulSet"), json!("Parallel"));
    set
}

#[tokio::test]
async fn move_one_at_a_time() -> Result<()> {
    let fleet = with_infra_nodes().await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    let mut serving = uids(&populate(cluster, "quorum", &[etcd("quorum")], 3).await?);
    let api = Api::<Pod>::namespaced(cluster.client(), "quorum");
    let version = api.list(&ListParams::default()).await?.metadata.resource_version.context("no version")?;
    let mut changes = api.watch(&WatchParams::default(), &version).await?.boxed();
    evict_from(hub, "quorum", EAGER).await?;

    let mut arrived = BTreeSet::new();
    while arrived.len() < 3 {
        let change = changes.try_next().await?.with_context(|| format!("only {arrived:?} have arrived"))?;
        let (WatchEvent::Added(pod) | WatchEvent::Modified(pod) | WatchEvent::Deleted(pod)) = change else { continue };
        let (pod, uid) = (json!(pod), json!(pod.metadata.uid).to_string());
        if is_serving(&pod) {
            arrived.extend((pod["spec"]["nodeName"] != WORKER).then(|| pod["metadata"]["name"].to_string()));
            serving.insert(uid);
        } else {
            serving.remove(&uid);
        }
        assert!(serving.len() >= 2, "the quorum is lost with {pod:#}");
    }
    wait_findings(hub, "quorum", &[]).await;
    wait_events(cluster, "StatefulSet", "quorum/etcd", &[["MoveStarted"; 3], ["Moved"; 3]].concat()).await;
    Ok(())
}

#[tokio::test]
async fn stay_with_their_local_volumes() -> Result<()> {
    let fleet = with_infra_nodes().await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    let mut set = etcd("local");
    set["spec"]["volumeClaimTemplates"] = json!([claim(&json!({"name": "data"}), "ReadWriteOnce")]);
    let volumes = (0..3).map(|index| local_volume("local", &format!("data-etcd-{index}"), "ReadWriteOnce"));
    let before = uids(&populate(cluster, "local", &volumes.chain([set]).collect::<Vec<_>>(), 3).await?);
    evict_from(hub, "local", EAGER).await?;
    wait_findings(hub, "local", &["Misplaced Unsatisfiable etcd"]).await;

    // Steered, a member that restarts would have no node.
    cluster.delete("Pod", "local/etcd-1").await?;
    let after = ready_pods(cluster, "local", 3).await;
    assert!(after.iter().all(|pod| pod["spec"]["nodeName"] == WORKER && !is_steered(pod)));
    wait_events(cluster, "StatefulSet", "local/etcd", &["MoveRefused"]).await;
    assert_eq!(evicted(cluster, "local", &before).await?, 1);
    Ok(())
}
