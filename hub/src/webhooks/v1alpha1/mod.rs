//! Serves Placement and PlacementDecision as v1alpha1: installs that version and its webhooks, or withdraws them.
//!
//! The guard is registered before the version is served, and removed only after it no longer is.

mod convert;
mod routes;

use anyhow::Result;
use berth_crds::{manifest, ocm, v1alpha1};
use berth_runtime::{install, webhook::Endpoint};
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration, RuleWithOperations};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::{Api, Client, ResourceExt};
pub use routes::routes;

use crate::{Options, options::Controller, webhooks::configuration};

pub const GUARD: &str = "berth-v1alpha1";

/// Installs `crds`, with v1alpha1 if there is an `endpoint` for its webhooks.
pub async fn install(client: &Client, options: &Options, crds: Vec<Crd>, endpoint: Option<&Endpoint>) -> Result<()> {
    let Some(endpoint) = endpoint else {
        install::crds(client, crds, options.adopt_crds).await?;
        return configuration::withdraw::<MutatingWebhookConfiguration>(client, GUARD).await;
    };
    let conversion = serde_json::from_value(serde_json::to_value(endpoint.conversion_config(routes::CONVERT))?)?;
    let crds = crds.into_iter().map(|crd| manifest::with_v1alpha1(crd, &conversion)).collect();
    let crds = needed(client, options, crds).await?;
    // The guard fails closed, so a hub that cannot start must not leave it behind.
    install::check(client, &crds, options.adopt_crds).await?;
    register_guard(client, endpoint).await?;
    install::crds(client, crds, options.adopt_crds).await
}

/// Those of `crds` to install. With no other controller nothing reads v1beta1, so another product's may be of any age.
pub async fn needed(client: &Client, options: &Options, crds: Vec<Crd>) -> Result<Vec<Crd>> {
    if options.runs(Controller::Placement) || options.serves_agents() {
        return Ok(crds);
    }
    let mut needed = Vec::new();
    for crd in crds.into_iter().filter(manifest::has_v1alpha1) {
        let found = Api::<Crd>::all(client.clone()).get_opt(&crd.name_any()).await?;
        if options.adopt_crds || found.as_ref().is_none_or(manifest::is_owned) {
            needed.push(crd);
        }
    }
    Ok(needed)
}

async fn register_guard(client: &Client, endpoint: &Endpoint) -> Result<()> {
    let list = |items: &[&str]| Some(items.iter().map(ToString::to_string).collect());
    let webhook = MutatingWebhook {
        name: "v1alpha1.hub.berth.dev".into(),
        client_config: endpoint.client_config(routes::GUARD),
        rules: Some(vec![RuleWithOperations {
            operations: list(&["UPDATE"]),
            api_groups: list(&[ocm::GROUP]),
            api_versions: list(&[v1alpha1::VERSION]),
            resources: list(&["placements", "placements/status", "placementdecisions/status"]),
            scope: Some("Namespaced".into()),
        }]),
        // The default would also send writes of v1beta1 here, and make them depend on the hub.
        match_policy: Some("Exact".into()),
        failure_policy: Some("Fail".into()),
        admission_review_versions: vec!["v1".into()],
        side_effects: "None".into(),
        ..MutatingWebhook::default()
    };
    configuration::apply::<MutatingWebhookConfiguration>(client, GUARD, serde_json::to_value(webhook)?).await
}
