//! Compares runs with the answers recorded from Open Cluster Management's own controller.

use std::io::Write;

use serde_json::{Value, json};

use super::world::World;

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

/// Returns the number of cases. Each must hold with and without `--strict-ocm`.
fn compare(lines: &str) -> usize {
    for line in lines.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        for strict_ocm in [false, true] {
            let mut world = World::empty(strict_ocm);
            case["objects"].as_array().unwrap().iter().for_each(|object| world.put(object.clone()));
            world.settle();
            assert_eq!(outcome(&world), case["expect"], "{}, strict: {strict_ocm}", case["name"]);
        }
    }
    lines.lines().count()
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
