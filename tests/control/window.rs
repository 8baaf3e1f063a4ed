//! A move waits for its window, is taken back, and stays in the history.

use jiff::{Timestamp, tz::TimeZone};
use k8s_openapi::api::core::v1::Pod;

use super::*;
use crate::harness::witness::{Witness, within_budget};

const POLICY: &str = "berth-policies/shop";
const BUDGET: &str = "
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: shop}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}
";

/// A window of an hour that opens at this time, as a clock in Tokyo shows it.
fn window(opens: Timestamp) -> Value {
    let start = opens.to_zoned(TimeZone::fixed(jiff::tz::offset(9))).strftime("%H:%M:%S").to_string();
    json!({"windows": [{"start": start, "duration": "1h"}]})
}

fn in_seconds(seconds: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second() + seconds).unwrap()
}

async fn set_zone(hub: &Objects, zone: &str) -> Result<Value> {
    hub.patch("ManagedCluster", "cluster-1", json!({"metadata": {"annotations": {"berth.dev/time-zone": zone}}})).await
}

#[tokio::test(flavor = "multi_thread")]
async fn moves_wait_for_their_window_are_restored_and_stay_in_the_history() -> Result<()> {
    let mut fleet = Fleet::with(1).nodes(2).start().await;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let cluster = &clusters[0];
    populate(cluster, &["shop"]).await?;
    cluster.apply(BUDGET).await?;
    let own = cluster.list("Pod", "shop").await?.remove(0)["spec"].take();
    let witness = Witness::start::<Pod>(cluster, |pods| within_budget(pods, "shop", &["web"], REPLICAS, 1)).await?;

    let refusal = set_zone(hub, "Asia/Tokio").await.unwrap_err();
    assert!(format!("{refusal:#}").contains("such as Asia/Tokyo"), "{refusal:#}");
    set_zone(hub, "Asia/Tokyo").await?;
    let spec =
        |eviction| json!({"mode": "Evict", "targets": [{"namespaces": {"names": ["shop"]}}], "eviction": eviction});
    let mistyped = spec(json!({"windows": [{"start": "2am", "duration": "1h", "timeZone": "Europe/Berln"}]}));
    let refusal = format!("{:#}", place_on_infra(hub, "shop", &mistyped.to_string()).await.unwrap_err());
    assert!(refusal.contains("not a time of day") && refusal.contains("such as Europe/Berlin"), "{refusal}");

    let tonight = in_seconds(9 * 3600);
    place_on_infra(hub, "shop", &spec(window(tonight)).to_string()).await?;
    let report = wait_findings(hub, "shop", &["Misplaced OutsideWindow web"]).await;
    assert!(report["findings"][0]["message"].to_string().contains(&tonight.to_string()), "{report:#}");
    let progress = json_of(hub, "rollout status shop").await["clusters"][0].take();
    assert_eq!((&progress["waiting"], &progress["window"]), (&json!(3), &json!({"state": "Closed", "opens": tonight})));

    // Nothing but the time opens this window. The first move then ends while the hub is away.
    hold_replacements(cluster, true).await?;
    let opens = in_seconds(6);
    hub.patch("NodePlacement", POLICY, json!({"spec": {"eviction": window(opens)}})).await?;
    wait_moved(clusters, "shop", 1).await;
    hub.server.kill();
    hold_replacements(cluster, false).await?;
    let unreported = async || Ok(list(&cluster.list("Assignment", "").await?[0]["status"]["unreported"]).len());
    eventually_eq("the moves that the hub has not heard of", 1, unreported).await;
    hub.server.restart().await?;
    berth(hub, &["rollout", "status", "shop", "--watch"]).await.success();
    assert_eq!(json_of(hub, "rollout status shop").await["clusters"][0]["done"], 3);

    hub.patch("NodePlacement", POLICY, json!({"spec": {"restore": true}})).await?;
    wait_condition(hub, "NodePlacement", POLICY, "Compliant", "True").await;
    for pod in ready_pods(cluster, "shop", REPLICAS).await {
        for field in ["nodeName", "nodeSelector", "tolerations", "affinity"] {
            assert_eq!(pod["spec"][field], own[field], "{pod:#}");
        }
        assert!(pod["metadata"]["annotations"]["berth.dev/placed-by"].is_null(), "{pod:#}");
    }
    witness.verdict()?;

    history(hub, "--evictions", 2 * REPLICAS).await;
    eventually_eq("the moves that the hub has not heard of", 0, unreported).await;
    for plane in [&hub.plane, &cluster.plane] {
        kubectl(plane, &["delete", "events", "--all", "-A"]).await.success();
    }
    hub.server.restart().await?;
    let moves = history(hub, "--evictions --cluster cluster-1 --since 1h", 2 * REPLICAS).await;
    let expected = [["Moved node-1 node-2 null"; REPLICAS], ["Moved node-2 node-1 true"; REPLICAS]].concat();
    assert_eq!(rows(&moves, &["result", "fromNode", "toNode", "restores"]), expected);
    assert!(rows(&moves, &["time"])[0].parse::<Timestamp>()? >= opens, "{moves:#?}");

    let others = rows(list(&json_of(hub, "history").await["entries"]), &["type", "generation"]);
    let others = Vec::from_iter(others.iter().filter(|row| !row.starts_with("Move")));
    assert_eq!(others.len(), 4, "{others:?}");
    for row in ["DecisionsChanged null", "PolicyCreated 1", "PolicyEdited 2", "PolicyEdited 3"] {
        assert!(others.contains(&&row.to_owned()), "{others:?}");
    }
    Ok(())
}
