//! A real agent joins, is accepted, follows its Placement, and outlives its certificate and its hub.

use anyhow::ensure;
use berth_runtime::token::Token;
use serde_json::{Value, json};

use crate::harness::*;
use crate::status::Watch;

const AVAILABLE: &str = "ManagedClusterConditionAvailable";
const POLICY: &str = "berth-policies/infra";
const ASSIGNMENT: &str = "berth-policies.east";

const MANIFESTS: &str = r#"
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: global, namespace: berth-policies}
spec: {clusterSet: global}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: east, namespace: berth-policies}
spec:
  predicates: [{requiredClusterSelector: {claimSelector: {matchExpressions: [{key: region, operator: In, values: [east]}]}}}]
  tolerations: [{key: gpu, operator: Exists}]
---
apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata: {name: infra, namespace: berth-policies}
spec:
  placementRef: {name: east}
  targets: [{namespaces: {names: [shop]}}]
  nodeSelector: {infra: ""}
"#;

const CLUSTER: &str = r#"
apiVersion: cluster.open-cluster-management.io/v1alpha1
kind: ClusterClaim
metadata: {name: region}
spec: {value: east}
---
apiVersion: cluster.open-cluster-management.io/v1alpha1
kind: ClusterClaim
metadata: {name: private, labels: {open-cluster-management.io/spoke-only: ""}}
spec: {value: secret}
"#;

async fn logged(cluster: &Cluster, words: &str) {
    eventually(&format!("the agent to log {words:?}"), async || {
        ensure!(cluster.agent.log().contains(words), "{}", cluster.agent.log_tail());
        Ok(())
    })
    .await;
}

async fn taints(fleet: &Fleet) -> anyhow::Result<Vec<String>> {
    let cluster = fleet.hub.get("ManagedCluster", "east-1").await?;
    let taints = cluster["spec"]["taints"].as_array().into_iter().flatten();
    Ok(taints.map(|taint| taint["key"].as_str().unwrap().rsplit('/').next().unwrap().to_owned()).collect())
}

async fn assigned(fleet: &Fleet) -> anyhow::Result<Value> {
    Ok(fleet.clusters[0].get("Assignment", ASSIGNMENT).await?["spec"].take())
}

/// A hub, and the cluster `east-1`, which has not joined.
async fn start() -> Fleet {
    let hub_flags = ["--grace=2s", "--taint-after=12s", "--certificate-lifetime=9s"];
    let mut fleet = Fleet::with(0).nodes(2).hub_flags(&hub_flags).agent_flags(&["--settle=15s"]).start().await;
    fleet.add_cluster("east-1", Role::Bare).await.unwrap();
    fleet
}

/// The cluster has joined, has the taint `gpu`, and complies with the policy of [`MANIFESTS`].
async fn start_joined() -> Fleet {
    let mut fleet = start().await;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    clusters[0].join(hub, &["--set", "production"]).await.unwrap();
    clusters[0].apply(CLUSTER).await.unwrap();
    let tainted = json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSelect"}]}});
    hub.patch("ManagedCluster", "east-1", tainted).await.unwrap();
    hub.apply(MANIFESTS).await.unwrap();
    wait_condition(hub, "NodePlacement", POLICY, "Compliant", "True").await;
    fleet
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_tokens_are_refused() {
    let fleet = &mut start().await;
    let good: Token = fleet.hub.token(&["--cluster", "east-1"]).await.unwrap().parse().unwrap();
    let expired = fleet.hub.token(&["--cluster", "east-1", "--expires", "0s"]).await.unwrap();
    let revoked = tokens_are_listed_and_revoked(fleet, &good).await;
    let cases = [
        (String::new(), "there is no token", true),
        ("berth1.abc".into(), "not a Berth join token", true),
        (Token { secret: "0".repeat(48), ..good.clone() }.reveal(), "does not know this join token", true),
        (expired, "the join token expired", true),
        (revoked, "does not know this join token", true),
        (Token { ca_fingerprint: "0".repeat(64), ..good.clone() }.reveal(), "unknown CA", false),
    ];
    for (token, reason, exits) in cases {
        let cluster = &mut fleet.clusters[0];
        let before = cluster.agent.log().matches(reason).count();
        cluster.agent.set_env("BERTH_TOKEN", &token).start().unwrap();
        eventually_eq(reason, true, async || Ok(cluster.agent.log().matches(reason).count() > before)).await;
        eventually_eq("the agent's exit", exits, async || Ok(cluster.agent.check().is_err())).await;
    }
    assert!(!fleet.clusters[0].agent.log().contains(&good.secret));
    assert_eq!(fleet.hub.list("ManagedCluster", "").await.unwrap(), [Value::Null; 0]);
}

/// Returns a revoked token.
async fn tokens_are_listed_and_revoked(fleet: &Fleet, good: &Token) -> String {
    let hub = &fleet.hub;
    let whole = hub.token(&["--cluster", "east-1", "--uses", "3"]).await.unwrap();
    let doomed: Token = whole.parse().unwrap();
    let list = async || parse(&berth(hub, &["token", "list", "-o", "json"]).await.success())["tokens"].take();
    let tokens = list().await;
    let listed = tokens.as_array().unwrap().iter().find(|token| token["id"] == *doomed.id).unwrap();
    let expected = json!({
        "id": doomed.id, "state": "Valid", "expires": listed["expires"], "cluster": "east-1", "labels": {},
        "autoAccept": false, "uses": 3, "used": 0,
    });
    assert_eq!((listed, &tokens[2]["state"]), (&expected, &json!("Expired")));
    let table = berth(hub, &["token", "list"]).await.success();
    assert!(table.contains(&good.id) && !table.contains(&good.secret), "{table}");
    berth(hub, &["token", "list", "-n", "default"]).await.error("no hub serves agents from default");

    let mistaken = berth(hub, &["token", "revoke", &good.id, &good.secret]).await;
    assert!(!mistaken.stderr.contains(&good.secret));
    mistaken.error("argument 2 is no token ID");
    let partly = berth(hub, &["token", "revoke", "000000000000", &whole]).await;
    assert_eq!(partly.stdout, format!("Token {} is revoked.\n", doomed.id));
    partly.error("has no token 000000000000");
    let revoked = berth(hub, &["token", "revoke", tokens[2]["id"].as_str().unwrap(), "-n", "default"]).await;
    revoked.error("default has no token");
    let left = list().await;
    assert_eq!(json!([left[0]["id"], left[1]["state"], left[2]]), json!([good.id, "Expired", null]));
    whole
}

#[tokio::test(flavor = "multi_thread")]
async fn it_joins_and_is_accepted() {
    let fleet = &mut start().await;
    berth(&fleet.hub, &["accept", "east-1"]).await.error("no cluster east-1 has joined");
    let token = fleet.hub.token(&["--set", "production", "--label", "tier=gold"]).await.unwrap();
    let stored = fleet.hub.list("Secret", "berth-system").await.unwrap().into_iter();
    let stored =
        stored.flat_map(|secret| serde_json::from_value::<k8s_openapi::api::core::v1::Secret>(secret).unwrap().data);
    let secret = token.parse::<Token>().unwrap().secret;
    assert!(stored.flatten().all(|(_, bytes)| !String::from_utf8_lossy(&bytes.0).contains(&secret)));

    let cluster = &mut fleet.clusters[0];
    cluster.agent.set_env("BERTH_TOKEN", &token).set_flags(&["--cluster-name=east-1"]);
    cluster.agent.restart().await.unwrap();
    cluster.apply(CLUSTER).await.unwrap();
    let waiting = eventually("the cluster to appear", async || fleet.hub.get("ManagedCluster", "east-1").await).await;
    assert_ne!(waiting["spec"]["hubAcceptsClient"], true);
    let labels = json!({"cluster.open-cluster-management.io/clusterset": "production", "tier": "gold"});
    assert_eq!(waiting["metadata"]["labels"], labels);
    assert_eq!(taints(fleet).await.unwrap(), ["unreachable"]);
    fleet.hub.get("Namespace", "east-1").await.unwrap();
    assert_eq!(fleet.hub.find("ClusterReport", "east-1").await.unwrap(), None);

    let mut watch = Watch::start(&fleet.hub, &[]);
    watch.until(|line| line == "Clusters: 1 (1 NotAccepted)").await;
    berth(&fleet.hub, &["accept", "east-1"]).await.success();
    watch.until(|line| line == "+ Clusters: 1 (1 Available)").await;
    watch.interrupt().await;
    for kind in ["HubAcceptedManagedCluster", "ManagedClusterJoined", AVAILABLE] {
        wait_condition(&fleet.hub, "ManagedCluster", "east-1", kind, "True").await;
    }
    eventually_eq("the taints", [""; 0], async || taints(fleet).await).await;
    let version = fleet.clusters[0].client().apiserver_version().await.unwrap().git_version;
    for (node, unschedulable) in [("node-1", false), ("node-2", true)] {
        let amounts = json!({"example.com/gpu": "3"});
        let cluster = &fleet.clusters[0];
        cluster.patch("Node", node, json!({"spec": {"unschedulable": unschedulable}})).await.unwrap();
        cluster.patch_status("Node", node, json!({"capacity": amounts, "allocatable": amounts})).await.unwrap();
    }
    eventually_eq("the inventory", json!([version, "6", "3", [{"name": "region", "value": "east"}]]), async || {
        let status = fleet.hub.get("ManagedCluster", "east-1").await?["status"].take();
        let [capacity, allocatable] = ["capacity", "allocatable"].map(|part| &status[part]["example.com/gpu"]);
        Ok(json!([status["version"]["kubernetes"], capacity, allocatable, status["clusterClaims"]]))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_toleration_decides() {
    let fleet = &start_joined().await;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    let decided = async || {
        let decision = hub.get("PlacementDecision", "berth-policies/east-decision-1").await?;
        Ok(decision["status"]["decisions"].as_array().map_or(0, Vec::len))
    };
    let tolerate = async |tolerations| {
        hub.patch("Placement", "berth-policies/east", json!({"spec": {"tolerations": tolerations}})).await.unwrap();
    };
    let status = wait_condition(hub, "NodePlacement", POLICY, "Compliant", "True").await["status"].take();
    assert_eq!(json!([status["selected"], status["compliant"], decided().await.unwrap()]), json!([1, 1, 1]));
    wait_condition(hub, "ManagedClusterSetBinding", "berth-policies/global", "Bound", "True").await;
    wait_condition(hub, "ManagedClusterSet", "global", "ClusterSetEmpty", "False").await;
    wait_condition(hub, "ManagedClusterSet", "default", "ClusterSetEmpty", "True").await;

    tolerate(Value::Null).await;
    eventually_eq("the decided clusters", 0, decided).await;
    wait_gone(cluster, "Assignment", ASSIGNMENT).await;
    wait_condition(hub, "NodePlacement", POLICY, "Compliant", "False").await;

    tolerate(json!([{"key": "gpu", "operator": "Exists"}])).await;
    eventually("the Assignment to return", async || assigned(fleet).await).await;
    cluster.delete("Assignment", ASSIGNMENT).await.unwrap();
    let spec = eventually("a deleted Assignment to return", async || assigned(fleet).await).await;
    assert_eq!(spec["policies"][0]["spec"]["nodeSelector"], json!({"infra": ""}));
}

#[tokio::test(flavor = "multi_thread")]
async fn status_follows_the_hub() {
    let fleet = &start_joined().await;
    let hub = &fleet.hub;
    let mut watch = Watch::start(hub, &["east-1", "-o", "json"]);
    let detail = parse(&watch.until(|line| parse(line)["healthy"] == true).await);
    assert_eq!(
        json!([detail["cluster"]["taints"], detail["placements"], detail["policies"][0]["state"]]),
        json!([["gpu:NoSelect"], ["berth-policies/east"], "Compliant"])
    );
    let closed = watch.close_pipe();
    let set = json!({"metadata": {"labels": {"cluster.open-cluster-management.io/clusterset": "other"}}});
    hub.patch("ManagedCluster", "east-1", set).await.unwrap();
    closed.await;
    berth(hub, &["status", "west-1"]).await.error("this hub has no cluster west-1");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_invalid_policy_harms_nothing() {
    let fleet = &start_joined().await;
    let hub = &fleet.hub;
    let edit = async |spec| hub.patch("NodePlacement", POLICY, json!({"spec": spec})).await;
    assert!(format!("{:#}", edit(json!({"mode": "Delete"})).await.unwrap_err()).contains("spec.mode"));

    let invalid = async || edit(json!({"nodeSelector": {"infra": "not valid"}})).await;
    assert!(format!("{:#}", invalid().await.unwrap_err()).contains("denied the request: spec.nodeSelector: "));
    policy::unchecked(hub, invalid).await.unwrap();
    let refused = wait_condition(hub, "NodePlacement", POLICY, "Accepted", "False").await;
    let message = condition(&refused, "Accepted")["message"].as_str().unwrap();
    assert!(message.starts_with("spec.nodeSelector: \"not valid\"") && message.contains("; use "), "{message}");

    let template = documents(MANIFESTS).unwrap().remove(2);
    for (namespace, placement, reason) in
        [("default", "east", "NamespaceNotAllowed"), ("berth-policies", "eats", "PlacementNotFound")]
    {
        let mut stray = template.clone();
        stray["metadata"] = json!({"namespace": namespace, "name": "stray"});
        stray["spec"]["placementRef"]["name"] = placement.into();
        hub.apply_object(&stray).await.unwrap();
        let refused = wait_condition(hub, "NodePlacement", &format!("{namespace}/stray"), "Accepted", "False").await;
        assert_eq!(condition(&refused, "Accepted")["reason"], reason);
    }
    let policies = assigned(fleet).await.unwrap()["policies"].take();
    assert_eq!(json!([policies[0]["generation"], policies[1]]), json!([1, null]), "the last good generation stays");

    edit(json!({"nodeSelector": {"infra": "true"}})).await.unwrap();
    wait_condition(hub, "NodePlacement", POLICY, "Compliant", "True").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_withdraws_nothing_at_once() {
    let fleet = &mut start_joined().await;
    let uid = fleet.clusters[0].get("Assignment", ASSIGNMENT).await.unwrap()["metadata"]["uid"].take();
    fleet.clusters[0].agent.kill();
    wait_condition(&fleet.hub, "ManagedCluster", "east-1", AVAILABLE, "Unknown").await;
    eventually_eq("the taints", ["gpu", "unreachable"], async || taints(fleet).await).await;
    eventually_eq("the decided clusters, and the policy's unknown ones", json!([0, 1]), async || {
        let policy = fleet.hub.get("NodePlacement", POLICY).await?;
        let name = format!("berth-policies/{}", policy["status"]["placement"].as_str().unwrap_or_default());
        let placement = fleet.hub.get("Placement", &name).await?;
        Ok(json!([placement["status"]["numberOfSelectedClusters"], policy["status"]["unknown"]]))
    })
    .await;

    // Its certificate has expired by now, and its token is not needed again.
    fleet.hub.server.restart().await.unwrap();
    fleet.clusters[0].agent.set_env("BERTH_TOKEN", "berth1.damaged");
    fleet.clusters[0].agent.restart().await.unwrap();
    wait_condition(&fleet.hub, "NodePlacement", POLICY, "Compliant", "True").await;
    assert_eq!(fleet.clusters[0].get("Assignment", ASSIGNMENT).await.unwrap()["metadata"]["uid"], uid);

    fleet.clusters[0].agent.kill();
    fleet.hub.delete("NodePlacement", POLICY).await.unwrap();
    fleet.hub.server.set_flags(&["--certificate-lifetime=1h"]);
    fleet.hub.server.restart().await.unwrap();
    fleet.clusters[0].agent.start().unwrap();
    let withdrawn = async || Ok(assigned(fleet).await?["policies"][0]["withdrawnAt"].is_string());
    eventually_eq("the policy's withdrawal", true, withdrawn).await;
    wait_warning(fleet, "WithdrawnPolicy, for east-1: the NodePlacement berth-policies/infra").await;

    // No stream, and no process, lasts as long as --settle.
    let mut settled = 0;
    while assigned(fleet).await.unwrap()["policies"] != Value::Null {
        fleet.clusters[0].agent.start().unwrap();
        settled = eventually("more connected time", async || {
            let seconds = assigned(fleet).await?["policies"][0]["settledSeconds"].as_u64().unwrap_or(u64::MAX);
            ensure!(seconds >= settled + 5, "{seconds} s");
            Ok(seconds)
        })
        .await;
    }
    eventually("the warning to go", async || {
        let status = berth(&fleet.hub, &["status", "east-1"]).await;
        ensure!(status.code == Some(0), "{}", status.stdout);
        Ok(())
    })
    .await;
}

async fn wait_warning(fleet: &Fleet, words: &str) {
    eventually(&format!("`berth status` to say {words:?}"), async || {
        let status = berth(&fleet.hub, &["status"]).await.stdout;
        ensure!(status.contains(words), "{status}");
        Ok(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_published_claim_is_never_displaced() {
    let fleet = &mut start_joined().await;
    // They sort before `region`, and arrive while the agent is down.
    fleet.clusters[0].agent.kill();
    for number in 10..31 {
        let mut claim = documents(CLUSTER).unwrap().remove(0);
        claim["metadata"]["name"] = format!("a{number}").into();
        fleet.clusters[0].apply_object(&claim).await.unwrap();
    }
    fleet.clusters[0].agent.start().unwrap();
    wait_warning(fleet, "are not published: a29, a30;").await;
    eventually_eq("the last claims", json!(["a28", "region", null]), async || {
        let claims = fleet.hub.get("ManagedCluster", "east-1").await?["status"]["clusterClaims"].take();
        Ok(json!([claims[18]["name"], claims[19]["name"], claims[20]]))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_clusters_token_changes_no_name() {
    let fleet = &mut start_joined().await;
    let token = fleet.hub.token(&["--cluster", "west-1", "--auto-accept"]).await.unwrap();
    fleet.clusters[0].agent.set_env("BERTH_TOKEN", &token).set_flags(&["--cluster-name=west-1"]).start().unwrap();
    wait_warning(fleet, "WrongToken, for east-1: the join token is for the cluster west-1").await;
    assert_eq!(fleet.hub.find("ManagedCluster", "west-1").await.unwrap(), None);
    berth(&fleet.hub, &["token", "revoke", &token]).await.success();
    fleet.clusters[0].agent.restart().await.unwrap();
    wait_warning(fleet, "WrongToken, for east-1: cannot join the hub: ").await;

    let token = fleet.hub.token(&["--cluster", "west-1", "--auto-accept", "--replace"]).await.unwrap();
    fleet.clusters[0].agent.set_env("BERTH_TOKEN", &token).start().unwrap();
    wait_warning(fleet, "SharedUID, for west-1: it has the same kube-system UID as east-1").await;

    // Without a ManagedCluster, the agent has no name to keep.
    fleet.hub.delete("ManagedCluster", "west-1").await.unwrap();
    let token = fleet.hub.token(&["--cluster", "north-1", "--auto-accept"]).await.unwrap();
    fleet.clusters[0].agent.set_env("BERTH_TOKEN", &token).set_flags(&["--cluster-name=north-1"]).start().unwrap();
    wait_condition(&fleet.hub, "ManagedCluster", "north-1", AVAILABLE, "True").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_cluster_stays_deleted() {
    let fleet = &mut start_joined().await;
    let token = fleet.hub.token(&["--cluster", "east-1", "--uses", "5", "--auto-accept"]).await.unwrap();
    let pin =
        async |fleet: &Fleet| Ok(fleet.hub.get("Secret", "berth-system/berth-agent-key-east-1").await?["data"].take());
    let old_pin = pin(fleet).await.unwrap();
    fleet.clusters[0].agent.set_env("BERTH_TOKEN", &token).start().unwrap();
    eventually_eq("a new key", true, async || pin(fleet).await.map(|pin| pin != old_pin)).await;
    eventually("the agent to connect", async || {
        ensure!(fleet.clusters[0].agent.page("/metrics").await?.contains("berth_agent_connected 1"));
        Ok(())
    })
    .await;

    fleet.hub.delete("ManagedCluster", "east-1").await.unwrap();
    logged(&fleet.clusters[0], "east-1 has been deleted from the hub").await;
    let refusals = |fleet: &Fleet| fleet.clusters[0].agent.log().matches("east-1 has been deleted").count();
    fleet.clusters[0].agent.kill();
    let before = refusals(fleet);
    fleet.clusters[0].agent.start().unwrap();
    eventually_eq("the restarted agent's refusal", true, async || Ok(refusals(fleet) > before)).await;
    assert_eq!(fleet.hub.find("ManagedCluster", "east-1").await.unwrap(), None);
}
