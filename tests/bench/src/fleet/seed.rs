//! Makes the fleet. Joining is limited to 20 clusters a second, so most are written as if they had joined.

use std::time::Duration;

use anyhow::{Context, Result};
use berth_crds::{manifest, ocm::ManagedCluster};
use berth_runtime::{ca, pki, store};
use berth_sandbox::{ControlPlane, STEP_TIMEOUT, wait_for};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Resource, ResourceExt, api::PostParams};
use serde_json::{Value, json};

use super::agent::{self, Agent};
use crate::member;

const HUB_NAMESPACE: &str = "berth-system";
pub const POLICY_NAMESPACE: &str = "berth-policies";
pub const POLICIES: [&str; 3] = ["console", "ingress", "monitoring"];

/// The CA's fingerprint, and an agent for each cluster. The Placement selects them all.
pub async fn fleet(plane: &ControlPlane, clusters: usize) -> Result<(String, Vec<Agent>)> {
    let client = plane.client();
    store::ensure_namespace(&client, store::named(HUB_NAMESPACE)).await?;
    let ca = ca::keep(&client, HUB_NAMESPACE, "berth-ca", Duration::from_hours(3 * 365 * 24)).await?;
    let ca = ca.borrow().clone();
    let crd = manifest::hub().into_iter().find(|crd| crd.spec.names.kind == "ManagedCluster").context("no CRD")?;
    // Without its status subresource, a cluster takes one write and not two.
    let mut plain = crd.clone();
    plain.spec.versions.iter_mut().for_each(|version| version.subresources = None);
    plane.apply_object(&json!(plain)).await?;
    let (api, secrets) = (Api::<ManagedCluster>::all(client.clone()), Api::<Secret>::namespaced(client, HUB_NAMESPACE));
    wait_for("the CRD", STEP_TIMEOUT, async || Ok(api.list_metadata(&<_>::default()).await?)).await?;
    let join = async |number| {
        let cluster = serde_json::from_value(cluster(number))?;
        let cluster = api.create(&PostParams::default(), &cluster).await?;
        let (name, uid, key) = (cluster.name_any(), cluster.uid().context("no UID")?, pki::generate_key()?);
        let entries = [("clusterUID", uid.clone()), ("keyFingerprint", pki::key_fingerprint(&key))];
        let mut pin = store::secret(&format!("berth-agent-key-{name}"), "berth.dev/agent-key", entries);
        pin.metadata.owner_references = cluster.owner_ref(&()).map(|owner| vec![owner]);
        secrets.create(&PostParams::default(), &pin).await?;
        let certificate = ca.issue_agent(&key, (&name, &uid), Timestamp::now(), Duration::from_hours(24))?;
        anyhow::Ok(Agent { number, key, certificate: Some(certificate), policies: Vec::new() })
    };
    let agents = stream::iter(0..clusters).map(join).buffer_unordered(32).try_collect().await?;
    plane.apply_object(&json!(crd)).await?;
    Ok((ca.fingerprint(), agents))
}

/// Makes a token for a further cluster, and joins with it. The Placement does not select that cluster.
pub async fn join_with_token(plane: &ControlPlane, number: usize) -> Result<Agent> {
    let (token, key) = (member::join_token(plane, &agent::name(number)).await?.parse()?, pki::generate_key()?);
    agent::join(number, &token, &key).await?;
    Ok(Agent { number, key, certificate: None, policies: Vec::new() })
}

fn cluster(number: usize) -> Value {
    let conditions = [
        ("HubAcceptedManagedCluster", "HubClusterAdminAccepted", "The hub accepts this cluster"),
        ("ManagedClusterJoined", "ManagedClusterJoined", "The agent has joined"),
        (super::AVAILABLE, "ManagedClusterAvailable", "The agent is connected"),
    ];
    let now = format!("{:.0}", Timestamp::now());
    let conditions = conditions.map(|(kind, reason, message)| {
        json!({"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now})
    });
    let inventory = agent::inventory(number);
    let claims = Vec::from_iter(inventory.claims.iter().map(|claim| json!({"name": claim.name, "value": claim.value})));
    json!({
        "apiVersion": ManagedCluster::api_version(&()),
        "kind": "ManagedCluster",
        "metadata": {"name": agent::name(number), "labels": {
            "cluster.open-cluster-management.io/clusterset": "default",
            "env": "production",
            "region": format!("region-{}", number % 20),
            "vendor": "OpenShift",
        }},
        "spec": {"hubAcceptsClient": true},
        "status": {
            "conditions": conditions,
            "capacity": inventory.capacity,
            "allocatable": inventory.allocatable,
            "version": {"kubernetes": inventory.kubernetes_version},
            "clusterClaims": claims,
        },
    })
}

/// One Placement, with its binding and its policies.
pub fn policies() -> Vec<Value> {
    let object = |version: &str, kind: &str, name: &str, spec: Value| {
        let metadata = json!({"namespace": POLICY_NAMESPACE, "name": name});
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
    };
    let ocm = |version| format!("{}/{version}", berth_crds::ocm::GROUP);
    let predicate = json!({"requiredClusterSelector": {"labelSelector": {"matchLabels": {"env": "production"}}}});
    let mut objects = vec![
        object(&ocm("v1beta2"), "ManagedClusterSetBinding", "default", json!({"clusterSet": "default"})),
        object(&ocm("v1beta1"), "Placement", "production", json!({"predicates": [predicate]})),
    ];
    objects.extend(POLICIES.map(|name| {
        let spec = json!({
            "placementRef": {"name": "production"},
            "mode": "Enforce",
            "targets": [{"namespaces": {"names": [name]}}],
            "nodeSelector": {"node-role.kubernetes.io/infra": ""},
            "tolerations": [{"key": "node-role.kubernetes.io/infra", "operator": "Exists"}],
        });
        object("berth.dev/v1alpha1", "NodePlacement", name, spec)
    }));
    objects
}
