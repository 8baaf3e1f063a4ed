//! Steering that does no harm, and reports that follow what really becomes of a steered pod.

use super::*;

/// As platform teams write them: pods in `banned` may not tolerate the infra taint.
const BAN: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: ban}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  validations:
    - expression: request.namespace != 'banned' || !object.spec.tolerations.exists(t, t.key.endsWith('/infra'))
      message: no tenant runs on infra nodes
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: ban}
spec: {policyName: ban, validationActions: [Deny]}
"#;

async fn with_one_infra_node() -> Result<Fleet> {
    let fleet = Fleet::with(1).nodes(2).start().await;
    make_infra(&fleet.clusters[0], "node-2").await?;
    place_all(&fleet.hub).await?;
    Ok(fleet)
}

/// Creates the namespace, and returns once a policy of its name steers new pods there.
async fn steer(hub: &Objects, cluster: &Objects, namespace: &str, more: &str) -> Result<()> {
    populate(cluster, namespace, &[], 0).await?;
    place_on_infra(
        hub,
        namespace,
        &format!("mode: Enforce\ntargets: [{{namespaces: {{names: [{namespace}]}}}}]\n{more}"),
    )
    .await?;
    wait_condition(hub, "NodePlacement", &format!("berth-policies/{namespace}"), "Compliant", "True").await;
    Ok(())
}

#[tokio::test]
async fn a_steered_pod_stays_unschedulable() -> Result<()> {
    let fleet = with_one_infra_node().await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    steer(hub, cluster, "apart", "").await?;
    let term = json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "web"}}});
    let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    cluster.apply_object(&deployment("apart", "web", 2, json!({"affinity": apart}))).await?;
    let report = wait_findings(hub, "apart", &["Pending Unschedulable web"]).await;
    assert!(says(&report["findings"][0], "didn't match pod anti-affinity rules"), "{report:#}");
    wait_condition(hub, "NodePlacement", "berth-policies/apart", "Compliant", "False").await;
    Ok(())
}

#[tokio::test]
async fn admission_refuses_steered_pods() -> Result<()> {
    let fleet = with_one_infra_node().await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    cluster.apply(BAN).await?;
    steer(hub, cluster, "banned", "").await?;
    eventually("the ban to be in force", async || {
        let output = kubectl(cluster, &["run", "probe", "-n", "banned", "--image=main", "--dry-run=server"]).await;
        ensure!(output.stderr.contains("no tenant runs"), "{output:?}");
        Ok(())
    })
    .await;
    let (mut members, mut job) =
        (deployment("banned", "db", 1, json!({})), deployment("banned", "batch", 1, json!({"restartPolicy": "Never"})));
    members["kind"] = json!("StatefulSet");
    (job["apiVersion"], job["kind"]) = (json!("batch/v1"), json!("Job"));
    job["spec"] = json!({"template": job["spec"]["template"]});
    for owner in [deployment("banned", "web", 2, json!({})), members, job] {
        cluster.apply_object(&owner).await?;
    }
    let refused = ["batch", "db", "web"].map(|name| format!("Refused AdmissionRefused {name}"));
    let report = wait_findings(hub, "banned", &refused.each_ref().map(String::as_str)).await;
    assert_eq!(report["compliant"], false);
    assert!(report["findings"].as_array().unwrap().iter().all(|finding| says(finding, "no tenant runs")), "{report:#}");

    // The Events stay for an hour, and must not keep the findings.
    cluster.delete("ValidatingAdmissionPolicyBinding", "ban").await?;
    ready_pods(cluster, "banned", 4).await;
    wait_findings(hub, "banned", &[]).await;
    Ok(())
}

#[tokio::test]
async fn pods_that_are_tied_to_a_node_stay_there() -> Result<()> {
    let fleet = with_one_infra_node().await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    steer(hub, cluster, "tied", "strategy: Replace").await?;
    let disk = claim(&json!({"name": "disk", "namespace": "tied"}), "ReadWriteOnce");
    let holder = pod("tied", "db", json!({"nodeName": WORKER, "volumes": claim_volume("disk")}));
    populate(cluster, "tied", &[network_volume("tied", "disk"), disk, holder], 1).await?;
    wait_findings(hub, "tied", &["Misplaced EnforceOnly db"]).await;

    let by_claim = pod("tied", "backup", json!({"volumes": claim_volume("disk")}));
    let by_hostname = pod("tied", "osd", json!({"nodeSelector": {HOST: WORKER}}));
    let pods = populate(cluster, "tied", &[by_claim, by_hostname], 3).await?;
    assert!(pods.iter().all(|pod| pod["spec"]["nodeName"] == WORKER && !is_steered(pod)), "{pods:#?}");
    assert!(is_steered(&bare_pod(cluster, "tied", "free").await?));
    Ok(())
}

#[tokio::test]
async fn an_opt_out_holds_until_it_lapses() -> Result<()> {
    let fleet = with_one_infra_node().await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    let before = uids(&populate(cluster, "busy", &[deployment("busy", "web", 2, json!({}))], 2).await?);
    let opt_out = |value: String| json!({"metadata": {"annotations": {"berth.dev/do-not-evict": value}}});
    cluster.patch("Namespace", "busy", opt_out("true".into())).await?;
    evict_from(hub, "busy", "").await?;
    wait_findings(hub, "busy", &["Misplaced DoNotEvict web"]).await;
    assert_eq!(evicted(cluster, "busy", &before).await?, 0);

    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(3);
    cluster.patch("Namespace", "busy", opt_out(soon.to_string())).await?;
    wait_findings(hub, "busy", &[]).await;
    assert_eq!(evicted(cluster, "busy", &before).await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_cordoned_node_gets_new_pods_but_no_move() -> Result<()> {
    let fleet = with_one_infra_node().await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    let before = uids(&populate(cluster, "upgrade", &[deployment("upgrade", "web", 2, json!({}))], 2).await?);
    cluster.patch("Node", "node-2", json!({"spec": {"unschedulable": true}})).await?;
    eventually_eq("the cordon's taint", true, async || {
        Ok(cluster.get("Node", "node-2").await?["spec"]["taints"]
            .to_string()
            .contains("node.kubernetes.io/unschedulable"))
    })
    .await;
    evict_from(hub, "upgrade", "").await?;
    let report = wait_findings(hub, "upgrade", &["Misplaced NoNodeFits web"]).await;
    assert!(report["findings"][0]["remedy"].as_str().is_some_and(|remedy| remedy.contains("uncordon")), "{report:#}");
    assert!(is_steered(&bare_pod(cluster, "upgrade", "new").await?));
    assert_eq!(evicted(cluster, "upgrade", &before).await?, 0);

    cluster.patch("Node", "node-2", json!({"spec": {"unschedulable": false}})).await?;
    wait_findings(hub, "upgrade", &[]).await;
    Ok(())
}

#[tokio::test]
async fn an_unusable_policy_stops_the_others_evictions() -> Result<()> {
    let fleet = with_one_infra_node().await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    let before = uids(&populate(cluster, "lower", &[deployment("lower", "web", 2, json!({}))], 2).await?);
    let broken = json!({"mode": "Enforce", "priority": 9, "nodeSelector": {"not a key": ""}});
    unchecked(hub, async || place(hub, "broken", "lower", broken.clone()).await).await?;
    wait_condition(hub, "NodePlacement", "berth-policies/broken", "Accepted", "False").await;
    evict_from(hub, "lower", "").await?;
    let report = wait_findings(hub, "lower", &["Misplaced PolicyUnusable web"]).await;
    assert!(says(&report["findings"][0], "berth-policies/broken"), "{report:#}");
    assert_eq!(evicted(cluster, "lower", &before).await?, 0);

    hub.delete("NodePlacement", "berth-policies/broken").await?;
    wait_findings(hub, "lower", &[]).await;
    Ok(())
}

#[tokio::test]
async fn a_policy_that_is_made_again_still_counts_its_move() -> Result<()> {
    let fleet = with_one_infra_node().await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    let singles = ["one", "two"].map(|name| deployment("again", name, 1, json!({})));
    let before = uids(&populate(cluster, "again", &singles, 2).await?);
    cluster.patch("Node", "node-2", json!({"metadata": {"annotations": {READY_ANNOTATION: "false"}}})).await?;
    for _ in 0..2 {
        evict_from(hub, "again", "eviction: {allow: [SingleReplica]}").await?;
        let uid = hub.get("NodePlacement", "berth-policies/again").await?["metadata"]["uid"].take();
        eventually_eq("the new policy's report", json!([uid, 1, "Queued"]), async || {
            let reports = hub.get("ClusterReport", "cluster-1").await?["policies"].take();
            let report = reports.as_array().into_iter().flatten().find(|report| report["name"] == "again");
            let fields = report.map(|report| json!([report["uid"], report["moving"], report["findings"][0]["reason"]]));
            Ok(fields.unwrap_or_default())
        })
        .await;
        hub.delete("NodePlacement", "berth-policies/again").await?;
        eventually_eq("the policy to have left the cluster", false, async || {
            Ok(cluster.get("Assignment", "berth-policies.all").await?["spec"].to_string().contains("again"))
        })
        .await;
    }
    assert_eq!(evicted(cluster, "again", &before).await?, 1);
    Ok(())
}
