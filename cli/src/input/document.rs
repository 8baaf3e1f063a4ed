//! One Kubernetes object, from a file or from a cluster.

use anyhow::Context;
use berth_crds::key::ObjectKey;
use serde::Deserialize;
use serde_json::Value;

use super::origin::Origin;

/// One object, and where it came from.
#[derive(Clone, Debug)]
pub struct Document {
    pub object: Value,
    pub origin: Origin,
}

impl Document {
    pub fn kind(&self) -> &str {
        self.object["kind"].as_str().unwrap_or_default()
    }

    /// The API group and version.
    pub fn api(&self) -> (&str, &str) {
        let api = self.object["apiVersion"].as_str().unwrap_or_default();
        api.split_once('/').unwrap_or(("", api))
    }

    pub fn key(&self) -> ObjectKey {
        let [namespace, name] =
            ["namespace", "name"].map(|field| self.object["metadata"][field].as_str().unwrap_or_default());
        ObjectKey::new(namespace, name)
    }

    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> anyhow::Result<T> {
        T::deserialize(&self.object)
            .with_context(|| format!("{}: this {} cannot be read", self.origin.at(&[]), self.kind()))
    }
}
