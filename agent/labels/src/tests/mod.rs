use std::collections::{BTreeMap, BTreeSet};

use berth_crds::berth::{Mode, validate::key_pattern};
use berth_crds::glob;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;

mod guards;
mod machines;
mod namespaces;
mod node_pools;
mod taints;

fn policy(name: &str, priority: i32, rule: Value) -> Policy {
    let rule = json!({"mode": "Enforce", "priority": priority, "rules": [rule]});
    let mut policy = Policy::new("n", name, &serde_json::from_value(rule).unwrap()).unwrap();
    policy.confirmed = true;
    policy
}

fn from_cluster(name: &str, priority: i32, keys: &[&str], labels: Value) -> Policy {
    let mut policy = policy(name, priority, json!({"from": "ManagedCluster", "to": "Node", "keys": keys}));
    policy.cluster_labels = serde_json::from_value(labels).unwrap();
    policy
}

/// A node whose label `k` has this value, and on which the policy `p` once wrote `written`.
fn node(value: Option<&str>, written: Option<&str>) -> Value {
    let origins = json!({"k": {"policy": "n/p", "from": "ManagedCluster", "value": written}}).to_string();
    let annotations =
        written.map(|_| json!({Field::Labels.keys_annotation(): "k", Field::Labels.origins_annotation(): origins}));
    let metadata = json!({"name": "a", "labels": value.map(|value| json!({"k": value})), "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})
}

/// The findings' reasons, then `+key=value` and `-key` for each change, and `~` for a change of the record alone.
fn outcome(snapshot: &Snapshot, policies: &[Policy], limits: &Limits) -> String {
    let pruned = &BTreeSet::from_iter(policies.is_empty().then(|| "n/p".into()));
    let write_errors = &BTreeMap::new();
    let evaluation = EvalInput { snapshot, policies, limits, pruned, write_errors, max_findings: 9 }.evaluate();
    let mut words = Vec::from_iter(
        evaluation.reports.iter().flat_map(|report| &report.findings).map(|finding| finding.reason.clone()),
    );
    words.extend(evaluation.unpruned.keys().map(|_| "Unpruned".into()));
    for edit in evaluation.edits {
        words.extend((edit.labels.is_empty() && edit.taints.is_empty()).then(|| "~".into()));
        let changes = edit.labels.iter().chain(&edit.taints);
        words.extend(changes.map(|(key, to)| to.as_ref().map_or(format!("-{key}"), |to| format!("+{key}={to}"))));
    }
    words.join(" ")
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// An object at `name` or `namespace/name`, with these further fields.
fn object(api_version: &str, kind: &str, path: &str, fields: &str) -> Value {
    let (namespace, name) = path.split_once('/').unwrap_or(("", path));
    let metadata = json!({"namespace": namespace, "name": name, "resourceVersion": "1"});
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    json_patch::merge(&mut object, &yaml(fields));
    object
}

fn ready_node(name: &str, fields: &str) -> Value {
    let mut node = object("v1", "Node", name, "status: {conditions: [{type: Ready, status: 'True'}]}");
    json_patch::merge(&mut node, &yaml(fields));
    node
}

/// A policy that gives these values to the Nodes with the label `pool`.
fn inline(values: &str) -> Policy {
    let pool = json!({"matchExpressions": [{"key": "pool", "operator": "Exists"}]});
    policy("p", 0, json!({"from": "Inline", "to": "Node", "targetSelector": pool, "inline": yaml(values)}))
}

fn outcome_of(objects: &[Value], policies: &[Policy], allowed: &str) -> String {
    let limits = Limits { allow_labels: vec![allowed.into()], ..Limits::default() };
    outcome(&Snapshot::of(&all_kinds(), objects).unwrap(), policies, &limits)
}

/// Applies the edits as the API server would, checks that no more follow, and returns the outcome before that.
fn enforce(objects: &mut [Value], policies: &[Policy]) -> String {
    let before = outcome_of(objects, policies, "");
    let edits = |objects: &[Value]| {
        let snapshot = &Snapshot::of(&all_kinds(), objects).unwrap();
        let pruned = &BTreeSet::from_iter(policies.is_empty().then(|| "n/p".into()));
        let (limits, write_errors) = (&Limits::default(), &BTreeMap::new());
        EvalInput { snapshot, policies, limits, pruned, write_errors, max_findings: 0 }.evaluate().edits
    };
    for edit in edits(objects) {
        let is_target = |object: &&mut Value| {
            object["kind"] == edit.target.kind.to_string() && object["metadata"]["name"] == edit.target.name
        };
        json_patch::merge(objects.iter_mut().find(is_target).unwrap(), &edit.patch());
    }
    assert_eq!(edits(objects), [], "after {before}");
    before
}

#[test]
fn only_what_berth_wrote_is_changed_or_removed() {
    let wants = |value: &str| from_cluster("p", 0, &["*"], json!({"k": value}));
    let nothing = || from_cluster("p", 0, &["*"], json!({}));
    let other = |priority| from_cluster("q", priority, &["k"], json!({"k": "2"}));
    let ours = || node(Some("1"), Some("1"));
    let paused = |policy| Policy { is_paused: true, ..policy };
    let mut avoids_itself = wants("1");
    let absent = json!({"matchExpressions": [{"key": "k", "operator": "DoesNotExist"}]});
    avoids_itself.routes[0].targets =
        berth_crds::selector::Selector::compile(&serde_json::from_value(absent).unwrap()).unwrap();
    let unread = policy("q", 0, json!({"from": "MachineSet", "to": "Node", "keys": ["*"]}));
    let cases = [
        ("added", node(None, None), vec![wants("1")], "Missing +k=1"),
        ("in place", ours(), vec![wants("1")], ""),
        ("changed", ours(), vec![wants("2")], "Outdated +k=2"),
        ("removed", ours(), vec![nothing()], "Leftover -k"),
        ("removed without the hub", ours(), vec![Policy { confirmed: false, ..nothing() }], "Leftover"),
        ("added under a Pause", node(None, None), vec![paused(wants("1"))], "Missing"),
        ("changed under a Pause", ours(), vec![paused(wants("2"))], "Outdated"),
        ("removed under a Pause", ours(), vec![paused(nothing())], "Leftover"),
        ("a paused policy keeps its key", ours(), vec![paused(wants("1")), other(1)], "Outdated"),
        ("an unreadable source", ours(), vec![Policy { cluster_labels: None, ..nothing() }], ""),
        ("another's equal value is not taken", node(Some("1"), None), vec![wants("1")], ""),
        ("another's value", node(Some("2"), None), vec![wants("1")], "OtherWriter"),
        ("overwritten", node(Some("2"), Some("1")), vec![wants("1")], "OtherWriter ~"),
        ("overwritten, then pruned", node(Some("2"), Some("1")), vec![], "~"),
        ("pruned", ours(), vec![], "-k"),
        ("left by a policy that is gone", ours(), vec![from_cluster("q", 0, &["*"], json!({}))], ""),
        ("adopted", ours(), vec![other(0)], "Outdated +k=2"),
        ("outranked", ours(), vec![wants("1"), other(1)], "Outdated +k=2"),
        ("a tie goes by name", ours(), vec![other(0), wants("1")], "OtherPolicy"),
        ("a trial displaces nothing", ours(), vec![wants("1"), Policy { mode: Mode::Audit, ..other(1) }], "Outdated"),
        ("selected by its own label", ours(), vec![avoids_itself], ""),
        ("another policy is not judged yet", ours(), vec![nothing(), unread], "Leftover"),
        ("an invalid value", ours(), vec![wants("a b")], "InvalidLabel"),
    ];
    for (case, node, policies, expected) in cases {
        let mut snapshot = Snapshot::of(&all_kinds(), [&node]).unwrap();
        snapshot.set_complete(kinds::MACHINE_API_SETS, false);
        assert_eq!(outcome(&snapshot, &policies, &Limits::default()), expected, "{case}");
    }
}

#[test]
fn the_agents_flags_limit_every_policy() {
    let master = "node-role.kubernetes.io/master";
    let set = "cluster.open-cluster-management.io/clusterset";
    let cases = [
        (set, "*", "", Mode::Enforce, String::new()),
        (set, set, "", Mode::Enforce, format!("Missing +{set}=")),
        (master, "*", "*", Mode::Enforce, String::new()),
        (master, "node-role.kubernetes.io/*", master, Mode::Enforce, "NotNamed".into()),
        (master, master, "", Mode::Enforce, "NotAllowed".into()),
        (master, master, master, Mode::Enforce, format!("Missing +{master}=")),
        ("k", "k", "", Mode::Audit, "Missing".into()),
    ];
    let snapshot = Snapshot::of(&all_kinds(), [&node(None, None)]).unwrap();
    for (key, pattern, allowed, max_mode, expected) in cases {
        let limits = Limits { max_mode, allow_labels: vec![allowed.into()], ..Limits::default() };
        let policies = [from_cluster("p", 0, &[pattern], json!({key: ""}))];
        assert_eq!(outcome(&snapshot, &policies, &limits), expected, "{key} by {pattern}, allowing {allowed:?}");
    }
}

#[test]
fn machine_sets_reach_their_own_nodes_and_never_fight_their_controllers() {
    let fixture: Vec<Value> =
        serde_saphyr::from_multiple(include_str!("../../../../tests/fixtures/machineset.yaml")).unwrap();
    let unchanged = "WrongPath WrongPath OlderMachine OlderMachine WrongDomain";
    let cases = [
        ("Node", "aro-x7k2p-byo-0", "/metadata/labels", json!({}), unchanged),
        (
            "Node",
            "batch-vm-0",
            "/spec/providerID",
            json!("elsewhere"),
            "WrongPath WrongPath OlderMachine OlderMachine Unlinked",
        ),
        (
            "Node",
            "batch-vm-0",
            "/metadata/labels/node.cluster.x-k8s.io~1pool",
            json!("old"),
            "MachineController WrongPath WrongPath OlderMachine OlderMachine WrongDomain",
        ),
        (
            "Machine",
            "aro-x7k2p-worker-eastus1-old4b",
            "/spec/metadata",
            json!({"labels": {"example.com/team": "old"}}),
            "MachineController WrongPath OlderMachine OlderMachine WrongDomain",
        ),
    ];
    for (kind, name, path, value, expected) in cases {
        let mut objects = fixture.clone();
        let object =
            objects.iter_mut().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap();
        *object.pointer_mut(path).unwrap() = value;
        let evaluation =
            audit(&Snapshot::of(&all_kinds(), &objects).unwrap(), &[Policy::declared_intent()], &Limits::default());
        let mut reasons = Vec::from_iter(evaluation.reports[0].findings.iter().map(|finding| finding.reason.as_str()));
        let mut expected = Vec::from_iter(expected.split(' '));
        reasons.sort_unstable();
        expected.sort_unstable();
        assert_eq!(reasons, expected, "{name}{path}");
        assert_eq!(
            evaluation.edits.iter().map(|edit| edit.labels.len() + edit.taints.len()).sum::<usize>(),
            expected.iter().filter(|reason| !["MachineController", "Unlinked"].contains(reason)).count(),
            "{name}{path}"
        );
    }
}

#[test]
fn a_control_plane_gets_its_own_clusters_labels_but_for_exempt_pods() {
    let object = |kind: &str, namespace: &str, name: &str, mut metadata: Value| {
        let version = if kind.starts_with("Hosted") { "hypershift.openshift.io/v1beta1" } else { "v1" };
        (metadata["namespace"], metadata["name"]) = (json!(namespace), json!(name));
        json!({"apiVersion": version, "kind": kind, "metadata": metadata})
    };
    let cluster = |home, name| object("HostedCluster", home, name, json!({"labels": {"k": home}}));
    let plane = |of: &str| {
        object("HostedControlPlane", "a-b-c", "p", json!({"annotations": {"hypershift.openshift.io/cluster": of}}))
    };
    let pod = |labels| object("Pod", "a-b-c", "pod", json!({"labels": labels}));
    let owned = |version: &str, kind: &str, labels| {
        let owner = json!({"apiVersion": version, "kind": kind, "name": "o", "uid": "o", "controller": true});
        object("Pod", "a-b-c", "pod", json!({"labels": labels, "ownerReferences": [owner]}))
    };
    let launcher = json!({"kubevirt.io": "virt-launcher"});
    let importer = json!({"app": "containerized-data-importer"});
    let marked = json!({"labels": {"hypershift.openshift.io/hosted-control-plane": "true"}});
    let cases = [
        ("by name", vec![], "Missing +k=a"),
        ("two spell the same", vec![cluster("a-b", "c")], ""),
        ("the control plane decides", vec![cluster("a-b", "c"), plane("a-b/c")], "Missing +k=a-b"),
        ("it names a stranger", vec![cluster("x", "y"), plane("x/y")], ""),
        ("it names nothing", vec![plane("a b")], "Missing +k=a"),
        ("no mark", vec![object("Namespace", "", "a-b-c", json!({}))], ""),
        ("a machine", vec![owned("kubevirt.io/v1", "VirtualMachineInstance", launcher.clone())], ""),
        ("a disk", vec![owned("v1", "PersistentVolumeClaim", importer.clone())], ""),
        ("only a machine's label", vec![pod(launcher)], "Missing +k=a"),
        ("only a disk's label", vec![pod(importer)], "Missing +k=a"),
    ];
    let policies = [policy("p", 0, json!({"from": "HostedCluster", "to": "Pod", "keys": ["k"]}))];
    for (case, more, expected) in cases {
        let base = [object("Namespace", "", "a-b-c", marked.clone()), cluster("a", "b.c"), pod(json!({}))];
        let snapshot = Snapshot::of(&all_kinds(), base.iter().chain(&more)).unwrap();
        assert_eq!(outcome(&snapshot, &policies, &Limits::default()), expected, "{case}");
    }
}

/// The definition of a glob, too slow for long patterns.
fn glob_by_definition(pattern: &[u8], text: &[u8]) -> bool {
    match (pattern, text) {
        ([b'*', rest @ ..], _) => (0..=text.len()).any(|skip| glob_by_definition(rest, &text[skip..])),
        ([want, rest @ ..], [got, tail @ ..]) => (want == got || *want == b'?') && glob_by_definition(rest, tail),
        _ => pattern.is_empty() && text.is_empty(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn no_text_panics_a_glob(pattern in "([*?]|(?s:.)){0,12}", text in "(?s:.){0,12}") {
        let _ = key_pattern(&pattern);
        prop_assert_eq!(glob::matches(&pattern, &text), glob_by_definition(pattern.as_bytes(), text.as_bytes()));
    }

    #[test]
    fn globs_match_by_their_definition(pattern in "[ab/*?]{0,6}", text in "[ab/]{0,6}") {
        prop_assert_eq!(glob::matches(&pattern, &text), glob_by_definition(pattern.as_bytes(), text.as_bytes()));
    }
}
