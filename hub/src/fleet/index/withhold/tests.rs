use std::sync::Arc;

use berth_crds::berth::LABEL_PROPAGATION;
use serde_json::{Value, json};

use super::*;
use crate::fleet::fixtures::{apply_spec, connect, decide, decide_for, fleet, key, node_placement};

/// The clusters a and b get `high` from the Placement prod, and `low`, `steer` and `labels` from the Placement other.
fn index_with_high(high: Value, now: Instant) -> Index {
    let mut index = fleet(now);
    let _ = decide(&mut index, "prod-1", 0, &["a", "b"]);
    let _ = decide_for(&mut index, "other", "other-1", 0, &["a", "b"]);
    node_placement(&mut index, "high", 1, high);
    node_placement(&mut index, "low", 1, json!({"placementRef": {"name": "other"}, "mode": "Evict"}));
    node_placement(&mut index, "steer", 1, json!({"placementRef": {"name": "other"}, "mode": "Enforce"}));
    propagate(&mut index, "*");
    index
}

fn propagate(index: &mut Index, key: &str) {
    let rules = json!([{"from": "MachineSet", "to": "Node", "keys": [key]}]);
    let spec = json!({"placementRef": {"name": "other"}, "mode": "Enforce", "rules": rules});
    apply_spec(index, LABEL_PROPAGATION, "labels", 1, spec);
}

fn scratch_volumes() -> Value {
    json!({"mode": "Evict", "eviction": {"scratchVolumes": ["tmp"]}})
}

/// The names of the policies that the agent of `a` is sent without a spec.
fn withheld(index: &Index, agent: Capabilities, now: Instant) -> String {
    let (entries, _) = index.entries_for_agent("a", agent, now, Default::default());
    let policies = entries.values().flat_map(|entry| &entry.desired.policies);
    let mut names: Vec<_> = policies.filter(|policy| policy.spec_json.is_empty()).map(|policy| &*policy.name).collect();
    names.sort_unstable();
    names.join(" ")
}

#[test]
fn an_agent_gets_no_spec_that_it_cannot_read_and_the_oldest_none_that_evicts_meanwhile() {
    let released = Capabilities::default();
    let suspends_itself = Capabilities::from_iter([Capability::SuspendEvictions]);
    let reads_scratch_volumes = Capabilities::from_iter([Capability::ScratchVolumes]);
    let invalid = json!({"nodeSelector": {"a b": ""}});
    let cases = [
        ("nothing new", json!({"mode": "Evict"}), released, ""),
        ("a new field, a current agent", scratch_volumes(), Capabilities::all(), ""),
        ("a new field, a released agent", scratch_volumes(), released, "high low"),
        ("a new field, an agent that suspends its own evictions", scratch_volumes(), suspends_itself, "high"),
        ("a new field, an agent that knows just that", scratch_volumes(), reads_scratch_volumes, ""),
        (
            "a new field in the mode Enforce",
            json!({"mode": "Enforce", "failurePolicy": "Ignore"}),
            released,
            "high low",
        ),
        ("a refused edit, a released agent", invalid.clone(), released, "high low"),
        ("a refused edit, a current agent", invalid, Capabilities::all(), "high"),
    ];
    for (case, high, agent, expected) in cases {
        let now = Instant::now();
        let mut index = index_with_high(high, now);
        connect(&mut index, "a", agent, json!([]));

        assert_eq!(withheld(&index, agent, now), expected, "{case}");
        let withheld = index.withheld(now, Default::default());
        let cause = withheld.by_cluster.get("a").map(|suspension| &*suspension.name);
        assert_eq!(cause, expected.contains("low").then_some("high"), "{case}");
    }
}

#[test]
fn a_refused_label_propagation_stops_no_eviction() {
    let now = Instant::now();
    let mut index = index_with_high(json!({"mode": "Evict"}), now);
    propagate(&mut index, "not a key");
    assert_eq!(withheld(&index, Capabilities::default(), now), "labels");
}

#[test]
fn a_spec_that_a_released_agent_reports_as_unreadable_stops_its_evictions_until_the_next_edit() {
    let (now, released) = (Instant::now(), Capabilities::default());
    let mut index = index_with_high(json!({"mode": "Enforce"}), now);
    connect(&mut index, "a", released, json!([{"uid": "high", "generation": 1, "error": "the spec cannot be read"}]));
    assert_eq!(withheld(&index, released, now), "low");
    assert!(index.withheld(now, Default::default()).by_cluster.contains_key("a"));

    node_placement(&mut index, "high", 2, json!({"mode": "Enforce", "priority": 1}));
    assert_eq!(withheld(&index, released, now), "");
}

#[test]
fn a_lingering_entry_is_withheld_and_stops_evictions_until_it_goes() {
    let (start, released) = (Instant::now(), Capabilities::default());
    let after = |seconds| start + Duration::from_secs(seconds);
    let mut index = index_with_high(scratch_volumes(), start);
    connect(&mut index, "a", released, json!([]));
    let _ = index.put_foreign_decision(key("prod-1"), None, start);

    assert_eq!(withheld(&index, released, after(9)), "high low");
    assert_eq!(index.withheld(after(9), Default::default()).due, Some(Duration::from_secs(1)));
    assert_eq!(withheld(&index, released, after(10)), "");
    assert!(index.withheld(after(10), Default::default()).by_cluster.is_empty());
}

#[test]
fn agents_that_get_the_same_share_one_bundle() {
    let (now, released) = (Instant::now(), Capabilities::default());
    let cases = [
        ("nothing is withheld", json!({"mode": "Evict"}), Capabilities::all(), true),
        ("both are too old", scratch_volumes(), released, true),
        ("only one is too old", scratch_volumes(), Capabilities::all(), false),
    ];
    for (case, high, agent_of_b, is_shared) in cases {
        let index = index_with_high(high, now);
        let (of_a, of_b) = (
            index.entries_for_agent("a", released, now, Default::default()).0,
            index.entries_for_agent("b", agent_of_b, now, Default::default()).0,
        );
        let shared = of_a.values().zip(of_b.values()).map(|(a, b)| Arc::ptr_eq(&a.desired, &b.desired));
        assert_eq!(shared.collect::<Vec<_>>(), [is_shared; 2], "{case}");
    }
}
