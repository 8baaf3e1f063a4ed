//! A webhook that refuses an invalid policy, Pause or Footprint before it is stored.
//!
//! It fails open: the hub checks each spec again before it serves it, and a policy can be fixed while no hub runs.

use anyhow::Result;
use axum::{Json, Router, routing::post};
use berth_crds::berth::validate;
use berth_runtime::webhook::Endpoint;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::Client;
use serde_json::json;

use crate::webhooks::{
    admission::{self, Allowed, Answer, Denial, Request},
    configuration,
};

pub const NAME: &str = "berth-policies";
const PATH: &str = "/admission/policies";
const MAX_FAULTS: usize = 30;

pub fn routes() -> Router {
    Router::new()
        .route(PATH, post(async |Json(request): Json<Request>| -> Answer { admission::answer(&request, judge) }))
}

/// Registers the webhook, or removes it if there is no `endpoint`.
pub async fn install(client: &Client, endpoint: Option<&Endpoint>) -> Result<()> {
    let Some(endpoint) = endpoint else {
        return configuration::withdraw::<ValidatingWebhookConfiguration>(client, NAME).await;
    };
    let webhook = json!({
        "name": "policies.hub.berth.dev",
        "clientConfig": endpoint.client_config(PATH),
        "rules": [{
            "operations": ["CREATE", "UPDATE"], "apiGroups": ["berth.dev"], "apiVersions": ["v1alpha1"],
            "resources": ["clusterimports", "footprints", "labelpropagations", "nodeplacements", "pauses"],
        }],
        "failurePolicy": "Ignore",
        "timeoutSeconds": 3,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    configuration::apply::<ValidatingWebhookConfiguration>(client, NAME, webhook).await
}

/// A write that leaves the spec alone passes, so an invalid object that is stored can be labelled and deleted.
fn judge(Request { object, old_object, .. }: &Request) -> Result<Allowed, Denial> {
    let faults = validate::faults(object["kind"].as_str().unwrap_or_default(), &object["spec"]);
    if faults.is_empty() || object["spec"] == old_object["spec"] {
        return Ok(Allowed { object: object.clone(), warnings: Vec::new() });
    }
    let message = Vec::from_iter(faults.iter().take(MAX_FAULTS).map(ToString::to_string)).join("\n");
    Err(Denial { code: 400, message })
}
