//! Moves that go wrong after they are recorded.

use std::time::Duration;

use super::*;

/// Refuses an eviction in `late`, but not its dry run, so that the move is already recorded.
const LATE_REFUSAL: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: late}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}]
  validations: [{expression: "request.namespace != 'late' || request.dryRun"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: late}
spec: {policyName: late, validationActions: [Deny]}
"#;
const ASSIGNMENT: &str = "berth-policies.all";

#[tokio::test]
async fn a_refused_eviction_leaves_no_record() -> Result<()> {
    let fleet = with_infra_nodes().await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    cluster.apply(LATE_REFUSAL).await?;
    let before = uids(&populate(cluster, "late", &[deployment("late", "web", 2, json!({}))], 2).await?);
    let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(cluster.client(), "late");
    eventually("admission to refuse evictions", async || {
        let answer = format!("{:?}", pods.evict("absent", &Default::default()).await);
        ensure!(answer.contains("ValidatingAdmissionPolicy"), "{answer}");
        Ok(())
    })
    .await;
    evict_from(hub, "late", "").await?;
    assert_eq!(wait_findings(hub, "late", &["Misplaced EvictionFailed web"]).await["failedMoves"], 0);
    hub.delete("NodePlacement", "berth-policies/late").await?;
    assert!(!cluster.agent.log().contains("cannot take"));
    assert_eq!(evicted(cluster, "late", &before).await?, 0);
    Ok(())
}

/// The replacement is created while the agent is down, and so lands where the evicted pod was.
#[tokio::test]
async fn a_replacement_that_lands_wrong_ends_the_moves() -> Result<()> {
    let mut fleet = with_infra_nodes().await?;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let cluster = &mut clusters[0];
    let before = uids(&populate(cluster, "wrong", &[deployment("wrong", "web", 2, json!({}))], 2).await?);
    wait_condition(cluster, "Deployment", "wrong/web", "Available", "True").await;
    cluster.plane.controller_manager.as_mut().unwrap().pause()?;
    evict_from(hub, "wrong", "eviction: {timeout: 3s}").await?;
    eventually("the eviction to be told", async || {
        ensure!(events(cluster, "wrong", "Deployment").await?.iter().any(|event| event["reason"] == "MoveStarted"));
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
