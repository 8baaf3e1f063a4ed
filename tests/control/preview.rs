//! `berth plan --live --pods` as a pull request's check runs it, and then the change itself, with a stop on the way.

use super::*;
use crate::lifecycle::connected;

const POLICY: &str = "berth-policies/blog";
const CHANGE: &str = "
apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: blog, namespace: berth-policies, labels: {kustomize.toolkit.fluxcd.io/name: fleet}}
spec:
  placementRef: {name: all}
  mode: Evict
  targets: [{namespaces: {names: [blog]}}]
  nodeSelector: {node-role.kubernetes.io/infra: ''}
  tolerations: [{key: node-role.kubernetes.io/infra, operator: Exists}]
---
apiVersion: berth.dev/v1alpha1
kind: LabelPropagation
metadata: {name: tier, namespace: berth-policies}
spec:
  placementRef: {name: all}
  mode: Enforce
  rules: [{from: Inline, to: Node, targetSelector: {matchLabels: {kubernetes.io/hostname: node-1}}, inline: {labels: {tier: web}}}]
";

/// Plans [`CHANGE`] with only the permissions of the shipped Role.
async fn plan(hub: &ControlPlane, format: &str) -> Result<String> {
    hub.apply(include_str!("../../examples/ci/role.yaml")).await?;
    let (kubeconfig, file) = (hub.kubeconfig_for("berth-policies", "berth-plan").await?, hub.dir().join("change.yaml"));
    std::fs::write(&file, CHANGE)?;
    let [kubeconfig, file] = [kubeconfig, file].map(|path| path.display().to_string());
    Ok(eventually("the Role to apply", async || {
        let output =
            berth(hub, &["plan", "--live", "--pods", "-f", &file, "--kubeconfig", &kubeconfig, "-o", format]).await;
        ensure!(output.code == Some(1), "{output:#?}");
        Ok(output.stdout)
    })
    .await)
}

pub async fn lists_who_cannot_answer(fleet: &mut Fleet, has_released_agent: bool) -> Result<()> {
    fleet.clusters[1].agent.kill();
    eventually_eq("the link", false, async || {
        Ok(fleet.hub.get("ClusterReport", "cluster-2").await?["link"]["connected"] == true)
    })
    .await;
    wait_condition(&fleet.hub, "Placement", "berth-policies/all", "PlacementSatisfied", "True").await;
    let preview = parse(&plan(&fleet.hub, "json").await?)["preview"].take();
    let answers = rows(list(&preview["clusters"]), &["name", "unanswered"]);
    assert_eq!(answers[0], "cluster-2 its agent is not connected");
    assert_eq!(answers[1].starts_with("cluster-3 the agent is too old"), has_released_agent, "{answers:?}");
    assert_eq!(preview["unanswered"], 1 + u32::from(has_released_agent));
    let comment = plan(&fleet.hub, "markdown").await?;
    let first_heading = comment.lines().find(|line| line.starts_with("#### ")).unwrap_or_default();
    assert!(first_heading.contains("did not answer") && comment.contains("| `cluster-1` | `blog/web-"), "{comment}");
    fleet.clusters[1].agent.restart().await?;
    connected(&fleet.clusters[1].agent).await;
    Ok(())
}

/// The pods, nodes and Assignments of every cluster.
async fn state(fleet: &Fleet) -> Result<Vec<Value>> {
    let mut state = Vec::new();
    for cluster in &fleet.clusters {
        state.extend(cluster.list("Pod", "blog").await?);
        state.extend(cluster.list("Node", "").await?.iter().map(|node| node["metadata"]["labels"].clone()));
        state.extend(cluster.list("Assignment", "").await?.iter().map(|assignment| assignment["spec"].clone()));
    }
    Ok(state)
}

pub async fn names_the_pods_that_then_move(fleet: &Fleet) -> Result<()> {
    let (hub, clusters) = (&fleet.hub, &fleet.clusters);
    eventually_eq("the upgraded agent", true, async || {
        Ok(hub.get("ClusterReport", "cluster-3").await?["link"].to_string().contains("Previews"))
    })
    .await;
    clusters[0].apply_object(&deployment("blog", "lone", 1, json!({}))).await?;
    ready_pods(&clusters[0], "blog", REPLICAS + 1).await;
    let before = state(fleet).await?;
    let preview = parse(&plan(hub, "json").await?)["preview"].take();
    assert_eq!(
        preview["counts"],
        json!({"pending": 0, "blocked": 1, "moved": 9, "taints": 0, "labels": 3}),
        "{preview:#}"
    );
    assert_eq!((state(fleet).await?, hub.list("Preview", "").await?), (before, Vec::new()));
    let mut named = BTreeSet::new();
    for cluster in list(&preview["clusters"]) {
        let pods = list(&cluster["pods"]).iter().filter(|pod| pod["outcome"] == "Move");
        named.extend(pods.map(|pod| json!([cluster["name"], pod["name"], pod["node"]]).to_string()));
        assert_eq!(rows(list(&cluster["keys"]), &["change", "name", "key", "new"]), ["Add node-1 tier web"]);
    }
    assert_eq!(rows(&list(&preview["clusters"][0]["pods"])[..1], &["outcome", "reason"]), ["Blocked SingleReplica"]);
    clusters[0].delete("Deployment", "blog/lone").await?;
    ready_pods(&clusters[0], "blog", REPLICAS).await;

    for cluster in clusters {
        hold_replacements(cluster, true).await?;
    }
    hub.apply(CHANGE).await?;
    wait_moved(clusters, "blog", 1).await;
    a_lower_mode_stops_every_group_until_it_is_undone(fleet).await?;
    wait_moved(clusters, "blog", REPLICAS).await;

    let moves = history(hub, "--evictions --policy blog", 9).await;
    let moved = moves.iter().map(|entry| json!([entry["cluster"], entry["pod"], entry["fromNode"]]).to_string());
    assert_eq!(BTreeSet::from_iter(moved), named);
    assert_eq!(clusters[2].get("Node", WORKER).await?["metadata"]["labels"]["tier"], "web");
    Ok(())
}

async fn a_lower_mode_stops_every_group_until_it_is_undone(fleet: &Fleet) -> Result<()> {
    let (hub, clusters) = (&fleet.hub, &fleet.clusters);
    let groups = json!({"decisionStrategy": {"groupStrategy": {"clustersPerDecisionGroup": 1}}});
    hub.patch("Placement", "berth-policies/all", json!({"spec": groups})).await?;
    eventually_eq("the groups", 3, async || Ok(hub.list("PlacementDecision", "berth-policies").await?.len())).await;
    let rollout = json!({"type": "ProgressivePerGroup", "minSuccessTime": "1h", "progressDeadline": "2h"});
    hub.patch("NodePlacement", POLICY, json!({"spec": {"mode": "Audit", "rollout": rollout}})).await?;
    wait_reasons(hub, "cluster-1", "blog", &["AuditOnly"]).await;
    for cluster in &clusters[1..] {
        eventually_eq("the policy in a later group", ["Evict StricterEdit".to_owned()], async || {
            let assigned = cluster.get("Assignment", "berth-policies.all").await?["spec"]["policies"].take();
            let own = list(&assigned).iter().filter(|policy| policy["name"] == "blog");
            let own =
                own.map(|policy| json!({"mode": policy["spec"]["mode"], "reason": policy["restriction"]["reason"]}));
            Ok(rows(&Vec::from_iter(own), &["mode", "reason"]))
        })
        .await;
    }
    stays_at_one_move(clusters, "blog").await?;

    let revisions = json_of(hub, "rollout history blog").await;
    assert_eq!(
        rows(list(&revisions["revisions"]), &["revision", "current", "changed"]),
        ["1 false []", r#"2 true ["mode"]"#]
    );
    let manifest =
        documents(&berth(hub, &["rollout", "undo", "blog", "--dry-run", "-o", "yaml"]).await.success())?.remove(0);
    assert_eq!(manifest["metadata"], json!({"name": "blog", "namespace": "berth-policies"}));
    assert_eq!(hub.get("NodePlacement", POLICY).await?["spec"]["mode"], "Audit");
    berth(hub, &["rollout", "undo", "blog", "--to-revision", "7"]).await.error("use one of 1, 2");
    let undone = berth(hub, &["rollout", "undo", "blog"]).await;
    assert!(undone.code == Some(0) && undone.stderr.contains("Flux manages this policy"), "{undone:#?}");
    let spec = hub.get("NodePlacement", POLICY).await?["spec"].take();
    assert!(spec == manifest["spec"] && spec["mode"] == "Evict" && spec["rollout"]["minSuccessTime"] == "1h", "{spec}");
    Ok(())
}
