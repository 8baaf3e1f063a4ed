//! Keeps the Assignments as the hub wants them. It writes only while the hub is connected and its cache is Fresh.
//!
//! A write counts as stored until the watch shows it, so a cache that lags causes no second write.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use berth_crds::berth::{Assignment, AssignmentSpec, Warning};
use berth_proto::v1;
use berth_runtime::{
    api::{describe, ignore_not_found, is_outdated, with_timeout},
    cache::{Cache, Change, Source, State},
    pace::{Backoff, Throttle},
};
use futures::{FutureExt, StreamExt, future::OptionFuture};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::{
    sync::watch,
    task::unconstrained,
    time::{Instant, sleep_until},
};

use super::{
    settle::{Desired, Settler, Specs, restrict},
    writes,
};
use crate::channels::publish;

/// How long to write before the cache and the hub's entries are looked at again.
const BATCH_TIME: Duration = Duration::from_millis(500);
/// Planning takes at most a fifth of a core.
const PAUSE_FACTOR: u32 = 4;
/// How long the watch may take to show a write. One that an admission webhook has altered never shows as it was sent.
const ECHO_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// How long a write must fail before the hub is told.
const FAILURE_TOLERANCE: Duration = Duration::from_secs(5);
/// The hub reads no more.
const MAX_WARNINGS: usize = 30;

/// A write that the watch has not shown yet.
struct Expectation {
    /// `None` for a deletion.
    spec: Option<AssignmentSpec>,
    expires_at: Instant,
}

struct FailedWrite {
    since: Instant,
    retry_at: Instant,
    backoff: Backoff,
    /// `None` if the cache was only behind.
    cause: Option<String>,
}

pub struct AssignmentWriter {
    api: Api<Assignment>,
    warnings: watch::Sender<Vec<v1::Warning>>,
    settler: Settler,
    /// The end of the last outage that the settler knows of.
    recovered_at: Option<Instant>,
    /// Since when the agent has been connected without the settler having counted that time.
    uncounted_since: Option<Instant>,
    state: State,
    cached: Specs,
    unreadable: BTreeSet<String>,
    expectations: BTreeMap<String, Expectation>,
    failures: BTreeMap<String, FailedWrite>,
    throttle: Throttle,
}

impl AssignmentWriter {
    pub fn new(client: Client, settle: Duration, warnings: watch::Sender<Vec<v1::Warning>>) -> Self {
        Self {
            api: Api::all(client),
            warnings,
            settler: Settler::new(settle),
            recovered_at: None,
            uncounted_since: None,
            state: State::Syncing,
            cached: Specs::new(),
            unreadable: BTreeSet::new(),
            expectations: BTreeMap::new(),
            failures: BTreeMap::new(),
            throttle: Throttle::new(PAUSE_FACTOR, Duration::ZERO),
        }
    }

    pub async fn run(mut self, cache: Cache, mut desired: watch::Receiver<Option<Desired>>) -> anyhow::Result<()> {
        let mut changes = cache.subscribe::<Assignment>(Source::of::<Assignment>());
        let mut wake_at = None;
        loop {
            tokio::select! {
                Some(change) = changes.next() => self.apply(change),
                changed = desired.changed() => changed?,
                Some(()) = OptionFuture::from(wake_at.map(sleep_until)) => {}
            }
            self.throttle.ready().await;
            // Tokio would otherwise end this early, to let other tasks run.
            while let Some(Some(change)) = unconstrained(changes.next()).now_or_never() {
                self.apply(change);
            }
            wake_at = self.reconcile(&mut desired).await;
        }
    }

    fn apply(&mut self, change: Change<Assignment>) {
        let name = match change {
            Change::State(state) => {
                self.state = state;
                return;
            }
            Change::Upsert(assignment) => {
                let name = assignment.name_any();
                self.unreadable.remove(&name);
                self.cached.insert(name.clone(), assignment.spec);
                name
            }
            Change::Unreadable(object) => {
                let name = object.metadata.name.unwrap_or_default();
                self.unreadable.insert(name.clone());
                self.cached.entry(name.clone()).or_default();
                name
            }
            Change::Remove(key) => {
                self.unreadable.remove(&*key.name);
                self.cached.remove(&*key.name);
                key.name.to_string()
            }
        };
        if self.expectations.get(&name).is_some_and(|expected| expected.spec.as_ref() == self.cached.get(&name)) {
            self.expectations.remove(&name);
        }
        if self.failures.get(&name).is_some_and(|failure| failure.cause.is_none()) {
            self.failures.remove(&name);
        }
    }

    /// Makes the most urgent writes. Returns when to run again if nothing changes.
    #[tracing::instrument(level = "debug", skip_all, fields(controller = "assignments"))]
    async fn reconcile(&mut self, desired: &mut watch::Receiver<Option<Desired>>) -> Option<Instant> {
        let started = Instant::now();
        self.expectations.retain(|_, expectation| started < expectation.expires_at);
        let stored = self.stored();
        let (planned, serial, stored_serial) = {
            let desired = desired.borrow_and_update();
            let planned = self.plan(&stored, desired.as_ref())?;
            (planned, desired.as_ref()?.restrictions.serial, desired.as_ref()?.stored_serial.clone())
        };
        let mut names = writes::in_order(&stored, &planned, |name| self.unreadable.contains(name));
        let outstanding = BTreeSet::from_iter(&names);
        self.failures.retain(|name, _| outstanding.contains(name));
        names.retain(|name| self.failures.get(name).is_none_or(|failure| failure.retry_at <= started));
        self.throttle.record(started);

        let batch_ends_at = Instant::now() + BATCH_TIME;
        let mut names = names.into_iter();
        for name in names.by_ref() {
            let spec = planned.get(&name);
            match with_timeout(write(&self.api, &name, stored.contains_key(&name), spec)).await {
                Ok(()) => self.note_success(name, spec.cloned()),
                Err(error) => self.note_failure(name, &error),
            }
            if Instant::now() >= batch_ends_at || desired.has_changed().unwrap_or(true) {
                break;
            }
        }
        self.publish_warnings(&planned);

        if names.next().is_some() {
            return Some(Instant::now());
        }
        // A write that is refused has a warning of its own, and the restrictions hold in memory all the same.
        publish(&stored_serial, serial);
        let retries = self.failures.values().map(|failure| failure.retry_at);
        let expiries = self.expectations.values().map(|expectation| expectation.expires_at);
        retries.chain(expiries).chain(self.settler.due().map(|due| started + due)).min()
    }

    /// What the API server holds: the cache, with the writes that it does not show yet.
    fn stored(&self) -> Specs {
        let mut stored = self.cached.clone();
        for (name, expectation) in &self.expectations {
            match &expectation.spec {
                Some(spec) => stored.insert(name.clone(), spec.clone()),
                None => stored.remove(name),
            };
        }
        stored
    }

    /// The Assignments that should exist, unless the hub or the cache is missing.
    fn plan(&mut self, stored: &Specs, desired: Option<&Desired>) -> Option<Specs> {
        if let Some(since) = self.uncounted_since.take() {
            self.settler.advance(since.elapsed());
        }
        let desired = desired?;
        if self.state != State::Fresh {
            return None;
        }
        if self.recovered_at != Some(desired.recovered_at) {
            self.recovered_at = Some(desired.recovered_at);
            self.settler.recover();
        }
        self.uncounted_since = Some(Instant::now());
        // The API server stores whole seconds.
        let now = Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default());
        let mut specs = self.settler.plan(stored, &desired.entries, &now);
        restrict(&mut specs, &desired.restrictions.restrictions);
        Some(specs)
    }

    fn note_success(&mut self, name: String, spec: Option<AssignmentSpec>) {
        self.failures.remove(&name);
        self.unreadable.remove(&name);
        self.expectations.insert(name, Expectation { spec, expires_at: Instant::now() + ECHO_TIMEOUT });
    }

    fn note_failure(&mut self, name: String, error: &kube::Error) {
        let cause = (!is_outdated(error)).then(|| describe(error));
        match &cause {
            Some(cause) => tracing::warn!(assignment = name, "cannot write: {cause}; trying again"),
            None => drop(self.expectations.remove(&name)),
        }
        let now = Instant::now();
        let failure = self.failures.entry(name).or_insert_with(|| FailedWrite {
            since: now,
            retry_at: now,
            backoff: Backoff::new(FIRST_RETRY, LONGEST_RETRY),
            cause: None,
        });
        failure.retry_at = now + failure.backoff.pause();
        failure.cause = cause;
    }

    fn publish_warnings(&self, planned: &Specs) {
        let lasting = self.failures.iter().filter(|(_, failure)| failure.since.elapsed() >= FAILURE_TOLERANCE);
        let refusals = lasting.filter_map(|(name, failure)| Some(refusal(name, failure.cause.as_ref()?)));
        publish(&self.warnings, refusals.chain(self.settler.warnings(planned)).take(MAX_WARNINGS).collect());
    }
}

fn refusal(assignment: &str, cause: &str) -> v1::Warning {
    v1::Warning {
        reason: Warning::WRITE_REFUSED.into(),
        namespace: assignment.split('.').next().unwrap_or_default().into(),
        message: format!("the cluster's API server does not store the Assignment {assignment}: {cause}"),
    }
}

async fn write(api: &Api<Assignment>, name: &str, exists: bool, spec: Option<&AssignmentSpec>) -> kube::Result<()> {
    match spec {
        Some(spec) if exists => {
            let steps = json!([{"op": "add", "path": "/spec", "value": spec}]);
            let patch = Patch::<()>::Json(serde_json::from_value(steps).map_err(kube::Error::SerdeError)?);
            api.patch_metadata(name, &PatchParams::default(), &patch).await.map(drop)
        }
        Some(spec) => api.create(&PostParams::default(), &Assignment::new(name, spec.clone())).await.map(drop),
        None => ignore_not_found(api.delete(name, &DeleteParams::default()).await),
    }
}
