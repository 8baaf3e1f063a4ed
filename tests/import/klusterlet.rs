//! The source Klusterlet. The test plays the klusterlet, by applying the ManifestWork's manifests.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{AVAILABLE, POLICY, import, wait_sources};
use crate::{
    gateway::Agent,
    harness::{policy::place_all, *},
};

const WORK: &str = "west/berth-agent";
const CLUSTER: &str = "
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata: {name: west}
spec: {hubAcceptsClient: true}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: hosts, namespace: berth-policies}
spec: {tolerations: [{operator: Exists}]}
";
const LEASE: &str = "
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: managed-cluster-lease, namespace: west}
spec: {holderIdentity: managed-cluster-lease, renewTime: '2020-01-01T00:00:00.000000Z'}
";

fn manifests(work: &Value) -> Vec<Value> {
    work["spec"]["workload"]["manifests"].as_array().cloned().unwrap_or_default()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_manifest_work_joins_its_cluster_once_and_then_holds_no_token() -> Result<()> {
    let mut fleet = Fleet::hub_only(&[]).await;
    fleet.add_guest("west", Role::Bare).await?;
    place_all(&fleet.hub).await?;
    fleet.hub.apply(CLUSTER).await?;
    import(&fleet.hub, "guests", json!({"source": "Klusterlet", "agent": {"maxMode": "Evict"}})).await?;
    wait_sources(&fleet.hub, POLICY, &["west Failed NotEnabled"]).await;
    fleet.hub.server.set_flags(&["--import-klusterlets", "--agent-image=r.example/berth-agent:1"]);
    fleet.hub.server.restart().await?;
    let (hub, west) = (&fleet.hub, &fleet.guests[0]);
    wait_sources(hub, POLICY, &["west Waiting NoKlusterlet"]).await;
    // The klusterlet has long been silent, so the cluster's health is Berth's to write.
    hub.apply(LEASE).await?;
    let status = wait_sources(hub, POLICY, &["west Failed InstallFailed"]).await;
    assert!(status["sources"][0]["message"].to_string().contains("has no ManifestWorks"), "{status}");

    let crd = match shared_file("upstream/ocm-work/manifestworks.yaml") {
        Some(file) => documents(&std::fs::read_to_string(file)?)?.remove(0),
        None => berth_sandbox::stand_in("work.open-cluster-management.io", "v1", "ManifestWork"),
    };
    hub.apply_object(&crd).await?;
    wait_sources(hub, POLICY, &["west Waiting AgentNotJoined"]).await;
    let work = eventually("the ManifestWork", async || hub.get("ManifestWork", WORK).await).await;
    // The API server would have dropped a field that the CRD does not know.
    assert_eq!(work["spec"]["manifestConfigs"][0]["feedbackRules"][0]["jsonPaths"][0]["name"], "image");
    let orphans =
        work["spec"]["deleteOption"]["selectivelyOrphans"]["orphaningRules"].as_array().context("no rules")?;
    assert!(
        orphans.len() == manifests(&work).len() - 1 && orphans.iter().all(|rule| rule["resource"] != "secrets"),
        "{orphans:?}"
    );
    let secret = manifests(&work).into_iter().find(|object| object["kind"] == "Secret").context("no token")?;
    let token = berth_runtime::store::text(&serde_json::from_value(secret)?, "token").context("no token")?.to_owned();
    let other = Agent::with(token.parse()?);
    assert!(other.join("other").await.unwrap_err().message().contains("is for the cluster west"));

    west.load(manifests(&work)).await?;
    wait_condition(hub, "ManagedCluster", "west", AVAILABLE, "True").await;
    wait_sources(hub, POLICY, &["west Imported ModeLimited"]).await;
    assert!(other.join("").await.unwrap_err().message().contains("used up"));
    let spent = eventually("the token to leave", async || {
        let work = hub.get("ManifestWork", WORK).await?;
        ensure!(manifests(&work).iter().all(|object| object["kind"] != "Secret"));
        Ok(work)
    })
    .await;
    let deployment = |work: &Value| manifests(work).into_iter().find(|object| object["kind"] == "Deployment");
    assert_eq!(deployment(&spent), deployment(&work), "the agent would restart");
    assert_eq!(json!(deployment(&work))["metadata"]["annotations"]["berth.dev/imported-by"], "klusterlet");
    assert!(json!(deployment(&work)).to_string().contains("--max-mode=Enforce"));
    assert!(west.list("Assignment", "").await?.iter().all(|assignment| assignment["spec"].get("policies").is_none()));

    import(hub, "guests", json!({"source": "Klusterlet", "agent": {"image": "r.example/berth-agent:2"}})).await?;
    wait_sources(hub, POLICY, &["west Waiting Upgrading"]).await;
    let integer = |name| json!({"name": name, "fieldValue": {"type": "Integer", "integer": 2}});
    let mut values =
        ["generation", "observedGeneration", "replicas", "updatedReplicas", "availableReplicas"].map(integer).to_vec();
    values.push(json!({"name": "image", "fieldValue": {"type": "String", "string": "r.example/berth-agent:2"}}));
    let manifest = json!({"resourceMeta": {"ordinal": 0}, "conditions": [], "statusFeedback": {"values": values}});
    hub.patch_status("ManifestWork", WORK, json!({"resourceStatus": {"manifests": [manifest]}})).await?;
    wait_sources(hub, POLICY, &["west Imported"]).await;
    Ok(())
}
