//! `--uninstall`: removes the webhook and the Assignments. With the agent gone, no pod or label changes for that.

use anyhow::{Context, Result};
use berth_crds::berth::Assignment;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams},
};

pub async fn run(client: &Client) -> Result<()> {
    let (configurations, params) = (Api::<MutatingWebhookConfiguration>::all(client.clone()), DeleteParams::default());
    found(configurations.delete("berth-agent", &params).await)
        .context("cannot delete the MutatingWebhookConfiguration berth-agent")?;
    let assignments = Api::<Assignment>::all(client.clone());
    let listed = found(assignments.list_metadata(&ListParams::default()).await).context("cannot list Assignments")?;
    for name in listed.into_iter().flatten().map(|assignment| assignment.name_any()) {
        found(assignments.delete(&name, &params).await)
            .with_context(|| format!("cannot delete the Assignment {name}"))?;
    }
    tracing::info!("the agent's webhook and Assignments are removed; pods and labels stay as they are");
    Ok(())
}

fn found<T>(outcome: kube::Result<T>) -> kube::Result<Option<T>> {
    match outcome {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        outcome => outcome.map(Some),
    }
}
