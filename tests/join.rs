//! A cluster's life by command: `berth join`, `rename`, `move` and `detach`, and tokens for clusters that are in Git.

mod relocate;

use anyhow::{Context, Result, ensure};
use berth_sandbox::Guest;
use serde_json::{Value, json};

use crate::{
    gateway::Agent,
    harness::{policy::*, *},
};

const AVAILABLE: &str = "ManagedClusterConditionAvailable";
const AGENT: &str = "berth-agent/berth-agent";

/// Runs `berth` against the hub, for this cluster.
async fn on(hub: &ControlPlane, cluster: &Guest, args: &[&str]) -> Output {
    berth(hub, &[args, &[&format!("--cluster-kubeconfig={}", cluster.kubeconfig.display())]].concat()).await
}

/// Copies the cluster's label `key` to its nodes.
async fn copy_to_nodes(hub: &Objects, key: &str, prune: bool) -> Result<()> {
    let rules = json!([{"from": "ManagedCluster", "to": "Node", "keys": [key]}]);
    let spec = json!({"placementRef": {"name": "all"}, "mode": "Enforce", "prune": prune, "rules": rules});
    let metadata = json!({"name": key, "namespace": "berth-policies"});
    hub.apply_object(
        &json!({"apiVersion": "berth.dev/v1alpha1", "kind": "LabelPropagation", "metadata": metadata, "spec": spec}),
    )
    .await
    .map(drop)
}

async fn node_label(cluster: &Objects, key: &str) -> Result<Value> {
    Ok(cluster.get("Node", "node-1").await?["metadata"]["labels"][key].take())
}

/// Each object whose name or metadata speaks of Berth.
async fn traces(cluster: &ControlPlane) -> Result<Vec<String>> {
    let kinds = kubectl(cluster, &["api-resources", "--verbs=list", "-o=name"]).await.success();
    let kinds = Vec::from_iter(kinds.lines().filter(|kind| !kind.starts_with("events"))).join(",");
    let all = parse(&kubectl(cluster, &["get", &kinds, "-A", "-o=json"]).await.success());
    let objects = all["items"].as_array().context("no items")?.iter();
    let traces = objects.filter(|object| object["metadata"].to_string().contains("berth"));
    Ok(traces.map(|object| format!("{} {}", object["kind"], object["metadata"])).collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_joins_twice_is_taken_over_by_helm_and_leaves_no_trace() -> Result<()> {
    let mut fleet = Fleet::hub_only(&[]).await;
    fleet.add_guest("east", Role::Managed).await?;
    let (hub, east) = (&fleet.hub, &fleet.guests[0]);

    let closed = berth_sandbox::Port::reserve()?;
    let failed = on(hub, east, &["join", "--timeout=6s", &format!("--address={closed}")]).await;
    assert!(failed.stderr.contains("nothing of this join is left"), "{failed:#?}");
    failed.error("it has not joined");
    assert_eq!(traces(east).await?, [""; 0]);
    assert_eq!(parse(&berth(hub, &["token", "list", "-o=json"]).await.success())["tokens"], json!([]));

    let join = [
        "join",
        "--set=edge",
        "--label=region=eu",
        "--label=team=a",
        "--max-mode=Evict",
        "--image=r.example/berth-agent:7",
    ];
    assert_eq!(on(hub, east, &join).await.success(), "managedcluster/east joined\n");
    let cluster = hub.get("ManagedCluster", "east").await?;
    assert_eq!(condition(&cluster, AVAILABLE)["status"], "True");
    assert_eq!(
        cluster["metadata"]["labels"],
        json!({"cluster.open-cluster-management.io/clusterset": "edge", "region": "eu", "team": "a"})
    );
    let (installed, key) =
        (east.get("Deployment", AGENT).await?, hub.get("Secret", "berth-system/berth-agent-key-east").await?);
    on(hub, east, &["join"]).await.success();
    assert_eq!(east.get("Deployment", AGENT).await?["spec"], installed["spec"]);
    assert_eq!(hub.get("Secret", "berth-system/berth-agent-key-east").await?, key);
    on(hub, east, &["join", "--name=west"]).await.error("berth rename east west");

    east.get("ValidatingAdmissionPolicy", "berth-agent-dry-run-only").await?;
    on(hub, east, &["join", "--max-mode=Enforce"]).await.success();
    assert_eq!(east.find("ValidatingAdmissionPolicy", "berth-agent-dry-run-only").await?, None);

    place_on_infra(hub, "infra", "{mode: Enforce, targets: [{namespaces: {names: [shop]}}]}").await?;
    make_infra(east, "node-2").await?;
    east.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").await?;
    copy_to_nodes(hub, "region", true).await?;
    copy_to_nodes(hub, "team", false).await?;
    for (key, value) in [("region", "eu"), ("team", "a")] {
        eventually_eq("the node's label", value, async || node_label(east, key).await).await;
    }
    wait_condition(hub, "NodePlacement", "berth-policies/infra", "Compliant", "True").await;
    assert!(is_steered(&bare_pod(east, "shop", "web").await?));

    // These are the manual's commands.
    let manual = std::fs::read_to_string(format!("{ROOT}/docs/installation.md"))?;
    let mut blocks = manual.split("```sh\n").filter_map(|block| block.split("```").next());
    let commands =
        blocks.find(|block| block.contains("berth-agent-install")).context("the manual has no such commands")?;
    let kubectl = berth_sandbox::Binaries::locate().await?.path("kubectl").display().to_string();
    let script = format!("set -e\n{}", commands.replace("kubectl", &kubectl));
    let before = east.get("Deployment", AGENT).await?;
    crate::charts::shell(east.dir(), &script, &[("KUBECONFIG", east.kubeconfig.to_str().context("no text")?)], &[])
        .await?
        .success();
    let after = east.get("Deployment", AGENT).await?;
    assert_eq!(
        [&after["metadata"]["uid"], &after["spec"]["template"]["spec"]],
        [&before["metadata"]["uid"], &before["spec"]["template"]["spec"]]
    );
    on(hub, east, &["join", "--max-mode=Audit"]).await.error("helm upgrade");

    berth(hub, &["detach", "east", &format!("--cluster-kubeconfig={}", hub.kubeconfig.display())])
        .await
        .error("leads to another cluster");
    assert!(
        on(hub, east, &["detach", "east", "--dry-run"])
            .await
            .success()
            .contains("Would prune 2 labels, and remove the agent with all of the namespace")
    );
    assert_eq!(node_label(east, "region").await?, "eu");
    on(hub, east, &["detach", "east"]).await.success();
    assert_eq!([node_label(east, "region").await?, node_label(east, "team").await?], [Value::Null, "a".into()]);
    assert_eq!(traces(east).await?, [""; 0]);
    for (kind, name) in [("ManagedCluster", "east"), ("Secret", "berth-system/berth-agent-key-east")] {
        assert_eq!(hub.find(kind, name).await?, None);
    }
    wait_gone(hub, "ClusterReport", "east").await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn manifests_from_a_dry_run_join_a_declared_cluster_and_a_rebuilt_one_takes_its_name() -> Result<()> {
    let mut fleet = Fleet::hub_only(&[]).await;
    for name in ["first", "rebuilt"] {
        fleet.add_guest(name, Role::Bare).await?;
    }
    let (hub, first, rebuilt) = (&fleet.hub, &fleet.guests[0], &fleet.guests[1]);
    for (name, env) in [("edge-1", "edge"), ("core-1", "core")] {
        let metadata = json!({"name": name, "labels": {"env": env}});
        hub.apply_object(&json!({"apiVersion": "cluster.open-cluster-management.io/v1", "kind": "ManagedCluster", "metadata": metadata, "spec": {"hubAcceptsClient": true}})).await?;
    }
    berth(hub, &["token", "create", "--existing", "--selector=a b"]).await.error("--selector");
    let token = hub.token(&["--existing", "--selector=env in (edge)", "--uses=5"]).await?;
    for name in ["core-1", "new-1"] {
        assert!(
            Agent::with(token.parse()?).join(name).await.unwrap_err().message().contains("match its selector"),
            "{name}"
        );
    }

    let printed = offline(&["join", "--name=edge-1", "--image=r.example/berth-agent:1", "--dry-run", "-o=yaml"]).await;
    assert!(printed.stderr.contains("berth-agent/berth-agent-token is left out"), "{printed:#?}");
    let mut manifests = documents(&printed.success())?;
    assert!(manifests.iter().all(|object| object["kind"] != "Secret" && object["kind"] != "Job"));
    manifests.insert(1, berth_charts::token_secret("berth-agent", &token));
    first.load(manifests).await?;
    let joined = wait_condition(hub, "ManagedCluster", "edge-1", AVAILABLE, "True").await;
    assert!(Agent::with(token.parse()?).join("edge-1").await.unwrap_err().message().contains("has joined before"));

    on(hub, rebuilt, &["join", "--name=edge-1"]).await.error("add --replace");
    assert_eq!(rebuilt.find("Namespace", "berth-agent").await?, None);
    on(hub, rebuilt, &["join", "--name=edge-1", "--replace", "--wait=false"]).await.success();
    let uid = rebuilt.get("Namespace", "kube-system").await?["metadata"]["uid"].take();
    eventually("the rebuilt cluster to connect", async || {
        let link = hub.get("ClusterReport", "edge-1").await?["link"].take();
        ensure!(link["kubeSystemUID"] == uid && link["connected"] == true, "{link}");
        Ok(())
    })
    .await;
    let metadata = hub.get("ManagedCluster", "edge-1").await?["metadata"].take();
    assert_eq!([&metadata["uid"], &metadata["labels"]], [&joined["metadata"]["uid"], &joined["metadata"]["labels"]]);

    // As if someone had made the namespace, who may keep other things in it.
    rebuilt
        .patch("Namespace", "berth-agent", json!({"metadata": {"labels": {"app.kubernetes.io/part-of": null}}}))
        .await?;
    on(hub, rebuilt, &["detach", "edge-1"]).await.success();
    assert_eq!(rebuilt.get("Namespace", "berth-agent").await?["status"]["phase"], "Active");
    assert_eq!(rebuilt.find("Deployment", AGENT).await?, None);
    on(hub, first, &["join", "--name=edge-1", "--replace", "--wait=false"]).await.success();
    wait_condition(hub, "ManagedCluster", "edge-1", AVAILABLE, "True").await;
    berth(hub, &["detach", "edge-1", "--hub-only"]).await.success();
    berth(hub, &["detach", "edge-1"]).await.error("has no cluster edge-1");
    Ok(())
}

#[tokio::test]
async fn a_dry_run_of_an_install_has_all_that_a_first_policy_needs() -> Result<()> {
    let printed =
        offline(&["install", "--image=r.example/berth-hub:7", "--join-self", "--dry-run", "-o=json"]).await.success();
    let objects = parse(&printed)["items"].as_array().cloned().context("no items")?;
    let images = objects.iter().filter_map(|object| object.pointer("/spec/template/spec/containers/0/image"));
    assert_eq!(Vec::from_iter(images), ["r.example/berth-hub:7", "r.example/berth-agent:7"]);
    let last = objects.iter().rev().take(2).map(|object| berth_sandbox::identify(object).unwrap().1);
    assert_eq!(Vec::from_iter(last), ["berth-policies/all", "berth-policies/global"]);
    offline(&["install", "-o=yaml"]).await.error("add --dry-run");
    Ok(())
}
