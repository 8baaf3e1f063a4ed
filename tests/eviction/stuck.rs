//! Moves that must not start, one that goes wrong, and steering that admission would refuse.

use std::time::Duration;

use super::*;

const POLICY: &str = "mode: Evict\ntargets: [{namespaces: {names: [apps, vault]}}]";
const PROTECTED: &str = "Protected Protected vault";
const STUCK: [&str; 4] = [
    "Misplaced DisruptionBudget budgeted",
    "Misplaced SeveralBudgets doubled",
    "Misplaced NoNodeFits large",
    PROTECTED,
];

fn budget(name: &str, app: &str, min_available: u32) -> Value {
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}});
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name, "namespace": "apps"}, "spec": spec})
}

async fn load(cluster: &Objects) -> Result<Vec<Value>> {
    make_infra(cluster, "node-2").await?;
    cluster.patch_status("Node", "node-2", json!({"allocatable": {"cpu": "1"}})).await?;
    for name in ["apps", "vault"] {
        cluster.apply_object(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await?;
    }
    let large = json!({"containers": [{"name": "main", "image": "main", "resources": {"requests": {"cpu": "2"}}}]});
    let pairs = [("budgeted", json!({})), ("doubled", json!({})), ("large", large), ("web", json!({}))];
    let budgets = [budget("all", "budgeted", 2), budget("one", "doubled", 1), budget("other", "doubled", 1)];
    for object in pairs.map(|(name, spec)| deployment("apps", name, 2, spec)).iter().chain(&budgets) {
        cluster.apply_object(object).await?;
    }
    Ok(ready_pods(cluster, "apps", 8).await)
}

/// Starts one cluster with the workloads, and returns the UIDs of their pods too.
async fn start(agent_flags: &[&str]) -> Result<(Fleet, BTreeSet<String>)> {
    let flags = [&["--protect-namespaces=vau*"], agent_flags].concat();
    let fleet = Fleet::with(1).nodes(2).agent_flags(&flags).start().await;
    let pods = uids(&load(&fleet.clusters[0]).await?);
    Ok((fleet, pods))
}

async fn evict_with_short_timeout(hub: &Objects) -> Result<()> {
    place_on_infra(hub, "infra", &format!("{POLICY}\neviction: {{timeout: 3s}}")).await
}

fn all_for(reason: &str) -> [String; 4] {
    ["budgeted", "doubled", "large", "web"].map(|name| format!("Misplaced {reason} {name}"))
}

#[tokio::test]
async fn an_agent_capped_at_enforce_moves_nothing_and_audit_previews_the_moves() -> Result<()> {
    let (fleet, before) = start(&["--max-mode=Enforce"]).await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    evict_with_short_timeout(hub).await?;
    let capped = all_for("MaxMode");
    let report = wait_findings(hub, "infra", &[&capped[0], &capped[1], &capped[2], &capped[3], PROTECTED]).await;
    assert_eq!(report["mode"], "Enforce");
    let policy = cluster.dir().join("policy.json");
    std::fs::write(&policy, hub.get("NodePlacement", "berth-policies/infra").await?.to_string())?;
    // An agent that may evict finds the same obstacles, which are in `STUCK`.
    let expected = [
        "Blocked DisruptionBudget budgeted",
        "Blocked SeveralBudgets doubled",
        "Move  web",
        "Pending NoNodeFits large",
    ];
    eventually_eq("the preview", json!(expected), async || {
        let output = berth(cluster, &["audit", "-f", policy.to_str().unwrap(), "-o", "json"]).await;
        let fate = |pod: &Value| {
            let [outcome, reason, name] =
                ["outcome", "reason", "name"].map(|field| pod[field].as_str().unwrap_or_default());
            format!("{outcome} {reason} {}", name.split('-').next().unwrap())
        };
        Ok(json!(BTreeSet::from_iter(parse(&output.stdout)["preview"]["pods"].as_array().unwrap().iter().map(fate))))
    })
    .await;
    assert!(!is_steered(&bare_pod(cluster, "vault", "secret").await?));
    assert_eq!(evicted(cluster, "apps", &before).await?, 0);
    Ok(())
}

#[tokio::test]
async fn no_pod_is_moved_while_the_webhook_is_unreachable() -> Result<()> {
    // The agent listens somewhere else than where it tells the API server to call.
    let elsewhere = berth_sandbox::Port::reserve()?;
    let (fleet, before) = start(&[&format!("--webhook-listen={elsewhere}")]).await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    evict_with_short_timeout(hub).await?;
    let cut_off = all_for("WebhookUnreachable");
    let findings = ["NotSteering WebhookUnreachable pods", &cut_off[0], &cut_off[1], STUCK[2], &cut_off[3], PROTECTED];
    wait_findings(hub, "infra", &findings).await;
    assert_eq!(evicted(cluster, "apps", &before).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_move_that_is_unsafe_or_has_failed_is_reported_and_not_repeated() -> Result<()> {
    let (mut fleet, before) = start(&[]).await?;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let cluster = &mut clusters[0];

    // Pods no longer become Ready on the infra node. The budgets refuse first, which must not hold up the move of web.
    cluster.patch("Node", "node-2", json!({"metadata": {"annotations": {READY_ANNOTATION: "false"}}})).await?;
    evict_with_short_timeout(hub).await?;
    let failed = ["MoveFailed MoveFailed web", "Misplaced MoveFailed web"];
    let report = wait_findings(hub, "infra", &[&STUCK[..], &failed].concat()).await;
    assert_eq!(report["failedMoves"], 1);
    explanations_agree(cluster, &report, &["MoveFailed", "NoNodeFits"]).await;
    wait_events(cluster, "Deployment", "apps/web", &["MoveFailed", "MoveStarted"]).await;
    for refusing in ["apps/budgeted", "apps/doubled"] {
        wait_events(cluster, "Deployment", refusing, &["MoveRefused"]).await;
    }

    // The failed move keeps its place across a restart, so a budget that now allows an eviction leads to none.
    cluster.agent.kill();
    cluster.delete("PodDisruptionBudget", "apps/all").await?;
    cluster.agent.restart().await?;
    let queued = ["Misplaced Queued budgeted", "Misplaced Queued doubled", STUCK[2], PROTECTED];
    wait_findings(hub, "infra", &[&queued[..], &failed].concat()).await;
    consistently("one pod is evicted", Duration::from_secs(2), async || {
        ensure!(evicted(cluster, "apps", &before).await? == 1);
        Ok(())
    })
    .await;

    // Once web recovers, others may move. Web itself moves again only under a changed policy.
    cluster.agent.kill();
    cluster.patch("Node", "node-2", json!({"metadata": {"annotations": {READY_ANNOTATION: null}}})).await?;
    ready_pods(cluster, "apps", 8).await;
    cluster.agent.restart().await?;
    wait_findings(hub, "infra", &[&STUCK[1..], &failed[1..]].concat()).await;
    place_on_infra(hub, "infra", POLICY).await?;
    let report = wait_findings(hub, "infra", &STUCK[1..]).await;
    explanations_agree(cluster, &report, &["SeveralBudgets"]).await;
    assert_eq!(evicted(cluster, "apps", &before).await?, 4);
    eventually_eq("the record", Value::Null, async || {
        Ok(cluster.get("Assignment", "berth-policies.all").await?["status"]["moves"][0].clone())
    })
    .await;
    Ok(())
}

/// `berth explain pod` gives the agent's reason for a Misplaced pod with each of these.
async fn explanations_agree(cluster: &ControlPlane, report: &Value, reasons: &[&str]) {
    for reason in reasons {
        let mut findings = report["findings"].as_array().unwrap().iter();
        let finding = findings.find(|finding| finding["type"] == "Misplaced" && finding["reason"] == *reason).unwrap();
        let args = ["explain", "pod", finding["name"].as_str().unwrap(), "-n", "apps", "-o", "json"];
        eventually_eq("the explanation", json!([1, reason, finding["remedy"]]), async || {
            let output = berth(cluster, &args).await;
            let first = parse(&output.stdout)["obstacles"][0].take();
            Ok(json!([output.code, first["reason"], first["remedy"]]))
        })
        .await;
    }
}

#[tokio::test]
async fn steering_never_gets_a_pod_refused() -> Result<()> {
    let plugins = "--enable-admission-plugins=PodNodeSelector,PodTolerationRestriction";
    let fleet = Fleet::with(1).nodes(2).apiserver_flags(&[plugins]).start().await;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    make_infra(cluster, "node-2").await?;
    let fences = [
        ("pinned", "node-selector", format!("{INFRA_ROLE}=other")),
        ("strict", "tolerationsWhitelist", json!([{"operator": "Exists", "effect": "NoExecute"}]).to_string()),
        ("agreeing", "node-selector", "kubernetes.io/hostname=node-2".into()),
    ];
    for (name, key, value) in &fences {
        let metadata = json!({"name": name, "annotations": {format!("scheduler.alpha.kubernetes.io/{key}"): value}});
        cluster.apply_object(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await?;
    }
    let spec = "{mode: Enforce, strategy: Replace, targets: [{namespaces: {names: [pinned, strict, agreeing]}}]}";
    place_on_infra(hub, "fenced", spec).await?;
    wait_findings(hub, "fenced", &[]).await;
    for (name, ..) in fences {
        assert_eq!(is_steered(&bare_pod(cluster, name, name).await?), name == "agreeing", "{name}");
    }
    wait_findings(hub, "fenced", &["Misplaced NamespaceSelector pinned", "Misplaced TolerationWhitelist strict"]).await;
    Ok(())
}
