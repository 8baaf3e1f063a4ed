//! How expressions take part in scheduling. The language itself is tested in its own crate.

use std::task::Poll;

use berth_crds::ocm::ManagedCluster;
use jiff::Timestamp;
use serde_json::{Value, from_value, json};

use super::cases::{SATISFIED, scores, sized, small_fleet};
use super::world::{World, key, object};
use crate::{Eligibility, UnhealthyCluster, Verdict};

pub fn matching(expression: &str) -> Value {
    json!({"predicates": [{"requiredClusterSelector": {"celSelector": {"celExpressions": [expression]}}}]})
}

/// An expression that spends its whole budget on every cluster.
pub fn endless() -> String {
    let digits = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    "abcdefg".chars().fold("true".to_owned(), |inner, name| format!("{digits}.all({name}, {inner})"))
}

#[test]
fn errors_are_counted_by_cause_even_when_the_placement_is_met() {
    let mut world = small_fleet();
    world.place("none", matching("managedCluster.metadata.labels.tier == 'gold'"));
    world.place("some", matching("managedCluster.status.allocatable.cpu == '4'"));
    assert_eq!([world.selected("none"), world.selected("some")], ["", "a"]);
    assert_eq!(world.condition("none", SATISFIED)[2], r#"No ManagedCluster is selected: 5 CEL errors: no key "tier""#);
    let message = r#"All cluster decisions scheduled; left out: 1 CEL error: no key "allocatable""#;
    assert_eq!(world.condition("some", SATISFIED)[2], message);
    let explanation = world.scheduler.explain(&key("some"), world.now).unwrap();
    assert_eq!(
        explanation.clusters.last().map(|cluster| (&*cluster.name, cluster.verdict)),
        Some(("gpu", Verdict::CelError))
    );

    world.remove("ManagedCluster", &key("gpu"));
    world.settle();
    assert_eq!(world.condition("some", SATISFIED)[2], "All cluster decisions scheduled");
}

#[test]
fn regular_expressions_are_bounded_across_a_placement() {
    let large = format!("managedCluster.metadata.name.matches('a|{}')", "x{1000}".repeat(20));
    for (copies, selected, message) in [(1, "a", "check pass"), (64, "", "use fewer repetitions")] {
        let (mut world, mut spec) = (small_fleet(), matching(&large));
        spec["predicates"] = vec![spec["predicates"][0].take(); copies].into();
        world.place("p", spec);
        assert_eq!(world.selected("p"), selected);
        assert!(world.condition("p", "PlacementMisconfigured")[2].ends_with(message));
    }
}

#[test]
fn only_what_an_expression_reads_starts_a_run() {
    let mut upgraded = sized("a", "prod", "4");
    upgraded["status"]["version"] = json!({"kubernetes": "v1.34.3"});
    let cases = [
        (sized("a", "prod", "5"), ""),
        (sized("a", "dev", "4"), "label"),
        (upgraded, "version"),
        (scores("a", 1, "2020-01-01T00:00:00Z"), "score"),
    ];
    for (changed, expected) in cases {
        let mut world = small_fleet();
        world.place("label", matching("managedCluster.metadata.labels.env == 'prod'"));
        world.place("version", matching("has(managedCluster.status.version.kubernetes)"));
        world.place("score", matching("managedCluster.scores('load').size() > 0"));
        world.settle();
        world.put(changed);
        let due: Vec<_> = world.scheduler.queued().map(|(_, key)| &*key.name).collect();
        assert_eq!(due.join(" "), expected);
    }
}

#[test]
fn an_expensive_expression_takes_turns_and_drops_no_cluster_meanwhile() {
    let mut world = small_fleet();
    world.place("costly", json!({}));
    world.settle();
    world.place("costly", matching(&endless()));
    world.place("plain", json!({}));
    let step = |world: &mut World| {
        let key = world.next_due().unwrap();
        let run = world.scheduler.step(&key, world.now);
        run.iter().for_each(|run| world.write(run, usize::MAX));
        (key.name.to_string(), run.is_some())
    };
    assert_eq!([step(&mut world), step(&mut world)], [("costly".into(), false), ("plain".into(), true)]);

    world.remove("ManagedCluster", &key("d"));
    while step(&mut world).0 != "costly" {}
    assert_eq!(world.groups("costly")[0].1, ["a", "b", "c"], "only the deleted cluster has left");
    world.approve("costly");
    assert_eq!(world.selected("costly"), "");
    assert!(world.condition("costly", SATISFIED)[2].ends_with("4 CEL errors: too much work for one cluster"));
    assert!(
        world
            .events
            .iter()
            .any(|event| event.ends_with("a left: predicates[0]: CEL error: too much work for one cluster"))
    );
}

#[test]
fn a_change_does_not_bring_unfinished_cel_work_back_to_the_front() {
    let mut world = small_fleet();
    world.place("costly", matching(&endless()));
    world.place("plain", json!({}));
    assert_eq!(world.next_due(), Some(key("costly")));
    assert_eq!(world.scheduler.step(&key("costly"), world.now), None);
    world.place("costly", matching(&format!("{} && true", endless())));
    assert_eq!(world.next_due(), Some(key("plain")));
}

#[test]
fn an_explanation_stops_at_its_budget_and_says_so() {
    let mut world = small_fleet();
    world.place("costly", matching(&endless()));
    let explanation = world.scheduler.explain_within(&key("costly"), world.now, 1).unwrap();
    assert_eq!(explanation.obstacle.as_deref(), Some("its CEL expressions are still being evaluated"));
}

#[test]
fn a_forecast_of_held_removals_returns_after_each_costly_cluster() {
    let mut world = small_fleet();
    world.place("costly", json!({}));
    world.settle();
    world.place("costly", matching(&endless()));
    let answers = [(); 5].map(|()| world.scheduler.count_held(&key("costly"), world.now));
    assert_eq!(answers, [Poll::Pending, Poll::Pending, Poll::Pending, Poll::Pending, Poll::Ready(4)]);
}

#[test]
fn the_expressions_of_a_placement_share_one_budget_for_each_cluster() {
    let predicate = |expression: &str| matching(expression)["predicates"][0].take();
    // Each costly predicate spends half of the budget, and a cheap one after them would match.
    for (costly_predicates, expected) in [(1, "a"), (2, "")] {
        let mut predicates = vec![predicate(&endless()); costly_predicates];
        predicates.push(predicate("true"));
        let mut world = World::bound(false);
        world.put(sized("a", "prod", "4"));
        world.place("p", json!({"predicates": predicates}));
        assert_eq!(world.selected("p"), expected, "after {costly_predicates} costly predicates");
    }
}

#[test]
fn eligibility_shares_one_budget_among_the_clusters_and_says_yes_when_it_runs_out() {
    let numbers = json!(Vec::from_iter(0..50));
    let slowly_false = format!("{numbers}.exists(a, {numbers}.exists(b, a + b < 0))");
    let cluster: ManagedCluster = from_value(sized("a", "prod", "4")).unwrap();
    let cases = [
        ("within the budget", slowly_false.as_str(), 1, false),
        ("past one cluster's share", &slowly_false, 100, true),
        ("cheap, among many clusters", "managedCluster.metadata.name == 'b'", 2000, false),
        ("an error", "managedCluster.metadata.labels.tier == 'gold'", 1, false),
        ("endless", &endless(), 1, true),
    ];
    for (case, expression, clusters, expected) in cases {
        let placement = from_value(object("Placement", "p", matching(expression))).unwrap();
        let applicants = UnhealthyCluster::all(std::iter::repeat_n(&cluster, clusters));
        let is_eligible =
            Eligibility::of(&placement).unwrap().is_eligible_if_healthy(&applicants[0], Timestamp::UNIX_EPOCH);
        assert_eq!(is_eligible, expected, "{case}");
    }
}
