//! Shares the API server among the writers: a few requests at a time, and decisions before the statuses and Events
//! that only describe them.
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
    permits: Arc<Semaphore>,
}

/// Held while a Placement's decisions are being written.
pub type Editing = watch::Receiver<()>;

impl Default for WriteLimiter {
    fn default() -> Self {
        Self { editing: watch::Sender::default(), permits: Arc::new(Semaphore::new(CONCURRENT_REQUESTS)) }
    }
}

impl WriteLimiter {
    pub fn begin_editing(&self) -> Editing {
        self.editing.subscribe()
    }

    pub async fn wait_for_decisions(&self) {
        let _ = timeout(LONGEST_WAIT, self.editing.closed()).await;
    }

    /// Begins `request` once it has a permit. A slow one gives its permit up and carries on.
    pub async fn limit<T>(&self, request: impl Future<Output = T>) -> T {
        let permit = self.permits.acquire().await;
        let mut request = pin!(request);
        if let Ok(reply) = timeout(LONGEST_WAIT, &mut request).await {
            return reply;
        }
        drop(permit);
        request.await
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn requests_go_eight_at_a_time_and_one_that_hangs_delays_the_others_only_briefly() {
        for (takes, last_begins) in
            [(Duration::from_millis(10), Duration::from_millis(10)), (Duration::from_hours(1), LONGEST_WAIT)]
        {
            let (limiter, start) = (WriteLimiter::default(), Instant::now());
            let request = async || {
                let began = start.elapsed();
                sleep(takes).await;
                began
            };
            let began = join_all((0..9).map(|_| limiter.limit(request()))).await;
            assert_eq!(began, [[Duration::ZERO; 8].as_slice(), &[last_begins]].concat());
        }
    }
}
