//! The map of one cluster: every node with its pods, judged by the agent's own rules.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_crds::{berth::Finding, kind::Kind};
use berth_rules::{Cluster, Policies, Policy, Snapshot};
use berth_views::{
    NamespaceFilter,
    findings::{Severity, is_fault},
    qualified_name,
};
use serde::Serialize;

use crate::{audit::node_policies, observe::Objects};

#[derive(Serialize)]
pub struct Map {
    pub healthy: bool,
    /// The policies that the pods are checked against.
    pub policies: Vec<String>,
    /// The policies that the hub has withdrawn, and that apply until the agent's `--settle` is over.
    pub withdrawn: Vec<String>,
    /// Policies and objects that cannot be read.
    pub errors: Vec<String>,
    /// The one with the most faults first. Pods that have no node are under the name "".
    pub nodes: Vec<Node>,
    pub findings: Vec<Finding>,
}

#[derive(Default, Serialize)]
pub struct Node {
    pub name: String,
    pub roles: Vec<String>,
    pub schedulable: bool,
    pub pods: Vec<Pod>,
}

#[derive(Serialize)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub workload: String,
    /// Never steered or moved, like a DaemonSet's.
    pub exempt: bool,
    /// The type of its most serious finding.
    pub finding: Option<String>,
    pub reason: Option<String>,
}

impl Pod {
    pub fn is_faulty(&self) -> bool {
        self.finding.as_deref().is_some_and(is_fault)
    }
}

impl Map {
    pub fn of(objects: &Objects, namespaces: NamespaceFilter) -> Self {
        let mut errors = Vec::new();
        let cluster = read_cluster(objects, &mut errors);
        let policies = policies(objects, &mut errors);

        let reports = berth_rules::audit(&cluster, &policies);
        let mut findings = Vec::from_iter(reports.into_iter().flat_map(|report| report.findings));
        if objects.unseen.names().iter().any(|hidden| hidden == "assignments") {
            findings.extend(berth_rules::stuck_after_steering(&cluster));
        }
        findings.retain(|finding| {
            namespaces.includes(if finding.kind == "Namespace" { &finding.name } else { &finding.namespace })
        });
        findings.sort_by_cached_key(|finding| Severity::of(&finding.type_));

        let withdrawn = withdrawn(objects);
        let has_fault = findings.iter().any(|finding| is_fault(&finding.type_));
        Self {
            healthy: errors.is_empty() && withdrawn.is_empty() && !has_fault,
            policies: policies.iter().map(|policy| qualified_name(&policy.id.namespace, &policy.id.name)).collect(),
            withdrawn,
            errors,
            nodes: nodes(&cluster, &findings, namespaces),
            findings,
        }
    }
}

fn read_cluster(objects: &Objects, errors: &mut Vec<String>) -> Cluster {
    let mut snapshot = Snapshot::default();
    for (id, object) in &objects.objects {
        if let Err(error) = serde_json::from_str(object).and_then(|object| snapshot.add(&object)) {
            let name = qualified_name(&id.key.namespace, &id.key.name);
            errors.push(format!("{} {name} is left out: {error}", id.kind));
        }
    }
    Cluster { hides_nodes: objects.unseen.hides(&Kind::NODE), ..snapshot.finish() }
}

/// Each node with its pods. `findings` has the most serious first.
fn nodes(cluster: &Cluster, findings: &[Finding], namespaces: NamespaceFilter) -> Vec<Node> {
    let mut worst_by_pod = BTreeMap::new();
    for finding in findings.iter().filter(|finding| finding.kind == "Pod" && finding.type_ != "Overridden") {
        worst_by_pod.entry((&*finding.namespace, &*finding.name)).or_insert(finding);
    }

    // A node that the user may not read is not known to be closed.
    let unlisted = |name: &str| Node { name: name.into(), schedulable: cluster.hides_nodes, ..Node::default() };
    let mut nodes = BTreeMap::new();
    for node in cluster.nodes.values() {
        let roles = node.labels.keys().filter_map(|key| key.strip_prefix("node-role.kubernetes.io/"));
        let roles = roles.map(String::from).collect();
        nodes.insert(&*node.name, Node { name: node.name.clone(), roles, schedulable: node.open, pods: Vec::new() });
    }
    for namespace in cluster.pods.keys().filter(|namespace| namespaces.includes(namespace)) {
        for pod in cluster.pods_in(namespace).filter(|pod| !pod.terminating) {
            let node = pod.node.as_deref().map_or("", |name| name);
            let finding = worst_by_pod.get(&(pod.namespace.as_str(), &*pod.name));
            nodes.entry(node).or_insert_with(|| unlisted(node)).pods.push(Pod {
                namespace: pod.namespace.to_string(),
                name: pod.name.to_string(),
                workload: workload(pod).into(),
                exempt: pod.exempt,
                finding: finding.map(|finding| finding.type_.clone()),
                reason: finding.map(|finding| finding.reason.clone()),
            });
        }
    }

    let mut nodes = Vec::from_iter(nodes.into_values());
    nodes.sort_by_cached_key(|node| {
        let faults = node.pods.iter().filter(|pod| pod.is_faulty()).count();
        let has_only_exempt_pods = node.pods.iter().all(|pod| pod.exempt);
        (Reverse(faults), has_only_exempt_pods)
    });
    nodes
}

/// The NodePlacements in the Assignments, or declared intent if there is none.
fn policies(objects: &Objects, errors: &mut Vec<String>) -> Policies {
    let mut policies = Vec::new();
    for (_, policy) in objects.assignments.values().flat_map(node_policies) {
        match policy {
            Ok(policy) => policies.push(policy),
            Err(error) => errors.push(format!("{error:#}")),
        }
    }
    if policies.is_empty() {
        policies.push(Policy::declared_intent());
    }
    policies.into_iter().collect()
}

fn withdrawn(objects: &Objects) -> Vec<String> {
    let mut withdrawn = Vec::new();
    for spec in objects.assignments.values() {
        let policies = spec.policies.iter().filter(|policy| policy.withdrawn_at.is_some());
        withdrawn.extend(policies.map(|policy| qualified_name(&spec.placement.namespace, &policy.name)));
    }
    withdrawn
}

/// The name that people know a pod by: its owner's, without the hash that a Deployment gives its ReplicaSets.
fn workload(pod: &berth_rules::Pod) -> &str {
    let Some(owner) = pod.owner.as_ref().filter(|owner| owner.kind != "Node") else { return &pod.name };
    pod.deployment().unwrap_or(&owner.name)
}
