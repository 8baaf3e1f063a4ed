//! Reads single objects from the API server, for decisions that must not rest on a cache.

use berth_crds::berth::Owner;
use berth_crds::kind::Kind;
use berth_rules::recreating_kind;
use berth_runtime::api::with_timeout;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde_json::{Value, json};

pub fn resource(kind: &Kind) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(kind.group, kind.version, kind.kind), kind.plural)
}

/// Untyped, so that fields which this version does not know are kept.
pub fn untyped_pods(client: &Client, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &ApiResource::erase::<Pod>(&()))
}

/// Reads one pod with the permission to list, which every agent has.
pub async fn get_pod(client: &Client, namespace: &str, name: &str) -> kube::Result<Option<Value>> {
    let params = ListParams::default().fields(&format!("metadata.name={name}"));
    let mut listed = with_timeout(untyped_pods(client, namespace).list(&params)).await?;
    Ok(listed.items.pop().map(|pod| json!(pod)))
}

/// What the API server holds under the owner's name, if its kind recreates pods.
pub async fn get_owner(client: &Client, namespace: &str, owner: &Owner) -> kube::Result<Option<Value>> {
    let Some(kind) = recreating_kind(owner) else { return Ok(None) };
    let owners = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource(kind));
    Ok(with_timeout(owners.get_opt(&owner.name)).await?.map(|object| json!(object)))
}
