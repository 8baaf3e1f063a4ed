//! A bad change to each kind of policy stops in the canary group, and its fix reaches everyone.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    gateway::{Agent, Stream},
    harness::{policy::bare_pod, *},
};

const KINDS: [&str; 2] = ["NodePlacement", "LabelPropagation"];
const POLICY: &str = "berth-policies/change";
const ASSIGNMENT: &str = "berth-policies.staged";
const SETUP: &str = "
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: staged, namespace: berth-policies}
spec:
  tolerations: [{operator: Exists}]
  decisionStrategy:
    groupStrategy:
      decisionGroups: [{groupName: canary, groupClusterSelector: {labelSelector: {matchLabels: {canary: 'true'}}}}]
---
apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: change, namespace: berth-policies}
spec: {placementRef: {name: staged}, mode: Enforce, targets: [{namespaces: {names: [idle]}}], nodeSelector: {infra: ''}}
---
apiVersion: berth.dev/v1alpha1
kind: LabelPropagation
metadata: {name: change, namespace: berth-policies}
spec: {placementRef: {name: staged}, mode: Enforce, rules: [{from: ManagedCluster, to: Namespace, keys: [unset]}]}
";

/// Changes both policies, and makes them progressive.
async fn edit(hub: &Objects, namespace: &str, key: &str, deadline: &str) -> Result<()> {
    let rollout = json!({"type": "ProgressivePerGroup", "minSuccessTime": "1s", "progressDeadline": deadline});
    let rule = json!({"from": "ManagedCluster", "to": "Namespace", "keys": [key], "targetSelector": {"matchLabels": {"shop": ""}}});
    let specs = [
        json!({"rollout": rollout, "targets": [{"namespaces": {"names": [namespace]}}]}),
        json!({"rollout": rollout, "rules": [rule]}),
    ];
    for (kind, spec) in KINDS.into_iter().zip(specs) {
        hub.patch(kind, POLICY, json!({"spec": spec})).await?;
    }
    Ok(())
}

async fn wait_held(cluster: &Objects, generation: i64) -> Value {
    eventually(&format!("generation {generation} of both policies"), async || {
        let assignment = cluster.get("Assignment", ASSIGNMENT).await?;
        let held = assignment["spec"]["policies"].as_array().context("no policies")?;
        ensure!(held.len() == 2 && held.iter().all(|policy| policy["generation"] == generation), "{held:?}");
        Ok(assignment["metadata"]["generation"].clone())
    })
    .await
}

async fn wait_phase(hub: &Objects, phase: &str, generation: i64) {
    for kind in KINDS {
        eventually(&format!("the {kind} to be {phase}"), async || {
            let status = hub.get(kind, POLICY).await?["status"].take();
            ensure!(status["rollout"]["phase"] == phase && status["rollout"]["generation"] == generation, "{status:#}");
            Ok(())
        })
        .await;
    }
}

async fn wait_released(hub: &Objects, generations: &[i64]) -> Vec<Value> {
    eventually("these revisions of each policy", async || {
        let revisions = hub.list("ControllerRevision", "berth-policies").await?;
        let mut numbers = Vec::from_iter(revisions.iter().filter_map(|revision| revision["revision"].as_i64()));
        numbers.sort_unstable();
        ensure!(numbers == Vec::from_iter(generations.iter().flat_map(|number| [*number; 2])), "{revisions:?}");
        Ok(revisions)
    })
    .await
}

/// The generations in the next update that has policies.
async fn sent(stream: &mut Stream) -> Result<Vec<i64>> {
    loop {
        if let Some(entry) = stream.next().await?.entries.pop() {
            assert!(
                entry
                    .policies
                    .iter()
                    .all(|policy| policy.spec_json.contains("Enforce") && !policy.spec_json.contains("rollout"))
            );
            return Ok(entry.policies.iter().map(|policy| policy.generation).collect());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_fails_in_the_canary_group_goes_no_further() -> Result<()> {
    let mut fleet = Fleet::with(2).nodes(1).start().await;
    let label = |labels| json!({"metadata": {"labels": labels}});
    fleet.hub.patch("ManagedCluster", "cluster-1", label(json!({"canary": "true", "team": "a", "site": "x"}))).await?;
    fleet.hub.patch("ManagedCluster", "cluster-2", label(json!({"team": "a", "site": "y"}))).await?;
    for cluster in &fleet.clusters {
        cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {shop: ''}}}").await?;
    }
    // The canary has a pod that no policy will move, and a label that is another writer's.
    fleet.clusters[0].patch("Namespace", "shop", label(json!({"team": "theirs"}))).await?;
    eventually("a pod", async || bare_pod(&fleet.clusters[0], "shop", "stray").await).await;
    fleet.hub.apply(include_str!("../examples/infra-nodes/binding.yaml")).await?;
    fleet.hub.apply(SETUP).await?;
    wait_released(&fleet.hub, &[1]).await;
    wait_held(&fleet.clusters[0], 1).await;
    let untouched = wait_held(&fleet.clusters[1], 1).await;

    // One edit changes both the spec and the type of rollout, and no leader sees it happen.
    fleet.hub.server.kill();
    edit(&fleet.hub, "shop", "team", "4s").await?;
    fleet.hub.server.restart().await?;
    wait_held(&fleet.clusters[0], 2).await;
    wait_phase(&fleet.hub, "Halted", 2).await;
    for kind in KINDS {
        let policy = fleet.hub.get(kind, POLICY).await?;
        let halt = condition(&policy, "RolledOut");
        assert!(halt["reason"] == "Halted" && halt["message"].to_string().contains("cluster-1 ("), "{halt}");
    }
    assert!(fleet.hub.server.page("/metrics").await?.contains("berth_hub_rollouts_halted 2"));

    // The halt outlasts the hub, the streams and the faults themselves. A newcomer to the canary group is spared.
    fleet.clusters[0].delete("Pod", "shop/stray").await?;
    fleet.clusters[0].patch("Namespace", "shop", label(json!({"team": null}))).await?;
    fleet.hub.server.restart().await?;
    fleet.clusters[1].agent.restart().await?;
    let late = Agent::joined(&fleet, "late").await;
    let mut stream = late.open("late").await?;
    assert_eq!(sent(&mut stream).await?, [1, 1]);
    fleet.hub.patch("ManagedCluster", "late", label(json!({"canary": "true"}))).await?;
    assert_eq!(sent(&mut stream).await?, [1, 1]);
    for kind in KINDS {
        eventually_eq("the canary to comply", 1, async || {
            Ok(fleet.hub.get(kind, POLICY).await?["status"]["compliant"].take())
        })
        .await;
    }
    eventually_eq("the generations that cluster-2 confirms", json!([1, 1]), async || {
        let report = fleet.hub.get("ClusterReport", "cluster-2").await?;
        Ok(json!([report["policies"][0]["generation"], report["policies"][1]["generation"]]))
    })
    .await;
    consistently("cluster-2's Assignment has never changed", std::time::Duration::from_secs(4), async || {
        let assignment = fleet.clusters[1].get("Assignment", ASSIGNMENT).await?;
        ensure!(assignment["metadata"]["generation"] == untouched, "{assignment:#}");
        Ok(())
    })
    .await;
    wait_phase(&fleet.hub, "Halted", 2).await;
    let backup = crate::lifecycle::back_up(&fleet.hub).await?;

    fleet.hub.delete("ManagedCluster", "late").await?;
    edit(&fleet.hub, "quiet", "site", "2m").await?;
    wait_phase(&fleet.hub, "Complete", 3).await;
    wait_held(&fleet.clusters[1], 3).await;
    assert_eq!(fleet.clusters[1].get("Namespace", "shop").await?["metadata"]["labels"]["site"], "y");
    for kind in KINDS {
        let policy = wait_condition(&fleet.hub, kind, POLICY, "RolledOut", "True").await;
        assert_eq!(policy["status"]["rollout"]["step"], 2, "{policy:#}");
        assert!(policy["status"]["rollout"]["admitted"].is_null(), "{policy:#}");
    }
    wait_released(&fleet.hub, &[1, 3]).await;

    // A hub that is restored from the time of the halt has the released specs, not the bad ones.
    let new = &fleet.clusters[1].plane;
    berth(new, &["hub", "--restore", &backup]).await.success();
    for revision in wait_released(new, &[0]).await {
        let owner = &revision["metadata"]["ownerReferences"][0];
        assert_eq!(owner["uid"], new.get(owner["kind"].as_str().unwrap(), POLICY).await?["metadata"]["uid"]);
        assert!(!revision["data"].to_string().contains("shop"), "{revision:#}");
    }
    Ok(())
}
