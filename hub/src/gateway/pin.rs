//! The Secret that pins one key to one ManagedCluster. It is deleted with the cluster.

use berth_crds::ocm::ManagedCluster;
use berth_runtime::store;
use k8s_openapi::api::core::v1::Secret;
use kube::{Resource, ResourceExt};

use crate::fleet::Pin;

pub const SECRET_TYPE: &str = "berth.dev/agent-key";
const PREFIX: &str = "berth-agent-key-";

pub fn secret_name(cluster: &str) -> String {
    format!("{PREFIX}{cluster}")
}

pub fn cluster_of(secret_name: &str) -> Option<&str> {
    secret_name.strip_prefix(PREFIX)
}

pub fn read(secret: &Secret) -> Option<Pin> {
    Some(Pin { uid: store::text(secret, "clusterUID")?.into(), key: store::text(secret, "keyFingerprint")?.into() })
}

pub fn write(cluster: &ManagedCluster, key: &str) -> Secret {
    let entries = [("clusterUID", cluster.uid().unwrap_or_default()), ("keyFingerprint", key.into())];
    let mut secret = store::secret(&secret_name(&cluster.name_any()), SECRET_TYPE, entries);
    secret.metadata.owner_references = cluster.owner_ref(&()).map(|owner| vec![owner]);
    secret
}
