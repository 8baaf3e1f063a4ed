//! `--uninstall`: takes away what would make the API server call a hub that is gone. It deletes none of the users' objects.

use anyhow::{Context, Result};
use berth_crds::manifest;
use berth_runtime::install;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::{Api, Client, ResourceExt};

use crate::webhooks::{clusters, configuration, policies, v1alpha1, warnings};

pub async fn run(client: &Client) -> Result<()> {
    configuration::delete::<ValidatingWebhookConfiguration>(client, warnings::NAME).await?;
    configuration::delete::<ValidatingWebhookConfiguration>(client, policies::NAME).await?;
    configuration::delete::<ValidatingWebhookConfiguration>(client, clusters::NAME).await?;
    configuration::delete::<MutatingWebhookConfiguration>(client, clusters::NAME).await?;
    let mut converted = Vec::new();
    for crd in manifest::hub_ocm().into_iter().filter(manifest::has_v1alpha1) {
        let found = Api::<Crd>::all(client.clone()).get_opt(&crd.name_any()).await?;
        if found.is_some_and(|found| manifest::is_owned(&found) && found.spec.conversion != crd.spec.conversion) {
            converted.push(crd);
        }
    }
    install::crds(client, converted, false).await.context("cannot remove the conversion webhook")?;
    configuration::delete::<MutatingWebhookConfiguration>(client, v1alpha1::GUARD).await?;
    tracing::info!("the hub's webhooks are removed; its CRDs, their objects and its Secrets stay");
    Ok(())
}
