//! Elects one replica through a Lease.
//!
//! Every write of the Lease names the version that was read, and all waiting is timed on this process's monotonic
//! clock. A leader that cannot renew stops its work well before another may take over. Work on other
//! threads learns of that a moment later, so it writes through a [fenced](Election::fenced) client.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Client, api::ObjectMeta, api::PostParams, client::Body};
use prometheus_client::metrics::gauge::Gauge;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, error::Elapsed, sleep, sleep_until, timeout},
};

use crate::{health::Health, watch::Key};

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
    /// The host's name, which is the pod's, and the identity.
    holder: String,
    /// The Lease that may have this replica's name in it.
    contested: Arc<Mutex<Option<Key>>>,
    /// Until when this replica may write as the leader.
    tenure: watch::Sender<Option<Instant>>,
    retired: watch::Sender<bool>,
    failure: watch::Sender<Option<LeaseFailure>>,
    leader: Gauge,
}

/// Why this replica can neither hold the Lease nor see that another does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseFailure {
    /// When the first of the failed attempts in a row ended.
    pub since: Instant,
    /// Whether the API server answered the last one with an error, as against not answering.
    pub refused: bool,
    pub message: String,
}

/// One term of leadership, which ends when this is dropped.
struct Term<'a>(&'a Election);

impl Drop for Term<'_> {
    fn drop(&mut self) {
        self.0.tenure.send_replace(None);
        self.0.leader.set(0);
    }
}

impl Election {
    pub(crate) fn new(client: Client, enabled: bool, health: &Health) -> Self {
        let (contested, tenure, retired, failure) = Default::default();
        let leader = health.metric("leader", "1 while this replica leads", Gauge::default());
        let identity = crate::pki::random_hex(6);
        let holder = format!("{}_{identity}", rustix::system::uname().nodename().to_string_lossy());
        Self { client, enabled, identity, holder, contested, tenure, retired, failure, leader }
    }

    /// A name for this process that no other has had.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Follows whether the election fails. Without an election, it never does.
    pub fn failures(&self) -> watch::Receiver<Option<LeaseFailure>> {
        self.failure.subscribe()
    }

    /// Notes how an attempt on the Lease went. `None` if it failed.
    fn observe(&self, name: &str, outcome: Result<kube::Result<bool>, Elapsed>) -> Option<bool> {
        let (refused, message) = match outcome {
            Ok(Ok(is_held)) => {
                self.failure.send_if_modified(|failure| failure.take().is_some());
                return Some(is_held);
            }
            Ok(Err(kube::Error::Api(status))) => (true, status.message),
            Ok(Err(error)) => (false, error.to_string()),
            Err(_) => (false, format!("no answer within {REQUEST:?}")),
        };
        let earlier = self.failure.borrow().clone();
        if earlier.as_ref().is_none_or(|earlier| earlier.message != message) {
            tracing::warn!(lease = name, error = message, "cannot read or write the Lease");
            let since = earlier.map_or_else(Instant::now, |earlier| earlier.since);
            self.failure.send_replace(Some(LeaseFailure { since, refused, message }));
        }
        None
    }

    /// A client that reads at any time, but sends a write only while this replica leads.
    pub fn fenced(&self) -> Client {
        let election = self.clone();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let election = election.clone();
            async move {
                if request.method().is_safe() || election.may_write() {
                    return election.client.send(request).await;
                }
                let (code, message) = (http::StatusCode::LOCKED, "not sent, because this replica does not lead");
                let status =
                    json!({"status": "Failure", "code": code.as_u16(), "reason": "NotLeader", "message": message});
                let refusal = http::Response::builder().status(code).body(status.to_string().into_bytes().into());
                refusal.map_err(kube::Error::HttpError)
            }
        });
        Client::new(service, self.client.default_namespace())
    }

    fn may_write(&self) -> bool {
        if self.enabled {
            self.tenure.borrow().is_some_and(|end| Instant::now() < end)
        } else {
            !*self.retired.borrow()
        }
    }

    /// Makes [`Self::lead`] drop its work, free the Lease and never stand again.
    pub(crate) fn retire(&self) {
        self.retired.send_replace(true);
    }

    /// Runs `work` whenever this replica leads, and drops it the moment it does not. Returns when `work` does.
    pub async fn lead<F>(&self, namespace: &str, name: &str, work: impl FnMut() -> F) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        let mut retired = self.retired.subscribe();
        tokio::select! {
            biased;
            _ = retired.wait_for(|retired| *retired) => {}
            outcome = self.stand(namespace, name, work) => return outcome,
        }
        self.failure.send_replace(None);
        self.resign().await;
        std::future::pending().await
    }

    fn begin_term(&self) -> Term<'_> {
        self.leader.set(1);
        Term(self)
    }

    async fn stand<F>(&self, namespace: &str, name: &str, mut work: impl FnMut() -> F) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        if !self.enabled {
            let _term = self.begin_term();
            return work().await;
        }
        *self.contested.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(Key { namespace: namespace.into(), name: name.into() });
        let leases = Api::namespaced(self.client.clone(), namespace);
        loop {
            let since = self.acquire(&leases, name).await;
            tracing::info!(lease = name, "leading");
            let _term = self.begin_term();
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
                    Some(lease) => holder(lease).is_none_or(|holder| holder == self.holder),
                    // Someone who deletes a held Lease does not end its holder's tenure.
                    None => !existed,
                };
                if free || seen.1.elapsed() >= EXPIRY { self.write(leases, name, lease).await } else { Ok(false) }
            };
            if self.observe(name, timeout(REQUEST, attempt).await) == Some(true) {
                return started;
            }
            sleep(POLL).await;
        }
    }

    /// Renews the Lease, and returns when this replica must stop leading.
    async fn keep(&self, leases: &Api<Lease>, name: &str, mut renewed: Instant) {
        let mut pause = RENEW;
        loop {
            self.tenure.send_replace(Some(renewed + TENURE));
            let renewal = async {
                sleep(pause).await;
                let started = Instant::now();
                let attempt = async {
                    match leases.get_opt(name).await? {
                        Some(lease) if holder(&lease) != Some(&self.holder) => Ok(false),
                        lease => self.write(leases, name, lease).await,
                    }
                };
                (started, self.observe(name, timeout(REQUEST, attempt).await))
            };
            tokio::select! {
                biased;
                () = sleep_until(renewed + TENURE) => return,
                outcome = renewal => match outcome {
                    (started, Some(true)) => (renewed, pause) = (started, RENEW),
                    (_, Some(false)) => return,
                    (_, None) => pause = POLL / 4,
                },
            }
        }
    }

    /// Puts this replica's name in the Lease. False if another wrote first.
    async fn write(&self, leases: &Api<Lease>, name: &str, old: Option<Lease>) -> kube::Result<bool> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.holder.clone()),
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
            Ok(_) => Ok(true),
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Frees the Lease, so that the next leader need not wait for it to expire.
    pub(crate) async fn resign(&self) {
        let Some(key) = self.contested.lock().unwrap_or_else(PoisonError::into_inner).clone() else { return };
        let leases = Api::namespaced(self.client.clone(), &key.namespace);
        let free = async {
            while let Ok(lease) = leases.get(&key.name).await
                && holder(&lease) == Some(&self.holder)
            {
                let freed = Lease { spec: Some(LeaseSpec::default()), ..lease };
                match leases.replace(&key.name, &PostParams::default(), &freed).await {
                    // A last renewal was still on its way.
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    _ => break,
                }
            }
        };
        // If this fails, the Lease expires by itself.
        let _ = timeout(REQUEST, free).await;
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
