//! This replica's heartbeat. One Lease vouches for all the streams that it serves.

use std::time::Instant;

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{
    Api,
    api::{DeleteParams, Patch},
};
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::{
    fleet::{Fleet, HEARTBEAT, REPLICA_LABEL, Touched},
    write,
};

pub async fn beat(leases: &Api<Lease>, replica: &str, fleet: &Fleet) {
    let mut ticks = interval(HEARTBEAT);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": replica, "labels": {REPLICA_LABEL: ""}},
            "spec": {"holderIdentity": replica, "renewTime": MicroTime(Timestamp::now())},
        });
        let abandoned = fleet.read().presence.abandoned(Instant::now()).next().cloned();
        let beat = async {
            leases.patch(replica, &write::apply(), &Patch::Apply(lease)).await?;
            if let Some(abandoned) = abandoned {
                // Every replica tidies up, so another may have been first.
                let _ = leases.delete(&abandoned, &DeleteParams::default()).await;
            }
            kube::Result::<()>::Ok(())
        };
        if let Ok(Err(error)) = timeout(HEARTBEAT, beat).await {
            tracing::warn!(%error, "cannot renew this replica's Lease");
        }
        // Silence causes no event, so the streams are told to look.
        if fleet.read().presence.awake_since(Instant::now()).is_none() {
            fleet.update(|_| Touched::All);
        }
    }
}
