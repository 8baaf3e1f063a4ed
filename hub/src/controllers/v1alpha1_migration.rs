//! Rewrites objects that are stored as v1alpha1, so that reading them no longer needs the hub.
//!
//! The version leaves a CRD's `storedVersions` only after one pass has rewritten every object. Until then the work
//! starts over, also after a restart. Another product's CRD is left alone.

use std::time::Duration;

use anyhow::{Result, anyhow};
use berth_crds::{manifest, ocm, v1alpha1::VERSION};
use berth_runtime::{api, pace::Backoff};
use futures::{StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::sleep;

/// How long API servers get to switch to the new storage version. One that has not would store v1alpha1 again.
const STORAGE_SWITCH_DELAY: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const PAGE: u32 = 200;
const WRITERS: usize = 8;

pub async fn run(client: &Client) -> Result<()> {
    let kinds = [ApiResource::erase::<ocm::Placement>(&()), ApiResource::erase::<ocm::PlacementDecision>(&())];
    let migrations = kinds.iter().map(|kind| async move {
        let mut backoff = Backoff::new(Duration::from_secs(1), LONGEST_PAUSE);
        while let Err(error) = attempt(client, kind).await {
            tracing::warn!(kind = kind.kind, "objects may still be stored as {VERSION}: {error:#}");
            sleep(backoff.pause()).await;
        }
    });
    futures::future::join_all(migrations).await;
    Ok(())
}

async fn attempt(client: &Client, kind: &ApiResource) -> Result<()> {
    let (crds, name) = (Api::<Crd>::all(client.clone()), format!("{}.{}", kind.plural, kind.group));
    let stores_old = |crd: &Crd| {
        let mut stored = crd.status.iter().flat_map(|status| status.stored_versions.iter().flatten());
        manifest::is_owned(crd) && stored.any(|version| version == VERSION)
    };
    let Some(before) = crds.get_opt(&name).await?.filter(stores_old) else { return Ok(()) };
    sleep(STORAGE_SWITCH_DELAY).await;
    rewrite_all(client, kind).await?;

    let now = crds.get(&name).await?;
    anyhow::ensure!(now.metadata.generation == before.metadata.generation, "the CRD changed during the rewrite");
    let trim =
        json!({"metadata": {"resourceVersion": now.resource_version()}, "status": {"storedVersions": [kind.version]}});
    crds.patch_status(&name, &PatchParams::default(), &Patch::Merge(trim)).await?;
    tracing::info!(kind = kind.kind, "every object is stored as {}", kind.version);
    Ok(())
}

/// An object that cannot be written does not hold up the others.
async fn rewrite_all(client: &Client, kind: &ApiResource) -> Result<()> {
    let all = Api::<DynamicObject>::all_with(client.clone(), kind);
    let (mut params, mut outcome) = (ListParams::default().limit(PAGE), Ok(()));
    loop {
        let page = all.list_metadata(&params).await?;
        let writes = page
            .items
            .into_iter()
            .map(|item| rewrite(client, kind, item.namespace().unwrap_or_default(), item.name_any()));
        let results: Vec<_> = stream::iter(writes).buffer_unordered(WRITERS).collect().await;
        outcome = results.into_iter().fold(outcome, Result::and);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return outcome;
        }
    }
}

/// An empty patch changes no field, but the API server stores its result in the storage version.
async fn rewrite(client: &Client, kind: &ApiResource, namespace: String, name: String) -> Result<()> {
    let objects = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, kind);
    let rewritten = api::with_timeout(objects.patch(&name, &PatchParams::default(), &Patch::Merge(json!({})))).await;
    api::ignore_not_found(rewritten).map_err(|error| anyhow!("cannot rewrite {namespace}/{name}: {error}"))
}
