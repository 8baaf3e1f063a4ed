//! Deletes each ClusterReport whose cluster is gone, also one that a write under way has put back.

use berth_crds::{berth::ClusterReport, ocm::ManagedCluster};
use kube::{Api, Client, api::DeleteParams};

use crate::{
    fleet::{Fleet, Index, ThrottledResync},
    write,
};

pub async fn run(client: &Client, fleet: &Fleet) -> anyhow::Result<()> {
    let mut resync = ThrottledResync::new(fleet, "orphan reports");
    let mut retry_after = None;
    loop {
        let orphans = resync.next(retry_after, orphans).await;
        let delete =
            |cluster: String| async move { write::attempt("ClusterReport", &cluster, delete(client, &cluster)).await };
        retry_after = write::each(orphans, delete).await;
    }
}

fn orphans(index: &Index) -> Vec<String> {
    index.reports.keys().filter(|cluster| !index.clusters.contains_key(*cluster)).cloned().collect()
}

async fn delete(client: &Client, cluster: &str) -> kube::Result<()> {
    // The index may just not have the cluster yet.
    if Api::<ManagedCluster>::all(client.clone()).get_metadata_opt(cluster).await?.is_none() {
        Api::<ClusterReport>::all(client.clone()).delete(cluster, &DeleteParams::default()).await?;
    }
    Ok(())
}
