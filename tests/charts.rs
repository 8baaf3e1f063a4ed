//! Both charts, from `helm install` to `helm uninstall`, with nothing but what they render.

mod cluster;
mod policy_namespaces;
mod render;
mod upgrade;

use std::path::Path;

use anyhow::{Result, ensure};
use berth_sandbox::{Layout, Port};
use serde_json::{Value, json};
use tempfile::TempDir;

use self::cluster::Site;
use crate::harness::policy::*;
use crate::harness::*;

const OLD_PLACEMENT: &str = "cluster.open-cluster-management.io/v1alpha1/Placement";
const LABELS: &str = "
apiVersion: berth.dev/v1alpha1
kind: LabelPropagation
metadata: {name: team, namespace: berth-policies}
spec:
  placementRef: {name: all}
  mode: Enforce
  rules: [{from: Namespace, to: Pod, keys: [team]}]
";

#[tokio::test]
async fn the_charts_install_move_pods_and_uninstall_with_no_request_forbidden() -> Result<()> {
    let (_turn, dir) = (turn().await, TempDir::with_prefix("berth-test-")?);
    let layout = Layout(dir.path().to_owned());
    let (hub, east) =
        tokio::try_join!(Site::start(&layout, "hub", "berth-system"), Site::start(&layout, "agent", "berth-agent"))?;

    let gateway = Port::reserve()?;
    let port = gateway.address().port();
    hub.install(&["--set", &format!("ports.gateway={port},gateway.address={gateway}")]).await?;
    let hub_server = hub.run_server().await?;

    let created = berth(&hub, &["token", "create", "--cluster=cluster-1", "--auto-accept"]).await;
    let (advice, token) = (created.stderr.clone(), created.success().trim().to_owned());
    assert!(!advice.contains(&token), "the secret would end up in a script's log");
    east.follow(&advice, &token).await?;
    let agent = east.run_server().await?;
    wait_condition(&hub, "ManagedCluster", "cluster-1", "ManagedClusterConditionAvailable", "True").await;

    make_infra(&east, "node-2").await?;
    east.apply("{apiVersion: v1, kind: Namespace, metadata: {name: apps, labels: {team: blue}}}").await?;
    east.apply_object(&deployment("apps", "web", 2, json!({}))).await?;
    let before = uids(&ready_pods(&east, "apps", 2).await);
    place_on_infra(&hub, "infra", "{mode: Evict, targets: [{namespaces: {names: [apps]}}]}").await?;
    hub.apply(LABELS).await?;
    // This read goes through the hub's conversion webhook.
    hub.get(OLD_PLACEMENT, "berth-policies/all").await?;
    assert_eq!(wait_findings(&hub, "infra", &["Misplaced MaxMode web"]).await["mode"], "Enforce");
    let may_evict = ["auth", "can-i", "create", "pods", "--subresource=eviction", "-n", "apps", "--as", &east.user()];
    assert_eq!(kubectl(&east, &may_evict).await.stdout.trim(), "no");

    drop(agent);
    east.install(&["--set", "maxMode=Evict"]).await?;
    let agent = east.run_server().await?;
    let after = eventually("the pods to be moved and labelled", async || {
        let pods = east.list("Pod", "apps").await?;
        let right = |pod: &Value| pod["spec"]["nodeName"] == "node-2" && pod["metadata"]["labels"]["team"] == "blue";
        ensure!(pods.len() == 2 && pods.iter().all(|pod| right(pod) && is_steered(pod) && is_serving(pod)));
        Ok(uids(&pods))
    })
    .await;
    assert!(before.is_disjoint(&after));
    wait_condition(&hub, "NodePlacement", "berth-policies/infra", "Compliant", "True").await;
    for site in [&hub, &east] {
        let configurations = webhooks(site).await?;
        assert!(!configurations.is_empty());
        for webhook in configurations.iter().flat_map(|configuration| configuration["webhooks"].as_array()).flatten() {
            assert_eq!(webhook["clientConfig"]["service"]["name"], site.chart, "{webhook}");
        }
    }

    for site in [&hub, &east] {
        let lease = site.get("Lease", &format!("{}/{}", site.namespace, site.chart)).await?;
        let host = format!("{}_", rustix::system::uname().nodename().to_str()?);
        assert!(lease["spec"]["holderIdentity"].as_str().is_some_and(|holder| holder.starts_with(&host)), "{lease}");
        let shown = berth(site, &["check"]).await.success();
        assert!(
            shown.contains("2 of 2 replicas are ready") && shown.contains(&format!("{} 0.", site.chart)),
            "{shown}"
        );
    }

    drop((agent, hub_server));
    let decisions = hub.list("PlacementDecision", "").await?;
    assert_eq!(decisions[0]["status"]["decisions"][0]["clusterName"], "cluster-1");
    for site in [&east, &hub] {
        site.uninstall().await?;
        assert_eq!(webhooks(site).await?, [Value::Null; 0]);
        for crd in site.list("CustomResourceDefinition", "").await? {
            assert_eq!(crd["spec"]["conversion"]["strategy"], "None", "{}", crd["metadata"]["name"]);
        }
        for kind in ["ClusterRole", "ClusterRoleBinding"] {
            assert_eq!(site.select(kind, "", "app.kubernetes.io/part-of=berth").await?, [Value::Null; 0]);
        }
        let (allowed, forbidden): (Vec<_>, Vec<_>) = site.requests()?.into_iter().partition(|request| request.0);
        assert!(!allowed.is_empty() && forbidden.is_empty(), "{forbidden:#?}");
    }
    assert_eq!(east.list("Assignment", "").await?, [Value::Null; 0]);
    assert_eq!(uids(&east.list("Pod", "apps").await?), after);
    assert_eq!(uids(&hub.list("PlacementDecision", "").await?), uids(&decisions));
    hub.get("Placement", "berth-policies/all").await.map(drop)
}

async fn webhooks(cluster: &Objects) -> Result<Vec<Value>> {
    let mutating = cluster.list("MutatingWebhookConfiguration", "").await?;
    Ok([mutating, cluster.list("ValidatingWebhookConfiguration", "").await?].concat())
}

/// Runs a shell command in the repository, with the pinned Helm and none of the user's Helm settings.
pub async fn shell(home: &Path, script: &str, env: &[(&str, &str)], args: &[&str]) -> Result<Output> {
    let mut command = tokio::process::Command::new("sh");
    command.args(["-c", &format!("helm() {{ exec env \"$HELM\" \"$@\"; }}; {script}"), "sh"]).args(args);
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH")).envs(env.iter().copied());
    command.env("HOME", home).env("HELM", berth_sandbox::Binaries::helm().await?);
    Ok(run(command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))).await)
}
