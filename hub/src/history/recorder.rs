//! Logs each entry, and stores it. No controller waits for that, and an agent is answered once its entries are stored.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use berth_crds::berth::{EntryType, HistoryEntry, HistoryPage, Topic};
use berth_runtime::{
    api,
    health::Health,
    pace::{Backoff, RateLimit},
    pki::random_hex,
    tasks::Tasks,
};
use jiff::Timestamp;
use kube::{Api, Client, ResourceExt, api::Patch};
use prometheus_client::metrics::counter::Counter;
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};

use super::page::OpenPages;
use crate::write;

const QUEUE: usize = 4096;
/// Entries that come within this time share a write.
const GATHER: Duration = Duration::from_millis(500);
/// The rate of each topic, apart from moves. Those wait at their agents instead.
const ENTRY_INTERVAL: Duration = Duration::from_millis(50);
const BURST: u32 = 2000;

struct Batch {
    entries: Vec<HistoryEntry>,
    stored: Option<oneshot::Sender<()>>,
}

struct Queue {
    batches: mpsc::Sender<Batch>,
    rate: Mutex<RateLimit>,
    /// The entries that were dropped since the last one that says so.
    dropped: Arc<AtomicU32>,
}

#[derive(Clone)]
pub struct History {
    /// In the order of [`Topic::ALL`].
    queues: Arc<[Queue; 3]>,
    dropped: Counter,
}

impl History {
    pub fn start(client: &Client, retention: Duration, health: &Health, tasks: &mut Tasks) -> Self {
        let metric = health.metric("hub_history_dropped", "Entries that the history lacks", Counter::default());
        let queues = Topic::ALL.map(|topic| {
            let (batches, waiting) = mpsc::channel(QUEUE);
            let dropped = Arc::<AtomicU32>::default();
            let (pages, metric) = (Api::all(client.clone()), metric.clone());
            tasks.spawn("history", Writer { pages, topic, retention, dropped: dropped.clone(), metric }.run(waiting));
            Queue { batches, rate: Mutex::new(RateLimit::new(ENTRY_INTERVAL, BURST)), dropped }
        });
        Self { queues: queues.into(), dropped: metric }
    }

    pub fn record(&self, topic: Topic, entry: HistoryEntry) {
        log(&entry);
        let queue = &self.queues[topic as usize];
        let is_allowed = queue.rate.lock().unwrap_or_else(PoisonError::into_inner).allows();
        if !is_allowed || queue.batches.try_send(Batch { entries: vec![entry], stored: None }).is_err() {
            self.dropped.inc();
            queue.dropped.fetch_add(1, Ordering::Relaxed);
            // If even this does not fit, the writer has work, and finds the count with that.
            if queue.batches.capacity() == QUEUE {
                let _ = queue.batches.try_send(Batch { entries: Vec::new(), stored: None });
            }
        }
    }

    /// Returns whether they are stored, which is false only if the process is ending.
    pub async fn record_and_wait(&self, topic: Topic, entries: Vec<HistoryEntry>) -> bool {
        for entry in &entries {
            log(entry);
            if entry.type_ == EntryType::EntriesDropped {
                self.dropped.inc_by(entry.count.unwrap_or_default().into());
            }
        }
        let (stored, is_stored) = oneshot::channel();
        let batch = Batch { entries, stored: Some(stored) };
        self.queues[topic as usize].batches.send(batch).await.is_ok() && is_stored.await.is_ok()
    }
}

fn log(entry: &HistoryEntry) {
    let (id, cluster) = (&entry.id, &entry.cluster);
    tracing::info!(history = ?entry.type_, id, cluster, "{}", berth_crds::names::clip(&entry.message(), 2000));
}

/// The entry that stands for `count` others.
pub fn dropped_entry(count: u32, why: &str, now: Timestamp) -> HistoryEntry {
    HistoryEntry {
        count: Some(count),
        detail: why.into(),
        ..HistoryEntry::new(EntryType::EntriesDropped, random_hex(8), now)
    }
}

struct Writer {
    pages: Api<HistoryPage>,
    topic: Topic,
    retention: Duration,
    dropped: Arc<AtomicU32>,
    metric: Counter,
}

impl Writer {
    async fn run(self, mut waiting: mpsc::Receiver<Batch>) -> anyhow::Result<()> {
        let mut open = OpenPages::new(self.topic, self.retention);
        while let Some(first) = waiting.recv().await {
            sleep(GATHER).await;
            let mut batches = vec![first];
            batches.extend(std::iter::from_fn(|| waiting.try_recv().ok()).take(QUEUE));
            let mut entries = Vec::from_iter(batches.iter_mut().flat_map(|batch| batch.entries.drain(..)));
            if let dropped @ 1.. = self.dropped.swap(0, Ordering::Relaxed) {
                let why = format!(
                    "those on {} came faster than they could be stored, and are in the hub's log",
                    self.topic.label()
                );
                entries.push(dropped_entry(dropped, &why, Timestamp::now()));
                entries.last().into_iter().for_each(log);
            }
            for (page, new) in open.add(entries, Timestamp::now()) {
                if !self.write(&page).await {
                    self.metric.inc_by(new.into());
                    self.dropped.fetch_add(new, Ordering::Relaxed);
                    open.abandon(&page);
                }
            }
            batches.into_iter().filter_map(|batch| batch.stored).for_each(|stored| _ = stored.send(()));
        }
        Ok(())
    }

    /// Tries until the page is stored. Returns false if the API server finds it invalid, and so never will store it.
    async fn write(&self, page: &HistoryPage) -> bool {
        let (name, params, patch) = (page.name_any(), write::apply(), Patch::Apply(page));
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
        loop {
            let Err(error) = api::with_timeout(self.pages.patch_metadata(&name, &params, &patch)).await else {
                return true;
            };
            tracing::warn!(page = name, error = api::describe(&error), "cannot write the history");
            if matches!(&error, kube::Error::Api(status) if matches!(status.code, 400 | 413 | 422)) {
                return false;
            }
            sleep(backoff.pause()).await;
        }
    }
}
