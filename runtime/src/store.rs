//! The little that a server keeps in its own namespace.

use std::collections::BTreeMap;

use anyhow::Context;
use k8s_openapi::{
    ByteString,
    api::core::v1::{Namespace, Secret},
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};

pub fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }
}

/// Treats "it already exists" as success.
pub fn created<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        other => other.map(drop),
    }
}

/// Creates the namespace unless it exists. If it does, no permission to create one is needed.
pub async fn ensure_namespace(client: &Client, metadata: ObjectMeta) -> anyhow::Result<()> {
    let (namespaces, name) = (Api::<Namespace>::all(client.clone()), metadata.name.clone().unwrap_or_default());
    let ensure = async {
        if namespaces.get_opt(&name).await?.is_some() {
            return Ok(());
        }
        created(namespaces.create(&PostParams::default(), &Namespace { metadata, ..Namespace::default() }).await)
    };
    ensure.await.with_context(|| format!("cannot create the namespace {name}"))
}

pub fn secret<'a>(name: &str, kind: &str, entries: impl IntoIterator<Item = (&'a str, String)>) -> Secret {
    let data: BTreeMap<_, _> = entries.into_iter().map(|(key, text)| (key.into(), ByteString(text.into()))).collect();
    Secret { metadata: named(name), type_: Some(kind.into()), data: Some(data), ..Secret::default() }
}

pub fn text<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}
