//! Turns one subscriber's list and the shared watch's events into its changes, and tracks its state.
//!
//! A list begins only while the watch is connected. So every later change is in the inbox, and those that the list has
//! already shown are told by their `resourceVersion`.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use berth_crds::key::ObjectKey;
use futures::future::OptionFuture;
use kube::{Client, Resource};
use prometheus_client::metrics::gauge::Gauge;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until};

use super::{
    change::{Change, State, Unreadable},
    failure::{self, Cause, Failure},
    inbox::{Event, Inbox, Message},
    source::{Detail, Source},
    watch::WatchHandle,
};
use crate::{
    health::{Health, Pending},
    pace::Backoff,
};

/// Shows that a subscriber is Stale, in a metric and in the process's readiness.
pub struct StaleSignal {
    gauge: Gauge,
    health: Health,
    resource: String,
    is_stale: bool,
    unready: Option<Pending>,
}

impl StaleSignal {
    pub fn new(gauge: Gauge, health: Health, resource: String) -> Self {
        Self { gauge, health, resource, is_stale: false, unready: None }
    }

    fn set(&mut self, is_stale: bool) {
        if is_stale == self.is_stale {
            return;
        }
        self.is_stale = is_stale;
        if is_stale {
            tracing::error!(resource = self.resource, "the cache is stale, so nothing that depends on it is acted on");
            self.gauge.inc();
            self.unready = Some(self.health.pending_excludable(format!("the watch of {}", self.resource)));
        } else {
            self.gauge.dec();
            self.unready = None;
        }
    }
}

impl Drop for StaleSignal {
    fn drop(&mut self) {
        self.set(false);
    }
}

/// What is next for the subscriber. An object is parsed only when its turn comes, so a page takes little memory.
enum Step {
    Listed(Box<RawValue>),
    Event(Arc<Event>),
    /// Remove whatever the last list did not have.
    Sweep,
    Remove(ObjectKey),
    State(State),
}

enum Listing {
    Needed,
    /// With the token for the next page.
    Continuing(String),
    Done {
        version: u64,
    },
}

pub struct Subscription {
    client: Client,
    source: Source,
    detail: Detail,
    inbox: Arc<Inbox>,
    _watch: Arc<WatchHandle>,
    is_connected: bool,
    /// When the subscriber becomes Stale, unless the watch connects first.
    stale_at: Option<Instant>,
    /// Whether the last failure was the tolerated one, and when another last followed that.
    was_tolerated: bool,
    tolerated_until: Option<Instant>,
    listing: Listing,
    list_failing_since: Option<Instant>,
    backoff: Backoff,
    retry_at: Option<Instant>,
    steps: VecDeque<Step>,
    /// The state after all of `steps`.
    state: State,
    signal: StaleSignal,
    stale_after: Duration,
    /// The objects passed on so far, each with the number of the last list that had it.
    known: HashMap<Box<str>, u32>,
    list_number: u32,
}

impl Subscription {
    pub fn new(
        client: Client,
        source: Source,
        detail: Detail,
        watch: Arc<WatchHandle>,
        signal: StaleSignal,
        stale_after: Duration,
    ) -> Self {
        Self {
            client,
            source,
            detail,
            inbox: watch.subscribe(detail),
            _watch: watch,
            is_connected: false,
            stale_at: None,
            was_tolerated: false,
            tolerated_until: None,
            listing: Listing::Needed,
            list_failing_since: None,
            backoff: failure::backoff(),
            retry_at: None,
            steps: VecDeque::new(),
            state: State::Syncing,
            signal,
            stale_after,
            known: HashMap::new(),
            list_number: 0,
        }
    }

    pub async fn next<K: Resource + DeserializeOwned>(&mut self) -> Change<K> {
        // A long list is read without waiting, and must not keep the thread from other tasks.
        tokio::task::coop::consume_budget().await;
        loop {
            match self.steps.pop_front() {
                Some(Step::Listed(object)) => return self.read(&object),
                Some(Step::Event(event)) => match &event.object {
                    Some(object) => return self.read(object),
                    None => self.steps.push_front(Step::Remove(event.key.clone())),
                },
                Some(Step::Sweep) => self.sweep(),
                Some(Step::Remove(key)) => {
                    self.known.remove(&*key.to_string());
                    return Change::Remove(key);
                }
                Some(Step::State(state)) => {
                    self.signal.set(state == State::Stale);
                    return Change::State(state);
                }
                None => self.find_steps().await,
            }
        }
    }

    async fn find_steps(&mut self) {
        if let Some(retry_at) = self.retry_at.take() {
            sleep_until(retry_at).await;
        }
        match &self.listing {
            Listing::Continuing(token) => self.list(Some(token.clone())).await,
            Listing::Needed if self.is_connected => match self.inbox.try_pop() {
                Some(message) => self.receive(message),
                None => self.list(None).await,
            },
            Listing::Needed | Listing::Done { .. } => tokio::select! {
                biased;
                message = self.inbox.pop() => self.receive(message),
                Some(()) = OptionFuture::from(self.stale_at.map(sleep_until)) => {
                    self.stale_at = None;
                    self.enter(State::Stale);
                }
            },
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Event(event) => {
                if matches!(self.listing, Listing::Done { version } if event.version > version) {
                    self.steps.push_back(Step::Event(event));
                }
            }
            Message::Connected { has_gap } => {
                self.is_connected = true;
                self.stale_at = None;
                if has_gap {
                    self.listing = Listing::Needed;
                }
                match self.listing {
                    Listing::Done { .. } => self.enter(State::Fresh),
                    // One that is Stale stays so until a list has really begun.
                    _ => self.enter(self.state.max(State::Syncing)),
                }
            }
            Message::Failing { cause, since } => {
                self.is_connected = false;
                let since = self.start_of_failure(cause, since);
                self.stale_at = (self.source.tolerated != Some(cause)).then(|| since + self.stale_after);
                if cause == Cause::Expired {
                    self.enter(self.state.max(State::Syncing));
                }
                self.fail(cause, since);
            }
        }
    }

    /// Gets one page. After most failures it asks for the same page again, so that a long list ends under load.
    async fn list(&mut self, continue_token: Option<String>) {
        let (is_first, asked_at) = (continue_token.is_none(), Instant::now());
        let request = self.source.collection.page(self.detail, self.source.page_size, continue_token);
        let page = failure::get_page(&self.client, request).await;
        let page = page.and_then(|page| Ok((failure::parse_version(&page.metadata.resource_version)?, page)));
        let (version, page) = match page {
            Ok(page) => page,
            Err(failure) => return self.list_failed(&failure, asked_at),
        };
        self.list_failing_since = None;
        self.was_tolerated = false;
        self.backoff.reset();
        self.enter(State::Syncing);
        if is_first {
            self.list_number = self.list_number.wrapping_add(1);
        }
        self.steps.extend(page.items.into_iter().flatten().map(Step::Listed));
        if page.metadata.continue_token.is_empty() {
            self.listing = Listing::Done { version };
            self.steps.push_back(Step::Sweep);
            self.enter(State::Fresh);
        } else {
            self.listing = Listing::Continuing(page.metadata.continue_token);
        }
    }

    fn list_failed(&mut self, failure: &Failure, asked_at: Instant) {
        let resource = self.source.collection.resource();
        tracing::warn!(resource, error = failure.message, "the list failed; trying again");
        let since = *self.list_failing_since.get_or_insert(asked_at);
        let since = self.start_of_failure(failure.cause, since);
        match failure.cause {
            Cause::Expired => {
                // The list took longer than etcd keeps its history, and fewer pages are quicker.
                self.source.page_size = self.source.page_size.saturating_mul(2);
                self.listing = Listing::Needed;
            }
            Cause::NotServed | Cause::Forbidden => self.listing = Listing::Needed,
            // A token from before a restore of etcd never works again.
            Cause::Other if since.elapsed() >= failure::REQUEST_TIMEOUT * 2 => self.listing = Listing::Needed,
            Cause::Other | Cause::TooManyRequests => {}
        }
        self.retry_at = Some(Instant::now() + self.backoff.pause().max(failure.retry_after));
        self.fail(failure.cause, since);
    }

    /// A tolerated failure is an answer, and may last for days. So one that follows it is timed from its own start.
    fn start_of_failure(&mut self, cause: Cause, failing_since: Instant) -> Instant {
        let is_tolerated = self.source.tolerated == Some(cause);
        if std::mem::replace(&mut self.was_tolerated, is_tolerated) && !is_tolerated {
            self.tolerated_until = Some(Instant::now());
        }
        self.tolerated_until.map_or(failing_since, |until| until.max(failing_since))
    }

    fn fail(&mut self, cause: Cause, since: Instant) {
        if self.source.tolerated == Some(cause) {
            if cause == Cause::NotServed {
                self.list_number = self.list_number.wrapping_add(1);
                self.steps.push_back(Step::Sweep);
            }
            self.enter(State::Fresh);
        } else if since.elapsed() >= self.stale_after || cause == Cause::NotServed {
            self.enter(State::Stale);
        }
    }

    fn enter(&mut self, state: State) {
        if self.state != state {
            self.state = state;
            self.steps.push_back(Step::State(state));
        }
    }

    fn sweep(&mut self) {
        for (path, _) in self.known.iter().filter(|(_, list)| **list != self.list_number) {
            let (namespace, name) = path.split_once('/').unwrap_or(("", path));
            self.steps.push_front(Step::Remove(ObjectKey::new(namespace, name)));
        }
    }

    fn read<K: Resource + DeserializeOwned>(&mut self, object: &RawValue) -> Change<K> {
        match serde_json::from_str::<K>(object.get()) {
            Ok(mut object) => {
                object.meta_mut().managed_fields = None;
                self.known.insert(ObjectKey::of(object.meta()).to_string().into(), self.list_number);
                Change::Upsert(object)
            }
            Err(error) => {
                let mut unreadable: Unreadable = serde_json::from_str(object.get()).unwrap_or_default();
                (unreadable.error, unreadable.metadata.managed_fields) = (error.to_string(), None);
                let key = ObjectKey::of(&unreadable.metadata);
                tracing::warn!(object = %key, error = ?unreadable.error, "an object cannot be read");
                self.known.insert(key.to_string().into(), self.list_number);
                Change::Unreadable(Box::new(unreadable))
            }
        }
    }
}
