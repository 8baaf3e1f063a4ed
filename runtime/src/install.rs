//! Installs and upgrades CustomResourceDefinitions.
//!
//! A definition that is already right causes no write, one that another product installed is left alone unless it is
//! adopted, and replicas that start together all succeed. If one definition cannot be upgraded, none is written.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_crds::{manifest, v1alpha1};
use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition as Crd, CustomResourceDefinitionVersion as Version,
};
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use tokio::time::{Instant, sleep};

/// Raise this in every release that changes a schema.
const REVISION: u32 = 14;
const REVISION_ANNOTATION: &str = "berth.dev/schema-revision";
const ESTABLISH_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

/// Returns once the API server serves every one of `definitions`.
pub async fn crds(client: &Client, definitions: Vec<Crd>, adopt: bool) -> Result<()> {
    let api = &Api::all(client.clone());
    let installs = to_install(api, &definitions, adopt).await?.into_iter().map(|wanted| async move {
        install(api, wanted, adopt).await.with_context(|| format!("cannot install the CRD {}", wanted.name_any()))
    });
    try_join_all(installs).await.map(drop)
}

/// Fails where [`crds`] would refuse what is installed, and writes nothing.
pub async fn check(client: &Client, definitions: &[Crd], adopt: bool) -> Result<()> {
    to_install(&Api::all(client.clone()), definitions, adopt).await.map(drop)
}

/// Those of `definitions` that need a write, or are not served yet.
async fn to_install<'a>(api: &Api<Crd>, definitions: &'a [Crd], adopt: bool) -> Result<Vec<&'a Crd>> {
    let checks = definitions.iter().map(|wanted| async move {
        let name = wanted.name_any();
        let check = async {
            let Some(found) = api.get_opt(&name).await? else { return anyhow::Ok(Some(wanted)) };
            let is_done = upgrade(&found, wanted, adopt)?.is_none() && is_established(&found);
            Ok((!is_done).then_some(wanted))
        };
        check.await.with_context(|| format!("cannot install the CRD {name}"))
    });
    Ok(try_join_all(checks).await?.into_iter().flatten().collect())
}

async fn install(api: &Api<Crd>, wanted: &Crd, adopt: bool) -> Result<()> {
    let (name, params, deadline) = (wanted.name_any(), PostParams::default(), Instant::now() + ESTABLISH_TIMEOUT);
    let mut written = false;
    loop {
        let found = api.get_opt(&name).await?;
        let write = match &found {
            None => Some(api.create(&params, &stamped(wanted.clone())).await),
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
            "it is not established after {ESTABLISH_TIMEOUT:?}; `kubectl describe crd {name}` shows why"
        );
        sleep(POLL).await;
    }
}

/// What to replace `found` with, if anything.
fn upgrade(found: &Crd, wanted: &Crd, adopt: bool) -> Result<Option<Crd>> {
    let owned = manifest::is_owned(found);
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
    // A replica of an older release may restart during an upgrade. Its schema would prune the newer fields.
    if revision(found) > REVISION {
        return Ok(None);
    }
    let mut stored = found.status.iter().flat_map(|status| status.stored_versions.iter().flatten());
    if let Some(old) = stored.find(|&old| wanted.spec.versions.iter().all(|version| version.name != *old)) {
        ensure!(
            !(old == v1alpha1::VERSION && manifest::has_v1alpha1(wanted)),
            "objects may be stored as {old}; add {old} to --controllers, which rewrites them, and keep it until the \
             CRD's status.storedVersions no longer lists {old}"
        );
        bail!(
            "objects may be stored as {old}, which Berth does not serve; rewrite them in the storage version, then \
             remove {old} from the CRD's status.storedVersions"
        );
    }
    let mut upgraded = Crd { spec: wanted.spec.clone(), ..found.clone() };
    upgraded.spec.versions.extend(retired(found, wanted));
    upgraded.labels_mut().extend(wanted.labels().clone());
    Ok((!owned || upgraded.spec != found.spec).then(|| stamped(upgraded)))
}

fn revision(crd: &Crd) -> u32 {
    crd.annotations().get(REVISION_ANNOTATION).and_then(|text| text.parse().ok()).unwrap_or_default()
}

fn stamped(mut crd: Crd) -> Crd {
    crd.annotations_mut().insert(REVISION_ANNOTATION.into(), REVISION.to_string());
    crd
}

/// The versions that `wanted` drops, as unserved copies of its storage version. An object's `managedFields` may still
/// name one, and server-side apply fails on a version that the CRD does not list.
fn retired<'a>(found: &'a Crd, wanted: &'a Crd) -> impl Iterator<Item = Version> + 'a {
    let dropped = found.spec.versions.iter().filter(|old| wanted.spec.versions.iter().all(|new| new.name != old.name));
    dropped.filter_map(|old| {
        let storage = wanted.spec.versions.iter().find(|version| version.storage)?;
        Some(Version { name: old.name.clone(), served: false, storage: false, ..storage.clone() })
    })
}

fn is_established(crd: &Crd) -> bool {
    let mut conditions = crd.status.iter().flat_map(|status| status.conditions.iter().flatten());
    crd.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Established" && condition.status == "True")
}
