//! How soon an edit of a NodePool in a hosting cluster is on its guest's Nodes, and how many writes that takes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_sandbox::{ControlPlane, owner_crds, wait_for};
use serde_json::{Value, json};

use crate::{
    measure::{self, Figures},
    member::{self, Member, each, of_kind},
    workload::{self, POOL},
};

const POOL_LABEL: &str = "hypershift.openshift.io/nodePool";
const TIMEOUT: Duration = Duration::from_mins(5);

#[derive(clap::Args)]
pub struct Options {
    /// The Nodes of the large NodePool. The small one has one
    #[arg(long, default_value_t = 500)]
    nodes: usize,
}

pub async fn run(Options { nodes }: Options, figures: &mut Figures) -> Result<()> {
    let guest = Member::start().await?;
    let (host, _agent) = guest.join_another("host").await?;
    set_up(&guest, &host, nodes).await?;

    // The values of the label and the taint that the Nodes were born with, and of new ones.
    let edits = [
        ("added", Some("apps"), Some("gold")),
        ("changed", Some("apps"), Some("silver")),
        ("removed", Some("apps"), None),
        ("changed, of a Node's birth", Some("batch"), None),
        ("removed, of a Node's birth", None, None),
    ];
    for (what, born, new) in edits {
        let took = edit(&guest, &host, "small", born, new).await?;
        figures.at_most(&format!("One Node: a label and a taint {what}"), took.as_secs_f64(), 5.0, "s");
    }
    for (what, born, new) in &edits[..3] {
        let before = patches(&guest.cluster).await?;
        let took = edit(&guest, &host, "large", *born, *new).await?;
        figures.note(&format!("{nodes} Nodes: a label and a taint {what}"), took.as_secs_f64(), "s");
        // A write that is repeated would come after the first ones.
        tokio::time::sleep(Duration::from_secs(3)).await;
        let writes = patches(&guest.cluster).await? - before;
        figures.at_most("  writes for each Node", writes / nodes as f64, 1.0, "");
    }
    Ok(())
}

async fn set_up(guest: &Member, host: &ControlPlane, nodes: usize) -> Result<()> {
    for crd in owner_crds().iter().filter(|crd| crd["spec"]["group"] == "hypershift.openshift.io") {
        host.apply_object(crd).await?;
    }
    let object = |kind, name, spec| {
        let metadata = json!({"namespace": "default", "name": name});
        json!({"apiVersion": "hypershift.openshift.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    host.create(&object("HostedCluster", "guest", json!({}))).await?;
    for name in ["small", "large"] {
        // Only in a patch may a label be null.
        let mut spec = declared(Some("apps"), None);
        spec["nodeLabels"] = json!({POOL: "apps"});
        host.create(&object("NodePool", name, spec)).await?;
    }
    each(nodes + 2, async |number| {
        let mut node = workload::node(number);
        node["metadata"]["annotations"] = json!({"hypershift.openshift.io/labelsSynced": "true"});
        // The first has no NodePool, and takes the pods without tolerations.
        if number > 0 {
            node["metadata"]["labels"][POOL_LABEL] = json!(if number == 1 { "small" } else { "large" });
            node["metadata"]["labels"][POOL] = json!("apps");
            node["spec"]["taints"] = declared(Some("apps"), None)["taints"].take();
        }
        guest.cluster.create(&node).await.map(drop)
    })
    .await?;

    let annotations = json!({"berth.dev/hosted-by": "host/default/guest"});
    guest.hub.patch("ManagedCluster", member::NAME, json!({"metadata": {"annotations": annotations}})).await?;
    let rules = json!([{"from": "NodePool", "to": "Node", "keys": ["*"], "taintKeys": ["*"]}]);
    guest.apply_policy("LabelPropagation", "pools", json!({"mode": "Enforce", "rules": rules})).await?;
    let adopted = async || {
        ensure!(patches(&guest.cluster).await? > nodes as f64, "too few Nodes are written");
        Ok(())
    };
    wait_for("the Nodes to be adopted", TIMEOUT, adopted).await?;
    guest
        .wait("the policy to be compliant", |report| of_kind(report, "LabelPropagation").any(|policy| policy.compliant))
        .await
}

/// A NodePool's spec.
fn declared(born: Option<&str>, new: Option<&str>) -> Value {
    let taints = [(POOL, born), ("tier", new)].into_iter();
    let taints = taints.filter_map(|(key, value)| Some(json!({"key": key, "value": value?, "effect": "NoSchedule"})));
    json!({"clusterName": "guest", "nodeLabels": {POOL: born, "tier": new}, "taints": Vec::from_iter(taints)})
}

/// Edits a NodePool, and returns how long it took until all of its Nodes had the new labels. Their taints must then be
/// right too.
async fn edit(
    guest: &Member,
    host: &ControlPlane,
    pool: &str,
    born: Option<&str>,
    new: Option<&str>,
) -> Result<Duration> {
    let (spec, started) = (declared(born, new), Instant::now());
    host.patch("NodePool", &format!("default/{pool}"), json!({"spec": spec})).await?;
    let is_done = async || {
        for (key, value) in [(POOL, born), ("tier", new)] {
            let differs = value.map_or(key.to_owned(), |value| format!("{key}!={value}"));
            let params = kube::api::ListParams::default().labels(&format!("{POOL_LABEL}={pool},{differs}")).limit(1);
            let nodes = kube::Api::<k8s_openapi::api::core::v1::Node>::all(guest.cluster.client());
            ensure!(nodes.list_metadata(&params).await?.items.is_empty(), "a Node has {differs}");
        }
        Ok(())
    };
    wait_for("the edit to reach every Node", TIMEOUT, is_done).await?;
    let took = started.elapsed();
    for node in guest.cluster.select("Node", "", &format!("{POOL_LABEL}={pool}")).await? {
        let taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
        ensure!(json!(taints) == spec["taints"], "{} has the taints {taints:?}", node["metadata"]["name"]);
    }
    Ok(took)
}

/// The patches of Nodes that the API server has answered, whether or not it stored them.
async fn patches(cluster: &ControlPlane) -> Result<f64> {
    let is_patch = |labels: &str| labels.contains("resource=\"nodes\"") && labels.contains("verb=\"PATCH\"");
    Ok(measure::metric(&measure::api_metrics(cluster).await?, "apiserver_request_total", is_patch))
}
