//! Finds a cluster as kubectl does, and turns its errors into one sentence with the fix.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow};
use berth_crds::{key::ObjectKey, kind::Kind};
use berth_runtime::process;
use kube::{
    Api, Client, Config,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};

use crate::{
    input::{Document, Origin, Sieve},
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

    /// The flags that point another command at the same cluster.
    pub fn flags(&self) -> Vec<String> {
        let kubeconfig = self.kubeconfig.iter().flat_map(|path| ["--kubeconfig".into(), path.display().to_string()]);
        kubeconfig.chain(self.context.iter().flat_map(|name| ["--context".into(), name.clone()])).collect()
    }

    pub async fn client(&self) -> anyhow::Result<Client> {
        process::client(self.config().await?)
    }

    pub async fn config(&self) -> anyhow::Result<Config> {
        let loaded = process::load_config(self.kubeconfig.as_deref(), self.context.as_deref()).await;
        let mut config =
            loaded.map_err(|error| anyhow!("cannot find the cluster: {error}; check --kubeconfig and --context"))?;
        config.connect_timeout = Some(Duration::from_secs(10));
        config.read_timeout = Some(Duration::from_secs(60));
        Ok(config)
    }
}

/// The error for a request that the user's permissions do not allow.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}; ask for that permission, or use another --context")]
pub struct Forbidden(pub String);

/// Says why `action`, such as `list placements`, failed and what to do.
pub fn failed(action: &str, error: kube::Error) -> anyhow::Error {
    let kube::Error::Api(status) = error else {
        let cause = anyhow::Error::from(error).root_cause().to_string();
        return anyhow!("cannot {action}: the API server does not answer ({cause}); check --kubeconfig and --context");
    };
    match status.code {
        401 => anyhow!("cannot {action}: the API server does not accept your credentials; log in again"),
        403 => Forbidden(format!("cannot {action}: {}", status.message)).into(),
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
    list_matching(client, resource, None, ListParams::default().labels(labels), &Some).await
}

/// The objects of one kind that match the kind's own selectors. `None` if the cluster does not serve the kind.
pub async fn list_kind(client: &Client, kind: &Kind) -> anyhow::Result<Option<Vec<Document>>> {
    list_kind_in(client, kind, None, &Some).await
}

/// The same, in one namespace if one is given, and without the objects that `sieve` takes.
pub async fn list_kind_in(
    client: &Client,
    kind: &Kind,
    namespace: Option<&str>,
    sieve: Sieve<'_>,
) -> anyhow::Result<Option<Vec<Document>>> {
    list_matching(
        client,
        &resource(kind),
        namespace,
        ListParams::default().labels(kind.labels).fields(kind.fields),
        sieve,
    )
    .await
}

pub fn api(client: &Client, resource: &ApiResource, namespace: Option<&str>) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    }
}

pub fn document(resource: &ApiResource, mut item: DynamicObject) -> anyhow::Result<Document> {
    item.metadata.managed_fields = None;
    let origin = Origin::named(&format!("{} {}", resource.kind, ObjectKey::of(&item.metadata)));
    let mut object = serde_json::to_value(item)?;
    // The items of a list come without their type.
    object["apiVersion"] = resource.api_version.clone().into();
    object["kind"] = resource.kind.clone().into();
    Ok(Document::new(object, origin))
}

async fn list_matching(
    client: &Client,
    resource: &ApiResource,
    namespace: Option<&str>,
    selectors: ListParams,
    sieve: Sieve<'_>,
) -> anyhow::Result<Option<Vec<Document>>> {
    let _progress = progress(format!("Listing {}", resource.plural));
    let api = api(client, resource, namespace);
    let mut documents = Vec::new();
    let mut params = selectors.limit(500);
    loop {
        let page = match api.list(&params).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(None),
            page => page.map_err(|error| failed(&format!("list {}", resource.plural), error))?,
        };
        for item in page.items {
            documents.extend(sieve(document(resource, item)?));
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(Some(documents));
        }
    }
}

/// Every object of a kind that a hub serves.
pub async fn list(client: &Client, resource: &ApiResource) -> anyhow::Result<Vec<Document>> {
    list_if_served(client, resource, "").await?.with_context(|| not_a_hub(resource))
}

pub fn not_a_hub(ApiResource { plural, api_version, .. }: &ApiResource) -> String {
    format!("this cluster does not serve {plural} in {api_version}; choose a hub with --context")
}
