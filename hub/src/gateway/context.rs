//! What all of a replica's calls and streams share.

use std::{
    fmt::Display,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use berth_crds::interner::Interner;
use berth_runtime::{ca, events::Recorder, health::Health};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tonic::Status;

use super::{
    admit::{self, AccessError},
    confirmations::Confirmations,
    limits::Limits,
    pause_barrier::PauseBarrier,
};
use crate::{
    fleet::Fleet,
    history::History,
    options::{Controller, Options},
};

/// Agents' writes share the API server with scheduling, which must not starve.
const CONCURRENT_WRITES: usize = 8;
/// How many of those may be for reports that a receipt already stands for.
const CONCURRENT_LATE_WRITES: usize = 3;
/// Beside those, for reports whose receipt is no longer true.
const CONCURRENT_CORRECTIONS: usize = 4;
/// The most characters that are read of a UID or of an agent's ID.
pub const MAX_ID: usize = 63;
/// How long a key that the index does not know is given to appear there. Another replica may just have pinned it.
pub const CACHE_LAG: Duration = Duration::from_secs(2);

pub struct Gateway {
    pub(super) client: Client,
    pub(super) options: Options,
    pub(super) fleet: Arc<Fleet>,
    pub(super) ca: ca::Current,
    pub(super) recorder: Recorder,
    pub(super) history: History,
    pub(super) confirmations: Arc<Confirmations>,
    /// Absent if the hub serves no policies.
    pub(super) pause_barrier: Option<PauseBarrier>,
    pub(super) limits: Limits,
    /// The name of this replica's Lease.
    pub(super) replica: String,
    pub(super) write_permits: Semaphore,
    pub(super) late_write_turns: Semaphore,
    pub(super) correction_permits: Semaphore,
    capabilities: Mutex<Interner<[String]>>,
    pub(super) streams: Gauge,
    pub(super) joins_refused: Counter,
}

/// The cause is logged and not sent, since the caller may be anyone.
pub fn unavailable(error: impl Display) -> Status {
    tracing::warn!("cannot serve an agent: {error:#}");
    Status::unavailable("the hub cannot use its API server; if this lasts, see the hub's log")
}

impl Gateway {
    /// Loads the CA, or makes one.
    pub async fn new(
        client: &Client,
        options: &Options,
        fleet: Arc<Fleet>,
        replica: &str,
        recorder: Recorder,
        history: History,
        health: &Health,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            ca: ca::keep(client, &options.namespace, "berth-ca", options.webhook.ca_lifetime).await?,
            client: client.clone(),
            options: options.clone(),
            fleet,
            recorder,
            history,
            confirmations: Arc::default(),
            pause_barrier: options.runs(Controller::Policies).then(|| PauseBarrier::new(client)),
            limits: Limits::default(),
            replica: replica.into(),
            write_permits: Semaphore::new(CONCURRENT_WRITES),
            correction_permits: Semaphore::new(CONCURRENT_CORRECTIONS),
            late_write_turns: Semaphore::new(CONCURRENT_LATE_WRITES),
            capabilities: Mutex::default(),
            streams: health.metric("hub_streams", "Agents' streams that this replica serves", Gauge::default()),
            joins_refused: health.metric("hub_joins_refused", "Joins that this replica refused", Counter::default()),
        })
    }

    pub fn store_confirmations(&self) -> impl Future<Output = anyhow::Result<()>> + use<> {
        self.confirmations.clone().store(self.client.clone(), self.fleet.clone())
    }

    pub fn ca(&self) -> ca::Current {
        self.ca.clone()
    }

    /// All agents of one version announce the same.
    pub(super) fn share_capabilities(&self, names: Vec<String>) -> Arc<[String]> {
        self.capabilities.lock().unwrap_or_else(PoisonError::into_inner).intern(names)
    }

    pub(super) fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.options.namespace)
    }

    /// Fails while the index may still have what has been deleted, such as a policy or a cluster's key.
    pub(super) fn ensure_observing(&self) -> Result<(), Status> {
        match self.fleet.read().observing_since(std::time::Instant::now()) {
            Some(_) => Ok(()),
            None => {
                Err(Status::unavailable("this hub replica has lost its API server, or its cache is stale; try again"))
            }
        }
    }

    /// The UID of the cluster that `key` speaks for. It waits for up to `acceptance_timeout` for the cluster to be accepted.
    pub(super) async fn authorize(
        &self,
        cluster: &str,
        key: &str,
        acceptance_timeout: Duration,
    ) -> Result<String, AccessError> {
        let verdict = || admit::key(&self.fleet.read(), cluster, key);
        let started = Instant::now();
        loop {
            match verdict() {
                Err(AccessError::NotAccepted(_)) if started.elapsed() < acceptance_timeout => {
                    // Only a known key gets a subscription, so that strangers leave nothing behind.
                    let mut changes = self.fleet.subscribe(cluster);
                    if verdict().is_err() {
                        let _ = timeout(acceptance_timeout.saturating_sub(started.elapsed()), changes.changed()).await;
                    }
                }
                Err(AccessError::Deleted(_) | AccessError::WrongKey(_)) if started.elapsed() < CACHE_LAG => {
                    sleep(Duration::from_millis(100)).await;
                }
                verdict => return verdict,
            }
        }
    }
}
