//! What the console has read, and the version by which a page learns that it is behind.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use berth_console::{Context, Doubts, Frame, Overview, Page, Source, pages::notice};
use berth_views::hub::HubKind;
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use tokio::{
    sync::{RwLock, watch},
    time::{Instant, sleep_until},
};

use super::stored::Stored;
use crate::{
    access::Unseen,
    fleet_source::doubts,
    input::Document,
    observe::{Follower, KindsToRead, News, ObjectId, Objects},
};

/// Changes that come within this time share a version.
const DEBOUNCE: Duration = Duration::from_millis(250);
const NEWS_AT_ONCE: usize = 256;

pub struct Console {
    pub source: Source,
    model: RwLock<Model>,
    version: watch::Sender<u64>,
    overview: Memo<(u64, Doubts), Overview>,
}

pub struct Model {
    pub follower: Follower,
    pub stored: Stored,
    /// Whether every kind has been listed once. A later list only adds and removes what has changed.
    has_loaded: bool,
    /// Whether it is known if the hub runs.
    has_probed: bool,
}

/// The last result of some costly work. Whoever needs it meanwhile waits for the one who works it out.
pub struct Memo<K, V>(Mutex<Option<(K, Arc<V>)>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<K: PartialEq, V> Memo<K, V> {
    pub fn get(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|(known, _)| *known != key);
        last.get_or_insert_with(|| (key, Arc::new(make()))).1.clone()
    }
}

impl Console {
    pub fn of_dump(source: Source, documents: Vec<Document>) -> anyhow::Result<Self> {
        let mut stored = Stored::default();
        let mut objects =
            Objects::load(documents, |document| stored.set(&ObjectId::of(document), Some(&document.object)))?;
        objects.objects.clear();
        Ok(Self::new(
            source,
            Model { follower: Follower::new(objects, []), stored, has_loaded: true, has_probed: true },
        ))
    }

    pub fn of_hub(source: Source, kinds: &KindsToRead, unseen: Unseen) -> Self {
        let follower = Follower::new(Objects::hiding(unseen), kinds.0.keys().copied());
        Self::new(source, Model { follower, stored: Stored::default(), has_loaded: false, has_probed: false })
    }

    fn new(source: Source, model: Model) -> Self {
        Self { source, model: RwLock::new(model), version: watch::Sender::new(1), overview: Memo::default() }
    }

    pub async fn follow(self: Arc<Self>, news: impl Stream<Item = News> + Unpin) {
        let mut news = news.ready_chunks(NEWS_AT_ONCE);
        let mut due = None;
        loop {
            tokio::select! {
                Some(some) = news.next() => {
                    let mut model = self.model.write().await;
                    if some.into_iter().fold(false, |has_changed, news| model.apply(news) | has_changed) {
                        due.get_or_insert(Instant::now() + DEBOUNCE);
                    }
                }
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    due = None;
                    self.version.send_modify(|version| *version += 1);
                }
            }
        }
    }

    pub fn versions(&self) -> watch::Receiver<u64> {
        self.version.subscribe()
    }

    pub fn version(&self) -> u64 {
        *self.version.borrow()
    }

    /// It blocks, and no change is applied meanwhile. `None` until the hub has been read.
    pub fn read<T>(&self, read: impl FnOnce(&Model) -> T) -> Option<T> {
        let model = self.model.blocking_read();
        model.has_loaded.then(|| read(&model))
    }

    /// The HTML of a page, and whether its object was found. `version` is from before anything was read for the page.
    pub fn render(&self, version: u64, page: impl FnOnce(Context) -> Page) -> (String, bool) {
        let model = self.model.blocking_read();
        let (objects, now) = (&model.follower.objects, Timestamp::now());
        let doubts = doubts(objects, model.follower.stale_cause());
        let page = if model.has_loaded {
            let overview = self
                .overview
                .get((version, doubts.clone()), || Overview::new(&objects.hub, &self.source, &doubts, now));
            page(Context { hub: &objects.hub, overview: &overview, source: &self.source, doubts: &doubts, now })
        } else {
            notice::loading()
        };
        (Frame { source: &self.source, doubts: &doubts, version }.render(&page), page.is_found)
    }
}

impl Model {
    fn apply(&mut self, news: News) -> bool {
        if let News::Object(id, object) = &news {
            self.stored.set(id, object.as_ref());
            if HubKind::of(&id.group, &id.kind).is_none() {
                return true;
            }
        }
        self.has_probed |= matches!(news, News::HubSilence(_));
        let (had_loaded, has_changed) = (self.has_loaded, self.follower.apply(news));
        self.has_loaded |= self.has_probed && self.follower.is_complete();
        has_changed || had_loaded != self.has_loaded
    }
}
