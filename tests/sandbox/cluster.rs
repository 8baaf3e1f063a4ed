//! A managed cluster of the sandbox behaves like a real one.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::harness::*;

const WORKLOADS: &str = "
apiVersion: v1
kind: Node
metadata:
  name: stuck
  annotations: {sandbox.berth.dev/ready: 'false'}
spec: {taints: [{key: reserved, effect: NoSchedule}]}
status: {capacity: {cpu: '2'}}
---
apiVersion: v1
kind: Namespace
metadata: {name: trial}
---
apiVersion: v1
kind: Pod
metadata: {name: waiting, namespace: trial}
spec: {nodeName: stuck, containers: [{name: main, image: none}]}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /disk}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: trial}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: once, namespace: trial}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: none}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
";

async fn ready_pods(cluster: &Objects, namespace: &str) -> Result<usize> {
    Ok(cluster.list("Pod", namespace).await?.iter().filter(|pod| condition(pod, "Ready")["status"] == "True").count())
}

#[tokio::test]
async fn a_managed_cluster_runs_workloads_and_survives_restarts() -> Result<()> {
    let mut cluster = Standalone::start(Role::Managed, 0).await;
    futures::future::try_join_all(berth_sandbox::owner_crds().iter().map(|crd| cluster.apply_object(crd))).await?;
    load_fixture(&cluster, INFRA).await?;
    let pods = documents(INFRA)?.iter().filter(|object| object["kind"] == "Pod").count();
    eventually_eq("the fixture's Ready pods", pods, async || ready_pods(&cluster, "").await).await;
    let catalog = cluster.get("CatalogSource", "openshift-marketplace/redhat-operators").await?;
    let pod = cluster.get("Pod", "openshift-marketplace/redhat-operators-c56ff").await?;
    assert_eq!(pod["metadata"]["ownerReferences"][0]["uid"], catalog["metadata"]["uid"]);

    // A pod that stops being Ready uses up its disruption budget.
    let budget = "openshift-monitoring/prometheus-k8s";
    wait_condition(&cluster, "PodDisruptionBudget", budget, "DisruptionAllowed", "True").await;
    let hold = |value| json!({"metadata": {"annotations": {READY_ANNOTATION: value}}});
    cluster.patch("Pod", "openshift-monitoring/prometheus-k8s-0", hold("false")).await?;
    wait_condition(&cluster, "PodDisruptionBudget", budget, "DisruptionAllowed", "False").await;

    // Everything carries on after a crash of the store and the API server.
    cluster.plane.apiserver.kill();
    cluster.plane.etcd.start()?;
    cluster.plane.apiserver.start()?;
    cluster.plane.wait_ready().await?;

    // A node that a user adds keeps its own taint and resources.
    cluster.apply(WORKLOADS).await?;
    cluster.patch_status("Node", "stuck", json!({"allocatable": {"cpu": "2"}})).await?;
    let expected =
        json!([[{"key": "reserved", "effect": "NoSchedule"}], {"cpu": "2", "memory": "64Gi", "pods": "110"}]);
    eventually_eq("the new node", expected, async || {
        let node = cluster.get("Node", "stuck").await?;
        Ok(json!([node["spec"]["taints"], node["status"]["allocatable"]]))
    })
    .await;
    wait_condition(&cluster, "Pod", "trial/waiting", "Ready", "False").await;
    cluster.patch("Node", "stuck", hold("true")).await?;
    eventually_eq("the Ready pods", 2, async || ready_pods(&cluster, "trial").await).await;

    // A service account has only the permissions that it is given.
    let account = Objects::connect(&cluster.kubeconfig_for("trial", "default").await?).await?;
    let refusal = kube::Api::<Pod>::namespaced(account.client(), "trial").get("waiting").await.unwrap_err();
    assert!(refusal.to_string().contains("\"system:serviceaccount:trial:default\" cannot get"), "{refusal}");

    // A paused controller manager collects no garbage until it is resumed.
    cluster.plane.controller_manager.as_mut().unwrap().pause()?;
    cluster.delete("Deployment", "openshift-console/console").await?;
    consistently("the pods stay", std::time::Duration::from_secs(1), async || {
        ensure!(ready_pods(&cluster, "openshift-console").await? == 4);
        Ok(())
    })
    .await;
    cluster.plane.controller_manager.as_mut().unwrap().resume()?;
    eventually_eq("the console's pods", 2, async || Ok(cluster.list("Pod", "openshift-console").await?.len())).await;
    cluster.delete("Namespace", "trial").await?;
    wait_gone(&cluster, "Namespace", "trial").await;
    Ok(())
}
