//! `failurePolicy: Fail`, while no agent answers.

use super::*;

const POLICY: &str = "
mode: Enforce
failurePolicy: Fail
targets: [{namespaces: {selector: {}}, podSelector: {matchExpressions: [{key: app, operator: NotIn, values: [free]}]}}]";

#[tokio::test]
async fn only_targeted_pods_are_refused_and_none_that_the_agent_needs() -> Result<()> {
    let mut fleet = Fleet::with(1).nodes(2).agent_flags(&["--protect-namespaces=bank-*"]).start().await;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let cluster = &mut clusters[0];
    make_infra(cluster, "node-2").await?;
    populate(cluster, "shop", &[], 0).await?;
    place_on_infra(hub, "closed", POLICY).await?;
    let protected = ["Protected Protected berth-agent", "Protected Protected kube-system"];
    wait_findings(hub, "closed", &[&protected[..], &["FailsOpen FailClosedNotAllowed pods"]].concat()).await;
    cluster.agent.kill();
    assert!(!is_steered(&bare_pod(cluster, "shop", "unsteered").await?), "the cluster has not allowed it");
    cluster.delete("Pod", "shop/unsteered").await?;

    cluster.agent.set_flags(&["--allow-fail-closed"]);
    cluster.agent.restart().await?;
    wait_findings(hub, "closed", &protected).await;
    assert!(is_steered(&bare_pod(cluster, "shop", "steered").await?));

    cluster.agent.kill();
    for namespace in ["new", "bank-1", "openshift-dns", "calico-system", "calicolor"] {
        populate(cluster, namespace, &[], 0).await?;
    }
    let mut daemon = pod("shop", "daemon", json!({}));
    daemon["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "daemon", "uid": "1", "controller": true}]);
    let mut disk = pod("shop", "disk", json!({}));
    disk["metadata"]["labels"]["cdi.kubevirt.io"] = json!("importer");
    disk["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "name": "disk", "uid": "2", "controller": true}]);
    let plain = |namespace, app| pod(namespace, app, json!({}));
    let cases = [
        (plain("shop", "web"), true),
        (plain("new", "web"), true),
        (plain("calicolor", "web"), true),
        (plain("shop", "free"), false),
        (plain("shop", "konnectivity-agent"), false),
        (pod("shop", "bound", json!({"nodeName": WORKER})), false),
        (daemon, false),
        (disk, false),
        (plain("berth-agent", "web"), false),
        (plain("kube-system", "web"), false),
        (plain("bank-1", "web"), false),
        (plain("openshift-dns", "web"), false),
        (plain("calico-system", "web"), false),
    ];
    for (pod, refused) in cases {
        let error = cluster.apply_object(&pod).await.err().map(|error| format!("{error:#}"));
        assert_eq!(
            error.as_ref().map(|error| error.contains("failed calling webhook")),
            refused.then_some(true),
            "{pod} {error:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_api_server_tells_pods_apart_by_prefix_resource_and_owner_kind() -> Result<()> {
    let mut fleet = Fleet::with(1).nodes(2).agent_flags(&["--allow-fail-closed"]).start().await;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let cluster = &mut clusters[0];
    make_infra(cluster, "node-2").await?;
    let target = "{namespaces: {names: ['team-*']}, resources: [nvidia.com/gpu], ownerKinds: [Job, Deployment]}";
    let spec = format!(
        "{{mode: Enforce, combine: Additive, failurePolicy: Fail, whenUnsatisfiable: Pend, targets: [{target}]}}"
    );
    place_on_infra(hub, "gpu", &spec).await?;
    wait_findings(hub, "gpu", &[]).await;

    let cases = [
        // The namespace, the GPUs, the owner's kind, and whether the policy targets the pod.
        ("team-a", Some(1), "Job", true),
        ("team-a", Some(1), "ReplicaSet", true),
        ("team-a", Some(1), "StatefulSet", false),
        ("team-a", Some(0), "Job", false),
        ("team-a", None, "Job", false),
        ("teams", Some(1), "Job", false),
    ];
    for round in ["up", "down"] {
        for (number, (namespace, gpus, kind, is_targeted)) in cases.into_iter().enumerate() {
            let namespace = format!("{namespace}-{round}");
            cluster.apply(&format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {namespace}}}}}")).await?;
            let mut new = pod(&namespace, &format!("pod-{number}"), json!({}));
            new["metadata"]["labels"]["pod-template-hash"] = json!("x");
            new["metadata"]["ownerReferences"] =
                json!([{"apiVersion": "apps/v1", "kind": kind, "name": "owner-x", "uid": "1", "controller": true}]);
            if let Some(gpus) = gpus {
                new["spec"]["containers"][0]["resources"] = json!({"limits": {"nvidia.com/gpu": gpus.to_string()}});
            }
            let is_affected = match cluster.apply_object(&new).await {
                Ok(stored) => round == "up" && is_steered(&stored),
                Err(error) => round == "down" && format!("{error:#}").contains("failed calling webhook"),
            };
            assert_eq!(is_affected, is_targeted, "with the agent {round}: {new}");
        }
        cluster.agent.kill();
    }
    Ok(())
}
