//! Reads the objects that stand for hosted clusters: whether each control plane is ready, and where its kubeconfig is.

use std::collections::BTreeMap;

use berth_crds::{berth::SourceKind, key::ObjectKey, kind::Kind, names};
use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

const HOSTED_CLUSTERS: Kind = Kind::new("hypershift.openshift.io", "v1beta1", "HostedCluster", "hostedclusters");
const TENANT_CONTROL_PLANES: Kind =
    Kind::new("kamaji.clastix.io", "v1alpha1", "TenantControlPlane", "tenantcontrolplanes");
const CLUSTERS: Kind = Kind::new("cluster.x-k8s.io", "v1beta2", "Cluster", "clusters");
const OLDER_CLUSTERS: Kind = Kind { version: "v1beta1", ..CLUSTERS };

/// The versions in which a kind of source may be served, the newest first.
pub fn versions(kind: SourceKind) -> &'static [Kind] {
    match kind {
        SourceKind::HostedCluster => &[HOSTED_CLUSTERS],
        SourceKind::TenantControlPlane => &[TENANT_CONTROL_PLANES],
        SourceKind::ClusterAPI => &[CLUSTERS, OLDER_CLUSTERS],
        SourceKind::Klusterlet => &[],
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub key: ObjectKey,
    pub uid: String,
    pub created: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    /// Where the kubeconfig is, or why the control plane is not ready.
    pub kubeconfig: Result<SecretEntry, &'static str>,
}

/// One key of a Secret in the source's own namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct SecretEntry {
    pub name: String,
    pub key: &'static str,
}

impl Source {
    pub fn read(kind: SourceKind, object: &DynamicObject) -> Self {
        let is_deleted = object.metadata.deletion_timestamp.is_some();
        Self {
            key: ObjectKey::of(&object.metadata),
            uid: object.uid().unwrap_or_default(),
            created: object.metadata.creation_timestamp.as_ref().map(|time| time.0),
            labels: object.labels().clone(),
            kubeconfig: if is_deleted {
                Err("it is being deleted")
            } else {
                kubeconfig(kind, &object.name_any(), &object.data["status"])
            },
        }
    }
}

fn kubeconfig(kind: SourceKind, name: &str, status: &Value) -> Result<SecretEntry, &'static str> {
    let is_true = |type_: &str| {
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == type_ && condition["status"] == "True")
    };
    let own_name = format!("{name}-kubeconfig");
    let (secret, key) = match kind {
        SourceKind::HostedCluster if is_true("Available") => (status["kubeconfig"]["name"].as_str(), "kubeconfig"),
        SourceKind::HostedCluster => return Err("its condition Available is not True"),
        SourceKind::TenantControlPlane => match status["kubernetesResources"]["version"]["status"].as_str() {
            // The API server goes on serving while Kamaji upgrades it.
            Some("Ready" | "Upgrading") => (status["kubeconfig"]["admin"]["secretName"].as_str(), "admin.conf"),
            _ => return Err("its status is not Ready"),
        },
        _ if status["initialization"]["controlPlaneInitialized"] == true || status["controlPlaneReady"] == true => {
            (Some(&*own_name), "value")
        }
        _ => return Err("its control plane is not initialized"),
    };
    let name = secret.filter(|name| names::dns_subdomain(name).is_ok()).ok_or("its status names no kubeconfig")?;
    Ok(SecretEntry { name: name.into(), key })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{SourceKind::*, *};

    #[test]
    fn each_kind_says_in_its_own_way_when_its_kubeconfig_works() {
        let hosted = |available, secret| json!({"conditions": [{"type": "Available", "status": available}], "kubeconfig": {"name": secret}});
        let tenant = |state| json!({"kubernetesResources": {"version": {"status": state}}, "kubeconfig": {"admin": {"secretName": "s"}}});
        let cases = [
            (HostedCluster, hosted("True", "s"), Some("s kubeconfig")),
            (HostedCluster, hosted("False", "s"), None),
            (HostedCluster, hosted("True", "../../other/secrets/s"), None),
            (HostedCluster, json!({"conditions": 7}), None),
            (TenantControlPlane, tenant("Ready"), Some("s admin.conf")),
            (TenantControlPlane, tenant("Sleeping"), None),
            (ClusterAPI, json!({"initialization": {"controlPlaneInitialized": true}}), Some("demo-kubeconfig value")),
            (ClusterAPI, json!({"controlPlaneReady": true}), Some("demo-kubeconfig value")),
            (ClusterAPI, json!(null), None),
        ];
        for (kind, status, expected) in cases {
            let found = kubeconfig(kind, "demo", &status).map(|entry| format!("{} {}", entry.name, entry.key));
            assert_eq!(found.ok().as_deref(), expected, "{kind} {status}");
        }
    }
}
