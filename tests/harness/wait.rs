//! Assertions about things that take time. A failure shows what was last seen.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use berth_sandbox::{Objects, STEP_TIMEOUT, condition, wait_for};
use serde_json::Value;

/// Retries `probe` until it succeeds. Put what it saw in its error, as in `ensure!(ok, "{object}")`.
pub async fn eventually<T>(what: &str, probe: impl AsyncFnMut() -> Result<T>) -> T {
    wait_for(what, STEP_TIMEOUT, probe).await.unwrap_or_else(|error| panic!("{error:#}"))
}

pub async fn eventually_eq<T, E>(what: &str, expected: E, mut probe: impl AsyncFnMut() -> Result<T>)
where
    T: PartialEq<E> + Debug,
    E: Debug,
{
    eventually(&format!("{what} to be {expected:?}"), async || {
        let seen = probe().await?;
        ensure!(seen == expected, "{seen:?}");
        Ok(())
    })
    .await;
}

/// Asserts that `probe` keeps succeeding for at least `period`. First wait for a sign that the process has seen whatever it
/// must not act on. The probes are counted and not timed, so a busy machine gets longer.
pub async fn consistently(what: &str, period: Duration, mut probe: impl AsyncFnMut() -> Result<()>) {
    const INTERVAL: Duration = Duration::from_millis(200);
    for _ in 0..period.as_millis().div_ceil(INTERVAL.as_millis()) {
        tokio::time::sleep(INTERVAL).await;
        probe().await.unwrap_or_else(|error| panic!("it did not hold that {what}: {error:#}"));
    }
}

/// Waits for a condition to have this status, and returns the whole object. A condition that names the generation it
/// describes must name the current one.
pub async fn wait_condition(cluster: &Objects, kind: &str, name: &str, type_: &str, status: &str) -> Value {
    eventually(&format!("{kind} {name} to have {type_}={status}"), async || {
        let object = cluster.get(kind, name).await?;
        let found = condition(&object, type_);
        let current = found.get("observedGeneration").is_none_or(|seen| *seen == object["metadata"]["generation"]);
        ensure!(found["status"] == status && current, "{:#}", object["status"]);
        Ok(object)
    })
    .await
}

pub async fn wait_gone(cluster: &Objects, kind: &str, name: &str) {
    eventually(&format!("{kind} {name} to go"), async || match cluster.find(kind, name).await? {
        Some(object) => bail!("{object:#}"),
        None => Ok(()),
    })
    .await;
}
