//! Shares the API server among the writers: a few requests at a time, and decisions before the statuses and Events
//! that only tell of them.
//!
//! Each wait is bounded, so a write that hangs delays the others only a little.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

/// Each takes a connection. A larger burst makes the API server drop the watches of consumers that fall behind.
const CONCURRENT_REQUESTS: usize = 8;
const LONGEST_WAIT: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct WriteLimiter {
    editing: watch::Sender<()>,
    places: Arc<Semaphore>,
}

/// Held while a Placement's decisions are being written.
pub type Editing = watch::Receiver<()>;

impl Default for WriteLimiter {
    fn default() -> Self {
        Self { editing: watch::Sender::default(), places: Arc::new(Semaphore::new(CONCURRENT_REQUESTS)) }
    }
}

impl WriteLimiter {
    pub fn begin_editing(&self) -> Editing {
        self.editing.subscribe()
    }

    pub async fn wait_for_decisions(&self) {
        let _ = timeout(LONGEST_WAIT, self.editing.closed()).await;
    }

    /// Begins `request` once it has a place. A slow one gives its place up and carries on.
    pub async fn limit<T>(&self, request: impl Future<Output = T>) -> T {
        let place = self.places.acquire().await;
        let mut request = pin!(request);
        if let Ok(reply) = timeout(LONGEST_WAIT, &mut request).await {
            return reply;
        }
        drop(place);
        request.await
    }
}
