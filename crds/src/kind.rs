//! Names a kind of Kubernetes object without a Rust type for it, so that it can be listed, watched or found in a dump.

use serde_json::Value;

/// A kind of object, where the API server serves it, and which of its objects matter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    /// The API group, which is empty for the core group. A cluster may lack the kinds of any other group.
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    /// A label selector that leaves out the objects that do not matter. It may be empty.
    pub labels: &'static str,
    /// A field selector that does the same.
    pub fields: &'static str,
}

impl Kind {
    pub const NAMESPACE: Self = Self::new("", "v1", "Namespace", "namespaces");
    pub const NODE: Self = Self::new("", "v1", "Node", "nodes");
    pub const POD: Self = Self::new("", "v1", "Pod", "pods");

    pub const fn new(group: &'static str, version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { group, version, kind, plural, labels: "", fields: "" }
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.into() } else { format!("{}/{}", self.group, self.version) }
    }

    /// Whether the object is of this kind, in any version.
    pub fn describes(&self, object: &Value) -> bool {
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        object["kind"] == self.kind && group == self.group
    }
}
