//! The annotations that say where a ManagedCluster is hosted, and what imported it.

use std::{collections::BTreeSet, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::SourceKind;
use crate::key::ObjectKey;

/// `HOST/NAMESPACE/NAME`: the hosting cluster, and the object there that stands for this cluster.
pub const HOSTED_BY: &str = "berth.dev/hosted-by";
/// An [`ImportRecord`] as JSON.
pub const IMPORT_RECORD: &str = "berth.dev/import";
/// On each object of an agent that an import has installed: `importer` or `klusterlet`, for who keeps it.
pub const IMPORTED_BY: &str = "berth.dev/imported-by";
/// ACM's name for the hosting cluster. It does not say which object there stands for this cluster.
pub const ACM_HOST: &str = "import.open-cluster-management.io/hosting-cluster-name";

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostedBy {
    pub host: String,
    pub source: ObjectKey,
}

impl HostedBy {
    pub fn of(cluster: &ObjectMeta) -> Option<Self> {
        match Vec::from_iter(annotation(cluster, HOSTED_BY)?.split('/'))[..] {
            [host, namespace, name] => Some(Self { host: host.into(), source: ObjectKey::new(namespace, name) }),
            _ => None,
        }
    }
}

impl fmt::Display for HostedBy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.host, self.source)
    }
}

/// The hosting cluster's name, by Berth's annotation or, without that, by ACM's.
pub fn host_of(cluster: &ObjectMeta) -> Option<&str> {
    match annotation(cluster, HOSTED_BY) {
        Some(hosted_by) => hosted_by.split('/').next(),
        None => annotation(cluster, ACM_HOST),
    }
}

/// What the hub remembers of a hosted cluster's import.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImportRecord {
    /// The ClusterImport, as `namespace/name`.
    pub policy: String,
    pub source: SourceKind,
    /// The UID that the source had when its cluster joined. A source with another UID may bring another cluster.
    #[serde(default, rename = "sourceUID")]
    pub source_uid: String,
    /// The keys of the labels that were copied from the source.
    #[serde(default)]
    pub labels: BTreeSet<String>,
}

impl ImportRecord {
    pub fn of(cluster: &ObjectMeta) -> Option<Self> {
        serde_json::from_str(annotation(cluster, IMPORT_RECORD)?).ok()
    }
}
