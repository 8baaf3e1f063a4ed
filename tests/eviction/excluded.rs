//! A cloud that excludes its own namespaces from every webhook, as AKS does.

use super::*;

const CONFIGURATION: (&str, &str) = ("MutatingWebhookConfiguration", "berth-agent");
const MANAGED_BY: &str = "kubernetes.azure.com/managedby";

#[tokio::test]
async fn an_exclusion_stays_and_nothing_is_evicted_behind_it() -> Result<()> {
    let mut fleet = Fleet::with(1).nodes(2).start().await;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let cluster = &mut clusters[0];
    make_infra(cluster, "node-2").await?;
    let before = uids(&populate(cluster, "addon", &[deployment("addon", "web", 2, json!({}))], 2).await?);
    cluster.patch("Namespace", "addon", json!({"metadata": {"labels": {MANAGED_BY: "aks"}}})).await?;
    place_on_infra(hub, "addon", "{mode: Enforce, targets: [{namespaces: {names: [addon]}}]}").await?;
    wait_findings(hub, "addon", &["Misplaced EnforceOnly web"]).await;

    let exclusion = json!({"key": MANAGED_BY, "operator": "NotIn", "values": ["aks"]});
    let mut webhooks = cluster.get(CONFIGURATION.0, CONFIGURATION.1).await?["webhooks"].take();
    for webhook in webhooks.as_array_mut().into_iter().flatten() {
        let expressions = &mut webhook["namespaceSelector"]["matchExpressions"];
        *expressions = expressions.as_array().into_iter().flatten().chain([&exclusion]).cloned().collect();
    }
    cluster.patch(CONFIGURATION.0, CONFIGURATION.1, json!({"webhooks": webhooks})).await?;
    evict_from(hub, "addon", "").await?;
    // A new process registers anew, and remembers nothing.
    for _ in 0..2 {
        wait_findings(hub, "addon", &["Misplaced NamespaceExcluded web", "NotSteering NamespaceExcluded addon"]).await;
        cluster.agent.restart().await?;
    }
    eventually("a new registration with the exclusion", async || {
        let now = cluster.get(CONFIGURATION.0, CONFIGURATION.1).await?["webhooks"].take();
        ensure!(now[0]["clientConfig"] != webhooks[0]["clientConfig"], "the path is the old one");
        assert_eq!(
            [0, 1].map(|index| &now[index]["namespaceSelector"]),
            [0, 1].map(|index| &webhooks[index]["namespaceSelector"])
        );
        Ok(())
    })
    .await;
    assert_eq!(evicted(cluster, "addon", &before).await?, 0);

    cluster.patch("Namespace", "addon", json!({"metadata": {"labels": {MANAGED_BY: null}}})).await?;
    wait_findings(hub, "addon", &[]).await;
    assert_eq!(evicted(cluster, "addon", &before).await?, 2);
    let of_hub = hub.get("ValidatingWebhookConfiguration", "berth-policies").await?;
    assert_eq!(of_hub["metadata"]["annotations"]["admissions.enforcer/disabled"], "true");
    Ok(())
}
