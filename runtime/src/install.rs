//! Installs and upgrades CustomResourceDefinitions.
//!
//! A definition that is already right causes no write, one that another product installed is left alone unless it is
//! adopted, and replicas that start together all succeed.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_crds::manifest::OWNED_LABEL;
use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use tokio::time::{Instant, sleep};

const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

/// Returns once the API server serves every one of `definitions`.
pub async fn crds(client: &Client, definitions: Vec<Crd>, adopt: bool) -> Result<()> {
    let api = &Api::all(client.clone());
    let installs = definitions.iter().map(|wanted| async move {
        install(api, wanted, adopt).await.with_context(|| format!("cannot install the CRD {}", wanted.name_any()))
    });
    try_join_all(installs).await.map(drop)
}

async fn install(api: &Api<Crd>, wanted: &Crd, adopt: bool) -> Result<()> {
    let (name, params, deadline) = (wanted.name_any(), PostParams::default(), Instant::now() + PATIENCE);
    let mut written = false;
    loop {
        let found = api.get_opt(&name).await?;
        let write = match &found {
            None => Some(api.create(&params, wanted).await),
            Some(found) => match upgrade(found, wanted, adopt)? {
                // A newer API server may add defaults, so after a write the result counts as right.
                Some(upgraded) if !written => Some(api.replace(&name, &params, &upgraded).await),
                _ if is_established(found) => return Ok(()),
                _ => None,
            },
        };
        match write {
            Some(Ok(_)) => {
                tracing::info!(crd = name, "installed");
                written = true;
            }
            // Another replica or the API server's own controllers wrote first.
            Some(Err(kube::Error::Api(status))) if status.code == 409 => {}
            Some(Err(error)) => return Err(error.into()),
            None => {}
        }
        ensure!(
            Instant::now() < deadline,
            "it is not established after {PATIENCE:?}; `kubectl describe crd {name}` shows why"
        );
        sleep(POLL).await;
    }
}

/// What to replace `found` with, if anything.
fn upgrade(found: &Crd, wanted: &Crd, adopt: bool) -> Result<Option<Crd>> {
    let owned = found.labels().get(OWNED_LABEL).is_some_and(|value| value == "true");
    if !owned && !adopt {
        let serves = |name: &str| found.spec.versions.iter().any(|version| version.served && version.name == name);
        if let Some(needed) = wanted.spec.versions.iter().find(|version| version.storage && !serves(&version.name)) {
            bail!(
                "another product installed it without the version {}; upgrade that product, or pass --adopt-crds",
                needed.name
            );
        }
        return Ok(None);
    }
    if owned && found.spec == wanted.spec {
        return Ok(None);
    }
    let mut stored = found.status.iter().flat_map(|status| status.stored_versions.iter().flatten());
    if let Some(old) = stored.find(|&old| wanted.spec.versions.iter().all(|version| version.name != *old)) {
        bail!(
            "objects may be stored as {old}, which Berth does not serve; rewrite them in the storage version, then \
             remove {old} from the CRD's status.storedVersions"
        );
    }
    let mut upgraded = Crd { spec: wanted.spec.clone(), ..found.clone() };
    upgraded.labels_mut().extend(wanted.labels().clone());
    Ok(Some(upgraded))
}

fn is_established(crd: &Crd) -> bool {
    let mut conditions = crd.status.iter().flat_map(|status| status.conditions.iter().flatten());
    crd.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Established" && condition.status == "True")
}
