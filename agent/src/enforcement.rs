//! The loop that keeps the cluster's cache current, and runs the eviction engine and the slot counter on it.
//!
//! They share one task, so the cache never changes in the middle of an evaluation or a count.

#[cfg(test)]
mod tests;

use crate::{
    cache::{ClusterCache, Impact},
    capacity::SlotCounter,
    eviction::Engine,
};

pub async fn run(mut cache: ClusterCache, mut counter: SlotCounter, mut engine: Engine) -> anyhow::Result<()> {
    loop {
        let impact = tokio::select! {
            impact = cache.next() => impact,
            () = counter.wait() => if counter.work(&mut cache) { Impact::Urgent } else { Impact::None },
            () = engine.wait() => Impact::None,
        };
        if impact != Impact::None {
            counter.cache_changed(&cache, &impact);
            engine.cache_changed(&cache, &impact);
        }
        engine.reconcile_if_due(&cache);
    }
}
