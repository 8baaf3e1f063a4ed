//! Deletes each ClusterReport whose cluster is gone, also one that a write under way has put back.

use std::time::Duration;

use berth_crds::{berth::ClusterReport, ocm::ManagedCluster};
use kube::{Api, Client, api::DeleteParams};
use tokio::time::timeout;

use super::{Fleet, Index};
use crate::write;

pub async fn sweep(client: &Client, fleet: &Fleet) -> anyhow::Result<()> {
    let orphans =
        |index: &Index| Vec::from_iter(index.reports.keys().filter(|it| !index.clusters.contains_key(*it)).cloned());
    let (mut passes, mut retry) = (fleet.passes(), None);
    loop {
        for cluster in passes.next(retry.take(), orphans).await {
            if let Err(error) =
                timeout(write::DEADLINE, delete(client, &cluster)).await.unwrap_or_else(|it| Err(it.into()))
            {
                tracing::warn!(cluster, "cannot delete its ClusterReport: {error:#}; trying again");
                retry = Some(Duration::from_secs(5));
            }
        }
    }
}

async fn delete(client: &Client, cluster: &str) -> anyhow::Result<()> {
    // The index may just not have the cluster yet.
    if Api::<ManagedCluster>::all(client.clone()).get_metadata_opt(cluster).await?.is_some() {
        return Ok(());
    }
    match Api::<ClusterReport>::all(client.clone()).delete(cluster, &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        outcome => Ok(outcome.map(drop)?),
    }
}
