//! Limits the rate of calls, so that neither a stranger nor one broken agent takes the hub's time from the others.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_runtime::pace::RateLimit;
use tonic::Status;

pub struct Limits {
    /// Each join costs requests to the API server, and anyone can try one.
    joins: Mutex<RateLimit>,
    /// Requests for a certificate with a key that is not pinned.
    strangers: Mutex<RateLimit>,
    /// By cluster: requests for a certificate with its pinned key, and new streams.
    clusters: Mutex<ClusterLimits>,
    /// By cluster: requests for a certificate that name its pinned key, but are not signed with it.
    forgeries: Mutex<ClusterLimits>,
    /// By hosting cluster: its importer's calls.
    imports: Mutex<ClusterLimits>,
}

/// Only clusters with a pinned key are in it, so strangers cannot fill it.
struct ClusterLimits {
    by_cluster: HashMap<String, RateLimit>,
    interval: Duration,
    burst: u32,
}

impl ClusterLimits {
    fn new(interval: Duration, burst: u32) -> Mutex<Self> {
        Mutex::new(Self { by_cluster: HashMap::new(), interval, burst })
    }

    fn of(&mut self, cluster: &str) -> &mut RateLimit {
        if self.by_cluster.len() == self.by_cluster.capacity() {
            self.by_cluster.retain(|_, limit| !limit.is_full());
        }
        self.by_cluster.entry(cluster.into()).or_insert_with(|| RateLimit::new(self.interval, self.burst))
    }
}

impl Default for Limits {
    fn default() -> Self {
        let twenty_a_second = || Mutex::new(RateLimit::new(Duration::from_millis(50), 100));
        Self {
            joins: twenty_a_second(),
            strangers: twenty_a_second(),
            clusters: ClusterLimits::new(Duration::from_millis(500), 40),
            forgeries: ClusterLimits::new(Duration::from_millis(500), 40),
            imports: ClusterLimits::new(Duration::from_millis(10), 1000),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn take(limit: &mut RateLimit, refusal: &str) -> Result<(), Status> {
    if limit.allows() { Ok(()) } else { Err(Status::resource_exhausted(refusal)) }
}

impl Limits {
    pub fn join(&self) -> Result<(), Status> {
        take(&mut lock(&self.joins), "more than 20 agents a second are trying to join; try again")
    }

    pub fn stranger(&self) -> Result<(), Status> {
        take(&mut lock(&self.strangers), "more than 20 unknown keys a second ask for a certificate; try again")
    }

    pub fn cluster(&self, name: &str) -> Result<(), Status> {
        let refusal =
            "this cluster's agent connects more than twice a second; see its log, and look for a second agent";
        take(lock(&self.clusters).of(name), refusal)
    }

    pub fn import(&self, host: &str) -> Result<(), Status> {
        take(lock(&self.imports).of(host), "this cluster's importer calls more than 100 times a second; try again")
    }

    /// Runs `verify` on a request that names the cluster's pinned key without a client certificate for it, unless too many
    /// have failed it. Only a request that passes counts against the cluster's own allowance, so a forger does not delay an
    /// agent that has a certificate.
    pub fn verify_pinned<T>(&self, cluster: &str, verify: impl FnOnce() -> Result<T, Status>) -> Result<T, Status> {
        if lock(&self.forgeries).by_cluster.get(cluster).is_some_and(RateLimit::is_empty) {
            let refusal = "more than two requests a second for this cluster have a wrong signature; try again";
            return Err(Status::resource_exhausted(refusal));
        }
        let verified = verify().inspect_err(|_| _ = lock(&self.forgeries).of(cluster).allows())?;
        self.cluster(cluster)?;
        Ok(verified)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn neither_strangers_nor_one_agent_use_up_the_allowance_of_another() {
        let limits = Limits::default();
        let allowed = |call: &dyn Fn() -> Result<(), Status>| (0..1000).filter(|_| call().is_ok()).count();
        assert_eq!(allowed(&|| limits.stranger()), 100);
        assert_eq!(allowed(&|| limits.cluster("east")), 40);
        assert_eq!(allowed(&|| limits.cluster("west")), 40);
        assert_eq!(allowed(&|| limits.join()), 100);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!((allowed(&|| limits.stranger()), allowed(&|| limits.cluster("east"))), (20, 2));
    }

    #[tokio::test(start_paused = true)]
    async fn forged_requests_cost_few_signature_checks_and_no_stream() {
        let (limits, mut checks) = (Limits::default(), 0);
        for _ in 0..1000 {
            let forged = limits.verify_pinned::<()>("east", || {
                checks += 1;
                Err(Status::invalid_argument("a wrong signature"))
            });
            assert!(forged.is_err());
        }
        assert_eq!(checks, 40);
        assert!(limits.cluster("east").is_ok() && limits.verify_pinned("west", || Ok(())).is_ok());
        tokio::time::advance(Duration::from_secs(1)).await;
        assert!(limits.verify_pinned("east", || Ok(())).is_ok());
    }
}
