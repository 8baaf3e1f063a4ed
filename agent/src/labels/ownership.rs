//! Remembers, across restarts, which kinds each policy may have labelled, and whether its labels go when it does.
//!
//! The policies cannot tell: a deleted one is gone, and an edited one may no longer name a kind that has its labels.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::berth::LabelTarget;
use berth_labels::{Limits, Policy};
use berth_runtime::api::{describe, with_timeout};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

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
    /// What the agent in `namespace` has stored.
    pub async fn read(client: &Client, namespace: &str) -> kube::Result<Self> {
        OwnershipStore::new(client.clone(), namespace).load().await
    }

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
    pub fn record(&mut self, policies: &[Policy], limits: &Limits) {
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

    /// Forgets deleted policies and kinds no longer targeted. Call it once a complete evaluation finds nothing to
    /// write.
    pub fn forget_finished(&mut self, policies: &[Policy], gone: &BTreeSet<String>, limits: &Limits) {
        self.0.retain(|id, _| !gone.contains(id));
        for policy in policies.iter().filter(|policy| policy.confirmed && !policy.is_paused && policy.writes(limits)) {
            self.0.entry(policy.id.clone()).and_modify(|entry| entry.targets = policy.targets());
        }
    }
}

/// The ownership in its ConfigMap, which only the leader writes.
pub struct OwnershipStore {
    api: Api<ConfigMap>,
    stored: Option<LabelOwnership>,
    last_error: String,
}

impl OwnershipStore {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { api: Api::namespaced(client, namespace), stored: None, last_error: String::new() }
    }

    pub fn ownership(&self) -> LabelOwnership {
        self.stored.clone().unwrap_or_default()
    }

    /// Returns whether the ownership changed.
    pub async fn update(&mut self, change: impl FnOnce(&mut LabelOwnership)) -> Result<bool, String> {
        self.try_update(change).await.map_err(|error| {
            let error = format!("cannot keep the ConfigMap {NAME}, so no label is written: {}", describe(&error));
            if error != self.last_error {
                tracing::warn!("{error}");
                self.last_error.clone_from(&error);
            }
            error
        })
    }

    async fn try_update(&mut self, change: impl FnOnce(&mut LabelOwnership)) -> kube::Result<bool> {
        // After a write that failed, what is stored is not known.
        let old = match self.stored.take() {
            Some(stored) => stored,
            None => self.load().await?,
        };
        let mut new = old.clone();
        change(&mut new);
        if new != old {
            let data = json!({KEY: json!(new).to_string()});
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": data});
            with_timeout(self.api.patch(NAME, &PatchParams::apply("berth-agent").force(), &Patch::Apply(map))).await?;
        }
        let changed = new != old;
        self.stored = Some(new);
        Ok(changed)
    }

    async fn load(&self) -> kube::Result<LabelOwnership> {
        let config_map = with_timeout(self.api.get_opt(NAME)).await?;
        let Some(text) = config_map.and_then(|map| map.data?.remove(KEY)) else { return Ok(LabelOwnership::default()) };
        Ok(serde_json::from_str(&text).unwrap_or_else(|error| {
            tracing::warn!(%error, "the ConfigMap {NAME} is unreadable; starting anew");
            LabelOwnership::default()
        }))
    }
}
