//! The Secret that pins one key, and one cluster's `kube-system`, to one ManagedCluster. It is deleted with that.

use berth_crds::ocm::ManagedCluster;
use berth_runtime::store;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Resource, ResourceExt, api::PostParams};

/// The one key that may speak for a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    /// The UID of the ManagedCluster that was joined.
    pub uid: String,
    pub key: String,
    /// The UID of the cluster's `kube-system`. Empty until an agent has sent it.
    pub kube_system_uid: String,
}

pub const SECRET_TYPE: &str = "berth.dev/agent-key";
const PREFIX: &str = "berth-agent-key-";

pub fn secret_name(cluster: &str) -> String {
    format!("{PREFIX}{cluster}")
}

pub fn cluster_of(secret_name: &str) -> Option<&str> {
    secret_name.strip_prefix(PREFIX)
}

pub fn read(secret: &Secret) -> Option<Pin> {
    Some(Pin {
        uid: store::text(secret, "clusterUID")?.into(),
        key: store::text(secret, "keyFingerprint")?.into(),
        kube_system_uid: store::text(secret, "kubeSystemUID").unwrap_or_default().into(),
    })
}

pub fn write(cluster: &ManagedCluster, key: &str, kube_system_uid: &str) -> Secret {
    let entries = [
        ("clusterUID", cluster.uid().unwrap_or_default()),
        ("keyFingerprint", key.into()),
        ("kubeSystemUID", kube_system_uid.into()),
    ];
    let mut secret = store::secret(&secret_name(&cluster.name_any()), SECRET_TYPE, entries);
    secret.metadata.owner_references = cluster.owner_ref(&()).map(|owner| vec![owner]);
    secret
}

/// Saves `secret` in place of the version that was read. False if another wrote first.
pub async fn save(secrets: &Api<Secret>, mut secret: Secret, read: Option<&Secret>) -> kube::Result<bool> {
    let saved = match read {
        Some(read) => {
            secret.metadata.resource_version = read.resource_version();
            secrets.replace(&read.name_any(), &PostParams::default(), &secret).await
        }
        None => secrets.create(&PostParams::default(), &secret).await,
    };
    match saved {
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_already_exists() => Ok(false),
        saved => saved.map(|_| true),
    }
}

/// Adds the UID of `kube-system` to a pin that has none, if it is still the pin of `key`.
pub async fn complete(secrets: &Api<Secret>, cluster: &str, key: &str, kube_system_uid: &str) -> kube::Result<()> {
    let Some(stored) = secrets.get_opt(&secret_name(cluster)).await? else { return Ok(()) };
    if read(&stored).is_some_and(|pin| pin.key == key && pin.kube_system_uid.is_empty()) {
        let mut secret = stored.clone();
        secret.data.get_or_insert_default().insert("kubeSystemUID".into(), ByteString(kube_system_uid.into()));
        if save(secrets, secret, Some(&stored)).await? {
            tracing::info!(cluster, uid = kube_system_uid, "pinned the UID of the cluster's kube-system");
        }
    }
    Ok(())
}

impl Pin {
    /// Whether an agent with this `kube-system` is known to run in another cluster than the pinned one.
    pub fn excludes(&self, kube_system_uid: &str) -> bool {
        !self.kube_system_uid.is_empty() && !kube_system_uid.is_empty() && self.kube_system_uid != kube_system_uid
    }
}
