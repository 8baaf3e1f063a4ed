//! A webhook that only warns: of an edit whose removals the brake will hold, and of a misspelt annotation.
//!
//! It refuses nothing and fails open. The brake itself does not depend on it.

mod forecast;
mod recent;
#[cfg(test)]
mod tests;

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::Result;
use axum::{Json, Router, extract::State, routing::post};
use berth_crds::ocm::{self, AddOnPlacementScore, ManagedCluster};
use berth_runtime::webhook::Endpoint;
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::{Api, Client, api::ListParams};
use serde::Deserialize;
use serde_json::json;
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout_at};

use self::{
    forecast::{Edit, Forecast},
    recent::{Clusters, RecentEdits},
};
use crate::{
    fleet::Fleet,
    webhooks::{
        admission::{self, Allowed, Answer, Denial, Request},
        configuration,
    },
};

pub const NAME: &str = "berth-warnings";
const PATH: &str = "/admission/warn";
/// The longest that a write waits for its forecast.
const FORECAST_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_MISSPELT: usize = 5;

#[derive(Clone)]
struct Forecaster {
    client: Client,
    fleet: Arc<Fleet>,
    strict_ocm: bool,
    recent: Arc<Mutex<RecentEdits>>,
    /// A forecast copies the fleet and may evaluate a tenant's CEL, so only one is made at a time.
    permit: Arc<Semaphore>,
}

pub fn routes(client: &Client, fleet: Arc<Fleet>, strict_ocm: bool) -> Router {
    let forecaster = Forecaster {
        client: client.clone(),
        fleet,
        strict_ocm,
        recent: Arc::default(),
        permit: Arc::new(Semaphore::new(1)),
    };
    Router::new().route(PATH, post(warn)).with_state(forecaster)
}

/// Registers the webhook, or removes it if there is no `endpoint`.
pub async fn install(client: &Client, endpoint: Option<&Endpoint>) -> Result<()> {
    let Some(endpoint) = endpoint else {
        return configuration::withdraw::<ValidatingWebhookConfiguration>(client, NAME).await;
    };
    let rule = |operations: &[&str], version: &str, resource: &str| json!({"operations": operations, "apiGroups": [ocm::GROUP], "apiVersions": [version], "resources": [resource]});
    let webhook = json!({
        "name": "warnings.hub.berth.dev",
        "clientConfig": endpoint.client_config(PATH),
        "rules": [
            rule(&["CREATE", "UPDATE"], "v1beta1", "placements"),
            rule(&["DELETE"], "v1beta2", "managedclustersetbindings"),
            rule(&["UPDATE", "DELETE"], "v1beta2", "managedclustersets"),
            rule(&["UPDATE"], "v1", "managedclusters"),
        ],
        "failurePolicy": "Ignore",
        "timeoutSeconds": FORECAST_TIMEOUT.as_secs() + 1,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    configuration::apply::<ValidatingWebhookConfiguration>(client, NAME, webhook).await
}

async fn warn(State(forecaster): State<Forecaster>, Json(request): Json<Request>) -> Answer {
    let mut warnings = misspelt(&request);
    if let Some(edit) = Edit::read(&request.old_object, &request.object) {
        let deadline = Instant::now() + FORECAST_TIMEOUT;
        let recent = forecaster.remember(&edit, request.details.dry_run);
        warnings.extend(timeout_at(deadline.into(), forecaster.forecast(edit, recent, deadline)).await.ok().flatten());
    }
    admission::answer(&request, |request| Ok::<_, Denial>(Allowed { object: request.object.clone(), warnings }))
}

fn misspelt(Request { object, .. }: &Request) -> Vec<String> {
    let metadata = Deserialize::deserialize(&object["metadata"]).ok().filter(|_| object["kind"] == "Placement");
    metadata.iter().flat_map(berth_scheduler::ineffective_keys).take(MAX_MISSPELT).map(|key| key.message).collect()
}

impl Forecaster {
    /// Returns the clusters that were edited just before.
    fn remember(&self, edit: &Edit, is_dry_run: bool) -> Clusters {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = recent.clusters(Instant::now());
        if let (Edit::Cluster(cluster), false) = (edit, is_dry_run) {
            recent.add(ManagedCluster::clone(cluster), Instant::now());
        }
        earlier
    }

    async fn forecast(self, edit: Edit, recent: Clusters, deadline: Instant) -> Option<String> {
        let Self { client, fleet, strict_ocm, permit, .. } = self;
        let at_risk = {
            let index = fleet.read();
            index.is_current(Instant::now()).then(|| edit.at_risk(&index, &recent, strict_ocm, Timestamp::now()))?
        };
        if at_risk.is_empty() {
            return None;
        }
        // The permit goes with the work, which outlives this request if that times out.
        let permit = permit.acquire_owned().await.ok()?;
        let prepare = move || (Forecast::new(fleet.blocking_scan(), &recent, edit, at_risk, strict_ocm), permit);
        let (mut forecast, permit) = spawn_blocking(prepare).await.ok()?;
        if forecast.scheduler.selects_by_scores() {
            let scores = Api::<AddOnPlacementScore>::all(client).list(&ListParams::default().match_any()).await.ok()?;
            scores.iter().for_each(|scores| forecast.scheduler.put_scores(scores));
        }
        let judge = move || (forecast.warning(Timestamp::now(), || Instant::now() < deadline), permit);
        spawn_blocking(judge).await.ok()?.0
    }
}
