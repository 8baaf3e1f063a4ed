//! An operator previews, stops, schedules and takes back moves, and reads about them afterwards.

mod pause;
mod preview;
mod window;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_sandbox::Server;
use serde_json::{Value, json};

use crate::harness::{policy::*, *};

const WORKER: &str = "node-1";
const INFRA_NODE: &str = "node-2";
const REPLICAS: usize = 3;
const A_WHILE: Duration = Duration::from_secs(3);

/// The scenarios share one fleet, since three clusters take long to start.
#[tokio::test(flavor = "multi_thread")]
async fn moves_in_three_clusters_are_previewed_paused_stopped_and_resumed() -> Result<()> {
    let mut fleet = Fleet::with(2).nodes(2).start().await;
    fleet.add_cluster("cluster-3", Role::Managed).await?;
    let release = Release::find();
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    if let Some(release) = &release {
        clusters[2].agent = Server::agent(&release.berth, &clusters[2].plane)?;
    }
    clusters[2].join(hub, &[]).await?;
    for cluster in &fleet.clusters {
        populate(cluster, &["shop", "blog"]).await?;
    }
    place_all(&fleet.hub).await?;

    preview::lists_who_cannot_answer(&mut fleet, release.is_some()).await?;
    pause::holds_until_it_is_resumed(&mut fleet, release.is_some()).await?;

    let oldest = &mut fleet.clusters[2];
    oldest.agent = Server::agent(Path::new(BERTH), &oldest.plane)?;
    oldest.agent.restart().await?;
    preview::names_the_pods_that_then_move(&fleet).await
}

/// Makes the infra node, and runs a Deployment on the worker in each namespace.
async fn populate(cluster: &Objects, namespaces: &[&str]) -> Result<()> {
    make_infra(cluster, INFRA_NODE).await?;
    for namespace in namespaces {
        cluster.apply(&format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {namespace}}}}}")).await?;
        cluster.apply_object(&deployment(namespace, "web", REPLICAS as u32, json!({}))).await?;
    }
    for namespace in namespaces {
        ready_pods(cluster, namespace, REPLICAS).await;
    }
    Ok(())
}

/// While this is on, no pod on the infra node is Ready, so a move stays under way.
async fn hold_replacements(cluster: &Objects, is_held: bool) -> Result<()> {
    let annotations = json!({READY_ANNOTATION: is_held.then_some("false")});
    cluster.patch("Node", INFRA_NODE, json!({"metadata": {"annotations": annotations}})).await.map(drop)
}

/// How many of the namespace's pods are on `node`, and not being deleted.
async fn pods_on(cluster: &Objects, namespace: &str, node: &str) -> Result<usize> {
    let is_there = |pod: &&Value| pod["spec"]["nodeName"] == node && pod["metadata"]["deletionTimestamp"].is_null();
    Ok(cluster.list("Pod", namespace).await?.iter().filter(is_there).count())
}

async fn wait_moved(clusters: &[Cluster], namespace: &str, count: usize) {
    for cluster in clusters {
        eventually_eq("the moved pods", count, async || pods_on(cluster, namespace, INFRA_NODE).await).await;
    }
}

/// Lets the one move under way in each cluster end, and checks that no other starts.
async fn stays_at_one_move(clusters: &[Cluster], namespace: &str) -> Result<()> {
    for cluster in clusters {
        hold_replacements(cluster, false).await?;
        ready_pods(cluster, namespace, REPLICAS).await;
    }
    consistently("no further pod is evicted", A_WHILE, async || {
        for cluster in clusters {
            let left = pods_on(cluster, namespace, WORKER).await?;
            ensure!(left == REPLICAS - 1, "{} has {left} pods left on its worker", cluster.name);
        }
        Ok(())
    })
    .await;
    Ok(())
}

/// Waits until these are the reasons of the policy's Misplaced pods in the cluster.
async fn wait_reasons(hub: &Objects, cluster: &str, policy: &str, expected: &[&str]) {
    eventually_eq(&format!("why pods stay in {cluster}"), json!(expected), async || {
        let report = hub.get("ClusterReport", cluster).await?;
        let reports = list(&report["policies"]).iter().filter(|report| report["name"] == policy);
        let findings = reports.flat_map(|report| list(&report["findings"]));
        let misplaced = findings.filter(|finding| finding["type"] == "Misplaced");
        Ok(json!(BTreeSet::from_iter(misplaced.filter_map(|finding| finding["reason"].as_str()))))
    })
    .await;
}

/// What the command prints with `-o json`, whatever its exit code.
async fn json_of(hub: &ControlPlane, command: &str) -> Value {
    let output = berth(hub, &Vec::from_iter(command.split(' ').chain(["-o", "json"]))).await;
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{command}: {output:#?}"))
}

/// Waits until `berth history` with these flags has `count` entries.
async fn history(hub: &ControlPlane, flags: &str, count: usize) -> Vec<Value> {
    eventually(&format!("{count} entries in the history"), async || {
        let entries = list(&json_of(hub, &format!("history {flags}")).await["entries"]).to_vec();
        ensure!(entries.len() == count && entries.iter().all(|entry| entry["result"] != "Started"), "{entries:#?}");
        Ok(entries)
    })
    .await
}

fn list(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// These fields of each item, with spaces between them.
fn rows(items: &[Value], fields: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    items.iter().map(|item| Vec::from_iter(fields.iter().map(|field| text(&item[field]))).join(" ")).collect()
}
