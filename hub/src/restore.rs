//! `--restore`: fills a hub that is not running yet from a backup, which is one or more Lists in JSON.
//!
//! Objects come back with their status and owners, so the hub starts with the decisions that it had. Nothing that
//! exists is replaced, and a run that was interrupted can be repeated. A key is pinned again only if it was valid in
//! the backup, and only for the ManagedCluster that was made from the one it was pinned to.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, Result, ensure};
use berth_crds::{
    berth::{Pause, PauseSpec},
    manifest, names, ocm,
    ocm::ManagedCluster,
};
use berth_runtime::{install, store};
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Secret};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;

use crate::{
    Options,
    backup::{CA_SECRET as CA, resource_of},
    fleet::{Revision, Version, pin},
    managed_cluster, write,
};

/// The UID that an object had in the backup.
const RESTORED_FROM: &str = "berth.dev/restored-from";
const HOW: &str = "make it with `berth backup`";

pub async fn run(client: &Client, options: &Options, file: &Path) -> Result<()> {
    let backup =
        std::fs::read(file).map_err(anyhow::Error::from).and_then(|bytes| read(&encoding_rs::UTF_8.decode(&bytes).0));
    let backup = backup.with_context(|| format!("cannot read the backup {}; {HOW}", file.display()))?;
    let secrets = Api::<Secret>::namespaced(client.clone(), &options.namespace);
    let saved = of_kind(&backup, "Secret").map(|secret| secret.clone().try_parse::<Secret>());
    let saved = saved.collect::<Result<Vec<_>, _>>().context("a Secret in the backup is damaged")?;
    let ca = saved.iter().find(|secret| secret.name_any() == CA);
    let ca = ca.with_context(|| format!("the backup has no Secret {CA}; {HOW}"))?;
    ensure!(
        secrets.get_opt(CA).await?.is_none_or(|found| found.data == ca.data),
        "this hub has another CA, which the agents do not trust; uninstall it, delete the Secret {CA}, and restore first"
    );
    store::ensure_namespace(client, store::named(&options.namespace)).await?;
    store::created(secrets.create(&PostParams::default(), &Secret { metadata: store::named(CA), ..ca.clone() }).await)?;

    // The new UID of each object that is here, by its old one. Owners come before what they own.
    let mut uids = HashMap::new();
    for crd in manifest::hub() {
        if Api::<Crd>::all(client.clone()).get_metadata_opt(&crd.name_any()).await?.is_none() {
            install::crds(client, vec![crd], false).await?;
        }
    }
    // It comes first, so that no policy is ever here without it.
    pause(client).await?;
    for crd in manifest::hub() {
        let Some(resource) = resource_of(&crd) else { continue };
        let kind = &resource.kind;
        for object in of_kind(&backup, kind) {
            let restored = restore(client, &resource, object, &uids).await;
            let uid = restored.with_context(|| format!("cannot restore the {kind} {:?}", object.name_any()))?;
            uids.extend(object.uid().zip(uid));
        }
    }

    restore_revisions(client, &backup, &uids).await?;

    let (clusters, mut pinned) = (Api::<ManagedCluster>::all(client.clone()), 0);
    let pins: HashMap<_, _> = saved.iter().filter_map(|secret| Some((secret.name_any(), pin::read(secret)?))).collect();
    for old in of_kind(&backup, "ManagedCluster") {
        let (name, secret) = (old.name_any(), pin::secret_name(&old.name_any()));
        let Some(key) = pins.get(&secret).filter(|pin| old.metadata.uid.as_ref() == Some(&pin.uid)) else { continue };
        let cluster = clusters.get(&name).await?;
        let current = secrets.get_opt(&secret).await?.as_ref().and_then(pin::read);
        if current.is_some_and(|pin| cluster.uid() == Some(pin.uid)) {
            continue;
        }
        if !uids.contains_key(&key.uid) && !options.adopt_clusters {
            tracing::warn!(
                cluster = name,
                "not pinning its key: it was made anew; if it is the same, pass --adopt-clusters"
            );
            continue;
        }
        secrets
            .patch(&secret, &write::apply(), &Patch::Apply(pin::write(&cluster, &key.key, &key.kube_system_uid)))
            .await?;
        pinned += 1;
    }
    tracing::info!(
        objects = uids.len(),
        keys = pinned,
        "restored; start the hub at its old address, check its policies, and run `berth resume restored`"
    );
    Ok(())
}

/// Policies may have been withdrawn or corrected since the backup, so nothing is evicted until somebody has looked.
async fn pause(client: &Client) -> Result<()> {
    let reason =
        "The hub was restored from a backup. Check that its policies are current, then run: berth resume restored";
    let pause = Pause::new("restored", PauseSpec { reason: reason.into(), ..PauseSpec::default() });
    let created = Api::<Pause>::all(client.clone()).create(&PostParams::default(), &pause).await;
    store::created(created).context("cannot create the Pause restored")
}

/// A restored policy starts again at generation 1, so its released spec becomes generation 0, and earlier ones less.
async fn restore_revisions(client: &Client, backup: &[DynamicObject], uids: &HashMap<String, String>) -> Result<()> {
    let saved =
        of_kind(backup, "ControllerRevision").filter_map(|object| Revision::read(&object.clone().try_parse().ok()?));
    let mut saved = Vec::from_iter(saved);
    saved.sort_by_key(|revision| std::cmp::Reverse(revision.version.generation));
    let mut generations = HashMap::new();
    for Revision { policy, uid: old, version } in saved {
        let Some(uid) = uids.get(&old).filter(|uid| **uid != old) else { continue };
        let generation = *generations.entry(uid).and_modify(|generation| *generation -= 1).or_insert(0);
        let revision = Version { generation, ..Version::clone(&version) }.to_revision(&policy, uid);
        let api = Api::<ControllerRevision>::namespaced(client.clone(), &policy.namespace);
        store::created(api.create(&PostParams::default(), &revision).await)
            .with_context(|| format!("cannot restore the released spec of the {} {:?}", policy.kind, policy.name))?;
    }
    Ok(())
}

/// The objects of one or more lists, without those that were being deleted.
fn read(text: &str) -> Result<Vec<DynamicObject>> {
    #[derive(serde::Deserialize)]
    struct List {
        items: Vec<DynamicObject>,
    }
    let mut objects = Vec::new();
    for list in serde_json::Deserializer::from_str(text).into_iter::<List>() {
        objects.extend(list?.items.into_iter().filter(|object| object.metadata.deletion_timestamp.is_none()));
    }
    Ok(objects)
}

fn of_kind<'a>(backup: &'a [DynamicObject], kind: &'a str) -> impl Iterator<Item = &'a DynamicObject> {
    backup.iter().filter(move |object| object.types.as_ref().is_some_and(|types| types.kind == kind))
}

/// Returns the object's UID, or `None` if another object has its name.
async fn restore(
    client: &Client,
    resource: &ApiResource,
    old: &DynamicObject,
    uids: &HashMap<String, String>,
) -> Result<Option<String>> {
    let name = old.name_any();
    let api = match old.namespace() {
        Some(namespace) => Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, resource),
        None => Api::all_with(client.clone(), resource),
    };
    let stored = match api.get_opt(&name).await? {
        Some(stored) => stored,
        None => {
            if let Some(namespace) = old.namespace() {
                store::ensure_namespace(client, store::named(&namespace)).await?;
            } else if resource.kind == "ManagedCluster" && names::dns_label(&name).is_ok() {
                managed_cluster::ensure_namespace(client, &name).await?;
            }
            api.create(&PostParams::default(), &DynamicObject { metadata: metadata(old, uids), ..old.clone() }).await?
        }
    };
    if stored.annotations().get(RESTORED_FROM) != old.metadata.uid.as_ref() {
        return Ok(stored.uid().filter(|_| stored.uid() == old.uid()));
    }
    // A policy's status is about its old UID and generation.
    if resource.group == ocm::GROUP && stored.data["status"].is_null() && !old.data["status"].is_null() {
        api.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": old.data["status"]}))).await?;
    }
    Ok(stored.uid())
}

/// An owner that is not here is left out, or the garbage collector would delete the object.
fn metadata(old: &DynamicObject, uids: &HashMap<String, String>) -> ObjectMeta {
    let (mut annotations, mut owners) = (old.annotations().clone(), old.owner_references().to_vec());
    annotations.extend(old.uid().map(|uid| (RESTORED_FROM.into(), uid)));
    owners.retain_mut(|owner| uids.get(&owner.uid).map(|uid| owner.uid = uid.clone()).is_some());
    ObjectMeta {
        namespace: old.namespace(),
        labels: old.metadata.labels.clone(),
        annotations: Some(annotations),
        owner_references: Some(owners),
        ..store::named(&old.name_any())
    }
}
