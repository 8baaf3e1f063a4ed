//! Answers the API server's admission calls, from memory unless that is behind. It writes nothing.
//!
//! It never refuses a pod. If it cannot decide in time it fails the call, and the policy's `failurePolicy` applies.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::{Json, Router, http::StatusCode, routing::post};
use berth_crds::berth::{Assignment, Mode};
use berth_crds::names::clip;
use berth_rules::{Admission, Namespace, Owners, PLACED_BY, Pod, Policies, REPLACES, Read, Summariser};
use berth_runtime::health::Health;
use futures::future::join_all;
use json_patch::{Patch, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use k8s_openapi::api::core::v1 as core;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation};
use kube::{Api, Client, Resource, ResourceExt, api::DynamicObject, api::ListParams};
use prometheus_client::metrics::counter::Counter;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::assigned::{Assignments, ParsedAssignment};
use super::brief;
use super::dry_run::get_pod;
use super::registration::{PODS_PATH, PROBE_LABEL, PROBE_PATH, policy_digest};
use super::sources::resource;
use super::view::View;
use crate::trimmed;

/// How long a pod may wait for a cache or a read. It is less than the API server waits for the answer.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a pod may wait for its owner to be read, before it is steered by what is known.
const OWNER_READ_TIMEOUT: Duration = Duration::from_millis(1500);
/// How long a pod may wait for the cache to hear of its claims, before it is steered without them.
const CLAIM_TIMEOUT: Duration = Duration::from_millis(300);
/// The most pods that are read to see whether they still use a new pod's claims. Any others are taken to.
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
    let decided =
        tokio::time::timeout(ADMISSION_TIMEOUT, steering.steer(&request, digest.map(|digest| digest.0))).await;
    let decided = decided.map_err(|_| "the API server is slow to read".to_owned());
    let patch = decided.and_then(|patch| patch.map_err(|error| brief(&error))).map_err(|error| {
        tracing::warn!(namespace = request.namespace, error, "cannot steer a pod");
        (StatusCode::SERVICE_UNAVAILABLE, format!("Berth's agent cannot steer the pod: {error}"))
    })?;
    // A pod that other admission changes comes here a second time.
    let is_first_call = request.object.as_ref().is_some_and(|pod| !pod.annotations().contains_key(PLACED_BY));
    if patch.is_some() && is_first_call && !request.dry_run {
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
    async fn steer(
        &self,
        request: &AdmissionRequest<core::Pod>,
        digest: Option<String>,
    ) -> kube::Result<Option<Patch>> {
        let pod = request.object.as_ref().filter(|_| request.operation == Operation::Create);
        let Some((pod, name)) = pod.zip(request.namespace.as_ref()) else { return Ok(None) };
        let newer_policies = self.newer_policies(digest).await?;
        self.view.wait_ready().await;
        let namespace = self.namespace(name).await?;
        wait_for_claims(&self.view, name, pod).await;
        let claim_holders = self.claim_holders(&namespace, pod, request.dry_run).await?;
        let newer_owners = self.newer_owners(newer_policies.as_ref(), &namespace, pod).await;

        let known = self.view.read();
        let admission = Admission {
            cluster: &known.cluster,
            owners: newer_owners.as_ref().unwrap_or(&known.cluster.owners),
            policies: newer_policies.as_ref().unwrap_or(&known.policies),
            namespace: &namespace,
            claim_holders: &claim_holders,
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
            let entries =
                stored.into_iter().map(|stored| (stored.name_any(), ParsedAssignment::new(stored, self.max_mode)));
            let policies = Assignments(entries.collect()).policies();
            if policies != self.view.read().policies {
                return Ok(Some(policies));
            }
        }
        *reached() = digest;
        Ok(None)
    }

    async fn namespace(&self, name: &str) -> kube::Result<Namespace> {
        {
            let known = self.view.read();
            let targeted =
                |it: &&Namespace| known.policies.iter().any(|policy| policy.looks_in(it, &known.cluster.owners));
            if let Some(namespace) = known.cluster.namespaces.get(name).filter(targeted) {
                return Ok(namespace.clone());
            }
        }
        // The API server calls only for targeted pods, so the cache may be behind: this one is new or newly labelled.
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
        let replaced = pod.annotations().get(REPLACES).filter(|_| dry_run);
        holders.retain(|holder| replaced.is_none_or(|uid| *uid != *holder.uid));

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

    /// A pod that cannot be read is taken to stay.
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
            let known = self.view.read();
            let reads = known.cluster.owners.doubts(policies.unwrap_or(&known.policies), namespace, pod);
            if reads.is_empty() {
                return None;
            }
            (reads, known.cluster.owners.clone())
        };
        let lists = join_all(reads.iter().map(|read| self.list(read))).await;
        for (read, objects) in reads.iter().zip(lists) {
            for object in objects {
                let (home, name) = (object.namespace().unwrap_or_default(), object.name_any());
                owners.set(read.kind, &home, &name, Some(&serde_json::json!(object)));
            }
        }
        Some(owners)
    }

    /// Empty if the kind is not served, or cannot be read in time.
    async fn list(&self, Read { kind, namespace, name }: &Read) -> Vec<DynamicObject> {
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource(kind)),
            None => Api::all_with(self.client.clone(), &resource(kind)),
        };
        let named = name.as_ref().map(|name| format!("metadata.name={name}"));
        let params = ListParams { field_selector: named, ..ListParams::default().labels(kind.labels) };
        let error = match tokio::time::timeout(OWNER_READ_TIMEOUT, api.list(&params)).await {
            Ok(Ok(list)) => return list.items,
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => return Vec::new(),
            Ok(Err(error)) => error.to_string(),
            Err(late) => late.to_string(),
        };
        tracing::warn!(kind = kind.kind, namespace, error, "cannot read a new pod's owner; going by the cache");
        Vec::new()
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
        let entry = ParsedAssignment::new(serde_json::from_value(assignment(generation)).unwrap(), Mode::Evict);
        Assignments([("n.all".to_owned(), entry)].into()).policies()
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
