//! Shares the index among tasks, and tells each of the changes that concern it.

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{Mutex, PoisonError, RwLock, RwLockReadGuard},
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::{Affected, Index, broadcast::Broadcast, receipts::OwnReceipts};

pub struct Fleet {
    pub receipts: OwnReceipts,
    index: RwLock<Index>,
    /// An update waits here for the readers of the whole fleet. If it waited for the index's own lock, it would block
    /// its thread, and every stream's read behind it.
    scans: tokio::sync::RwLock<()>,
    any_change: watch::Sender<()>,
    cluster_changes: Mutex<HashMap<String, watch::Sender<()>>>,
    broadcast: Mutex<Broadcast>,
}

pub struct Scan<'a> {
    index: RwLockReadGuard<'a, Index>,
    _scanning: tokio::sync::RwLockReadGuard<'a, ()>,
}

impl Deref for Scan<'_> {
    type Target = Index;

    fn deref(&self) -> &Index {
        &self.index
    }
}

impl Fleet {
    pub fn new(index: Index) -> Self {
        Self {
            receipts: OwnReceipts::default(),
            index: RwLock::new(index),
            scans: tokio::sync::RwLock::default(),
            any_change: watch::Sender::new(()),
            cluster_changes: Mutex::default(),
            broadcast: Mutex::default(),
        }
    }

    /// For a short look. Use [`Self::scan`] for work that grows with the fleet.
    pub fn read(&self) -> RwLockReadGuard<'_, Index> {
        self.index.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn scan<T>(&self, read: impl FnOnce(&Index) -> T) -> T {
        let _scanning = self.scans.read().await;
        read(&self.read())
    }

    /// Like [`Self::scan`], for a thread that may block.
    pub fn blocking_scan(&self) -> Scan<'_> {
        let _scanning = self.scans.blocking_read();
        Scan { index: self.read(), _scanning }
    }

    pub async fn update(&self, change: impl FnOnce(&mut Index) -> Affected) {
        let _no_scan = self.scans.write().await;
        let affected = change(&mut self.index.write().unwrap_or_else(PoisonError::into_inner));
        self.notify(affected);
    }

    /// Wakes the controllers, and the streams of these clusters.
    pub fn notify(&self, affected: Affected) {
        let mut subscribers = self.cluster_changes.lock().unwrap_or_else(PoisonError::into_inner);
        match affected {
            Affected::NoChange => return,
            Affected::All => subscribers.retain(|_, subscriber| subscriber.send(()).is_ok()),
            Affected::Clusters(names) => {
                let streams = names.len().min(subscribers.len());
                self.broadcast.lock().unwrap_or_else(PoisonError::into_inner).begin(streams, Instant::now());
                for name in names {
                    if subscribers.get(&name).is_some_and(|subscriber| subscriber.send(()).is_err()) {
                        subscribers.remove(&name);
                    }
                }
            }
        }
        self.any_change.send_replace(());
    }

    /// How much longer a change to many clusters is likely to take to send.
    pub fn broadcast_left(&self) -> Option<Duration> {
        self.broadcast.lock().unwrap_or_else(PoisonError::into_inner).left(Instant::now())
    }

    /// Signals each change that may matter to one cluster's stream.
    pub fn subscribe(&self, cluster: &str) -> watch::Receiver<()> {
        let mut subscribers = self.cluster_changes.lock().unwrap_or_else(PoisonError::into_inner);
        subscribers.entry(cluster.into()).or_insert_with(|| watch::Sender::new(())).subscribe()
    }

    pub(super) fn subscribe_to_all(&self) -> watch::Receiver<()> {
        self.any_change.subscribe()
    }

    /// Waits until the index is complete and current.
    pub async fn current(&self) {
        let mut changes = self.subscribe_to_all();
        while !self.read().is_current(Instant::now()) {
            // The sender is `self`'s, so this cannot fail.
            let _ = changes.changed().await;
        }
    }
}
