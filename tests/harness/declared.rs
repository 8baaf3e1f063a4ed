//! Steps that the scenarios of declared intent share.

use anyhow::{Context, Result, ensure};
use berth_sandbox::{ControlPlane, Objects, documents};
use serde_json::{Value, json};

use super::policy::{is_serving, wait_findings};
use super::{eventually, load_fixture, wait_gone};

/// Applies an example's NodePlacement to `cluster-1`, and waits until that has nothing to report.
pub async fn enforce(hub: &Objects, policy: &str) -> Result<()> {
    hub.patch("ManagedCluster", "cluster-1", json!({"metadata": {"labels": {"env": "production"}}})).await?;
    hub.apply(include_str!("../../examples/infra-nodes/binding.yaml")).await?;
    hub.apply(include_str!("../../examples/infra-nodes/placement.yaml")).await?;
    let stored = hub.apply(policy).await?;
    wait_findings(hub, stored[0]["metadata"]["name"].as_str().context("no policy")?, &[]).await;
    Ok(())
}

pub async fn withdraw(hub: &Objects, cluster: &Objects, name: &str) -> Result<()> {
    hub.delete("NodePlacement", &format!("berth-policies/{name}")).await?;
    wait_gone(cluster, "MutatingWebhookConfiguration", "berth-agent").await;
    eventually("the report to go", async || {
        let report = hub.get("ClusterReport", "cluster-1").await?;
        ensure!(report["policies"].as_array().is_none_or(Vec::is_empty), "{report}");
        Ok(())
    })
    .await;
    Ok(())
}

/// Loads a fixture's nodes alone, and waits until they take pods.
pub async fn load_nodes(cluster: &ControlPlane, fixture: &str) -> Result<()> {
    for node in documents(fixture)?.iter().filter(|object| object["kind"] == "Node") {
        load_fixture(cluster, &node.to_string()).await?;
    }
    eventually("the nodes to be Ready", async || {
        let nodes = json!(cluster.list("Node", "").await?).to_string();
        ensure!(!nodes.contains("node.kubernetes.io/not-ready"), "{nodes}");
        Ok(())
    })
    .await;
    Ok(())
}

/// The fixture's first object of this kind, under another name and without its status.
pub fn like(fixture: &str, kind: &str, namespace: &str, name: &str) -> Result<Value> {
    let object = documents(fixture)?.into_iter().find(|object| object["kind"] == kind).context("no such kind")?;
    let metadata = json!({"namespace": namespace, "name": name});
    Ok(json!({"apiVersion": object["apiVersion"], "kind": kind, "metadata": metadata, "spec": object["spec"]}))
}

/// Waits until one pod's name starts with `prefix`, and it is Ready on a node whose name starts with `node`.
pub async fn settled(cluster: &Objects, namespace: &str, prefix: &str, node: &str) -> Value {
    eventually(&format!("{namespace}/{prefix} to run on {node}"), async || {
        let mut pods = cluster.list("Pod", namespace).await?;
        pods.retain(|pod| pod["metadata"]["name"].as_str().is_some_and(|name| name.starts_with(prefix)));
        let placed = |pod: &Value| pod["spec"]["nodeName"].as_str().is_some_and(|name| name.starts_with(node));
        ensure!(matches!(&pods[..], [pod] if is_serving(pod) && placed(pod)), "{:#}", json!(pods));
        Ok(pods.remove(0))
    })
    .await
}

/// How many requests for an eviction the API server has had, dry runs included.
pub async fn eviction_requests(cluster: &Objects) -> Result<u64> {
    let request = kube::core::Request::new("").get("metrics", &Default::default())?;
    let metrics = cluster.client().request_text(request).await?;
    let counters = metrics.lines().filter(|line| line.starts_with("apiserver_request_total{"));
    let counts =
        counters.filter(|line| line.contains(r#"subresource="eviction""#)).filter_map(|line| line.rsplit(' ').next());
    Ok(counts.map(str::parse::<u64>).sum::<Result<_, _>>()?)
}

/// The names of the pods in `before` that have since been replaced or changed, without their generated endings.
pub async fn disturbed(cluster: &Objects, before: &[Value]) -> Result<Vec<String>> {
    let essence = |pod: &Value| {
        let metadata = &pod["metadata"];
        json!([
            metadata["uid"],
            metadata["deletionTimestamp"],
            metadata["labels"],
            metadata["annotations"],
            pod["spec"]
        ])
    };
    let after: Vec<_> = cluster.list("Pod", "").await?.iter().map(essence).collect();
    let names = before.iter().filter(|pod| !after.contains(&essence(pod))).map(|pod| {
        let text = |field: &str| pod["metadata"][field].as_str().unwrap_or_default();
        let hash = pod["metadata"]["labels"]["pod-template-hash"].as_str();
        let name = hash
            .and_then(|hash| text("name").split_once(&format!("-{}", &hash[..6])))
            .map_or(text("name"), |parts| parts.0);
        format!("{}/{name}", text("namespace"))
    });
    Ok(names.collect())
}

pub fn tolerates(pod: &Value, key: &str) -> bool {
    pod["spec"]["tolerations"].as_array().into_iter().flatten().any(|toleration| toleration["key"] == key)
}
