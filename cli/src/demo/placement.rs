//! The first scenario: a Placement picks clusters by label, and a tainted one only if it tolerates the taint.
//! A mistyped selector then costs it none of them.

use anyhow::{Context, Result, ensure};
use berth_sandbox::{condition, documents, wait_for};
use serde_json::{Value, json};

use super::context::{Demo, WAIT_TIMEOUT};
use super::screen::text;
use crate::output::Tone;

const BINDING: &str = include_str!("../../../examples/infra-nodes/binding.yaml");
const PLACEMENT: &str = include_str!("../../../examples/infra-nodes/placement.yaml");

/// Returns the clusters that the Placement selects.
pub async fn play(demo: &Demo) -> Result<Vec<String>> {
    let Demo { hub, screen, .. } = demo;
    screen.step("Three clusters have joined the hub");
    for (name, env) in [("cluster-1", "production"), ("cluster-2", "production"), ("cluster-3", "staging")] {
        hub.patch("ManagedCluster", name, json!({"metadata": {"labels": {"env": env}}})).await?;
    }
    let taint = json!({"key": "dedicated", "value": "payments", "effect": "NoSelect"});
    hub.patch("ManagedCluster", "cluster-2", json!({"spec": {"taints": [taint]}})).await?;
    let rows = hub.list("ManagedCluster", "").await?.iter().map(|cluster| (Tone::Plain, row(cluster))).collect();
    screen.table(["CLUSTER", "AVAILABLE", "KUBERNETES", "ENV", "TAINTS"], rows);

    screen.step("A Placement picks the production clusters");
    screen.manifest(PLACEMENT);
    hub.apply(BINDING).await?;
    let mut intolerant = documents(PLACEMENT)?.remove(0);
    intolerant["spec"].as_object_mut().context("the Placement has no spec")?.remove("tolerations");
    hub.apply_object(&intolerant).await?;
    let without = decision(demo, &["cluster-1"]).await?;
    screen.confirmed(&format!("Without its toleration, it selects {}", without.join(" and ")));

    hub.apply(PLACEMENT).await?;
    let selected = decision(demo, &["cluster-1", "cluster-2"]).await?;
    screen.confirmed(&format!("With it, it selects {}", selected.join(" and ")));
    mistype(demo, &selected).await?;
    Ok(selected)
}

async fn mistype(demo: &Demo, selected: &[String]) -> Result<()> {
    let Demo { hub, screen, .. } = demo;
    screen.step("Somebody mistypes its selector");
    screen.manifest("labelSelector: {matchLabels: {env: prodcution}}");
    hub.apply(&PLACEMENT.replace("env: production", "env: prodcution")).await?;
    screen.line(Tone::Bad, &brake(demo, "True").await?);
    screen.check(
        listed(demo).await? == selected,
        &format!("No cluster left: it still lists {}", selected.join(" and ")),
    )?;
    hub.apply(PLACEMENT).await?;
    brake(demo, "False").await?;
    screen.check(listed(demo).await? == selected, "Undoing the typo ends the hold")
}

/// Waits until the condition RemovalsHeld has this status, and returns its message.
async fn brake(demo: &Demo, status: &str) -> Result<String> {
    wait_for(&format!("RemovalsHeld to be {status}"), WAIT_TIMEOUT, async || {
        let placement = demo.hub.get("Placement", "berth-policies/production").await?;
        let held = condition(&placement, "RemovalsHeld");
        ensure!(held["status"] == status, "{held}");
        Ok(text(&held["message"]))
    })
    .await
}

fn row(cluster: &Value) -> [String; 5] {
    let taints = cluster["spec"]["taints"].as_array().into_iter().flatten();
    let taints: Vec<_> = taints
        .map(|taint| format!("{}={}:{}", text(&taint["key"]), text(&taint["value"]), text(&taint["effect"])))
        .collect();
    [
        text(&cluster["metadata"]["name"]),
        text(&condition(cluster, "ManagedClusterConditionAvailable")["status"]),
        text(&cluster["status"]["version"]["kubernetes"]),
        text(&cluster["metadata"]["labels"]["env"]),
        if taints.is_empty() { "-".to_owned() } else { taints.join(", ") },
    ]
}

/// Waits until the PlacementDecisions name exactly these clusters.
async fn decision(demo: &Demo, expected: &[&str]) -> Result<Vec<String>> {
    wait_for(&format!("the Placement to select {expected:?}"), WAIT_TIMEOUT, async || {
        let selected = listed(demo).await?;
        ensure!(selected == expected, "{selected:?}");
        Ok(selected)
    })
    .await
}

/// The clusters in the PlacementDecisions, by name.
async fn listed(demo: &Demo) -> Result<Vec<String>> {
    let label = "cluster.open-cluster-management.io/placement=production";
    let slices = demo.hub.select("PlacementDecision", "berth-policies", label).await?;
    let entries = slices.iter().filter_map(|slice| slice["status"]["decisions"].as_array()).flatten();
    let mut selected: Vec<_> = entries.map(|entry| text(&entry["clusterName"])).collect();
    selected.sort();
    Ok(selected)
}
