//! The console in a browser, on a hub with two clusters.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_sandbox::Console;
use serde_json::json;

use super::browser::{MARKUP, Tools, Viewer};
use crate::harness::policy::*;
use crate::harness::*;

const POLICY: &str = "policy?kind=NodePlacement&namespace=berth-policies&name=infra";
const TAB: char = '\u{e004}';
const ENTER: char = '\u{e007}';

#[tokio::test(flavor = "multi_thread")]
async fn the_console_follows_a_fleet() -> Result<()> {
    let Some(tools) = Tools::find() else { return Ok(()) };
    let mut fleet = Fleet::with(2).nodes(2).start().await;
    let dir = fleet.hub.dir().to_owned();
    let kubeconfig = fleet.hub.kubeconfig.display().to_string();
    let mut console = Console::start(Path::new(BERTH), &["--kubeconfig", &kubeconfig], &dir.join("ui.log")).await?;
    let (viewer, url) = (&tools.start(&dir).await?, &console.url.clone());
    viewer.open(url).await?;
    viewer.reads("#policies", &["There is no policy yet"]).await;

    misplace_a_pod(&fleet).await?;
    a_failing_cluster_leads_to_its_pod(viewer).await?;
    a_filter_lives_in_the_url(viewer, url).await?;
    a_change_appears_within_two_seconds(viewer, url, &fleet.hub).await?;
    markup_stays_text_on_every_page(viewer, url, &fleet).await?;
    a_manifest_is_planned_and_not_applied(viewer, url, &fleet.hub).await?;
    a_hub_that_is_away_is_plain_to_see(viewer, url, &mut fleet).await?;

    console.process.kill();
    viewer.reads("#lost", &["The connection to berth ui is lost"]).await;
    Ok(())
}

/// `cluster-1` moves a Deployment, and cannot move a pod that has no owner.
async fn misplace_a_pod(fleet: &Fleet) -> Result<()> {
    for cluster in &fleet.clusters {
        make_infra(cluster, "node-2").await?;
        cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").await?;
    }
    let cluster = &fleet.clusters[0];
    cluster.apply_object(&deployment("shop", "web", 2, json!({}))).await?;
    eventually("a pod", async || bare_pod(cluster, "shop", "stray").await).await;
    ready_pods(cluster, "shop", 3).await;
    place_on_infra(&fleet.hub, "infra", "{mode: Evict, targets: [{namespaces: {names: [shop]}}]}").await?;
    wait_findings(&fleet.hub, "infra", &["Misplaced NotRecreated stray"]).await;
    Ok(())
}

async fn a_failing_cluster_leads_to_its_pod(viewer: &Viewer) -> Result<()> {
    viewer.reads("a.tile", &["cluster-1", "NonCompliant"]).await;
    viewer.reads("#attention", &["berth-policies/infra"]).await;
    viewer.click("a.tile").await?;
    viewer.reads("#findings", &["shop/stray", "NotRecreated", "Remedy", "explain pod stray -n shop"]).await;
    viewer.reads("#pools", &["stray"]).await;

    viewer.press(TAB).await?;
    assert_eq!(viewer.text(":focus").await?, "Skip to the content");
    viewer.press(ENTER).await?;
    assert_eq!(viewer.run("return document.activeElement.id", &[]).await?, "main");
    Ok(())
}

async fn a_filter_lives_in_the_url(viewer: &Viewer, url: &str) -> Result<()> {
    viewer.open(url).await?;
    viewer.type_into("input[name=q]", "cluster-2").await?;
    viewer.reads("#matches", &["1 of 2"]).await;
    assert_eq!(viewer.run("return location.search + document.activeElement.name", &[]).await?, "?q=cluster-2q");
    viewer.open(&format!("{url}?state=NonCompliant")).await?;
    assert_eq!(viewer.text(".tiles").await?.matches("cluster-").count(), 1);
    Ok(())
}

/// A busy machine may delay any one change. So this waits for three in a row, which no polling would give by luck.
async fn a_change_appears_within_two_seconds(viewer: &Viewer, url: &str, hub: &Objects) -> Result<()> {
    viewer.open(&format!("{url}cluster?name=cluster-2")).await?;
    let mut round = 0;
    eventually("three changes that each appear within 2 s", async || {
        for _ in 0..3 {
            round += 1;
            hub.patch("ManagedCluster", "cluster-2", json!({"metadata": {"labels": {"round": format!("r{round}r")}}}))
                .await?;
            let changed = Instant::now();
            viewer.reads("#facts", &[&format!("round=r{round}r")]).await;
            ensure!(changed.elapsed() < Duration::from_secs(2), "one took {:?}", changed.elapsed());
        }
        Ok(())
    })
    .await;
    Ok(())
}

/// Kubernetes allows no markup in names and labels. This puts it into the fields that are free text.
async fn markup_stays_text_on_every_page(viewer: &Viewer, url: &str, fleet: &Fleet) -> Result<()> {
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    let owner =
        json!({"apiVersion": "example.com/v1", "kind": MARKUP, "name": MARKUP, "uid": MARKUP, "controller": true});
    cluster
        .patch("Pod", "shop/stray", json!({"metadata": {"ownerReferences": [owner], "annotations": {"note": MARKUP}}}))
        .await?;
    let taint = json!({"key": "note", "value": MARKUP, "effect": "PreferNoSelect"});
    hub.patch("ManagedCluster", "cluster-1", json!({"spec": {"taints": [taint]}})).await?;
    let metadata = json!({"name": "odd", "namespace": "berth-policies"});
    let selector = json!({"celSelector": {"celExpressions": [MARKUP]}});
    hub.apply_object(&json!({"apiVersion": "cluster.open-cluster-management.io/v1beta1", "kind": "Placement",
        "metadata": metadata, "spec": {"predicates": [{"requiredClusterSelector": selector}]}}))
        .await?;
    let spec = json!({"placementRef": {"name": "all"}, "targets": [{"namespaces": {"names": [MARKUP]}}], "nodeSelector": {MARKUP: MARKUP}});
    let policy =
        json!({"apiVersion": "berth.dev/v1alpha1", "kind": "NodePlacement", "metadata": metadata, "spec": spec});
    unchecked(hub, async || hub.apply_object(&policy).await).await?;
    hub.apply_object(&json!({"apiVersion": "berth.dev/v1alpha1", "kind": "Pause", "metadata": {"name": "odd"}, "spec": {"reason": MARKUP}})).await?;

    let pages = [
        ("fleet", "", vec!["odd", "<img id=injected"]),
        ("cluster", "cluster?name=cluster-1", vec!["note=<img id=injected"]),
        ("policy", POLICY, vec!["shop/stray", "<img id=injected"]),
        (
            "refused-policy",
            "policy?kind=NodePlacement&namespace=berth-policies&name=odd",
            vec!["NotAccepted", "<img id=injected"],
        ),
        (
            "placement",
            "placement?namespace=berth-policies&name=all",
            vec!["What each filter removes", "cluster-2", "Selected"],
        ),
        ("misconfigured-placement", "placement?namespace=berth-policies&name=odd", vec!["Misconfigured"]),
        ("history", "history", vec!["shop/web-", "<img id=injected"]),
        ("search", "?q=%3Cimg+id%3Dinjected+src%3Dx%3E%22%3E%3Cimg+id%3Dinjected%3E", vec!["No cluster matches"]),
    ];
    for (name, path, words) in pages {
        viewer.open(&format!("{url}{path}")).await?;
        viewer.reads("main", &words).await;
        viewer.check(name).await?;
    }
    let report = hub.dir().join("report.html");
    std::fs::write(&report, berth(hub, &["report"]).await.stdout)?;
    viewer.open(&format!("file://{}", report.display())).await?;
    viewer.reads("main", &["shop/stray", "<img id=injected"]).await;
    viewer.check("report").await?;
    hub.delete("Pause", "odd").await
}

async fn a_manifest_is_planned_and_not_applied(viewer: &Viewer, url: &str, hub: &ControlPlane) -> Result<()> {
    let submit = async |manifest: &str| {
        viewer.open(&format!("{url}what-if")).await?;
        viewer.run("document.getElementById('manifest').value = arguments[0]", &[manifest.into()]).await?;
        viewer.click("button.primary").await
    };
    let manifest = format!(
        "# {MARKUP}\napiVersion: cluster.open-cluster-management.io/v1beta1\nkind: Placement\n\
         metadata: {{name: all, namespace: berth-policies}}\nspec: {{numberOfClusters: 1}}\n"
    );
    let before = hub.get("Placement", "berth-policies/all").await?["spec"].take();
    submit(&manifest).await?;
    viewer.reads("#answer", &["Placement berth-policies/all: 2 → 1 cluster", "- leaves cluster-"]).await;
    let file = hub.dir().join("manifest.yaml");
    std::fs::write(&file, &manifest)?;
    let printed = berth(hub, &["plan", "--live", "-f", &file.display().to_string()]).await.stdout;
    assert_eq!(viewer.text("pre.plan").await?.trim_end(), printed.trim_end());
    assert_eq!(hub.get("Placement", "berth-policies/all").await?["spec"], before);
    viewer.check("what-if").await?;

    for (manifest, cause) in [("a: [", "manifest:"), (&"#\n".repeat(200_000), "over the limit of 256 KiB")] {
        submit(manifest).await?;
        viewer.reads("#answer", &["There is no plan", cause]).await;
    }
    Ok(())
}

async fn a_hub_that_is_away_is_plain_to_see(viewer: &Viewer, url: &str, fleet: &mut Fleet) -> Result<()> {
    viewer.open(url).await?;
    viewer.reads("#source", &["Live"]).await;
    fleet.hub.server.kill();
    viewer.reads("#doubts", &["no hub replica has renewed its Lease"]).await;
    assert!(!viewer.text(".tiles").await?.contains("Healthy"));
    fleet.hub.plane.apiserver.kill();
    viewer.reads("#doubts", &["the API server does not answer"]).await;
    viewer.reads("#source", &["Stale"]).await;
    viewer.check("stale").await?;

    fleet.hub.plane.apiserver.start()?;
    fleet.hub.plane.wait_ready().await?;
    fleet.hub.server.restart().await?;
    viewer.reads("#source", &["Live"]).await;
    fleet.hub.delete("NodePlacement", "berth-policies/odd").await?;
    eventually_eq("the policies", "1", async || viewer.text("[data-count=policies]").await).await;
    eventually_eq("the doubts", "", async || viewer.text("#doubts").await).await;
    Ok(())
}
