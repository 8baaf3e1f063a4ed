//! Moves that only the API server's own admission can judge.

use axum::{Json, Router, routing::post};
use berth_runtime::webhook;
use berth_sandbox::{Port, TERMINATION_ANNOTATION};
use k8s_openapi::ByteString;
use kube::api::{Api, DynamicObject, PostParams};

use super::*;

/// Each topic has namespaces and policies of its own.
#[tokio::test]
async fn a_pod_is_evicted_only_if_admission_returns_a_replacement_that_runs() -> Result<()> {
    let fleet = Fleet::with(1).nodes(2).start().await;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    make_infra(cluster, "node-2").await?;
    cluster.patch_status("Node", "node-2", json!({"allocatable": {"cpu": "2"}})).await?;
    cluster.patch("Node", WORKER, json!({"metadata": {"labels": {"pool": "apps"}}})).await?;
    tokio::try_join!(
        pod_security_refuses_the_replacement(hub, cluster),
        a_full_quota_is_no_obstacle_but_an_exceeded_one_is(hub, cluster),
        pods_move_with_their_claims(hub, cluster),
        the_template_counts_and_not_the_resized_pod(hub, cluster),
        a_later_webhook_changes_the_replacement(hub, cluster),
        a_pod_that_is_slow_to_end_causes_no_warning(hub, cluster),
    )?;
    let configuration = cluster.get("MutatingWebhookConfiguration", "berth-agent").await?;
    let url = configuration["webhooks"][0]["clientConfig"]["url"].as_str().unwrap_or_default();
    assert!(url.contains("/pods/"), "the path tells replicas which policies pods are evicted by: {url}");
    Ok(())
}

/// Waits until the namespace has this many pods, all Ready on the infra node.
async fn wait_moved(hub: &Objects, cluster: &Objects, namespace: &str, count: usize) {
    wait_condition(hub, "NodePlacement", &format!("berth-policies/{namespace}"), "Compliant", "True").await;
    let pods = ready_pods(cluster, namespace, count).await;
    assert!(pods.iter().all(|pod| pod["spec"]["nodeName"] == "node-2" && is_steered(pod)), "{pods:#?}");
}

fn requesting(cpu: &str) -> Value {
    json!({"containers": [{"name": "main", "image": "main", "resources": {"requests": {"cpu": cpu}}}]})
}

async fn pod_security_refuses_the_replacement(hub: &Objects, cluster: &Objects) -> Result<()> {
    let before = uids(&populate(cluster, "strict", &[deployment("strict", "web", 2, json!({}))], 2).await?);
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    cluster.patch("Namespace", "strict", json!({"metadata": {"labels": labels}})).await?;
    evict_from(hub, "strict", "").await?;
    let report = wait_findings(hub, "strict", &["Misplaced AdmissionRefused web"]).await;
    assert!(says(&report["findings"][0], "violates PodSecurity"), "{report:#}");
    assert_eq!(evicted(cluster, "strict", &before).await?, 0);
    Ok(())
}

async fn a_full_quota_is_no_obstacle_but_an_exceeded_one_is(hub: &Objects, cluster: &Objects) -> Result<()> {
    let mut web = deployment("quota", "web", 2, requesting("100m"));
    web["spec"]["template"]["metadata"]["annotations"] = json!({TERMINATION_ANNOTATION: "2"});
    let before = uids(&populate(cluster, "quota", &[web], 2).await?);
    let limit = async |name: &str, resource: &str, amount: &str| {
        let (metadata, spec) = (json!({"name": name, "namespace": "quota"}), json!({"hard": {resource: amount}}));
        cluster
            .apply_object(&json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec}))
            .await?;
        eventually("the quota to be counted", async || {
            let status = cluster.get("ResourceQuota", &format!("quota/{name}")).await?["status"].take();
            ensure!(status["hard"][resource] == amount && status["used"][resource].is_string(), "{status}");
            Ok(())
        })
        .await;
        anyhow::Ok(())
    };
    limit("count", "pods", "2").await?;
    limit("processor", "requests.cpu", "150m").await?;
    evict_from(hub, "quota", "").await?;
    let report = wait_findings(hub, "quota", &["Misplaced AdmissionRefused web"]).await;
    assert!(says(&report["findings"][0], "processor has no room for requests.cpu"), "{report:#}");
    assert_eq!(evicted(cluster, "quota", &before).await?, 0);

    limit("processor", "requests.cpu", "200m").await?;
    wait_moved(hub, cluster, "quota", 2).await;
    Ok(())
}

/// The evicted pod holds its ReadWriteOnce claim during the dry run, and a ReplicaSet's still does after it.
async fn pods_move_with_their_claims(hub: &Objects, cluster: &Objects) -> Result<()> {
    let mount = json!([{"name": "main", "image": "main", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}]);
    let mut members = deployment("claims", "db", 2, json!({"containers": mount}));
    (members["kind"], members["spec"]["serviceName"]) = (json!("StatefulSet"), json!("db"));
    members["spec"]["volumeClaimTemplates"] = json!([claim(&json!({"name": "data"}), "ReadWriteOnce")]);
    let mut single = deployment("claims", "files", 1, json!({"volumes": claim_volume("files")}));
    single["spec"]["template"]["metadata"]["annotations"] = json!({TERMINATION_ANNOTATION: "2"});

    let mut objects = Vec::from(["data-db-0", "data-db-1", "files"].map(|claim| network_volume("claims", claim)));
    objects.extend([claim(&json!({"name": "files", "namespace": "claims"}), "ReadWriteOnce"), members, single]);
    populate(cluster, "claims", &objects, 3).await?;
    evict_from(hub, "claims", "eviction: {allow: [SingleReplica, StatefulSet]}").await?;
    wait_moved(hub, cluster, "claims", 3).await;
    Ok(())
}

async fn the_template_counts_and_not_the_resized_pod(hub: &Objects, cluster: &ControlPlane) -> Result<()> {
    let pods = populate(cluster, "resized", &[deployment("resized", "web", 2, requesting("3"))], 2).await?;
    let smaller = json!({"spec": requesting("100m")}).to_string();
    for pod in &pods {
        // The API server lets a pod be resized only if its kubelet reports the containers' resources.
        let (name, mut statuses) =
            (pod["metadata"]["name"].as_str().unwrap(), pod["status"]["containerStatuses"].clone());
        statuses[0]["resources"] = json!({"requests": {"cpu": "100m"}});
        cluster.patch_status("Pod", &format!("resized/{name}"), json!({"containerStatuses": statuses})).await?;
        kubectl(cluster, &["patch", "pod", name, "-n", "resized", "--subresource=resize", "-p", &smaller])
            .await
            .success();
    }
    evict_from(hub, "resized", "").await?;
    let report = wait_findings(hub, "resized", &["Misplaced NoNodeFits web"]).await;
    assert!(says(&report["findings"][0], "short of cpu"), "{report:#}");
    assert_eq!(evicted(cluster, "resized", &uids(&pods)).await?, 0);
    Ok(())
}

/// The webhook sorts after Berth's, as Kyverno's does, and gives every pod the selector key of the worker's pool.
async fn a_later_webhook_changes_the_replacement(hub: &Objects, cluster: &Objects) -> Result<()> {
    let add_pool = async |Json(review): Json<Value>| {
        let mut selector = review["request"]["object"]["spec"]["nodeSelector"].clone();
        selector["pool"] = json!("apps");
        let patch = json!([{"op": "add", "path": "/spec/nodeSelector", "value": selector}]).to_string();
        let response = json!({
            "uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": ByteString(patch.into()),
        });
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    let port = Port::reserve()?;
    let options = webhook::Options {
        webhook_cert_dir: None,
        webhook_listen: port.address(),
        webhook_service: None,
        webhook_url: Some(format!("https://{port}").parse()?),
        ca_lifetime: std::time::Duration::from_hours(24),
    };
    let server = webhook::Server::bind(&cluster.client(), "default", "mutator", &options).await?;
    let namespaces =
        json!([{"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["merged", "replaced"]}]);
    let mutator = json!({
        "name": "mutate.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": server.endpoint.client_config("/mutate"), "namespaceSelector": {"matchExpressions": namespaces},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    let scenario = async {
        cluster
            .apply_object(&json!({
                "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
                "metadata": {"name": "kyverno"}, "webhooks": [mutator],
            }))
            .await?;
        let before = uids(&populate(cluster, "merged", &[deployment("merged", "web", 2, json!({}))], 2).await?);
        populate(cluster, "replaced", &[deployment("replaced", "web", 2, json!({}))], 2).await?;
        evict_from(hub, "merged", "").await?;
        evict_from(hub, "replaced", "strategy: Replace").await?;
        wait_moved(hub, cluster, "replaced", 2).await;

        // No node has both keys, so the second call takes the first one's patch back.
        wait_findings(hub, "merged", &["Misplaced ReplacementNotSteered web"]).await;
        assert_eq!(evicted(cluster, "merged", &before).await?, 0);
        assert_eq!(bare_pod(cluster, "merged", "new").await?["spec"]["nodeSelector"], json!({"pool": "apps"}));
        Ok(())
    };
    tokio::select! {
        served = server.serve(Router::new().route("/mutate", post(add_pool))) => anyhow::bail!("it stopped: {served:?}"),
        outcome = scenario => outcome,
    }
}

async fn a_pod_that_is_slow_to_end_causes_no_warning(hub: &Objects, cluster: &Objects) -> Result<()> {
    let mut web = deployment("slow", "web", 2, json!({"volumes": [{"name": "tmp", "emptyDir": {}}]}));
    web["spec"]["template"]["metadata"]["annotations"] = json!({TERMINATION_ANNOTATION: "8"});
    populate(cluster, "slow", &[web], 2).await?;
    evict_from(hub, "slow", "eviction: {scratchVolumes: [tmp]}").await?;
    wait_moved(hub, cluster, "slow", 2).await;
    wait_events(cluster, "Deployment", "slow/web", &["MoveStarted", "MoveStarted", "Moved", "Moved"]).await;
    let told = events(cluster, "slow", "Deployment").await?;
    assert!(told.iter().all(|event| event["type"] == "Normal"), "{told:#?}");
    Ok(())
}

#[tokio::test]
async fn the_agent_needs_to_dry_run_pods_and_cannot_create_one() -> Result<()> {
    let fleet = Fleet::with(1).nodes(2).start().await;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    make_infra(cluster, "node-2").await?;
    let before = uids(&populate(cluster, "rule", &[deployment("rule", "web", 2, json!({}))], 2).await?);
    let agent = Objects::connect(&cluster.kubeconfig_for("berth-agent", "berth-agent").await?).await?;
    let kind = kube::api::ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&());
    let pods = Api::<DynamicObject>::namespaced_with(agent.client(), "rule", &kind);
    let own = serde_json::from_value(pod("rule", "own", json!({})))?;
    let dry_run = PostParams { dry_run: true, field_manager: None };
    pods.create(&dry_run, &own).await?;
    let refusal = pods.create(&PostParams::default(), &own).await.expect_err("the agent has created a pod").to_string();
    assert!(refusal.contains("only as a dry run"), "{refusal}");

    let role = "berth-agent:berth-agent";
    let mut rules = cluster.get("ClusterRole", role).await?["rules"].take();
    rules.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["pods"]));
    cluster.patch("ClusterRole", role, json!({"rules": rules})).await?;
    eventually_eq("the dry run to be forbidden", true, async || Ok(pods.create(&dry_run, &own).await.is_err())).await;
    evict_from(hub, "rule", "").await?;
    let report = wait_findings(hub, "rule", &["Misplaced NoPermission web"]).await;
    assert!(says(&report["findings"][0], "\"create pods\""), "{report:#}");
    assert_eq!(evicted(cluster, "rule", &before).await?, 0);
    Ok(())
}
