//! Keeps the Assignments as the hub wants them. Without the hub, it leaves them alone.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use berth_crds::berth::{Assignment, AssignmentSpec, Warning};
use berth_proto::v1;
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

use super::settle::{Desired, Settler, Specs};

const RETRY: Duration = Duration::from_secs(2);
/// How long writes must fail before the hub is told.
const WRITE_TOLERANCE: Duration = Duration::from_secs(5);
/// The hub reads no more.
const MAX_WARNINGS: usize = 30;

pub async fn keep(
    client: &Client,
    mut wanted: watch::Receiver<Option<Desired>>,
    settle: Duration,
    warnings: &watch::Sender<Vec<v1::Warning>>,
) {
    let api = Api::<Assignment>::all(client.clone());
    let mut events = pin!(changes::<Assignment>(Api::all(client.clone()), Config::default()));
    let (mut stored, mut synced, mut due) = (Specs::new(), false, Duration::MAX);
    let (mut settler, mut last_recovery) = (Settler::new(settle), None);
    // Since when the agent has been connected without that time being counted, and since when writes have failed.
    let (mut uncounted_since, mut failing_since) = (None::<Instant>, None);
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
        settler.advance(uncounted_since.take().map(|since| since.elapsed()).unwrap_or_default());
        let specs = {
            let wanted = wanted.borrow_and_update();
            let Some(Desired { recovered, entries }) = wanted.as_ref().filter(|_| synced) else { continue };
            if last_recovery.replace(*recovered) != Some(*recovered) {
                settler.recover();
            }
            uncounted_since = Some(Instant::now());
            let now = Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default());
            settler.plan(&stored, entries, &now)
        };
        due = settler.due().unwrap_or(due);
        let mut amiss = Vec::new();
        // Deletions come last, so that a policy which changes Placements is never absent.
        let gone = BTreeSet::from_iter(stored.keys().filter(|name| !specs.contains_key(*name)));
        for name in specs.keys().filter(|name| stored.get(*name) != specs.get(*name)).chain(gone) {
            let written = timeout(5 * RETRY, write(&api, name, stored.contains_key(name), specs.get(name))).await;
            if let Err(error) = written.map_err(anyhow::Error::from).flatten() {
                tracing::warn!(assignment = name, "cannot write: {error:#}; trying again");
                due = due.min(RETRY);
                amiss.push(refusal(name, &error));
            }
        }
        if amiss.is_empty() {
            failing_since = None;
        } else if failing_since.get_or_insert_with(Instant::now).elapsed() < WRITE_TOLERANCE {
            amiss.clear();
        }
        amiss.extend(settler.warnings(&specs));
        amiss.truncate(MAX_WARNINGS);
        warnings.send_if_modified(|old| std::mem::replace(old, amiss) != *old);
    }
}

fn refusal(assignment: &str, error: &anyhow::Error) -> v1::Warning {
    let cause = match error.downcast_ref() {
        Some(kube::Error::Api(status)) => status.message.clone(),
        _ => error.to_string(),
    };
    v1::Warning {
        reason: Warning::WRITE_REFUSED.into(),
        namespace: assignment.split('.').next().unwrap_or_default().into(),
        message: format!("the cluster's API server does not store the Assignment {assignment}: {cause}"),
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
