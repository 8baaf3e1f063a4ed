//! Pods that a policy in the mode Evict has no business with.

use super::*;

#[tokio::test]
async fn machines_daemons_and_old_pods_are_left_alone() -> Result<()> {
    let fleet = with_infra_nodes().await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    // The garbage collector leaves a pod alone whose owner is of a kind that the cluster does not serve.
    let machine = |name| {
        let mut machine = pod("quiet", name, json!({}));
        machine["metadata"]["labels"]["kubevirt.io"] = json!("virt-launcher");
        machine["metadata"]["ownerReferences"] = json!([{
            "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "name": name, "uid": name, "controller": true,
        }]);
        machine
    };
    let mut daemon = deployment("quiet", "daemon", 1, json!({}));
    daemon["kind"] = json!("DaemonSet");
    daemon["spec"].as_object_mut().unwrap().remove("replicas");
    let mut old = pod("quiet", "old", json!({}));
    old["metadata"]["finalizers"] = json!(["example.com/hold"]);
    // The label alone exempts no pod.
    let mut web = deployment("quiet", "web", 2, json!({}));
    web["spec"]["template"]["metadata"]["labels"]["kubevirt.io"] = json!("virt-launcher");
    let before = uids(&populate(cluster, "quiet", &[machine("machine"), daemon, old, web], 5).await?);

    evict_from(hub, "quiet", "eviction: {allow: [SingleReplica, StatefulSet, LocalData]}").await?;
    wait_findings(hub, "quiet", &["Misplaced NotRecreated old"]).await;
    wait_events(cluster, "Deployment", "quiet/web", &["MoveStarted", "MoveStarted", "Moved", "Moved"]).await;
    assert_eq!(evicted(cluster, "quiet", &before).await?, 2, "only web moves");

    // A webhook that also steered updates would get these refused, as a pod's selector is immutable.
    cluster.patch("Pod", "quiet/old", json!({"metadata": {"labels": {"edited": "yes"}}})).await?;
    cluster.delete("Pod", "quiet/old").await?;
    cluster.patch("Pod", "quiet/old", json!({"metadata": {"finalizers": null}})).await?;
    wait_gone(cluster, "Pod", "quiet/old").await;

    let exempt = async || cluster.select("Pod", "quiet", "app in (machine, daemon)").await;
    for pod in exempt().await? {
        cluster.delete("Pod", &format!("quiet/{}", pod["metadata"]["name"].as_str().unwrap())).await?;
    }
    wait_gone(cluster, "Pod", "quiet/machine").await;
    cluster.apply_object(&machine("machine")).await?;
    ready_pods(cluster, "quiet", 4).await;
    assert!(exempt().await?.iter().all(|pod| pod["spec"]["nodeName"] == WORKER && !is_steered(pod)));
    eventually_eq("the pods that are checked and exempt", json!([4, 2]), async || {
        let report = wait_findings(hub, "quiet", &[]).await;
        Ok(json!([report["checked"], report["exempt"]]))
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_preference_evicts_nothing() -> Result<()> {
    let fleet = with_infra_nodes().await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    let before = uids(&populate(cluster, "wish", &[deployment("wish", "web", 2, json!({}))], 2).await?);
    let term = json!({"matchExpressions": [{"key": INFRA_ROLE, "operator": "Exists"}]});
    let affinity = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]});
    let tolerations = json!([{"key": INFRA_ROLE, "operator": "Exists"}]);
    place(hub, "wish", "wish", json!({"mode": "Evict", "nodeAffinity": affinity, "tolerations": tolerations})).await?;
    let report = wait_findings(hub, "wish", &["Unpinned NotSteered web"]).await;
    assert_eq!(json!([report["checked"], report["compliant"]]), json!([2, true]));
    assert_eq!(bare_pod(cluster, "wish", "new").await?["spec"]["affinity"]["nodeAffinity"], affinity);
    assert_eq!(evicted(cluster, "wish", &before).await?, 0);
    Ok(())
}
