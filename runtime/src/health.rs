//! Serves `/healthz`, `/readyz` and `/metrics`. A process is ready when no part of it is still starting.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::Context;
use axum::{Router, extract::State, http::StatusCode, http::header, response::IntoResponse, routing::get};
use prometheus_client::{
    encoding::text::encode,
    registry::{Metric, Registry},
};
use tokio::net::TcpListener;

#[derive(Clone)]
pub struct Health(Arc<Mutex<Shared>>);

struct Shared {
    pending: Vec<&'static str>,
    registry: Registry,
}

/// Keeps the process unready until it is dropped.
#[must_use]
pub struct Pending {
    health: Health,
    task: &'static str,
}

impl Default for Health {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Shared { pending: Vec::new(), registry: Registry::with_prefix("berth") })))
    }
}

impl Health {
    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn pending(&self, task: &'static str) -> Pending {
        self.lock().pending.push(task);
        Pending { health: self.clone(), task }
    }

    /// Publishes `metric` as `berth_<name>`. Call it once for each name.
    pub fn metric<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        self.lock().registry.register(name, help, metric.clone());
        metric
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
        if let Some(index) = pending.iter().position(|task| *task == self.task) {
            pending.remove(index);
        }
    }
}

async fn ready(State(health): State<Health>) -> (StatusCode, String) {
    match &health.lock().pending[..] {
        [] => (StatusCode::OK, "ok\n".into()),
        pending => (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for: {}\n", pending.join(", "))),
    }
}

async fn metrics(State(health): State<Health>) -> Result<impl IntoResponse, StatusCode> {
    let mut text = String::new();
    encode(&mut text, &health.lock().registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
