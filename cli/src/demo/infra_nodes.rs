//! The second scenario: a NodePlacement moves the console and monitoring to infra nodes, in the selected clusters only.

use anyhow::{Result, ensure};
use berth_sandbox::{Objects, condition, documents, wait_for};
use futures::future::try_join_all;
use serde_json::Value;

use super::context::{Demo, WAIT_TIMEOUT};
use super::screen::{print_line, text};
use crate::output::Tone;

const NODES: &str = include_str!("../../../examples/infra-nodes/nodes.yaml");
const WORKLOADS: &str = include_str!("../../../examples/infra-nodes/workloads.yaml");
const POLICY: &str = include_str!("../../../examples/infra-nodes/node-placement.yaml");
/// The objects that the demo takes from `WORKLOADS`. With all of them, it would move 21 pods in each cluster.
const SHOWN: [&str; 5] =
    ["openshift-console", "console", "openshift-monitoring", "thanos-querier", "thanos-querier-pdb"];

/// One cluster at a moment when all its replicas are Ready.
#[derive(PartialEq)]
struct Snapshot {
    cluster: String,
    pods: Vec<Pod>,
    deployment_specs: Vec<Value>,
}

#[derive(PartialEq)]
struct Pod {
    namespace: String,
    name: String,
    node: String,
    on_infra: bool,
}

pub async fn play(demo: &Demo, selected: &[String]) -> Result<()> {
    let screen = &demo.screen;
    screen.step("The console and a part of monitoring belong on infra nodes, but run elsewhere");
    let mut workloads = documents(WORKLOADS)?;
    workloads.retain(|object| SHOWN.iter().any(|name| object["metadata"]["name"] == *name));
    try_join_all(demo.clusters.iter().map(async |(_, cluster)| {
        cluster.apply(NODES).await?;
        cluster.load(workloads.clone()).await
    }))
    .await?;
    let before = show(demo, selected).await?;
    screen.check(
        !before.iter().flat_map(|cluster| &cluster.pods).any(|pod| pod.on_infra),
        "No pod is on an infra node",
    )?;

    screen.step("A NodePlacement moves them, one pod at a time in each selected cluster");
    screen.manifest(POLICY);
    demo.hub.apply(POLICY).await?;
    let status = wait_for("the NodePlacement to be Compliant", WAIT_TIMEOUT, async || {
        let policy = demo.hub.get("NodePlacement", "berth-policies/infra").await?;
        ensure!(condition(&policy, "Compliant")["status"] == "True", "{:#}", policy["status"]);
        Ok(policy["status"].clone())
    })
    .await?;
    let claim = format!("Compliant in {} of {} selected clusters", status["compliant"], status["selected"]);
    screen.check(status["compliant"] == selected.len() && status["selected"] == selected.len(), &claim)?;

    screen.step("Where the pods run now");
    let after = show(demo, selected).await?;
    for (before, after) in before.iter().zip(&after) {
        let cluster = &after.cluster;
        let count = after.pods.len();
        if selected.contains(cluster) {
            let holds = after.pods.iter().all(|pod| pod.on_infra) && after.deployment_specs == before.deployment_specs;
            screen
                .check(holds, &format!("{cluster}: all {count} pods are on infra nodes, and no Deployment changed"))?;
        } else {
            screen.check(after == before, &format!("{cluster}: not selected, and its {count} pods are untouched"))?;
        }
    }
    Ok(())
}

async fn show(demo: &Demo, selected: &[String]) -> Result<Vec<Snapshot>> {
    let snapshots = try_join_all(demo.clusters.iter().map(async |(name, cluster)| {
        wait_for(&format!("the pods of {name} to be Ready"), WAIT_TIMEOUT, async || snapshot(name, cluster).await).await
    }))
    .await?;
    let mut rows = Vec::new();
    for Snapshot { cluster, pods, .. } in &snapshots {
        for pod in pods {
            let tone = match (selected.contains(cluster), pod.on_infra) {
                (false, _) => Tone::Plain,
                (true, false) => Tone::Bad,
                (true, true) => Tone::Good,
            };
            rows.push((tone, [cluster, &pod.namespace, &pod.name, &pod.node].map(String::clone)));
        }
    }
    demo.screen.table(["CLUSTER", "NAMESPACE", "POD", "NODE"], rows);
    print_line("");
    Ok(snapshots)
}

async fn snapshot(name: &str, cluster: &Objects) -> Result<Snapshot> {
    let deployments = cluster.list("Deployment", "").await?;
    let deployment_specs: Vec<_> = deployments.iter().map(|deployment| deployment["spec"].clone()).collect();
    let wanted: u64 = deployment_specs.iter().filter_map(|spec| spec["replicas"].as_u64()).sum();
    let infra = cluster.select("Node", "", "node-role.kubernetes.io/infra").await?;
    let mut pods = Vec::new();
    for pod in cluster.list("Pod", "").await? {
        let metadata = &pod["metadata"];
        let node = &pod["spec"]["nodeName"];
        let running = condition(&pod, "Ready")["status"] == "True" && metadata["deletionTimestamp"].is_null();
        ensure!(running, "pod {} has the status {}", metadata["name"], pod["status"]);
        pods.push(Pod {
            namespace: text(&metadata["namespace"]),
            name: text(&metadata["name"]),
            node: text(node),
            on_infra: infra.iter().any(|infra| infra["metadata"]["name"] == *node),
        });
    }
    ensure!(pods.len() as u64 == wanted, "{} pods for {wanted} replicas", pods.len());
    Ok(Snapshot { cluster: name.to_owned(), pods, deployment_specs })
}
