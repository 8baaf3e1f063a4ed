//! The little that a server keeps in its own namespace.

use std::collections::BTreeMap;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::core::v1::{Namespace, Secret},
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};

use crate::pki::Authority;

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

/// Creates the namespace unless it exists. If it does, no right to create one is needed.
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

/// Loads the authority in the Secret `name`, or makes one. Replicas that race all get the same.
pub async fn authority(client: &Client, namespace: &str, name: &str) -> anyhow::Result<Authority> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let load = async {
        if secrets.get_opt(name).await?.is_none() {
            let new = Authority::generate(name, Timestamp::now())?;
            let entries = [("tls.crt", new.certificate_pem().into()), ("tls.key", new.key_pem())];
            created(secrets.create(&PostParams::default(), &secret(name, "kubernetes.io/tls", entries)).await)?;
        }
        let stored = secrets.get(name).await?;
        let [certificate, key] = ["tls.crt", "tls.key"].map(|key| text(&stored, key).unwrap_or_default());
        Authority::from_pem(certificate, key).context("restore it from a backup, or delete it to get a new CA")
    };
    load.await.with_context(|| format!("cannot load the CA in the Secret {namespace}/{name}"))
}
