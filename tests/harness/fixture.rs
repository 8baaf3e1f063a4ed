//! Loads recorded clusters, and finds data that is kept outside the repository.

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
    let mut objects =
        Vec::from_iter(documents(yaml)?.into_iter().filter(|object| !(managed && made_by_controller(object))));
    // A StatefulSet's controller makes any claim that is missing, so the recorded ones must be there first.
    objects.sort_by_key(|object| managed && object["kind"] == "StatefulSet");
    cluster.load(objects.clone()).await?;
    for node in objects.iter().filter(|object| object["kind"] == "Node" && !managed) {
        // Drops the not-ready taint that the API server added, as there is no kubelet to do it.
        cluster.patch("Node", &identify(node)?.1, json!({"spec": {"taints": node["spec"]["taints"]}})).await?;
    }
    Ok(())
}

const AUDITOR: &str = r#"
{apiVersion: v1, kind: ServiceAccount, metadata: {name: auditor, namespace: kube-system}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: auditor}
rules: [{apiGroups: ["*"], resources: ["*"], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: auditor}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: auditor}
subjects: [{kind: ServiceAccount, name: auditor, namespace: kube-system}]
"#;

/// What `berth audit` finds wrong with only the permission to list, each as its type, its namespace, and its Deployment or else itself.
pub async fn audited(cluster: &ControlPlane) -> Result<Vec<String>> {
    cluster.apply(AUDITOR).await?;
    let kubeconfig = cluster.kubeconfig_for("kube-system", "auditor").await?.display().to_string();
    let output = super::eventually("the auditor's permission to list", async || {
        let output = super::berth(cluster, &["audit", "-o", "json", "--kubeconfig", &kubeconfig]).await;
        anyhow::ensure!(output.code != Some(2), "{}", output.stderr);
        Ok(output)
    })
    .await;
    let audit: Value = serde_json::from_str(&output.stdout).context(output.stderr)?;
    let (mut faults, text) = (Vec::new(), |value: &Value| value.as_str().unwrap_or_default().to_owned());
    for policy in audit["policies"].as_array().into_iter().flatten() {
        for finding in
            policy["findings"].as_array().into_iter().flatten().filter(|finding| finding["type"] != "Unpinned")
        {
            assert!(text(&finding["message"]).len() > 10 && text(&finding["remedy"]).len() > 10, "{finding}");
            let owner = text(&finding["owner"]);
            let subject = match owner.strip_prefix("ReplicaSet/").and_then(|name| name.rsplit_once('-')) {
                Some((deployment, _)) => format!("Deployment/{deployment}"),
                None => format!("{}/{}", text(&finding["kind"]), text(&finding["name"])),
            };
            faults.push((format!("{} {subject}", text(&finding["namespace"])), text(&finding["type"])));
        }
    }
    assert_eq!(output.code, Some(i32::from(!faults.is_empty())), "{audit:#}");
    faults.sort();
    Ok(faults.into_iter().map(|(subject, kind)| format!("{kind} {subject}")).collect())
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
