//! The one cache of a process: it shares each watch among its subscribers, and tells them how far to trust what they have.
//!
//! The cache stores no objects. A subscriber lists them once, and then gets the shared watch's events, each read into
//! the subscriber's own type. So it keeps only the projection that it needs.
//!
//! ```text
//! API server --one watch--> watch::SharedWatch --inbox--> subscription --Change<K>--> projection
//!            <---------------- its own list -------------/
//! ```

mod change;
mod failure;
mod inbox;
mod source;
mod subscription;
#[cfg(test)]
mod tests;
mod watch;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

pub use change::{Change, State, Unreadable};
use futures::{StreamExt, stream, stream::BoxStream};
use kube::{Client, Resource};
use prometheus_client::metrics::gauge::Gauge;
use serde::de::DeserializeOwned;
pub use source::Source;

use self::{
    source::{Collection, Detail},
    subscription::{StaleSignal, Subscription},
    watch::WatchHandle,
};
use crate::health::{Health, Labelled};

/// An API server that restarts behind a load balancer is gone for less than this.
const STALE_AFTER: Duration = Duration::from_secs(10);

/// A subscriber's stream. It never ends, and it is safe to stop waiting for its next item.
pub type Changes<K> = BoxStream<'static, Change<K>>;

#[derive(Clone)]
pub struct Cache {
    client: Client,
    health: Health,
    stale: Labelled<Gauge>,
    stale_after: Duration,
    watches: Arc<Mutex<HashMap<Collection, Weak<WatchHandle>>>>,
}

impl Cache {
    pub fn new(client: Client, health: &Health) -> Self {
        let help = "Above 0 while this replica cannot follow a resource";
        let stale = health.metric("cache_stale", help, Labelled::default());
        Self { client, health: health.clone(), stale, stale_after: STALE_AFTER, watches: Arc::default() }
    }

    /// Sets for how long a watch may fail before its subscribers are Stale.
    pub fn stale_after(self, stale_after: Duration) -> Self {
        Self { stale_after, ..self }
    }

    /// Every change to the objects of `source`, without their `managedFields`. The subscriber starts as Syncing.
    ///
    /// `K` may be a struct with only the fields that the caller needs. The watch ends with its last subscriber, and
    /// carries only metadata while that is all that any of them reads.
    pub fn subscribe<K>(&self, source: Source) -> Changes<K>
    where
        K: Resource + DeserializeOwned + Send + 'static,
    {
        let detail = if K::metadata_api() { Detail::Metadata } else { Detail::Whole };
        let watch = self.watch(&source.collection);
        let resource = source.collection.resource();
        let gauge = self.stale.get_or_create(&[("resource", resource.clone())]).clone();
        let signal = StaleSignal::new(gauge, self.health.clone(), resource);
        let subscription = Subscription::new(self.client.clone(), source, detail, watch, signal, self.stale_after);
        stream::unfold(subscription, |mut subscription| async move { Some((subscription.next().await, subscription)) })
            .boxed()
    }

    fn watch(&self, collection: &Collection) -> Arc<WatchHandle> {
        let mut watches = self.watches.lock().unwrap_or_else(PoisonError::into_inner);
        watches.retain(|_, watch| watch.strong_count() > 0);
        if let Some(running) = watches.get(collection).and_then(Weak::upgrade) {
            return running;
        }
        let started = Arc::new(WatchHandle::start(self.client.clone(), collection.clone()));
        watches.insert(collection.clone(), Arc::downgrade(&started));
        started
    }
}
