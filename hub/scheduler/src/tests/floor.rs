//! The default brake: what it holds, what it lets pass at once, and what it remembers.

use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use self::Step::*;
use super::cases::labelled;
use super::world::{World, cluster, key, object};
use crate::MAX_REMOVALS_ANNOTATION;

fn spec(env: &str, wanted: Option<usize>) -> Value {
    json!({"predicates": labelled(json!({"env": env})), "numberOfClusters": wanted})
}

fn put(world: &mut World, clusters: Range<usize>, env: &str, taints: Value) {
    clusters.for_each(|number| world.put(cluster(&format!("c{number:02}"), json!({"env": env}), taints.clone())));
}

fn taint() -> Value {
    json!([{"key": "gpu", "effect": "NoSelect"}])
}

/// The Placement `p`, on this many clusters.
fn fleet(size: usize, strict_ocm: bool) -> World {
    let mut world = World::bound(strict_ocm);
    put(&mut world, 0..size, "prod", json!([]));
    world.place("p", spec("prod", None));
    world.settle();
    world
}

/// Something that happens to the fleet or to the Placement `p`, which starts by selecting `env=prod`.
#[derive(Clone, Debug)]
enum Step {
    /// Gives these clusters this value of the label `env`, and creates those that do not exist.
    Label(&'static str, Range<usize>),
    /// The same, with a run after each cluster.
    LabelEach(&'static str, Range<usize>),
    Taint(Range<usize>),
    Delete(Range<usize>),
    /// Makes the Placement select this value of `env`.
    Select(&'static str),
    /// The same, with this `numberOfClusters`.
    SelectSome(&'static str, usize),
    Unbind,
    Bind,
    MaxRemovals(&'static str),
    Approve,
    WaitSeconds(i64),
    Restart,
}

/// Takes a step, and makes the runs that are then due.
fn act(world: &mut World, step: Step) {
    match step {
        Label(env, clusters) => put(world, clusters, env, json!([])),
        LabelEach(env, clusters) => clusters.for_each(|number| act(world, Label(env, number..number + 1))),
        Taint(clusters) => put(world, clusters, "prod", taint()),
        Delete(clusters) => clusters.for_each(|number| world.remove("ManagedCluster", &key(&format!("c{number:02}")))),
        Select(env) => world.place("p", spec(env, None)),
        SelectSome(env, count) => world.place("p", spec(env, Some(count))),
        Unbind => world.remove("ManagedClusterSetBinding", &key("fleet")),
        Bind => world.put(object("ManagedClusterSetBinding", "fleet", json!({}))),
        MaxRemovals(limit) => world.annotate("p", MAX_REMOVALS_ANNOTATION, Some(limit)),
        Approve => world.approve("p"),
        WaitSeconds(seconds) => world.wait(seconds),
        Restart => world.scheduler = world.fresh_scheduler(),
    }
    // No time passes here, so a removal that is made was not delayed.
    while let Some(due) = world.next_due() {
        let run = world.scheduler.step(&due, world.now).unwrap();
        world.write(&run, usize::MAX);
    }
}

#[test]
fn the_floor_holds_only_removals_that_leave_too_few() {
    // The clusters at the start, the steps, and how many clusters are listed and held at the end.
    let cases = [
        // Removals that are made at once.
        (1, vec![Label("test", 0..1)], 0, 0),
        (20, vec![Taint(0..1)], 19, 0),
        (20, vec![Label("test", 0..10)], 10, 0),
        (9, vec![Label("test", 0..8)], 1, 0),
        (3, vec![SelectSome("prod", 1), Taint(0..1), Taint(1..2)], 1, 0),
        (2, vec![SelectSome("prod", 1), Taint(0..2)], 0, 0),
        (20, vec![SelectSome("prod", 2)], 2, 0),
        (20, vec![SelectSome("prod", 0)], 0, 0),
        (20, vec![Delete(0..20)], 0, 0),
        (20, vec![Label("test", 20..30), Select("test")], 10, 0),
        (20, vec![MaxRemovals("100%"), Select("typo")], 0, 0),
        (20, vec![Label("test", 0..10), WaitSeconds(61), Label("test", 10..15)], 5, 0),
        (2, vec![Label("test", 0..1), WaitSeconds(61), Label("test", 1..2)], 0, 0),
        // Removals that are held.
        (2, vec![Select("typo")], 2, 2),
        (20, vec![Select("typo")], 20, 20),
        (20, vec![Unbind], 20, 20),
        (3, vec![Taint(0..3)], 3, 3),
        (10, vec![Label("test", 0..6)], 10, 6),
        (21, vec![Label("test", 0..11)], 21, 11),
        (20, vec![Label("test", 20..29), Select("test")], 29, 20),
        (20, vec![LabelEach("test", 0..20)], 10, 10),
        (2, vec![Label("test", 0..1), WaitSeconds(60), Restart, Label("test", 1..2)], 1, 1),
        (
            3,
            vec![
                Label("test", 0..1),
                WaitSeconds(50),
                Label("test", 1..2),
                WaitSeconds(50),
                Restart,
                Label("test", 2..3),
            ],
            1,
            1,
        ),
        (20, vec![Select("typo"), Delete(0..5)], 15, 15),
        // A hold keeps the size with which it began.
        (20, vec![LabelEach("test", 0..11), WaitSeconds(3600), Restart], 10, 1),
        (2, vec![LabelEach("test", 0..2), WaitSeconds(3600), Restart], 1, 1),
        (20, vec![LabelEach("test", 0..11), Label("prod", 10..11), Label("test", 11..12)], 10, 1),
        (12, vec![Select("typo"), SelectSome("typo", 1)], 12, 12),
        (12, vec![Unbind, SelectSome("prod", 1)], 12, 12),
        // How a hold ends.
        (20, vec![Select("typo"), Select("prod")], 20, 0),
        (20, vec![Unbind, Bind], 20, 0),
        (20, vec![Label("test", 0..20), Label("prod", 0..9)], 20, 11),
        (20, vec![Label("test", 0..20), Label("prod", 0..10)], 10, 0),
        (20, vec![Select("typo"), SelectSome("prod", 3)], 3, 0),
        (20, vec![Select("typo"), MaxRemovals("100%")], 0, 0),
        (20, vec![Unbind, Approve], 0, 0),
        (20, vec![Label("test", 0..15), Approve, Label("test", 15..16)], 4, 0),
        (20, vec![Label("test", 0..15), Approve, WaitSeconds(1), Label("test", 15..20)], 5, 5),
    ];
    for (size, steps, listed, held) in cases {
        let mut world = fleet(size, false);
        steps.iter().for_each(|step| act(&mut world, step.clone()));
        assert_eq!(world.listed_and_held("p"), (listed, held), "{steps:?} on {size}");
    }
}

#[test]
fn strict_ocm_has_no_brake_but_the_annotation() {
    for (steps, expected) in
        [(vec![Select("typo")], (0, 0)), (vec![Unbind], (0, 0)), (vec![MaxRemovals("1"), Unbind], (20, 20))]
    {
        let mut world = fleet(20, true);
        steps.iter().for_each(|step| act(&mut world, step.clone()));
        assert_eq!(world.listed_and_held("p"), expected, "{steps:?}");
    }
}

#[test]
fn the_stored_wordings_stay_as_they_are() {
    let mut world = fleet(3, false);
    for step in [Label("test", 0..1), WaitSeconds(5), Label("test", 1..2)] {
        act(&mut world, step);
    }
    let earlier = "Clusters listed earlier: 3 until 2030-01-01T00:00:00Z, 2 until 2030-01-01T00:00:05Z";
    assert_eq!(
        world.condition("p", "RemovalsHeld"),
        ["False", "NothingHeld", &format!("No removal is held. {earlier}")]
    );
    act(&mut world, Label("test", 2..3));
    let message = "1 removal is held because 0 of 3 clusters would be left: c02. Causes: 1 (predicates[0]: labelSelector \
                   rejects env=test). Undo the change, or run: berth approve p -n team";
    assert_eq!(world.condition("p", "RemovalsHeld"), ["True", "TooFewLeft", message]);
}

#[test]
fn a_run_that_is_cut_short_after_its_removals_still_counts() {
    let mut world = fleet(2, false);
    put(&mut world, 0..1, "test", json!([]));
    let mut run = world.scheduler.run(&key("p"), world.now).unwrap();
    run.status = None;
    world.write(&run, usize::MAX);
    put(&mut world, 1..2, "test", json!([]));
    act(&mut world, Restart);
    assert_eq!(world.listed_and_held("p"), (1, 1));
}

#[test]
fn a_slow_decline_is_never_held_and_its_record_stays_short() {
    let mut world = fleet(90, false);
    for number in 0..70 {
        act(&mut world, Label("test", number..number + 1));
        act(&mut world, WaitSeconds(5));
        assert!(world.condition("p", "RemovalsHeld")[2].matches("until").count() <= 6);
    }
    assert_eq!(world.listed_and_held("p"), (20, 0));
}

#[test]
fn conditions_name_the_generation_that_they_are_about() {
    let mut world = fleet(2, false);
    // The second edit changes nothing that scheduling reads.
    for (generation, rate_limit) in [(7, "1m"), (8, "2m")] {
        let mut placement = world.get("Placement", &key("p")).unwrap();
        (placement["metadata"]["generation"], placement["spec"]) = (json!(generation), spec("prdo", None));
        placement["spec"]["scoreRateLimit"] = json!(rate_limit);
        world.put(placement);
        world.settle();
        let observed =
            Vec::from_iter(world.status("p").conditions.iter().map(|condition| condition.observed_generation));
        assert_eq!(observed, [Some(generation); 3]);
    }
}

fn edit() -> impl Strategy<Value = Step> {
    let clusters = || (0..12_usize, 1..8_usize).prop_map(|(first, length)| first..first + length);
    let other = vec![Select("typo"), Select("prod"), Select("test"), Unbind, Bind, Restart];
    prop_oneof![
        6 => clusters().prop_map(|clusters| Label("test", clusters)),
        3 => clusters().prop_map(|clusters| Label("prod", clusters)),
        3 => clusters().prop_map(|clusters| LabelEach("test", clusters)),
        3 => clusters().prop_map(Taint),
        10 => prop::sample::select(other),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_edits_within_a_minute_empty_a_placement_of_two_or_more(size in 2..14_usize, edits in vec((edit(), 0..=3_i64), 1..=20)) {
        let mut world = fleet(size, false);
        for (edit, seconds) in edits {
            world.wait(seconds);
            act(&mut world, edit.clone());
            let listed = world.selected("p").split_whitespace().count();
            prop_assert!(listed > 0 && (size < 10 || 2 * listed >= size), "{listed} of {size} are left after {edit:?}");
            let again = world.fresh_scheduler().run(&key("p"), world.now).unwrap();
            prop_assert!(again.writes_nothing(), "{again:#?}");
        }
    }
}
