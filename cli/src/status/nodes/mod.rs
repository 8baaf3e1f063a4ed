//! The map of one cluster: every node with its pods, judged by the agent's own rules.

mod draw;

use std::{cmp::Reverse, collections::BTreeMap};

use berth_crds::berth::Finding;
use berth_rules::{Policies, Policy, Snapshot};
use berth_views::{
    NamespaceFilter,
    findings::{Severity, is_fault},
    qualified_name,
};
use serde::Serialize;

use super::objects::Objects;
use crate::audit::node_policies;

#[derive(Serialize)]
pub struct Map {
    pub healthy: bool,
    /// What the pods are held against.
    policies: Vec<String>,
    /// The policies that the hub has withdrawn, and that apply until the agent's `--settle` is over.
    withdrawn: Vec<String>,
    /// Policies and objects that cannot be read.
    errors: Vec<String>,
    /// The one with the most faults first. Pods that have no node are under the name "".
    nodes: Vec<Node>,
    findings: Vec<Finding>,
}

#[derive(Default, Serialize)]
struct Node {
    name: String,
    roles: Vec<String>,
    schedulable: bool,
    pods: Vec<Pod>,
}

#[derive(Serialize)]
struct Pod {
    namespace: String,
    name: String,
    workload: String,
    /// Never steered or moved, like a DaemonSet's.
    exempt: bool,
    /// The type of its most serious finding.
    finding: Option<String>,
    reason: Option<String>,
}

impl Pod {
    fn is_faulty(&self) -> bool {
        self.finding.as_deref().is_some_and(is_fault)
    }
}

impl Map {
    pub fn of(objects: &Objects, namespaces: NamespaceFilter) -> Self {
        let (mut snapshot, mut errors) = (Snapshot::default(), Vec::new());
        for (id, object) in &objects.objects {
            if let Err(error) = snapshot.add(object) {
                errors.push(format!(
                    "{} {} is left out: {error}",
                    id.kind,
                    qualified_name(&id.key.namespace, &id.key.name)
                ));
            }
        }
        let (cluster, policies) = (snapshot.finish(), policies(objects, &mut errors));
        let findings = berth_rules::audit(&cluster, &policies).into_iter().flat_map(|report| report.findings);
        let in_view = |finding: &Finding| {
            namespaces.includes(if finding.kind == "Namespace" { &finding.name } else { &finding.namespace })
        };
        let mut findings = Vec::from_iter(findings.filter(in_view));
        findings.sort_by_cached_key(|finding| Severity::of(&finding.type_));
        let mut worst = BTreeMap::new();
        for finding in findings.iter().filter(|finding| finding.kind == "Pod" && finding.type_ != "Overridden") {
            worst.entry((&*finding.namespace, &*finding.name)).or_insert(finding);
        }

        let mut nodes = BTreeMap::from_iter(cluster.nodes.values().map(|node| {
            let roles = node.labels.keys().filter_map(|key| key.strip_prefix("node-role.kubernetes.io/"));
            let (name, roles) = (node.name.clone(), roles.map(String::from).collect());
            (&*node.name, Node { name, roles, schedulable: node.open, pods: Vec::new() })
        }));
        let pods = cluster
            .pods
            .keys()
            .filter(|namespace| namespaces.includes(namespace))
            .flat_map(|namespace| cluster.pods_in(namespace));
        for pod in pods.filter(|pod| !pod.terminating) {
            let (node, finding) =
                (pod.node.as_deref().map_or("", |name| name), worst.get(&(pod.namespace.as_str(), &*pod.name)));
            nodes.entry(node).or_insert_with(|| Node { name: node.into(), ..Node::default() }).pods.push(Pod {
                namespace: pod.namespace.to_string(),
                name: pod.name.to_string(),
                workload: workload(pod).into(),
                exempt: pod.exempt,
                finding: finding.map(|finding| finding.type_.clone()),
                reason: finding.map(|finding| finding.reason.clone()),
            });
        }
        let mut nodes = Vec::from_iter(nodes.into_values());
        nodes.sort_by_cached_key(|node| {
            let count = |counts: fn(&&Pod) -> bool| node.pods.iter().filter(counts).count();
            (Reverse(count(|pod| pod.is_faulty())), count(|pod| !pod.exempt) == 0)
        });

        let withdrawn = withdrawn(objects);
        let healthy =
            errors.is_empty() && withdrawn.is_empty() && !findings.iter().any(|finding| is_fault(&finding.type_));
        let policies = policies.iter().map(|policy| qualified_name(&policy.id.namespace, &policy.id.name)).collect();
        Self { healthy, policies, withdrawn, errors, nodes, findings }
    }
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

/// The name that people know a pod by: its owner's, less the hash that a Deployment gives its ReplicaSets.
fn workload(pod: &berth_rules::Pod) -> &str {
    let Some(owner) = pod.owner.as_ref().filter(|owner| owner.kind != "Node") else { return &pod.name };
    let hash = pod.labels.get("pod-template-hash");
    hash.and_then(|hash| owner.name.strip_suffix(hash.as_str())?.strip_suffix('-')).unwrap_or(&owner.name)
}
