//! Three policies that want the same pods in different places.

use super::*;

#[tokio::test]
async fn the_highest_policy_governs() -> Result<()> {
    let fleet = with_infra_nodes().await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    let before = uids(&populate(cluster, "ranked", &[deployment("ranked", "web", 2, json!({}))], 2).await?);
    let on_worker = json!({"mode": "Enforce", "priority": 10, "nodeSelector": {HOST: WORKER}});
    place(hub, "senior", "ranked", on_worker).await?;
    place(hub, "trial", "ranked", json!({"mode": "Audit", "priority": 99, "nodeSelector": {INFRA_ROLE: ""}})).await?;
    wait_findings(hub, "senior", &["Unpinned NotSteered web"]).await;
    evict_from(hub, "ranked", "").await?;
    wait_findings(hub, "ranked", &["Overridden Overridden web"]).await;
    wait_findings(hub, "trial", &["Misplaced Unsatisfiable web"]).await;
    let new = bare_pod(cluster, "ranked", "new").await?;
    assert_eq!(new["metadata"]["annotations"]["berth.dev/placed-by"], "berth-policies/senior");
    assert_eq!(new["spec"]["nodeSelector"], json!({HOST: WORKER}));
    assert_eq!(evicted(cluster, "ranked", &before).await?, 0);

    cluster.delete("Pod", "ranked/new").await?;
    evict_from(hub, "ranked", "priority: 11").await?;
    wait_findings(hub, "ranked", &[]).await;
    wait_findings(hub, "senior", &["Overridden Overridden web"]).await;
    assert!(ready_pods(cluster, "ranked", 2).await.iter().all(is_steered));
    Ok(())
}
