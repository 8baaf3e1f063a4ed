//! Watches every kind that scheduling reads, and passes the changes to the scheduler.

use std::fmt::Debug;

use berth_crds::ocm::{
    AddOnPlacementScore, ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding, Placement, PlacementDecision,
};
use berth_runtime::watch::{self, Change, Config, Unreadable};
use berth_scheduler::{Key, Scheduler};
use futures::stream::{BoxStream, select_all};
use futures::{Stream, StreamExt};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

const KINDS: usize = 6;
/// A page is held whole while it is read, so this sets the peak of memory at a start.
const PAGE_SIZE: u32 = 125;

pub enum Event {
    Listing(&'static str),
    Synced(&'static str),
    Update(Box<dyn FnOnce(&mut Scheduler) + Send>),
}

pub fn events(client: &Client) -> impl Stream<Item = Event> + use<> {
    let watches: [_; KINDS] = [
        follow::<ManagedCluster>(client),
        follow::<ManagedClusterSet>(client),
        follow::<ManagedClusterSetBinding>(client),
        follow::<AddOnPlacementScore>(client),
        follow::<Placement>(client),
        follow::<PlacementDecision>(client),
    ];
    select_all(watches)
}

fn follow<K: Input>(client: &Client) -> BoxStream<'static, Event> {
    let kind = std::any::type_name::<K>();
    let event = move |change: Change<K>| match change {
        Change::Listing => Event::Listing(kind),
        Change::Synced => Event::Synced(kind),
        Change::Upsert(object) => Event::Update(Box::new(move |scheduler| object.put(scheduler))),
        Change::Unreadable(object) => Event::Update(Box::new(move |scheduler| K::put_unreadable(&object, scheduler))),
        Change::Remove(key) => {
            Event::Update(Box::new(move |scheduler| K::remove(&Key::new(&key.namespace, &key.name), scheduler)))
        }
    };
    watch::changes(Api::all(client.clone()), Config::default().page_size(PAGE_SIZE)).map(event).boxed()
}

/// Knows whether the scheduler has the whole of every kind.
#[derive(Default)]
pub struct Feed {
    synced: Vec<&'static str>,
}

impl Feed {
    pub fn apply(&mut self, event: Event, scheduler: &mut Scheduler) {
        match event {
            Event::Listing(kind) => self.synced.retain(|&synced| synced != kind),
            Event::Synced(kind) => self.synced.push(kind),
            Event::Update(update) => update(scheduler),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.synced.len() == KINDS
    }
}

trait Input: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {
    fn put(&self, scheduler: &mut Scheduler);

    fn remove(key: &Key, scheduler: &mut Scheduler);

    /// By default the scheduler keeps the last readable state.
    fn put_unreadable(_: &Unreadable, _: &mut Scheduler) {}
}

impl Input for ManagedCluster {
    fn put(&self, scheduler: &mut Scheduler) {
        scheduler.put_cluster(self);
    }

    fn remove(key: &Key, scheduler: &mut Scheduler) {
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

    fn remove(key: &Key, scheduler: &mut Scheduler) {
        scheduler.remove_set(&key.name);
    }
}

impl Input for ManagedClusterSetBinding {
    fn put(&self, scheduler: &mut Scheduler) {
        scheduler.put_binding(&Key::of(&self.metadata));
    }

    fn remove(key: &Key, scheduler: &mut Scheduler) {
        scheduler.remove_binding(key);
    }

    fn put_unreadable(object: &Unreadable, scheduler: &mut Scheduler) {
        scheduler.put_binding(&Key::of(&object.metadata));
    }
}

impl Input for AddOnPlacementScore {
    fn put(&self, scheduler: &mut Scheduler) {
        scheduler.put_scores(self);
    }

    fn remove(key: &Key, scheduler: &mut Scheduler) {
        scheduler.remove_scores(key);
    }
}

impl Input for Placement {
    fn put(&self, scheduler: &mut Scheduler) {
        scheduler.put_placement(self);
    }

    fn remove(key: &Key, scheduler: &mut Scheduler) {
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

    fn remove(key: &Key, scheduler: &mut Scheduler) {
        scheduler.remove_decision(key);
    }
}
