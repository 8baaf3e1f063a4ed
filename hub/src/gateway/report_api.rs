//! The requests for a stream's ClusterReport, and the permits that limit how many all streams make at once.

use berth_crds::berth::ClusterReport;
use berth_runtime::api::with_timeout;
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use tokio::{sync::SemaphorePermit, time::sleep};
use tonic::Status;

use super::{context::unavailable, session::Session};
use crate::write::FIELD_MANAGER;

fn reports(session: &Session) -> Api<ClusterReport> {
    Api::all(session.gateway.client.clone())
}

/// For a write that records the beginning or the end of a stream.
pub async fn urgent_permit(session: &Session) -> Result<SemaphorePermit<'_>, Status> {
    session.gateway.write_permits.acquire().await.map_err(unavailable)
}

/// For any other request. It also waits while a change is being sent to many clusters, so that the first answers do not
/// delay the last clusters.
pub async fn permit(session: &Session) -> Result<SemaphorePermit<'_>, Status> {
    let permit = urgent_permit(session).await?;
    if let Some(left) = session.gateway.fleet.broadcast_left() {
        sleep(left).await;
    }
    Ok(permit)
}

pub async fn get(session: &Session) -> Result<Option<ClusterReport>, Status> {
    with_timeout(reports(session).get_opt(&session.identity.cluster)).await.map_err(unavailable)
}

/// Returns the new `resourceVersion`, or `None` if the report exists.
pub async fn create(session: &Session, report: &ClusterReport) -> Result<Option<String>, Status> {
    let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
    match with_timeout(reports(session).create(&params, report)).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(None),
        created => {
            created.map(|created| Some(created.metadata.resource_version.unwrap_or_default())).map_err(unavailable)
        }
    }
}

/// Sets each path to its value, or removes it for a null. Returns the new `resourceVersion`, or `None` unless the
/// report exists and names the session `holder`. Any session will do if that is empty.
pub async fn patch(session: &Session, holder: &str, parts: Vec<(&str, Value)>) -> Result<Option<String>, Status> {
    let mut operations = Vec::new();
    if !holder.is_empty() {
        operations.push(json!({"op": "test", "path": "/link/session", "value": holder}));
    }
    // A report has one writer. With its managedFields cleared, the API server is spared the work of tracking them.
    for (path, value) in parts.into_iter().chain([("/metadata/managedFields", json!([{}]))]) {
        if value.is_null() {
            // Only a path that exists can be removed.
            operations.push(json!({"op": "add", "path": path, "value": {}}));
            operations.push(json!({"op": "remove", "path": path}));
        } else {
            operations.push(json!({"op": "add", "path": path, "value": value}));
        }
    }
    let patch = Patch::<()>::Json(serde_json::from_value(operations.into()).map_err(unavailable)?);
    let params =
        PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }.validation_ignore();
    match with_timeout(reports(session).patch_metadata(&session.identity.cluster, &params, &patch)).await {
        Ok(patched) => Ok(Some(patched.metadata.resource_version.unwrap_or_default())),
        // 422 is the answer to a test that fails.
        Err(kube::Error::Api(status)) if status.code == 404 || (status.code == 422 && !holder.is_empty()) => Ok(None),
        Err(error) => Err(unavailable(error)),
    }
}
