//! Lists the objects that a preview needs, page by page, and keeps only their summaries.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};
use berth_crds::kind::Kind;
use berth_rules::{Cluster, PredictedApiAnswers};
use berth_runtime::api::{describe, with_timeout};
use kube::{
    Api, Client,
    api::{DynamicObject, ListParams},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{cache::PAGE_SIZE, reads::resource};

#[derive(Default)]
pub struct Listed {
    pub cluster: Cluster,
    pub budgets: PredictedApiAnswers,
    pub labels: berth_labels::Snapshot,
}

/// Fails unless every kind that the cluster serves has been listed, since a part could make a change look harmless.
pub async fn list(client: &Client, for_pods: BTreeSet<Kind>, for_labels: &BTreeSet<Kind>) -> Result<Listed> {
    let mut pods = berth_rules::Snapshot::default();
    let mut listed = Listed::default();
    for kind in for_pods.union(for_labels) {
        let add = |object: Value| {
            if for_pods.contains(kind) {
                pods.add(&object)?;
            }
            if for_labels.contains(kind) {
                listed.labels.put(*kind, berth_labels::Object::deserialize(&object)?);
            }
            Ok(())
        };
        for_each(client, kind, add).await?;
        listed.labels.set_complete(*kind, for_labels.contains(kind));
    }
    listed.cluster = pods.finish();
    listed.cluster.storage.complete = true;
    if !for_pods.is_empty() {
        for_each(client, &PredictedApiAnswers::KIND, |budget| listed.budgets.add(&budget, &listed.cluster)).await?;
    }
    Ok(listed)
}

async fn for_each(client: &Client, kind: &Kind, mut add: impl FnMut(Value) -> serde_json::Result<()>) -> Result<()> {
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource(kind));
    let mut params = ListParams::default().labels(kind.labels).fields(kind.fields).limit(PAGE_SIZE);
    loop {
        let page = match with_timeout(api.list(&params)).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(()),
            page => page.map_err(|error| anyhow!("the agent cannot list {}: {}", kind.plural, describe(&error)))?,
        };
        for mut item in page.items {
            item.metadata.managed_fields = None;
            let mut object = json!(item);
            // The items of a list come without their type.
            (object["apiVersion"], object["kind"]) = (kind.api_version().into(), kind.kind.into());
            add(object).with_context(|| format!("the agent cannot read the {} {:?}", kind.kind, item.metadata.name))?;
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
