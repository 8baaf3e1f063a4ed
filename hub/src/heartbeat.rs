//! Renews this replica's own Lease. That one Lease shows that all the streams which the replica serves are alive.
//!
//! It also carries their receipts, and names those that have only just arrived.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_runtime::api;
use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{
    Api,
    api::{DeleteParams, Patch},
};
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::{
    fleet::{ARRIVALS_ANNOTATION, Affected, Fleet, HEARTBEAT, RECEIPTS_ANNOTATION, REPLICA_LABEL},
    write,
};

/// The receipts that are issued within this time share a write.
const RECEIPTS_DELAY: Duration = Duration::from_millis(200);

pub async fn run(leases: Api<Lease>, replica: String, fleet: Arc<Fleet>) -> anyhow::Result<()> {
    let mut ticks = interval(HEARTBEAT);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = ticks.tick() => {}
            () = fleet.receipts.issued.notified() => sleep(RECEIPTS_DELAY).await,
        }
        if let Err(error) = api::with_timeout_of(HEARTBEAT, renew(&leases, &replica, &fleet)).await {
            tracing::warn!(error = api::describe(&error), "cannot renew this replica's Lease");
        }
        // Neither a missing heartbeat nor a list that never ends causes an event, so the streams are told to look.
        if fleet.read().observing_since(Instant::now()).is_none() {
            fleet.notify(Affected::All);
        }
    }
}

/// Also deletes the Lease of one replica that is long gone.
async fn renew(leases: &Api<Lease>, replica: &str, fleet: &Fleet) -> kube::Result<()> {
    let arrivals = fleet.read().arrivals.annotation();
    let annotations = [(RECEIPTS_ANNOTATION, fleet.receipts.annotation()), (ARRIVALS_ANNOTATION, arrivals)];
    let annotations = BTreeMap::from_iter(annotations.into_iter().filter_map(|(key, text)| Some((key, text?))));
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": replica, "labels": {REPLICA_LABEL: ""}, "annotations": annotations},
        "spec": {"holderIdentity": replica, "renewTime": MicroTime(Timestamp::now())},
    });
    leases.patch(replica, &write::apply(), &Patch::Apply(lease)).await?;
    let abandoned = fleet.read().liveness.abandoned(Instant::now()).next().cloned();
    if let Some(abandoned) = abandoned {
        // Every replica tidies up, so another may have been first.
        let _ = leases.delete(&abandoned, &DeleteParams::default()).await;
    }
    Ok(())
}
