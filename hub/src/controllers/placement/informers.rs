//! Subscribes to everything that scheduling reads, and passes the changes to the scheduler.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_crds::{
    key::ObjectKey,
    ocm::{
        AddOnPlacementScore, ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding, Placement, PlacementDecision,
    },
};
use berth_runtime::cache::{Cache, Change, Source, State, Unreadable};
use berth_scheduler::Scheduler;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use kube::Resource;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::fleet::{CapacityChange, CapacitySync, Fleet, ThrottledResync};

const KINDS: usize = 6;
/// An agent's counts can lapse by time alone, when the replica that has its stream dies.
const CAPACITY_RECHECK: Duration = Duration::from_secs(2);

pub enum Event {
    /// Of the kind with this type name.
    State(&'static str, State),
    Object(Box<dyn FnOnce(&mut Scheduler) + Send>),
    Capacity(Vec<CapacityChange>),
}

pub fn subscribe(cache: &Cache, capacity: mpsc::Receiver<Vec<CapacityChange>>) -> impl Stream<Item = Event> + use<> {
    let kinds: [_; KINDS] = [
        objects::<ManagedCluster>(cache),
        objects::<ManagedClusterSet>(cache),
        objects::<ManagedClusterSetBinding>(cache),
        objects::<AddOnPlacementScore>(cache),
        objects::<Placement>(cache),
        objects::<PlacementDecision>(cache),
    ];
    stream::select_all(kinds.into_iter().chain([ReceiverStream::new(capacity).map(Event::Capacity).boxed()]))
}

fn objects<K: Input>(cache: &Cache) -> BoxStream<'static, Event> {
    let to_event = |change: Change<K>| match change {
        Change::State(state) => Event::State(std::any::type_name::<K>(), state),
        Change::Upsert(object) => Event::Object(Box::new(move |scheduler| object.put(scheduler))),
        Change::Unreadable(object) => Event::Object(Box::new(move |scheduler| K::put_unreadable(&object, scheduler))),
        Change::Remove(key) => Event::Object(Box::new(move |scheduler| K::remove(&key, scheduler))),
    };
    cache.subscribe(Source::of::<K>()).map(to_event).boxed()
}

/// This is a task of its own. In the scheduler's loop, it could hold up the index for as long as a batch of runs takes.
pub async fn follow_capacity(fleet: Arc<Fleet>, scheduler: mpsc::Sender<Vec<CapacityChange>>) -> anyhow::Result<()> {
    let mut resync = ThrottledResync::new(&fleet, "capacity");
    let mut sync = CapacitySync::default();
    loop {
        let changes =
            resync.next_in_any_state(Some(CAPACITY_RECHECK), |index| sync.changes(index, Instant::now())).await;
        if !changes.is_empty() && scheduler.send(changes).await.is_err() {
            return Ok(());
        }
    }
}

/// Knows whether the scheduler has the whole of every kind, as it is now.
#[derive(Default)]
pub struct Informers {
    fresh_kinds: HashSet<&'static str>,
}

impl Informers {
    pub fn apply(&mut self, event: Event, scheduler: &mut Scheduler) {
        match event {
            Event::State(kind, State::Fresh) => _ = self.fresh_kinds.insert(kind),
            Event::State(kind, State::Syncing | State::Stale) => _ = self.fresh_kinds.remove(kind),
            Event::Object(update) => update(scheduler),
            Event::Capacity(changes) => changes.into_iter().for_each(|change| change.apply(scheduler)),
        }
    }

    pub fn is_fresh(&self) -> bool {
        self.fresh_kinds.len() == KINDS
    }
}

trait Input: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static {
    fn put(&self, scheduler: &mut Scheduler);

    fn remove(key: &ObjectKey, scheduler: &mut Scheduler);

    /// By default the scheduler keeps the last readable state.
    fn put_unreadable(_: &Unreadable, _: &mut Scheduler) {}
}

impl Input for ManagedCluster {
    fn put(&self, scheduler: &mut Scheduler) {
        scheduler.put_cluster(self);
    }

    fn remove(key: &ObjectKey, scheduler: &mut Scheduler) {
        scheduler.remove_cluster(&key.name);
    }

    fn put_unreadable(object: &Unreadable, scheduler: &mut Scheduler) {
        scheduler.put_unreadable_cluster(&object.metadata);
    }
}

impl Input for ManagedClusterSet {
    fn put(&self, scheduler: &mut Scheduler) {
        scheduler.put_set(self);
    }

    fn remove(key: &ObjectKey, scheduler: &mut Scheduler) {
        scheduler.remove_set(&key.name);
    }
}

impl Input for ManagedClusterSetBinding {
    fn put(&self, scheduler: &mut Scheduler) {
        scheduler.put_binding(&ObjectKey::of(&self.metadata));
    }

    fn remove(key: &ObjectKey, scheduler: &mut Scheduler) {
        scheduler.remove_binding(key);
    }

    fn put_unreadable(object: &Unreadable, scheduler: &mut Scheduler) {
        scheduler.put_binding(&ObjectKey::of(&object.metadata));
    }
}

impl Input for AddOnPlacementScore {
    fn put(&self, scheduler: &mut Scheduler) {
        scheduler.put_scores(self);
    }

    fn remove(key: &ObjectKey, scheduler: &mut Scheduler) {
        scheduler.remove_scores(key);
    }
}

impl Input for Placement {
    fn put(&self, scheduler: &mut Scheduler) {
        scheduler.put_placement(self);
    }

    fn remove(key: &ObjectKey, scheduler: &mut Scheduler) {
        scheduler.remove_placement(key);
    }

    fn put_unreadable(object: &Unreadable, scheduler: &mut Scheduler) {
        scheduler.put_unreadable_placement(&object.metadata, &object.error);
    }
}

impl Input for PlacementDecision {
    fn put(&self, scheduler: &mut Scheduler) {
        scheduler.put_decision(self);
    }

    fn remove(key: &ObjectKey, scheduler: &mut Scheduler) {
        scheduler.remove_decision(key);
    }
}
