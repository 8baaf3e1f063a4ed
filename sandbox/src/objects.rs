//! Reads and writes any object of one cluster as JSON.
//!
//! A kind is `Pod`, or `group/version/Kind` to choose a version. A name is `name`, or `namespace/name`.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::discovery::Scope;
use kube::{Api, Client, Config, Discovery};
use serde_json::{Value, json};

use crate::{STEP_TIMEOUT, wait_for};

#[derive(Clone)]
pub struct Objects {
    client: Client,
    kinds: Arc<Mutex<HashMap<String, (ApiResource, Scope)>>>,
}

impl Objects {
    pub async fn connect(kubeconfig: &Path) -> Result<Self> {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let file = Kubeconfig::read_from(kubeconfig)?;
        let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        // A refused eviction is a 429 too, and callers want to see it.
        config.default_retry = false;
        Ok(Self { client: config.try_into()?, kinds: Arc::default() })
    }

    /// For typed access and watches.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Applies each document in order, and returns the stored objects.
    pub async fn apply(&self, yaml: &str) -> Result<Vec<Value>> {
        let mut stored = Vec::new();
        for object in documents(yaml)? {
            stored.push(self.apply_object(&object).await?);
        }
        Ok(stored)
    }

    /// Applies on the server side, so a field left out of a later call is removed. Unknown fields are refused.
    ///
    /// It returns when what depends on the object can follow: a CRD is served, a namespace takes pods.
    pub async fn apply_object(&self, object: &Value) -> Result<Value> {
        let (kind, name) = identify(object)?;
        let (api, short) = self.named(&kind, &name).await?;
        let params = PatchParams::apply("berth-sandbox").force().validation_strict();
        let attempt = async || match api.patch(short, &params, &Patch::Apply(object)).await {
            Err(kube::Error::Api(status)) if status.message.contains("serviceaccount \"default\" not found") => {
                Err(status.into())
            }
            outcome => Ok(outcome),
        };
        let stored = wait_for("the default service account", STEP_TIMEOUT, attempt).await?;
        let stored = json(stored.with_context(|| format!("cannot apply {kind} {name}"))?)?;
        if object["kind"] == "CustomResourceDefinition" {
            let spec = &object["spec"];
            let stored = spec["versions"].as_array().into_iter().flatten().find(|version| version["storage"] == true);
            let parts = [&spec["group"], &stored.unwrap_or(spec)["name"], &spec["names"]["kind"]];
            let kind = parts.map(|part| part.as_str().unwrap_or_default()).join("/");
            wait_for("a new CRD to be served", STEP_TIMEOUT, async || self.list(&kind, "").await).await?;
        }
        Ok(stored)
    }

    /// Applies objects in order, with their status, and with the real UID of each owner that came before.
    pub async fn load(&self, objects: Vec<Value>) -> Result<()> {
        let mut uids = HashMap::new();
        for mut object in objects {
            let (kind, name) = identify(&object)?;
            let namespace = object["metadata"]["namespace"].clone();
            let owners = object.pointer_mut("/metadata/ownerReferences").and_then(Value::as_array_mut);
            for owner in owners.into_iter().flatten() {
                let known = |namespace| uids.get(&json!([owner["kind"], namespace, owner["name"]]));
                if let Some(uid) = known(&namespace).or_else(|| known(&Value::Null)).cloned() {
                    owner["uid"] = uid;
                }
            }
            let status = object.as_object_mut().and_then(|fields| fields.remove("status"));
            let stored = self.apply_object(&object).await?;
            uids.insert(
                json!([object["kind"], namespace, object["metadata"]["name"]]),
                stored["metadata"]["uid"].clone(),
            );
            if let Some(status) = status {
                self.patch_status(&kind, &name, status).await.with_context(|| format!("status of {kind} {name}"))?;
            }
        }
        Ok(())
    }

    /// Creates an object, which may have a `generateName`.
    pub async fn create(&self, object: &Value) -> Result<Value> {
        let (kind, name) = identify(object)?;
        let (api, _) = self.named(&kind, &name).await?;
        json(api.create(&PostParams::default(), &serde_json::from_value(object.clone())?).await?)
    }

    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.find(kind, name).await?.with_context(|| format!("there is no {kind} {name}"))
    }

    pub async fn find(&self, kind: &str, name: &str) -> Result<Option<Value>> {
        let (api, name) = self.named(kind, name).await?;
        api.get_opt(name).await?.map(json).transpose()
    }

    /// Lists one namespace, or the whole cluster if `namespace` is empty.
    pub async fn list(&self, kind: &str, namespace: &str) -> Result<Vec<Value>> {
        self.select(kind, namespace, "").await
    }

    /// Lists the objects that match a label selector.
    pub async fn select(&self, kind: &str, namespace: &str, labels: &str) -> Result<Vec<Value>> {
        let (resource, _) = self.resolve(kind).await?;
        let list = self.api(&resource, namespace).list(&ListParams::default().labels(labels)).await?;
        list.into_iter().map(json).collect()
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<Value> {
        let (api, name) = self.named(kind, name).await?;
        json(api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?)
    }

    /// Merges `status` into the object's status.
    pub async fn patch_status(&self, kind: &str, name: &str, status: Value) -> Result<Value> {
        let (api, name) = self.named(kind, name).await?;
        let patch = Patch::Merge(serde_json::json!({"status": status}));
        json(api.patch_status(name, &PatchParams::default(), &patch).await?)
    }

    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        let (api, name) = self.named(kind, name).await?;
        api.delete(name, &DeleteParams::background()).await?;
        Ok(())
    }

    async fn named<'a>(&self, kind: &str, name: &'a str) -> Result<(Api<DynamicObject>, &'a str)> {
        let (resource, scope) = self.resolve(kind).await?;
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        Ok((self.api(&resource, if scope == Scope::Namespaced { namespace } else { "" }), name))
    }

    fn api(&self, resource: &ApiResource, namespace: &str) -> Api<DynamicObject> {
        match namespace {
            "" => Api::all_with(self.client(), resource),
            _ => Api::namespaced_with(self.client(), namespace, resource),
        }
    }

    /// Discovery lags behind a new CRD, so an unknown kind gets a moment to appear.
    async fn resolve(&self, kind: &str) -> Result<(ApiResource, Scope)> {
        let kinds = || self.kinds.lock().unwrap_or_else(PoisonError::into_inner);
        let look = async || {
            if !kinds().contains_key(kind) {
                let found = discover(self.client()).await?;
                *kinds() = found;
            }
            kinds().get(kind).cloned().context("the cluster does not serve it")
        };
        wait_for(&format!("the kind {kind}"), Duration::from_secs(20), look).await
    }
}

async fn discover(client: Client) -> Result<HashMap<String, (ApiResource, Scope)>> {
    let mut kinds = HashMap::new();
    for group in Discovery::new(client).run_aggregated().await?.groups_alphabetical() {
        // The first to claim a bare kind keeps it: the core group, and a group's preferred version.
        for version in [group.preferred_version_or_latest()].into_iter().chain(group.versions()) {
            for (resource, capabilities) in group.versioned_resources(version) {
                for key in [format!("{}/{}", resource.api_version, resource.kind), resource.kind.clone()] {
                    kinds.entry(key).or_insert_with(|| (resource.clone(), capabilities.scope.clone()));
                }
            }
        }
    }
    Ok(kinds)
}

/// The object's versioned kind and its name, as [`Objects`] takes them.
pub fn identify(object: &Value) -> Result<(String, String)> {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (version, kind, name) = (text("/apiVersion"), text("/kind"), text("/metadata/name"));
    ensure!(!version.is_empty() && !kind.is_empty(), "an object needs an apiVersion and a kind: {object}");
    let name = match text("/metadata/namespace") {
        "" => name.to_owned(),
        namespace => format!("{namespace}/{name}"),
    };
    Ok((format!("{version}/{kind}"), name))
}

fn json(object: DynamicObject) -> Result<Value> {
    Ok(serde_json::to_value(object)?)
}

/// The documents of a YAML stream, without the empty ones.
pub fn documents(yaml: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(yaml)?)
}

/// The object's status condition of this type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}
