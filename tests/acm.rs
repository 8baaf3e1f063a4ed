//! A hub whose clusters and decisions are another product's. The tests play that product.
//!
//! One control plane is both the hub and its cluster, like ACM's `local-cluster`.

mod default_flags;

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use berth_crds::{manifest, ocm::GROUP};
use berth_sandbox::Server;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use serde_json::{Value, json};

use crate::harness::{policy::*, *};

const ASSIGNMENT: &str = "berth-policies.all";
const OBJECTS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: berth-policies}}
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata: {name: local}
spec: {hubAcceptsClient: true}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSet
metadata: {name: global}
spec: {clusterSelector: {selectorType: LabelSelector, labelSelector: {}}}
---
{apiVersion: cluster.open-cluster-management.io/v1beta2, kind: ManagedClusterSet, metadata: {name: other}}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: other, namespace: shop}
spec: {clusterSet: other}
";

fn foreign_crds() -> Result<Vec<Value>> {
    let shared = shared_file("upstream/ocm");
    let foreign = |mut crd: Crd| {
        crd.metadata.labels = None;
        let Some(folder) = &shared else { return Ok(json!(crd)) };
        let file = folder.join(format!("{}.yaml", crd.spec.names.plural));
        Ok(documents(&std::fs::read_to_string(file)?)?.remove(0))
    };
    manifest::hub_ocm().into_iter().map(foreign).collect()
}

async fn decide(hub: &Objects, namespace: &str, slice: &str, clusters: &[&str]) -> Result<()> {
    let metadata = json!({"namespace": namespace, "name": slice, "labels": {format!("{GROUP}/placement"): "all"}});
    hub.apply_object(
        &json!({"apiVersion": format!("{GROUP}/v1beta1"), "kind": "PlacementDecision", "metadata": metadata}),
    )
    .await?;
    let decisions: Vec<_> = clusters.iter().map(|name| json!({"clusterName": name, "reason": ""})).collect();
    hub.patch_status("PlacementDecision", &format!("{namespace}/{slice}"), json!({"decisions": decisions}))
        .await
        .map(drop)
}

/// Every object of the other product, and its CRDs.
async fn theirs(hub: &Objects) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for crd in manifest::hub_ocm() {
        objects.push(hub.get("CustomResourceDefinition", &crd.metadata.name.unwrap_or_default()).await?);
        objects.extend(hub.list(&crd.spec.names.kind, "").await?);
    }
    Ok(objects)
}

#[tokio::test(flavor = "multi_thread")]
async fn policies_run_beside_another_hub() -> Result<()> {
    let mut local = Standalone::start(Role::Bare, 0).await;
    let Cluster { agent, plane: hub, .. } = &mut *local;
    let hub = &*hub;
    let mut server = Server::hub(Path::new(BERTH), hub)?;
    server.set_flags(&["--controllers=policies"]);
    assert!(format!("{:#}", server.restart().await.unwrap_err()).contains("install ACM or OCM first"));
    assert_eq!(hub.list("CustomResourceDefinition", "").await?, [Value::Null; 0]);

    for crd in foreign_crds()? {
        hub.apply_object(&crd).await?;
    }
    hub.apply(OBJECTS).await?;
    decide(hub, "shop", "forged", &["local"]).await?;
    decide(hub, "berth-policies", "all-1", &["local"]).await?;
    hub.apply(include_str!("../examples/infra-nodes/binding.yaml")).await?;
    let metadata = json!({"name": "all", "namespace": "berth-policies"});
    hub.apply_object(
        &json!({"apiVersion": format!("{GROUP}/v1beta1"), "kind": "Placement", "metadata": metadata, "spec": {}}),
    )
    .await?;
    let before = theirs(hub).await?;

    server.restart().await?;
    let token = berth(hub, &["token", "create", "--cluster=local", "--set=other"]).await.success();
    agent.set_env("BERTH_TOKEN", token.trim());
    agent.restart().await?;
    steer_shop(hub, hub).await?;
    wait_condition(hub, "NodePlacement", "berth-policies/infra", "Accepted", "True").await;
    let assignments = hub.list("Assignment", "").await?;
    let names: Vec<_> = assignments.iter().map(|assignment| &assignment["metadata"]["name"]).collect();
    assert_eq!(names, [ASSIGNMENT], "the cluster is outside the set that is bound to shop");
    assert_eq!(theirs(hub).await?, before);
    assert_eq!(hub.find("MutatingWebhookConfiguration", "berth-admission").await?, None);

    let kept = async || {
        ensure!(uids(&hub.list("Assignment", "").await?) == uids(&assignments), "the Assignment was deleted");
        Ok(())
    };
    decide(hub, "berth-policies", "all-1", &[]).await?;
    consistently("a cluster in no slice keeps its Assignment", Duration::from_secs(2), kept).await;
    decide(hub, "berth-policies", "all-2", &["local"]).await?;
    consistently("a cluster in its new slice keeps it", Duration::from_secs(10), kept).await;
    decide(hub, "berth-policies", "all-2", &[]).await?;
    wait_gone(hub, "Assignment", ASSIGNMENT).await;
    Ok(())
}
