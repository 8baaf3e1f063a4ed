//! Footprints: who gets a slot, how long it is held, and that no slot is given twice.

use std::collections::BTreeSet;

use berth_crds::berth::{FOOTPRINT_ANNOTATION, WAITING_FOR_CAPACITY};
use berth_crds::condition;
use berth_crds::key::ObjectKey;
use berth_crds::ocm::UNREACHABLE_TAINT;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, from_value, json};

use super::cel::{endless, matching};
use super::world::{World, cluster, key, object};
use crate::{FootprintSync, HOLDS_ANNOTATION, Reservation};

fn footprint(world: &mut World, name: &str, cpu: &str) {
    world.put(object("Footprint", name, json!({"replicas": 3, "requests": {"cpu": cpu}})));
}

/// Answers for the Footprints `hcp` and `big`.
fn answer(world: &mut World, cluster: &str, slots: u32) {
    let report = |name| json!({"namespace": "team", "name": name, "generation": 1, "slots": slots});
    world.put(object("ClusterReport", cluster, json!([report("hcp"), report("big")])));
}

fn hosting(slots: &[(&str, u32)]) -> World {
    let mut world = World::bound(false);
    footprint(&mut world, "hcp", "1");
    for &(name, slots) in slots {
        world.put(cluster(name, json!({"zone": name[..1]}), json!([])));
        answer(&mut world, name, slots);
    }
    world
}

/// A Placement of one cluster that was created `age` seconds ago.
fn request(world: &mut World, name: &str, footprint: &str, age: i64) {
    let mut placement = object("Placement", name, json!({"numberOfClusters": 1}));
    placement["metadata"]["annotations"] = json!({FOOTPRINT_ANNOTATION: footprint});
    placement["metadata"]["creationTimestamp"] = json!(world.now - jiff::SignedDuration::from_secs(age));
    world.put(placement);
}

fn picks(world: &mut World, names: &[&str]) -> Vec<String> {
    names.iter().map(|name| world.selected(name)).collect()
}

#[test]
fn the_oldest_get_the_slots_and_the_rest_wait_for_more() {
    let (mut world, names) = (hosting(&[("a", 1), ("b", 2), ("full", 0)]), ["u", "t", "s", "r", "q", "p"]);
    world.put(cluster("silent", json!({}), json!([])));
    (0..).zip(names).for_each(|(position, name)| request(&mut world, name, "hcp", 100 - position));
    assert_eq!(picks(&mut world, &names), ["b", "a", "b", "", "", ""]);
    assert_eq!(world.scheduler.waiting_for_capacity(), 3);
    let message = &world.condition("p", "PlacementSatisfied")[2];
    assert!(message.ends_with("2 with every slot held, 1 with no slot, 1 with no fresh answer"), "{message}");

    answer(&mut world, "a", 2);
    assert_eq!(picks(&mut world, &names), ["b", "a", "b", "a", "", ""]);
    world.scheduler = world.fresh_scheduler();
    answer(&mut world, "a", 0);
    answer(&mut world, "b", 1);
    world.wait(599);
    assert_eq!(picks(&mut world, &names), ["b", "a", "b", "a", "", ""]);
    world.wait(1);
    assert_eq!(picks(&mut world, &names), ["b", "a", "b", "a", "b", ""]);
}

#[test]
fn placements_that_take_every_cluster_share_a_new_slot_by_age_and_count_what_they_leave_out() {
    let (mut world, names) = (hosting(&[("a", 2), ("b", 0)]), ["young", "old"]);
    for (age, name) in (1..).zip(names) {
        request(&mut world, name, "hcp", age);
        let mut placement = world.get("Placement", &key(name)).unwrap();
        placement["spec"] = json!({});
        world.put(placement);
    }
    let left_out = |world: &World| world.condition("young", "PlacementSatisfied")[2].clone();
    assert_eq!(picks(&mut world, &names), ["a", "a"]);
    world.put(cluster("silent", json!({}), json!([])));
    world.settle();
    assert!(left_out(&world).ends_with("left out: 1 with no slot, 1 with no fresh answer"), "{}", left_out(&world));

    answer(&mut world, "b", 1);
    world.remove("ManagedCluster", &key("silent"));
    let young = world.scheduler.run(&key("young"), world.now).unwrap();
    assert_eq!(young.changes, None);
    world.write(&young, usize::MAX);
    assert_eq!(picks(&mut world, &names), ["a", "a b"]);
    assert!(left_out(&world).ends_with("left out: 1 with every slot held"), "{}", left_out(&world));

    world.wait(600);
    assert_eq!(picks(&mut world, &names), ["a b", "a b"]);
    assert_eq!(left_out(&world), "All cluster decisions scheduled");
}

#[test]
fn a_hold_counts_again_once_a_clock_that_was_ahead_is_corrected() {
    let mut world = hosting(&[("a", 1)]);
    request(&mut world, "first", "hcp", 2);
    assert_eq!(world.selected("first"), "a");
    world.wait(3600);
    world.scheduler.retry(&key("first"));
    world.settle();
    world.wait(-3590);
    request(&mut world, "second", "hcp", 1);
    assert_eq!(picks(&mut world, &["first", "second"]), ["a", ""]);
}

#[test]
fn only_a_placement_that_waits_for_capacity_has_the_condition() {
    let mut world = hosting(&[("a", 1)]);
    let has_condition =
        |world: &World, name| condition::find(&world.status(name).conditions, WAITING_FOR_CAPACITY).is_some();
    request(&mut world, "placed", "hcp", 9);
    request(&mut world, "waiting", "hcp", 1);
    request(&mut world, "misconfigured", "absent", 1);
    world.place("plain", json!({"numberOfClusters": 2}));
    world.settle();
    let message = "Too few clusters have capacity for the Footprint hcp: 1 with every slot held";
    assert_eq!(world.condition("waiting", WAITING_FOR_CAPACITY), ["True", "NoFreeSlot", message]);
    for name in ["placed", "misconfigured", "plain"] {
        assert!(!has_condition(&world, name), "{name}");
    }

    answer(&mut world, "a", 2);
    assert_eq!(world.selected("waiting"), "a");
    assert!(!has_condition(&world, "waiting"), "it got a slot");

    request(&mut world, "late", "hcp", 0);
    world.settle();
    assert!(has_condition(&world, "late"));
    world.annotate("late", FOOTPRINT_ANNOTATION, None);
    world.settle();
    assert!(!has_condition(&world, "late"), "it names no Footprint any more");
}

#[test]
fn an_older_placement_that_cannot_use_a_slot_blocks_nobody() {
    let mut world = hosting(&[("a", 1)]);
    request(&mut world, "z-old", "hcp", 9);
    world.place("z-old", json!({"clusterSets": ["other"]}));
    request(&mut world, "young", "hcp", 1);
    assert_eq!(picks(&mut world, &["z-old", "young"]), ["", "a"]);
}

#[test]
fn an_older_placement_keeps_its_claim_through_what_happens_before_it_runs() {
    let nothing: fn(&mut World) = |_| ();
    let another_cluster_gets_the_id: fn(&mut World) = |world| {
        world.remove("ManagedCluster", &key("a"));
        world.put(cluster("b", json!({}), json!([])));
        answer(world, "b", 1);
    };
    let cases = [(nothing, "a"), (another_cluster_gets_the_id, "b"), (|world| world.wait(601), "a")];
    for (spec, (meanwhile, expected)) in
        [json!({}), json!({"numberOfClusters": 1})].iter().flat_map(|spec| cases.map(|case| (spec, case)))
    {
        let (mut world, names) = (hosting(&[("a", 1)]), ["old", "young", "youngest"]);
        for (age, name) in [3, 2, 1].into_iter().zip(names) {
            request(&mut world, name, "hcp", age);
        }
        let mut old = world.get("Placement", &key("old")).unwrap();
        old["spec"] = spec.clone();
        world.put(old);
        step(&mut world, "young");
        meanwhile(&mut world);
        step(&mut world, "youngest");
        assert_eq!(picks(&mut world, &names), [expected, "", ""], "{spec}");
    }
}

#[test]
fn an_older_placement_makes_up_for_a_slot_that_goes_before_it_runs() {
    let (mut world, names) = (hosting(&[("a", 1), ("b", 0), ("c", 0)]), ["old", "young", "youngest"]);
    for (age, name) in [3, 2, 1].into_iter().zip(names) {
        request(&mut world, name, "hcp", age);
    }
    let mut old = world.get("Placement", &key("old")).unwrap();
    old["spec"] = json!({"numberOfClusters": 2});
    world.put(old);
    step(&mut world, "young");
    [("a", 0), ("b", 1), ("c", 1)].into_iter().for_each(|(name, slots)| answer(&mut world, name, slots));
    step(&mut world, "youngest");
    assert_eq!(picks(&mut world, &names), ["b c", "", ""]);
}

#[test]
fn an_older_placement_that_had_all_its_slots_takes_another_when_it_loses_one() {
    let taint = |world: &mut World| {
        let mut cluster = world.get("ManagedCluster", &key("a")).unwrap();
        cluster["spec"]["taints"] = json!([{"key": "down", "effect": "NoSelect", "timeAdded": "2020-01-01T00:00:00Z"}]);
        world.put(cluster);
    };
    let losses: [fn(&mut World); 2] = [|world| answer(world, "a", 0), taint];
    for lose in losses {
        let (mut world, names) = (hosting(&[("a", 1), ("b", 0)]), ["old", "young", "youngest"]);
        for (age, name) in [3, 2, 1].into_iter().zip(names) {
            request(&mut world, name, "hcp", age);
        }
        step(&mut world, "young");
        lose(&mut world);
        answer(&mut world, "b", 1);
        step(&mut world, "youngest");
        assert_eq!(picks(&mut world, &names), ["b", "", ""]);
    }
}

/// Makes one step of a Placement, whether or not it is the next that is due.
fn step(world: &mut World, name: &str) {
    let run = world.scheduler.step(&key(name), world.now).expect("one step decides it");
    world.write(&run, usize::MAX);
}

#[test]
fn an_older_placement_with_ordinary_cel_gets_the_slot_although_a_younger_one_steps_first() {
    let mut world = hosting(&[("a", 1)]);
    for number in 0..2000 {
        world.scheduler.put_cluster(&from_value(cluster(&format!("idle-{number}"), json!({}), json!([]))).unwrap());
    }
    request(&mut world, "old", "hcp", 9);
    world.place("old", matching("managedCluster.metadata.name == 'a'"));
    request(&mut world, "young", "hcp", 1);
    step(&mut world, "young");
    assert_eq!(picks(&mut world, &["old", "young"]), ["a", ""]);
}

#[test]
fn younger_placements_neither_wait_for_costly_cel_nor_keep_paying_for_it() {
    let mut world = hosting(&[("a", 9), ("b", 0), ("c", 0), ("d", 0)]);
    request(&mut world, "costly", "hcp", 9);
    world.place("costly", matching(&endless()));
    for name in ["p", "q", "r", "s"] {
        request(&mut world, name, "hcp", 1);
        step(&mut world, name);
        assert_eq!(world.groups(name)[0].1, ["a"], "{name}");
    }
    // Each step evaluates one cluster, so this counts the clusters that the younger Placements left unevaluated.
    let own_steps = (1..10).find(|_| world.scheduler.step(&key("costly"), world.now).is_some());
    assert_eq!(own_steps, Some(3));
}

#[test]
fn many_costly_older_placements_share_one_budget() {
    let mut world = hosting(&[("a", 9), ("b", 0)]);
    let older = ["costly-1", "costly-2", "costly-3"];
    for name in older {
        request(&mut world, name, "hcp", 9);
        world.place(name, matching(&endless()));
    }
    request(&mut world, "young", "hcp", 1);
    step(&mut world, "young");
    assert_eq!(world.groups("young")[0].1, ["a"]);
    // Each step evaluates one of the two clusters. The younger Placement's step has done one for the first of these.
    let own_steps = older.map(|name| (1..10).find(|_| world.scheduler.step(&key(name), world.now).is_some()));
    assert_eq!(own_steps, [Some(1), Some(2), Some(2)]);
}

#[test]
fn only_predicates_and_other_taints_move_a_pick() {
    for (taint, expected) in [(UNREACHABLE_TAINT, "a"), ("maintenance", "b")] {
        let mut world = hosting(&[("a", 2), ("b", 1)]);
        request(&mut world, "p", "hcp", 0);
        assert_eq!(world.selected("p"), "a");
        answer(&mut world, "b", 1000);
        world.remove("ClusterReport", &key("a"));
        world.put(cluster("a", json!({}), json!([{"key": taint, "effect": "NoSelect"}])));
        assert_eq!(world.selected("p"), expected);
    }
    let mut world = hosting(&[("a1", 1), ("a2", 1), ("b1", 0)]);
    let zones = json!({"topologyKey": "zone", "topologyKeyType": "Label", "whenUnsatisfiable": "DoNotSchedule"});
    request(&mut world, "p", "hcp", 0);
    world.place("p", json!({"numberOfClusters": 2, "spreadPolicy": {"spreadConstraints": [zones]}}));
    assert_eq!(world.selected("p"), "a1 a2");
    answer(&mut world, "b1", 9);
    world.scheduler = world.fresh_scheduler();
    assert_eq!(world.selected("p"), "a1 a2");
}

#[test]
fn a_hold_outlives_its_footprint_and_counts_against_others_by_its_requests() {
    for (slots, expected) in [(3, ""), (4, "a")] {
        let mut world = hosting(&[("a", slots)]);
        footprint(&mut world, "big", "2500m");
        request(&mut world, "first", "big", 0);
        world.settle();
        world.remove("Footprint", &key("big"));
        world.scheduler = world.fresh_scheduler();
        request(&mut world, "second", "hcp", 0);
        assert_eq!(picks(&mut world, &["first", "second"]), ["a", expected]);
        assert!(world.condition("first", "PlacementMisconfigured")[2].contains("no Footprint \"big\""));
    }
}

#[test]
fn a_hold_ends_after_a_day_whatever_its_footprint_says() {
    let mut world = hosting(&[("a", 1)]);
    world.put(object("Footprint", "hcp", json!({"requests": {"cpu": "1"}, "holdFor": "8760h"})));
    request(&mut world, "first", "hcp", 9);
    request(&mut world, "second", "hcp", 1);
    world.settle();
    world.wait(24 * 3600 - 1);
    assert_eq!(picks(&mut world, &["first", "second"]), ["a", ""]);
    world.wait(1);
    assert_eq!(picks(&mut world, &["first", "second"]), ["a", "a"]);
}

#[test]
fn a_hub_decides_nothing_by_footprints_that_it_has_not_read() {
    let mut world = hosting(&[("a", 1)]);
    world.scheduler.set_footprint_sync(FootprintSync::Syncing);
    request(&mut world, "p", "hcp", 0);
    world.place("plain", json!({}));
    assert_eq!(world.scheduler.step(&key("p"), world.now), None);
    assert_eq!(world.selected("plain"), "a");
    world.scheduler.set_footprint_sync(FootprintSync::Disabled);
    assert_eq!(world.selected("p"), "");
    assert!(world.condition("p", "PlacementMisconfigured")[2].contains("serves no agents"));
    world.scheduler.set_footprint_sync(FootprintSync::Synced);
    assert_eq!(world.selected("p"), "a");
}

#[test]
fn an_annotation_alone_holds_room_only_where_its_namespace_is_bound() {
    let hold = json!([{
        "cluster": "a", "footprint": "x", "until": "2999-01-01T00:00:00Z",
        "replicas": 100, "topologyKey": "x", "milliRequests": {},
    }]);
    let metadata = json!({"namespace": "other", "name": "x", "annotations": {HOLDS_ANNOTATION: hold.to_string()}});
    for (listed, once_unbound) in [(json!([]), "a"), (json!([{"clusterName": "a", "reason": ""}]), "")] {
        let mut world = hosting(&[("a", 1)]);
        world.put(json!({"kind": "ManagedClusterSetBinding", "metadata": {"namespace": "other", "name": "fleet"}}));
        world.put(json!({"kind": "PlacementDecision", "metadata": metadata, "status": {"decisions": listed}}));
        request(&mut world, "p", "hcp", 0);
        assert_eq!(world.selected("p"), "");
        world.remove("ManagedClusterSetBinding", &ObjectKey::new("other", "fleet"));
        assert_eq!(world.selected("p"), once_unbound);
    }
}

const CLUSTERS: [&str; 3] = ["a", "b", "c"];
const PLACEMENTS: [&str; 6] = ["p", "q", "r", "s", "t", "u"];

/// Each pick has its hold in its own slice, and no cluster has more picks than slots.
fn assert_sound(world: &World, slots: &[u32]) {
    let mut picks = BTreeSet::new();
    for name in PLACEMENTS {
        for (slice, clusters) in world.slices(&key(name)) {
            let holds = Reservation::read(&from_value(world.get("PlacementDecision", &key(&slice)).unwrap()).unwrap());
            assert!(
                clusters.iter().all(|cluster| holds.iter().any(|hold| *hold.cluster == **cluster)),
                "{slice}: {holds:?}"
            );
            picks.extend(clusters.into_iter().map(|cluster| (cluster, name)));
        }
    }
    for (cluster, &slots) in CLUSTERS.iter().zip(slots) {
        assert!(picks.iter().filter(|(picked, _)| picked == cluster).count() <= slots as usize, "{picks:?}");
    }
}

fn spec(variant: usize) -> Value {
    let groups = json!({"groupStrategy": {"clustersPerDecisionGroup": 1 + variant % 2}});
    json!({"numberOfClusters": variant % 3 + 1, "decisionStrategy": groups})
}

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Runs a Placement, or makes some of the writes of its last run if those are still to be made.
    RunOrWrite,
    Restart,
    AddSlot,
    EditSpec,
    SetTaint,
}

fn any_step() -> impl Strategy<Value = Step> {
    let others = prop::sample::select(&[Step::Restart, Step::AddSlot, Step::EditSpec, Step::SetTaint][..]);
    prop_oneof![6 => Just(Step::RunOrWrite), 4 => others]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn picks_never_exceed_slots_whatever_fails_or_overlaps(steps in vec((any_step(), 0..6usize, 0..7usize), 1..60)) {
        let (mut world, mut slots) = (hosting(&[("a", 1), ("b", 2), ("c", 0)]), [1, 2, 0]);
        PLACEMENTS.iter().zip([3, 1, 4, 1, 5, 9]).for_each(|(name, age)| request(&mut world, name, "hcp", age));
        let mut writing = std::collections::BTreeMap::new();
        for (step, which, amount) in steps {
            let (name, host) = (PLACEMENTS[which], CLUSTERS[which % 3]);
            match step {
                Step::RunOrWrite => match writing.remove(name) {
                    Some(run) => world.write(&run, amount),
                    None => drop(writing.insert(name, world.scheduler.run(&key(name), world.now).unwrap())),
                },
                Step::Restart => {
                    writing.clear();
                    world.scheduler = world.fresh_scheduler();
                }
                Step::AddSlot => {
                    slots[which % 3] += 1;
                    answer(&mut world, host, slots[which % 3]);
                }
                Step::EditSpec => world.place(name, spec(amount)),
                Step::SetTaint => world.put(cluster(host, json!({}), json!(vec![json!({"key": "x", "effect": "NoSelect"}); amount % 2]))),
            }
            assert_sound(&world, &slots);
        }
        writing.values().for_each(|run| world.write(run, usize::MAX));
        world.settle();
        assert_sound(&world, &slots);

        world.wait(600);
        world.settle();
        let mut fresh = world.fresh_scheduler();
        for name in PLACEMENTS {
            let run = fresh.run(&key(name), world.now).unwrap();
            prop_assert!(run.writes_nothing(), "{run:#?}");
        }
    }
}
