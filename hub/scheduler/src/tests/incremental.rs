//! Random histories on Placements of several slices that take every cluster that they may. Each run, incremental or full,
//! must be the one that a new scheduler makes, however changes, failed writes and others' edits interleave.

use berth_crds::berth::FOOTPRINT_ANNOTATION;
use berth_crds::ocm::GROUP_INDEX_LABEL;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::world::{World, cluster, key, object};
use crate::MAX_REMOVALS_ANNOTATION;

/// Two full slices and a third that a few changes can empty.
const FLEET: usize = 202;
const PLACEMENTS: [&str; 7] = ["all", "prod", "named", "thirds", "both", "limited", "room"];

#[derive(Clone, Debug)]
enum Step {
    Put(Value),
    Remove(String),
    Wait(i64),
    /// A cluster reports this many slots.
    Count(String, u32),
    /// Someone else changes a slice of a Placement.
    Tamper(&'static str, usize, Tampering, String),
    /// Someone else changes a field of its status.
    Restate(&'static str, Value),
    Brake(Option<&'static str>),
    /// Runs what is due, once. Each run fails after this many writes.
    Run(usize),
}

#[derive(Clone, Copy, Debug)]
enum Tampering {
    Delete,
    ChangeGroup,
    Reverse,
    AddScore,
    DropLast,
    /// Keeps at most this many entries, and adds another.
    AddAfter(usize),
}

const TAMPERINGS: &[Tampering] = &[
    Tampering::Delete,
    Tampering::ChangeGroup,
    Tampering::Reverse,
    Tampering::AddScore,
    Tampering::DropLast,
    Tampering::AddAfter(99),
    Tampering::AddAfter(100),
];

fn name(number: usize) -> String {
    format!("c{number:03}")
}

fn step() -> impl Strategy<Value = Step> {
    let any_name = || select(&[0, 1, 57, 67, 68, 69, 99, 100, 136, 150, 199, 200, 201, 202, 203][..]).prop_map(name);
    let taint = select(&["NoSelect", "NoSelectIfNew", "PreferNoSelect"][..])
        .prop_map(|effect| json!({"key": "t", "effect": effect, "timeAdded": "2030-01-01T00:00:00Z"}));
    let labels = select(vec![json!({"env": "prod"}), json!({"env": "prod"}), json!({"env": "dev"}), json!({})]);
    let put = (any_name(), labels, vec(taint, 0..2), prop::bool::weighted(0.1));
    let put = put.prop_map(|(name, labels, taints, is_unreadable)| {
        let mut object = cluster(&name, labels, json!(taints));
        if is_unreadable {
            object["spec"] = json!("unreadable");
        }
        Step::Put(object)
    });
    let restatements = vec![
        Step::Restate("/numberOfSelectedClusters", json!(7)),
        Step::Restate("/decisionGroups/0/clusterCount", json!(7)),
        Step::Restate("/decisionGroups/0/decisions/0", json!("other")),
        Step::Restate("/conditions/1/message", json!("other")),
    ];
    prop_oneof![
        12 => put,
        2 => any_name().prop_map(Step::Remove),
        2 => (-20..60_i64).prop_map(Step::Wait),
        2 => (any_name(), 0..3_u32).prop_map(|(name, slots)| Step::Count(name, slots)),
        4 => (select(&PLACEMENTS[..]), 1..4_usize, select(TAMPERINGS), any_name())
            .prop_map(|(placement, slice, how, name)| Step::Tamper(placement, slice, how, name)),
        1 => select(restatements),
        1 => select(&[Some("50%"), None, None][..]).prop_map(Step::Brake),
        14 => select(&[0, 1, usize::MAX, usize::MAX, usize::MAX][..]).prop_map(Step::Run),
    ]
}

fn count(world: &mut World, cluster: &str, slots: u32) {
    let report = json!({"namespace": "team", "name": "hcp", "generation": 1, "slots": slots});
    world.put(object("ClusterReport", cluster, json!([report])));
}

fn tamper(world: &mut World, placement: &str, slice: usize, how: Tampering, name: &str) {
    let key = key(&format!("{placement}-decision-{slice}"));
    let Some(mut decision) = world.get("PlacementDecision", &key) else { return };
    let mut entries = decision["status"]["decisions"].as_array().cloned().unwrap_or_default();
    match how {
        Tampering::Delete => return world.remove("PlacementDecision", &key),
        Tampering::ChangeGroup => decision["metadata"]["labels"][GROUP_INDEX_LABEL] = json!("1"),
        Tampering::Reverse => entries.reverse(),
        Tampering::AddScore => entries.iter_mut().take(1).for_each(|entry| entry["score"] = json!(1)),
        Tampering::DropLast => drop(entries.pop()),
        Tampering::AddAfter(kept) => {
            entries.truncate(kept);
            entries.push(json!({"clusterName": name, "reason": ""}));
            entries.sort_by_key(|entry| entry["clusterName"].to_string());
        }
    }
    decision["status"] = json!({"decisions": entries});
    world.put(decision);
}

/// A Placement that is not due must have nothing to write. Returns how many runs gave a count, as only incremental ones do.
fn run_and_compare(world: &mut World, budget: usize) -> usize {
    let (mut fresh, mut recounts) = (world.fresh_scheduler(), 0);
    for key in PLACEMENTS.map(key) {
        let expected = fresh.run(&key, world.now).unwrap();
        if world.scheduler.queued().any(|(time, due)| *due == key && time <= world.now) {
            let mut run = world.scheduler.run(&key, world.now).unwrap();
            recounts += usize::from(run.status_counts.is_some());
            run.expand_recount();
            assert_eq!(run, expected);
            world.write(&expected, budget);
        } else {
            assert!(expected.writes_nothing(), "{expected:#?}");
        }
    }
    recounts
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn placements_that_compete_for_slots_run_as_a_new_scheduler_runs_them(
        steps in vec((0..8_usize, 0..7_u32, any::<bool>()), 100),
    ) {
        let (mut world, mut rivals, mut recounts) = (World::bound(false), ["a", "b", "c"].map(key), 0);
        world.put(object("Footprint", "hcp", json!({"replicas": 3, "requests": {"cpu": "1"}, "holdFor": "90s"})));
        world.put(cluster("roomy", json!({}), json!([])));
        count(&mut world, "roomy", 3);
        for rival in &rivals {
            world.place(&rival.name, json!({}));
            world.annotate(&rival.name, FOOTPRINT_ANNOTATION, Some("hcp"));
            world.annotate(&rival.name, MAX_REMOVALS_ANNOTATION, Some("100%"));
        }
        world.scheduler = std::mem::take(&mut world.scheduler).with_status_counts();
        for (number, change, reverses) in steps {
            let taint = json!([{"key": "t", "effect": "NoSelect"}]);
            match change {
                0..3 => count(&mut world, &name(number), change),
                3 => world.put(cluster(&name(number), json!({}), taint)),
                4 => world.wait(10 * number as i64),
                _ => world.put(cluster(&name(number), json!({}), json!([]))),
            }
            if reverses {
                rivals.reverse();
            }
            for rival in rivals.iter().cycle().take(2 * rivals.len()) {
                let expected = world.fresh_scheduler().run(rival, world.now).unwrap();
                let mut run = world.scheduler.run(rival, world.now).unwrap();
                recounts += usize::from(run.status_counts.is_some());
                run.expand_recount();
                prop_assert_eq!(&run, &expected);
                world.write(&run, usize::MAX);
            }
        }
        prop_assert!(recounts > 10, "only {recounts} runs were incremental");
    }

    #[test]
    fn incremental_runs_equal_full_ones(steps in vec(step(), 60..80)) {
        let mut world = World::bound(false);
        for number in 0..FLEET {
            world.put(cluster(&name(number), json!({"env": if number % 50 == 7 { "dev" } else { "prod" }}), json!([])));
            count(&mut world, &name(number), 1);
        }
        let dev = json!([{"groupName": "dev", "groupClusterSelector": {"labelSelector": {"matchLabels": {"env": "dev"}}}}]);
        let grouped = |strategy| json!({"decisionStrategy": {"groupStrategy": strategy}});
        world.place("named", grouped(json!({"decisionGroups": dev})));
        world.place("thirds", grouped(json!({"clustersPerDecisionGroup": "34%"})));
        world.place("both", grouped(json!({"decisionGroups": dev, "clustersPerDecisionGroup": 150})));
        world.place("limited", grouped(json!({"decisionGroups": dev})));
        world.annotate("limited", MAX_REMOVALS_ANNOTATION, Some("3"));
        world.put(object("Footprint", "hcp", json!({"replicas": 3, "requests": {"cpu": "1"}, "holdFor": "90s"})));
        world.place("room", grouped(json!({"clustersPerDecisionGroup": 120})));
        world.annotate("room", FOOTPRINT_ANNOTATION, Some("hcp"));
        world.place("all", json!({}));
        let selector = json!({"celSelector": {"celExpressions": ["managedCluster.metadata.labels.env == 'prod'"]}});
        let tolerations = json!([{"operator": "Exists", "tolerationSeconds": 60}]);
        world.place("prod", json!({"predicates": [{"requiredClusterSelector": selector}], "tolerations": tolerations}));
        world.settle();
        world.scheduler = std::mem::take(&mut world.scheduler).with_status_counts();
        world.remove("ManagedCluster", &key(&name(1)));
        assert_eq!(run_and_compare(&mut world, usize::MAX), PLACEMENTS.len());
        for step in steps {
            match step {
                Step::Put(object) => world.put(object),
                Step::Remove(name) => world.remove("ManagedCluster", &key(&name)),
                Step::Wait(seconds) => {
                    world.wait(seconds);
                    // A clock that is set back calls for no run by itself.
                    PLACEMENTS.iter().filter(|_| seconds < 0).for_each(|name| world.scheduler.retry(&key(name)));
                }
                Step::Count(name, slots) => count(&mut world, &name, slots),
                Step::Tamper(placement, slice, how, name) => tamper(&mut world, placement, slice, how, &name),
                Step::Restate(field, value) => {
                    let mut placement = world.get("Placement", &key("all")).unwrap();
                    *placement["status"].pointer_mut(field).unwrap() = value;
                    world.put(placement);
                }
                Step::Brake(limit) => world.annotate("all", MAX_REMOVALS_ANNOTATION, limit),
                Step::Run(budget) => _ = run_and_compare(&mut world, budget),
            }
        }
        run_and_compare(&mut world, usize::MAX);
    }
}

#[test]
fn a_reservation_that_is_written_before_its_entry_calls_for_no_full_run() {
    let mut world = World::bound(false);
    world.put(object("Footprint", "hcp", json!({"replicas": 3, "requests": {"cpu": "1"}})));
    world.place("room", json!({}));
    world.annotate("room", FOOTPRINT_ANNOTATION, Some("hcp"));
    world.scheduler = std::mem::take(&mut world.scheduler).with_status_counts();
    for number in 0..4 {
        world.put(cluster(&name(number), json!({}), json!([])));
        count(&mut world, &name(number), 1);
        let mut run = world.scheduler.run(&key("room"), world.now).unwrap();
        assert_eq!(run.status_counts.is_some(), number > 1, "{number}");
        run.expand_recount();
        world.write(&run, usize::MAX);
        if number == 1 {
            world.settle();
        }
    }
}
