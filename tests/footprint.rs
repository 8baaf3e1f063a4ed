//! Control planes go only where they fit, and stay there. It follows docs/guides/hosting-clusters.md.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_crds::ocm::PlacementDecision;
use berth_sandbox::Server;
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::harness::policy::ready_pods;
use crate::harness::replicas::{SHORT_LEASE, leads};
use crate::harness::witness::Witness;
use crate::harness::*;

const FOOTPRINT: &str = include_str!("../examples/footprint/footprint.yaml");
const PLACEMENT: &str = include_str!("../examples/footprint/placement.yaml");
const CONTROL_PLANE: &str = include_str!("../examples/footprint/control-plane.yaml");
const NODES: &str = include_str!("../examples/footprint/nodes.yaml");
const MORE_NODES: &str = include_str!("../examples/footprint/more-nodes.yaml");
const CLUSTERS: [&str; 2] = ["cluster-1", "cluster-2"];
const A_WHILE: Duration = Duration::from_secs(2);

/// Each placed Placement, with its cluster.
type Picks = BTreeMap<String, String>;

async fn start() -> Fleet {
    let fleet = Fleet::with(2).nodes(1).hub_flags(&["--grace=4s", "--taint-after=5s"]);
    fleet.agent_flags(&["--max-mode=Audit"]).start().await
}

/// Both clusters are full with three control planes, and `latecomer` waits.
async fn start_full() -> Result<(Fleet, Picks)> {
    let fleet = start().await;
    add_capacity(&fleet).await?;
    try_join_all(["tenant-1", "tenant-2", "tenant-3"].map(|name| place(&fleet.hub, name))).await?;
    let picks = wait_spread(&fleet.hub, [1, 2]).await;
    place(&fleet.hub, "latecomer").await?;
    wait_condition(&fleet.hub, "Placement", "hosting/latecomer", "PlacementSatisfied", "False").await;
    Ok((fleet, picks))
}

#[tokio::test]
async fn no_cluster_is_overbooked_through_a_change_of_leader_and_the_oldest_go_first() -> Result<()> {
    let mut fleet = start().await;
    let leader = add_leader(&mut fleet).await?;
    add_capacity(&fleet).await?;
    let first = three_of_twenty_are_placed(&fleet, leader).await?;
    new_nodes_go_to_the_oldest(&fleet, first).await
}

#[tokio::test]
async fn each_pick_is_shown_and_its_control_plane_fits() -> Result<()> {
    let (fleet, picks) = start_full().await?;
    let unmoved = witness_unmoved(&fleet.hub, &picks).await?;
    commands_show_slots_and_holds(&fleet.hub, &picks).await?;
    every_control_plane_is_scheduled(&fleet, &picks).await?;
    unmoved.verdict().map(drop)
}

#[tokio::test]
async fn neither_scores_nor_a_lost_agent_move_a_pick() -> Result<()> {
    let (mut fleet, picks) = start_full().await?;
    let unmoved = witness_unmoved(&fleet.hub, &picks).await?;
    scores_change(&fleet.hub, &picks).await?;
    an_agent_is_lost(&mut fleet).await?;
    consistently("no pick moves", A_WHILE, async || unmoved.verdict().map(drop)).await;
    Ok(())
}

async fn witness_unmoved(hub: &Objects, picks: &Picks) -> Result<Witness> {
    let expected = picks.clone();
    witness(hub, move |picks| *picks == expected).await
}

/// Starts a second hub that leads. The fleet's own stands by, and serves the agents and the webhooks.
async fn add_leader(fleet: &mut Fleet) -> Result<Server> {
    let mut leader = Server::hub(Path::new(BERTH), &fleet.hub)?;
    let webhooks = format!("--webhook-url={}", fleet.hub.server.flags().value("--webhook-url").unwrap());
    fleet.hub.server.kill();
    leader.set_flags(&["--leader-elect=true", &webhooks]).set_flags(&SHORT_LEASE);
    leader.restart().await?;
    eventually_eq("the second hub's lead", true, async || Ok(leads(&leader).await)).await;
    fleet.hub.server.set_flags(&["--leader-elect=true"]);
    fleet.hub.server.restart().await?;
    Ok(leader)
}

/// Gives the clusters one slot and two.
async fn add_capacity(fleet: &Fleet) -> Result<()> {
    fleet.hub.apply(FOOTPRINT).await?;
    wait_slots(&fleet.hub, [0, 0]).await;
    assert_eq!(answer(&fleet.hub, "cluster-1").await?["reason"], "no node matches the nodeSelector");
    for (cluster, nodes) in [(0, NODES), (1, NODES), (1, MORE_NODES)] {
        fleet.clusters[cluster].apply(nodes).await?;
    }
    wait_slots(&fleet.hub, [1, 2]).await;
    Ok(())
}

async fn three_of_twenty_are_placed(fleet: &Fleet, mut leader: Server) -> Result<Picks> {
    let hub = &fleet.hub;
    let within_room = witness(hub, |picks| matches!(spread(picks), [0..=1, 0..=2])).await?;
    let creating = try_join_all((1..=20).map(async |number| place(hub, &format!("tenant-{number}")).await));
    let killing = async {
        let first_pick = async { while picks(hub).await.map_or(true, |picks| picks.is_empty()) {} };
        tokio::time::timeout(berth_sandbox::STEP_TIMEOUT, first_pick).await.expect("nothing is placed");
        assert!(leads(&leader).await);
        leader.kill();
        picks(hub).await
    };
    let (created, before) = tokio::join!(creating, killing);
    created?;
    eventually_eq("the standby's lead", true, async || Ok(leads(&hub.server).await)).await;
    // It is the first by name and the last by age. Once it has a status, the new leader has been through them all.
    place(hub, "latecomer").await?;
    let waiting = wait_condition(hub, "Placement", "hosting/latecomer", "PlacementSatisfied", "False").await;
    let message = &condition(&waiting, "PlacementSatisfied")["message"];
    assert!(message.as_str().unwrap().contains("slot"), "{message}");
    let placed = wait_spread(hub, [1, 2]).await;
    consistently("three are placed", A_WHILE, async || within_room.verdict().map(drop)).await;
    assert!(before?.iter().all(|(name, cluster)| placed.get(name) == Some(cluster)), "{placed:?}");
    Ok(placed)
}

async fn commands_show_slots_and_holds(hub: &ControlPlane, placed: &Picks) -> Result<()> {
    let explained =
        parse(&berth(hub, &["explain", "placement", "latecomer", "-n", "hosting", "-o", "json"]).await.stdout);
    for (name, slots) in CLUSTERS.into_iter().zip([1, 2]) {
        let cluster = explained["clusters"].as_array().unwrap().iter().find(|cluster| cluster["name"] == name).unwrap();
        assert_eq!(cluster["verdict"], "NoSlot", "{explained:#}");
        assert_eq!(cluster["room"], json!({"slots": slots, "held": slots, "free": 0}), "{explained:#}");
    }
    let name = placed.keys().next().unwrap();
    for command in [&["explain", "placement", name, "-n", "hosting"][..], &["status"]] {
        let shown = berth(hub, command).await.stdout;
        assert!(["control-plane", "SLOTS", "HELD"].iter().all(|word| shown.contains(word)), "{shown}");
    }
    Ok(())
}

async fn new_nodes_go_to_the_oldest(fleet: &Fleet, mut expected: Picks) -> Result<()> {
    let hub = &fleet.hub;
    let text = |placement: &Value, field: &str| placement["metadata"][field].as_str().unwrap().to_owned();
    let placements = hub.list("Placement", "hosting").await?;
    let mut queue = Vec::from_iter(
        placements.iter().map(|placement| (text(placement, "creationTimestamp"), text(placement, "name"))),
    );
    queue.retain(|(_, name)| !expected.contains_key(name));
    queue.sort();
    let additions = [(MORE_NODES.to_owned(), [2, 2]), (MORE_NODES.replace("hosting-b", "hosting-c"), [2, 3])];
    for (index, (nodes, room)) in additions.into_iter().enumerate() {
        fleet.clusters[index].apply(&nodes).await?;
        expected.insert(queue[index].1.clone(), CLUSTERS[index].into());
        assert_eq!(wait_spread(hub, room).await, expected);
    }
    Ok(())
}

async fn every_control_plane_is_scheduled(fleet: &Fleet, picks: &Picks) -> Result<()> {
    try_join_all(picks.iter().map(async |(name, cluster)| {
        let index = CLUSTERS.iter().position(|name| name == cluster).unwrap();
        fleet.clusters[index].apply(&CONTROL_PLANE.replace("tenant-1", name)).await
    }))
    .await?;
    for (cluster, control_planes) in fleet.clusters.iter().zip(spread(picks)) {
        ready_pods(cluster, "default", 3 * control_planes).await;
    }
    wait_slots(&fleet.hub, [0, 0]).await;
    eventually_eq("the reason", "every matching node is short of cpu", async || {
        Ok(answer(&fleet.hub, "cluster-2").await?["reason"].clone())
    })
    .await;
    Ok(())
}

/// Each cluster in turn is by far the best, as a Placement without a Footprint confirms.
async fn scores_change(hub: &Objects, picks: &Picks) -> Result<()> {
    let score = json!({"type": "AddOn", "addOn": {"resourceName": "load", "scoreName": "free"}});
    let policy = json!({"mode": "Exact", "configurations": [{"scoreCoordinate": score, "weight": 10}]});
    let spec = json!({"numberOfClusters": 1, "prioritizerPolicy": policy});
    for name in picks.keys() {
        hub.patch("Placement", &format!("hosting/{name}"), json!({"spec": spec})).await?;
    }
    let (group, metadata) = ("cluster.open-cluster-management.io", json!({"namespace": "hosting", "name": CONTROL}));
    hub.create(
        &json!({"apiVersion": format!("{group}/v1beta1"), "kind": "Placement", "metadata": metadata, "spec": spec}),
    )
    .await?;
    for best in CLUSTERS.into_iter().rev() {
        for cluster in CLUSTERS {
            let (version, metadata) = (format!("{group}/v1alpha1"), json!({"namespace": cluster, "name": "load"}));
            hub.apply_object(&json!({"apiVersion": version, "kind": "AddOnPlacementScore", "metadata": metadata}))
                .await?;
            let scores = json!({"scores": [{"name": "free", "value": if cluster == best { 100 } else { -100 }}]});
            hub.patch_status("AddOnPlacementScore", &format!("{cluster}/load"), scores).await?;
        }
        wait_control(hub, best).await;
    }
    Ok(())
}

/// The Placement without a Footprint, which moves where the others must not.
const CONTROL: &str = "anywhere";

async fn wait_control(hub: &Objects, cluster: &str) {
    eventually_eq("the pick without a Footprint", cluster, async || {
        let decision = hub.get("PlacementDecision", &format!("hosting/{CONTROL}-decision-1")).await?;
        Ok(decision["status"]["decisions"][0]["clusterName"].clone())
    })
    .await;
}

async fn an_agent_is_lost(fleet: &mut Fleet) -> Result<()> {
    fleet.clusters[0].agent.kill();
    eventually_eq("the taint", "cluster.open-cluster-management.io/unreachable", async || {
        Ok(fleet.hub.get("ManagedCluster", "cluster-1").await?["spec"]["taints"][0]["key"].clone())
    })
    .await;
    wait_control(&fleet.hub, "cluster-2").await;
    Ok(())
}

#[tokio::test]
async fn a_missing_footprint_is_a_misconfiguration() -> Result<()> {
    let (fleet, picks) = start_full().await?;
    let hub = &fleet.hub;
    let unmoved = witness_unmoved(hub, &picks).await?;
    hub.delete("Footprint", "hosting/control-plane").await?;
    for name in [picks.keys().next().unwrap(), "latecomer"] {
        let placement =
            wait_condition(hub, "Placement", &format!("hosting/{name}"), "PlacementMisconfigured", "True").await;
        let message = &condition(&placement, "PlacementMisconfigured")["message"];
        assert!(message.as_str().unwrap().contains("control-plane"), "{message}");
    }
    eventually_eq("the answer", Value::Null, async || answer(hub, "cluster-2").await).await;
    unmoved.verdict().map(drop)
}

async fn place(hub: &Objects, name: &str) -> Result<Value> {
    hub.create(&documents(&PLACEMENT.replace("tenant-1", name))?[0]).await
}

async fn answer(hub: &Objects, cluster: &str) -> Result<Value> {
    Ok(hub.get("ClusterReport", cluster).await?["footprints"][0].clone())
}

async fn wait_slots(hub: &Objects, expected: [u32; 2]) {
    for (cluster, slots) in CLUSTERS.into_iter().zip(expected) {
        eventually_eq("the slots", slots, async || Ok(answer(hub, cluster).await?["slots"].clone())).await;
    }
}

fn picks_in<'a>(decisions: impl IntoIterator<Item = &'a Value>) -> Picks {
    let pick = |decision: &Value| {
        let placement = decision["metadata"]["labels"]["cluster.open-cluster-management.io/placement"].as_str()?;
        let cluster = decision["status"]["decisions"][0]["clusterName"].as_str()?;
        (placement != CONTROL).then(|| (placement.to_owned(), cluster.to_owned()))
    };
    decisions.into_iter().filter_map(pick).collect()
}

async fn picks(hub: &Objects) -> Result<Picks> {
    Ok(picks_in(&hub.list("PlacementDecision", "hosting").await?))
}

/// How many picks each cluster has.
fn spread(picks: &Picks) -> [usize; 2] {
    CLUSTERS.map(|cluster| picks.values().filter(|picked| *picked == cluster).count())
}

async fn wait_spread(hub: &Objects, expected: [usize; 2]) -> Picks {
    eventually(&format!("{expected:?} picks"), async || {
        let picks = picks(hub).await?;
        ensure!(spread(&picks) == expected, "{picks:?}");
        Ok(picks)
    })
    .await
}

async fn witness(hub: &Objects, rule: impl Fn(&Picks) -> bool + Send + 'static) -> Result<Witness> {
    Witness::start::<PlacementDecision>(hub, move |decisions| {
        let picks = picks_in(decisions.iter().copied());
        ensure!(rule(&picks), "{picks:?}");
        Ok(())
    })
    .await
}
