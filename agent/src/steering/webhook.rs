//! Answers the API server's admission calls, from the cache, or by live reads where that may be behind.
//!
//! It never refuses a pod. If it cannot decide in time it fails the call, and the policy's `failurePolicy` applies.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::{Json, Router, http::StatusCode, routing::post};
use berth_crds::berth::{Assignment, Mode};
use berth_crds::names::clip;
use berth_rules::{
    Admission, Namespace, OwnerLookup, Owners, PLACED_BY, Pod, Policies, REPLACES, Summariser, dropped_keys_warning,
};
use berth_runtime::{api::describe, api::with_timeout_of, health::Health};
use futures::future::join_all;
use json_patch::{Patch, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use k8s_openapi::api::core::v1 as core;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation};
use kube::{Api, Client, Resource, ResourceExt, api::DynamicObject, api::ListParams};
use prometheus_client::metrics::counter::Counter;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::webhook_config::{PODS_PATH, PROBE_LABEL, PROBE_PATH, policy_digest};
use crate::cache::{View, trimmed};
use crate::policies::Assignments;
use crate::reads::{get_pod, resource};

/// How long a pod may wait for a cache or a read. It is less than the API server waits for the answer.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a pod may wait for its owner to be read, before it is steered by the cached owner.
const OWNER_READ_TIMEOUT: Duration = Duration::from_millis(1500);
/// How long a pod may wait for the cache to hear of its claims, before it is steered without them.
const CLAIM_TIMEOUT: Duration = Duration::from_millis(300);
/// The most pods that are read to see whether they still use a new pod's claims. Any others count as using them.
const MAX_HOLDER_READS: usize = 4;

#[derive(Clone)]
struct Steering {
    client: Client,
    view: View,
    max_mode: Mode,
    /// The last [`policy_digest`] that this replica's cache is known to have reached.
    reached: Arc<Mutex<String>>,
    steered: Counter,
}

type Answer = Result<Json<AdmissionReview<DynamicObject>>, Failure>;
type Failure = (StatusCode, String);

pub fn routes(client: Client, view: View, max_mode: Mode, health: &Health) -> Router {
    let steered = health.metric("pods_steered", "New pods that the webhook changed", Counter::default());
    let routes = Router::new()
        .route(PODS_PATH, post(pods))
        .route(&format!("{PODS_PATH}/{{digest}}"), post(pods))
        .route(PROBE_PATH, post(probe));
    health.timed(routes.with_state(Steering { client, view, max_mode, reached: Arc::default(), steered }))
}

async fn pods(State(steering): State<Steering>, digest: Option<Path<String>>, body: String) -> Answer {
    let request = read::<core::Pod>(&body)?;
    let steer = steering.steer(&request, digest.map(|digest| digest.0));
    let patch = match tokio::time::timeout(ADMISSION_TIMEOUT, steer).await {
        Ok(decided) => decided.map_err(|error| describe(&error)),
        Err(_) => Err("the API server is slow to read".to_owned()),
    };
    let patch = patch.map_err(|error| {
        tracing::warn!(namespace = request.namespace, error, "cannot steer a pod");
        (StatusCode::SERVICE_UNAVAILABLE, format!("Berth's agent cannot steer the pod: {error}"))
    })?;
    // A pod that other admission changes comes here a second time.
    let is_first_call = request.object.as_ref().is_some_and(|pod| !pod.annotations().contains_key(PLACED_BY));
    if patch.is_some() && is_first_call && !request.dry_run {
        steering.steered.inc();
    }
    let warning = request.object.iter().zip(&patch).find_map(|(pod, patch)| dropped_keys_warning(pod, patch));
    allow(&request, patch, warning)
}

/// Takes the probe's label off, which shows its sender that the call arrived at a replica that can steer.
async fn probe(State(steering): State<Steering>, body: String) -> Answer {
    let request = read::<DynamicObject>(&body)?;
    let path = PointerBuf::from_tokens(["metadata", "labels", PROBE_LABEL]);
    let remove_label = Patch(vec![PatchOperation::Remove(RemoveOperation { path })]);
    allow(&request, steering.view.is_ready().then_some(remove_label), None)
}

/// Parses from text, as the watches do. axum's `Json` would put a second parser of pods in the binary.
fn read<K: Resource + DeserializeOwned>(body: &str) -> Result<AdmissionRequest<K>, Failure> {
    let refuse =
        |cause: &str| (StatusCode::BAD_REQUEST, format!("cannot read the AdmissionReview: {}", clip(cause, 300)));
    let review: AdmissionReview<K> = serde_json::from_str(body).map_err(|error| refuse(&error.to_string()))?;
    review.request.ok_or_else(|| refuse("it has no request"))
}

fn allow<K: Resource>(request: &AdmissionRequest<K>, patch: Option<Patch>, warning: Option<String>) -> Answer {
    let mut response = AdmissionResponse::from(request);
    response.warnings = warning.map(|warning| vec![warning]);
    response.types = kube::core::TypeMeta { api_version: "admission.k8s.io/v1".into(), kind: "AdmissionReview".into() };
    if let Some(patch) = patch {
        response =
            response.with_patch(patch).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    }
    Ok(Json(response.into_review()))
}

/// A StatefulSet creates a member's claims just before its pod, and their class may rule out the policy's nodes.
async fn wait_for_claims(view: &View, namespace: &str, pod: &core::Pod) {
    let are_known = || {
        let volumes = pod.spec.iter().flat_map(|spec| &spec.volumes).flatten();
        let mut claims = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref());
        claims.all(|claim| view.read().cluster.storage.has_claim(namespace, &claim.claim_name))
    };
    let deadline = Instant::now() + CLAIM_TIMEOUT;
    while !are_known() && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

impl Steering {
    #[tracing::instrument(level = "debug", skip_all, fields(namespace = request.namespace))]
    async fn steer(
        &self,
        request: &AdmissionRequest<core::Pod>,
        digest: Option<String>,
    ) -> kube::Result<Option<Patch>> {
        let (Operation::Create, Some(pod), Some(name)) = (&request.operation, &request.object, &request.namespace)
        else {
            return Ok(None);
        };
        let newer_policies = self.newer_policies(digest).await?;
        self.view.wait_ready().await;
        let namespace = self.namespace(name).await?;
        wait_for_claims(&self.view, name, pod).await;
        let claim_holders = self.claim_holders(&namespace, pod, request.dry_run).await?;
        let newer_owners = self.newer_owners(newer_policies.as_ref(), &namespace, pod).await;

        let view = self.view.read();
        let admission = Admission {
            cluster: &view.cluster,
            owners: newer_owners.as_ref().unwrap_or(&view.cluster.owners),
            policies: newer_policies.as_ref().unwrap_or(&view.policies),
            namespace: &namespace,
            claim_holders: &claim_holders,
            now: jiff::Timestamp::now(),
        };
        Ok(admission.patch(pod))
    }

    /// The policies as the API server holds them, if this replica's cache may be behind those that pods are evicted by.
    ///
    /// The leader puts their digest in the webhook's path before it evicts.
    async fn newer_policies(&self, digest: Option<String>) -> kube::Result<Option<Policies>> {
        let reached = || self.reached.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(digest) = digest.filter(|digest| *digest != *reached()) else { return Ok(None) };
        if digest != policy_digest(&self.view.read().policies) {
            // The cache is behind the digest or past it, and only the API server can tell which.
            let stored = Api::<Assignment>::all(self.client.clone()).list(&ListParams::default()).await?;
            let policies = Assignments::parse(stored, self.max_mode).node_policies();
            if policies != self.view.read().policies {
                return Ok(Some(policies));
            }
        }
        *reached() = digest;
        Ok(None)
    }

    async fn namespace(&self, name: &str) -> kube::Result<Namespace> {
        {
            let view = self.view.read();
            let targeted = |namespace: &&Namespace| {
                view.policies.iter().any(|policy| policy.looks_in(namespace, &view.cluster.owners))
            };
            if let Some(namespace) = view.cluster.namespaces.get(name).filter(targeted) {
                return Ok(namespace.clone());
            }
        }
        // The API server calls only for targeted pods, so this namespace is probably new or newly labelled.
        Api::<core::Namespace>::all(self.client.clone()).get(name).await.map(Into::into)
    }

    /// The pods that will go on using one of the new pod's claims on their node.
    async fn claim_holders(&self, namespace: &Namespace, pod: &core::Pod, dry_run: bool) -> kube::Result<Vec<Pod>> {
        let volumes = pod.spec.as_ref().and_then(|spec| spec.volumes.as_deref()).unwrap_or_default();
        if !volumes.iter().any(|volume| volume.persistent_volume_claim.is_some()) {
            return Ok(Vec::new());
        }
        // A replica steers before it has listed every pod, which takes seconds in a large cluster.
        let has_pods = self.view.read().has_pods;
        let listed = if has_pods { None } else { Some(self.list_pods(&namespace.name).await?) };
        let mut holders = berth_rules::claim_holders(&self.view.read().cluster, namespace, pod, listed.as_deref());
        if dry_run && let Some(replaced_uid) = pod.annotations().get(REPLACES) {
            holders.retain(|holder| *holder.uid != **replaced_uid);
        }

        // An owner may create a replacement before the cache has heard of the eviction.
        let unread = holders.split_off(holders.len().min(MAX_HOLDER_READS));
        let staying = join_all(holders.into_iter().map(|holder| self.if_staying(holder))).await;
        Ok(staying.into_iter().flatten().chain(unread).collect())
    }

    async fn list_pods(&self, namespace: &str) -> kube::Result<Vec<Pod>> {
        let pods = Api::<trimmed::Pod>::namespaced(self.client.clone(), namespace).list(&ListParams::default()).await?;
        let mut summariser = Summariser::default();
        Ok(pods.into_iter().filter_map(|pod| summariser.summarise(&pod.into())).collect())
    }

    /// Reads the pod live, to see whether it stays. One that cannot be read counts as staying.
    async fn if_staying(&self, cached: Pod) -> Option<Pod> {
        let Ok(live) = get_pod(&self.client, &cached.namespace, &cached.name).await else { return Some(cached) };
        let stays = live.is_some_and(|live| {
            live["metadata"]["uid"] == *cached.uid
                && live["metadata"]["deletionTimestamp"].is_null()
                && !matches!(live["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
        });
        stays.then_some(cached)
    }

    /// The cache's owners with those just read for this pod, if the cache may be behind.
    async fn newer_owners(
        &self,
        policies: Option<&Policies>,
        namespace: &Namespace,
        pod: &core::Pod,
    ) -> Option<Owners> {
        let (reads, mut owners) = {
            let view = self.view.read();
            let reads = view.cluster.owners.stale_reads(policies.unwrap_or(&view.policies), namespace, pod);
            if reads.is_empty() {
                return None;
            }
            (reads, view.cluster.owners.clone())
        };
        let lists = join_all(reads.iter().map(|read| self.list(read))).await;
        for (read, objects) in reads.iter().zip(lists) {
            for object in objects {
                let namespace = object.namespace().unwrap_or_default();
                owners.set(read.kind, &namespace, &object.name_any(), Some(&serde_json::json!(object)));
            }
        }
        Some(owners)
    }

    /// Empty if the kind is not served, or cannot be read in time.
    async fn list(&self, OwnerLookup { kind, namespace, name }: &OwnerLookup) -> Vec<DynamicObject> {
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource(kind)),
            None => Api::all_with(self.client.clone(), &resource(kind)),
        };
        let named = name.as_ref().map(|name| format!("metadata.name={name}"));
        let params = ListParams { field_selector: named, ..ListParams::default().labels(kind.labels) };
        match with_timeout_of(OWNER_READ_TIMEOUT, api.list(&params)).await {
            Ok(list) => list.items,
            Err(kube::Error::Api(status)) if status.is_not_found() => Vec::new(),
            Err(error) => {
                tracing::warn!(kind = kind.kind, namespace, %error, "cannot read a new pod's owner; going by the cache");
                Vec::new()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use berth_rules::{Cluster, Storage};
    use serde_json::{Value, json};

    use super::*;

    fn assignment(generation: i64) -> Value {
        let spec = json!({"mode": "Evict", "targets": [{"namespaces": {"names": ["a"]}}], "nodeSelector": {"k": "v"}});
        let policy = json!({"kind": "NodePlacement", "name": "p", "uid": "p", "generation": generation, "spec": spec});
        json!({"metadata": {"name": "n.all"}, "spec": {"placement": {"namespace": "n", "name": "all"}, "policies": [policy]}})
    }

    fn policies(generation: i64) -> Policies {
        Assignments::parse([serde_json::from_value(assignment(generation)).unwrap()], Mode::Evict).node_policies()
    }

    #[tokio::test(start_paused = true)]
    async fn a_pod_waits_briefly_for_a_claim_that_the_cache_has_not_heard_of() {
        let volume = json!({"name": "v", "persistentVolumeClaim": {"claimName": "data"}});
        let pod = serde_json::from_value(json!({"spec": {"containers": [], "volumes": [volume]}})).unwrap();
        let claims = Storage::KINDS.iter().find(|kind| kind.kind == "PersistentVolumeClaim").unwrap();
        for (arrives_after, waited) in [(45, 50), (5000, 300)] {
            let (view, start) = (View::new(Cluster::default()), Instant::now());
            let cache = view.clone();
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(arrives_after)).await;
                cache.write().cluster.set(claims, "a", "data", Some(&json!({"metadata": {}, "spec": {}}))).unwrap();
            });
            wait_for_claims(&view, "a", &pod).await;
            assert_eq!(start.elapsed(), Duration::from_millis(waited));
        }
    }

    #[tokio::test]
    async fn a_replica_steers_by_no_older_generation_than_the_one_in_its_path() {
        // The generation in the cache, in the path and in the API server; the one that steers, and the reads for two pods.
        let cases = [(1, None, 2, 1, 0), (2, Some(2), 2, 2, 0), (1, Some(2), 2, 2, 2), (3, Some(2), 3, 3, 1)];
        for (cached, in_path, stored, expected, expected_reads) in cases {
            let reads = Arc::new(AtomicUsize::new(0));
            let counted = reads.clone();
            let api_server = tower::service_fn(move |_: http::Request<kube::client::Body>| {
                counted.fetch_add(1, Ordering::Relaxed);
                let list = json!({"metadata": {}, "items": [assignment(stored)]}).to_string();
                std::future::ready(Ok::<_, Infallible>(http::Response::new(kube::client::Body::from(
                    list.into_bytes(),
                ))))
            });
            let view = View::new(Cluster::default());
            view.write().policies = policies(cached);
            let (client, reached, steered) = (Client::new(api_server, "default"), Arc::default(), Counter::default());
            let steering = Steering { client, view, max_mode: Mode::Evict, reached, steered };

            for _ in 0..2 {
                let digest = in_path.map(|generation| policy_digest(&policies(generation)));
                let used = steering.newer_policies(digest).await.unwrap().unwrap_or_else(|| policies(cached));
                assert_eq!(used[0].id.generation, expected, "cached {cached}, path {in_path:?}");
            }
            assert_eq!(reads.load(Ordering::Relaxed), expected_reads, "cached {cached}, path {in_path:?}");
        }
    }
}
