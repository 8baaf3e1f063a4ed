//! The fourth scenario: a hosted cluster whose control plane becomes ready joins the hub by itself.

use std::path::Path;

use anyhow::{Result, ensure};
use berth_crds::{berth::HOSTED_BY, ocm::AVAILABLE};
use berth_sandbox::{condition, wait_for};
use serde_json::json;

use super::context::{Demo, WAIT_TIMEOUT};
use super::screen::text;

const POLICY: &str = include_str!("../../../examples/hosted-control-plane/import.yaml");
/// The third scenario has made it.
const SOURCE: &str = "clusters/demo";

/// `kubeconfig` is that of a cluster without an agent, which plays the hosted one.
pub async fn play(demo: &Demo, kubeconfig: &Path) -> Result<()> {
    let (screen, (host_name, host)) = (&demo.screen, &demo.clusters[0]);
    let name = format!("{host_name}-demo");
    screen.step("A ClusterImport joins the hosted cluster, with no help");
    screen.manifest(POLICY);
    demo.hub.apply(POLICY).await?;
    wait_for_source(demo, "reason", "ControlPlaneNotReady").await?;
    screen.confirmed("It waits, because the control plane is not ready");

    // This is what HyperShift does once the control plane is up.
    let metadata = json!({"name": "demo-admin-kubeconfig", "namespace": "clusters"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"kubeconfig": std::fs::read_to_string(kubeconfig)?}});
    host.apply_object(&secret).await?;
    host.patch("HostedCluster", SOURCE, json!({"metadata": {"labels": {"team": "payments"}}})).await?;
    let status =
        json!({"kubeconfig": {"name": metadata["name"]}, "conditions": [{"type": "Available", "status": "True"}]});
    host.patch_status("HostedCluster", SOURCE, status).await?;

    wait_for_source(demo, "state", "Imported").await?;
    let cluster = wait_for(&format!("{name} to be Available"), WAIT_TIMEOUT, async || {
        let cluster = demo.hub.get("ManagedCluster", &name).await?;
        ensure!(condition(&cluster, AVAILABLE)["status"] == "True", "{:#}", cluster["status"]);
        Ok(cluster)
    })
    .await?;
    screen.confirmed(&format!("Once it is, the guest gets an agent, and {name} is Available"));
    let (hosted_by, team) =
        (text(&cluster["metadata"]["annotations"][HOSTED_BY]), text(&cluster["metadata"]["labels"]["team"]));
    screen.check(team == "payments", &format!("It is hosted by {hosted_by}, and has that object's label team={team}"))
}

async fn wait_for_source(demo: &Demo, field: &str, expected: &str) -> Result<()> {
    wait_for(&format!("the import's {field} to be {expected}"), WAIT_TIMEOUT, async || {
        let policy = demo.hub.get("ClusterImport", "berth-policies/guests").await?;
        ensure!(policy["status"]["sources"][0][field] == expected, "{:#}", policy["status"]);
        Ok(())
    })
    .await
}
