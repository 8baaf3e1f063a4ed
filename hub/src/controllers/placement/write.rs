//! Makes the writes of one run, in the order that the run gives.
//!
//! Every write names the `resourceVersion` that it expects, so a run that saw old state changes nothing.

use std::collections::HashMap;
use std::sync::Arc;

use berth_crds::{
    key::ObjectKey,
    ocm::{Placement, PlacementDecision, PlacementStatus},
};
use berth_runtime::{api, events::Recorder};
use berth_scheduler::{APPROVAL_ANNOTATION, Action, Edit, HOLDS_ANNOTATION, Run, StatusCounts};
use futures::{StreamExt, stream};
use http::header::{ACCEPT, HeaderValue};
use jiff::Timestamp;
use json_patch::{AddOperation, PatchOperation, jsonptr::PointerBuf};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Client, Resource};
use prometheus_client::metrics::counter::Counter;
use serde::Deserialize;
use serde_json::{Value, json};

use super::context::Context;
use super::events;
use super::write_limiter::{Editing, WriteLimiter};
use crate::{history::History, write::FIELD_MANAGER};

/// How many of one Placement's decisions are written at once.
const CONCURRENT_EDITS: usize = 4;
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

/// A `resourceVersion`, or none for an object that does not exist.
type Version = Option<Arc<str>>;

/// A state that a write has replaced, and that the watches may still show.
pub enum OldVersion {
    Placement(Arc<str>),
    Decision(ObjectKey, Version),
}

pub struct Outcome {
    pub placement: ObjectKey,
    pub old_versions: Vec<OldVersion>,
    pub failed: bool,
}

#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error("it changed meanwhile")]
    Outdated,
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Transport(kube::Error),
}

/// All that is read of the answer to a write.
#[derive(Deserialize)]
struct Reply {
    metadata: ReplyMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReplyMetadata {
    resource_version: Option<String>,
}

pub struct Writer {
    run: Run,
    client: Client,
    placements: Request,
    decisions: Request,
    write_limiter: WriteLimiter,
    /// Taken when the run is made, so that every run of a batch counts as editing before any of them writes.
    editing: Option<Editing>,
    recorder: Recorder,
    history: Option<History>,
    writes: Counter,
    failures: Counter,
}

impl Writer {
    pub fn new(context: &Context, recorder: Recorder, run: Run) -> Self {
        Self {
            client: context.client.clone(),
            placements: Request::new(Placement::url_path(&(), Some(&run.placement.namespace))),
            decisions: Request::new(PlacementDecision::url_path(&(), Some(&run.placement.namespace))),
            write_limiter: context.write_limiter.clone(),
            editing: (!run.waves.is_empty()).then(|| context.write_limiter.begin_editing()),
            writes: context.writes.clone(),
            failures: context.failures.clone(),
            recorder,
            history: context.history.clone(),
            run,
        }
    }

    pub async fn write(mut self) -> Outcome {
        let mut old_versions = Vec::new();
        let edited = self.write_waves(&mut old_versions).await;
        self.editing = None;
        // If only some edits were made, the next run records the rest again. That is better than a change unrecorded.
        if let Some(history) = self.history.as_ref().filter(|_| !old_versions.is_empty()) {
            events::record_history(history, &self.run, edited.is_ok());
        }
        let status = self.status_patch(&edited);
        let mut version = self.run.version.clone();
        let mut reported = match status {
            Some(status) => {
                self.write_limiter.wait_for_decisions().await;
                self.write_placement(Some(&status), &mut version, &mut old_versions).await
            }
            None => Ok(()),
        };
        if edited.is_ok() && reported.is_ok() {
            events::record(&self.recorder, &self.run, "");
            if self.run.consumes_approval {
                reported = self.write_placement(None, &mut version, &mut old_versions).await;
            }
        }
        let placement = self.run.placement;
        let result = edited.and(reported.map_err(|error| (placement.name.clone(), error)));
        match &result {
            Ok(()) | Err((_, WriteError::Outdated)) => {}
            Err((object, error)) => {
                tracing::warn!(%placement, %object, error = ?error.to_string(), "a write failed; trying again");
            }
        }
        Outcome { placement, old_versions, failed: result.is_err() }
    }

    /// What to write into the Placement's status, once the edits of its decisions have ended like this.
    fn status_patch(&self, edited: &Result<(), (Arc<str>, WriteError)>) -> Option<Patch<Value>> {
        let version = &self.run.version;
        match edited {
            Ok(()) => match &self.run.status {
                Some(status) => Some(full_status_patch(status, version)),
                None => self.run.status_counts.as_ref().map(|status_counts| counts_patch(status_counts, version)),
            },
            Err((name, WriteError::Refused(cause))) => {
                let refusal = format!("The PlacementDecision {name} cannot be written: {cause}");
                self.run
                    .status_after_refusal(&refusal, Timestamp::now())
                    .map(|status| full_status_patch(&status, version))
            }
            Err(_) => None,
        }
    }

    /// Finishes the wave in which an edit fails, and begins no other.
    async fn write_waves(&self, old_versions: &mut Vec<OldVersion>) -> Result<(), (Arc<str>, WriteError)> {
        let mut latest = HashMap::<Arc<str>, Version>::new();
        for wave in &self.run.waves {
            let version = |edit: &Edit| latest.get(&edit.name).unwrap_or(&edit.version).clone();
            let edits: Vec<_> = wave.iter().map(|edit| self.write_edit(edit, version(edit))).collect();
            let done: Vec<_> = stream::iter(edits).buffered(CONCURRENT_EDITS).collect().await;
            let mut first_failure = Ok(());
            for (edit, (mut versions, result)) in wave.iter().zip(done) {
                let key = self.run.placement.sibling(edit.name.clone());
                if result.is_ok() && !latest.contains_key(&edit.name) {
                    events::record(&self.recorder, &self.run, &edit.name);
                }
                versions.dedup();
                latest.extend(versions.pop().map(|version| (edit.name.clone(), version)));
                old_versions.extend(versions.into_iter().map(|version| OldVersion::Decision(key.clone(), version)));
                first_failure = first_failure.and(result.map_err(|error| (edit.name.clone(), error)));
            }
            first_failure?;
        }
        Ok(())
    }

    /// Returns each version that the object has had, beginning with the given one.
    async fn write_edit(&self, edit: &Edit, mut version: Version) -> (Vec<Version>, Result<(), WriteError>) {
        let mut versions = vec![version.clone()];
        for action in &edit.actions {
            match self.request(self.act(&edit.name, action, version.as_deref())).await {
                Ok(next) => version = next,
                Err(error) => return (versions, Err(error)),
            }
            versions.push(version.clone());
        }
        (versions, Ok(()))
    }

    async fn act(&self, name: &str, action: &Action, version: Option<&str>) -> kube::Result<Version> {
        let Some(mut change) = self.run.apply_action(name, action, None) else {
            let unchanged = Preconditions { resource_version: version.map(Into::into), uid: None };
            self.send(self.decisions.delete(name, &DeleteParams::default().preconditions(unchanged))).await?;
            return Ok(None);
        };
        change.metadata.resource_version = version.map(Into::into);
        let request = match action {
            Action::Create(_) => {
                let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
                self.decisions.create(&params, serde_json::to_vec(&change).map_err(kube::Error::SerdeError)?)
            }
            Action::List(_) => self.decisions.patch_subresource("status", name, &patch_params(), &Patch::Merge(change)),
            Action::Reserve(holds) if holds.is_empty() => {
                self.decisions.patch(name, &patch_params(), &without(HOLDS_ANNOTATION, version))
            }
            _ => self.decisions.patch(name, &patch_params(), &Patch::Merge(change)),
        };
        self.send(request).await
    }

    /// Writes the status or, without one, removes the spent approval. Sets `version` to the new `resourceVersion`.
    async fn write_placement(
        &self,
        status: Option<&Patch<Value>>,
        version: &mut Arc<str>,
        old_versions: &mut Vec<OldVersion>,
    ) -> Result<(), WriteError> {
        let (name, params) = (&self.run.placement.name, patch_params());
        let request = match status {
            Some(patch) => self.placements.patch_subresource("status", name, &params, patch),
            None => self.placements.patch(name, &params, &without(APPROVAL_ANNOTATION, Some(version))),
        };
        if let Some(next) = self.request(self.send(request)).await?.filter(|next| next != version) {
            old_versions.push(OldVersion::Placement(std::mem::replace(version, next)));
        }
        Ok(())
    }

    /// Returns the version that was written.
    async fn send(&self, request: Result<http::Request<Vec<u8>>, kube::core::request::Error>) -> kube::Result<Version> {
        let mut request = request.map_err(kube::Error::BuildRequest)?;
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static(METADATA_ONLY));
        Ok(self.client.request::<Reply>(request).await?.metadata.resource_version.map(Into::into))
    }

    async fn request<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, WriteError> {
        self.writes.inc();
        let error = match self.write_limiter.limit(api::with_timeout(request)).await {
            Ok(reply) => return Ok(reply),
            Err(error) if api::is_outdated(&error) => WriteError::Outdated,
            Err(kube::Error::Api(status)) => WriteError::Refused(status.message),
            Err(error) => WriteError::Transport(error),
        };
        self.failures.inc();
        Err(error)
    }
}

fn full_status_patch(status: &PlacementStatus, version: &str) -> Patch<Value> {
    Patch::Merge(json!({"metadata": {"resourceVersion": version}, "status": status}))
}

/// A merge patch would have to repeat the name of every decision.
fn counts_patch(counts: &StatusCounts, version: &str) -> Patch<Value> {
    let set = |path: Vec<&str>, value| PatchOperation::Add(AddOperation { path: PointerBuf::from_tokens(path), value });
    let mut operations = vec![
        set(vec!["metadata", "resourceVersion"], json!(version)),
        set(vec!["status", "numberOfSelectedClusters"], json!(counts.total())),
        set(vec!["status", "conditions"], json!(counts.conditions)),
    ];
    for (index, count) in counts.groups.iter().enumerate() {
        operations.push(set(vec!["status", "decisionGroups", &index.to_string(), "clusterCount"], json!(count)));
    }
    Patch::Json(json_patch::Patch(operations))
}

fn without(annotation: &str, version: Option<&str>) -> Patch<Value> {
    Patch::Merge(json!({"metadata": {"resourceVersion": version, "annotations": {annotation: null}}}))
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() }
}
