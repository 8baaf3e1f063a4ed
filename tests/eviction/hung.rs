//! An agent that accepts connections and never answers, as the API server's own metrics see it.

use super::*;

const TIMEOUT: f64 = 3.0;

pub async fn delays_only_targeted_pods_and_only_once(hub: &Objects, cluster: &mut Cluster) -> Result<()> {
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
    let (calls, seconds) = waited(cluster).await;
    bare_pod(cluster, "untargeted", "first").await?;
    cluster.patch("Pod", "hung/before", json!({"metadata": {"labels": {"edited": "yes"}}})).await?;
    assert_eq!(waited(cluster).await, (calls, seconds), "the API server does not call the agent for these");
    assert!(!is_steered(&bare_pod(cluster, "hung", "meanwhile").await?));
    let after = waited(cluster).await;
    assert_eq!(after.0 - calls, 1.0, "three policies cause one call");
    assert!((TIMEOUT / 2.0..TIMEOUT * 2.0).contains(&(after.1 - seconds)), "it lasts one timeout: {seconds} {after:?}");
    cluster.agent.resume()
}

/// How often the API server has called the pod webhooks, and for how many seconds in all.
async fn waited(cluster: &Cluster) -> (f64, f64) {
    let metrics = kubectl(cluster, &["get", "--raw", "/metrics"]).await.success();
    let total = |suffix| {
        let name = format!("apiserver_admission_webhook_admission_duration_seconds_{suffix}{{name=\"pods-");
        let lines = metrics.lines().filter(|line| line.starts_with(&name));
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
    };
    (total("count"), total("sum"))
}
