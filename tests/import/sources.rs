//! The three kinds of source, as their controllers write them.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::harness::*;

pub const GUEST_SET: &str = "
{apiVersion: cluster.open-cluster-management.io/v1beta2, kind: ManagedClusterSet, metadata: {name: guests}, spec: {}}
---
{apiVersion: cluster.open-cluster-management.io/v1beta2, kind: ManagedClusterSetBinding,
  metadata: {name: guests, namespace: berth-policies}, spec: {clusterSet: guests}}
";

pub struct SourceKind {
    /// Its name in a ClusterImport.
    pub source: &'static str,
    kind: &'static str,
    spec: fn() -> Value,
    /// The ending of its Secret's name, and the kubeconfig's key there.
    secret: (&'static str, &'static str),
    /// Its status once it is ready, given its Secret's name.
    status: fn(&str) -> Value,
}

pub const HOSTED_CLUSTER: SourceKind = SourceKind {
    source: "HostedCluster",
    kind: "hypershift.openshift.io/v1beta1/HostedCluster",
    spec: || {
        let recorded = documents(include_str!("../fixtures/hosted-control-plane.yaml")).unwrap();
        recorded.into_iter().find(|object| object["kind"] == "HostedCluster").unwrap()["spec"].take()
    },
    secret: ("admin-kubeconfig", "kubeconfig"),
    status: |secret| {
        let available = json!({"type": "Available", "status": "True", "reason": "AsExpected", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        json!({"kubeconfig": {"name": secret}, "conditions": [available]})
    },
};

pub const KINDS: [SourceKind; 3] = [
    HOSTED_CLUSTER,
    SourceKind {
        source: "TenantControlPlane",
        kind: "kamaji.clastix.io/v1alpha1/TenantControlPlane",
        spec: || json!({"controlPlane": {"service": {"serviceType": "LoadBalancer"}}, "kubernetes": {"version": "v1.34.0", "kubelet": {}}, "networkProfile": {}}),
        secret: ("admin-kubeconfig", "admin.conf"),
        status: |secret| json!({"kubeconfig": {"admin": {"secretName": secret}}, "kubernetesResources": {"version": {"status": "Ready"}}}),
    },
    SourceKind {
        source: "ClusterAPI",
        kind: "cluster.x-k8s.io/v1beta2/Cluster",
        spec: || json!({"controlPlaneEndpoint": {"host": "capi.example", "port": 6443}}),
        secret: ("kubeconfig", "value"),
        status: |_| json!({"initialization": {"controlPlaneInitialized": true}}),
    },
];

/// The real CRDs if `../shared` has them, and otherwise the sandbox's stand-ins.
pub async fn install_crds(host: &Objects) -> Result<()> {
    let mut crds = berth_sandbox::owner_crds();
    if let Some(upstream) = shared_file("upstream") {
        crds.clear();
        for file in ["hypershift/hostedclusters.yaml", "kamaji/tenantcontrolplanes.yaml", "cluster-api/clusters.yaml"] {
            crds.extend(documents(&std::fs::read_to_string(upstream.join(file))?)?);
        }
    }
    futures::future::try_join_all(crds.iter().map(|crd| host.apply_object(crd))).await.map(drop)
}

impl SourceKind {
    /// Creates `namespace/name`, whose control plane is not ready.
    pub async fn create(&self, host: &Objects, key: &str, labels: Value) -> Result<()> {
        let ((namespace, name), (api_version, kind)) =
            key.split_once('/').zip(self.kind.rsplit_once('/')).context(key.to_owned())?;
        let metadata = json!({"name": name, "namespace": namespace, "labels": labels});
        host.apply_object(
            &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": (self.spec)()}),
        )
        .await
        .map(drop)
    }

    pub async fn make_ready(&self, host: &Objects, key: &str, kubeconfig: &str) -> Result<()> {
        let (namespace, name) = key.split_once('/').context(key.to_owned())?;
        let secret = format!("{name}-{}", self.secret.0);
        let metadata = json!({"name": secret, "namespace": namespace});
        host.apply_object(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {self.secret.1: kubeconfig}})).await?;
        host.patch_status(self.kind, key, (self.status)(&secret)).await.map(drop)
    }
}
