//! Answers the API server's admission calls, from memory. It never refuses a pod and writes nothing.

use std::time::Duration;

use axum::{Json, Router, extract::State, http::StatusCode, routing::post};
use berth_rules::Namespace;
use berth_runtime::health::Health;
use json_patch::{Patch, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use k8s_openapi::api::core::v1 as core;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation};
use kube::{Api, Client, Resource, api::DynamicObject};
use prometheus_client::metrics::counter::Counter;

use super::registration::{PODS_PATH, PROBE_LABEL, PROBE_PATH};
use super::view::View;

/// How long a pod may wait for a cache or a namespace. It is less than the API server waits for the answer.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Steering {
    client: Client,
    view: View,
    steered: Counter,
}

type Answer = Result<Json<AdmissionReview<DynamicObject>>, StatusCode>;

pub fn routes(client: Client, view: View, health: &Health) -> Router {
    let steered = health.metric("pods_steered", "New pods that the webhook changed", Counter::default());
    let routes = Router::new().route(PODS_PATH, post(pods)).route(PROBE_PATH, post(probe));
    routes.with_state(Steering { client, view, steered })
}

async fn pods(State(steering): State<Steering>, Json(review): Json<AdmissionReview<core::Pod>>) -> Answer {
    let request = review.request.ok_or(StatusCode::BAD_REQUEST)?;
    let patch = tokio::time::timeout(PATIENCE, steering.steer(&request)).await.unwrap_or_else(|_| {
        tracing::warn!(namespace = request.namespace, "a pod went unsteered, because the API server is slow to read");
        None
    });
    if patch.is_some() && !request.dry_run {
        steering.steered.inc();
    }
    allow(&request, patch)
}

/// Takes the probe's label off, which shows its sender that the call arrived at a replica that can steer.
async fn probe(State(steering): State<Steering>, Json(review): Json<AdmissionReview<DynamicObject>>) -> Answer {
    let request = review.request.ok_or(StatusCode::BAD_REQUEST)?;
    let path = PointerBuf::from_tokens(["metadata", "labels", PROBE_LABEL]);
    allow(&request, steering.view.is_ready().then(|| Patch(vec![PatchOperation::Remove(RemoveOperation { path })])))
}

fn allow<K: Resource>(request: &AdmissionRequest<K>, patch: Option<Patch>) -> Answer {
    let mut response = AdmissionResponse::from(request);
    response.types = kube::core::TypeMeta { api_version: "admission.k8s.io/v1".into(), kind: "AdmissionReview".into() };
    if let Some(patch) = patch {
        response = response.with_patch(patch).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    }
    Ok(Json(response.into_review()))
}

impl Steering {
    async fn steer(&self, request: &AdmissionRequest<core::Pod>) -> Option<Patch> {
        let pod = request.object.as_ref().filter(|_| request.operation == Operation::Create)?;
        let name = request.namespace.as_ref()?;
        self.view.wait_ready().await;
        {
            let known = self.view.read();
            let targeted = |namespace: &&Namespace| known.policies.iter().any(|policy| policy.looks_in(namespace));
            if let Some(namespace) = known.cluster.namespaces.get(name).filter(targeted) {
                return berth_rules::admit(&known.cluster, &known.policies, namespace, pod);
            }
        }
        // The API server calls only for targeted namespaces, so the cache is behind: this one is new or newly labelled.
        let fresh = Api::<core::Namespace>::all(self.client.clone()).get(name).await;
        let fresh = fresh.inspect_err(|error| tracing::warn!(namespace = name, %error, "a pod went unsteered")).ok()?;
        let known = self.view.read();
        berth_rules::admit(&known.cluster, &known.policies, &fresh.into(), pod)
    }
}
