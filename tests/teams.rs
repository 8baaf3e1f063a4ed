//! An application team, which has only a shipped role in its own namespace.

use std::path::Path;

use anyhow::{Result, ensure};
use berth_charts::{Chart, Release};
use berth_crds::ocm::GROUP;
use berth_sandbox::Console;
use serde_json::{Value, json};

use crate::harness::policy::*;
use crate::harness::*;

/// The name of everything that belongs to another team.
const OTHER: &str = "vault";

struct Team<'a> {
    cluster: &'a ControlPlane,
    kubeconfig: String,
}

impl<'a> Team<'a> {
    /// Installs the chart's ClusterRole, and binds it in the namespace `shop`.
    async fn with_role(cluster: &'a ControlPlane, chart: Chart, role: &str) -> Result<Self> {
        let name = format!("{}-{role}", chart.name());
        let values = if chart == Chart::Agent { json!({"existingSecret": "token"}) } else { json!({}) };
        let objects = Release { chart, namespace: "berth-system".into(), values }.render(None, None)?;
        let shipped = objects.iter().find(|object| object["metadata"]["name"] == name).unwrap();
        assert_eq!(shipped["metadata"]["labels"][format!("rbac.authorization.k8s.io/aggregate-to-{role}")], "true");
        cluster.apply_object(shipped).await?;
        cluster
            .apply(&format!(
                "{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {role}, namespace: shop}}}}\n---\n\
                 {{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {{name: {role}, namespace: shop}}, \
                 roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {name}}}, \
                 subjects: [{{kind: ServiceAccount, name: {role}, namespace: shop}}]}}"
            ))
            .await?;
        let team = Self { cluster, kubeconfig: cluster.kubeconfig_for("shop", role).await?.display().to_string() };
        eventually_eq("the role to apply", false, async || {
            Ok(team.run(&["status", "-n", "shop"]).await.code == Some(2))
        })
        .await;
        Ok(team)
    }

    async fn run(&self, args: &[&str]) -> Output {
        berth(self.cluster, &[args, &["--kubeconfig", &self.kubeconfig]].concat()).await
    }

    /// Runs a command for people and for programs. Both must say what is hidden, and show nothing of the other team.
    async fn ask(&self, args: &[&str], hidden: &str, code: i32) -> (String, Value) {
        let text = self.run(&[args, &["-n", "shop"]].concat()).await;
        let json = self.run(&[args, &["-n", "shop", "-o", "json"]].concat()).await;
        for output in [&text, &json] {
            assert!(output.code == Some(code) && !format!("{output:?}").contains(OTHER), "{output:#?}");
        }
        let answer = parse(&json.stdout);
        assert!(answer["unseen"].as_array().unwrap().contains(&hidden.into()), "{answer}");
        assert!(text.stdout.contains("You may not read these") && text.stdout.contains(hidden), "{text:#?}");
        (text.stdout, answer)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_team_learns_why_its_pod_moved() -> Result<()> {
    let fleet = Fleet::with(1).nodes(2).start().await;
    let cluster = &fleet.clusters[0];
    make_infra(cluster, "node-2").await?;
    cluster.patch("Node", "node-1", json!({"metadata": {"labels": {"pool": "old"}}})).await?;
    for name in ["shop", OTHER] {
        cluster.apply(&format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}")).await?;
        let on_node_1 = json!({"nodeSelector": {"pool": "old"}});
        cluster.apply_object(&deployment(name, name, 2, on_node_1)).await?;
    }
    let name = |pods: Vec<Value>| pods[0]["metadata"]["name"].as_str().unwrap().to_owned();
    let (evicted, foreign) = (name(ready_pods(cluster, "shop", 2).await), name(ready_pods(cluster, OTHER, 2).await));
    let spec = format!("{{mode: Evict, strategy: Replace, targets: [{{namespaces: {{names: [shop, {OTHER}]}}}}]}}");
    place_on_infra(&fleet.hub, "infra", &spec).await?;
    wait_findings(&fleet.hub, "infra", &[]).await;
    let moved = name(ready_pods(cluster, "shop", 2).await);
    let team = Team::with_role(cluster, Chart::Agent, "view").await?;

    eventually("the move's Events", async || {
        let (text, pod) = team.ask(&["explain", "pod", &moved], "nodes", 0).await;
        assert_eq!([&pod["placedBy"], &pod["node"]], ["berth-policies/infra", "node-2"]);
        let origins = Vec::from_iter(
            pod["constraints"]
                .as_array()
                .unwrap()
                .iter()
                .map(|origin| ["value", "from", "state"].map(|field| origin[field].as_str().unwrap()).join(" ")),
        );
        for expected in [&format!("{INFRA_ROLE}= NodePlacement berth-policies/infra Present"), "pool=old Pod Dropped"] {
            assert!(origins.iter().any(|origin| origin == expected), "{origins:#?}");
        }
        ensure!(text.contains(&format!("evicts {evicted}, which is not where the policy wants it")), "{text}");
        Ok(())
    })
    .await;
    let (text, gone) = team.ask(&["explain", "pod", &evicted], "nodes", 0).await;
    assert!(gone["exists"] == false && text.contains("MoveStarted"), "{text}");
    team.run(&["explain", "pod", &foreign, "-n", OTHER]).await.error("forbidden");
    team.run(&["explain", "pod", &foreign, "-n", "shop"]).await.error("has no pod");

    let (_, map) = team.ask(&["status"], "nodes", 0).await;
    assert_eq!((&map["nodes"][0]["name"], map["nodes"][0]["pods"].as_array().unwrap().len()), (&json!("node-2"), 2));
    team.run(&["status"]).await.error("name your own namespace with -n");
    let policy = cluster.dir().join("policy.yaml").display().to_string();
    std::fs::write(
        &policy,
        "{apiVersion: berth.dev/v1alpha1, kind: NodePlacement, metadata: {name: gpu}, spec: {\
        placementRef: {name: all}, mode: Enforce, targets: [{namespaces: {names: [shop]}}], nodeSelector: {gpu: a100}}}",
    )?;
    let (_, audit) = team.ask(&["audit", "-f", &policy], "nodes", 1).await;
    assert_eq!((&audit["policies"][0]["counts"], &audit["preview"]), (&json!({"Unchecked": 2}), &Value::Null));
    assert_eq!(team.ask(&["audit"], "nodes", 0).await.1["compliant"], Value::Null);

    let selector = r#"--overrides={"spec": {"nodeSelector": {"disk": "ssd"}}}"#;
    let created = kubectl(cluster, &["run", "own", "-n", "shop", "--image=registry.example/main:1", selector]).await;
    assert!(
        ["Warning", "disk=ssd", "berth-policies/infra"].iter().all(|word| created.stderr.contains(word)),
        "{created:?}"
    );

    let huge = json!({"containers": [{"name": "main", "image": "none", "resources": {"requests": {"cpu": "9000"}}}]});
    cluster.apply_object(&deployment("shop", "huge", 1, huge)).await?;
    eventually("the Pending pod", async || {
        let status = team.run(&["status", "-n", "shop"]).await;
        ensure!(status.code == Some(1) && status.stdout.contains("Unschedulable"), "{status:#?}");
        Ok(())
    })
    .await;
    Ok(())
}

fn placement(namespace: &str, env: &str) -> Value {
    let selector = json!({"labelSelector": {"matchLabels": {"env": env}}});
    json!({"apiVersion": format!("{GROUP}/v1beta1"), "kind": "Placement",
        "metadata": {"name": namespace, "namespace": namespace, "annotations": {"berth.dev/max-removals": "1"}},
        "spec": {"predicates": [{"requiredClusterSelector": selector}], "tolerations": [{"operator": "Exists"}]}})
}

#[tokio::test(flavor = "multi_thread")]
async fn a_team_follows_and_approves_its_own_placement() -> Result<()> {
    let fleet = Fleet::hub_only(&["--policy-namespaces=shop"]).await;
    let hub = &fleet.hub;
    for number in 1..=8 {
        let metadata = json!({"name": format!("c-{number}"), "labels": {"env": "prod"}});
        hub.create(&json!({"apiVersion": format!("{GROUP}/v1"), "kind": "ManagedCluster", "metadata": metadata}))
            .await?;
    }
    for name in ["shop", OTHER] {
        hub.apply(&format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}")).await?;
        hub.apply(&include_str!("../examples/infra-nodes/binding.yaml").replace("berth-policies", name)).await?;
        hub.apply_object(&placement(name, "prod")).await?;
    }
    let selected = async || Ok(hub.get("Placement", "shop/shop").await?["status"]["numberOfSelectedClusters"].take());
    eventually_eq("the selected clusters", 8, selected).await;
    let (viewer, editor) =
        (Team::with_role(hub, Chart::Hub, "view").await?, Team::with_role(hub, Chart::Hub, "edit").await?);

    let (text, status) = viewer.ask(&["status"], "managedclusters", 0).await;
    assert!(status["placements"][0]["selected"] == 8 && !text.contains("Clusters: 0"), "{text}");
    let (_, explained) = viewer.ask(&["explain", "placement", "shop"], "managedclusters", 0).await;
    assert_eq!((&explained["state"], &explained["clusters"][7]["name"]), (&json!("Satisfied"), &json!("c-8")));
    viewer.run(&["explain", "placement", OTHER, "-n", OTHER]).await.error("forbidden");
    viewer.run(&["status", "c-1", "-n", "shop"]).await.error("forbidden");
    let report = viewer.run(&["report", "-n", "shop"]).await.success();
    assert!(report.contains("You may not read these") && !report.contains(OTHER), "{report}");
    a_team_s_console_shows_its_namespace(&viewer).await?;

    let file = hub.dir().join("change.json").display().to_string();
    let policy = json!({"apiVersion": "berth.dev/v1alpha1", "kind": "NodePlacement", "metadata": {"name": "gpu"},
        "spec": {"placementRef": {"name": "shop"}, "targets": [{"namespaces": {"names": ["shop"]}}], "nodeSelector": {"gpu": "a"}}});
    std::fs::write(&file, format!("{}\n{policy}", placement("shop", "prdo")))?;
    let (_, plan) =
        viewer.ask(&["plan", "--live", "--policy-namespaces=shop", "-f", &file], "managedclusters", 1).await;
    assert_eq!(plan["changes"]["policies"][0]["gained"].as_array().unwrap().len(), 8, "{plan}");
    assert_eq!((&plan["differs"], &plan["unforeseen"][0]["name"]), (&json!(true), &json!("shop")));
    let with_pods = ["plan", "--live", "--pods", "-f", &file, "-n", "shop"];
    viewer.run(&with_pods).await.error("it is not known whose pods");
    viewer.run(&["plan", "--live", "-n", "shop"]).await.error("forbidden");
    let apply = ["apply", "-n", "shop", "--dry-run=server", "-f", &file, "--kubeconfig", &editor.kubeconfig];
    let applied = kubectl(hub, &apply).await;
    assert!(
        applied.stdout.contains("shop") && applied.stderr.contains("nodeplacements.berth.dev is forbidden"),
        "{applied:#?}"
    );
    std::fs::write(&file, placement("shop", "prod").to_string())?;
    assert_eq!(viewer.ask(&["plan", "--live", "-f", &file], "managedclusters", 0).await.1["differs"], false);
    std::fs::write(&file, placement(OTHER, "prod").to_string())?;
    viewer.run(&["plan", "--live", "-f", &file, "-n", "shop"]).await.error("you may not read the Placement");

    hub.apply_object(&placement("shop", "prdo")).await?;
    wait_condition(hub, "Placement", "shop/shop", "RemovalsHeld", "True").await;
    let (text, held) = editor.ask(&["approve", "shop", "--dry-run"], "managedclusters", 0).await;
    assert!(text.contains("c-1, c-2") && text.contains("and 3 more"), "{text}");
    let approve = ["approve", "shop", "-n", "shop", "--yes", "--digest", held["digest"].as_str().unwrap()];
    viewer.run(&approve).await.error("forbidden");
    editor.run(&approve).await.success();
    eventually_eq("the selected clusters", 0, selected).await;
    Ok(())
}

async fn a_team_s_console_shows_its_namespace(team: &Team<'_>) -> Result<()> {
    let flags = ["--kubeconfig", &team.kubeconfig, "-n", "shop"];
    let console = Console::start(Path::new(BERTH), &flags, &team.cluster.dir().join("ui.log")).await?;
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let pages = [("", "shop/shop"), ("placement?namespace=shop&name=shop", "c-8"), ("history", "You may not see this")];
    for (path, words) in pages {
        eventually(words, async || {
            let page = agent.get(format!("{}{path}", console.url)).call()?.body_mut().read_to_string()?;
            assert!(!page.contains(OTHER), "{page}");
            ensure!(page.contains(words) && page.contains("You may not read these"), "{page}");
            Ok(())
        })
        .await;
    }
    Ok(())
}

#[test]
fn the_roles_can_be_kept_out_of_kubernetes_own() -> Result<()> {
    for (aggregates, expected) in [(true, 2), (false, 0)] {
        let values = json!({"aggregateRoles": aggregates});
        let objects = Release { chart: Chart::Hub, namespace: "berth-system".into(), values }.render(None, None)?;
        let aggregated =
            objects.iter().filter(|object| object["metadata"]["labels"].to_string().contains("aggregate-to"));
        assert_eq!(aggregated.count(), expected);
    }
    Ok(())
}
