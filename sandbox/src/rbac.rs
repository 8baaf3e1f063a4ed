//! Gives a hub or an agent the permissions that its chart would give it for the same flags, and no others.

use anyhow::{Result, ensure};
use berth_charts::Permissions;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::Api;
use kube::api::PostParams;
use serde_json::json;

use crate::{Objects, STEP_TIMEOUT, wait_for};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Creates the account, replaces its permissions, and returns when the API server honours them.
pub async fn grant(permissions: &Permissions, cluster: &Objects) -> Result<()> {
    let Permissions { namespace, account, roles, dry_run_only } = permissions;
    for name in roles.iter().filter_map(|role| role.namespace.as_ref()) {
        if cluster.find("Namespace", name).await?.is_none() {
            cluster.apply_object(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await?;
        }
    }
    let own = json!({"name": account, "namespace": namespace});
    cluster.apply_object(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": own})).await?;
    if let Some(policy) = dry_run_only {
        cluster.apply(policy).await?;
    }

    let (version, shared) = (format!("{RBAC}/v1"), format!("{account}:{namespace}"));
    for (index, role) in roles.iter().enumerate() {
        let is_own = roles.iter().position(|other| other.namespace.as_ref() == Some(namespace)) == Some(index);
        let (kind, metadata) = match &role.namespace {
            None => ("ClusterRole", json!({"name": shared})),
            Some(_) if is_own => ("Role", own.clone()),
            Some(other) => ("Role", json!({"name": shared, "namespace": other})),
        };
        let object = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": role.rules});
        cluster.apply_object(&object).await?;
        let binding = json!({
            "apiVersion": version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
        });
        cluster.apply_object(&binding).await?;
        // The API server reads roles from a cache.
        let Some(last) = role.requests().pop() else { continue };
        let review = json!({"metadata": {}, "spec": {"user": permissions.user(), "resourceAttributes": last}});
        let (review, reviews) = (serde_json::from_value(review)?, Api::<SubjectAccessReview>::all(cluster.client()));
        wait_for("new permissions to take effect", STEP_TIMEOUT, async || {
            let answer = reviews.create(&PostParams::default(), &review).await?;
            ensure!(answer.status.is_some_and(|status| status.allowed), "{last:?} is not allowed");
            Ok(())
        })
        .await?;
    }
    Ok(())
}
