//! Takes an agent out of a cluster, with all that it has written there. Pods stay where they are.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use berth_agent::{InstalledAgent, LabelOwnership};
use berth_charts::{AGENT_TOKEN_SECRET, Chart};
use berth_crds::{berth::Assignment, key::ObjectKey, kind::Kind, manifest};
use berth_labels::{Edit, EvalInput, Evaluation, Field, Limits, Snapshot, all_kinds, kinds};
use berth_rules::{PLACED_BY, UNSTEERED};
use berth_runtime::{
    api::{ignore_not_found, is_outdated, with_timeout},
    release::{self, request},
};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::{
    Api, Client, CustomResourceExt, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use super::wait::{Timeout, step};
use crate::{
    connection::{failed, list_kind},
    output::{count, print_warning},
};

const NAME: &str = "berth-agent";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const CONCURRENT_WRITES: usize = 16;
/// What the agent writes on nodes, namespaces and pods.
const ANNOTATIONS: [&str; 6] = [
    Field::Labels.keys_annotation(),
    Field::Labels.origins_annotation(),
    Field::Taints.keys_annotation(),
    Field::Taints.origins_annotation(),
    PLACED_BY,
    UNSTEERED,
];
/// What the agent and the importer keep in their namespace.
const OWN_OBJECTS: [(&str, &str, &str); 7] = [
    ("v1", "Secret", AGENT_TOKEN_SECRET),
    ("v1", "Secret", "berth-agent-webhook-ca"),
    ("v1", "ConfigMap", "berth-imports"),
    ("v1", "ConfigMap", "berth-link"),
    ("coordination.k8s.io/v1", "Lease", "berth-agent"),
    ("coordination.k8s.io/v1", "Lease", "berth-importer"),
    ("v1", "Secret", "berth-agent-identity"),
];

/// What the agent would do if all its policies were deleted.
pub async fn prunable(agent: &InstalledAgent) -> Result<Evaluation> {
    let ownership = LabelOwnership::read(&agent.client, &agent.namespace)
        .await
        .map_err(|error| failed("read which labels to prune", error))?;
    let pruned = BTreeSet::from_iter(ownership.ids().filter(|id| ownership.prunes(id)).cloned());
    if pruned.is_empty() {
        return Ok(Evaluation::default());
    }
    let mut documents = Vec::new();
    for kind in BTreeSet::from_iter(ownership.targets().flat_map(kinds::to_write)) {
        documents.extend(list_kind(&agent.client, &kind).await?.into_iter().flatten());
    }
    let snapshot = &Snapshot::of(&all_kinds(), documents.iter().map(|document| &document.object))
        .map_err(|error| anyhow!(error))?;
    // Removing a label can reboot a Node, so it needs the same consent here as in the agent.
    let limits = &Limits { allow_labels: agent.allowed_labels(), ..Limits::default() };
    Ok(EvalInput { snapshot, policies: &[], limits, pruned: &pruned, write_errors: &BTreeMap::new(), max_findings: 0 }
        .evaluate())
}

/// How many labels and taints these edits remove, in words.
pub fn pruned_by<'a>(edits: impl IntoIterator<Item = &'a Edit>) -> String {
    let sum = |(labels, taints), edit: &Edit| (labels + edit.labels.len(), taints + edit.taints.len());
    match edits.into_iter().fold((0, 0), sum) {
        (labels, 0) => count(labels, "label", "labels"),
        (labels, taints) => format!("{} and {}", count(labels, "label", "labels"), count(taints, "taint", "taints")),
    }
}

/// Deletes the agent's Deployments and its webhook.
pub async fn stop(agent: &InstalledAgent) -> Result<()> {
    let (client, namespace, global) = (&agent.client, &agent.namespace, ObjectKey::new("", NAME));
    // Only the Deployment leads to Helm's records, so those go first.
    if let Some(deployment) = agent.deployment.as_ref().filter(|_| agent.is_helm_release) {
        match release::helm_release(deployment) {
            Some(NAME) | None => {
                for record in release::helm_records(client, namespace, deployment).await? {
                    release::delete(client, "v1", "Secret", &ObjectKey::new(namespace, &record)).await?;
                }
            }
            Some(other) => {
                step(&format!("Kept Helm's release {other}, which may hold other charts; take the agent out of it"))
            }
        }
    }
    for deployment in ["berth-importer", NAME] {
        release::delete(client, "apps/v1", "Deployment", &ObjectKey::new(namespace, deployment)).await?;
    }
    // Without its ClusterRole, a pod that is slow to end can put nothing back.
    release::delete(client, RBAC, "ClusterRole", &global).await?;
    release::delete(client, "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", &global).await?;
    step("Stopped the agent");
    Ok(())
}

/// Prunes labels and taints, and removes Berth's annotations from nodes, namespaces and pods.
pub async fn clean_up(agent: &InstalledAgent, timeout: Timeout) -> Result<()> {
    prune_labels(agent, timeout).await?;
    for kind in [Kind::NODE, Kind::NAMESPACE, Kind::POD] {
        remove_annotations(&agent.client, &kind).await?;
    }
    release::delete(&agent.client, "v1", "ConfigMap", &ObjectKey::new(&agent.namespace, "berth-labels")).await
}

/// With `with_namespace`, it also deletes the agent's namespace, and waits until that is gone.
pub async fn remove_objects(agent: &InstalledAgent, with_namespace: bool, timeout: Timeout) -> Result<()> {
    let (client, namespace) = (&agent.client, &agent.namespace);
    // The binding goes last, because a repeated run finds the namespace by it.
    let binding = json!({"kind": "ClusterRoleBinding", "metadata": {"name": NAME}});
    release::prune(client, Chart::Agent, namespace, &[binding]).await?;
    for (api_version, kind, name) in OWN_OBJECTS {
        release::delete(client, api_version, kind, &ObjectKey::new(namespace, name)).await?;
    }
    release::delete(client, RBAC, "ClusterRoleBinding", &ObjectKey::new("", NAME)).await?;
    if with_namespace {
        delete_namespace(client, namespace, timeout).await?;
    }
    step("Removed the agent's objects");
    Ok(())
}

/// Whether Berth has made the agent's namespace. Any other may hold other things.
pub async fn has_own_namespace(agent: &InstalledAgent) -> Result<bool> {
    let namespaces = release::api(&agent.client, "v1", "Namespace", "");
    let namespace = request("read a namespace", namespaces.get_metadata_opt(&agent.namespace)).await?;
    let part_of = namespace.as_ref().and_then(|namespace| namespace.labels().get("app.kubernetes.io/part-of"));
    Ok(agent.namespace == NAME && part_of.is_some_and(|whole| whole == "berth"))
}

/// Whether an agent has run in the cluster before, and has left its CRDs.
pub async fn has_crds(client: &Client) -> Result<bool> {
    let crds = Api::<Crd>::all(client.clone());
    Ok(request("read a CRD", crds.get_metadata_opt(Assignment::crd_name())).await?.is_some())
}

pub async fn delete_namespace(client: &Client, name: &str, timeout: Timeout) -> Result<()> {
    let namespaces = release::api(client, "v1", "Namespace", "");
    let why_not = async || {
        let Some(namespace) = request("read a namespace", namespaces.get_metadata_opt(name)).await? else {
            return Ok(None);
        };
        if namespace.metadata.deletion_timestamp.is_none() {
            release::delete(client, "v1", "Namespace", &ObjectKey::new("", name)).await?;
        }
        Ok(Some("it is still terminating; see its conditions".into()))
    };
    timeout.until(&format!("the namespace {name} to go"), why_not).await
}

/// An edit fails if its object has changed, so it reads them again until none is left.
async fn prune_labels(agent: &InstalledAgent, timeout: Timeout) -> Result<()> {
    let mut pruned = Vec::new();
    let why_not = async || {
        let Evaluation { edits, unpruned, .. } = prunable(agent).await?;
        for message in unpruned.values().filter(|_| edits.is_empty()) {
            print_warning(&format!("{message}; remove it yourself"));
        }
        let writes = stream::iter(&edits).map(async |edit| {
            let kind = kinds::of(edit.target.kind);
            let objects = release::api(&agent.client, "v1", kind.kind, &edit.target.namespace);
            match with_timeout(objects.patch_metadata(
                &edit.target.name,
                &PatchParams::default(),
                &Patch::Merge(edit.patch()),
            ))
            .await
            {
                Err(error) if is_outdated(&error) => Ok(None),
                written => {
                    written.map(|_| Some(edit.clone())).map_err(|error| failed("remove a label or a taint", error))
                }
            }
        });
        pruned.extend(writes.buffer_unordered(CONCURRENT_WRITES).try_collect::<Vec<_>>().await?.into_iter().flatten());
        Ok((!edits.is_empty()).then(|| "their objects keep changing".into()))
    };
    timeout.until("the labels to be pruned", why_not).await?;
    if pruned.iter().any(|edit| !edit.labels.is_empty() || !edit.taints.is_empty()) {
        step(&format!("Pruned {}", pruned_by(&pruned)));
    }
    Ok(())
}

async fn remove_annotations(client: &Client, kind: &Kind) -> Result<()> {
    let patch = &Patch::Merge(json!({"metadata": {"annotations": BTreeMap::from(ANNOTATIONS.map(|key| (key, ())))}}));
    let (all, mut params) = (release::api(client, "v1", kind.kind, ""), ListParams::default().limit(500));
    loop {
        let page = request(&format!("list {}", kind.plural), all.list_metadata(&params)).await?;
        let marked = page.iter().filter(|object| ANNOTATIONS.iter().any(|key| object.annotations().contains_key(*key)));
        let writes = stream::iter(marked).map(async |object| {
            let (objects, name) =
                (release::api(client, "v1", kind.kind, &object.namespace().unwrap_or_default()), object.name_any());
            let write = async { ignore_not_found(objects.patch_metadata(&name, &PatchParams::default(), patch).await) };
            request(&format!("remove Berth's annotations from the {} {name}", kind.kind), write).await
        });
        writes.buffer_unordered(CONCURRENT_WRITES).try_collect::<()>().await?;
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// The CRD of ClusterClaims stays if another product has installed it, or if someone has made a claim.
pub async fn remove_crds(client: &Client) -> Result<()> {
    for own in manifest::agent() {
        let (name, spec) = (own.name_any(), &own.spec);
        let installed = request("read a CRD", Api::<Crd>::all(client.clone()).get_opt(&name)).await?;
        if !installed.is_some_and(|installed| manifest::is_owned(&installed)) {
            continue;
        }
        let objects = release::api(client, &format!("{}/{}", spec.group, spec.versions[0].name), &spec.names.kind, "");
        let is_used = spec.group != "berth.dev"
            && !request("list ClusterClaims", objects.list_metadata(&ListParams::default().limit(1)))
                .await?
                .items
                .is_empty();
        if is_used {
            step(&format!("Kept the CRD {name}, because the cluster has such objects"));
        } else {
            release::delete(client, "apiextensions.k8s.io/v1", "CustomResourceDefinition", &ObjectKey::new("", &name))
                .await?;
        }
    }
    Ok(())
}
