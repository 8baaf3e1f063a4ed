//! Keeps one watch open, and passes its events to every subscriber. It never gives up.
//!
//! After etcd is restored, the API server accepts a watch from a `resourceVersion` of the lost future, and just sends
//! nothing. So a watch is resumed only if the API server has not been away, and its version has not gone back.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use berth_crds::key::ObjectKey;
use futures::{
    AsyncBufReadExt, StreamExt,
    stream::{BoxStream, Peekable},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client,
    api::{PartialObjectMeta, WatchParams},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::Notify,
    task::AbortHandle,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    failure::{self, Cause, Failure, REQUEST_TIMEOUT},
    inbox::{Event, Inbox, Message},
    source::{Collection, Detail},
};

/// The API server ends each watch after this long. One that goes on for `OVERDUE` more has a dead connection.
pub(super) const WATCH_TIMEOUT: Duration = Duration::from_secs(25);
const OVERDUE: Duration = Duration::from_secs(5);
/// The subscribers are told that the watch is failing once it has taken this long to open.
const SLOW_OPEN: Duration = Duration::from_secs(5);
/// A watch that ends sooner than this has not worked.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

type Events = Peekable<BoxStream<'static, Result<WatchEvent, Failure>>>;

/// One line of a watch. kube's own type cannot leave the object unparsed, which lets each subscriber read its part.
#[derive(Deserialize)]
struct WatchEvent {
    #[serde(rename = "type")]
    kind: EventKind,
    object: Box<RawValue>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventKind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

fn read_event(line: std::io::Result<String>) -> Result<WatchEvent, Failure> {
    let event: WatchEvent = serde_json::from_str(&line.map_err(Failure::other)?).map_err(Failure::other)?;
    if event.kind == EventKind::Error {
        return Err(Failure::of_status(&serde_json::from_str(event.object.get()).map_err(Failure::other)?));
    }
    Ok(event)
}

/// Ends the watch when it is dropped.
pub struct WatchHandle {
    subscribers: Arc<Subscribers>,
    task: AbortHandle,
}

impl Drop for WatchHandle {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl WatchHandle {
    pub fn start(client: Client, collection: Collection) -> Self {
        let subscribers = Arc::<Subscribers>::default();
        let watch = SharedWatch {
            client,
            collection,
            subscribers: subscribers.clone(),
            version: None,
            has_gap: true,
            fruitless: 0,
        };
        Self { subscribers, task: tokio::spawn(watch.run()).abort_handle() }
    }

    /// The subscription lasts as long as the inbox.
    pub fn subscribe(&self, detail: Detail) -> Arc<Inbox> {
        let inbox = Arc::<Inbox>::default();
        let mut state = self.subscribers.lock();
        match state.connection {
            Connection::Open(open) if open >= detail => inbox.push(Message::Connected { has_gap: true }),
            Connection::Open(_) | Connection::Opening => self.subscribers.joined.notify_one(),
            Connection::Failing { cause, since } => inbox.push(Message::Failing { cause, since }),
        }
        state.inboxes.push((Arc::downgrade(&inbox), detail));
        inbox
    }
}

#[derive(Default)]
struct Subscribers {
    state: Mutex<SubscriberState>,
    /// A subscriber may need more detail than the connection has.
    joined: Notify,
}

#[derive(Default)]
struct SubscriberState {
    inboxes: Vec<(Weak<Inbox>, Detail)>,
    connection: Connection,
}

#[derive(Clone, Copy, Default)]
enum Connection {
    #[default]
    Opening,
    Open(Detail),
    Failing {
        cause: Cause,
        since: Instant,
    },
}

impl Subscribers {
    fn lock(&self) -> MutexGuard<'_, SubscriberState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn detail_needed(&self) -> Detail {
        let mut state = self.lock();
        state.inboxes.retain(|(inbox, _)| inbox.strong_count() > 0);
        state.inboxes.iter().map(|(_, detail)| *detail).max().unwrap_or(Detail::Metadata)
    }

    async fn report_slow_open(&self, since: Instant) -> Infallible {
        sleep(SLOW_OPEN).await;
        let cause = Cause::Other;
        self.send(Connection::Failing { cause, since }, &Message::Failing { cause, since });
        std::future::pending().await
    }

    /// Skips a subscriber that needs more detail than an open connection has. It begins with the next one.
    fn send(&self, connection: Connection, message: &Message) {
        let mut state = self.lock();
        state.connection = connection;
        for (inbox, needed) in &state.inboxes {
            let lacks_detail = matches!(connection, Connection::Open(open) if open < *needed);
            if let Some(inbox) = inbox.upgrade().filter(|_| !lacks_detail) {
                inbox.push(message.clone());
            }
        }
    }
}

/// Why a connection that worked has ended.
enum End {
    /// By its timeout, or for more detail.
    Planned,
    Early,
}

struct SharedWatch {
    client: Client,
    collection: Collection,
    subscribers: Arc<Subscribers>,
    /// The `resourceVersion` to resume from.
    version: Option<u64>,
    /// Whether the subscribers must list when the next connection opens.
    has_gap: bool,
    /// How many connections in a row have broken off without an event or a bookmark.
    fruitless: u32,
}

impl SharedWatch {
    async fn run(mut self) {
        let mut backoff = failure::backoff();
        let mut failing_since = None;
        let mut is_in_doubt = false;
        loop {
            let mut attempted_at = Instant::now();
            let detail = self.subscribers.detail_needed();
            let subscribers = self.subscribers.clone();
            let opened = tokio::select! {
                opened = self.open(detail, is_in_doubt, failing_since.is_some()) => opened,
                never = subscribers.report_slow_open(failing_since.unwrap_or(attempted_at)) => match never {},
            };
            let outcome = match opened {
                Ok(events) => {
                    let opened_at = Instant::now();
                    let outcome = self.pass_on(events, detail).await;
                    if opened_at.elapsed() >= SHORTEST_WATCH || failing_since.is_some() {
                        failing_since = None;
                        // A dead connection has been failing since it should have ended.
                        attempted_at = Instant::now().min(opened_at + WATCH_TIMEOUT);
                        backoff.reset();
                    }
                    outcome
                }
                Err(failure) => {
                    // An API server that was away may be back with other data, at any version.
                    if failure.cause != Cause::TooManyRequests {
                        self.version = None;
                    }
                    Err(failure)
                }
            };
            is_in_doubt = !matches!(outcome, Ok(End::Planned));
            if !is_in_doubt {
                self.fruitless = 0;
            } else if self.fruitless >= 2 && outcome.as_ref().err().is_none_or(|failure| failure.cause == Cause::Other)
            {
                // A proxy may accept each watch and pass nothing on. Then only a list shows what has changed.
                self.version = None;
            }
            if let Err(failure) = outcome {
                let since = *failing_since.get_or_insert(attempted_at);
                self.back_off(&failure, since, backoff.pause()).await;
            }
        }
    }

    async fn back_off(&mut self, failure: &Failure, since: Instant, pause: Duration) {
        let (cause, resource) = (failure.cause, self.collection.resource());
        self.subscribers.send(Connection::Failing { cause, since }, &Message::Failing { cause, since });
        match cause {
            Cause::NotServed => return wait_for_crd(&self.client, &resource, pause).await,
            Cause::Expired => self.version = None,
            _ => tracing::warn!(resource, error = failure.message, "the watch failed; trying again"),
        }
        sleep(pause.max(failure.retry_after)).await;
    }

    /// With `is_in_doubt`, it first checks that the API server has not gone back in time. After a failure the watch
    /// must also stay open for a moment, since an API server can accept a watch and then send nothing but an error.
    async fn open(&mut self, detail: Detail, is_in_doubt: bool, has_failed: bool) -> Result<Events, Failure> {
        let version = match self.version {
            Some(version) if !is_in_doubt => version,
            known => {
                let page = failure::get_page(&self.client, self.collection.version_probe()).await?;
                let current = failure::parse_version(&page.metadata.resource_version)?;
                if known.is_some_and(|known| known > current) {
                    tracing::warn!(resource = self.collection.resource(), "the API server has gone back in time");
                }
                let resumable = known.filter(|known| *known <= current);
                self.has_gap |= resumable.is_none();
                resumable.unwrap_or(current)
            }
        };
        self.version = Some(version);
        let request = self.collection.watch(detail, version, WATCH_TIMEOUT).map_err(Failure::other)?;
        let opened = timeout(REQUEST_TIMEOUT, self.client.request_stream(request)).await;
        let opened = opened.map_err(|_| Failure::other("the API server did not answer a watch"))??;
        let mut events: Events = opened.lines().map(read_event).boxed().peekable();
        if has_failed {
            match timeout(SHORTEST_WATCH, Pin::new(&mut events).peek()).await {
                Ok(None) => return Err(Failure::other("the watch was closed at once")),
                Ok(Some(Err(failure))) => return Err(failure.clone()),
                Ok(Some(Ok(_))) | Err(_) => {}
            }
        }
        Ok(events)
    }

    async fn pass_on(&mut self, mut events: Events, detail: Detail) -> Result<End, Failure> {
        let (open, opened_at) = (Connection::Open(detail), Instant::now());
        let planned_end = opened_at + WATCH_TIMEOUT;
        self.subscribers.send(open, &Message::Connected { has_gap: std::mem::take(&mut self.has_gap) });
        self.subscribers.joined.notify_one();
        self.fruitless = self.fruitless.saturating_add(1);
        loop {
            let event = tokio::select! {
                biased;
                () = self.subscribers.joined.notified() => {
                    if self.subscribers.detail_needed() > detail {
                        return Ok(End::Planned);
                    }
                    continue;
                }
                event = events.next() => event,
                () = sleep_until(planned_end + OVERDUE) => return Err(Failure::other("the watch's connection is dead")),
            };
            let WatchEvent { kind, object } = match event.transpose()? {
                Some(event) => event,
                None if opened_at.elapsed() < SHORTEST_WATCH => {
                    return Err(Failure::other("the watch was closed at once"));
                }
                None if Instant::now() + OVERDUE < planned_end => return Ok(End::Early),
                None => return Ok(End::Planned),
            };
            let Header { metadata } = serde_json::from_str(object.get()).map_err(Failure::other)?;
            let version = failure::parse_version(&metadata.resource_version)?;
            self.version = Some(version);
            self.fruitless = 0;
            if kind != EventKind::Bookmark {
                let key = ObjectKey::new(&metadata.namespace, &metadata.name);
                let object = (kind != EventKind::Deleted).then_some(object);
                self.subscribers.send(open, &Message::Event(Arc::new(Event { key, version, object })));
            }
        }
    }
}

#[derive(Deserialize)]
struct Header {
    metadata: HeaderMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HeaderMetadata {
    namespace: String,
    name: String,
    resource_version: String,
}

/// Waits until the CRD of this name exists, for a few minutes at most, and then for `pause`.
async fn wait_for_crd(client: &Client, name: &str, pause: Duration) {
    let params = WatchParams::default().fields(&format!("metadata.name={name}")).disable_bookmarks();
    let definitions = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(client.clone());
    let first = async { definitions.watch(&params, "0").await.ok()?.boxed().next().await?.ok() };
    let asked_at = Instant::now();
    let event = timeout(Duration::from_mins(5), first).await;
    // A CRD that has only just come needs a moment to be served. One that was there lacks this version.
    let is_new = matches!(event, Ok(Some(_))) && asked_at.elapsed() > pause;
    sleep(if is_new { Duration::from_millis(300) } else { pause }).await;
}
