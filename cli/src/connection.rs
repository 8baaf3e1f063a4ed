//! Finds a cluster as kubectl does, and turns its errors into one sentence with the fix.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow};
use berth_crds::{key::ObjectKey, kind::Kind};
use berth_runtime::process;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};

use crate::{
    input::{Document, Origin},
    output::progress,
};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context in the kubeconfig
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Connection {
    /// Another cluster, by default in the same kubeconfig.
    pub fn sibling(&self, kubeconfig: Option<PathBuf>, context: Option<String>) -> Self {
        Self { kubeconfig: kubeconfig.or_else(|| self.kubeconfig.clone()), context }
    }

    pub async fn client(&self) -> anyhow::Result<Client> {
        let loaded = process::load_config(self.kubeconfig.as_deref(), self.context.as_deref()).await;
        let mut config =
            loaded.map_err(|error| anyhow!("cannot find the cluster: {error}; check --kubeconfig and --context"))?;
        config.connect_timeout = Some(Duration::from_secs(10));
        config.read_timeout = Some(Duration::from_secs(60));
        process::client(config)
    }
}

/// Says why `action`, such as `list placements`, failed and what to do.
pub fn failed(action: &str, error: kube::Error) -> anyhow::Error {
    let kube::Error::Api(status) = error else {
        let cause = anyhow::Error::from(error).root_cause().to_string();
        return anyhow!("cannot {action}: the API server does not answer ({cause}); check --kubeconfig and --context");
    };
    match status.code {
        401 => anyhow!("cannot {action}: the API server does not accept your credentials; log in again"),
        403 => anyhow!("cannot {action}: {}; ask for that permission, or use another --context", status.message),
        404 => anyhow!("cannot {action}: this cluster has no such resource; choose a hub with --context"),
        _ => anyhow!("cannot {action}: {}", status.message),
    }
}

pub fn resource(kind: &Kind) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(kind.group, kind.version, kind.kind), kind.plural)
}

/// The objects of one kind that match `labels`, in all namespaces. `None` if the cluster does not serve the kind.
pub async fn list_if_served(
    client: &Client,
    resource: &ApiResource,
    labels: &str,
) -> anyhow::Result<Option<Vec<Document>>> {
    list_matching(client, resource, ListParams::default().labels(labels)).await
}

/// The objects of one kind that match the kind's own selectors. `None` if the cluster does not serve the kind.
pub async fn list_kind(client: &Client, kind: &Kind) -> anyhow::Result<Option<Vec<Document>>> {
    list_matching(client, &resource(kind), ListParams::default().labels(kind.labels).fields(kind.fields)).await
}

async fn list_matching(
    client: &Client,
    resource: &ApiResource,
    selectors: ListParams,
) -> anyhow::Result<Option<Vec<Document>>> {
    let _progress = progress(format!("Listing {}", resource.plural));
    let api = Api::<DynamicObject>::all_with(client.clone(), resource);
    let mut documents = Vec::new();
    let mut params = selectors.limit(500);
    loop {
        let page = match api.list(&params).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(None),
            page => page.map_err(|error| failed(&format!("list {}", resource.plural), error))?,
        };
        for mut item in page.items {
            item.metadata.managed_fields = None;
            let origin = Origin::named(&format!("{} {}", resource.kind, ObjectKey::of(&item.metadata)));
            let mut object = serde_json::to_value(item)?;
            // The items of a list come without their type.
            object["apiVersion"] = resource.api_version.clone().into();
            object["kind"] = resource.kind.clone().into();
            documents.push(Document { object, origin });
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(Some(documents));
        }
    }
}

/// Every object of a kind that a hub serves.
pub async fn list(client: &Client, resource: &ApiResource) -> anyhow::Result<Vec<Document>> {
    let ApiResource { plural, api_version, .. } = resource;
    let missing = || format!("this cluster does not serve {plural} in {api_version}; choose a hub with --context");
    list_if_served(client, resource, "").await?.with_context(missing)
}
