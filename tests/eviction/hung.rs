//! An agent that accepts connections and never answers, as the API server's own metrics see it.

use super::*;

#[tokio::test]
async fn delays_only_targeted_pods_and_only_once() -> Result<()> {
    let mut fleet = with_infra_nodes().await?;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let cluster = &mut clusters[0];
    cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: hung, labels: {a: '1', b: '1'}}}").await?;
    populate(cluster, "untargeted", &[], 0).await?;
    let targets = [
        ("by-name", "names: [hung]"),
        ("by-a", "selector: {matchLabels: {a: '1'}}"),
        ("by-b", "selector: {matchLabels: {b: '1'}}"),
    ];
    for (name, target) in targets {
        place_on_infra(hub, name, &format!("{{mode: Enforce, targets: [{{namespaces: {{{target}}}}}]}}")).await?;
        wait_findings(hub, name, &[]).await;
    }
    assert!(is_steered(&bare_pod(cluster, "hung", "before").await?));

    cluster.agent.pause()?;
    let before = calls(cluster).await;
    bare_pod(cluster, "untargeted", "first").await?;
    cluster.patch("Pod", "hung/before", json!({"metadata": {"labels": {"edited": "yes"}}})).await?;
    assert_eq!(calls(cluster).await, before, "the API server does not call the agent for these");
    assert!(!is_steered(&bare_pod(cluster, "hung", "meanwhile").await?));
    assert_eq!(calls(cluster).await - before, 1.0, "three policies cause one call");
    let webhooks = cluster.get("MutatingWebhookConfiguration", "berth-agent").await?["webhooks"].take();
    assert!(webhooks.as_array().unwrap().iter().all(|webhook| webhook["timeoutSeconds"] == 3), "{webhooks:#}");
    cluster.agent.resume()
}

/// How often the API server has called the pod webhooks.
async fn calls(cluster: &Cluster) -> f64 {
    let metrics = kubectl(cluster, &["get", "--raw", "/metrics"]).await.success();
    let series = "apiserver_admission_webhook_admission_duration_seconds_count{name=\"pods-";
    replicas::sum(&metrics, |line| line.starts_with(series)).expect("the API server counts the calls")
}
