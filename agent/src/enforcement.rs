//! The loop that keeps the cluster's cache current, and runs the eviction engine and the slot counter on it.
//!
//! They share one task, so the cache never changes in the middle of an evaluation or a count.

#[cfg(test)]
mod tests;

use crate::{cache::ClusterCache, capacity::SlotCounter, eviction::Engine};

pub async fn run(mut cache: ClusterCache, mut counter: SlotCounter, mut engine: Engine) -> anyhow::Result<()> {
    loop {
        let cache_changed = tokio::select! {
            changed = cache.next() => changed,
            () = counter.wait() => counter.work(&mut cache),
            () = engine.wait() => false,
        };
        if cache_changed {
            counter.cache_changed(&cache);
            engine.cache_changed(&cache);
        }
        engine.reconcile_if_due(&cache);
    }
}
