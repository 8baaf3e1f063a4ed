//! Elects one replica through a Lease, which a task of its own renews.
//!
//! A leader that cannot renew stops its work well before another may take over. Work on other tasks learns of that a
//! moment later, so it writes through a [fenced](Election::fenced) client.

mod lease;
#[cfg(test)]
mod tests;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use berth_crds::duration;
use kube::{Api, Client, client::Body};
pub use lease::LeaseFailure;
use prometheus_client::metrics::gauge::Gauge;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use self::lease::{Candidate, Term};
use crate::{health::Health, tasks::Tasks};

/// The defaults are client-go's.
#[derive(Clone, Copy, Debug, clap::Args)]
#[group(id = "election")]
pub struct Options {
    /// Elect one replica to write. Turn it off only when a single replica runs
    #[arg(long, default_value_t = true, action = clap::ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    pub leader_elect: bool,
    /// How long a Lease must go without a renewal before another replica takes it
    #[arg(long = "leader-elect-lease-duration", value_name = "DURATION", default_value = "15s", value_parser = duration::parse)]
    lease_duration: Duration,
    /// How long a leader goes on working while it cannot renew its Lease
    #[arg(long = "leader-elect-renew-deadline", value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    renew_deadline: Duration,
    /// How often a leader renews its Lease. The other replicas look twice as often
    #[arg(long = "leader-elect-retry-period", value_name = "DURATION", default_value = "2s", value_parser = duration::parse)]
    retry_period: Duration,
}

#[derive(Clone)]
pub struct Election {
    client: Client,
    options: Options,
    identity: String,
    /// Set once this replica is a candidate.
    candidate: Arc<OnceLock<Candidate>>,
    term: watch::Sender<Option<Term>>,
    retired: watch::Sender<bool>,
    failure: watch::Sender<Option<LeaseFailure>>,
    leader: Gauge,
}

/// Shows in a gauge that this replica leads, until it is dropped.
struct Leading<'a>(&'a Gauge);

impl<'a> Leading<'a> {
    fn new(gauge: &'a Gauge) -> Self {
        gauge.set(1);
        Self(gauge)
    }
}

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.0.set(0);
    }
}

impl Election {
    pub(crate) fn new(client: Client, options: Options, health: &Health) -> anyhow::Result<Self> {
        let Options { lease_duration, renew_deadline, retry_period, .. } = options;
        anyhow::ensure!(
            lease_duration > renew_deadline && renew_deadline >= retry_period * 2 && !retry_period.is_zero(),
            "two replicas could lead at once, or none; make --leader-elect-lease-duration longer than \
             --leader-elect-renew-deadline, and that at least twice a --leader-elect-retry-period above zero"
        );
        Ok(Self {
            client,
            options,
            identity: crate::pki::random_hex(6),
            candidate: Arc::default(),
            term: watch::Sender::default(),
            retired: watch::Sender::default(),
            failure: watch::Sender::default(),
            leader: health.metric("leader", "1 while this replica leads", Gauge::default()),
        })
    }

    /// A name for this process that no other has had.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Follows whether the election fails. Without an election, it never does.
    pub fn failures(&self) -> watch::Receiver<Option<LeaseFailure>> {
        self.failure.subscribe()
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
        let is_elected = || self.term.borrow().is_some_and(|term| Instant::now() < term.deadline);
        !*self.retired.borrow() && (!self.options.leader_elect || is_elected())
    }

    /// Makes [`Self::lead`] drop its work, free the Lease and never be a candidate again.
    pub(crate) fn retire(&self) {
        self.retired.send_replace(true);
    }

    /// Retires, and frees the Lease if this replica holds it.
    pub(crate) async fn resign(&self) {
        self.retire();
        if let Some(candidate) = self.candidate.get() {
            candidate.release().await;
        }
    }

    /// Runs `work` whenever this replica leads, and drops it the moment it does not. Returns when `work` does.
    pub async fn lead<F>(&self, namespace: &str, name: &str, work: impl FnMut() -> F) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        let (mut tasks, mut retired) = (Tasks::default(), self.retired.subscribe());
        if self.options.leader_elect {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            let candidate = self.candidate.get_or_init(|| Candidate {
                leases: Api::namespaced(self.client.clone(), namespace),
                name: name.into(),
                holder: format!("{host}_{}", self.identity),
                options: self.options,
                term: self.term.clone(),
                failure: self.failure.clone(),
            });
            tasks.spawn("lease", candidate.clone().run());
        }
        tokio::select! {
            biased;
            _ = retired.wait_for(|retired| *retired) => {}
            Err(error) = tasks.join() => return Err(error),
            outcome = self.work_in_each_term(work) => return outcome,
        }
        tasks.shutdown().await;
        self.failure.send_replace(None);
        self.resign().await;
        std::future::pending().await
    }

    async fn work_in_each_term<F>(&self, mut work: impl FnMut() -> F) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        if !self.options.leader_elect {
            let _leading = Leading::new(&self.leader);
            return work().await;
        }
        let mut terms = self.term.subscribe();
        loop {
            let begun = *terms.wait_for(|term| term.is_some_and(|term| Instant::now() < term.deadline)).await?;
            let _leading = Leading::new(&self.leader);
            tokio::select! {
                // After a pause of the whole process, the deadline is checked before any work goes on.
                biased;
                () = end_of(&mut terms, begun.map(|term| term.number)) => {}
                outcome = work() => return outcome,
            }
        }
    }
}

/// Resolves when the term of this number is over, by the Lease's task saying so or by its deadline.
async fn end_of(terms: &mut watch::Receiver<Option<Term>>, number: Option<u64>) {
    loop {
        let current = *terms.borrow_and_update();
        match current {
            Some(term) if Some(term.number) == number && Instant::now() < term.deadline => {
                let _ = timeout_at(term.deadline, terms.changed()).await;
            }
            _ => return,
        }
    }
}
