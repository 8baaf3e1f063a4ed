//! How the fleet's controllers write: many at once, each with a deadline, and one failure holding up no other.

use std::time::Duration;

use berth_runtime::api;
use futures::{StreamExt, stream};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use serde_json::Value;

pub const CONCURRENT: usize = 16;
pub const FIELD_MANAGER: &str = "berth-hub";
pub const RETRY_AFTER: Duration = Duration::from_secs(2);

pub fn apply() -> PatchParams {
    PatchParams::apply(FIELD_MANAGER).force()
}

/// A merge patch of one object. It names the `resourceVersion` that it was planned for; `/status` ignores a `uid`.
#[derive(Debug)]
pub struct Write {
    pub resource: ApiResource,
    pub namespace: Option<String>,
    pub name: String,
    pub patch: Value,
}

impl Write {
    /// A patch that applies only to the version of `object` that was read.
    pub fn of<K: Resource<DynamicType = ()>>(object: &K, mut patch: Value) -> Self {
        let metadata = object.meta();
        patch["metadata"]["resourceVersion"] = metadata.resource_version.clone().into();
        let (namespace, name) = (metadata.namespace.clone(), metadata.name.clone().unwrap_or_default());
        Self { resource: ApiResource::erase::<K>(&()), namespace, name, patch }
    }

    async fn send(self, client: &Client) -> bool {
        let api: Api<DynamicObject> = match &self.namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.resource),
            None => Api::all_with(client.clone(), &self.resource),
        };
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        let send = async {
            match self.patch.get("status") {
                Some(_) => api.patch_status(&self.name, &params, &Patch::Merge(&self.patch)).await,
                None => api.patch(&self.name, &params, &Patch::Merge(&self.patch)).await,
            }
        };
        attempt(&self.resource.kind, &self.name, send).await
    }
}

/// Whether the request needs no repeating.
pub async fn attempt<T>(kind: &str, name: &str, request: impl Future<Output = kube::Result<T>>) -> bool {
    match api::with_timeout(request).await {
        // If the object has changed, its event starts another pass.
        Err(error) if !api::is_outdated(&error) => {
            tracing::warn!(kind, name, error = api::describe(&error), "cannot write; trying again");
            false
        }
        _ => true,
    }
}

/// Attempts all, and returns when to try again if any failed.
pub async fn each<T, F: Future<Output = bool>>(items: Vec<T>, attempt: impl FnMut(T) -> F) -> Option<Duration> {
    let outcomes = stream::iter(items).map(attempt).buffer_unordered(CONCURRENT);
    let failures = outcomes.filter(|sent| std::future::ready(!sent)).count().await;
    (failures > 0).then_some(RETRY_AFTER)
}

pub async fn send_all(client: &Client, writes: Vec<Write>) -> Option<Duration> {
    each(writes, |write| write.send(client)).await
}
