//! What the fleet's owner asks for, how that changes, and what the fleet looks like once it has converged.

use anyhow::{Result, ensure};
use berth_sandbox::Sandbox;
use serde_json::{Value, json};

use super::Rng;
use crate::harness::policy::{bare_pod, deployment, is_serving, ready_pods};
use crate::harness::*;

pub const NODES: usize = 3;
pub const APPS: [&str; 4] = ["web", "cart", "search", "mail"];
pub const REPLICAS: usize = 3;
pub const MAX_UNAVAILABLE: usize = 2;
/// Clusters without an agent, for the Placement `wide`. It always selects the first `RETAINED`.
const EXTRAS: usize = 12;
pub const RETAINED: usize = 8;
const PLACEMENT_LABEL: &str = "cluster.open-cluster-management.io/placement";

#[derive(Debug, Default)]
pub struct Desired {
    /// Goes into a label, and chooses the node for the pods.
    edition: usize,
    /// Whether the label `optional` is propagated.
    optional: bool,
    /// Of the extra clusters that are not retained, the one that is left out.
    left_out: usize,
    /// One less than the size of a decision group. Changing it moves clusters between slices.
    grouping: usize,
}

pub fn extra(number: usize) -> String {
    format!("extra-{number:02}")
}

/// The clusters in a Placement's slices, in order.
pub fn decided<'a>(slices: impl IntoIterator<Item = &'a Value>, placement: &str) -> Vec<String> {
    let own = slices.into_iter().filter(|slice| slice["metadata"]["labels"][PLACEMENT_LABEL] == placement);
    let entries = own.flat_map(|slice| slice["status"]["decisions"].as_array().into_iter().flatten());
    let mut names: Vec<_> = entries.filter_map(|entry| Some(entry["clusterName"].as_str()?.to_owned())).collect();
    names.sort();
    names
}

/// Pods in `shop` may move. Those in `held` may not: one has no owner, and the others a budget of 0.
pub async fn populate(fleet: &Sandbox) -> Result<()> {
    fleet.hub.apply(include_str!("../../examples/infra-nodes/binding.yaml")).await?;
    for name in (0..EXTRAS).map(extra) {
        let metadata = json!({"name": name, "labels": {"extra": name}});
        let version = "cluster.open-cluster-management.io/v1";
        let spec = json!({"hubAcceptsClient": true});
        fleet
            .hub
            .apply_object(&json!({"apiVersion": version, "kind": "ManagedCluster", "metadata": metadata, "spec": spec}))
            .await?;
    }
    for cluster in &fleet.clusters {
        for namespace in ["shop", "held"] {
            cluster
                .apply_object(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}))
                .await?;
        }
        for app in APPS {
            cluster.apply_object(&deployment("shop", app, REPLICAS as u32, json!({}))).await?;
        }
        cluster.apply_object(&deployment("held", "vault", 2, json!({}))).await?;
        let budget = "metadata: {name: vault, namespace: held}, spec: {maxUnavailable: 0, selector: {matchLabels: {app: vault}}}";
        cluster.apply(&format!("{{apiVersion: policy/v1, kind: PodDisruptionBudget, {budget}}}")).await?;
        bare_pod(cluster, "held", "bare").await?;
        ready_pods(cluster, "", APPS.len() * REPLICAS + 3).await;
    }
    Ok(())
}

pub async fn let_pods_start(fleet: &Sandbox, ready: bool) {
    let patch = json!({"metadata": {"annotations": {READY_ANNOTATION: ready.to_string()}}});
    for cluster in &fleet.clusters {
        for node in (1..=NODES).map(|number| format!("node-{number}")) {
            eventually("a node to be annotated", async || cluster.patch("Node", &node, patch.clone()).await).await;
        }
    }
}

/// Waits until a leader has heard every cluster confirm the newest policies.
pub async fn wait_rolled_out(fleet: &Sandbox) {
    for (kind, name) in [("NodePlacement", "shop"), ("NodePlacement", "held"), ("LabelPropagation", "site")] {
        wait_condition(&fleet.hub, kind, &format!("berth-policies/{name}"), "RolledOut", "True").await;
    }
}

impl Desired {
    pub fn change(&mut self, rng: &mut Rng) {
        let (optional, left_out, grouping) = (rng.below(2) == 0, rng.below(EXTRAS - RETAINED), rng.below(5));
        *self = Self { edition: self.edition + 1, optional, left_out, grouping };
    }

    fn node(&self) -> String {
        format!("node-{}", self.edition % NODES + 1)
    }

    pub async fn apply_until_accepted(&self, fleet: &Sandbox) {
        eventually("the hub to take the policies", async || self.apply(fleet).await).await;
    }

    pub async fn apply(&self, fleet: &Sandbox) -> Result<()> {
        let (ocm, berth) = ("cluster.open-cluster-management.io/v1beta1", "berth.dev/v1alpha1");
        let selecting =
            |terms: Value| json!([{"requiredClusterSelector": {"labelSelector": {"matchExpressions": terms}}}]);
        let groups = |size: usize| json!({"groupStrategy": {"clustersPerDecisionGroup": size}});
        let real = json!({
            "predicates": selecting(json!([{"key": "extra", "operator": "DoesNotExist"}])),
            "decisionStrategy": groups(self.grouping % 2 + 1),
        });
        let left_out = json!({"key": "extra", "operator": "NotIn", "values": [extra(RETAINED + self.left_out)]});
        let wide = json!({
            "predicates": selecting(json!([{"key": "extra", "operator": "Exists"}, left_out])),
            "tolerations": [{"operator": "Exists"}],
            "decisionStrategy": groups(self.grouping + 1),
        });
        let pods = |namespace: &str| {
            json!({
                "placementRef": {"name": "real"}, "mode": "Evict", "targets": [{"namespaces": {"names": [namespace]}}],
                "nodeSelector": {"kubernetes.io/hostname": self.node()}, "eviction": {"maxUnavailable": MAX_UNAVAILABLE},
            })
        };
        let keys = &["site", "edition", "optional"][..2 + usize::from(self.optional)];
        let rules = [json!({"from": "ManagedCluster", "to": "Node", "keys": keys})];
        let labels = json!({"placementRef": {"name": "real"}, "mode": "Enforce", "prune": true, "rules": rules});
        let objects = [
            (berth, "NodePlacement", "shop", pods("shop")),
            (berth, "NodePlacement", "held", pods("held")),
            (berth, "LabelPropagation", "site", labels),
            (ocm, "Placement", "real", real),
            (ocm, "Placement", "wide", wide),
        ];
        for cluster in &fleet.clusters {
            let labels = json!({"site": cluster.name, "edition": self.edition.to_string(), "optional": "yes"});
            fleet.hub.patch("ManagedCluster", &cluster.name, json!({"metadata": {"labels": labels}})).await?;
        }
        for (version, kind, name, spec) in objects {
            let metadata = json!({"name": name, "namespace": "berth-policies"});
            fleet
                .hub
                .apply_object(&json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}))
                .await?;
        }
        Ok(())
    }

    pub async fn wait_converged(&self, fleet: &Sandbox) {
        eventually(&format!("the fleet to converge on {self:?}"), async || {
            let slices = fleet.hub.list("PlacementDecision", "berth-policies").await?;
            let wide: Vec<_> = (0..EXTRAS).filter(|number| *number != RETAINED + self.left_out).map(extra).collect();
            let real: Vec<_> = fleet.clusters.iter().map(|cluster| cluster.name.clone()).collect();
            let seen = (decided(&slices, "wide"), decided(&slices, "real"));
            ensure!(seen == (wide, real), "{seen:?}");
            for cluster in &fleet.clusters {
                self.has_converged_in(cluster).await.map_err(|error| error.context(cluster.name.clone()))?;
            }
            Ok(())
        })
        .await;
        wait_rolled_out(fleet).await;
        wait_condition(&fleet.hub, "NodePlacement", "berth-policies/shop", "Compliant", "True").await;
        wait_condition(&fleet.hub, "LabelPropagation", "berth-policies/site", "Compliant", "True").await;
    }

    async fn has_converged_in(&self, cluster: &Cluster) -> Result<()> {
        let pods = cluster.list("Pod", "shop").await?;
        let placed = pods.iter().filter(|pod| is_serving(pod) && pod["spec"]["nodeName"] == self.node()).count();
        ensure!(placed == APPS.len() * REPLICAS && placed == pods.len(), "{placed} of {} pods are placed", pods.len());
        for node in cluster.list("Node", "").await? {
            let labels = &node["metadata"]["labels"];
            let wanted = json!([cluster.name, self.edition.to_string(), self.optional.then_some("yes")]);
            ensure!(json!([labels["site"], labels["edition"], labels["optional"]]) == wanted, "{labels}");
        }
        for assignment in cluster.list("Assignment", "").await? {
            ensure!(assignment["status"]["moves"].as_array().is_none_or(Vec::is_empty), "{}", assignment["status"]);
        }
        Ok(())
    }
}
