//! A NodePool in a hosting cluster reaches the existing Nodes of its own guest, and no other cluster.

use berth_crds::berth::Assignment;
use berth_sandbox::{Sandbox, stand_in};

use super::*;
use crate::harness::witness::Witness;

const GUEST: &str = "cluster-1";
const POLICY: &str = include_str!("../../examples/machine-labels/node-pools.yaml");
const POOL: &str = "clusters/demo";
const BORN: &str = "example.com/pool";
const NODE: &str = "pooled";

#[tokio::test]
async fn a_node_pool_s_labels_and_taints_reach_the_existing_nodes_of_its_guest() -> Result<()> {
    let mut fleet = Fleet::hub_only(&[]).await;
    for name in [GUEST, "host"] {
        let index = fleet.add_cluster(name, Role::Bare).await?;
        let Sandbox { hub, clusters, .. } = &mut *fleet;
        clusters[index].join(hub, &[]).await?;
    }
    let Sandbox { hub, clusters, .. } = &mut *fleet;
    let [guest, host] = &mut clusters[..] else { unreachable!() };
    // The host has the same policy, and a Node that names the same NodePool.
    let no_node_pools = |assignments: &[&Value]| {
        ensure!(assignments.iter().all(|assignment| assignment["spec"]["nodePools"].is_null()), "{assignments:?}");
        Ok(())
    };
    let bystander = Witness::start::<Assignment>(host, no_node_pools).await?;
    set_up(hub, guest, host).await?;

    edits(guest, host).await?;
    refusals(hub, guest, host).await?;
    host_cut_off(hub, guest, host).await?;

    assert!(bystander.verdict()? > 1);
    assert_eq!(taints(host).await?, [format!("{BORN}=general:NoSchedule")]);
    assert_eq!(label(host, "Node", NODE, BORN).await?.as_deref(), Some("general"));
    Ok(())
}

async fn set_up(hub: &Hub, guest: &Cluster, host: &Cluster) -> Result<()> {
    install_owner_crds(host).await?;
    let mut objects = documents(include_str!("../fixtures/hosted-control-plane.yaml"))?;
    objects.retain(|object| ["clusters", "demo"].iter().any(|name| object["metadata"]["name"] == *name));
    objects.retain(|object| ["Namespace", "HostedCluster", "NodePool"].iter().any(|kind| object["kind"] == *kind));
    host.load(objects).await?;
    declare(host, json!({"taints": [taint(BORN, "general")]})).await?;

    let mut crd = stand_in("machineconfiguration.openshift.io", "v1", "MachineConfigPool");
    crd["spec"]["scope"] = json!("Cluster");
    guest.apply_object(&crd).await?;
    guest
        .apply(
            "{apiVersion: machineconfiguration.openshift.io/v1, kind: MachineConfigPool, metadata: {name: realtime},
              spec: {nodeSelector: {matchLabels: {kernel: realtime}}}}",
        )
        .await?;
    for cluster in [guest, host] {
        let labels = json!({"hypershift.openshift.io/nodePool": "demo", BORN: "general"});
        add_node(cluster, NODE, labels, json!([taint(BORN, "general")])).await?;
        add_node(cluster, "open", json!({}), Value::Null).await?;
    }
    policy::place_all(hub).await?;
    hub.apply(POLICY).await?;
    wait_faults(hub, "node-pools", &[("NodePoolsUnknown", NODE)]).await;
    let annotations = json!({"berth.dev/hosted-by": format!("host/{POOL}")});
    hub.patch("ManagedCluster", GUEST, json!({"metadata": {"annotations": annotations}})).await?;
    let adopted = async || Ok(guest.get("Node", NODE).await?["metadata"]["annotations"]["berth.dev/taints"].take());
    eventually_eq("the adopted taints", format!("{BORN}:NoSchedule"), adopted).await;
    Ok(())
}

/// Meanwhile, another controller keeps adding taints of its own.
async fn edits(guest: &Cluster, host: &Cluster) -> Result<()> {
    let other_writer = async {
        for number in 0..40 {
            eventually("another controller's write", async || {
                let mut node = guest.get("Node", NODE).await?;
                let mut taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
                taints.push(taint(&format!("other-{number}"), "kept"));
                let version = node["metadata"]["resourceVersion"].take();
                guest
                    .patch("Node", NODE, json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}}))
                    .await
            })
            .await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        anyhow::Ok(())
    };
    let edits = async {
        // The values of the key that the Node was born with, and of a new one.
        let steps =
            [(Some("general"), Some("gold")), (Some("batch"), Some("silver")), (None, Some("silver")), (None, None)];
        for (born, new) in steps {
            let values = Vec::from_iter(
                [(BORN, born), ("tier", new)].into_iter().filter_map(|(key, value)| Some((key, value?))),
            );
            let declared = Vec::from_iter(values.iter().map(|(key, value)| taint(key, value)));
            declare(host, json!({"nodeLabels": {BORN: born, "tier": new}, "taints": declared})).await?;
            wait_label(guest, "Node", NODE, BORN, born).await;
            wait_label(guest, "Node", NODE, "tier", new).await;
            let expected = Vec::from_iter(values.iter().map(|(key, value)| format!("{key}={value}:NoSchedule")));
            let own = async || {
                Ok(Vec::from_iter(taints(guest).await?.into_iter().filter(|taint| !taint.starts_with("other-"))))
            };
            eventually_eq("the NodePool's taints", expected, own).await;
        }
        Ok(())
    };
    tokio::try_join!(other_writer, edits)?;
    assert_eq!(taints(guest).await?.len(), 40, "the other controller's taints");
    guest.patch("Node", NODE, json!({"spec": {"taints": null}})).await.map(drop)
}

async fn refusals(hub: &Hub, guest: &Cluster, host: &Cluster) -> Result<()> {
    guest.patch("Node", "open", json!({"spec": {"unschedulable": true}})).await?;
    let evicting = json!({"key": "drain", "effect": "NoExecute"});
    declare(host, json!({"nodeLabels": {"kernel": "realtime"}, "taints": [evicting, taint("tier", "gold")]})).await?;
    wait_faults(hub, "node-pools", &[("MachineConfigPool", NODE), ("NoExecute", NODE), ("LastOpenNode", NODE)]).await;
    assert_eq!((label(guest, "Node", NODE, "kernel").await?, taints(guest).await?), (None, vec![]));

    guest.patch("Node", "open", json!({"spec": {"unschedulable": false}})).await?;
    declare(host, json!({"nodeLabels": {"kernel": null, "tier": "gold"}, "taints": [taint("tier", "gold")]})).await?;
    eventually_eq("the taints", ["tier=gold:NoSchedule"], async || taints(guest).await).await;
    wait_faults(hub, "node-pools", &[]).await;
    Ok(())
}

async fn host_cut_off(hub: &Hub, guest: &mut Cluster, host: &mut Cluster) -> Result<()> {
    host.agent.kill();
    declare(host, json!({"nodeLabels": {"tier": null}, "taints": null})).await?;
    guest.agent.restart().await?;
    let report = wait_faults(hub, "node-pools", &[("NodePoolsUnknown", NODE)]).await;
    assert!(report["findings"][0]["message"].as_str().is_some_and(|text| text.contains("host is out of reach")));
    assert_eq!(label(guest, "Node", NODE, "tier").await?.as_deref(), Some("gold"));
    assert_eq!(taints(guest).await?, ["tier=gold:NoSchedule"]);

    host.agent.restart().await?;
    wait_label(guest, "Node", NODE, "tier", None).await;
    assert_eq!(taints(guest).await?, [""; 0]);
    Ok(())
}

/// A Ready Node to which HyperShift has made its one write.
async fn add_node(cluster: &Objects, name: &str, labels: Value, taints: Value) -> Result<()> {
    let annotations = json!({"hypershift.openshift.io/labelsSynced": "true"});
    let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    cluster.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})).await?;
    cluster.patch("Node", name, json!({"spec": {"taints": taints}})).await.map(drop)
}

async fn declare(host: &Objects, spec: Value) -> Result<()> {
    host.patch("NodePool", POOL, json!({"spec": spec})).await.map(drop)
}

fn taint(key: &str, value: &str) -> Value {
    json!({"key": key, "value": value, "effect": "NoSchedule"})
}

/// The pooled Node's taints, sorted, as kubectl writes them.
async fn taints(cluster: &Objects) -> Result<Vec<String>> {
    let node = cluster.get("Node", NODE).await?;
    let written = node["spec"]["taints"].as_array().into_iter().flatten().map(|taint| {
        let [key, value, effect] = ["key", "value", "effect"].map(|field| taint[field].as_str().unwrap_or_default());
        format!("{key}={value}:{effect}")
    });
    Ok(Vec::from_iter(BTreeSet::from_iter(written)))
}
