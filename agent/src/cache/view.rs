//! What the webhook and the engine know of the cluster and its policies.
//!
//! Only the enforcement task writes, one object at a time and never during an evaluation, so the webhook never waits
//! long.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use berth_rules::{Cluster, Policies};
use tokio::sync::watch;

pub struct ViewData {
    pub cluster: Cluster,
    pub policies: Policies,
    /// Whether the pods of the targeted namespaces have been listed.
    pub has_pods: bool,
    /// Whether every watch is Fresh. Steering goes on regardless, but no pod is evicted otherwise.
    pub is_fresh: bool,
}

#[derive(Clone)]
pub struct View {
    data: Arc<RwLock<ViewData>>,
    ready: watch::Sender<bool>,
}

impl View {
    /// `cluster` is empty but for the agent's own limits.
    pub fn new(cluster: Cluster) -> Self {
        let data = ViewData { cluster, policies: Policies::default(), has_pods: false, is_fresh: false };
        Self { data: Arc::new(RwLock::new(data)), ready: watch::Sender::new(false) }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, ViewData> {
        self.data.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, ViewData> {
        self.data.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether everything that steering needs has been listed once. It does not wait for pods.
    pub fn is_ready(&self) -> bool {
        *self.ready.borrow()
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.send_replace(ready);
    }

    pub async fn wait_ready(&self) {
        // The channel cannot close while `self` holds a sender.
        let _ = self.ready.subscribe().wait_for(|ready| *ready).await;
    }
}
