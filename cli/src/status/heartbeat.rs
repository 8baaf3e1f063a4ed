//! Tells whether any hub replica still writes. If none does, every status on the hub may be out of date.

use std::time::Duration;

use berth_hub::{HEARTBEAT, REPLICA_LABEL};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, api::ListParams};

/// An older heartbeat may only mean that a clock is wrong, so then the next heartbeat is waited for.
const MAX_HEARTBEAT_AGE: Duration = Duration::from_secs(20);

/// The warning to give if the hub has stopped writing. `None` if it writes, or if its Leases cannot be listed.
pub async fn silence(client: &Client) -> Option<String> {
    let newest = async || {
        let leases = Api::<Lease>::all(client.clone()).list(&ListParams::default().labels(REPLICA_LABEL)).await.ok()?;
        Some(leases.into_iter().filter_map(|lease| Some(lease.spec?.renew_time?.0)).max())
    };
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
