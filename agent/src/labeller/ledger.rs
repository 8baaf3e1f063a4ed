//! Remembers, across restarts, where each policy may have written labels and whether they go with it.
//!
//! A deleted policy can say neither, and a removed rule no longer names the kind that still has its labels.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::berth::LabelTarget;
use berth_labels::{Limits, Policy};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::promptly;

const NAME: &str = "berth-labels";
const KEY: &str = "policies";

/// By the policy's id.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LabelOwnership(BTreeMap<String, Entry>);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Entry {
    prune: bool,
    targets: BTreeSet<LabelTarget>,
}

impl LabelOwnership {
    pub fn ids(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn prunes(&self, id: &str) -> bool {
        self.0.get(id).is_some_and(|entry| entry.prune)
    }

    pub fn targets(&self) -> impl Iterator<Item = LabelTarget> {
        self.0.values().flat_map(|entry| &entry.targets).copied()
    }

    /// Notes what these policies are about to write. One that only audits removes nothing when it goes.
    pub fn enter(&mut self, policies: &[Policy], limits: &Limits) {
        for policy in policies {
            if policy.writes(limits) {
                let entry = self.0.entry(policy.id.clone()).or_default();
                entry.prune = policy.prune;
                entry.targets.extend(policy.targets());
            } else if let Some(entry) = self.0.get_mut(&policy.id) {
                entry.prune = false;
            }
        }
    }

    /// Forgets what is done with, once a complete survey has found nothing to write.
    pub fn close(&mut self, policies: &[Policy], gone: &BTreeSet<String>, limits: &Limits) {
        self.0.retain(|id, _| !gone.contains(id));
        for policy in policies.iter().filter(|policy| policy.confirmed && policy.writes(limits)) {
            self.0.entry(policy.id.clone()).and_modify(|entry| entry.targets = policy.targets());
        }
    }
}

/// The ledger in its ConfigMap, which only the leader writes.
pub struct OwnershipStore {
    api: Api<ConfigMap>,
    stored: Option<LabelOwnership>,
    last_error: String,
}

impl OwnershipStore {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { api: Api::namespaced(client, namespace), stored: None, last_error: String::new() }
    }

    pub fn ledger(&self) -> LabelOwnership {
        self.stored.clone().unwrap_or_default()
    }

    /// Returns whether the ledger changed.
    pub async fn update(&mut self, change: impl FnOnce(&mut LabelOwnership)) -> Result<bool, String> {
        self.try_update(change).await.map_err(|(_, error)| {
            let error = format!("cannot keep the ConfigMap {NAME}, so no label is written: {error}");
            if std::mem::replace(&mut self.last_error, error.clone()) != error {
                tracing::warn!("{error}");
            }
            error
        })
    }

    async fn try_update(&mut self, change: impl FnOnce(&mut LabelOwnership)) -> Result<bool, (u16, String)> {
        // After a write that failed, what is stored is not known.
        let old = match self.stored.take() {
            Some(ledger) => ledger,
            None => self.load().await?,
        };
        let mut new = old.clone();
        change(&mut new);
        if new != old {
            let data = json!({KEY: json!(new).to_string()});
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": data});
            promptly(self.api.patch(NAME, &PatchParams::apply("berth-agent").force(), &Patch::Apply(map))).await?;
        }
        Ok(*self.stored.insert(new) != old)
    }

    async fn load(&self) -> Result<LabelOwnership, (u16, String)> {
        let text = promptly(self.api.get_opt(NAME)).await?.and_then(|map| map.data?.remove(KEY));
        let read = text.map(|text| serde_json::from_str(&text)).transpose();
        let read =
            read.inspect_err(|error| tracing::warn!(%error, "the ConfigMap {NAME} is unreadable; starting anew"));
        Ok(read.ok().flatten().unwrap_or_default())
    }
}
