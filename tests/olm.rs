//! Operators: a Subscription's `spec.config` reaches its operator's pods, through edits and upgrades, and no others.

use anyhow::Result;
use serde_json::{Value, json};

use crate::harness::declared::*;
use crate::harness::policy::*;
use crate::harness::*;

const FIXTURE: &str = include_str!("fixtures/olm.yaml");
const POLICY: &str = include_str!("../examples/operators/policy.yaml");
const NAME: &str = "operators";
const SUBSCRIPTION: &str = "vault/vault";

#[tokio::test]
async fn a_new_operators_pods_follow_its_subscription_through_upgrades_and_edits() -> Result<()> {
    let fleet = Fleet::with(1).start().await;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    load_nodes(cluster, FIXTURE).await?;
    enforce(hub, POLICY).await?;
    install_owner_crds(cluster).await?;
    first_pods_land_right(cluster).await?;
    upgrades_and_edits_are_followed(hub, cluster).await?;
    withdraw(hub, cluster, NAME).await
}

async fn first_pods_land_right(cluster: &Cluster) -> Result<()> {
    cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: vault}}").await?;
    cluster.apply_object(&like(FIXTURE, "Subscription", "vault", "vault")?).await?;
    install(cluster, "vault.v1", "vault-operator").await?;
    assert_declared(&settled(cluster, "vault", "vault-operator", "olm-infra").await);
    assert_eq!(eviction_requests(cluster).await?, 0);
    cluster.patch_status("Subscription", SUBSCRIPTION, json!({"installedCSV": "vault.v1"})).await.map(drop)
}

#[tokio::test]
async fn misplaced_pods_are_found_and_moved() -> Result<()> {
    let fleet = Fleet::with(1).start().await;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    install_owner_crds(cluster).await?;
    load_nodes(cluster, FIXTURE).await?;
    load_fixture(cluster, FIXTURE).await?;
    let (before, versions) = (ready_pods(cluster, "", 5).await, cluster.list("ClusterServiceVersion", "").await?);
    let faults = ["etcd-backup-operator", "etcd-operator"]
        .map(|name| format!("Misplaced openshift-operators Deployment/{name}"));
    assert_eq!(audited(cluster).await?, faults);

    enforce(hub, POLICY).await?;
    for name in ["etcd-operator", "etcd-backup-operator"] {
        assert_declared(&settled(cluster, "openshift-operators", name, "olm-infra").await);
    }
    wait_condition(hub, "NodePlacement", &format!("berth-policies/{NAME}"), "Compliant", "True").await;
    assert_eq!(audited(cluster).await?, [""; 0]);

    let moved = ["openshift-operators/etcd-backup-operator", "openshift-operators/etcd-operator"];
    assert_eq!(disturbed(cluster, &before).await?, moved);
    assert_eq!(cluster.list("ClusterServiceVersion", "").await?, versions);
    Ok(())
}

async fn upgrades_and_edits_are_followed(hub: &Objects, cluster: &Cluster) -> Result<()> {
    let (before, evictions) = (cluster.list("Pod", "").await?, eviction_requests(cluster).await?);
    install(cluster, "vault.v2", "vault-manager").await?;
    let upgraded = settled(cluster, "vault", "vault-manager", "olm-infra").await;
    assert_declared(&upgraded);
    assert_eq!(eviction_requests(cluster).await?, evictions);
    cluster.patch_status("Subscription", SUBSCRIPTION, json!({"installedCSV": "vault.v2"})).await?;
    cluster.delete("Deployment", "vault/vault-operator").await?;
    cluster.delete("ClusterServiceVersion", "vault/vault.v1").await?;

    let node = if upgraded["spec"]["nodeName"] == "olm-infra-0" { "olm-infra-1" } else { "olm-infra-0" };
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    cluster.patch("Subscription", SUBSCRIPTION, json!({"spec": {"config": {"affinity": affinity}}})).await?;
    assert_eq!(settled(cluster, "vault", "vault-manager", node).await["spec"]["affinity"], affinity);
    eventually_eq("the pods checked", 1, async || Ok(wait_findings(hub, NAME, &[]).await["checked"].clone())).await;
    assert_eq!(disturbed(cluster, &before).await?, ["vault/vault-operator"]);
    Ok(())
}

/// Does what an OLM that forgets `spec.config` does to install a version, short of setting `installedCSV`.
async fn install(cluster: &Cluster, version: &str, name: &str) -> Result<()> {
    let status = json!({"currentCSV": version, "lastUpdated": "2026-01-01T00:00:00Z"});
    cluster.patch_status("Subscription", SUBSCRIPTION, status).await?;
    let mut workload = deployment("vault", name, 1, json!({"nodeSelector": {"node-role.kubernetes.io/worker": ""}}));
    let mut object = like(FIXTURE, "ClusterServiceVersion", "vault", version)?;
    object["spec"]["install"]["spec"]["deployments"] = json!([{"name": name, "spec": workload["spec"]}]);
    cluster.apply_object(&object).await?;
    workload["spec"]["template"]["metadata"]["annotations"] = json!({"olm.operatorNamespace": "vault"});
    cluster.apply_object(&workload).await.map(drop)
}

fn assert_declared(pod: &Value) {
    assert_eq!(pod["spec"]["nodeSelector"], json!({"kubernetes.io/os": "linux", INFRA_ROLE: ""}), "{pod:#}");
    assert!(tolerates(pod, INFRA_ROLE), "{pod:#}");
}
