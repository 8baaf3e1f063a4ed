//! Writes and deletes the hub's webhook configurations, of either kind.

use std::fmt::Debug;

use anyhow::{Context, Result};
use berth_runtime::api::ignore_not_found;
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, Patch},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::write;

pub trait Kind: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug {}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug> Kind for K {}

pub async fn apply<K: Kind>(client: &Client, name: &str, webhook: Value) -> Result<()> {
    let (version, kind) = (K::api_version(&()), K::kind(&()));
    // AKS would rewrite the namespace selector after each write. These webhooks see none of its own objects.
    let metadata = json!({"name": name, "annotations": {"admissions.enforcer/disabled": "true"}});
    let whole = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "webhooks": [webhook]});
    let applied = Api::<K>::all(client.clone()).patch(name, &write::apply(), &Patch::Apply(whole)).await;
    applied.map(drop).with_context(|| format!("cannot write the {kind} {name}"))
}

pub async fn delete<K: Kind>(client: &Client, name: &str) -> Result<()> {
    let deleted = Api::<K>::all(client.clone()).delete(name, &DeleteParams::default()).await;
    ignore_not_found(deleted).with_context(|| format!("cannot delete the {} {name}", K::kind(&())))
}

/// Like [`delete`], but a hub that has never had this webhook needs no permission for it.
pub async fn withdraw<K: Kind>(client: &Client, name: &str) -> Result<()> {
    match delete::<K>(client, name).await {
        Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 403) => Ok(()),
        outcome => outcome,
    }
}
