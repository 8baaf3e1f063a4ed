//! Who may accept a cluster, join a set and bind one, and what a hub that is down still lets through.

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_crds::ocm::{CLUSTER_SET_LABEL, GROUP};
use serde_json::{Value, json};

use crate::harness::*;

const CLUSTER: &str = "ManagedCluster";

/// Gives the ServiceAccount `tenant` one more rule.
async fn grant(hub: &Objects, role: &str, rule: Value) -> Result<()> {
    let rbac = "apiVersion: rbac.authorization.k8s.io/v1";
    let manifests = format!(
        "{{{rbac}, kind: ClusterRole, metadata: {{name: {role}}}, rules: [{rule}]}}\n---\n\
         {{{rbac}, kind: ClusterRoleBinding, metadata: {{name: {role}}}, roleRef: {{kind: ClusterRole, name: {role}}},\
           subjects: [{{kind: Group, name: 'system:serviceaccounts:default'}}]}}"
    );
    hub.apply(&manifests).await.map(drop)
}

fn permission(verb: &str, group: &str, resource: &str, name: &str) -> Value {
    json!({"verbs": [verb], "apiGroups": [group], "resources": [resource], "resourceNames": [name]})
}

async fn refused(code: u16, words: &str, write: impl AsyncFn() -> Result<Value>) {
    eventually(&format!("a refusal with {words:?}"), async || {
        let error = write().await.expect_err(words);
        let is_expected =
            matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == code && status.message.contains(words));
        ensure!(is_expected, "{error:#}");
        Ok(())
    })
    .await;
}

fn cluster(name: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": CLUSTER, "metadata": {"name": name}, "spec": spec})
}

fn binding(name: &str, set: &str) -> Value {
    let (metadata, spec) = (json!({"name": name}), json!({"clusterSet": set}));
    json!({"apiVersion": format!("{GROUP}/v1beta2"), "kind": "ManagedClusterSetBinding", "metadata": metadata, "spec": spec})
}

/// A hub whose admission webhooks the API server already calls.
async fn admitting_hub() -> Fleet {
    let fleet = Fleet::hub_only(&["--controllers=registration"]).await;
    eventually("the API server to load the rules", async || {
        let file = fleet.hub.dir().join("probe.json");
        std::fs::write(&file, cluster("a.b", json!({})).to_string())?;
        let output = kubectl(&fleet.hub, &["create", "--dry-run=server", "-f", &file.to_string_lossy()]).await;
        ensure!(output.stderr.contains("a cluster is named like its namespace"), "{output:?}");
        Ok(())
    })
    .await;
    fleet
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hub_that_is_down_lets_status_through_and_no_other_edit() -> Result<()> {
    let mut fleet = admitting_hub().await;
    fleet.hub.create(&cluster("east", json!({"hubAcceptsClient": true}))).await?;
    fleet.hub.server.kill();
    let relabel = json!({"metadata": {"labels": {"tier": "gold"}}});
    refused(500, "failed calling webhook", async || fleet.hub.patch(CLUSTER, "east", relabel.clone()).await).await;
    fleet.hub.patch_status(CLUSTER, "east", json!({"version": {"kubernetes": "v1"}})).await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hub_without_the_registration_controller_removes_its_webhooks() -> Result<()> {
    let mut fleet = admitting_hub().await;
    fleet.hub.server.set_flags(&["--controllers=placement"]);
    fleet.hub.server.restart().await?;
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        assert_eq!(fleet.hub.list(kind, "").await?, [Value::Null; 0]);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_needs_the_permission_for_it() -> Result<()> {
    let fleet = admitting_hub().await;
    let hub = &fleet.hub;
    hub.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: tenant}}").await?;
    let resources = ["managedclusters", "managedclustersetbindings"];
    grant(hub, "writer", json!({"verbs": ["create", "patch"], "apiGroups": [GROUP], "resources": resources})).await?;
    let tenant = Objects::connect(&hub.kubeconfig_for("default", "tenant").await?).await?;
    let join = async |set| {
        grant(hub, &format!("join-{set}"), permission("create", GROUP, "managedclustersets/join", set)).await
    };

    let create = async || tenant.create(&cluster("east", json!({}))).await;
    refused(403, r#"may not move clusters into or out of the set "default""#, create).await;
    join("default").await?;
    assert_eq!(eventually("a creation", create).await["metadata"]["labels"][CLUSTER_SET_LABEL], "default");

    let to = async |set| tenant.patch(CLUSTER, "east", json!({"metadata": {"labels": {CLUSTER_SET_LABEL: set}}})).await;
    refused(403, r#"the set "blue""#, async || to("blue").await).await;
    join("blue").await?;
    eventually("a move", async || to("blue").await).await;
    hub.patch(CLUSTER, "east", json!({"metadata": {"labels": {CLUSTER_SET_LABEL: "red"}}})).await?;
    refused(403, r#"the set "red""#, async || to("blue").await).await;

    let accept = async || tenant.patch(CLUSTER, "east", json!({"spec": {"hubAcceptsClient": true}})).await;
    refused(403, "`update` on managedclusters/accept", accept).await;
    grant(hub, "accept", permission("update", "register.open-cluster-management.io", "managedclusters/accept", "east"))
        .await?;
    eventually("an acceptance", accept).await;

    let bind = async |name, set| tenant.create(&binding(name, set)).await;
    refused(403, r#"may not bind the set "blue""#, async || bind("blue", "blue").await).await;
    grant(hub, "bind", permission("create", GROUP, "managedclustersets/bind", "blue")).await?;
    eventually("a binding", async || bind("blue", "blue").await).await;
    refused(403, r#"may not bind the set "global""#, async || bind("global", "global").await).await;
    refused(400, "named after its set", async || bind("global", "blue").await).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_hub_dates_taints_and_refuses_invalid_values() -> Result<()> {
    let fleet = admitting_hub().await;
    let hub = &fleet.hub;
    hub.create(&cluster("east", json!({}))).await?;
    hub.patch(CLUSTER, "east", json!({"spec": {"hubAcceptsClient": true}})).await?;
    // The hub's own write passes, and is dated like any other.
    let health = eventually("the health taint", async || {
        let taint = hub.get(CLUSTER, "east").await?["spec"]["taints"][0].take();
        ensure!(taint["timeAdded"].is_string(), "{taint}");
        Ok(taint)
    })
    .await;
    let edit = async |spec: Value| hub.patch(CLUSTER, "east", json!({"spec": spec})).await;
    let taint = async |time: Option<&str>| {
        edit(json!({"taints": [health, {"key": "gpu", "effect": "NoSelect", "timeAdded": time}]})).await
    };
    refused(400, "the hub sets timeAdded", async || taint(Some("2020-01-01T00:00:00Z")).await).await;
    let taints = taint(None).await?["spec"]["taints"].take();
    assert!(taints[0] == health && taints[1]["timeAdded"].is_string(), "{taints}");
    let added: jiff::Timestamp = serde_json::from_value(taints[1]["timeAdded"].clone())?;
    eventually_eq("a later second", true, async || Ok(jiff::Timestamp::now() > added + Duration::from_secs(2))).await;
    assert_eq!(taint(None).await?["spec"]["taints"], taints);

    let at = async |url| edit(json!({"managedClusterClientConfigs": [{"url": url}]})).await;
    refused(400, "not an https URL", async || at("http://east.example").await).await;
    at("https://east.example:6443").await?;

    // With no controller manager, a namespace terminates for ever.
    hub.apply("{apiVersion: v1, kind: Namespace, metadata: {name: west}}").await?;
    hub.delete("Namespace", "west").await?;
    let west = cluster("west", json!({"hubAcceptsClient": true}));
    refused(403, "the namespace west is terminating", async || hub.create(&west).await).await;
    Ok(())
}
