use berth_crds::ocm::{CLUSTER_SET_LABEL, GROUP, PLACEMENT_LABEL};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    compare::{Report, Settings, compare},
    describe::describe,
    overlay::overlay,
};
use crate::{
    input::{Document, Origin},
    lint::Topic,
};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub fn object(kind: &str, name: &str, spec: Value) -> Document {
    let api = format!("{GROUP}/v1");
    let metadata = json!({"name": name});
    let metadata = name.split_once('/').map_or(metadata, |(space, name)| json!({"namespace": space, "name": name}));
    let object = json!({"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec});
    Document::new(object, Origin::named(name))
}

pub fn cluster(name: &str, labels: Value) -> Document {
    let mut cluster = object("ManagedCluster", name, json!({}));
    cluster.object["metadata"]["labels"] = labels;
    cluster
}

/// It tolerates everything, unless `spec` says otherwise.
pub fn placement(name: &str, mut spec: Value) -> Document {
    spec.as_object_mut().unwrap().entry("tolerations").or_insert(json!([{"operator": "Exists"}]));
    object("Placement", &format!("shop/{name}"), spec)
}

pub fn policy(name: &str, placement: &str, mode: &str) -> Document {
    let spec = json!({"placementRef": {"name": placement}, "mode": mode, "targets": [{"hostedClusters": {}}]});
    let mut policy = object("NodePlacement", &format!("shop/{name}"), spec);
    policy.object["apiVersion"] = "berth.dev/v1alpha1".into();
    policy
}

fn of_env(env: &str) -> Value {
    json!({"predicates": [{"requiredClusterSelector": {"labelSelector": {"matchLabels": {"env": env}}}}]})
}

fn decision(placement: &str, clusters: &[&str]) -> Document {
    let mut decision = object("PlacementDecision", &format!("shop/{placement}-decision-1"), Value::Null);
    decision.object.as_object_mut().unwrap().remove("spec");
    decision.object["metadata"]["labels"] = json!({PLACEMENT_LABEL: placement});
    let entries = Vec::from_iter(clusters.iter().map(|name| json!({"clusterName": name, "reason": ""})));
    decision.object["status"] = json!({"decisions": entries});
    decision
}

fn global(labels: Value) -> Document {
    let selector = json!({"selectorType": "LabelSelector", "labelSelector": {"matchLabels": labels}});
    object("ManagedClusterSet", "global", json!({"clusterSelector": selector}))
}

/// A hub at rest: `prod` selects a and b and carries a policy, and `dev` selects c.
pub fn fleet() -> Vec<Document> {
    let clusters = [("a", "prod"), ("b", "prod"), ("c", "dev")].map(|(name, env)| cluster(name, json!({"env": env})));
    let rest = [
        global(json!({})),
        object("ManagedClusterSetBinding", "shop/global", json!({"clusterSet": "global"})),
        placement("prod", of_env("prod")),
        decision("prod", &["a", "b"]),
        placement("dev", of_env("dev")),
        decision("dev", &["c"]),
        policy("pin", "prod", "Enforce"),
    ];
    clusters.into_iter().chain(rest).collect()
}

fn compared(hub: &[Document], applied: Option<&[Document]>) -> Report {
    let settings = Settings {
        strict_ocm: false,
        namespace: None,
        policy_namespaces: &["shop".into()],
        unseen: &<_>::default(),
        now: NOW,
    };
    compare(hub, applied, &settings).unwrap()
}

fn report(hub: &[Document], files: Vec<Document>) -> Report {
    let applied = (!files.is_empty()).then(|| overlay(hub, files, NOW).0);
    compared(hub, applied.as_deref())
}

#[test]
fn each_sort_of_change_is_told() {
    let halves = json!({"decisionStrategy": {"groupStrategy": {"clustersPerDecisionGroup": 1}}});
    let mut stray = policy("new", "prod", "Audit");
    let mut invalid = policy("pin", "prod", "Enforce");
    stray.object["metadata"]["namespace"] = "team".into();
    invalid.object["spec"]["targets"] = json!([{}]);
    let cases = [
        (global(json!({"env": "prod"})), "shop/dev: 1 → 0 clusters|Unsatisfied: |- c: in none of the sets global"),
        (cluster("d", json!({"env": "prod"})), "shop/prod: 2 → 3 clusters\n  + d|shop/pin|+ comes to d"),
        (placement("all", json!({})), "1 Placement and 0 policies|shop/all: new, 3 clusters\n  + a"),
        (placement("prod", halves), "1 Placement and 0 policies|~ b: group 0 → 1"),
        (placement("prod", json!({"numberOfClusters": -1})), "2 → 2 clusters\n  Misconfigured: |negative"),
        (placement("prod", json!({"numberOfClusters": 1})), "- b: not among the best 1|- leaves b"),
        (policy("new", "dev", "Audit"), "shop/new: new, Audit, Placement dev\n  + comes to c"),
        (policy("pin", "prod", "Evict"), "shop/pin: changed, Evict, Placement prod\n  ~ changes on a, b"),
        (policy("pin", "dev", "Enforce"), "Enforce, Placement prod → dev\n  - leaves a, b\n  + comes to c"),
        (stray, "Not accepted: policies are not served from the namespace team"),
        (invalid, "Not accepted: spec.targets[0]"),
    ];
    for (file, expected) in cases {
        let report = report(&fleet(), vec![file]);
        let text = describe(&report, false).join("\n");
        assert!(report.differs && report.drift.is_empty(), "{text}");
        assert!(expected.split('|').all(|part| text.contains(part)), "{expected}\n\n{text}");
    }
    assert!(!report(&fleet(), fleet()).differs && !report(&fleet(), vec![]).differs);
}

#[test]
fn drift_is_kept_apart_from_what_the_files_cause() {
    let mut hub = fleet();
    hub.push(decision("dev", &["c", "gone"]));
    let placement = |name: &str, counts: [usize; 2], lost: Value| {
        json!([{"namespace": "shop", "name": name, "new": false, "state": "Satisfied", "before": counts[0],
            "after": counts[1], "gained": [], "lost": [lost], "regrouped": []}])
    };
    let rejected = json!({"name": "b", "reason": "predicates[0]: labelSelector rejects env=old"});
    let pin = json!({"kind": "NodePlacement", "namespace": "shop", "name": "pin", "new": false, "mode": "Enforce",
        "placement": "prod", "changed": false, "gained": [], "lost": ["b"], "updated": []});
    let expected = json!({
        "differs": true, "checked": 2, "avoidedByStrictOcm": 0,
        "changes": {"placements": placement("prod", [2, 1], rejected), "policies": [pin]},
        "drift": {"placements": placement("dev", [2, 1], json!({"name": "gone", "reason": "deleted"})), "policies": []},
    });
    assert_eq!(json!(report(&hub, vec![cluster("b", json!({"env": "old"}))])), expected);
    assert_eq!(
        [vec![], vec![cluster("b", json!({"team": "x"}))]].map(|files| report(&hub, files).differs),
        [true, false]
    );
}

#[test]
fn a_cluster_that_cannot_be_read_stays_selected() {
    let mut hub = fleet();
    hub[0].object["spec"]["leaseDurationSeconds"] = json!(1_i64 << 40);
    assert!(!report(&hub, vec![]).differs);
}

#[test]
fn long_lists_are_cut_unless_all_is_asked_for() {
    let clusters = (0..50).map(|n| cluster(&format!("new-{n}"), json!({"env": "prod"})));
    let placements = (0..50).map(|n| placement(&format!("new-{n}"), json!({})));
    let report = report(&fleet(), clusters.chain(placements).collect());
    let [short, full] = [false, true].map(|all| describe(&report, all).join("\n"));
    assert!(short.lines().count() < 150 && short.ends_with("Use --all to list everything."), "{short}");
    assert!(
        ["+ and 43 more", "and 41 more Placements", "and 40 more"].iter().all(|text| short.contains(text)),
        "{short}"
    );
    assert_eq!((full.matches("new-49").count(), full.contains("more")), (53, false));
}

#[test]
fn a_file_is_merged_as_kubectl_apply_does() {
    let taint = |key: &str, time: Value| json!({"key": key, "effect": "NoSelect", "timeAdded": time});
    let then = json!("2020-01-01T00:00:00Z");
    let mut live = cluster("a", json!({"mine": "1", "old": "1", "theirs": "1", CLUSTER_SET_LABEL: "edge"}));
    let last = json!({"metadata": {"labels": {"mine": "1", "old": "1"}}}).to_string();
    live.object["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/last-applied-configuration": last});
    live.object["metadata"]["uid"] = "1".into();
    live.object["spec"] =
        json!({"hubAcceptsClient": true, "taints": [taint("gpu", then.clone()), taint("down", then.clone())]});
    live.object["status"] = json!({"capacity": {"cpu": "1"}});
    let hub = [live.clone(), object("ManagedClusterSet", "default", json!({})), placement("p", of_env("dev"))];
    let lay = |file: Document| {
        let (mut applied, mistakes) = overlay(&hub, vec![file], NOW);
        (applied.remove(0).object, Vec::from_iter(mistakes.iter().map(|mistake| mistake.topic)))
    };

    let mut expected = live.object;
    expected["metadata"]["labels"] = json!({"mine": "2", "theirs": "1", CLUSTER_SET_LABEL: "edge"});
    let mut file = cluster("a", json!({"mine": "2"}));
    assert_eq!(lay(file.clone()), (expected.clone(), vec![]));

    file.object["status"] = json!({"capacity": {"cpu": "2"}});
    file.object["spec"]["taints"] = json!([taint("gpu", Value::Null), taint("new", Value::Null)]);
    expected["spec"]["taints"] = json!([taint("gpu", then), taint("new", json!(NOW.to_string()))]);
    assert_eq!(lay(file), (expected, vec![Topic::Collateral, Topic::IgnoredStatus]));

    let (bare, topics) = lay(object("ManagedCluster", "a", json!({})));
    assert_eq!(
        (&bare["metadata"]["labels"], topics),
        (&json!({CLUSTER_SET_LABEL: "default"}), vec![Topic::Collateral])
    );
    let (kept, topics) = lay(placement("p", json!({})));
    assert_eq!((&kept["spec"], topics), (&hub[2].object["spec"], vec![Topic::Leftover]));
}

fn changes(hub: &[Document], file: Document) -> (Value, String) {
    let report = compared(hub, Some(&[file]));
    (json!(report.changes), describe(&report, false).join("\n"))
}

#[test]
fn a_plan_shows_what_the_brake_would_hold_and_what_undoing_it_spares() {
    let braked = |env| {
        let mut prod = placement("prod", of_env(env));
        prod.object["metadata"]["annotations"] = json!({"berth.dev/max-removals": "1"});
        prod
    };
    let (json, text) = changes(&fleet(), braked("prdo"));
    assert_eq!(json!([json["placements"][0]["lost"], json["policies"]]), json!([[], []]));
    assert!(text.contains("holds 2 removals") && text.contains("! b: predicates[0]"), "{text}");

    let held = [fleet(), vec![braked("prdo")]].concat();
    assert_eq!(changes(&held, braked("prdo")).0["placements"], json!([]));
    assert_eq!(changes(&held, braked("prod")).0["placements"][0]["spared"], json!(["a", "b"]));
}

#[test]
fn a_policy_whose_rule_stays_is_affected_by_the_end_of_its_halt_and_by_labels_that_it_reads() {
    let mut halted = policy("halted", "prod", "Evict");
    let released = halted.clone();
    halted.object["spec"]["rollout"] = json!({"type": "ProgressivePerGroup"});
    halted.object["status"] = json!({"rollout": {"phase": "Halted"}});
    let spec = halted.object["spec"].to_string();
    halted.object["metadata"]["annotations"] =
        json!({"kubectl.kubernetes.io/last-applied-configuration": format!("{{\"spec\": {spec}}}")});
    assert_eq!(changes(&[fleet(), vec![halted]].concat(), released).0["policies"][0]["updated"], json!(["a", "b"]));

    let mut reading = policy("reading", "prod", "Evict");
    reading.object["spec"]["nodeSelectorFrom"] = json!([{"key": "zone", "clusterLabel": "home"}]);
    let affected =
        changes(&[fleet(), vec![reading]].concat(), cluster("a", json!({"env": "prod", "home": "x"}))).0["policies"]
            .take();
    assert_eq!(json!([affected[0]["name"], affected[0]["relabelled"], affected[1]]), json!(["reading", ["a"], null]));
}

#[test]
fn only_a_changed_rule_goes_out_by_rollout() {
    let paced = |mode, deadline: &str| {
        let mut pin = policy("pin", "prod", mode);
        pin.object["spec"]["rollout"] = json!({"type": "ProgressivePerGroup", "progressDeadline": deadline});
        changes(&fleet(), pin).0["policies"][0].take()
    };
    let steps = json!([{"group": {"index": 0, "name": ""}, "clusters": ["a", "b"]}]);
    assert_eq!([&paced("Evict", "5m")["rollout"], &paced("Evict", "5m")["problem"]], [&steps, &Value::Null]);
    let same = paced("Enforce", "5m");
    assert_eq!(json!([same["changed"], same["updated"], same["rollout"]]), json!([true, [], null]));
    assert!(paced("Evict", "5")["problem"].to_string().contains("spec.rollout.progressDeadline"));
}
