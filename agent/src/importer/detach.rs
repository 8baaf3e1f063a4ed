//! Tells the hub of each imported source that has been deleted, for the policies with `onSourceDeleted: Detach`.
//!
//! It compares the hub's list with the cluster, so it also finds what was deleted while no importer ran.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use berth_crds::{key::ObjectKey, names};
use berth_proto::v1;
use berth_runtime::api::with_timeout;
use kube::{Api, api::DynamicObject};
use tokio::{sync::watch, time::timeout};

use super::{context::Context, source::versions, source_cache::resource};
use crate::policies::ImportPolicy;

/// Each policy that detaches, with all sources of its kind, also those that it does not select.
pub type Existing = Vec<(ImportPolicy, BTreeSet<ObjectKey>)>;

pub async fn run(context: Arc<Context>, mut existing: watch::Receiver<Existing>) -> Result<()> {
    loop {
        let current = existing.borrow_and_update().clone();
        for (policy, sources) in &current {
            if let Err(error) = detach_deleted(&context, policy, sources).await {
                tracing::warn!(policy = policy.report.name, "cannot look for deleted sources: {error:#}; trying again");
            }
        }
        if let Ok(changed) = timeout(context.options.import_resync, existing.changed()).await {
            changed?;
        }
    }
}

async fn detach_deleted(context: &Context, policy: &ImportPolicy, existing: &BTreeSet<ObjectKey>) -> Result<()> {
    let list = v1::ListGuestsRequest { policy: Some(policy.reference()) };
    let guests = context.hub.call(|mut hub| {
        let list = list.clone();
        async move { hub.client.list_guests(list).await }
    });
    for source in guests.await?.sources {
        let key = ObjectKey::new(&source.namespace, &source.name);
        if !existing.contains(&key) && is_deleted(context, policy, &key).await {
            let detach = v1::DetachGuestRequest { policy: Some(policy.reference()), source: Some(source) };
            let detached = context.hub.call(|mut hub| {
                let detach = detach.clone();
                async move { hub.client.detach_guest(detach).await }
            });
            detached.await?;
            tracing::info!(source = %key, "the source is deleted, so its cluster is detached");
        }
    }
    Ok(())
}

/// Whether the API server serves the kind and says that it has no such object. A missing CRD detaches nothing.
async fn is_deleted(context: &Context, policy: &ImportPolicy, key: &ObjectKey) -> bool {
    if names::dns_label(&key.namespace).and(names::dns_subdomain(&key.name)).is_err() {
        return false;
    }
    for kind in versions(policy.rule.source) {
        let sources = Api::<DynamicObject>::namespaced_with(context.client.clone(), &key.namespace, &resource(kind));
        if let Err(kube::Error::Api(status)) = with_timeout(sources.get_metadata(&key.name)).await
            && status.is_not_found()
            && status.details.is_some_and(|details| details.name == *key.name)
        {
            return true;
        }
    }
    false
}
