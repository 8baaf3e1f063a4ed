//! Asks the API server what would become of a pod's replacement, by creating it with `dryRun=All`.

use berth_crds::berth::Move;
use berth_crds::kind::Kind;
use berth_crds::names::clip;
use berth_rules::{Denial, QuotaExceeded, Resources, replacement_manifest};
use berth_runtime::api::{describe, with_timeout};
use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use kube::api::{DynamicObject, ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::reads::{get_pod, resource, untyped_pods};

const CLUSTER_QUOTAS: Kind =
    Kind::new("quota.openshift.io", "v1", "AppliedClusterResourceQuota", "appliedclusterresourcequotas");

pub enum DryRun {
    /// The replacement as admission leaves it.
    Admitted(Box<Pod>),
    /// Only a quota refuses it, and every quota has room once the running pod is gone.
    QuotaFull {
        /// What it is expected to request.
        requests: Resources,
        /// The names of the ClusterResourceQuotas that cover it.
        cluster_quotas: Vec<String>,
    },
    /// The pod to be moved no longer exists.
    PodGone,
}

/// `owner` is the pod's owner, as the API server holds it.
pub async fn replacement(client: &Client, record: &Move, owner: &Value) -> Result<DryRun, Denial> {
    let running = get_pod(client, &record.namespace, &record.pod).await;
    let running = running.map_err(|error| denial("list pods", &error))?;
    let Some(running) = running.filter(|pod| pod["metadata"]["uid"] == *record.pod_uid) else {
        return Ok(DryRun::PodGone);
    };
    let manifest = replacement_manifest(record, owner, &running);
    let params = PostParams { dry_run: true, field_manager: None };
    let refusal = match with_timeout(untyped_pods(client, &record.namespace).create(&params, &read(&manifest)?)).await {
        Ok(admitted) => return Ok(DryRun::Admitted(read(&json!(admitted))?)),
        Err(kube::Error::Api(status)) if is_about_the_pod(&status) => status,
        Err(error) => return Err(denial("create pods", &error)),
    };
    let Some(exceeded) = QuotaExceeded::parse(&refusal.message) else {
        return Err(Denial::AdmissionRefused(stable_message(&refusal.message, &record.owner.name)));
    };
    let own = Api::<ResourceQuota>::namespaced(client.clone(), &record.namespace);
    let own =
        with_timeout(own.list(&ListParams::default())).await.map_err(|error| denial("list resourcequotas", &error))?;
    let shared = cluster_quotas(client, &record.namespace).await?;
    let cluster_quotas = shared.iter().map(ResourceExt::name_any).collect();
    let requests =
        exceeded.check(&[own.items, shared].concat(), &read(&running["spec"])?, &read(&manifest["spec"])?)?;
    Ok(DryRun::QuotaFull { requests, cluster_quotas })
}

/// OpenShift's ClusterResourceQuotas that cover the namespace, in the form of ResourceQuotas.
async fn cluster_quotas(client: &Client, namespace: &str) -> Result<Vec<ResourceQuota>, Denial> {
    let shared = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource(&CLUSTER_QUOTAS));
    let shared = match with_timeout(shared.list(&ListParams::default())).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Vec::new(),
        listed => listed.map_err(|error| denial("list appliedclusterresourcequotas", &error))?.items,
    };
    let as_resource_quota = |DynamicObject { metadata, data, .. }| {
        read(&json!({"metadata": metadata, "spec": data["spec"]["quota"], "status": data["status"]["total"]}))
    };
    shared.into_iter().map(as_resource_quota).collect()
}

fn read<'a, T: Deserialize<'a>>(object: &'a Value) -> Result<T, Denial> {
    T::deserialize(object)
        .map_err(|error| Denial::Failed(format!("cannot read the pod, its replacement or a quota: {error}")))
}

/// Whether the answer is about the pod, and not about the agent or the API server's load.
fn is_about_the_pod(status: &kube::core::Status) -> bool {
    !matches!(status.code, 401 | 429 | 503 | 504) && !lacks_permission(status)
}

fn lacks_permission(status: &kube::core::Status) -> bool {
    status.code == 403 && status.message.contains(" is forbidden: User ")
}

/// `rule` is the RBAC rule that the failed request needs.
fn denial(rule: &'static str, error: &kube::Error) -> Denial {
    match error {
        kube::Error::Api(status) if lacks_permission(status) => Denial::NoPermission(rule),
        _ => Denial::Failed(format!("cannot {rule} for the dry run of the replacement: {}", describe(error))),
    }
}

/// The message without the random end of the generated name, which would change the report at every try.
fn stable_message(message: &str, owner: &str) -> String {
    let name_prefix = &owner[..owner.floor_char_boundary(50)];
    match message.split('"').nth(1) {
        Some(name) if name.starts_with(name_prefix) => clip(&message.replacen(name, &format!("{owner}-*"), 1), 400),
        _ => clip(message, 400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_reads_the_same_at_every_try() {
        let cases = [
            (
                r#"pods "web-1-x7k2p" is forbidden: violates PodSecurity"#,
                r#"pods "web-1-*" is forbidden: violates PodSecurity"#,
            ),
            (r#"admission webhook "a.example.com" denied it"#, r#"admission webhook "a.example.com" denied it"#),
        ];
        for (message, expected) in cases {
            assert_eq!(stable_message(message, "web-1"), expected);
        }
    }
}
