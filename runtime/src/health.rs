//! Serves `/healthz`, `/readyz` and `/metrics`. A process is ready when no part of it waits for anything.
//!
//! `/readyz?exclude=stale-cache` leaves out stale caches, and the waits that they prolong. The charts probe that, since a
//! watch usually fails for all replicas at once, and a Service without endpoints steers no pod and refuses every write of a
//! ManagedCluster.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::Context;
use axum::{
    Router,
    extract::{RawPathParams, RawQuery, Request, State},
    http::{StatusCode, header},
    middleware::{Next, from_fn},
    response::IntoResponse,
    routing::get,
};
use prometheus_client::{
    encoding::prometheus_text::encode,
    metrics::{family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};

const CHECK_DEADLINE: Duration = Duration::from_secs(3);
const RECHECK_PASSING: Duration = Duration::from_secs(2);
const RECHECK_FAILING: Duration = Duration::from_millis(250);
/// In seconds. The API server waits 3 s for a pod's answer.
const LATENCY_BUCKETS: [f64; 11] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5];

/// A metric with one label, whose values must come from a short, fixed list.
pub type Labelled<M> = Family<[(&'static str, String); 1], M>;

#[derive(Clone)]
pub struct Health(Arc<Mutex<Shared>>);

struct Shared {
    pending: Vec<Wait>,
    registry: Registry,
    ready: Gauge,
    refreshers: Vec<Arc<dyn Fn() + Send + Sync>>,
    scraping: Arc<Mutex<()>>,
}

#[derive(Clone, PartialEq)]
struct Wait {
    task: String,
    is_excludable: bool,
}

/// Keeps the process unready until it is dropped.
#[must_use]
pub struct Pending {
    health: Health,
    wait: Wait,
}

/// Holds the `Pending` that `wait` makes whenever `check` fails or hangs. It never returns.
pub async fn require<F: Future<Output = bool>>(wait: impl Fn() -> Pending, check: impl Fn() -> F) {
    let mut pending = None;
    loop {
        let passes = timeout(CHECK_DEADLINE, check()).await.unwrap_or(false);
        if passes {
            pending = None;
        } else {
            pending.get_or_insert_with(&wait);
        }
        sleep(if passes { RECHECK_PASSING } else { RECHECK_FAILING }).await;
    }
}

impl Default for Health {
    fn default() -> Self {
        let (mut registry, ready) = (Registry::with_prefix("berth"), Gauge::default());
        registry.register("ready", "1 while /readyz succeeds", ready.clone());
        Self(Arc::new(Mutex::new(Shared {
            pending: Vec::new(),
            registry,
            ready,
            refreshers: Vec::new(),
            scraping: Arc::default(),
        })))
    }
}

impl Health {
    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `task` completes "waiting for" in the answer of `/readyz`.
    pub fn pending(&self, task: impl Into<String>) -> Pending {
        self.add(Wait { task: task.into(), is_excludable: false })
    }

    /// Like [`Self::pending`], for a wait that a failing watch prolongs. `/readyz?exclude=stale-cache` leaves it out.
    pub fn pending_excludable(&self, task: impl Into<String>) -> Pending {
        self.add(Wait { task: task.into(), is_excludable: true })
    }

    fn add(&self, wait: Wait) -> Pending {
        self.lock().pending.push(wait.clone());
        Pending { health: self.clone(), wait }
    }

    pub fn is_ready(&self) -> bool {
        self.lock().pending.is_empty()
    }

    /// Resolves once the process is ready.
    pub async fn wait_ready(&self) {
        while !self.is_ready() {
            sleep(RECHECK_FAILING).await;
        }
    }

    /// Publishes `metric` as `berth_<name>`. Call it once for each name.
    pub fn metric<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        self.lock().registry.register(name, help, metric.clone());
        metric
    }

    /// Runs `refresh` before each scrape, for gauges that are read off other state. It may block.
    pub fn before_scrape(&self, refresh: impl Fn() + Send + Sync + 'static) {
        self.lock().refreshers.push(Arc::new(refresh));
    }

    /// Times the answers of these webhooks. Their paths become label values, without the parameters at the end.
    pub fn timed(&self, webhooks: Router) -> Router {
        let latency = Labelled::<Histogram>::new_with_constructor(|| Histogram::new(LATENCY_BUCKETS));
        let latency = self.metric("webhook_duration_seconds", "How long a webhook took to answer", latency);
        webhooks.route_layer(from_fn(move |parameters: RawPathParams, request: Request, next: Next| {
            let (latency, started) = (latency.clone(), Instant::now());
            async move {
                let route = request.uri().path().rsplitn(parameters.iter().count() + 1, '/').last();
                let labels = [("path", route.unwrap_or_default().to_owned())];
                let response = next.run(request).await;
                latency.get_or_create(&labels).observe(started.elapsed().as_secs_f64());
                response
            }
        }))
    }

    /// Every metric, in Prometheus's text format, which `promtool` can check.
    pub fn metrics(&self) -> Result<String, std::fmt::Error> {
        // A refresher may empty its gauges before it fills them, which another scrape must not see.
        let scraping = self.lock().scraping.clone();
        let _alone = scraping.lock().unwrap_or_else(PoisonError::into_inner);
        let refreshers = self.lock().refreshers.clone();
        refreshers.iter().for_each(|refresh| refresh());
        let (mut text, shared) = (String::new(), self.lock());
        shared.ready.set(shared.pending.is_empty().into());
        encode(&mut text, &shared.registry)?;
        Ok(text)
    }

    pub(crate) async fn serve(self, address: SocketAddr) -> anyhow::Result<()> {
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}; change --metrics-listen"))?;
        let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready));
        Ok(axum::serve(listener, routes.route("/metrics", get(metrics)).with_state(self)).await?)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let pending = &mut self.health.lock().pending;
        if let Some(index) = pending.iter().position(|wait| *wait == self.wait) {
            pending.remove(index);
        }
    }
}

async fn ready(State(health): State<Health>, RawQuery(query): RawQuery) -> (StatusCode, String) {
    let excludes = query.as_deref() == Some("exclude=stale-cache");
    let shared = health.lock();
    let waits = shared.pending.iter().filter(|wait| !(excludes && wait.is_excludable));
    let tasks = BTreeSet::from_iter(waits.map(|wait| wait.task.as_str()));
    if tasks.is_empty() {
        return (StatusCode::OK, "ok\n".into());
    }
    (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for: {}\n", Vec::from_iter(tasks).join(", ")))
}

async fn metrics(State(health): State<Health>) -> Result<impl IntoResponse, StatusCode> {
    let text = tokio::task::spawn_blocking(move || health.metrics()).await;
    let text = text.ok().and_then(Result::ok).ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}
