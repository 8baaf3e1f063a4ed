//! The removal brake and `berth approve`, on twenty clusters and the manifests of the guide to safe changes.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::Result;
use berth_crds::ocm::{GROUP, PlacementDecision};
use berth_sandbox::Hub;
use serde_json::{Value, json};

use crate::harness::replicas::metric;
use crate::harness::witness::Witness;
use crate::harness::*;

const PRODUCTION: &str = "berth-policies/production";

/// A hub whose Placement `production` selects twenty clusters.
async fn start() -> Result<Fleet> {
    let fleet = Fleet::hub_only(&["--controllers=placement"]).await;
    let hub = &fleet.hub;
    hub.apply("{apiVersion: v1, kind: Namespace, metadata: {name: berth-policies}}").await?;
    let selector = json!({"selectorType": "LabelSelector", "labelSelector": {}});
    hub.create(&json!({"apiVersion": format!("{GROUP}/v1beta2"), "kind": "ManagedClusterSet",
        "metadata": {"name": "global"}, "spec": {"clusterSelector": selector}}))
        .await?;
    for name in names(1..=20) {
        add_cluster(hub, &name, "prod").await?;
    }
    apply(hub, "placement.yaml").await;
    wait_selected(hub, 1..=20).await;
    Ok(fleet)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mistyped_selector_is_foretold_and_held() -> Result<()> {
    let fleet = start().await?;
    let hub = &fleet.hub;
    let witness = keeps(hub, 1..=20).await?;
    let plan = berth(hub, &["plan", "--live", "-f", &example("mistyped.yaml"), "-o", "json"]).await;
    let change = &parse(&plan.stdout)["changes"]["placements"][0];
    assert_eq!((plan.code, &change["lost"], listed(&change["held"])), (Some(1), &json!([]), names(1..=20)));

    apply(hub, "mistyped.yaml").await;
    wait_held(hub, 1..=20).await;
    let status = berth(hub, &["status"]).await;
    assert!(status.code == Some(1) && status.stdout.contains("RemovalsHeld"), "{status:?}");
    let refused = approve(hub, &[]).await;
    assert!(refused.stdout.contains("labelSelector rejects env=prod"), "{refused:?}");
    refused.error("--yes");

    add_cluster(hub, "c-21", "prdo").await?;
    wait_selected(hub, 1..=21).await;
    eventually_eq("the witness to see a change", true, async || Ok(witness.verdict()? > 1)).await;
    hub.delete("ManagedCluster", "c-21").await?;
    wait_selected(hub, 1..=20).await;
    wait_held(hub, 1..=20).await;
    apply(hub, "placement.yaml").await;
    wait_nothing_held(hub).await;
    witness.verdict().map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_binding_is_held() -> Result<()> {
    let fleet = start().await?;
    let hub = &fleet.hub;
    let witness = keeps(hub, 1..=20).await?;
    hub.delete("ManagedClusterSetBinding", "berth-policies/global").await?;
    wait_held(hub, 1..=20).await;
    apply(hub, "placement.yaml").await;
    wait_nothing_held(hub).await;
    witness.verdict().map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn clusters_mislabelled_one_by_one_are_held() -> Result<()> {
    let mut fleet = start().await?;
    let witness = keeps(&fleet.hub, 1..=20).await?;
    label(&fleet.hub, 1..=20, "prdo").await?;
    wait_held(&fleet.hub, 1..=20).await;
    fleet.hub.server.kill();
    fleet.hub.server.restart().await?;
    wait_held(&fleet.hub, 1..=20).await;
    label(&fleet.hub, 1..=20, "prod").await?;
    wait_nothing_held(&fleet.hub).await;
    witness.verdict().map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approval_covers_only_what_was_shown_and_only_once() -> Result<()> {
    let mut fleet = start().await?;
    let (hub, witness) = (&fleet.hub, keeps(&fleet.hub, 6..=20).await?);
    label(hub, 1..=4, "retired").await?;
    let stale = wait_held(hub, 1..=4).await;
    label(hub, 5..=5, "retired").await?;
    let digest = wait_held(hub, 1..=5).await;
    approve(hub, &["--yes", "--digest", &stale]).await.error("have changed");

    // The hub first sees the approval together with four removals that nobody was shown.
    fleet.hub.server.kill();
    let approved = parse(&approve(&fleet.hub, &["--yes", "--digest", &digest, "-o", "json"]).await.success());
    assert_eq!((&approved["approved"], listed(&approved["removals"])), (&json!(true), names(1..=5)));
    label(&fleet.hub, 6..=9, "prdo").await?;
    fleet.hub.server.restart().await?;
    let hub = &fleet.hub;
    wait_selected(hub, 6..=20).await;
    wait_held(hub, 6..=9).await;

    label(hub, 1..=9, "prod").await?;
    wait_selected(hub, 1..=20).await;
    wait_nothing_held(hub).await;
    let again = keeps(hub, 1..=20).await?;
    label(hub, 1..=5, "retired").await?;
    wait_held(hub, 1..=5).await;
    witness.verdict().and(again.verdict()).map(drop)
}

fn example(file: &str) -> String {
    format!("{ROOT}/examples/safe-changes/{file}")
}

async fn apply(hub: &ControlPlane, file: &str) {
    kubectl(hub, &["apply", "-f", &example(file)]).await.success();
}

async fn approve(hub: &ControlPlane, flags: &[&str]) -> Output {
    berth(hub, &[&["approve", "production", "-n", "berth-policies"], flags].concat()).await
}

fn names(numbers: RangeInclusive<usize>) -> BTreeSet<String> {
    numbers.map(|number| format!("c-{number:02}")).collect()
}

fn listed(removals: &Value) -> BTreeSet<String> {
    removals.as_array().into_iter().flatten().map(|removal| removal["name"].as_str().unwrap().into()).collect()
}

async fn add_cluster(hub: &Objects, name: &str, env: &str) -> Result<()> {
    let metadata = json!({"name": name, "labels": {"env": env}});
    hub.create(&json!({"apiVersion": format!("{GROUP}/v1"), "kind": "ManagedCluster", "metadata": metadata})).await?;
    Ok(())
}

async fn label(hub: &Objects, clusters: RangeInclusive<usize>, env: &str) -> Result<()> {
    for name in names(clusters) {
        hub.patch("ManagedCluster", &name, json!({"metadata": {"labels": {"env": env}}})).await?;
    }
    Ok(())
}

fn members<'a>(decisions: impl IntoIterator<Item = &'a Value>) -> BTreeSet<String> {
    let entries = decisions.into_iter().flat_map(|decision| decision["status"]["decisions"].as_array()).flatten();
    entries.map(|entry| entry["clusterName"].as_str().unwrap().into()).collect()
}

/// Checks after every write that these clusters are in a decision.
async fn keeps(hub: &Objects, clusters: RangeInclusive<usize>) -> Result<Witness> {
    let kept = names(clusters);
    Witness::start::<PlacementDecision>(hub, move |decisions| {
        let gone = &kept - &members(decisions.iter().copied());
        anyhow::ensure!(gone.is_empty(), "{gone:?} left");
        Ok(())
    })
    .await
}

async fn wait_selected(hub: &Objects, clusters: RangeInclusive<usize>) {
    let selected = async || Ok(members(&hub.list("PlacementDecision", "berth-policies").await?));
    eventually_eq("the selected clusters", names(clusters), selected).await;
}

/// Waits for the hub and the command line to agree on these removals, and returns their digest.
async fn wait_held(hub: &Hub, clusters: RangeInclusive<usize>) -> String {
    wait_gauge(hub, clusters.clone().count()).await;
    wait_condition(hub, "Placement", PRODUCTION, "RemovalsHeld", "True").await;
    let shown = parse(&approve(hub, &["--dry-run", "-o", "json"]).await.success());
    assert_eq!((&shown["approved"], listed(&shown["removals"])), (&json!(false), names(clusters)));
    shown["digest"].as_str().unwrap().into()
}

async fn wait_nothing_held(hub: &Hub) {
    wait_gauge(hub, 0).await;
    let held = async || Ok(condition(&hub.get("Placement", PRODUCTION).await?, "RemovalsHeld")["status"] == "True");
    eventually_eq("RemovalsHeld", false, held).await;
    assert!(approve(hub, &[]).await.success().contains("holds no removal"));
}

async fn wait_gauge(hub: &Hub, held: usize) {
    let gauge = "berth_placement_removals_held";
    eventually_eq(gauge, held as f64, async || metric(&hub.server, gauge).await).await;
}
