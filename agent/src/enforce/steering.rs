//! Answers the API server's admission calls, from memory unless that is behind. It never refuses a pod and writes
//! nothing.

use std::time::Duration;

use axum::{Json, Router, extract::State, http::StatusCode, routing::post};
use berth_crds::names::clip;
use berth_rules::{Namespace, Read};
use berth_runtime::health::Health;
use json_patch::{Patch, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use k8s_openapi::api::core::v1 as core;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation};
use kube::{Api, Client, Resource, ResourceExt, api::DynamicObject, api::ListParams};
use prometheus_client::metrics::counter::Counter;
use serde::de::DeserializeOwned;

use super::registration::{PODS_PATH, PROBE_LABEL, PROBE_PATH};
use super::sources::resource;
use super::view::View;

/// How long a pod may wait for a cache or a namespace. It is less than the API server waits for the answer.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a pod may wait for its owner to be read, before it is steered by what is known.
const OWNER_PATIENCE: Duration = Duration::from_millis(1500);

#[derive(Clone)]
struct Steering {
    client: Client,
    view: View,
    steered: Counter,
}

type Answer = Result<Json<AdmissionReview<DynamicObject>>, Failure>;
type Failure = (StatusCode, String);

pub fn routes(client: Client, view: View, health: &Health) -> Router {
    let steered = health.metric("pods_steered", "New pods that the webhook changed", Counter::default());
    let routes = Router::new().route(PODS_PATH, post(pods)).route(PROBE_PATH, post(probe));
    health.timed(routes.with_state(Steering { client, view, steered }))
}

async fn pods(State(steering): State<Steering>, body: String) -> Answer {
    let request = read::<core::Pod>(&body)?;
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
async fn probe(State(steering): State<Steering>, body: String) -> Answer {
    let request = read::<DynamicObject>(&body)?;
    let path = PointerBuf::from_tokens(["metadata", "labels", PROBE_LABEL]);
    allow(&request, steering.view.is_ready().then(|| Patch(vec![PatchOperation::Remove(RemoveOperation { path })])))
}

/// Shares its code with the watches. axum's `Json` would put a second parser of pods in the binary.
fn read<K: Resource + DeserializeOwned>(body: &str) -> Result<AdmissionRequest<K>, Failure> {
    let refuse =
        |cause: &str| (StatusCode::BAD_REQUEST, format!("cannot read the AdmissionReview: {}", clip(cause, 300)));
    let review: AdmissionReview<K> = serde_json::from_str(body).map_err(|error| refuse(&error.to_string()))?;
    review.request.ok_or_else(|| refuse("it has no request"))
}

fn allow<K: Resource>(request: &AdmissionRequest<K>, patch: Option<Patch>) -> Answer {
    let mut response = AdmissionResponse::from(request);
    response.types = kube::core::TypeMeta { api_version: "admission.k8s.io/v1".into(), kind: "AdmissionReview".into() };
    if let Some(patch) = patch {
        response =
            response.with_patch(patch).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    }
    Ok(Json(response.into_review()))
}

impl Steering {
    async fn steer(&self, request: &AdmissionRequest<core::Pod>) -> Option<Patch> {
        let pod = request.object.as_ref().filter(|_| request.operation == Operation::Create)?;
        let name = request.namespace.as_ref()?;
        self.view.wait_ready().await;
        let namespace = self.namespace(name).await?;
        let (reads, mut owners) = {
            let known = self.view.read();
            let reads = known.cluster.owners.doubts(&known.policies, &namespace, pod);
            if reads.is_empty() {
                return berth_rules::admit(&known.cluster, &known.policies, &namespace, pod);
            }
            (reads, known.cluster.owners.clone())
        };
        let lists = futures::future::join_all(reads.iter().map(|read| self.list(read))).await;
        for (read, objects) in reads.iter().zip(lists) {
            for object in objects {
                let (home, name) = (object.namespace().unwrap_or_default(), object.name_any());
                owners.set(read.kind, &home, &name, Some(&serde_json::json!(object)));
            }
        }
        let known = self.view.read();
        berth_rules::admit_with(&owners, &known.cluster, &known.policies, &namespace, pod)
    }

    async fn namespace(&self, name: &str) -> Option<Namespace> {
        {
            let known = self.view.read();
            let targeted =
                |it: &&Namespace| known.policies.iter().any(|policy| policy.looks_in(it, &known.cluster.owners));
            if let Some(namespace) = known.cluster.namespaces.get(name).filter(targeted) {
                return Some(namespace.clone());
            }
        }
        // The API server calls only for targeted pods, so the cache may be behind: this one is new or newly labelled.
        let fresh = Api::<core::Namespace>::all(self.client.clone()).get(name).await;
        fresh.inspect_err(|error| tracing::warn!(namespace = name, %error, "a pod went unsteered")).ok().map(Into::into)
    }

    /// Empty if the kind is not served, or cannot be read in time.
    async fn list(&self, Read { kind, namespace, name }: &Read) -> Vec<DynamicObject> {
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource(kind)),
            None => Api::all_with(self.client.clone(), &resource(kind)),
        };
        let named = name.as_ref().map(|name| format!("metadata.name={name}"));
        let params = ListParams { field_selector: named, ..ListParams::default().labels(kind.labels) };
        let error = match tokio::time::timeout(OWNER_PATIENCE, api.list(&params)).await {
            Ok(Ok(list)) => return list.items,
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => return Vec::new(),
            Ok(Err(error)) => error.to_string(),
            Err(late) => late.to_string(),
        };
        tracing::warn!(kind = kind.kind, namespace, error, "cannot read a new pod's owner; going by the cache");
        Vec::new()
    }
}
