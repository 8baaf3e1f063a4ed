//! Applies a rendered chart to a cluster, and removes it again.
//!
//! It writes under Helm's field manager. So a later `helm upgrade --install` meets no conflict, and removes the fields
//! that it no longer sets.

use anyhow::{Context, Result, anyhow};
use berth_charts::{Chart, Release};
use berth_crds::{key::ObjectKey, names};
use futures::future::try_join_all;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret, rbac::v1::ClusterRoleBinding};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::Value;

use crate::{
    api::{describe, ignore_not_found, with_timeout},
    store,
};

const FIELD_MANAGER: &str = "helm";

/// Every kind that a chart may hold, with whether it is only in the release's own namespace. Pods go first.
const KINDS: [(&str, &str, bool); 16] = [
    ("apps/v1", "Deployment", true),
    ("batch/v1", "Job", true),
    ("v1", "Secret", true),
    ("v1", "Service", true),
    ("v1", "ServiceAccount", true),
    ("policy/v1", "PodDisruptionBudget", true),
    ("networking.k8s.io/v1", "Ingress", true),
    ("networking.k8s.io/v1", "NetworkPolicy", true),
    ("monitoring.coreos.com/v1", "ServiceMonitor", true),
    ("route.openshift.io/v1", "Route", true),
    ("rbac.authorization.k8s.io/v1", "RoleBinding", false),
    ("rbac.authorization.k8s.io/v1", "Role", false),
    ("rbac.authorization.k8s.io/v1", "ClusterRole", false),
    ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", false),
    ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", false),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", false),
];

/// Where the objects of a kind are, in `namespace` unless that is empty.
pub fn api(client: &Client, api_version: &str, kind: &str, namespace: &str) -> Api<DynamicObject> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    match namespace {
        "" => Api::all_with(client.clone(), &resource),
        _ => Api::namespaced_with(client.clone(), namespace, &resource),
    }
}

/// An object's kind and its key.
pub fn identify(object: &Value) -> (&str, ObjectKey) {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    (text("/kind"), ObjectKey::new(text("/metadata/namespace"), text("/metadata/name")))
}

/// Makes a request with a timeout. Its error names `action`, such as `read the Secret a/b`.
pub async fn request<T>(action: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    with_timeout(request).await.map_err(|error| match error {
        // The body of some other server's answer could hold anything, and these errors reach a status on the hub.
        kube::Error::Api(status) if status.reason == "Failed to parse error data" => {
            anyhow!("cannot {action}: the answer has the status {}, and is not an API server's", status.code)
        }
        kube::Error::Api(_) | kube::Error::SerdeError(_) => anyhow!("cannot {action}: {}", describe(&error)),
        // The client's own words, such as "client error (Connect)", do not say what went wrong.
        other => anyhow!("cannot {action}: {}", names::clip(&anyhow::Error::from(other).root_cause().to_string(), 300)),
    })
}

/// Creates the object unless it exists.
pub async fn create_if_absent(client: &Client, object: &Value) -> Result<()> {
    let (kind, key) = identify(object);
    let objects = api(client, object["apiVersion"].as_str().unwrap_or_default(), kind, &key.namespace);
    let typed = serde_json::from_value(object.clone())?;
    let create = async {
        match objects.get_opt(&key.name).await? {
            Some(_) => Ok(()),
            None => store::created(objects.create(&PostParams::default(), &typed).await),
        }
    };
    request(&format!("create the {kind} {key}"), create).await
}

/// Applies the objects in order. A namespace that exists is left as it is.
pub async fn apply(client: &Client, objects: &[Value]) -> Result<()> {
    let params = PatchParams::apply(FIELD_MANAGER).force();
    for object in objects {
        let (kind, key) = identify(object);
        if kind == "Namespace" {
            create_if_absent(client, object).await?;
        } else {
            let objects = api(client, object["apiVersion"].as_str().unwrap_or_default(), kind, &key.namespace);
            request(&format!("apply the {kind} {key}"), objects.patch(&key.name, &params, &Patch::Apply(object)))
                .await?;
        }
    }
    Ok(())
}

/// Deletes each object of the chart's release that is not among `kept`.
pub async fn prune(client: &Client, chart: Chart, namespace: &str, kept: &[Value]) -> Result<()> {
    let selected = ListParams::default().labels(&Release::selector(chart));
    let lists = KINDS.map(async |(api_version, kind, is_local)| {
        let objects = api(client, api_version, kind, if is_local { namespace } else { "" });
        let list = async {
            match objects.list_metadata(&selected).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => Ok(Vec::new()),
                listed => listed.map(|list| list.items),
            }
        };
        request(&format!("list the kind {kind}"), list).await
    });
    for ((api_version, kind, _), found) in KINDS.into_iter().zip(try_join_all(lists).await?) {
        for key in found.iter().map(|object| ObjectKey::of(&object.metadata)) {
            if !kept.iter().any(|object| identify(object) == (kind, key.clone())) {
                delete(client, api_version, kind, &key).await?;
            }
        }
    }
    Ok(())
}

/// An object that does not exist is no error.
pub async fn delete(client: &Client, api_version: &str, kind: &str, key: &ObjectKey) -> Result<()> {
    let objects = api(client, api_version, kind, &key.namespace);
    let delete = async { ignore_not_found(objects.delete(&key.name, &DeleteParams::background()).await) };
    request(&format!("delete the {kind} {key}"), delete).await
}

/// The namespace in which the chart is installed, if it is. A cluster has room for one release of each.
pub async fn namespace_of(client: &Client, chart: Chart) -> Result<Option<String>> {
    let (bindings, name) = (Api::<ClusterRoleBinding>::all(client.clone()), chart.name());
    let binding = request(&format!("read the ClusterRoleBinding {name}"), bindings.get_opt(name)).await?;
    let namespace = binding.and_then(|binding| binding.subjects?.into_iter().next()?.namespace);
    namespace.as_deref().map(names::dns_label).transpose().with_context(|| format!("the ClusterRoleBinding {name}"))?;
    Ok(namespace)
}

/// The release that Helm's annotation on the object names.
pub fn helm_release(object: &impl ResourceExt) -> Option<&str> {
    let name = object.annotations().get("meta.helm.sh/release-name")?;
    names::label_value(name).ok().map(|()| name.as_str())
}

/// The names of the Secrets in `namespace` in which Helm keeps the object's release. Only Helm makes those.
pub async fn helm_records(client: &Client, namespace: &str, object: &impl ResourceExt) -> Result<Vec<String>> {
    let Some(name) = helm_release(object) else { return Ok(Vec::new()) };
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let selected = ListParams::default().labels(&format!("owner=helm,name={name}"));
    let records = request("list Helm's releases", secrets.list_metadata(&selected)).await?;
    Ok(records.iter().map(ResourceExt::name_any).collect())
}

/// Whether every replica is of the current template and available, as `kubectl rollout status` waits for.
pub fn is_rolled_out(deployment: &Deployment) -> bool {
    let (Some(spec), Some(status)) = (&deployment.spec, &deployment.status) else { return false };
    let counts = [status.replicas, status.updated_replicas, status.available_replicas].map(Option::unwrap_or_default);
    status.observed_generation >= deployment.metadata.generation && counts == [spec.replicas.unwrap_or(1); 3]
}
