use berth_crds::{
    berth::{FOOTPRINT_ANNOTATION, WAITING_FOR_CAPACITY},
    key::ObjectKey,
    ocm::AVAILABLE,
};
use berth_scheduler::REMOVALS_HELD;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    NamespaceFilter,
    cluster::{ClusterState, JOINED, is_down},
    findings::{Severity, is_fault},
    fleet::FleetSummary,
    hub::{HubKind, HubSnapshot},
    observation::Observations,
    placement::{MISCONFIGURED, PlacementRow, PlacementState, SATISFIED},
    policy::{ACCEPTED, COMPLIANT, PolicyState},
    read,
};

/// Each condition's message is its type, which shows where a row's message came from.
fn conditions(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(type_, status)| json!({"type": type_, "status": status, "message": type_})).collect()
}

fn cluster(accepted: bool, pairs: &[(&str, &str)]) -> Value {
    let status = json!({"conditions": conditions(pairs)});
    json!({"metadata": {"name": "east"}, "spec": {"hubAcceptsClient": accepted}, "status": status})
}

#[test]
fn a_cluster_is_in_an_outage_only_once_its_agent_has_connected() {
    use ClusterState::*;
    let joined = (JOINED, "True");
    let cases: [(_, _, &[_], _); 8] = [
        ("not accepted yet", false, &[], NotAccepted),
        ("denied while connected", false, &[joined, (AVAILABLE, "True")], NotAccepted),
        ("just accepted", true, &[], NotJoined),
        ("awaited for a long time", true, &[(AVAILABLE, "Unknown")], NotJoined),
        ("connected", true, &[joined, (AVAILABLE, "True")], Available),
        ("its API server fails", true, &[joined, (AVAILABLE, "False")], Unavailable),
        ("its API server fails from the start", true, &[(AVAILABLE, "False")], Unavailable),
        ("lost", true, &[joined, (AVAILABLE, "Unknown")], Unknown),
    ];
    for (case, accepted, pairs, expected) in cases {
        assert_eq!(ClusterState::of(&read::cluster(&cluster(accepted, pairs)).unwrap()), expected, "{case}");
    }
}

#[test]
fn a_cluster_without_conditions_is_not_down() {
    let cases: [(&[_], _); 4] = [
        (&[], false),
        (&[(AVAILABLE, "True")], false),
        (&[(AVAILABLE, "False")], true),
        (&[(AVAILABLE, "Unknown")], true),
    ];
    for (pairs, expected) in cases {
        assert_eq!(is_down(&read::cluster(&cluster(false, pairs)).unwrap()), expected, "{pairs:?}");
    }
}

#[test]
fn a_placement_has_the_state_and_the_message_of_its_worst_condition() {
    use PlacementState::*;
    let held = (REMOVALS_HELD, "True");
    let cases: [(_, &[_], _, _); 7] = [
        ("new", &[], Unscheduled, "No scheduler has answered yet"),
        ("satisfied", &[(MISCONFIGURED, "False"), (SATISFIED, "True")], Satisfied, ""),
        ("short of clusters", &[(SATISFIED, "False")], Unsatisfied, SATISFIED),
        ("held and satisfied", &[(SATISFIED, "True"), held], RemovalsHeld, REMOVALS_HELD),
        ("held and short of clusters", &[(SATISFIED, "False"), held], RemovalsHeld, REMOVALS_HELD),
        ("released", &[(SATISFIED, "True"), (REMOVALS_HELD, "False")], Satisfied, ""),
        ("misconfigured", &[(SATISFIED, "True"), held, (MISCONFIGURED, "True")], Misconfigured, MISCONFIGURED),
    ];
    for (case, pairs, state, message) in cases {
        let row = PlacementRow::new(&read::placement(&json!({"status": {"conditions": conditions(pairs)}})).unwrap());
        assert_eq!((row.state, row.message.as_str()), (state, message), "{case}");
    }
}

#[test]
fn conditions_and_slots_say_that_a_placement_waits_and_messages_do_not() {
    let waiting = conditions(&[(WAITING_FOR_CAPACITY, "True")]);
    let worded = json!([{"type": SATISFIED, "status": "False", "message": "waiting for room for the Footprint db: 1"}]);
    let cases = [
        ("it waits", &waiting, ObjectKey::new("shop", "db"), false, true),
        ("another Footprint", &waiting, ObjectKey::new("shop", "web"), true, false),
        ("another namespace", &waiting, ObjectKey::new("bank", "db"), true, false),
        ("only a message says so", &worded, ObjectKey::new("shop", "db"), false, false),
        ("unsatisfied on an older hub, with no free slot", &worded, ObjectKey::new("shop", "db"), true, true),
        (
            "satisfied, with no free slot",
            &conditions(&[(SATISFIED, "True")]),
            ObjectKey::new("shop", "db"),
            true,
            false,
        ),
    ];
    for (case, conditions, footprint, is_full, expected) in cases {
        let metadata = json!({"namespace": "shop", "annotations": {FOOTPRINT_ANNOTATION: "db"}});
        let placement = read::placement(&json!({"metadata": metadata, "status": {"conditions": conditions}})).unwrap();
        assert_eq!(PlacementRow::new(&placement).waits_for(&footprint, is_full), expected, "{case}");
    }
}

#[test]
fn a_policy_has_a_state_only_for_the_generation_that_the_hub_has_seen() {
    use PolicyState::*;
    let accepted = (ACCEPTED, "True");
    let refused = [(ACCEPTED, "False"), (COMPLIANT, "False")];
    // The status of each case describes generation 1.
    let cases: [(_, _, _, &[_], _); 8] = [
        ("no conditions yet", 1, 0, &[], Unknown),
        ("refused", 1, 0, &refused, NotAccepted),
        ("edited since it was refused", 2, 0, &refused, Unknown),
        ("no cluster is selected", 1, 0, &[accepted, (COMPLIANT, "False")], NoClusters),
        ("a cluster fails", 1, 2, &[accepted, (COMPLIANT, "False")], NonCompliant),
        ("a cluster has not answered", 1, 2, &[accepted, (COMPLIANT, "Unknown")], Unknown),
        ("all comply", 1, 2, &[accepted, (COMPLIANT, "True")], Compliant),
        ("edited since all complied", 2, 2, &[accepted, (COMPLIANT, "True")], Unknown),
    ];
    for (case, generation, selected, pairs, expected) in cases {
        let status = json!({"observedGeneration": 1, "selected": selected, "conditions": conditions(pairs)});
        let policy = read::policy(&json!({"kind": "NodePlacement", "status": status})).unwrap();
        assert_eq!(PolicyState::of(generation, &policy.status), expected, "{case}");
    }
}

#[test]
fn an_unknown_type_of_finding_is_the_mildest_fault() {
    let worst_first = ["Misplaced", "FromANewerAgent", "Overridden"];
    assert!(worst_first.map(Severity::of).is_sorted_by(|a, b| a < b));
    assert_eq!(worst_first.map(is_fault), [true, true, false]);
}

#[test]
fn an_object_that_becomes_unreadable_loses_its_row() {
    let mut hub = HubSnapshot::default();
    let rows = |hub: &HubSnapshot| FleetSummary::new(hub, NamespaceFilter::ALL, None, Timestamp::UNIX_EPOCH).clusters;
    let mut east = cluster(true, &[(AVAILABLE, "True")]);
    hub.set(HubKind::ManagedCluster, ObjectKey::new("", "east"), Some(&east)).unwrap();
    assert_eq!(rows(&hub)[0].state, ClusterState::Available);

    east["spec"]["taints"] = 7.into();
    let error = hub.set(HubKind::ManagedCluster, ObjectKey::new("", "east"), Some(&east)).unwrap_err();
    assert!(error.to_string().starts_with("spec.taints: "), "{error}");
    assert!(rows(&hub).is_empty());
}

#[test]
fn moves_are_counted_only_as_far_as_an_agent_can_tell() {
    let mut hub = HubSnapshot::default();
    let mut set =
        |kind, namespace, name, object: Value| hub.set(kind, ObjectKey::new(namespace, name), Some(&object)).unwrap();
    let spec = json!({"mode": "Evict", "eviction": {"windows": [{"start": "02:00", "duration": "1h"}]}});
    let metadata = json!({"namespace": "a", "name": "infra"});
    set(HubKind::NodePlacement, "a", "infra", json!({"kind": "NodePlacement", "metadata": metadata, "spec": spec}));
    for (name, zone, capabilities) in [("east", "Asia/Tokyo", json!(["Restrictions"])), ("old", "Mars", json!([]))] {
        let metadata = json!({"name": name, "labels": {"site": name}, "annotations": {"berth.dev/time-zone": zone}});
        set(HubKind::ManagedCluster, "", name, json!({"metadata": metadata, "spec": {}}));
        let policy = json!({"kind": "NodePlacement", "namespace": "a", "name": "infra", "mode": "Evict",
            "moved": 4, "moving": 1, "waiting": 2, "counts": {"Misplaced": 5}});
        set(
            HubKind::ClusterReport,
            "",
            name,
            json!({"metadata": {}, "link": {"capabilities": capabilities}, "policies": [policy]}),
        );
    }
    let spec = json!({"until": "1970-01-01T01:00:00Z", "clusterSelector": {"matchLabels": {"site": "east"}}});
    set(HubKind::Pause, "", "inc", json!({"metadata": {"name": "inc"}, "spec": spec}));

    let at =
        |hour: i64| FleetSummary::new(&hub, NamespaceFilter::ALL, None, Timestamp::from_second(hour * 3600).unwrap());
    let shown =
        |row: &Value| json!(["done", "underWay", "waiting", "blocked", "pause", "window"].map(|field| &row[field]));
    let moves = json!(at(0).moves);
    assert_eq!(shown(&moves[0]), json!([4, 1, 2, 3, "inc", {"state": "Closed", "opens": "1970-01-01T17:00:00Z"}]));
    assert_eq!(shown(&moves[1]), json!([null, 1, null, null, null, {"state": "UnknownTimeZone"}]));
    assert_eq!([at(0).pauses.len(), at(1).pauses.len()], [1, 0]);
}

#[test]
fn a_cluster_complies_only_by_a_live_report_on_this_very_generation() {
    use PolicyState::*;
    let listed = |state| json!([{"name": "east", "state": state, "message": ""}]);
    let cases = [
        ("it complies", "ClusterReport", "/link/connected", json!(true), Compliant),
        ("it does not", "ClusterReport", "/policies/0/compliant", json!(false), NonCompliant),
        ("its stream has just ended", "ClusterReport", "/link/connected", json!(false), Unknown),
        ("it is lost", "ManagedCluster", "/status/conditions/0/status", json!("Unknown"), Unknown),
        ("an earlier generation", "NodePlacement", "/metadata/generation", json!(3), Unknown),
        ("an earlier policy of this name", "NodePlacement", "/metadata/uid", json!("new"), Unknown),
        ("the hub knows that its replica is dead", "NodePlacement", "/status/clusters", listed("Unknown"), Unknown),
    ];
    for (case, changed, pointer, value, expected) in cases {
        let metadata = json!({"namespace": "a", "name": "infra", "uid": "old", "generation": 2});
        let status = json!({"observedGeneration": 2, "clusters": []});
        let entry = json!({"kind": "NodePlacement", "namespace": "a", "name": "infra", "uid": "old", "generation": 2, "compliant": true});
        let objects = [
            (HubKind::ManagedCluster, "", "east", cluster(true, &[(AVAILABLE, "True")])),
            (HubKind::ClusterReport, "", "east", json!({"link": {"connected": true}, "policies": [entry]})),
            (
                HubKind::NodePlacement,
                "a",
                "infra",
                json!({"kind": "NodePlacement", "metadata": metadata, "status": status}),
            ),
        ];
        let mut hub = HubSnapshot::default();
        for (kind, namespace, name, mut object) in objects {
            if format!("{kind:?}") == changed {
                *object.pointer_mut(pointer).unwrap() = value.clone();
            }
            hub.set(kind, ObjectKey::new(namespace, name), Some(&object)).unwrap();
        }
        let (policy, selections) =
            (hub.policy("NodePlacement", &ObjectKey::new("a", "infra")).unwrap(), hub.selections());
        let states = Vec::from_iter(Observations::new(&hub, &selections).of(policy).iter().map(|seen| seen.state));
        assert_eq!(states, [expected], "{case}");
    }
}
