//! What Placements select and write, as in Open Cluster Management, and the builders that other tests share.

use serde_json::{Value, json};

use super::world::{World, cluster, key, object};

pub const SATISFIED: &str = "PlacementSatisfied";

pub fn labelled(labels: Value) -> Value {
    json!([{"requiredClusterSelector": {"labelSelector": {"matchLabels": labels}}}])
}

pub fn ranked_by(count: u32, coordinate: Value, weight: i32) -> Value {
    let configurations = json!([{"scoreCoordinate": coordinate, "weight": weight}]);
    json!({"numberOfClusters": count, "prioritizerPolicy": {"mode": "Exact", "configurations": configurations}})
}

fn grouped(strategy: Value) -> Value {
    json!({"decisionStrategy": {"groupStrategy": strategy}})
}

fn canary(labels: Value) -> Value {
    json!([{"groupName": "canary", "groupClusterSelector": {"labelSelector": {"matchLabels": labels}}}])
}

pub fn sized(name: &str, env: &str, cpu: &str) -> Value {
    let mut cluster = cluster(name, json!({"env": env}), json!([]));
    let claims = json!([{"name": "zone", "value": "ignored"}, {"name": "zone", "value": name}]);
    cluster["status"] = json!({"allocatable": {"cpu": cpu}, "capacity": {"cpu": "99"}, "clusterClaims": claims});
    cluster
}

pub fn scores(cluster: &str, value: i32, valid_until: &str) -> Value {
    let status = json!({"scores": [{"name": "free", "value": value}], "validUntil": valid_until});
    json!({"kind": "AddOnPlacementScore", "metadata": {"namespace": cluster, "name": "load"}, "status": status})
}

/// `a` to `c` are prod, `d` is dev, and `gpu` is tainted.
pub fn small_fleet() -> World {
    let mut world = World::bound(false);
    for (name, env, cpu) in [("a", "prod", "4"), ("b", "prod", "16"), ("c", "prod", "7500m"), ("d", "dev", "2")] {
        world.put(sized(name, env, cpu));
    }
    let taint = json!({"key": "gpu", "value": "true", "effect": "NoSelect", "timeAdded": world.now});
    world.put(cluster("gpu", json!({"env": "ml"}), json!([taint])));
    world
}

pub fn large_fleet(size: usize) -> World {
    let mut world = World::bound(false);
    (0..size).for_each(|number| world.put(cluster(&format!("c{number:03}"), json!({}), json!([]))));
    world
}

#[test]
fn a_spec_selects_and_groups_these_clusters() {
    let in_zone = json!({"claimSelector": {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}});
    let cpu = json!({"builtIn": "ResourceAllocatableCPU"});
    let cases = [
        (json!({}), "a b c d"),
        (json!({"tolerations": [{"operator": "Exists"}]}), "a b c d gpu"),
        (json!({"predicates": labelled(json!({"env": "prod"}))}), "a b c"),
        (json!({"predicates": [{"requiredClusterSelector": in_zone}, labelled(json!({"env": "dev"}))[0]]}), "b d"),
        (json!({"numberOfClusters": 2}), "a b"),
        (ranked_by(2, cpu.clone(), 1), "b c"),
        (ranked_by(1, cpu, -1), "d"),
        (ranked_by(1, json!({"builtIn": "Misspelt"}), 0), "a"),
        (grouped(json!({"clustersPerDecisionGroup": 3})), "a b c | d"),
        (
            grouped(json!({"clustersPerDecisionGroup": "30%", "decisionGroups": canary(json!({"env": "dev"}))})),
            "d | a b | c",
        ),
        (grouped(json!({"decisionGroups": canary(json!({"env": "none"}))})), "a b c d"),
    ];
    for (spec, expected) in cases {
        let mut world = small_fleet();
        world.place("p", spec.clone());
        assert_eq!(world.selected("p"), expected, "{spec}");
    }
}

#[test]
fn an_unmet_placement_says_why() {
    let mut world = small_fleet();
    world.put(object("ManagedClusterSet", "empty", json!({"clusterSelector": {"selectorType": "LabelSelector"}})));
    world.put(object("ManagedClusterSetBinding", "empty", json!({})));
    let by_cause = "selected: 4 matching no predicate, 1 tainted gpu=true";
    let cases = [
        (json!({"clusterSets": ["other"]}), "NoIntersection", "[other]"),
        (json!({"clusterSets": ["empty"]}), "AllManagedClusterSetsEmpty", "[empty]"),
        (json!({"predicates": labelled(json!({"env": "ml"}))}), "NoManagedClusterMatched", by_cause),
        (json!({"numberOfClusters": 0}), "NoManagedClusterMatched", "numberOfClusters is 0"),
        (json!({"numberOfClusters": 6}), "NotAllDecisionsScheduled", "2 cluster decisions unscheduled"),
    ];
    for (spec, expected, words) in cases {
        world.place("p", spec);
        world.settle();
        let [status, reason, message] = world.condition("p", SATISFIED);
        assert!(status == "False" && reason == expected && message.contains(words), "{reason}: {message}");
    }
    for set in ["fleet", "empty"] {
        world.remove("ManagedClusterSet", &key(set));
    }
    world.approve("p");
    assert_eq!(world.selected("p"), "");
    assert_eq!(world.condition("p", SATISFIED)[1], "NoManagedClusterSetBindings");
}

#[test]
fn a_faulty_spec_keeps_the_last_good_decisions_and_names_the_field() {
    let cel = json!([{"requiredClusterSelector": {"celSelector": {"celExpressions": ["cluster.name == 1"]}}}]);
    let cases = [
        (json!({"numberOfClusters": -1}), "spec.numberOfClusters"),
        (json!({"predicates": labelled(json!({"a b": "c"}))}), "predicates[0].requiredClusterSelector.labelSelector"),
        (json!({"predicates": cel}), "celSelector"),
        (json!({"tolerations": [{"value": "x"}]}), "tolerations[0]: it has no key"),
        (json!({"tolerations": [{"operator": "Exists", "value": "x"}]}), "takes no value"),
        (json!({"prioritizerPolicy": {"mode": "exact"}}), "prioritizerPolicy.mode"),
        (json!({"prioritizerPolicy": {"configurations": [{}]}}), "configurations[0].scoreCoordinate:"),
        (ranked_by(1, json!({"builtIn": "Stedy"}), 1), "builtIn: \"Stedy\" is not a prioritizer; use Steady"),
        (ranked_by(1, json!({"builtIn": "Spread"}), 1), "Spread needs spec.spreadPolicy"),
        (json!({"sortBy": "Score", "scoreRateLimit": "99999999999h"}), "spec.scoreRateLimit"),
        (ranked_by(1, json!({"type": "AddOn"}), 1), "scoreCoordinate.addOn"),
        (grouped(json!({"clustersPerDecisionGroup": "5"})), "clustersPerDecisionGroup"),
        (grouped(json!({"decisionGroups": canary(json!({"a": "b c"}))})), "decisionGroups[0].groupClusterSelector"),
    ];
    for (spec, words) in cases {
        let mut world = small_fleet();
        world.place("p", grouped(json!({"clustersPerDecisionGroup": 3})));
        world.settle();
        world.writes.clear();
        world.place("p", spec.clone());
        assert_eq!((&*world.selected("p"), world.writes.len()), ("a b c | d", 0), "{spec}");
        let [status, _, message] = world.condition("p", "PlacementMisconfigured");
        assert!(status == "True" && message.contains(words), "{message}");

        world.remove("ManagedCluster", &key("b"));
        assert_eq!(world.selected("p"), "a c | d", "a deleted cluster leaves");
        world.remove("ManagedClusterSetBinding", &key("fleet"));
        assert_eq!(world.selected("p"), "a c | d", "the brake holds those that the namespace may no longer use");
        world.approve("p");
        assert_eq!((&*world.selected("p"), world.listed_and_held("p")), (" | ", (0, 0)));
    }
}

#[test]
fn a_name_too_long_for_a_label_gets_a_condition_and_no_decision() {
    let (mut world, name) = (small_fleet(), "p".repeat(64));
    world.place(&name, json!({}));
    world.settle();
    assert!(world.condition(&name, "PlacementMisconfigured")[2].starts_with("metadata.name"));
    assert_eq!(world.writes, [""; 0]);
}

#[test]
fn a_faulty_set_freezes_the_placements_that_use_it() {
    let mut world = small_fleet();
    world.place("p", json!({}));
    world.settle();
    let selector = json!({"selectorType": "LabelSelector", "labelSelector": {"matchLabels": {"a b": "c"}}});
    world.put(object("ManagedClusterSet", "fleet", json!({"clusterSelector": selector})));
    world.put(sized("e", "prod", "1"));
    assert_eq!(world.selected("p"), "a b c d");
    assert!(world.condition("p", SATISFIED)[2].contains("ManagedClusterSet fleet is invalid"));
}

#[test]
fn time_alone_ends_a_toleration_and_a_score() {
    let mut world = small_fleet();
    world.put(scores("c", 50, "2030-01-01T00:00:30Z"));
    world.put(scores("d", 40, "9999-12-31T23:59:59Z"));
    world.place(
        "scored",
        ranked_by(1, json!({"type": "AddOn", "addOn": {"resourceName": "load", "scoreName": "free"}}), 1),
    );
    world.place("patient", json!({"tolerations": [{"operator": "Exists", "tolerationSeconds": 60}]}));
    for (seconds, expected) in
        [(0, ["c", "a b c d gpu"]), (30, ["c", "a b c d gpu"]), (29, ["d", "a b c d gpu"]), (1, ["d", "a b c d"])]
    {
        world.wait(seconds);
        assert_eq!([world.selected("scored"), world.selected("patient")], expected);
    }
}

#[test]
fn a_negative_steady_weight_keeps_its_pick() {
    let mut world = small_fleet();
    world.place("p", ranked_by(1, json!({"builtIn": "Steady"}), -1));
    assert_eq!(world.selected("p"), "a");
    world.writes.clear();
    world.wait(600);
    world.scheduler.retry(&key("p"));
    assert_eq!((&*world.selected("p"), world.writes.len()), ("a", 0));
}

#[test]
fn a_change_queues_only_the_placements_that_it_affects() {
    let mut heartbeat = sized("a", "prod", "4");
    heartbeat["status"]["version"] = json!({"kubernetes": "v1.34.3"});
    let cases = [
        ("nothing that is read", heartbeat, ""),
        ("stays below the cutoff", sized("a", "prod", "5"), ""),
        ("passes the cutoff", sized("a", "prod", "17"), "biggest"),
        ("moves the scale", sized("a", "prod", "1"), "biggest"),
        ("changes sides", sized("a", "dev", "4"), "dev prod"),
        ("matches nothing", sized("new", "test", "3"), ""),
    ];
    for (case, changed, expected) in cases {
        let mut world = small_fleet();
        world.place("biggest", ranked_by(1, json!({"builtIn": "ResourceAllocatableCPU"}), 1));
        for env in ["prod", "dev"] {
            world.place(env, json!({"predicates": labelled(json!({"env": env}))}));
        }
        world.settle();
        world.put(changed);
        let due: Vec<_> = world.scheduler.queued().map(|(_, key)| &*key.name).collect();
        assert_eq!(due.join(" "), expected, "{case}");
    }
}

#[test]
fn only_the_slice_that_changes_is_written() {
    let mut world = large_fleet(250);
    world.place("p", json!({}));
    world.settle();
    let mut writes_after = |change: &dyn Fn(&mut World)| {
        world.writes.clear();
        change(&mut world);
        world.settle();
        world.groups("p");
        world.writes.sort();
        world.writes.join(", ")
    };
    assert_eq!(writes_after(&|world| world.remove("ManagedCluster", &key("c007"))), "list p-decision-1");
    assert_eq!(writes_after(&|world| world.put(cluster("z", json!({}), json!([])))), "list p-decision-1");
    assert_eq!(writes_after(&|world| world.put(cluster("a", json!({"new": ""}), json!([])))), "list p-decision-3");
    assert_eq!(
        writes_after(&|world| world.place("p", grouped(json!({"decisionGroups": canary(json!({"new": ""}))})))),
        "create p-decision-4, label p-decision-1, label p-decision-2, label p-decision-3, list p-decision-3, \
         list p-decision-4"
    );
}

#[test]
fn full_slices_can_swap_clusters_whichever_write_fails() {
    for budget in 0..4 {
        let mut world = large_fleet(200);
        let mark = |world: &mut World, number: usize, side| {
            world.put(cluster(&format!("c{number:03}"), json!({"side": side}), json!([])));
        };
        (0..100).for_each(|number| mark(&mut world, number, "left"));
        world.place("p", grouped(json!({"decisionGroups": canary(json!({"side": "left"}))})));
        world.settle();
        mark(&mut world, 0, "right");
        mark(&mut world, 199, "left");
        let run = world.scheduler.run(&key("p"), world.now).unwrap();
        world.write(&run, budget);
        world.settle();
        let ends = world.groups("p").into_iter().map(|(_, clusters)| format!("{} {}", clusters[0], clusters[99]));
        assert_eq!(ends.collect::<Vec<_>>(), ["c001 c199", "c000 c198"]);
    }
}

#[test]
fn a_percentage_rounds_as_a_double() {
    let mut world = large_fleet(100);
    world.place("p", grouped(json!({"clustersPerDecisionGroup": "7%"})));
    world.settle();
    assert_eq!(world.status("p").decision_groups[0].cluster_count, 8);
}
