//! Compares runs with the answers recorded from Open Cluster Management's own controller.

use std::io::Write;

use serde_json::{Value, json};

use self::Difference::{Balance, Brake};
use super::world::{World, key};
use crate::MAX_REMOVALS_ANNOTATION;

#[test]
fn the_sample_of_recorded_cases_gets_the_same_answers() {
    assert_eq!(compare(include_str!("recorded.jsonl")), 120);
}

#[test]
fn all_recorded_cases_get_the_same_answers() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/conformance/placement.jsonl");
    match std::fs::read_to_string(path) {
        Ok(lines) => assert!(compare(&lines) >= 360),
        // Unlike `eprintln!`, this is not hidden when the test passes.
        Err(_) => writeln!(std::io::stderr(), "SKIPPED the full set of recorded cases: no {path}").unwrap(),
    }
}

/// Why a case has another answer than OCM's under the defaults.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Difference {
    /// OCM drops so many clusters that the default brake holds them.
    Brake,
    /// OCM moves a pick for Balance, which the Placement does not name.
    Balance,
}

const DIFFERENCES: &[(&str, Difference)] = &[
    ("sets-024", Brake),
    ("prioritizers-014", Balance),
    ("mixed-004", Brake),
    ("mixed-007", Balance),
    ("mixed-013", Balance),
    ("mixed-018", Brake),
    ("mixed-020", Brake),
];

/// Returns the number of cases. With `--strict-ocm` each must hold. Without it, exactly those that are listed differ,
/// and they hold again once the Placement turns the default off that is given as the cause.
fn compare(lines: &str) -> usize {
    let (mut found, mut listed) = (Vec::new(), Vec::new());
    for line in lines.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let name = case["name"].as_str().unwrap();
        assert!(holds(&case, true, None), "{name} with --strict-ocm");
        if !holds(&case, false, None) {
            let cause = [Brake, Balance].into_iter().find(|&cause| holds(&case, false, Some(cause)));
            found.push((name.to_owned(), cause));
        }
        listed.extend(
            DIFFERENCES
                .iter()
                .filter(|(listed, _)| *listed == name)
                .map(|&(name, cause)| (name.to_owned(), Some(cause))),
        );
    }
    assert_eq!(found, listed);
    lines.lines().count()
}

fn holds(case: &Value, strict_ocm: bool, without: Option<Difference>) -> bool {
    let mut world = World::empty(strict_ocm);
    case["objects"].as_array().unwrap().iter().for_each(|object| world.put(object.clone()));
    match without {
        Some(Brake) => world.annotate("subject", MAX_REMOVALS_ANNOTATION, Some("100%")),
        Some(Balance) => {
            let mut spec = world.get("Placement", &key("subject")).unwrap()["spec"].take();
            let configurations = &mut spec["prioritizerPolicy"]["configurations"];
            let named = json!({"scoreCoordinate": {"builtIn": "Balance"}, "weight": 1});
            *configurations =
                [named].into_iter().chain(configurations.as_array().cloned().unwrap_or_default()).collect();
            world.place("subject", spec);
        }
        None => {}
    }
    world.settle();
    outcome(&world) == case["expect"]
}

fn outcome(world: &World) -> Value {
    if world.condition("subject", "PlacementMisconfigured")[0] == "True" {
        return json!({"misconfigured": true});
    }
    let groups = world.groups("subject").into_iter().enumerate();
    let groups = groups.map(|(index, (name, clusters))| json!({"index": index, "name": name, "clusters": clusters}));
    json!({
        "selected": world.status("subject").number_of_selected_clusters,
        "satisfied": world.condition("subject", "PlacementSatisfied")[..2],
        "groups": groups.collect::<Vec<_>>(),
    })
}
