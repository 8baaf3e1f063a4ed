//! What Berth does and Open Cluster Management does not: spread, preferences, scores in entries, and reasons.

use serde_json::{Value, json};

use super::cases::{SATISFIED, labelled, large_fleet, ranked_by, scores, sized, small_fleet};
use super::world::{World, cluster, key};
use crate::Verdict;

fn spread(count: Option<u32>, terms: &[(&str, i32, &str)]) -> Value {
    let term = |&(key, skew, when): &(&str, i32, &str)| json!({"topologyKey": key, "topologyKeyType": "Label", "maxSkew": skew, "whenUnsatisfiable": when});
    json!({"numberOfClusters": count, "spreadPolicy": {"spreadConstraints": terms.iter().map(term).collect::<Vec<_>>()}})
}

/// A name such as `ax1` stands for the cloud `a` and the zone `x`. `_` stands for a missing label.
fn clouds(names: &str, strict_ocm: bool) -> World {
    let mut world = World::bound(strict_ocm);
    for name in names.split(' ') {
        let labels = ["cloud", "zone"].into_iter().zip(name.chars()).filter(|(_, value)| *value != '_');
        world.put(cluster(name, labels.map(|(key, value)| (key, value.to_string())).collect(), json!([])));
    }
    world
}

const HARD: (&str, i32, &str) = ("cloud", 1, "DoNotSchedule");
const SOFT: (&str, i32, &str) = ("cloud", 1, "ScheduleAnyway");
const TWO_CLOUDS: &str = "ax1 ax2 ax3 ax4 ax5 ax6 bx1 bx2 bx3 bx4 bx5 bx6";

#[test]
fn picks_spread_over_topologies() {
    let uneven = "__1 ax1 ax2 ax3 ax4 bx1";
    let zones = "ax1 ax2 ay1 bx1 bx2 by1";
    let exact = |mut spec: Value| {
        spec["prioritizerPolicy"] = json!({"mode": "Exact"});
        spec
    };
    let cases = [
        ("three and two", TWO_CLOUDS, spread(Some(5), &[HARD]), "ax1 ax2 ax3 bx1 bx2"),
        ("likewise when soft", TWO_CLOUDS, spread(Some(5), &[SOFT]), "ax1 ax2 ax3 bx1 bx2"),
        ("a hard term stops", uneven, spread(Some(5), &[HARD]), "ax1 ax2 bx1"),
        ("as many as it allows", uneven, spread(None, &[("cloud", 2, "DoNotSchedule")]), "ax1 ax2 ax3 bx1"),
        ("a soft term goes on, the keyless last", uneven, spread(Some(5), &[SOFT]), "ax1 ax2 ax3 ax4 bx1"),
        ("and takes all", uneven, spread(None, &[SOFT]), uneven),
        ("terms nest", zones, spread(Some(4), &[SOFT, ("zone", 1, "ScheduleAnyway")]), "ax1 ay1 bx1 by1"),
        ("Exact has no Spread score", TWO_CLOUDS, exact(spread(Some(3), &[SOFT])), "ax1 ax2 ax3"),
        ("but keeps the bound", TWO_CLOUDS, exact(spread(Some(3), &[("cloud", 2, "DoNotSchedule")])), "ax1 ax2 bx1"),
        ("no cluster has the key", "__1", spread(Some(1), &[HARD]), ""),
    ];
    for (case, names, spec, expected) in cases {
        let mut world = clouds(names, false);
        world.place("p", spec);
        assert_eq!(world.selected("p"), expected, "{case}");
    }
}

#[test]
fn a_spread_replaces_only_what_it_lost_and_says_when_it_falls_short() {
    let mut world = clouds(TWO_CLOUDS, false);
    world.place("p", spread(Some(5), &[HARD]));
    world.settle();
    world.put(cluster("ax0", json!({"cloud": "a"}), json!([])));
    world.remove("ManagedCluster", &key("bx1"));
    assert_eq!(world.selected("p"), "ax1 ax2 ax3 bx2 bx3");
    world.place("p", spread(Some(12), &[HARD]));
    world.settle();
    assert_eq!(world.condition("p", SATISFIED)[2], "1 cluster decisions unscheduled: 1 held back by spreadPolicy");
}

fn reluctant(name: &str, world: &World) -> Value {
    cluster(name, json!({}), json!([{"key": "old", "effect": "PreferNoSelect", "timeAdded": world.now}]))
}

#[test]
fn prefer_no_select_ranks_a_new_cluster_last() {
    let mut world = clouds("b c", false);
    world.put(reluctant("a", &world));
    let policy = json!({"mode": "Exact"});
    for (name, count, seconds) in [("two", 2, 0), ("three", 3, 0), ("tolerant", 1, 60)] {
        let tolerations = json!([{"operator": "Exists", "tolerationSeconds": seconds}]);
        world.place(name, json!({"numberOfClusters": count, "tolerations": tolerations, "prioritizerPolicy": policy}));
    }
    let all = |world: &mut World| ["two", "three", "tolerant"].map(|name| world.selected(name));
    assert_eq!(all(&mut world), ["b c", "a b c", "a"]);
    world.put(reluctant("b", &world));
    world.put(cluster("d", json!({}), json!([])));
    world.wait(60);
    assert_eq!(all(&mut world), ["b c", "a b c", "a"], "what is selected stays");
}

fn by_load(count: u32) -> Value {
    let mut spec =
        ranked_by(count, json!({"type": "AddOn", "addOn": {"resourceName": "load", "scoreName": "free"}}), 2);
    spec["sortBy"] = json!("Score");
    spec
}

fn entries(world: &mut World) -> String {
    world.settle();
    let decision = world.get("PlacementDecision", &key("p-decision-1")).unwrap();
    let entry = |entry: &Value| format!("{}:{}", entry["clusterName"].as_str().unwrap(), entry["score"]);
    decision["status"]["decisions"].as_array().unwrap().iter().map(entry).collect::<Vec<_>>().join(" ")
}

#[test]
fn scores_order_the_entries_and_are_written_at_a_bounded_rate() {
    let (mut world, never) = (small_fleet(), "2099-01-01T00:00:00Z");
    world.put(scores("c", 30, never));
    world.place("p", by_load(2));
    assert_eq!(entries(&mut world), "c:60 a:0");
    assert_eq!(world.status("p").last_score_update_time.unwrap().0, world.now);
    world.put(scores("a", 40, never));
    world.wait(59);
    assert_eq!(entries(&mut world), "c:60 a:0", "too soon");
    world.wait(2);
    assert_eq!(entries(&mut world), "a:80 c:60", "with no other event");
    world.put(scores("d", 35, never));
    assert_eq!(entries(&mut world), "a:80 d:70", "a new selection does not wait");
    world.place("p", json!({"numberOfClusters": -1}));
    assert_eq!(entries(&mut world), "a:80 d:70", "a fault keeps the scores");
    world.place("p", json!({"numberOfClusters": 2}));
    assert_eq!(entries(&mut world), "a:null d:null");
}

#[test]
fn strict_mode_ignores_spread_preferences_and_sorting() {
    let mut world = clouds(TWO_CLOUDS, true);
    world.put(reluctant("a", &world));
    let mut spec = spread(Some(3), &[HARD]);
    spec["sortBy"] = json!("Score");
    world.place("p", spec);
    assert_eq!(entries(&mut world), "a:null ax1:null ax2:null");
}

#[test]
fn every_cluster_gets_a_verdict() {
    let mut world = clouds("__1 ax1 ax2 ax3 bx1 bx2 cx1", false);
    let taint = json!([{"key": "gpu", "effect": "NoSelect"}]);
    world.put(cluster("gpu", json!({"cloud": "a"}), taint));
    let mut outsider = cluster("out", json!({}), json!([]));
    outsider["metadata"]["labels"] = json!({});
    world.put(outsider);
    let mut spec = spread(Some(3), &[HARD]);
    let not_c = json!({"matchExpressions": [{"key": "cloud", "operator": "NotIn", "values": ["c"]}]});
    spec["predicates"] = json!([{"requiredClusterSelector": {"labelSelector": not_c}}]);
    world.place("p", spec);
    let explanation = world.scheduler.explain(&key("p"), world.now).unwrap();
    let seen = |name: &str| explanation.clusters.iter().find(|cluster| cluster.name == name).unwrap();
    let cases = [
        ("bx1", Verdict::Selected, "newly selected"),
        ("bx2", Verdict::Outranked, "not among the best 3, by total and then by name"),
        ("__1", Verdict::HeldBySpread, "has no label cloud"),
        ("cx1", Verdict::Unmatched, "predicates[0]: labelSelector rejects cloud=c"),
        ("gpu", Verdict::Tainted, "tainted gpu (NoSelect)"),
        ("out", Verdict::OutsideSets, "in none of the sets fleet"),
    ];
    for (name, verdict, reason) in cases {
        assert_eq!((seen(name).verdict, &*seen(name).reason), (verdict, reason));
    }
    let weights =
        json!([{"name": "Balance", "weight": 1}, {"name": "Steady", "weight": 1}, {"name": "Spread", "weight": 2}]);
    assert_eq!(json!(explanation.prioritizers), weights);
    let first = json!({"name": "ax1", "verdict": "Selected", "reason": "newly selected", "scores": [100, 0, 0],
        "total": 100, "group": {"index": 0, "name": ""}});
    assert_eq!(json!(explanation.clusters[0]), first);
}

#[test]
fn a_change_of_any_size_is_one_record_with_exact_counts() {
    let mut world = World::bound(true);
    (0..300).for_each(|number| world.put(sized(&format!("c{number:03}"), "prod", "1")));
    world.place("p", json!({"predicates": labelled(json!({"env": "prod"}))}));
    world.settle();
    world.put(sized("c007", "dev", "1"));
    world.settle();
    world.put(sized("c008", "prod", "2"));
    world.settle();
    world.remove("ManagedCluster", &key("c000"));
    world.place("p", json!({"predicates": labelled(json!({"env": "dev"}))}));
    world.settle();
    let expected = [
        "300 clusters entered",
        "c007 left: predicates[0]: labelSelector rejects env=dev",
        "c007 entered; 299 clusters left (1 Deleted, 298 Unmatched)",
    ];
    assert_eq!(Vec::from_iter(world.changes.iter().map(ToString::to_string)), expected);
    assert_eq!((world.changes[0].added.len(), world.changes[2].removed.len()), (20, 20));
}

#[test]
fn events_say_why_a_cluster_left() {
    let mut world = small_fleet();
    world.place("p", json!({"predicates": labelled(json!({"env": "prod"}))}));
    world.settle();
    world.events.clear();
    world.remove("ManagedCluster", &key("a"));
    world.put(sized("b", "dev", "1"));
    world.settle();
    let expected = [
        "ClusterRemoved: Cluster a left: deleted",
        "ClusterRemoved: Cluster b left: predicates[0]: labelSelector rejects env=dev",
        "DecisionUpdate: Decision p-decision-1 is updated with placement p in namespace team",
    ];
    assert_eq!(world.events, expected);

    world.events.clear();
    world.put(scores("d", 9, "2020-01-01T00:00:00Z"));
    world.place("p", by_load(1));
    world.settle();
    assert!(world.events[1].ends_with("AddOnPlacementScores d/load expired"), "{:?}", world.events);
    assert_eq!(world.events[2], "ScoreUpdate: b:0 c:0 d:0 ");
}

#[test]
fn the_events_of_a_run_are_few_and_short() {
    let mut world = large_fleet(300);
    world.place("p", json!({}));
    world.settle();
    world.events.clear();
    world.place(
        "p",
        json!({"numberOfClusters": 50, "decisionStrategy": {"groupStrategy": {"clustersPerDecisionGroup": 1}}}),
    );
    world.settle();
    assert!(world.events[9].ends_with("240 more left with it"), "{}", world.events[9]);
    assert!(world.events.len() <= 31 && world.events.iter().all(|note| note.len() <= 1024), "{:?}", world.events);
}

#[test]
fn an_unreadable_cluster_stays_where_it_is_and_is_not_newly_picked() {
    let claimed = |name, broken: bool| {
        let mut object = cluster(name, json!({}), json!([]));
        object["status"] = json!({"clusterClaims": [{"name": "cloud", "value": name}]});
        if broken {
            object["spec"] = json!("unreadable");
        }
        object
    };
    let by_claim = json!({"claimSelector": {"matchExpressions": [{"key": "cloud", "operator": "Exists"}]}});
    let mut spread_by_claim = spread(Some(2), &[HARD]);
    spread_by_claim["spreadPolicy"]["spreadConstraints"][0]["topologyKeyType"] = json!("Claim");
    // The spec, what it selects throughout, and what it selects if it is new while `a` is unreadable.
    let cases = [
        (json!({"tolerations": [{"operator": "Exists"}]}), "a b c", "b c"),
        (json!({"predicates": [{"requiredClusterSelector": by_claim}]}), "a b c", "b c"),
        (json!({"numberOfClusters": 1}), "a", "b"),
        (json!({"numberOfClusters": 2, "prioritizerPolicy": {"mode": "Exact"}}), "a b", "b c"),
        (spread_by_claim, "a b", "b c"),
    ];
    for (spec, kept, new) in cases {
        let mut world = World::bound(false);
        ["a", "b", "c"].into_iter().for_each(|name| world.put(claimed(name, false)));
        world.place("p", spec.clone());
        assert_eq!(world.selected("p"), kept, "{spec}");
        world.put(claimed("a", true));
        assert_eq!(world.selected("p"), kept, "{spec}");
        world.scheduler = world.fresh_scheduler();
        assert_eq!(world.selected("p"), kept, "{spec} after a restart");
        world.place("q", spec.clone());
        assert_eq!(world.selected("q"), new, "{spec}");
        world.remove("ManagedCluster", &key("a"));
        assert!(!world.selected("p").contains('a'), "{spec} after a deletion");
    }
}
