//! Loads recorded clusters, and finds data that is kept outside the repository.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use berth_sandbox::{ControlPlane, documents, identify};
use serde_json::{Value, json};

pub const INFRA: &str = include_str!("../fixtures/infra.yaml");

/// Installs the CRDs of HyperShift, OLM, Machine API and Cluster API: the real ones if `../shared` has them, and
/// otherwise the sandbox's stand-ins.
pub async fn install_owner_crds(cluster: &ControlPlane) -> Result<()> {
    let mut crds = Vec::new();
    match shared_file("upstream") {
        Some(upstream) => {
            for project in ["hypershift", "olm", "machine-api", "cluster-api"] {
                for file in upstream.join(project).read_dir()? {
                    crds.extend(documents(&std::fs::read_to_string(file?.path())?)?);
                }
            }
        }
        None => crds = berth_sandbox::owner_crds(),
    }
    futures::future::try_join_all(crds.iter().map(|crd| cluster.apply_object(crd))).await.map(drop)
}

/// Creates a fixture's objects with their status and with real owner UIDs. Apply the CRDs that it needs first.
///
/// Where controllers run, they make the ReplicaSets and their pods, and the scheduler picks those pods' nodes.
pub async fn load_fixture(cluster: &ControlPlane, yaml: &str) -> Result<()> {
    let managed = cluster.controller_manager.is_some();
    let mut uids = HashMap::new();
    for mut object in documents(yaml)?.into_iter().filter(|object| !(managed && made_by_controller(object))) {
        let (kind, name) = identify(&object)?;
        let namespace = object["metadata"]["namespace"].clone();
        let owners = object.pointer_mut("/metadata/ownerReferences").and_then(Value::as_array_mut);
        for owner in owners.into_iter().flatten() {
            let known = |namespace| uids.get(&json!([owner["kind"], namespace, owner["name"]]));
            if let Some(uid) = known(&namespace).or_else(|| known(&Value::Null)).cloned() {
                owner["uid"] = uid;
            }
        }
        let status = object.as_object_mut().and_then(|fields| fields.remove("status"));
        let stored = cluster.apply_object(&object).await?;
        uids.insert(json!([object["kind"], namespace, object["metadata"]["name"]]), stored["metadata"]["uid"].clone());
        if let Some(status) = status {
            cluster.patch_status(&kind, &name, status).await.with_context(|| format!("status of {kind} {name}"))?;
        }
        if object["kind"] == "Node" && !managed {
            // Drops the not-ready taint that the API server added, as there is no kubelet to do it.
            cluster.patch(&kind, &name, json!({"spec": {"taints": object["spec"]["taints"]}})).await?;
        }
    }
    Ok(())
}

fn made_by_controller(object: &Value) -> bool {
    let owner = object["metadata"]["ownerReferences"][0]["kind"].as_str();
    object["kind"] == "ReplicaSet"
        || object["kind"] == "Pod" && matches!(owner, Some("ReplicaSet" | "StatefulSet" | "DaemonSet"))
}

/// A path in the folder `shared` beside the checkout. If it is missing, this says that the test skipped.
pub fn shared_file(path: &str) -> Option<PathBuf> {
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared").join(path).canonicalize().ok();
    if found.is_none() {
        let thread = std::thread::current();
        // Unlike `eprintln!`, this is not hidden when the test passes.
        let _ = writeln!(std::io::stderr(), "SKIPPED {}: no ../shared/{path}", thread.name().unwrap_or("a test"));
    }
    found
}
