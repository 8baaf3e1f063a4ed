use std::time::{Duration, Instant};

use berth_crds::ocm::CLUSTER_SET_LABEL;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    forecast::{Edit, Forecast},
    recent::{Clusters, RecentEdits},
};
use crate::fleet::{
    Index,
    fixtures::{decide_for, fleet, place},
};

/// `all` and `also` list the three clusters, `one` lists one of them, and `last` the only one that it has left.
fn hub() -> Index {
    let mut index = fleet(Instant::now());
    let in_a = json!({"celSelector": {"celExpressions": ["managedCluster.metadata.name == 'a'"]}});
    let placements = [
        ("all", json!({}), &["a", "b", "c"][..]),
        ("also", json!({}), &["a", "b", "c"]),
        ("one", json!({"numberOfClusters": 1}), &["a"]),
        ("last", json!({"predicates": [{"requiredClusterSelector": in_a}]}), &["a"]),
    ];
    for (name, spec, clusters) in placements {
        let mut status = json!({"numberOfSelectedClusters": clusters.len(), "conditions": []});
        if name == "last" {
            let message = format!("No removal is held. Clusters listed earlier: 2 until {}", Timestamp::UNIX_EPOCH);
            status["conditions"] = json!([{"type": "RemovalsHeld", "status": "False", "reason": "NothingHeld",
                "message": message, "lastTransitionTime": Timestamp::UNIX_EPOCH}]);
        }
        let _ = place(&mut index, name, json!({"spec": spec, "status": status}));
        let _ = decide_for(&mut index, name, &format!("{name}-decision-1"), 0, clusters);
    }
    index
}

fn warning(kind: &str, name: &str, patch: Value, strict_ocm: bool, has_time: bool) -> Option<String> {
    warning_after(&Clusters::new(), edit(kind, name, patch)?, strict_ocm, has_time)
}

fn edit(kind: &str, name: &str, patch: Value) -> Option<Edit> {
    let old = json!({"apiVersion": "v1", "kind": kind, "spec": {},
        "metadata": {"namespace": "team", "name": name, "labels": {CLUSTER_SET_LABEL: "ours"}}});
    let mut new = old.clone();
    json_patch::merge(&mut new, &patch);
    Edit::read(&old, &new)
}

fn warning_after(recent: &Clusters, edit: Edit, strict_ocm: bool, has_time: bool) -> Option<String> {
    let (index, now) = (hub(), Timestamp::UNIX_EPOCH);
    let at_risk = Some(edit.at_risk(&index, recent, strict_ocm, now)).filter(|placements| !placements.is_empty())?;
    Forecast::new(&index, recent, edit, at_risk, strict_ocm).warning(now, || has_time)
}

#[test]
fn the_edits_of_one_command_count_together_before_any_decision_shows_them() {
    let taint =
        |name| edit("ManagedCluster", name, json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSelect"}]}}));
    let (mut recent, start) = (RecentEdits::default(), Instant::now());
    let mut warning_for_c = |earlier, seconds| {
        let Some(Edit::Cluster(cluster)) = taint(earlier) else { unreachable!() };
        recent.add(*cluster, start);
        warning_after(&recent.clusters(start + Duration::from_secs(seconds)), taint("c").unwrap(), false, true)
    };
    assert_eq!(warning_for_c("a", 0), None);
    assert!(warning_for_c("b", 4).unwrap().contains("hold 6 removals from 2 Placements"));
    assert_eq!(warning_for_c("b", 5), None, "those were never stored");
}

#[test]
fn a_write_is_warned_of_exactly_if_the_brake_will_hold_its_removals() {
    let selector = json!({"matchLabels": {"env": "prdo"}});
    let typo = || json!({"spec": {"predicates": [{"requiredClusterSelector": {"labelSelector": selector}}]}});
    let mut unbraked = typo();
    unbraked["metadata"]["annotations"] = json!({"berth.dev/max-removals": "100%"});
    let limited =
        json!({"metadata": {"annotations": {"berth.dev/max-removals": "1"}}, "spec": {"numberOfClusters": 1}});
    let narrowed = json!({"spec": {"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": selector}}});
    let taint = || json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSelect"}]}});
    let cases = [
        ("Placement", "all", typo(), Some(("3 removals from the Placement all", "all -n team"))),
        ("Placement", "all", limited, Some(("2 removals from the Placement all", "all -n team"))),
        ("Placement", "all", json!({"spec": {"numberOfClusters": 1}}), None),
        ("Placement", "all", json!({"spec": {"numberOfClusters": -1}}), None),
        ("Placement", "all", unbraked, None),
        ("Placement", "one", typo(), None),
        ("Placement", "new", typo(), None),
        ("ManagedClusterSetBinding", "ours", Value::Null, Some(("7 removals from 3 Placements", "--all -n team"))),
        ("ManagedClusterSetBinding", "other", Value::Null, None),
        ("ManagedClusterSet", "ours", Value::Null, Some(("7 removals from 3 Placements", "--all -A"))),
        ("ManagedClusterSet", "ours", narrowed, Some(("7 removals from 3 Placements", "--all -A"))),
        ("ManagedClusterSet", "theirs", Value::Null, None),
        ("ManagedCluster", "a", taint(), Some(("1 removal from 1 Placement", "--all -A"))),
        ("ManagedCluster", "a", json!({"metadata": {"labels": {"team": "x"}}}), None),
        ("ManagedCluster", "b", taint(), None),
    ];
    for (kind, name, patch, expected) in cases {
        let words = |(what, how)| format!("the brake will hold {what}. Undo this change, or run: berth approve {how}");
        assert_eq!(warning(kind, name, patch.clone(), false, true), expected.map(words), "{kind} {name} {patch}");
    }
    assert_eq!(warning("Placement", "all", typo(), true, true), None, "with --strict-ocm");
    assert_eq!(warning("Placement", "all", typo(), false, false), None, "out of time");
}
