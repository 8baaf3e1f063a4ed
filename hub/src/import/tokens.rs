//! The join tokens of imports. Each works once, and for one cluster.

use std::time::Duration;

use berth_crds::ocm::ManagedCluster;
use berth_runtime::{
    api::ignore_not_found,
    token::{Gateway, Record, Token},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
};

/// On a token's Secret: the cluster that it imports.
const CLUSTER_LABEL: &str = "berth.dev/imports";

/// Stores a new token, which is deleted with its cluster. Returns it with the time at which it expires.
pub async fn issue(
    secrets: &Api<Secret>,
    gateway: &Gateway,
    cluster: &ManagedCluster,
    record: Record,
    lifetime: Duration,
) -> anyhow::Result<(Token, Timestamp)> {
    let record = Record { cluster: Some(cluster.name_any()), uses: 1, ..record };
    let (token, expires, mut secret) = record.issue(gateway, lifetime)?;
    secret.labels_mut().insert(CLUSTER_LABEL.into(), cluster.name_any());
    secret.metadata.owner_references = cluster.owner_ref(&()).map(|owner| vec![owner]);
    secrets.create(&PostParams::default(), &secret).await?;
    Ok((token, expires))
}

/// Deletes the cluster's tokens but for the one with the ID `kept`, so that renewals leave nothing behind.
pub async fn revoke_others(secrets: &Api<Secret>, cluster: &str, kept: &str) -> kube::Result<()> {
    let own = secrets.list_metadata(&ListParams::default().labels(&format!("{CLUSTER_LABEL}={cluster}"))).await?;
    for name in own.iter().map(ResourceExt::name_any) {
        if Record::secret_name(kept).as_ref() != Some(&name) {
            ignore_not_found(secrets.delete(&name, &DeleteParams::default()).await)?;
        }
    }
    Ok(())
}
