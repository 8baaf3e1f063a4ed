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
    clusters: Mutex<HashMap<String, RateLimit>>,
}

impl Default for Limits {
    fn default() -> Self {
        let twenty_a_second = || Mutex::new(RateLimit::new(Duration::from_millis(50), 100));
        Self { joins: twenty_a_second(), strangers: twenty_a_second(), clusters: Mutex::default() }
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

    /// The caller has shown the cluster's key, so strangers cannot fill the map.
    pub fn cluster(&self, name: &str) -> Result<(), Status> {
        let mut clusters = lock(&self.clusters);
        if clusters.len() == clusters.capacity() {
            clusters.retain(|_, limit| !limit.is_full());
        }
        let limit = clusters.entry(name.into()).or_insert_with(|| RateLimit::new(Duration::from_millis(500), 40));
        take(limit, "this cluster's agent connects more than twice a second; see its log, and look for a second agent")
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
}
