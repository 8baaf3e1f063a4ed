//! The hub's Role in each policy namespace, and those namespaces, which outlive the release.

use std::path::Path;

use anyhow::Result;
use berth_sandbox::Process;

use super::shell;
use crate::harness::*;

const HUB: &str = "system:serviceaccount:charted:berth-hub";

async fn helm(cluster: &ControlPlane, command: &str) -> Result<String> {
    let env = [("KUBECONFIG", &*cluster.kubeconfig.to_string_lossy())];
    Ok(shell(cluster.dir(), &format!("helm {command} -n charted"), &env, &[]).await?.success())
}

/// Waits until the hub may read ControllerRevisions in exactly these namespaces.
async fn wait_readable(cluster: &ControlPlane, expected: &[&str]) {
    eventually_eq("the readable namespaces", expected, async || {
        let mut readable = Vec::new();
        for namespace in ["added", "berth-policies", "charted", "fresh", "kube-system"] {
            let question = ["auth", "can-i", "list", "controllerrevisions.apps", "-n", namespace, "--as", HUB];
            readable.extend((kubectl(cluster, &question).await.stdout.trim() == "yes").then_some(namespace));
        }
        Ok(readable)
    })
    .await;
}

#[tokio::test]
async fn the_hub_reads_revisions_only_in_its_policy_namespaces_which_helm_never_deletes() -> Result<()> {
    // Here `berth-policies` exists and is not Helm's, as after the first release or a restore.
    let mut fleet = Fleet::hub_only(&[]).await;
    let hub = &mut fleet.hub;
    hub.server.kill();
    let install = "upgrade --install berth-hub deploy/berth-hub --create-namespace --reuse-values";
    helm(hub, &format!("{install} --set 'policyNamespaces={{berth-policies,fresh,charted}}'")).await?;
    wait_readable(hub, &["berth-policies", "charted", "fresh"]).await;
    helm(hub, &format!("{install} --set 'policyNamespaces={{berth-policies,added}}'")).await?;
    wait_readable(hub, &["added", "berth-policies"]).await;
    helm(hub, "uninstall berth-hub --no-hooks").await?;
    wait_readable(hub, &[]).await;
    for name in ["added", "berth-policies", "charted", "fresh"] {
        assert_eq!(hub.get("Namespace", name).await?["status"]["phase"], "Active", "{name}");
    }
    helm(hub, &format!("{install} --set 'policyNamespaces={{added}}'")).await?;
    wait_readable(hub, &["added"]).await;

    // Without a cluster to look into, the chart renders every namespace.
    hub.apply(&helm(hub, "template berth-hub deploy/berth-hub --no-hooks --set 'policyNamespaces={gitops}'").await?)
        .await?;
    let annotations = &hub.get("Namespace", "gitops").await?["metadata"]["annotations"];
    assert_eq!(annotations["argocd.argoproj.io/sync-options"], "Delete=false,Prune=false");
    let rendered = helm(hub, "template berth-hub deploy/berth-hub --set createPolicyNamespaces=false").await?;
    assert!(documents(&rendered)?.iter().all(|object| object["kind"] != "Namespace"));
    Ok(())
}

/// The sandbox's hub has no Role in `fresh`. This one gets a log of its own, since it must log a forbidden request.
#[tokio::test]
async fn a_missing_role_stalls_no_other_namespace() -> Result<()> {
    let mut fleet = Fleet::hub_only(&[]).await;
    fleet.hub.server.kill();
    fleet.hub.apply("{apiVersion: v1, kind: Namespace, metadata: {name: fresh}}").await?;
    let (stopped, dir) = (&fleet.hub.server, fleet.hub.dir());
    let same = ["--kubeconfig", "--metrics-listen", "--gateway-listen", "--webhook-listen", "--webhook-url"];
    let same = same.map(|flag| format!("{flag}={}", stopped.flags().value(flag).unwrap()));
    let args = ["hub".into(), "--policy-namespaces=berth-policies,fresh".into()].into_iter().chain(same).collect();
    let mut hub = Process::new(Path::new(BERTH), args, dir.join("without-role.log"));
    hub.start()?;
    hub.wait_for_page(stopped.metrics.address(), "/readyz").await?;
    assert!(
        hub.forbidden().is_some_and(|line| line.contains("controllerrevisions") && line.contains("fresh")),
        "{}",
        hub.log()
    );
    Ok(())
}
