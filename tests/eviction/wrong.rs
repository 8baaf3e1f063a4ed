//! A replacement that is created while the agent is down, and so lands where the evicted pod was.

use std::time::Duration;

use super::*;

const ASSIGNMENT: &str = "berth-policies.all";

pub async fn a_replacement_that_lands_wrong_ends_the_moves(hub: &Objects, cluster: &mut Cluster) -> Result<()> {
    let before = uids(&populate(cluster, "wrong", &[deployment("wrong", "web", 2, json!({}))], 2).await?);
    wait_condition(cluster, "Deployment", "wrong/web", "Available", "True").await;
    cluster.plane.controller_manager.as_mut().unwrap().pause()?;
    evict_from(hub, "wrong", "eviction: {timeout: 3s}").await?;
    eventually("the eviction to be told", async || {
        ensure!(events(cluster, "wrong", "Deployment").await?.iter().any(|it| it["reason"] == "MoveStarted"));
        Ok(())
    })
    .await;
    cluster.agent.kill();
    cluster.plane.controller_manager.as_mut().unwrap().resume()?;
    let landed = ready_pods(cluster, "wrong", 2).await;
    assert!(landed.iter().all(|pod| pod["spec"]["nodeName"] == WORKER));
    assert_eq!(evicted(cluster, "wrong", &before).await?, 1);

    cluster.agent.restart().await?;
    let wait_record = async |cluster: &Objects| {
        eventually_eq("the move", "Recovered", async || {
            Ok(cluster.get("Assignment", ASSIGNMENT).await?["status"]["moves"][0]["phase"].clone())
        })
        .await;
    };
    wait_record(cluster).await;
    wait_events(cluster, "Deployment", "wrong/web", &["MoveFailed", "MoveStarted"]).await;

    // The hub has the Assignment made again, and the agent puts the record back.
    cluster.delete("Assignment", ASSIGNMENT).await?;
    wait_record(cluster).await;
    cluster.agent.restart().await?;
    wait_findings(hub, "wrong", &["Misplaced MoveFailed web"]).await;
    consistently("no second pod is evicted", Duration::from_secs(4), async || {
        ensure!(evicted(cluster, "wrong", &uids(&landed)).await? == 0);
        Ok(())
    })
    .await;
    Ok(())
}
