//! A cluster gets a new hub and then a new name, and its work never stops.

use std::{convert::Infallible, time::Duration};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::PostParams};
use serde_json::json;

use super::{AVAILABLE, copy_to_nodes, node_label, on};
use crate::harness::{policy::*, *};

async fn apply_policies(hub: &Objects) -> Result<()> {
    place_on_infra(hub, "infra", "{mode: Enforce, targets: [{namespaces: {names: [shop]}}]}").await?;
    copy_to_nodes(hub, "region", true).await
}

/// Fails as soon as a pod is not steered, the node loses its label, or a hub reports a cluster that has joined as lost.
async fn keep_watch(cluster: &Objects, hubs: [&Objects; 2]) -> Result<Infallible> {
    let pods = Api::<Pod>::namespaced(cluster.client(), "shop");
    let pod = json!({"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "main", "image": "none"}]}});
    let (pod, node) = (serde_json::from_value(pod)?, cluster.get("Node", "node-1").await?);
    loop {
        let admitted = pods.create(&PostParams { dry_run: true, ..PostParams::default() }, &pod).await?;
        ensure!(is_steered(&json!(admitted)), "a pod was not steered");
        ensure!(
            cluster.get("Node", "node-1").await?["metadata"]["labels"] == node["metadata"]["labels"],
            "the node's labels changed"
        );
        for hub in hubs {
            for managed in hub.list("ManagedCluster", "").await? {
                let has_joined = condition(&managed, "ManagedClusterJoined")["status"] == "True";
                ensure!(
                    !has_joined || condition(&managed, AVAILABLE)["status"] == "True",
                    "an outage: {:#}",
                    managed["status"]
                );
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_moves_and_is_renamed_while_it_steers_and_keeps_its_labels() -> Result<()> {
    let mut fleet = Fleet::hub_only(&[]).await;
    fleet.add_guest("east", Role::Managed).await?;
    let new = fleet.start_hub("new").await?;
    let (old, east) = (&fleet.hub, &fleet.guests[0]);
    old.apply("{apiVersion: cluster.open-cluster-management.io/v1beta2, kind: ManagedClusterSet, metadata: {name: edge}, spec: {}}").await?;
    on(old, east, &["join", "--set=edge", "--label=region=eu"]).await.success();
    make_infra(east, "node-2").await?;
    east.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").await?;
    apply_policies(old).await?;
    eventually_eq("the node's label", "eu", async || node_label(east, "region").await).await;
    wait_condition(old, "NodePlacement", "berth-policies/infra", "Compliant", "True").await;
    let labels = old.get("ManagedCluster", "east").await?["metadata"]["labels"].take();

    let to = format!("--to-kubeconfig={}", new.kubeconfig.display());
    let steps = async {
        on(old, east, &["move", "east", &to]).await.error("the LabelPropagation berth-policies/region is missing");
        assert_eq!(new.find("ManagedCluster", "east").await?, None);
        apply_policies(&new).await?;
        for (kind, name) in [("NodePlacement", "berth-policies/infra"), ("LabelPropagation", "berth-policies/region")] {
            wait_condition(&new, kind, name, "Accepted", "True").await;
        }
        // The new hub declares the cluster, with a taint that its Placement does not tolerate.
        let spec = json!({"hubAcceptsClient": true, "taints": [{"key": "closed", "effect": "NoSelect"}]});
        let version = "cluster.open-cluster-management.io/v1";
        new.apply_object(
            &json!({"apiVersion": version, "kind": "ManagedCluster", "metadata": {"name": "east"}, "spec": spec}),
        )
        .await?;
        on(old, east, &["move", "east", &to]).await.error("would lose policies");
        new.patch("ManagedCluster", "east", json!({"spec": {"taints": null}})).await?;
        old.patch("ManagedCluster", "east", json!({"metadata": {"annotations": {"example.com/owner": "a"}}})).await?;
        on(old, east, &["move", "east", &to]).await.success();
        assert_eq!(new.get("ManagedCluster", "east").await?["metadata"]["annotations"]["example.com/owner"], "a");
        assert_eq!(old.find("ManagedCluster", "east").await?, None);
        assert_eq!(new.get("ManagedCluster", "east").await?["metadata"]["labels"], labels);
        new.get("ManagedClusterSet", "edge").await?;
        wait_condition(&new, "LabelPropagation", "berth-policies/region", "Compliant", "True").await;
        on(old, east, &["move", "east", &to]).await.success();

        on(&new, east, &["rename", "east", "paris"]).await.success();
        assert_eq!(new.find("ManagedCluster", "east").await?, None);
        assert_eq!(new.get("ManagedCluster", "paris").await?["metadata"]["labels"], labels);
        eventually("the fleet to be healthy", async || {
            let status = berth(&new, &["status"]).await;
            ensure!(status.code == Some(0) && !status.stdout.contains("WithdrawnPolicy"), "{}", status.stdout);
            Ok(())
        })
        .await;
        // The agent would prune once it has been connected for 10 s.
        consistently("the label stays", Duration::from_secs(11), async || {
            ensure!(node_label(east, "region").await? == "eu");
            Ok(())
        })
        .await;
        Ok(())
    };
    tokio::select! {
        Err(error) = keep_watch(east, [old, &new]) => Err(error),
        outcome = steps => outcome,
    }
}
