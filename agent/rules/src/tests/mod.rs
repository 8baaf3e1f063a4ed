//! Builders for the tests of this crate. Objects are written as YAML patches over a small default.

mod admission;
mod combining;
mod control;
mod dry_run;
mod evaluation;
mod eviction;
mod fit;
mod moves;
mod operators;
mod owner_faults;
mod owner_kinds;
mod owners;
mod preview;
mod properties;
mod slots;
mod steer;
mod targets;
mod unusable_nodes;

use std::collections::BTreeMap;

use berth_crds::berth::{Finding, Mode, Move, PolicyReport};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::*;

fn yaml<T: DeserializeOwned>(text: &str) -> T {
    serde_json::from_value(serde_saphyr::from_str(text).unwrap()).unwrap()
}

fn patched<T: DeserializeOwned>(mut base: Value, patches: &[&str]) -> T {
    patches.iter().for_each(|patch| json_patch::merge(&mut base, &yaml(patch)));
    serde_json::from_value(base).unwrap()
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A Ready pod of the ReplicaSet `web` in the namespace `app`. An empty `node` leaves it unbound.
fn pod(name: &str, node: &str, patches: &[&str]) -> core::Pod {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": true});
    let metadata =
        json!({"name": name, "uid": name, "namespace": "app", "labels": {"app": "web"}, "ownerReferences": [owner]});
    let spec = json!({"nodeName": node, "containers": [{"name": "main"}]});
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    patched(json!({"metadata": metadata, "spec": spec, "status": status}), patches)
}

/// The owner of [`pod`], with both its replicas Ready and this patch on its pod template.
fn replica_set(patch: &str) -> Value {
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "main"}]}});
    let spec = json!({"replicas": 2, "template": patched::<Value>(template, &[patch])});
    json!({"metadata": {"name": "web", "uid": "web"}, "spec": spec, "status": {"replicas": 2, "readyReplicas": 2}})
}

fn requesting(cpu: &str) -> String {
    format!("spec: {{containers: [{{name: main, resources: {{requests: {{cpu: '{cpu}'}}}}}}]}}")
}

fn annotated(annotations: &str) -> String {
    format!("metadata: {{annotations: {{{annotations}}}}}")
}

const NOT_READY: &str = "status: {conditions: []}";
const TERMINATING: &str = "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}";
const UNSCHEDULABLE: &str = "status: {conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]}";
const STEERED: &str = "spec: {nodeSelector: {role: infra}, tolerations: [{key: infra, operator: Exists}]}";

fn owned_by(api_version: &str, kind: &str) -> String {
    format!(
        "metadata: {{ownerReferences: [{{apiVersion: {api_version}, kind: {kind}, name: o, uid: {kind}, controller: true}}]}}"
    )
}

/// The annotation that a webhook asks of its pods.
fn annotation_of(scope: &Scope) -> Option<&str> {
    scope.conditions.iter().find(|(name, _)| *name == "annotated")?.1.split('"').nth(1)
}

/// Moves the pods of `app` to the infra nodes.
fn policy(name: &str, patch: &str) -> Policy {
    capped_policy(name, patch, Mode::Evict)
}

fn capped_policy(name: &str, patch: &str, max_mode: Mode) -> Policy {
    let base = "{mode: Evict, targets: [{namespaces: {names: [app]}}], nodeSelector: {role: infra},
                 tolerations: [{key: infra, operator: Exists}]}";
    let id = PolicyId { namespace: "hub".into(), name: name.into(), uid: name.into(), generation: 1 };
    Policy::new(id, &patched(yaml(base), &[patch]), max_mode).unwrap()
}

/// A cluster with the nodes `worker`, `infra-a` and `infra-b`, and everything else that an evaluation needs.
#[derive(Clone)]
struct World {
    cluster: Cluster,
    policies: Policies,
    moves: Vec<Move>,
    hub_confirms: bool,
    unusable_policy: Option<&'static str>,
    webhook: Result<(), &'static str>,
    backoffs: BTreeMap<String, EvictionBackoff>,
    max_findings: usize,
}

impl World {
    fn new() -> Self {
        let world = Self {
            cluster: Cluster::default(),
            policies: Policies::default(),
            moves: Vec::new(),
            backoffs: BTreeMap::new(),
            hub_confirms: true,
            unusable_policy: None,
            webhook: Ok(()),
            max_findings: usize::MAX,
        };
        world.policy("{}").namespace("app", "{}").infra("{}").node("worker", &["spec: null"])
    }

    /// A node `<role>` or `<role>-<zone>`, with two CPUs and the taint `infra`.
    fn node(mut self, name: &str, patches: &[&str]) -> Self {
        let (role, zone) = name.split_once('-').unwrap_or((name, "a"));
        let labels = json!({"host": name, "role": role, "zone": zone, "kubernetes.io/os": "linux"});
        let status =
            json!({"allocatable": {"cpu": "2", "pods": "9"}, "conditions": [{"type": "Ready", "status": "True"}]});
        let spec = json!({"taints": [{"key": "infra", "effect": "NoSchedule"}]});
        let base = json!({"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status});
        self.cluster.nodes.insert(name.into(), patched::<core::Node>(base, patches).into());
        self
    }

    fn infra(self, patch: &str) -> Self {
        self.node("infra-a", &[patch]).node("infra-b", &[patch])
    }

    fn namespace(mut self, name: &str, metadata: &str) -> Self {
        let metadata = patched(json!({"name": name}), &[metadata]);
        self.cluster.namespaces.insert(name.into(), core::Namespace { metadata, ..Default::default() }.into());
        self
    }

    /// Binds the claim `data` to a volume.
    fn volume(self, volume: &str) -> Self {
        self.object("PersistentVolumeClaim", "app/data", "spec: {volumeName: disk}").object(
            "PersistentVolume",
            "disk",
            volume,
        )
    }

    /// Adds an object of a kind that is read as JSON. `path` is `name` or `namespace/name`.
    fn object(mut self, kind: &str, path: &str, patch: &str) -> Self {
        let kind = snapshot_kinds().chain(detail_kinds()).find(|known| known.kind == kind).unwrap();
        let (namespace, name) = path.split_once('/').unwrap_or(("", path));
        let object: Value = patched(json!({"metadata": {"namespace": namespace, "name": name}}), &[patch]);
        self.cluster.set(kind, namespace, name, Some(&object)).unwrap();
        self
    }

    fn pod(self, name: &str, node: &str, patches: &[&str]) -> Self {
        self.with_pod(&pod(name, node, patches))
    }

    fn with_pod(mut self, pod: &core::Pod) -> Self {
        let [namespace, name] = [&pod.metadata.namespace, &pod.metadata.name].map(|text| text.as_deref().unwrap());
        self.cluster.set_pod(namespace, name, Some(pod));
        self
    }

    /// The pods `web-1` and `web-2`, on the worker.
    fn pair(self, patches: &[&str]) -> Self {
        self.pod("web-1", "worker", patches).pod("web-2", "worker", patches)
    }

    /// The ReplicaSet `web`, with this patch on its pod template.
    fn template(self, patch: &str) -> Self {
        self.object("ReplicaSet", "app/web", &replica_set(patch).to_string())
    }

    fn policy(self, patch: &str) -> Self {
        self.policies([policy("p", patch)])
    }

    fn policies(self, policies: impl IntoIterator<Item = Policy>) -> Self {
        Self { policies: policies.into_iter().collect(), ..self }
    }

    fn evaluate(&self) -> Evaluation {
        self.with_input(|input| input.evaluate())
    }

    fn with_input<T>(&self, read: impl FnOnce(EvalInput) -> T) -> T {
        let confirmed = &self.policies.iter().filter(|_| self.hub_confirms).map(|policy| policy.id.clone()).collect();
        let Self { cluster, policies, moves, backoffs, .. } = self;
        let Self { unusable_policy, webhook, max_findings, .. } = *self;
        read(EvalInput {
            cluster,
            policies,
            moves,
            confirmed,
            unusable_policy,
            backoffs,
            webhook,
            now: at(1000),
            max_findings,
        })
    }

    /// The report of `berth audit` without a policy.
    fn audit(&self) -> PolicyReport {
        audit(&self.cluster, &[Policy::declared_intent()].into_iter().collect()).remove(0)
    }

    /// The first finding about the object of this name.
    fn finding(&self, name: &str) -> Finding {
        let findings = self.evaluate().reports.remove(0).findings;
        findings.iter().find(|finding| finding.name == name).unwrap_or_else(|| panic!("{findings:?}")).clone()
    }

    fn next(&self) -> Option<String> {
        self.evaluate().next.map(|candidate| candidate.record.pod)
    }

    /// The pod as it leaves the webhook, if that changes it.
    fn admit(&self, pod: &core::Pod) -> Option<core::Pod> {
        let namespace = &self.cluster.namespaces[pod.metadata.namespace.as_ref().unwrap()];
        let cluster = &self.cluster;
        let policies = &self.policies;
        let claim_holders = &claim_holders(cluster, namespace, pod, None);
        let patch = Admission { cluster, owners: &cluster.owners, policies, namespace, claim_holders, now: at(1000) }
            .patch(pod)?;
        let mut document = json!(pod);
        json_patch::patch(&mut document, &patch).unwrap();
        Some(serde_json::from_value(document).unwrap())
    }
}
