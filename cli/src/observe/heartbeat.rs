//! Tells whether any hub replica still writes. If none does, every status on the hub may be out of date.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use berth_hub::{HEARTBEAT, REPLICA_LABEL};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::{access::Reader, connection::failed};

/// An older heartbeat may only mean that a clock is wrong, so then the next heartbeat is waited for.
const MAX_HEARTBEAT_AGE: Duration = Duration::from_secs(20);

fn is_recent(renewed: &Timestamp) -> bool {
    Timestamp::now().duration_since(*renewed).unsigned_abs() < MAX_HEARTBEAT_AGE
}

/// When each replica last renewed its Lease.
async fn heartbeats(client: &Client) -> Result<BTreeMap<String, Timestamp>> {
    let leases = Api::<Lease>::all(client.clone()).list(&ListParams::default().labels(REPLICA_LABEL)).await;
    let leases = leases.map_err(|error| failed("list leases", error))?;
    Ok(leases.into_iter().filter_map(|lease| Some((lease.name_any(), lease.spec?.renew_time?.0))).collect())
}

/// The replicas that write, by the names of their Leases. `None` if those cannot be listed.
pub async fn live_replicas(client: &Client) -> Option<BTreeSet<String>> {
    let mut replicas = heartbeats(client).await.ok()?;
    if !replicas.values().all(is_recent) {
        tokio::time::sleep(HEARTBEAT + Duration::from_secs(1)).await;
        let first = std::mem::replace(&mut replicas, heartbeats(client).await.ok()?);
        replicas.retain(|name, renewed| is_recent(renewed) || first.get(name) != Some(renewed));
    }
    Some(replicas.into_keys().collect())
}

/// Like [`silence`]. If the Leases are forbidden, the reader notes that.
pub async fn silence_as_seen_by(reader: &Reader) -> Result<Option<String>> {
    silence(&reader.client).await.or_else(|error| reader.do_without("leases", error).map(|()| None))
}

/// The warning to give if the hub has stopped writing.
pub(super) async fn silence(client: &Client) -> Result<Option<String>> {
    let newest = async || anyhow::Ok(heartbeats(client).await?.into_values().max());
    let first = newest().await?;
    if let Some(renewed) = first {
        if is_recent(&renewed) {
            return Ok(None);
        }
        tokio::time::sleep(HEARTBEAT + Duration::from_secs(1)).await;
        if newest().await? != Some(renewed) {
            return Ok(None);
        }
    }
    let since = first.map(|renewed| format!(" since {renewed:.0}")).unwrap_or_default();
    Ok(Some(format!(
        "no hub replica has renewed its Lease{since}, so everything here may be out of date; check the hub's pods and \
         their logs, and that its etcd has space"
    )))
}

/// Lets the reader note if the Leases are forbidden, for a view that asks for [`silence`] later.
pub async fn check_permission(reader: &Reader) -> Result<()> {
    heartbeats(&reader.client).await.map(drop).or_else(|error| reader.do_without("leases", error))
}
