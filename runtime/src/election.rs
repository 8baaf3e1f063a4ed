//! Elects one replica through a Lease.
//!
//! Every write of the Lease names the version that was read, and all waiting is timed on this process's monotonic
//! clock. A leader that cannot renew stops its work well before another may take over.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Client, api::ObjectMeta, api::PostParams};
use tokio::time::{Instant, sleep, sleep_until, timeout};

/// How long a Lease must stand still before it is taken over.
const EXPIRY: Duration = Duration::from_secs(10);
/// How long a leader works after it sent its last successful renewal.
const TENURE: Duration = Duration::from_secs(7);
const RENEW: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_secs(1);
const REQUEST: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Election {
    client: Client,
    enabled: bool,
    identity: String,
    /// The Lease as this replica last wrote it.
    held: Arc<Mutex<Option<Lease>>>,
}

impl Election {
    pub(crate) fn new(client: Client, enabled: bool) -> Self {
        Self { client, enabled, identity: crate::pki::random_hex(6), held: Arc::default() }
    }

    /// A name for this process that no other has had.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Runs `work` whenever this replica leads, and drops it the moment it does not. Returns when `work` does.
    pub async fn lead<F>(&self, namespace: &str, name: &str, mut work: impl FnMut() -> F) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        if !self.enabled {
            return work().await;
        }
        let leases = Api::namespaced(self.client.clone(), namespace);
        loop {
            let since = self.acquire(&leases, name).await;
            tracing::info!(lease = name, "leading");
            tokio::select! {
                // After a pause of the whole process, the tenure is checked before any work goes on.
                biased;
                () = self.keep(&leases, name, since) => tracing::warn!(lease = name, "no longer leading"),
                outcome = work() => return outcome,
            }
        }
    }

    async fn acquire(&self, leases: &Api<Lease>, name: &str) -> Instant {
        let (mut seen, mut existed) = ((None, Instant::now()), false);
        loop {
            let started = Instant::now();
            let attempt = async {
                let lease = leases.get_opt(name).await?;
                let version = lease.as_ref().and_then(|lease| lease.metadata.resource_version.clone());
                if version != seen.0 {
                    (seen, existed) = ((version, Instant::now()), true);
                }
                let free = match &lease {
                    Some(lease) => holder(lease).is_none_or(|holder| holder == self.identity),
                    // Someone who deletes a held Lease does not end its holder's tenure.
                    None => !existed,
                };
                if free || seen.1.elapsed() >= EXPIRY { self.write(leases, name, lease).await } else { Ok(false) }
            };
            match timeout(REQUEST, attempt).await {
                Ok(Ok(true)) => return started,
                Ok(Ok(false)) | Err(_) => {}
                Ok(Err(error)) => tracing::warn!(lease = name, %error, "cannot stand for election"),
            }
            sleep(POLL).await;
        }
    }

    /// Renews the Lease, and returns when this replica must stop leading.
    async fn keep(&self, leases: &Api<Lease>, name: &str, mut renewed: Instant) {
        let mut pause = RENEW;
        loop {
            let renewal = async {
                sleep(pause).await;
                let started = Instant::now();
                let attempt = async {
                    match leases.get_opt(name).await? {
                        Some(lease) if holder(&lease) != Some(&self.identity) => Ok(false),
                        lease => self.write(leases, name, lease).await,
                    }
                };
                (started, timeout(REQUEST, attempt).await)
            };
            tokio::select! {
                biased;
                () = sleep_until(renewed + TENURE) => return,
                outcome = renewal => match outcome {
                    (started, Ok(Ok(true))) => (renewed, pause) = (started, RENEW),
                    (_, Ok(Ok(false))) => return,
                    _ => pause = POLL / 4,
                },
            }
        }
    }

    /// Puts this replica's name in the Lease. False if another wrote first.
    async fn write(&self, leases: &Api<Lease>, name: &str, old: Option<Lease>) -> kube::Result<bool> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(EXPIRY.as_secs() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let params = PostParams::default();
        let written = match old {
            Some(old) => leases.replace(name, &params, &Lease { spec, ..old }).await,
            None => {
                let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
                leases.create(&params, &Lease { metadata, spec }).await
            }
        };
        match written {
            Ok(lease) => {
                *self.held.lock().unwrap_or_else(PoisonError::into_inner) = Some(lease);
                Ok(true)
            }
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Frees the Lease, so that the next leader need not wait for it to expire.
    pub(crate) async fn resign(&self) {
        let Some(lease) = self.held.lock().unwrap_or_else(PoisonError::into_inner).take() else { return };
        let key = crate::watch::Key::of(&lease.metadata);
        let leases = Api::namespaced(self.client.clone(), &key.namespace);
        let freed = Lease { spec: Some(LeaseSpec::default()), ..lease };
        // If this fails, the Lease expires by itself.
        let _ = timeout(REQUEST, leases.replace(&key.name, &PostParams::default(), &freed)).await;
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
