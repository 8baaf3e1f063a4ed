//! Tells whether any hub replica still writes. If none does, every status on the hub may be out of date.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use berth_hub::{HEARTBEAT, REPLICA_LABEL};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt, api::ListParams};

/// An older heartbeat may only mean that a clock is wrong, so then the next heartbeat is waited for.
const MAX_HEARTBEAT_AGE: Duration = Duration::from_secs(20);

/// When each replica last renewed its Lease. `None` if the Leases cannot be listed.
async fn heartbeats(client: &Client) -> Option<BTreeMap<String, Timestamp>> {
    let leases = Api::<Lease>::all(client.clone()).list(&ListParams::default().labels(REPLICA_LABEL)).await.ok()?;
    Some(leases.into_iter().filter_map(|lease| Some((lease.name_any(), lease.spec?.renew_time?.0))).collect())
}

/// The replicas that write, by the names of their Leases. `None` if those cannot be listed.
pub async fn live_replicas(client: &Client) -> Option<BTreeSet<String>> {
    let is_recent = |renewed: &Timestamp| Timestamp::now().duration_since(*renewed).unsigned_abs() < MAX_HEARTBEAT_AGE;
    let mut replicas = heartbeats(client).await?;
    if !replicas.values().all(is_recent) {
        tokio::time::sleep(HEARTBEAT + Duration::from_secs(1)).await;
        let first = std::mem::replace(&mut replicas, heartbeats(client).await?);
        replicas.retain(|name, renewed| is_recent(renewed) || first.get(name) != Some(renewed));
    }
    Some(replicas.into_keys().collect())
}

/// The warning to give if the hub has stopped writing. `None` if it writes, or if its Leases cannot be listed.
pub async fn silence(client: &Client) -> Option<String> {
    let newest = async || Some(heartbeats(client).await?.into_values().max());
    let first = newest().await?;
    if let Some(renewed) = first {
        if Timestamp::now().duration_since(renewed).unsigned_abs() < MAX_HEARTBEAT_AGE {
            return None;
        }
        tokio::time::sleep(HEARTBEAT + Duration::from_secs(1)).await;
        if newest().await? != Some(renewed) {
            return None;
        }
    }
    let since = first.map(|renewed| format!(" since {renewed:.0}")).unwrap_or_default();
    Some(format!(
        "no hub replica has renewed its Lease{since}, so everything here may be out of date; check the hub's pods and \
         their logs, and that its etcd has space"
    ))
}
