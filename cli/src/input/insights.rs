//! Reads the archive of OpenShift's Insights Operator, which leaves `apiVersion` and `kind` out of built-in objects.

use std::path::{Path, PathBuf};

/// Every archive has this file.
const MARKER: &str = "insights-operator/gathers.json";
/// The folders that hold a kind which Berth reads, each with the object's `apiVersion` and `kind`.
const FOLDERS: [(&str, &str, &str); 7] = [
    ("config/node", "v1", "Node"),
    ("config/pod", "v1", "Pod"),
    ("config/persistentvolumes", "v1", "PersistentVolume"),
    ("config/pdbs", "policy/v1", "PodDisruptionBudget"),
    ("config/storage/storageclasses", "storage.k8s.io/v1", "StorageClass"),
    ("config/mutatingwebhookconfigurations", "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"),
    ("config/validatingwebhookconfigurations", "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
];

pub const CAVEAT: &str = "an Insights archive has only a few of the cluster's pods and no namespaces, so nodes seem \
                          emptier than they are, and other pods are not checked";

/// The path of `file` inside an archive, if it is in one.
pub fn locate(file: &Path) -> Option<PathBuf> {
    let file = file.canonicalize().ok()?;
    let archive = file.ancestors().skip(1).find(|folder| folder.join(MARKER).is_file())?;
    file.strip_prefix(archive).ok().map(Path::to_owned)
}

/// Inserts the `apiVersion` and `kind` that the file's folder stands for at the start of its JSON.
///
/// Line numbers do not change. If the file has its own type, that comes later and so wins.
pub fn with_type(path: &Path, json: Vec<u8>) -> Vec<u8> {
    match (FOLDERS.iter().find(|(folder, ..)| path.starts_with(folder)), json.strip_prefix(b"{")) {
        (Some((_, api, kind)), Some(rest)) => {
            [format!(r#"{{"apiVersion":"{api}","kind":"{kind}","#).as_bytes(), rest].concat()
        }
        _ => json,
    }
}
