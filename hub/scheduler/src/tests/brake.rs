//! The brake that an annotation asks for: what it holds, for how long, and what an approval releases.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::world::{World, cluster, key};
use crate::{APPROVAL_ANNOTATION, MAX_REMOVALS_ANNOTATION, REMOVALS_HELD, approval_of_message};

fn spec(env: &str) -> Value {
    json!({"predicates": [{"requiredClusterSelector": {"labelSelector": {"matchLabels": {"env": env}}}}]})
}

fn label(world: &mut World, clusters: std::ops::Range<usize>, env: &str) {
    clusters.for_each(|number| world.put(cluster(&format!("c{number:02}"), json!({"env": env}), json!([]))));
}

/// The Placement `p`, with 20 clusters selected.
fn braked(limit: &str) -> World {
    let mut world = World::bound(false);
    label(&mut world, 0..20, "prod");
    world.place("p", spec("prod"));
    world.settle();
    world.annotate("p", MAX_REMOVALS_ANNOTATION, Some(limit));
    world.settle();
    world
}

#[test]
fn the_limit_is_a_number_or_a_percentage_rounded_up() {
    let cases = [("10%", 2, 0), ("10%", 3, 3), ("11%", 3, 0), ("0", 1, 1), ("5", 5, 0), ("5", 6, 6), ("100%", 20, 0)];
    for (limit, leaving, held) in cases {
        let mut world = braked(limit);
        label(&mut world, 0..leaving, "test");
        assert_eq!(world.listed_and_held("p"), ((20 - leaving + held) as i32, held), "{leaving} under {limit}");
    }
    for limit in ["", "-1", "1.5", "101%", "ten"] {
        let mut world = braked(limit);
        assert!(world.condition("p", "PlacementMisconfigured")[2].contains("is not a limit"), "{limit}");
        world.remove("ManagedClusterSetBinding", &key("fleet"));
        assert_eq!(world.listed_and_held("p"), (20, 20), "{limit}");
    }
}

#[test]
fn every_cause_is_held_but_deletion() {
    let causes: [(fn(&mut World), _); 5] = [
        (|world| world.place("p", spec("prdo")), 20),
        (|world| world.place("p", json!({"numberOfClusters": 5})), 15),
        (|world| world.remove("ManagedClusterSetBinding", &key("fleet")), 20),
        (|world| world.remove("ManagedClusterSet", &key("fleet")), 20),
        (
            |world| {
                let taints = json!([{"key": "gpu", "effect": "NoSelect"}]);
                (17..20).for_each(|number| {
                    world.put(cluster(&format!("c{number}"), json!({"env": "prod"}), taints.clone()))
                });
            },
            3,
        ),
    ];
    for (cause, held) in causes {
        let mut world = braked("10%");
        cause(&mut world);
        assert_eq!(world.listed_and_held("p"), (20, held));
        assert!(world.condition("p", REMOVALS_HELD)[2].ends_with("berth approve p -n team"));
        world.remove("ManagedCluster", &key("c19"));
        assert_eq!(world.listed_and_held("p"), (19, held - 1));
        assert_eq!(world.events.iter().filter(|event| event.starts_with(REMOVALS_HELD)).count(), 1);
    }
}

#[test]
fn a_hold_lasts_until_the_last_label_is_fixed_and_keeps_groups() {
    let (mut world, mut grouped) = (braked("10%"), spec("prod"));
    let canary =
        json!({"groupName": "canary", "groupClusterSelector": {"labelSelector": {"matchLabels": {"env": "prod"}}}});
    grouped["decisionStrategy"] = json!({"groupStrategy": {"decisionGroups": [canary]}});
    world.place("p", grouped);
    let before = world.selected("p");
    label(&mut world, 0..5, "test");
    for fixed in 0..=5 {
        label(&mut world, 0..fixed, "prod");
        assert_eq!(world.listed_and_held("p"), (20, 5 - fixed));
        assert_eq!(world.selected("p"), before);
        world.scheduler = world.fresh_scheduler();
    }
}

#[test]
fn an_approval_releases_what_was_shown_and_only_once() {
    let mut world = braked("10%");
    label(&mut world, 0..3, "test");
    world.settle();
    let shown = world.approval("p").unwrap();
    label(&mut world, 3..4, "test");
    world.annotate("p", APPROVAL_ANNOTATION, Some(&shown));
    assert_eq!(world.listed_and_held("p"), (17, 1));
    assert_eq!(world.get("Placement", &key("p")).unwrap()["metadata"]["annotations"][APPROVAL_ANNOTATION], Value::Null);

    label(&mut world, 0..4, "prod");
    assert_eq!(world.listed_and_held("p"), (20, 0));
    world.wait(1);
    label(&mut world, 0..3, "test");
    world.settle();
    world.annotate("p", APPROVAL_ANNOTATION, Some(&shown));
    assert_eq!(world.listed_and_held("p"), (20, 3));

    world.annotate("p", MAX_REMOVALS_ANNOTATION, None);
    assert_eq!(world.listed_and_held("p"), (17, 0));
}

#[test]
fn an_approval_of_the_message_releases_all_that_it_stood_for_or_nothing() {
    // In the second case, the message would name the same five clusters and count as many more.
    for (swapped, is_seen_first, expected) in [(false, false, (12, 0)), (true, false, (20, 8)), (true, true, (20, 8))] {
        let mut world = braked("10%");
        label(&mut world, 0..8, "test");
        world.settle();
        let shown = approval_of_message(&serde_json::from_value(world.get("Placement", &key("p")).unwrap()).unwrap());
        if swapped {
            label(&mut world, 7..8, "prod");
            label(&mut world, 8..9, "test");
        }
        if is_seen_first {
            world.settle();
        }
        world.annotate("p", APPROVAL_ANNOTATION, shown.as_deref());
        assert_eq!(world.listed_and_held("p"), expected, "{swapped}, {is_seen_first}");
    }
}

#[test]
fn clusters_added_by_an_unfinished_run_do_not_raise_the_limit() {
    let mut world = braked("50%");
    label(&mut world, 20..60, "test");
    world.place("p", spec("test"));
    let mut run = world.scheduler.run(&key("p"), world.now).unwrap();
    run.status = None;
    world.write(&run, usize::MAX);
    world.scheduler = world.fresh_scheduler();
    assert_eq!(world.listed_and_held("p"), (60, 20));
}

#[test]
fn removals_that_come_one_at_a_time_count_together() {
    for (leaving, expected) in [(2, (18, 0)), (6, (20, 6))] {
        let mut world = braked("10%");
        for second in 0..12 {
            label(&mut world, 0..leaving.min(second + 1), "test");
            while let Some(due) = world.next_due() {
                let run = world.scheduler.step(&due, world.now).unwrap();
                world.write(&run, usize::MAX);
            }
            assert!(second > 3 || world.status("p").number_of_selected_clusters == 20);
            world.wait(1);
        }
        assert_eq!(world.listed_and_held("p"), expected);
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Label(&'static str),
    SetNumberOfClusters,
    Approve,
}

const STEPS: &[Step] =
    &[Step::Label("test"), Step::Label("test"), Step::Label("prod"), Step::SetNumberOfClusters, Step::Approve];

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_more_than_the_limit_leave_unapproved(steps in vec((prop::sample::select(STEPS), 0..20usize, 1..6usize), 1..16)) {
        let mut world = braked("2");
        for (step, first, length) in steps {
            let before = world.selected("p");
            let mut allowed = if world.condition("p", REMOVALS_HELD)[0] == "True" { 0 } else { 2 };
            match step {
                Step::Label(env) => label(&mut world, first..first + length, env),
                Step::SetNumberOfClusters => world.place("p", json!({"numberOfClusters": first, "predicates": spec("prod")["predicates"]})),
                Step::Approve => {
                    allowed = world.scheduler.removals_held();
                    let shown = world.approval("p");
                    world.annotate("p", APPROVAL_ANNOTATION, shown.as_deref());
                }
            }
            let after = world.selected("p");
            prop_assert!(before.split_whitespace().filter(|cluster| !after.contains(cluster)).count() <= allowed);
            let again = world.fresh_scheduler().run(&key("p"), world.now).unwrap();
            prop_assert!(again.writes_nothing(), "{again:#?}");
        }
    }
}
