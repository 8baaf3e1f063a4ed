//! Pods for whose replacement there is no node.

use super::*;

#[tokio::test]
async fn nothing_moves_if_no_node_fits() -> Result<()> {
    let mut fleet = with_infra_nodes().await?;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let cluster = &mut clusters[0];
    // Beside the worker, one infra node has each of these labels.
    let labels = json!({INFRA_ROLE: "", HOST: "gpu", "disk": "fast"});
    let taints = json!([{"key": "gpu", "effect": "NoSchedule"}]);
    let metadata = json!({"name": "gpu", "labels": labels});
    cluster
        .create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"taints": taints}}))
        .await?;
    cluster.patch("Node", "node-2", json!({"metadata": {"labels": {"rack": "a"}}})).await?;
    cluster
        .patch("Node", WORKER, json!({"metadata": {"labels": {"rack": "a", "disk": "fast", "pool": "apps"}}}))
        .await?;

    let term = json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "rival"}}});
    let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let large = json!([{"name": "main", "image": "main", "resources": {"requests": {"cpu": "2"}}}]);
    let volumes = claim_volume("files");
    let cases = [
        ("selector", json!({"nodeSelector": {"pool": "apps"}}), "Unsatisfiable", "fits: 5 not matching the selector"),
        ("taint", json!({"nodeSelector": {"disk": "fast"}}), "Unsatisfiable", "1 tainted gpu"),
        ("resources", json!({"containers": large}), "NoNodeFits", "3 short of cpu"),
        ("apart", json!({"nodeSelector": {"rack": "a"}, "affinity": apart}), "NoNodeFits", "1 ruled out by pod anti-"),
        ("volume", json!({"volumes": volumes}), "Unsatisfiable", "3 out of reach of the volume of claim files"),
    ];
    let mut objects = vec![
        local_volume("fit", "files", "ReadWriteMany"),
        claim(&json!({"name": "files", "namespace": "fit"}), "ReadWriteMany"),
        pod("fit", "rival", json!({"nodeName": "node-2"})),
    ];
    objects.extend(cases.iter().map(|(name, spec, ..)| deployment("fit", name, 1, spec.clone())));
    let before = uids(&populate(cluster, "fit", &objects, 6).await?);

    evict_from(hub, "fit", "eviction: {allow: [SingleReplica]}").await?;
    let findings = cases.each_ref().map(|(name, _, reason, _)| format!("Misplaced {reason} {name}"));
    let expected: Vec<_> = findings.iter().map(String::as_str).chain(["Unpinned NotSteered rival"]).collect();
    let report = wait_findings(hub, "fit", &expected).await;
    for (name, _, _, words) in cases {
        let is_own = |finding: &&Value| finding["name"].as_str().unwrap().starts_with(name);
        let finding = report["findings"].as_array().unwrap().iter().find(is_own).unwrap();
        assert!(says(finding, words), "{finding}");
        wait_events(cluster, "Deployment", &format!("fit/{name}"), &["MoveRefused"]).await;
    }
    assert_eq!(events(cluster, "fit", "ReplicaSet").await?.len(), 5);
    assert_eq!(evicted(cluster, "fit", &before).await?, 0);
    let told = events(cluster, "fit", "Deployment").await?;
    assert!(
        told.iter()
            .any(|event| event["type"] == "Warning" && says(event, "tainted gpu") && says(event, "add a toleration"))
    );

    // Events are written in order, so once that of a later move is there, a repeated refusal would be too.
    cluster.agent.restart().await?;
    populate(cluster, "later", &[deployment("later", "web", 2, json!({}))], 2).await?;
    evict_from(hub, "later", "").await?;
    wait_events(cluster, "Deployment", "later/web", &["MoveStarted", "MoveStarted", "Moved", "Moved"]).await;
    assert_eq!(uids(&events(cluster, "fit", "Deployment").await?), uids(&told), "a refusal is recorded twice");
    assert_eq!(evicted(cluster, "fit", &before).await?, 0);
    Ok(())
}
