//! Stores cases in an API server, and does the little that kubelets and controllers would do for them.

use anyhow::{Context, Result};
use berth_sandbox::{Objects, STEP_TIMEOUT, identify, wait_for};
use serde_json::{Value, json};

use crate::generate::{Case, bound_to, merge, priority, shared_objects};

/// A case as the API server holds it.
pub struct StoredCase {
    pub case: Case,
    /// All that Berth would know before it evicts, as the API server returned it.
    pub objects: Vec<Value>,
    /// The replacement, as the API server completed it. A scheduling gate holds it back.
    pub replacement: Value,
}

/// Stores the objects that all cases have in common, and returns them once admission knows of them.
pub async fn store_shared(api: &Objects) -> Result<Vec<Value>> {
    let mut stored = Vec::new();
    for object in shared_objects() {
        stored.push(api.create(&object).await?);
    }
    let mut probe = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe", "namespace": "default"},
        "spec": {"nodeName": "none", "containers": [{"name": "main", "image": "main"}]},
    });
    merge(&mut probe, priority(2));
    wait_for("admission to know the last PriorityClass", STEP_TIMEOUT, async || api.create(&probe).await).await?;
    Ok(stored)
}

pub async fn store_case(api: &Objects, shared: &[Value], case: Case) -> Result<StoredCase> {
    let mut objects = shared.to_vec();
    for object in &case.objects {
        let stored = store(api, object).await?;
        objects.extend(make_ephemeral_claims(api, &stored, &[]).await?);
        objects.push(stored);
    }

    for volume in &case.provisioned {
        store(api, volume).await?;
    }
    let mut gated = case.template.clone();
    gated["spec"]["schedulingGates"] = json!([{"name": "example.com/last"}]);
    let replacement = store(api, &gated).await?;
    make_ephemeral_claims(api, &replacement, &case.provisioned).await?;
    Ok(StoredCase { case, objects, replacement })
}

async fn store(api: &Objects, object: &Value) -> Result<Value> {
    let (kind, name) = identify(object)?;
    let mut stored = api.create(object).await.with_context(|| format!("cannot create {object}"))?;
    // Only a Node keeps the status that it is created with.
    if object["status"].is_object() && object["kind"] != "Node" {
        stored = api.patch_status(&kind, &name, object["status"].clone()).await?;
    }
    // With no kubelet and no controllers, a deleted pod, claim or volume stays terminating.
    if object["metadata"]["deletionTimestamp"].is_string() {
        api.delete(&kind, &name).await?;
        stored = api.get(&kind, &name).await?;
    }
    Ok(stored)
}

/// Makes the claims of a pod's ephemeral volumes, and binds those for which a volume is `provisioned`.
async fn make_ephemeral_claims(api: &Objects, pod: &Value, provisioned: &[Value]) -> Result<Vec<Value>> {
    let (metadata, mut claims) = (&pod["metadata"], Vec::new());
    for volume in pod["spec"]["volumes"].as_array().into_iter().flatten() {
        let Some(spec) = volume.pointer("/ephemeral/volumeClaimTemplate/spec") else { continue };
        let name = [&metadata["name"], &volume["name"]].map(|part| part.as_str().unwrap_or_default()).join("-");
        let owner = json!({
            "apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"], "controller": true,
        });
        let mut claim = json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": spec,
            "metadata": {"name": name, "namespace": metadata["namespace"], "ownerReferences": [owner]},
        });
        if let Some(volume) = provisioned.iter().find(|volume| volume["spec"]["claimRef"]["name"] == name) {
            merge(&mut claim, bound_to(volume));
        }
        claims.push(store(api, &claim).await?);
    }
    Ok(claims)
}
