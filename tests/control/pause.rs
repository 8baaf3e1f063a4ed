//! A Pause, with a move under way in each of three clusters.

use super::*;
use crate::lifecycle::connected;

const POLICY: &str = "berth-policies/shop";
const SPEC: &str = "{mode: Evict, targets: [{namespaces: {names: [shop]}}]}";
const LABELS: &str = "
apiVersion: berth.dev/v1alpha1
kind: LabelPropagation
metadata: {name: site, namespace: berth-policies}
spec: {placementRef: {name: all}, mode: Enforce, rules: [{from: ManagedCluster, to: Node, keys: [site]}]}
";

async fn set_site(hub: &Objects, site: &str) -> Result<()> {
    hub.patch("ManagedCluster", "cluster-1", json!({"metadata": {"labels": {"site": site}}})).await.map(drop)
}

async fn site(cluster: &Objects) -> Result<Value> {
    Ok(cluster.get("Node", WORKER).await?["metadata"]["labels"]["site"].take())
}

/// `has_released_agent` says whether cluster-3 has the agent of the first release.
pub async fn holds_until_it_is_resumed(fleet: &mut Fleet, has_released_agent: bool) -> Result<()> {
    set_site(&fleet.hub, "old").await?;
    fleet.hub.apply(LABELS).await?;
    for cluster in &fleet.clusters {
        hold_replacements(cluster, true).await?;
    }
    place_on_infra(&fleet.hub, "shop", SPEC).await?;
    wait_moved(&fleet.clusters, "shop", 1).await;
    eventually_eq("the label", "old", async || site(&fleet.clusters[0]).await).await;

    berth(&fleet.hub, &["pause", "-l", "site=typo", "--reason", "x"]).await.error("no cluster has site=typo");
    berth(&fleet.hub, &["pause", "typo", "--reason", "x"]).await.error("has no policy typo");
    assert_eq!(json_of(&fleet.hub, "pause -l site=old --reason x --dry-run").await["covered"], json!(["cluster-1"]));
    assert_eq!(fleet.hub.list("Pause", "").await?.len(), 0);
    let pause = ["pause", "--all", "--reason", "INC-4711", "--name", "inc", "-o", "json"];
    let outcome = parse(&berth(&fleet.hub, &pause).await.success());
    let unconfirmed: &[&str] = if has_released_agent { &["cluster-3 AgentTooOld"] } else { &[] };
    assert_eq!(rows(list(&outcome["unconfirmed"]), &["name", "reason"]), unconfirmed);
    set_site(&fleet.hub, "new").await?;
    stays_at_one_move(&fleet.clusters, "shop").await?;

    let status = berth(&fleet.hub, &["status"]).await;
    assert!(status.code == Some(1) && status.stdout.starts_with("Pauses: 1"), "{status:#?}");
    assert!(status.stdout.contains("INC-4711") && status.stdout.contains("paused by inc"), "{status:#?}");
    assert!(fleet.hub.server.page("/metrics").await?.contains("berth_hub_pauses 1"));
    wait_condition(&fleet.hub, "NodePlacement", POLICY, "Paused", "True").await;

    fleet.hub.server.restart().await?;
    for cluster in &mut fleet.clusters[1..] {
        cluster.agent.restart().await?;
    }
    for cluster in &fleet.clusters {
        connected(&cluster.agent).await;
    }
    fleet.hub.delete("NodePlacement", POLICY).await?;
    place_on_infra(&fleet.hub, "shop", SPEC).await?;
    let uid = fleet.hub.get("NodePlacement", POLICY).await?["metadata"]["uid"].to_string();
    for cluster in ["cluster-1", "cluster-2"] {
        eventually_eq("a report on the new policy", true, async || {
            Ok(fleet.hub.get("ClusterReport", cluster).await?.to_string().contains(&uid))
        })
        .await;
        wait_reasons(&fleet.hub, cluster, "shop", &["Paused"]).await;
    }
    stays_at_one_move(&fleet.clusters, "shop").await?;
    assert_eq!(site(&fleet.clusters[0]).await?, "old");
    for cluster in &fleet.clusters {
        assert!(is_steered(&bare_pod(cluster, "shop", "new").await?), "the Pause stops steering in {}", cluster.name);
        cluster.delete("Pod", "shop/new").await?;
    }
    let progress = json_of(&fleet.hub, "rollout status shop").await;
    let progress = rows(list(&progress["clusters"]), &["cluster", "waiting", "blocked", "pause"]);
    assert_eq!(progress[..2], ["cluster-1 2 0 inc", "cluster-2 2 0 inc"]);

    berth(&fleet.hub, &["resume", "typo"]).await.error("these apply: inc");
    assert_eq!(json_of(&fleet.hub, "resume --all --dry-run").await["resumed"], json!(["inc"]));
    berth(&fleet.hub, &["resume", "inc"]).await.success();
    berth(&fleet.hub, &["rollout", "status", "shop", "--watch"]).await.success();
    wait_moved(&fleet.clusters, "shop", REPLICAS).await;
    eventually_eq("the label", "new", async || site(&fleet.clusters[0]).await).await;
    assert!(condition(&fleet.hub.get("NodePlacement", POLICY).await?, "Paused").is_null());

    let entries = json_of(&fleet.hub, "history").await;
    let mut of_pause = rows(list(&entries["entries"]), &["pause", "type", "manager"]);
    of_pause.retain(|row| row.starts_with("inc "));
    assert_eq!(of_pause, ["inc Paused berth-pause", "inc Resumed null"]);
    Ok(())
}
