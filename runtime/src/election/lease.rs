//! Acquires, renews and frees a Lease.
//!
//! Every write names the version that was read, and all waiting is timed on this process's monotonic clock.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, api::PostParams};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::Options;
use crate::{api, store};

/// One stretch of leadership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    pub number: u64,
    /// Each renewal moves this on.
    pub deadline: Instant,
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

#[derive(Clone)]
pub struct Candidate {
    pub leases: Api<Lease>,
    pub name: String,
    pub holder: String,
    pub options: Options,
    pub term: watch::Sender<Option<Term>>,
    pub failure: watch::Sender<Option<LeaseFailure>>,
}

impl Candidate {
    /// Leads whenever it can, for ever.
    pub async fn run(self) -> anyhow::Result<()> {
        for number in 0.. {
            let acquired_at = self.acquire().await;
            tracing::info!(lease = self.name, "leading");
            self.renew_until_lost(number, acquired_at).await;
            self.term.send_replace(None);
            tracing::warn!(lease = self.name, "no longer leading");
        }
        Ok(())
    }

    /// Returns when the successful attempt began.
    async fn acquire(&self) -> Instant {
        let (mut version, mut changed_at) = (None, Instant::now());
        let mut has_existed = false;
        // That of the last holder, whose flags may differ.
        let mut duration = self.options.lease_duration;
        loop {
            let started = Instant::now();
            let attempt = async {
                let lease = self.leases.get_opt(&self.name).await?;
                let current = lease.as_ref().and_then(|lease| lease.metadata.resource_version.clone());
                if current != version {
                    (version, changed_at, has_existed) = (current, Instant::now(), true);
                }
                let is_free = match &lease {
                    Some(lease) => {
                        duration = duration_of(lease).unwrap_or(duration);
                        holder(lease).is_none_or(|holder| holder == self.holder)
                    }
                    // Deleting a Lease does not end its holder's term.
                    None => !has_existed,
                };
                if is_free || changed_at.elapsed() >= duration { self.write(lease).await } else { Ok(false) }
            };
            if self.attempt(attempt).await == Some(true) {
                return started;
            }
            sleep(self.options.retry_period / 2).await;
        }
    }

    async fn renew_until_lost(&self, number: u64, mut renewed_at: Instant) {
        let mut pause = self.options.retry_period;
        loop {
            let deadline = renewed_at + self.options.renew_deadline;
            self.term.send_replace(Some(Term { number, deadline }));
            let renewal = async {
                sleep(pause).await;
                let started = Instant::now();
                let attempt = async {
                    match self.leases.get_opt(&self.name).await? {
                        Some(lease) if holder(&lease) != Some(&self.holder) => Ok(false),
                        lease => self.write(lease).await,
                    }
                };
                (started, self.attempt(attempt).await)
            };
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return,
                outcome = renewal => match outcome {
                    (started, Some(true)) => (renewed_at, pause) = (started, self.options.retry_period),
                    (_, Some(false)) => return,
                    (_, None) => pause = self.options.retry_period / 8,
                },
            }
        }
    }

    /// Short enough for a second try before the deadline.
    fn request_timeout(&self) -> Duration {
        self.options.renew_deadline / 3
    }

    /// Whether this replica holds the Lease after the attempt, or `None` if that failed.
    async fn attempt(&self, attempt: impl Future<Output = kube::Result<bool>>) -> Option<bool> {
        let error = match api::with_timeout_of(self.request_timeout(), attempt).await {
            Ok(is_held) => {
                self.failure.send_if_modified(|failure| failure.take().is_some());
                return Some(is_held);
            }
            Err(error) => error,
        };
        let (refused, message) = (matches!(error, kube::Error::Api(_)), api::describe(&error));
        let earlier = self.failure.borrow().clone();
        if earlier.as_ref().is_none_or(|earlier| earlier.message != message) {
            tracing::warn!(lease = self.name, error = message, "cannot read or write the Lease");
            let since = earlier.map_or_else(Instant::now, |earlier| earlier.since);
            self.failure.send_replace(Some(LeaseFailure { since, refused, message }));
        }
        None
    }

    /// Puts this replica's name into the Lease. False if another wrote first.
    async fn write(&self, old: Option<Lease>) -> kube::Result<bool> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.holder.clone()),
            lease_duration_seconds: Some(self.options.lease_duration.as_secs_f64().ceil() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let params = PostParams::default();
        let written = match old {
            Some(old) => self.leases.replace(&self.name, &params, &Lease { spec, ..old }).await,
            None => self.leases.create(&params, &Lease { metadata: store::named(&self.name), spec }).await,
        };
        match written {
            Ok(_) => Ok(true),
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_already_exists() => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Frees the Lease, so that the next leader need not wait. If this fails, the Lease expires by itself.
    pub async fn release(&self) {
        let release = async {
            loop {
                let lease = self.leases.get(&self.name).await?;
                if holder(&lease) != Some(&self.holder) {
                    return Ok(());
                }
                let freed = Lease { spec: Some(LeaseSpec::default()), ..lease };
                match self.leases.replace(&self.name, &PostParams::default(), &freed).await {
                    // A last renewal was still on its way.
                    Err(kube::Error::Api(status)) if status.is_conflict() => {}
                    outcome => return outcome.map(drop),
                }
            }
        };
        let _ = api::with_timeout_of(self.request_timeout(), release).await;
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

fn duration_of(lease: &Lease) -> Option<Duration> {
    Some(Duration::from_secs(lease.spec.as_ref()?.lease_duration_seconds?.try_into().ok()?))
}
