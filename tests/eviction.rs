//! What is never evicted, what moves with care, and what follows a move that goes wrong.

mod dry_run;
mod dumps;
mod excluded;
mod fail_closed;
mod fit;
mod hung;
mod members;
mod observed;
mod priority;
mod stuck;
mod untouched;
mod wrong;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::harness::policy::*;
use crate::harness::*;

const HOST: &str = "kubernetes.io/hostname";
/// The only node that takes a pod which is not steered.
const WORKER: &str = "node-1";

/// One cluster with the worker and three small infra nodes, and the Placement `all`.
async fn with_infra_nodes() -> Result<Fleet> {
    let fleet = Fleet::with(1).nodes(4).start().await;
    for node in ["node-2", "node-3", "node-4"] {
        make_infra(&fleet.clusters[0], node).await?;
        fleet.clusters[0].patch_status("Node", node, json!({"allocatable": {"cpu": "1"}})).await?;
    }
    place_all(&fleet.hub).await?;
    Ok(fleet)
}

/// Creates a namespace with these objects, and waits until it has `pods` Ready pods.
async fn populate(cluster: &Objects, namespace: &str, objects: &[Value], pods: usize) -> Result<Vec<Value>> {
    cluster.apply_object(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})).await?;
    for object in objects {
        cluster.apply_object(object).await?;
    }
    Ok(ready_pods(cluster, namespace, pods).await)
}

/// Applies a policy that evicts to infra nodes, with the name of the namespace that it targets.
async fn evict_from(hub: &Objects, namespace: &str, more: &str) -> Result<()> {
    let spec = format!("mode: Evict\ntargets: [{{namespaces: {{names: [{namespace}]}}}}]\n{more}");
    place_on_infra(hub, namespace, &spec).await
}

/// Applies a policy with just these fields. Its Placement comes with [`place_all`].
async fn place(hub: &Objects, name: &str, namespace: &str, mut spec: Value) -> Result<()> {
    spec["placementRef"] = json!({"name": "all"});
    spec["targets"] = json!([{"namespaces": {"names": [namespace]}}]);
    let metadata = json!({"name": name, "namespace": "berth-policies"});
    let policy =
        json!({"apiVersion": "berth.dev/v1alpha1", "kind": "NodePlacement", "metadata": metadata, "spec": spec});
    hub.apply_object(&policy).await.map(drop)
}

/// A pod without an owner, with the label `app=<name>`.
fn pod(namespace: &str, name: &str, spec: Value) -> Value {
    let mut pod = deployment(namespace, name, 1, spec)["spec"]["template"].take();
    (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    (pod["metadata"]["namespace"], pod["metadata"]["name"]) = (json!(namespace), json!(name));
    pod
}

/// A volume that only the worker reaches, kept for this claim.
fn local_volume(namespace: &str, claim: &str, mode: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [WORKER]}]});
    let spec = json!({
        "capacity": {"storage": "1Gi"}, "accessModes": [mode], "local": {"path": "/data"},
        "claimRef": {"namespace": namespace, "name": claim}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": claim}, "spec": spec})
}

/// A volume that every node reaches, one at a time, kept for this claim.
fn network_volume(namespace: &str, claim: &str) -> Value {
    let spec = json!({
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "claimRef": {"namespace": namespace, "name": claim},
        "csi": {"driver": "disk.example.com", "volumeHandle": claim},
    });
    json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": claim}, "spec": spec})
}

/// The volumes of a pod that uses this claim.
fn claim_volume(claim: &str) -> Value {
    json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}])
}

fn claim(metadata: &Value, mode: &str) -> Value {
    let spec = json!({"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec})
}

/// The agent's Events about objects of this kind.
async fn events(cluster: &Objects, namespace: &str, kind: &str) -> Result<Vec<Value>> {
    let mut events = cluster.list("v1/Event", namespace).await?;
    events.retain(|event| event["reportingComponent"] == "berth-agent" && event["involvedObject"]["kind"] == kind);
    Ok(events)
}

/// Waits until the workload `<namespace>/<name>` has Events for exactly these reasons, given in alphabetical order.
async fn wait_events(cluster: &Objects, kind: &str, workload: &str, expected: &[&str]) {
    eventually(&format!("{workload} to have the Events {expected:?}"), async || {
        let metadata = cluster.get(kind, workload).await?["metadata"].take();
        let all = events(cluster, metadata["namespace"].as_str().unwrap(), kind).await?;
        // Whether the agent ever sees a sibling that is still on its way is a matter of timing.
        let own = all.iter().filter(|event| event["involvedObject"]["uid"] == metadata["uid"] && !is_passing(event));
        let mut reasons: Vec<_> = own.filter_map(|event| event["reason"].as_str()).collect();
        reasons.sort_unstable();
        ensure!(reasons == expected, "{reasons:?}");
        Ok(())
    })
    .await;
}

fn is_passing(event: &Value) -> bool {
    ["(SiblingNotReady)", "(EvictionFailed)", "(WebhookUnreachable)"].iter().any(|reason| says(event, reason))
}

fn says(finding_or_event: &Value, words: &str) -> bool {
    finding_or_event["message"].as_str().is_some_and(|message| message.contains(words))
}

/// How many of the pods `before` are gone or going.
async fn evicted(cluster: &Objects, namespace: &str, before: &BTreeSet<String>) -> Result<usize> {
    let pods = cluster.list("Pod", namespace).await?;
    Ok(before.difference(&uids(pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()))).count())
}
