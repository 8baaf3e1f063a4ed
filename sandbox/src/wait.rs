//! Waits on a condition, and says what was last seen if the deadline passes.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// Long enough for any one step on a busy machine.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(180);

/// Calls `probe` until it succeeds. Its errors describe what it saw instead.
pub async fn wait_for<T>(what: &str, limit: Duration, mut probe: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(25);
    let mut last = anyhow!("no answer");
    while Instant::now() < deadline {
        match timeout_at(deadline, probe()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(seen)) => last = seen,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(250));
    }
    Err(last.context(format!("waited {} s for {what}; last seen", limit.as_secs())))
}
