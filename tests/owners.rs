//! Kamaji, OLM's catalogs, OLM v1 and ACM's klusterlets: each owner's declaration reaches its pods, under one policy.

use anyhow::Result;
use berth_sandbox::documents;
use serde_json::{Value, json};

use crate::harness::declared::*;
use crate::harness::policy::*;
use crate::harness::*;

const NODES: &str = include_str!("fixtures/olm.yaml");
const NAME: &str = "owners";
const POLICY: &str = "
apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: owners, namespace: berth-policies}
spec:
  placementRef: {name: production}
  mode: Evict
  targets:
    - tenantControlPlanes: {}
    - catalogSources: {}
    - clusterExtensions: {}
    - hostedClusters: {includeKlusterlet: true}
  eviction: {allow: [SingleReplica]}
";
/// `DECLARED` stands for a selector and a toleration for the infra nodes.
const OWNERS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: shared}}
---
apiVersion: kamaji.clastix.io/v1alpha1
kind: TenantControlPlane
metadata: {name: acme, namespace: shared}
spec: {controlPlane: {deployment: DECLARED}}
---
apiVersion: operators.coreos.com/v1alpha1
kind: CatalogSource
metadata: {name: community, namespace: shared}
spec: {sourceType: grpc, grpcPodConfig: DECLARED}
---
apiVersion: olm.operatorframework.io/v1
kind: ClusterExtension
metadata: {name: argo}
spec: {namespace: shared, config: {configType: Inline, inline: {deploymentConfig: DECLARED}}}
---
{apiVersion: hypershift.openshift.io/v1beta1, kind: HostedCluster, metadata: {name: web, namespace: shared}, spec: DECLARED}
---
{apiVersion: operator.open-cluster-management.io/v1, kind: Klusterlet, metadata: {name: klusterlet}, spec: {clusterName: mce}}
";

#[tokio::test]
async fn each_kind_of_owner_has_its_pods_audited_moved_and_steered() -> Result<()> {
    let fleet = Fleet::with(1).start().await;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    futures::future::try_join_all(berth_sandbox::owner_crds().iter().map(|crd| cluster.apply_object(crd))).await?;
    load_nodes(cluster, NODES).await?;
    let declared =
        json!({"nodeSelector": {INFRA_ROLE: ""}, "tolerations": [{"key": INFRA_ROLE, "operator": "Exists"}]});
    cluster.apply(&OWNERS.replace("DECLARED", &declared.to_string())).await?;

    running_pods_are_found_and_moved(hub, cluster).await?;
    first_pods_land_right(cluster).await?;
    a_stuck_unpack_pod_is_reported(hub, cluster).await
}

async fn running_pods_are_found_and_moved(hub: &Objects, cluster: &Cluster) -> Result<()> {
    let mut tenant = deployment("shared", "acme", 1, json!({}));
    tenant["spec"]["template"]["metadata"]["labels"]["kamaji.clastix.io/name"] = json!("acme");
    let mut operator = deployment("shared", "argo", 1, json!({}));
    operator["metadata"]["labels"] = json!({"olm.operatorframework.io/owner-kind": "ClusterExtension", "olm.operatorframework.io/owner-name": "argo"});
    operator["spec"]["template"]["metadata"]["annotations"] = json!({"olm.operatorNamespace": "shared"});
    cluster.load(vec![tenant, operator, deployment("shared", "neighbour", 1, json!({}))]).await?;
    let before = ready_pods(cluster, "shared", 3).await;
    assert_eq!(audited(cluster).await?, ["Misplaced shared Deployment/acme", "Misplaced shared Deployment/argo"]);

    enforce(hub, POLICY).await?;
    for name in ["acme", "argo"] {
        assert!(is_steered(&settled(cluster, "shared", name, "olm-infra").await));
    }
    assert_eq!(disturbed(cluster, &before).await?, ["shared/acme", "shared/argo"]);
    Ok(())
}

async fn first_pods_land_right(cluster: &Cluster) -> Result<()> {
    let labels = json!({"open-cluster-management.io/created-by-klusterlet": "klusterlet-mce-web"});
    let metadata = json!({"name": "klusterlet-mce-web", "labels": labels});
    cluster.apply_object(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await?;
    assert!(is_steered(&bare_pod(cluster, "klusterlet-mce-web", "klusterlet-agent").await?));

    let uid = cluster.get("CatalogSource", "shared/community").await?["metadata"]["uid"].take();
    let owner = json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource", "name": "community", "uid": uid,
        "controller": true,
    });
    let labels = json!({"olm.catalogSource": "", "catalogsource.operators.coreos.com/update": "community"});
    let metadata = json!({"name": "polling", "namespace": "shared", "labels": labels, "ownerReferences": [owner]});
    let spec = json!({"containers": [{"name": "main", "image": "registry.example/main:1"}]});
    let polling = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    assert!(is_steered(&cluster.create(&polling).await?));

    cluster.create(&unpack_job("shared", "fits", "10m")?).await?;
    let unpacking = settled(cluster, "shared", "fits", "olm-infra").await;
    assert_eq!(unpacking["spec"]["nodeSelector"], json!({"kubernetes.io/os": "linux", INFRA_ROLE: ""}));
    Ok(())
}

/// The policy names only the Subscription's namespace, and does not evict. So the agent watches few other pods.
async fn a_stuck_unpack_pod_is_reported(hub: &Objects, cluster: &Cluster) -> Result<()> {
    cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: olm}}").await?;
    let subscription = "{apiVersion: operators.coreos.com/v1alpha1, kind: Subscription,
        metadata: {name: widget, namespace: shared}, spec: {name: widget, source: vendor, sourceNamespace: olm}}";
    cluster.apply(subscription).await?;
    let spec = json!({"mode": "Enforce", "targets": [{"subscriptions": {"namespaces": {"names": ["shared"]}}}]});
    hub.patch("NodePlacement", &format!("berth-policies/{NAME}"), json!({"spec": spec})).await?;
    cluster.create(&unpack_job("olm", "huge", "1000")?).await?;
    wait_findings(hub, NAME, &["Pending UnpackPending huge"]).await;

    cluster.patch("Job", "olm/huge", json!({"spec": {"suspend": true}})).await?;
    wait_findings(hub, NAME, &[]).await;
    Ok(())
}

fn unpack_job(namespace: &str, name: &str, cpu: &str) -> Result<Value> {
    let job = format!(
        "
apiVersion: batch/v1
kind: Job
metadata: {{name: {name}, namespace: {namespace}}}
spec:
  template:
    metadata: {{labels: {{operatorframework.io/bundle-unpack-ref: {name}}}}}
    spec:
      restartPolicy: Never
      nodeSelector: {{kubernetes.io/os: linux}}
      containers: [{{name: extract, image: 'registry.example/opm:1', resources: {{requests: {{cpu: '{cpu}'}}}}}}]
"
    );
    Ok(documents(&job)?.remove(0))
}
