//! Balance ranks new picks, and moves one only if the Placement names it.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::cases::{labelled, scores, small_fleet};
use super::world::{World, cluster, key};

const FOR_EVER: &str = "2099-01-01T00:00:00Z";

fn three(strict_ocm: bool) -> World {
    let mut world = World::bound(strict_ocm);
    for (name, zone) in [("a", "x"), ("b", "x"), ("c", "y")] {
        world.put(cluster(name, json!({"name": name, "zone": zone}), json!([])));
    }
    world
}

/// Another Placement picks this cluster, and time passes until that counts.
fn crowd(world: &mut World, placement: &str, cluster: &str) {
    world.place(placement, json!({"predicates": labelled(json!({"name": cluster}))}));
    world.settle();
    world.wait(600);
}

fn with(configuration: Value) -> Value {
    json!({"numberOfClusters": 1, "prioritizerPolicy": {"configurations": [configuration]}})
}

fn by_score() -> Value {
    with(
        json!({"scoreCoordinate": {"type": "AddOn", "addOn": {"resourceName": "load", "scoreName": "free"}}, "weight": 1}),
    )
}

#[test]
fn placements_decided_together_balance_before_anything_is_written() {
    let (mut world, names) = (small_fleet(), ["p", "q", "r"]);
    let runs = names.map(|name| {
        world.place(name, json!({"numberOfClusters": 1}));
        world.scheduler.run(&key(name), world.now).unwrap()
    });
    runs.iter().for_each(|run| world.write(run, usize::MAX));
    assert_eq!(names.map(|name| world.selected(name)), ["a", "b", "c"]);
}

#[test]
fn a_neighbour_moves_a_pick_only_where_that_is_asked_for() {
    let spread = json!({"spreadConstraints": [{"topologyKey": "zone", "topologyKeyType": "Label", "maxSkew": 1}]});
    let cases = [
        (json!({"numberOfClusters": 1}), false, "a", "a"),
        (json!({"numberOfClusters": 2, "spreadPolicy": spread}), false, "a c", "a c"),
        (by_score(), false, "a", "a"),
        (with(json!({"scoreCoordinate": {"builtIn": "Balance"}, "weight": 1})), false, "a", "b"),
        (json!({"numberOfClusters": 1}), true, "a", "b"),
    ];
    for (spec, strict_ocm, before, after) in cases {
        let mut world = three(strict_ocm);
        world.place("p", spec.clone());
        assert_eq!(world.selected("p"), before, "{spec}");
        crowd(&mut world, "neighbour", "a");
        assert_eq!(world.selected("p"), after, "{spec}");
        let explanation = world.scheduler.explain(&key("p"), world.now).unwrap();
        let passed_over = explanation.clusters.iter().find(|cluster| cluster.name == "b").unwrap();
        assert_eq!(passed_over.reason.starts_with("only Balance"), before == after, "{}", passed_over.reason);
    }
}

#[test]
fn a_placements_own_prioritizers_still_move_a_crowded_pick() {
    let mut world = three(false);
    world.put(scores("a", -50, FOR_EVER));
    world.put(scores("b", -60, FOR_EVER));
    world.put(scores("c", -70, FOR_EVER));
    world.place("p", by_score());
    world.settle();
    crowd(&mut world, "neighbour", "a");
    world.settle();
    for (score, expected) in [(50, "a"), (51, "c")] {
        world.put(scores("c", score, FOR_EVER));
        assert_eq!(world.selected("p"), expected, "against -50 and Steady, with {score}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_change_of_a_score_is_missed_while_a_pick_is_kept_against_balance(
        crowded in vec(0..3_usize, 1..4),
        changes in vec((0..3_usize, -100..100), 1..12),
    ) {
        let (mut world, names) = (three(false), ["a", "b", "c"]);
        world.place("p", by_score());
        world.settle();
        crowded.iter().enumerate().for_each(|(number, &cluster)| crowd(&mut world, &format!("n{number}"), names[cluster]));
        prop_assert_eq!(world.selected("p"), "a");
        for (cluster, score) in changes {
            world.put(scores(names[cluster], score, FOR_EVER));
            world.settle();
            let missed = world.fresh_scheduler().run(&key("p"), world.now).unwrap();
            prop_assert!(missed.writes_nothing(), "{missed:#?}");
        }
    }
}
