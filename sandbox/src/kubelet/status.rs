//! Decides the next write that a kubelet would make for a node or a pod.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::{Value, json};

/// Set to `"false"` on a pod, it makes the pod not Ready. On a node, it keeps pods there from becoming Ready.
pub const READY_ANNOTATION: &str = "sandbox.berth.dev/ready";

const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
const CAPACITY: [(&str, &str); 3] = [("cpu", "16"), ("memory", "64Gi"), ("pods", "110")];

pub enum Step {
    Status(Value),
    Spec(Value),
    Remove,
}

/// Fills in only what is missing, so a node keeps the resources and the Ready condition that a user gave it.
pub fn of_node(node: &Node, now: Timestamp) -> Option<Step> {
    let status = node.status.clone().unwrap_or_default();
    let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready");
    let (mut capacity, mut allocatable) = (status.capacity.unwrap_or_default(), status.allocatable.unwrap_or_default());
    if ready.is_none() || CAPACITY.iter().any(|(resource, _)| !allocatable.contains_key(*resource)) {
        for (resource, amount) in CAPACITY {
            let amount = allocatable.get(resource).cloned().unwrap_or_else(|| Quantity(amount.into()));
            let amount = capacity.entry(resource.into()).or_insert(amount);
            allocatable.entry(resource.into()).or_insert_with(|| amount.clone());
        }
        let started =
            json!({"type": "Ready", "status": "True", "reason": "Simulated", "lastTransitionTime": Time(now)});
        let conditions = [ready.map_or(started, |ready| json!(ready))];
        return Some(Step::Status(json!({"capacity": capacity, "allocatable": allocatable, "conditions": conditions})));
    }
    let taints = node.spec.as_ref()?.taints.as_ref()?;
    let kept: Vec<_> = taints.iter().filter(|taint| taint.key != NOT_READY_TAINT).collect();
    (ready?.status == "True" && kept.len() < taints.len()).then(|| Step::Spec(json!({"taints": kept})))
}

pub fn of_pod(pod: &Pod, node: &Node, now: Timestamp) -> Option<Step> {
    if pod.metadata.deletion_timestamp.is_some() {
        return (pod.metadata.deletion_grace_period_seconds != Some(0)).then_some(Step::Remove);
    }
    let status = pod.status.as_ref()?;
    let phase = status.phase.as_deref();
    let was_ready = status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True");
    let ready = !held(pod) && (was_ready || !held(node));
    if matches!(phase, Some("Succeeded" | "Failed")) || (phase == Some("Running") && ready == was_ready) {
        return None;
    }
    let (now, started) = (Time(now), status.start_time.clone().unwrap_or(Time(now)));
    let conditions = [("Initialized", true), ("ContainersReady", ready), ("Ready", ready)].map(|(kind, holds)| {
        json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now})
    });
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
        json!({
            "name": container.name, "image": container.image, "imageID": "", "restartCount": 0,
            "started": true, "ready": ready, "state": {"running": {"startedAt": started}},
        })
    });
    let containers: Vec<_> = containers.collect();
    Some(Step::Status(
        json!({"phase": "Running", "startTime": started, "conditions": conditions, "containerStatuses": containers}),
    ))
}

fn held(object: &impl ResourceExt) -> bool {
    object.annotations().get(READY_ANNOTATION).is_some_and(|value| value == "false")
}
