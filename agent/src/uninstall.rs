//! `--uninstall`: removes the webhook and the Assignments. With the agent gone, that changes no pod or label.

use anyhow::{Context, Result};
use berth_crds::berth::Assignment;
use berth_runtime::api::{ignore_not_found, with_timeout};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams},
};

pub async fn run(client: &Client) -> Result<()> {
    let params = DeleteParams::default();
    let configurations = Api::<MutatingWebhookConfiguration>::all(client.clone());
    ignore_not_found(with_timeout(configurations.delete("berth-agent", &params)).await)
        .context("cannot delete the MutatingWebhookConfiguration berth-agent")?;

    let assignments = Api::<Assignment>::all(client.clone());
    let listed = match with_timeout(assignments.list_metadata(&ListParams::default())).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Vec::new(),
        listed => listed.context("cannot list Assignments")?.items,
    };
    for name in listed.iter().map(ResourceExt::name_any) {
        ignore_not_found(with_timeout(assignments.delete(&name, &params)).await)
            .with_context(|| format!("cannot delete the Assignment {name}"))?;
    }
    tracing::info!("the agent's webhook and Assignments are removed; pods and labels stay as they are");
    Ok(())
}
