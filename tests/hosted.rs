//! Hosted control planes: what a HostedCluster declares reaches every pod of its control plane, and no machine's.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::harness::declared::*;
use crate::harness::policy::*;
use crate::harness::*;

const FIXTURE: &str = include_str!("fixtures/hosted-control-plane.yaml");
const POLICY: &str = include_str!("../examples/hosted-control-plane/policy.yaml");
const NAME: &str = "hosted-control-planes";
const ZONE: &str = "topology.kubernetes.io/zone";
const MANAGER: &str = "kubevirt-cloud-controller-manager";

#[tokio::test]
async fn a_new_control_planes_pods_follow_its_hosted_cluster_through_edits() -> Result<()> {
    let fleet = Fleet::with(1).start().await;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    load_nodes(cluster, FIXTURE).await?;
    enforce(hub, POLICY).await?;
    install_owner_crds(cluster).await?;
    first_pods_land_right(cluster).await?;
    edits_are_followed(hub, cluster).await?;
    withdraw(hub, cluster, NAME).await
}

async fn first_pods_land_right(cluster: &Cluster) -> Result<()> {
    cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: clusters}}").await?;
    cluster.apply_object(&like(FIXTURE, "HostedCluster", "clusters", "new.eu")?).await?;
    let metadata =
        json!({"name": "clusters-new-eu", "labels": {"hypershift.openshift.io/hosted-control-plane": "true"}});
    cluster.apply_object(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await?;
    cluster.apply_object(&deployment("clusters-new-eu", "unheard-of", 1, json!({}))).await?;
    assert_declared(&settled(cluster, "clusters-new-eu", "unheard-of", "mgmt-infra").await);

    let owner = json!({
        "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "name": "machine",
        "uid": "0b9d7c1e-5a43-4f0e-9d55-3c1f6e2a8b70", "controller": true,
    });
    let metadata = json!({
        "name": "machine", "namespace": "clusters-new-eu",
        "labels": {"kubevirt.io": "virt-launcher"}, "ownerReferences": [owner],
    });
    let spec = json!({"containers": [{"name": "compute", "image": "registry.example/compute:1"}]});
    cluster.apply_object(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await?;
    let machine = settled(cluster, "clusters-new-eu", "machine", "mgmt-worker").await;
    assert!(machine["metadata"]["annotations"].is_null() && machine["spec"]["nodeSelector"].is_null(), "{machine:#}");
    assert_eq!(eviction_requests(cluster).await?, 0);
    Ok(())
}

#[tokio::test]
async fn misplaced_pods_are_found_and_moved() -> Result<()> {
    let fleet = Fleet::with(1).start().await;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    install_owner_crds(cluster).await?;
    load_nodes(cluster, FIXTURE).await?;
    load_fixture(cluster, FIXTURE).await?;
    let before = eventually("all pods but one to be Ready", async || {
        let pods = cluster.list("Pod", "").await?;
        let ready = pods.iter().filter(|pod| is_serving(pod)).count();
        let stuck = pods.iter().filter(|pod| condition(pod, "PodScheduled")["status"] == "False").count();
        ensure!((pods.len(), ready, stuck) == (16, 15, 1), "{ready} of {} are Ready", pods.len());
        Ok(pods)
    })
    .await;
    let faults = [
        "Misplaced clusters-demo Deployment/kubevirt-cloud-controller-manager",
        "Misplaced clusters-demo Deployment/multus-admission-controller",
        "Misplaced clusters-demo Deployment/ovnkube-control-plane",
        "Misplaced clusters-demo Deployment/ovnkube-control-plane",
        "Misplaced clusters-edge-eu Deployment/kubevirt-cloud-controller-manager",
    ];
    assert_eq!(audited(cluster).await?, faults);
    let policy = format!("{ROOT}/examples/hosted-control-plane/policy.yaml");
    let preview = parse(&berth(cluster, &["audit", "-f", &policy, "-o", "json"]).await.stdout)["preview"].take();

    enforce(hub, POLICY).await?;
    assert_declared(&settled(cluster, "clusters-demo", MANAGER, "mgmt-infra").await);
    assert_declared(&settled(cluster, "clusters-demo", "multus-admission-controller", "mgmt-infra").await);
    let edge = settled(cluster, "clusters-edge-eu", MANAGER, "mgmt-infra-2").await;
    assert_eq!(edge["spec"]["nodeSelector"], json!({INFRA_ROLE: "", ZONE: "zone-c"}));
    wait_condition(hub, "NodePlacement", &format!("berth-policies/{NAME}"), "Compliant", "True").await;
    let mut network = cluster.select("Pod", "clusters-demo", "app=ovnkube-control-plane").await?;
    network.retain(is_serving);
    assert_eq!(network.len(), 2);
    network.iter().for_each(assert_declared);
    assert_eq!(audited(cluster).await?, [""; 0]);

    let schedule = cluster.get("CronJob", "clusters-demo/olm-collect-profiles").await?;
    let metadata = json!({"name": "olm-collect-profiles-1", "namespace": "clusters-demo"});
    let spec = &schedule["spec"]["jobTemplate"]["spec"];
    cluster.create(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})).await?;
    assert_declared(&settled(cluster, "clusters-demo", "olm-collect-profiles", "mgmt-infra").await);

    let moved = [
        &format!("clusters-demo/{MANAGER}"),
        "clusters-demo/multus-admission-controller",
        "clusters-demo/ovnkube-control-plane",
        "clusters-demo/ovnkube-control-plane",
        &format!("clusters-edge-eu/{MANAGER}"),
    ];
    assert_eq!(disturbed(cluster, &before).await?, moved);
    assert!(eviction_requests(cluster).await? >= 5);

    let left = uids(&cluster.list("Pod", "").await?);
    let gone = before.iter().filter(|pod| !left.contains(&pod["metadata"]["uid"].to_string()));
    let previewed = preview["pods"].as_array().unwrap().iter().map(|pod| json!([pod["outcome"], pod["name"]]));
    assert_eq!(Value::from_iter(previewed), Value::from_iter(gone.map(|pod| json!(["Move", pod["metadata"]["name"]]))));
    let name = edge["metadata"]["name"].as_str().unwrap();
    let explained = parse(&berth(cluster, &["explain", "pod", name, "-o", "json"]).await.success());
    assert_eq!((&explained["verdict"], &explained["policies"][0]["name"]), (&json!("Placed"), &json!(NAME)));
    assert_eq!(explained["constraints"][0]["from"], "HostedCluster clusters/edge.eu", "{explained:#}");
    Ok(())
}

async fn edits_are_followed(hub: &Objects, cluster: &Cluster) -> Result<()> {
    let before = cluster.list("Pod", "").await?;
    let old = settled(cluster, "clusters-new-eu", "unheard-of", "mgmt-infra").await;
    let (zone, node) =
        if old["spec"]["nodeName"] == "mgmt-infra-0" { ("zone-b", "mgmt-infra-1") } else { ("zone-a", "mgmt-infra-0") };
    cluster.patch("HostedCluster", "clusters/new.eu", json!({"spec": {"nodeSelector": {ZONE: zone}}})).await?;
    settled(cluster, "clusters-new-eu", "unheard-of", node).await;

    // The owner's value stands against the policy's.
    let spec = json!({"targets": [{"hostedClusters": {"names": ["new.eu"]}}], "nodeSelector": {ZONE: "zone-c"}});
    hub.patch("NodePlacement", &format!("berth-policies/{NAME}"), json!({"spec": spec})).await?;
    wait_findings(hub, NAME, &["Conflict OwnerDeclares new.eu"]).await;
    assert_eq!(disturbed(cluster, &before).await?, ["clusters-new-eu/unheard-of"]);

    cluster.delete("CustomResourceDefinition", "hostedclusters.hypershift.openshift.io").await?;
    eventually_eq("the pods checked", 0, async || Ok(wait_findings(hub, NAME, &[]).await["checked"].clone())).await;
    Ok(())
}

fn assert_declared(pod: &Value) {
    assert_eq!(pod["spec"]["nodeSelector"], json!({INFRA_ROLE: ""}), "{pod:#}");
    assert_eq!(pod["metadata"]["labels"]["example.com/cost-center"], "cc-1042", "{pod:#}");
    assert!(tolerates(pod, INFRA_ROLE) && tolerates(pod, "hypershift.openshift.io/control-plane"), "{pod:#}");
}
