//! Applies NodePlacements to a whole fleet, and reads back what `cluster-1` makes of them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use berth_sandbox::{Objects, condition, documents};
use serde_json::{Value, json};

use super::eventually;

pub const INFRA_ROLE: &str = "node-role.kubernetes.io/infra";

fn metadata(name: &str) -> Value {
    json!({"name": name, "namespace": "berth-policies"})
}

/// Applies the Placement `all`, which selects every cluster.
pub async fn place_all(hub: &Objects) -> Result<()> {
    hub.apply(include_str!("../../examples/infra-nodes/binding.yaml")).await?;
    let version = "cluster.open-cluster-management.io/v1beta1";
    let placement = json!({"apiVersion": version, "kind": "Placement", "metadata": metadata("all"), "spec": {}});
    hub.apply_object(&placement).await.map(drop)
}

/// Applies the NodePlacement `name`, which sends pods to infra nodes in every cluster. `spec` is the rest, in YAML.
pub async fn place_on_infra(hub: &Objects, name: &str, spec: &str) -> Result<()> {
    place_all(hub).await?;
    let mut spec = documents(spec)?.remove(0);
    spec["placementRef"] = json!({"name": "all"});
    spec["nodeSelector"] = json!({INFRA_ROLE: ""});
    spec["tolerations"] = json!([{"key": INFRA_ROLE, "operator": "Exists"}]);
    let policy =
        json!({"apiVersion": "berth.dev/v1alpha1", "kind": "NodePlacement", "metadata": metadata(name), "spec": spec});
    hub.apply_object(&policy).await.map(drop)
}

/// Makes a node of the sandbox an infra node.
pub async fn make_infra(cluster: &Objects, node: &str) -> Result<()> {
    let taints = json!([{"key": INFRA_ROLE, "effect": "NoSchedule"}]);
    cluster
        .patch("Node", node, json!({"metadata": {"labels": {INFRA_ROLE: ""}}, "spec": {"taints": taints}}))
        .await
        .map(drop)
}

/// A Deployment whose pods have the label `app=<name>` and these fields in their spec.
pub fn deployment(namespace: &str, name: &str, replicas: u32, mut spec: Value) -> Value {
    if spec["containers"].is_null() {
        spec["containers"] = json!([{"name": "main", "image": "registry.example/main:1"}]);
    }
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

/// Creates a pod without an owner, and returns it as stored.
pub async fn bare_pod(cluster: &Objects, namespace: &str, name: &str) -> Result<Value> {
    let spec = json!({"containers": [{"name": "main", "image": "registry.example/main:1"}]});
    let metadata = json!({"name": name, "namespace": namespace});
    cluster.apply_object(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await
}

/// Runs `write` as if no hub answered, so that an invalid policy is stored.
pub async fn unchecked<T>(hub: &Objects, write: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let (kind, name) = ("ValidatingWebhookConfiguration", "berth-policies");
    let webhooks = hub.get(kind, name).await?["webhooks"].take();
    hub.patch(kind, name, json!({"webhooks": []})).await?;
    let written = super::eventually("an unchecked write", write).await;
    hub.patch(kind, name, json!({"webhooks": webhooks})).await?;
    Ok(written)
}

pub fn is_steered(pod: &Value) -> bool {
    pod["spec"]["nodeSelector"][INFRA_ROLE] == "" && pod["metadata"]["annotations"]["berth.dev/placed-by"].is_string()
}

/// Waits until there are `count` pods in the namespace, or the cluster, and all are Ready.
pub async fn ready_pods(cluster: &Objects, namespace: &str, count: usize) -> Vec<Value> {
    eventually(&format!("{count} Ready pods"), async || {
        let pods = cluster.list("Pod", namespace).await?;
        let ready = pods.iter().filter(|pod| is_serving(pod)).count();
        ensure!(pods.len() == count && ready == count, "{ready} of {} are Ready", pods.len());
        Ok(pods)
    })
    .await
}

pub fn is_serving(pod: &Value) -> bool {
    condition(pod, "Ready")["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null()
}

pub fn uids<'a>(objects: impl IntoIterator<Item = &'a Value>) -> BTreeSet<String> {
    objects.into_iter().map(|object| object["metadata"]["uid"].to_string()).collect()
}

/// Waits until the current generation of the policy has exactly these findings, and returns its report.
///
/// Each is written as `<type> <reason> <workload>`, once for all the pods of a workload.
pub async fn wait_findings(hub: &Objects, policy: &str, expected: &[&str]) -> Value {
    eventually(&format!("the findings {expected:#?}"), async || {
        let generation =
            &hub.get("NodePlacement", &format!("berth-policies/{policy}")).await?["metadata"]["generation"];
        let cluster = hub.get("ClusterReport", "cluster-1").await?;
        let mut reports = cluster["policies"].as_array().into_iter().flatten();
        let report = reports
            .find(|report| report["name"] == policy && report["generation"] == *generation)
            .context("no report")?;
        let seen: BTreeSet<_> = report["findings"].as_array().into_iter().flatten().map(describe).collect();
        ensure!(seen == expected.iter().map(ToString::to_string).collect(), "{seen:#?}");
        Ok(report.clone())
    })
    .await
}

fn describe(finding: &Value) -> String {
    let text = |field: &str| finding[field].as_str().unwrap_or_default();
    let workload = match text("owner").split_once('/').unwrap_or((text("kind"), text("name"))) {
        ("ReplicaSet", name) => name.rsplit_once('-').map_or(name, |(deployment, _)| deployment),
        (_, name) => name,
    };
    assert!(!text("message").is_empty() && !text("remedy").is_empty(), "{finding}");
    format!("{} {} {workload}", text("type"), text("reason"))
}

/// Applies a policy for the namespace `shop`, and waits until new pods there are steered.
pub async fn steer_shop(hub: &Objects, cluster: &Objects) -> Result<()> {
    cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").await?;
    let node = json!({"name": "infra", "labels": {INFRA_ROLE: ""}});
    cluster.apply_object(&json!({"apiVersion": "v1", "kind": "Node", "metadata": node})).await?;
    cluster.patch_status("Node", "infra", json!({"conditions": [{"type": "Ready", "status": "True"}]})).await?;
    cluster.patch("Node", "infra", json!({"spec": {"taints": null}})).await?;
    place_on_infra(hub, "infra", "{mode: Enforce, targets: [{namespaces: {names: [shop]}}]}").await?;
    let mut pods = 0;
    eventually("a steered pod", async || {
        pods += 1;
        let pod = bare_pod(cluster, "shop", &format!("web-{pods}")).await?;
        ensure!(is_steered(&pod), "{pod}");
        Ok(())
    })
    .await;
    Ok(())
}
