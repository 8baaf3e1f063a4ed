//! With no annotation and no flag, a typo or an outage takes no cluster out of a Placement, and hides none.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_crds::berth::NodePlacement;
use berth_crds::ocm::{GROUP, PLACEMENT_LABEL, PlacementDecision, UNREACHABLE_TAINT};
use berth_sandbox::{Hub, Sandbox};
use serde_json::{Value, json};

use crate::harness::policy::{bare_pod, is_steered, steer_shop};
use crate::harness::witness::Witness;
use crate::harness::*;

const POLICY: &str = "berth-policies/infra";

fn placement(namespace: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": format!("{GROUP}/v1beta1"), "kind": "Placement", "metadata": metadata, "spec": spec})
}

fn members<'a>(decisions: impl IntoIterator<Item = &'a Value>, placement: &str) -> BTreeSet<String> {
    let own = decisions.into_iter().filter(|decision| decision["metadata"]["labels"][PLACEMENT_LABEL] == placement);
    let entries = own.flat_map(|decision| decision["status"]["decisions"].as_array()).flatten();
    entries.map(|entry| entry["clusterName"].as_str().unwrap().into()).collect()
}

async fn picks(hub: &Objects, placement: &str) -> Result<BTreeSet<String>> {
    Ok(members(&hub.list("PlacementDecision", "").await?, placement))
}

async fn wait_count(hub: &Objects, placement: &str, count: usize) {
    eventually_eq(&format!("the clusters of {placement}"), count, async || Ok(picks(hub, placement).await?.len()))
        .await;
}

/// Runs kubectl, and returns its warnings.
async fn warnings(hub: &Hub, args: &[&str]) -> String {
    let output = kubectl(hub, args).await;
    assert_eq!(output.code, Some(0), "{output:?}");
    output.stderr
}

/// A hub with the clusters `c-0` to `c-19`, which have the label `env=prod` and no agents.
async fn hub_with_twenty_clusters() -> Result<Fleet> {
    let fleet = Fleet::hub_only(&[]).await;
    for number in 0..20 {
        let metadata = json!({"name": format!("c-{number}"), "labels": {"env": "prod"}});
        let cluster =
            json!({"apiVersion": format!("{GROUP}/v1"), "kind": "ManagedCluster", "metadata": metadata, "spec": {}});
        fleet.hub.create(&cluster).await?;
    }
    fleet.hub.apply(include_str!("../examples/infra-nodes/binding.yaml")).await?;
    Ok(fleet)
}

fn selecting(selector: Value) -> Value {
    json!({"predicates": [{"requiredClusterSelector": selector}], "tolerations": [{"key": UNREACHABLE_TAINT}]})
}

fn by_label(env: &str) -> Value {
    selecting(json!({"labelSelector": {"matchLabels": {"env": env}}}))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_typo_is_warned_of_and_held_and_ordinary_work_is_not() -> Result<()> {
    let fleet = hub_with_twenty_clusters().await?;
    let hub = &fleet.hub;
    let by_cel = |key| {
        selecting(
            json!({"celSelector": {"celExpressions": [format!("managedCluster.metadata.labels.{key} == 'prod'")]}}),
        )
    };
    for (name, spec) in [("label", by_label("prod")), ("cel", by_cel("env"))] {
        hub.create(&placement("berth-policies", name, spec)).await?;
        wait_count(hub, name, 20).await;
    }

    let taint = json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSelect"}]}}).to_string();
    let said = warnings(hub, &["patch", "managedcluster", "c-0", "--type=merge", "-p", &taint]).await;
    assert!(said.contains("kept the taint") && !said.contains("brake"), "{said}");
    wait_count(hub, "label", 19).await;
    wait_count(hub, "cel", 19).await;
    let witness = Witness::start::<PlacementDecision>(hub, |decisions| {
        let counts = ["label", "cel"].map(|name| members(decisions.iter().copied(), name).len());
        ensure!(counts == [19, 19], "{counts:?}");
        Ok(())
    })
    .await?;

    for (name, wrong, right) in [("label", by_label("prdo"), by_label("prod")), ("cel", by_cel("evn"), by_cel("env"))] {
        let edit = async |spec: Value| {
            let patch = json!({"spec": spec}).to_string();
            warnings(hub, &["-n", "berth-policies", "patch", "placement", name, "--type=merge", "-p", &patch]).await
        };
        let expected = format!(
            "Warning: the brake will hold 19 removals from the Placement {name}. Undo this change, or run: berth approve \
             {name} -n berth-policies\n"
        );
        assert_eq!(edit(wrong).await, expected);
        wait_condition(hub, "Placement", &format!("berth-policies/{name}"), "RemovalsHeld", "True").await;
        assert_eq!(edit(right).await, "");
        wait_condition(hub, "Placement", &format!("berth-policies/{name}"), "RemovalsHeld", "False").await;
    }
    let said =
        warnings(hub, &["-n", "berth-policies", "annotate", "placement", "cel", "berth.dev/max-removal=5"]).await;
    assert!(said.contains("did you mean berth.dev/max-removals?"), "{said}");

    let said = warnings(hub, &["-n", "berth-policies", "delete", "managedclustersetbinding", "global"]).await;
    assert!(said.contains("38 removals from 2 Placements"), "{said}");
    for name in ["label", "cel"] {
        wait_condition(hub, "Placement", &format!("berth-policies/{name}"), "RemovalsHeld", "True").await;
    }
    berth(hub, &["approve", "--all", "--yes"]).await.error("the namespace \"default\" has no Placement");
    let command = Vec::from_iter(said.split_once("run: berth ").unwrap().1.split_whitespace());
    let shown = parse(&berth(hub, &[&command[..], &["--dry-run", "-o", "json"]].concat()).await.success());
    assert_eq!(shown["placements"].as_array().map(Vec::len), Some(2), "{shown}");
    witness.verdict()?;
    berth(hub, &[&command[..], &["--yes", "--digest", shown["digest"].as_str().unwrap()]].concat()).await.success();
    wait_count(hub, "label", 0).await;
    wait_count(hub, "cel", 0).await;
    Ok(())
}

#[tokio::test]
async fn one_command_that_edits_two_clusters_is_warned_of() -> Result<()> {
    let fleet = hub_with_twenty_clusters().await?;
    let hub = &fleet.hub;
    let label = async |env| warnings(hub, &["label", "managedcluster", "c-18", "c-19", env, "--overwrite"]).await;
    label("env=pair").await;
    hub.create(&placement("berth-policies", "pair", by_label("pair"))).await?;
    wait_count(hub, "pair", 2).await;
    let said = label("env=prod").await;
    assert!(said.contains("the brake will hold"), "{said}");
    wait_condition(hub, "Placement", "berth-policies/pair", "RemovalsHeld", "True").await;
    Ok(())
}

#[tokio::test]
async fn a_manifest_from_git_keeps_the_health_taint() -> Result<()> {
    let fleet = Fleet::hub_only(&[]).await;
    let hub = &fleet.hub;
    let file = hub.dir().join("cluster.json");
    let spec = json!({"hubAcceptsClient": true, "taints": [{"key": "dedicated", "effect": "NoSelect"}]});
    let cluster = json!({"apiVersion": format!("{GROUP}/v1"), "kind": "ManagedCluster", "metadata": {"name": "git"}, "spec": spec});
    std::fs::write(&file, cluster.to_string())?;
    eventually("the API server to load the webhook", async || {
        let output = kubectl(hub, &["create", "--dry-run=server", "-o", "json", "-f", file.to_str().unwrap()]).await;
        ensure!(output.stdout.contains("timeAdded"), "{output:?}");
        Ok(())
    })
    .await;
    let mut seen = BTreeSet::new();
    for verb in [&["create"][..], &["apply"], &["apply", "--server-side", "--force-conflicts"], &["replace"]] {
        let written = eventually("a write without a conflict", async || {
            let output =
                kubectl(hub, &[verb, &["-o", "jsonpath={.spec.taints}", "-f", file.to_str().unwrap()]].concat()).await;
            ensure!(output.code == Some(0), "{output:?}");
            Ok(output.stdout)
        });
        seen.insert(written.await);
    }
    assert!(seen.len() == 1 && seen.iter().all(|taints| taints.contains(UNREACHABLE_TAINT)), "{seen:#?}");
    Ok(())
}

#[tokio::test]
async fn kubectl_wait_passes_on_no_old_status() -> Result<()> {
    let mut fleet = Fleet::hub_only(&[]).await;
    fleet.hub.create(&placement("berth-policies", "label", by_label("prod"))).await?;
    let wait = async |hub: &Hub, timeout| {
        kubectl(
            hub,
            &["-n", "berth-policies", "wait", "placement/label", "--for=condition=PlacementSatisfied=False", timeout],
        )
        .await
    };
    wait(&fleet.hub, "--timeout=60s").await.success();
    fleet.hub.server.kill();
    fleet.hub.patch("Placement", "berth-policies/label", json!({"spec": {"numberOfClusters": 1}})).await?;
    assert_eq!(wait(&fleet.hub, "--timeout=1s").await.code, Some(1));
    fleet.hub.server.restart().await?;
    wait(&fleet.hub, "--timeout=60s").await.success();
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_cluster_is_replaced_but_not_forgotten_and_a_fleet_that_is_cut_off_stays() -> Result<()> {
    let taint_after = Duration::from_secs(5);
    let mut fleet = Fleet::with(3).hub_flags(&["--grace=2s", "--taint-after=5s"]).start().await;
    let Sandbox { hub, clusters, .. } = &mut *fleet;
    steer_shop(hub, &clusters[1]).await?;
    hub.create(&placement("berth-policies", "one", json!({"numberOfClusters": 1}))).await?;
    eventually_eq("the first pick", BTreeSet::from(["cluster-1".to_owned()]), async || picks(hub, "one").await).await;

    // Only cluster-1 breaks the policy.
    clusters[0].apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").await?;
    bare_pod(&clusters[0], "shop", "misplaced").await?;
    clusters[1].delete("Namespace", "shop").await?;
    let counts = async || {
        let status = &hub.get("NodePlacement", POLICY).await?["status"];
        Ok(["selected", "compliant", "nonCompliant", "unknown"].map(|field| status[field].as_u64().unwrap_or_default()))
    };
    eventually_eq("the counts", [3, 2, 1, 0], counts).await;
    let witness = Witness::start::<NodePlacement>(hub, |policies| {
        ensure!(condition(policies[0], "Compliant")["status"] != "True", "{:#}", policies[0]["status"]);
        Ok(())
    })
    .await?;

    clusters[0].agent.kill();
    wait_count(hub, "all", 2).await;
    eventually_eq("the pick after failover", BTreeSet::from(["cluster-2".to_owned()]), async || {
        picks(hub, "one").await
    })
    .await;
    wait_condition(hub, "NodePlacement", POLICY, "RolledOut", "True").await;
    eventually_eq("the counts", [3, 2, 0, 1], counts).await;
    eventually("an Event of the taint", async || {
        let events = hub.list("Event", "default").await?;
        let tainted = Vec::from_iter(
            events.iter().filter(|event| event["reason"] == "Tainted").map(|event| &event["involvedObject"]["name"]),
        );
        ensure!(tainted == ["cluster-1"], "{events:#?}");
        Ok(())
    })
    .await;

    clusters[1..].iter_mut().for_each(|cluster| cluster.agent.kill());
    eventually_eq("the alarm", 1.0, async || replicas::metric(&hub.server, "berth_hub_mass_loss").await).await;
    consistently("neither of the last two is tainted", taint_after + Duration::from_secs(1), async || {
        let all = hub.list("ManagedCluster", "").await?;
        ensure!(
            all.iter().filter(|cluster| cluster["spec"]["taints"].to_string().contains(UNREACHABLE_TAINT)).count() == 1,
            "{all:#?}"
        );
        Ok(())
    })
    .await;

    for cluster in clusters.iter_mut().rev() {
        cluster.agent.restart().await?;
    }
    eventually_eq("the counts", [3, 2, 1, 0], counts).await;
    witness.verdict().map(drop)
}

#[tokio::test]
async fn a_mistyped_placement_ref_keeps_the_steering() -> Result<()> {
    let fleet = Fleet::with_bare_cluster().await?;
    let (hub, cluster) = (&fleet.hub, &fleet.clusters[0]);
    steer_shop(hub, cluster).await?;
    let point_to =
        async |name| hub.patch("NodePlacement", POLICY, json!({"spec": {"placementRef": {"name": name}}})).await;
    point_to("al").await?;
    let refused = wait_condition(hub, "NodePlacement", POLICY, "Accepted", "False").await;
    assert_eq!(condition(&refused, "Accepted")["reason"], "PlacementNotFound");
    let mut pods = 0;
    consistently("new pods are steered", Duration::from_secs(2), async || {
        pods += 1;
        let pod = bare_pod(cluster, "shop", &format!("after-the-typo-{pods}")).await?;
        ensure!(is_steered(&pod), "{pod}");
        Ok(())
    })
    .await;
    point_to("all").await?;
    wait_condition(hub, "NodePlacement", POLICY, "Accepted", "True").await;
    Ok(())
}
