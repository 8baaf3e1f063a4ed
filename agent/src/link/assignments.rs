//! Keeps the Assignments as the hub wants them. Without the hub, it leaves them alone.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use berth_crds::berth::{Assignment, AssignmentSpec};
use berth_runtime::watch::{Change, Config, Key, changes};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::settle::{Heard, Specs, Wanted};

const RETRY: Duration = Duration::from_secs(2);

/// One stretch without an outage.
struct Recovery {
    at: Instant,
    date: Time,
    heard: Heard,
}

pub async fn keep(client: &Client, mut wanted: watch::Receiver<Option<Wanted>>, settle: Duration) {
    let api = Api::<Assignment>::all(client.clone());
    let mut events = pin!(changes::<Assignment>(Api::all(client.clone()), Config::default()));
    let (mut stored, mut synced, mut recovery, mut due) = (Specs::new(), false, None::<Recovery>, Duration::MAX);
    loop {
        let mut event = tokio::select! {
            event = events.next() => event,
            _ = wanted.changed() => None,
            () = sleep(due) => None,
        };
        while let Some(change) = event {
            match change {
                Change::Listing => synced = false,
                Change::Synced => synced = true,
                Change::Upsert(assignment) => drop(stored.insert(Key::of(&assignment.metadata).name, assignment.spec)),
                Change::Unreadable(broken) => drop(stored.insert(Key::of(&broken.metadata).name, <_>::default())),
                Change::Remove(key) => drop(stored.remove(&key.name)),
            }
            event = events.next().now_or_never().flatten();
        }
        due = Duration::MAX;
        let (specs, left) = {
            let wanted = wanted.borrow_and_update();
            let Some(Wanted { recovered, entries }) = wanted.as_ref().filter(|_| synced) else { continue };
            recovery.take_if(|recovery| recovery.at != *recovered);
            let recovery = recovery.get_or_insert_with(|| {
                let date = Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default());
                Recovery { at: *recovered, date, heard: Heard::default() }
            });
            let left = settle.checked_sub(recovery.at.elapsed());
            (recovery.heard.plan(&stored, entries, left.map(|_| &recovery.date)), left)
        };
        due = left.unwrap_or(due);
        // Deletions come last, so that a policy which changes Placements is never absent.
        let gone = BTreeSet::from_iter(stored.keys().filter(|name| !specs.contains_key(*name)));
        for name in specs.keys().filter(|name| stored.get(*name) != specs.get(*name)).chain(gone) {
            let written = timeout(5 * RETRY, write(&api, name, stored.contains_key(name), specs.get(name))).await;
            if let Err(error) = written.map_err(anyhow::Error::from).flatten() {
                tracing::warn!(assignment = name, "cannot write: {error:#}; trying again");
                due = due.min(RETRY);
            }
        }
    }
}

async fn write(api: &Api<Assignment>, name: &str, exists: bool, spec: Option<&AssignmentSpec>) -> anyhow::Result<()> {
    let written = match spec {
        Some(spec) if exists => {
            let patch = serde_json::from_value(json!([{"op": "add", "path": "/spec", "value": spec}]))?;
            api.patch_metadata(name, &PatchParams::default(), &Patch::<()>::Json(patch)).await.map(drop)
        }
        Some(spec) => api.create(&PostParams::default(), &Assignment::new(name, spec.clone())).await.map(drop),
        None => api.delete(name, &DeleteParams::default()).await.map(drop),
    };
    match written {
        // The cache is behind, and its next event leads here again.
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        other => Ok(other?),
    }
}
