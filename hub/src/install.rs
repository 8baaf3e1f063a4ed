//! Creates what the chosen controllers need, and nothing else: CRDs, webhook configurations, namespaces and sets.

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_crds::{manifest, ocm};
use berth_runtime::{health::Health, pace::Backoff, store, webhook::Endpoint};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::{Api, Client, ResourceExt};
use tokio::time::sleep;

use crate::{
    controllers::registration,
    options::{Controller, Options},
    webhooks::{clusters, policies, v1alpha1, warnings},
};

/// `endpoint` is absent if none of the controllers has a webhook.
pub async fn all(client: &Client, options: &Options, endpoint: Option<&Endpoint>) -> Result<()> {
    register(client, options, endpoint).await?;
    if options.serves_agents() || options.process.election.leader_elect {
        store::ensure_namespace(client, store::named(&options.namespace)).await?;
    }
    if options.runs(Controller::Policies) {
        for namespace in &options.policy_namespaces {
            store::ensure_namespace(client, store::named(namespace)).await?;
        }
    }
    if options.runs(Controller::Registration) {
        registration::ensure_sets(client).await?;
    }
    Ok(())
}

/// Registers the webhooks anew whenever their CA or their paths are replaced.
pub async fn keep_registered(client: Client, options: Options, health: Health, mut endpoint: Endpoint) -> Result<()> {
    loop {
        // A replica that never becomes ready must not retire the old paths, since the older replicas then stay and serve.
        tokio::select! {
            () = endpoint.changed() => {}
            () = health.wait_ready() => {
                endpoint.confirm_registered();
                endpoint.changed().await;
            }
        }
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(2));
        while let Err(error) = register(&client, &options, Some(&endpoint)).await {
            tracing::warn!("cannot register the webhooks anew: {error:#}; trying again");
            sleep(backoff.pause()).await;
        }
    }
}

/// Installs the CRDs and the webhooks of the chosen controllers, and removes the webhooks of the others.
async fn register(client: &Client, options: &Options, endpoint: Option<&Endpoint>) -> Result<()> {
    let endpoint_of = |controller| endpoint.filter(|_| options.runs(controller));
    v1alpha1::install(client, options, crds(client, options).await?, endpoint_of(Controller::V1alpha1)).await?;
    warnings::install(client, endpoint.filter(|_| options.warns())).await?;
    policies::install(client, endpoint_of(Controller::Policies)).await?;
    clusters::install(client, endpoint_of(Controller::Registration)).await
}

pub async fn crds(client: &Client, options: &Options) -> Result<Vec<Crd>> {
    if !options.serves_agents() {
        return Ok(manifest::hub_ocm());
    }
    let mut crds = manifest::hub();
    // A hub that only reads Open Cluster Management's kinds must not get in the way of their installer.
    if !options.runs(Controller::Placement) && !options.runs(Controller::Registration) {
        crds.retain(|crd| crd.spec.names.kind != "AddOnPlacementScore");
        for name in crds.iter().filter(|crd| crd.spec.group == ocm::GROUP).map(Crd::name_any) {
            ensure!(
                Api::<Crd>::all(client.clone()).get_metadata_opt(&name).await?.is_some(),
                "there is no CRD {name}; install ACM or OCM first, or add placement and registration to --controllers"
            );
        }
    }
    Ok(crds)
}
