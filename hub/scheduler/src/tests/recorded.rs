//! Compares runs with the answers recorded from Open Cluster Management's own controller.

use std::io::Write;

use serde_json::{Value, json};

use super::world::World;

#[test]
fn recorded_cases_without_cel_get_the_same_answer() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/conformance/placement.jsonl");
    let Ok(lines) = std::fs::read_to_string(path) else {
        // Unlike `eprintln!`, this is not hidden when the test passes.
        return writeln!(std::io::stderr(), "SKIPPED the recorded cases: no {path}").unwrap();
    };
    let mut compared = 0;
    for line in lines.lines().filter(|line| !line.contains("celSelector")) {
        let case: Value = serde_json::from_str(line).unwrap();
        let mut world = World::empty();
        case["objects"].as_array().unwrap().iter().for_each(|object| world.put(object.clone()));
        world.settle();
        assert_eq!(outcome(&world), case["expect"], "{}", case["name"]);
        compared += 1;
    }
    println!("{compared} cases agree");
    assert!(compared > 0);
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
