//! `berth audit` and `berth explain pod` on dumps.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn an_audit_reads_a_dump_and_can_be_narrowed() {
    let dump = ["audit", "-f", "tests/fixtures/hosted-control-plane.yaml", "-o", "json"];
    for (namespace, code, misplaced) in [("clusters-demo", 1, json!(4)), ("clusters-demo-tools", 0, Value::Null)] {
        let output = offline(&[&dump[..], &["-n", namespace]].concat()).await;
        assert_eq!(
            (output.code, &parse(&output.stdout)["policies"][0]["counts"]["Misplaced"]),
            (Some(code), &misplaced)
        );
    }
    offline(&["audit", "-f", "examples/plan/web.yaml"]).await.error("no policy and no Node");
}

const DUMP: &str = "examples/audit/dump.yaml";
const POLICY: &str = "examples/audit/policy.yaml";

/// Runs `berth` with `args`, and then a file that holds `objects`.
async fn with(args: &[&str], objects: &[Value]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()).unwrap();
    offline(&[args, &["-f", file.path().to_str().unwrap()]].concat()).await
}

fn pod(namespace: &str, name: &str, mut metadata: Value, args: &[&str]) -> Value {
    (metadata["namespace"], metadata["name"]) = (json!(namespace), json!(name));
    let spec = json!({"nodeName": "worker-1", "containers": [{"name": "main", "args": args}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": "Running"}})
}

fn agent(args: &[&str]) -> Value {
    let labels = json!({"app.kubernetes.io/name": "berth-agent", "app.kubernetes.io/component": "server"});
    pod("berth-agent", "agent", json!({"labels": labels}), args)
}

/// Installs a policy that outranks the example's in the namespace `console`.
fn assignment() -> Value {
    let targets = json!([{"namespaces": {"names": ["console"]}}]);
    let selector = json!({"kubernetes.io/hostname": "infra-1"});
    let spec = json!({"mode": "Evict", "priority": 5, "targets": targets, "nodeSelector": selector, "tolerations": [{"operator": "Exists"}]});
    let policy = json!({"kind": "NodePlacement", "name": "older", "uid": "1", "generation": 1, "spec": spec});
    let spec = json!({"placement": {"namespace": "berth-policies", "name": "all"}, "policies": [policy]});
    json!({"apiVersion": "berth.dev/v1alpha1", "kind": "Assignment", "metadata": {"name": "berth-policies.all"}, "spec": spec})
}

/// These fields of each item.
fn columns(items: &Value, fields: &[&str]) -> Value {
    items
        .as_array()
        .unwrap()
        .iter()
        .map(|item| Value::from_iter(fields.iter().map(|field| item[field].clone())))
        .collect()
}

#[tokio::test]
async fn a_preview_has_the_documented_fields() {
    let output = offline(&["audit", "-f", DUMP, POLICY, "-n", "monitoring", "-o", "json"]).await;
    let result = parse(&output.stdout);
    assert_eq!((output.code, &result["compliant"]), (Some(1), &json!(false)));
    assert_eq!(result["policies"][0]["counts"], json!({"Misplaced": 4}));
    let expected = json!([
        ["Pending", "metrics-2", "NoNodeFits"],
        ["Blocked", "alerts-1", "DisruptionBudget"],
        ["Blocked", "alerts-2", "DisruptionBudget"],
        ["Move", "metrics-1", null],
    ]);
    let pods = &result["preview"]["pods"];
    assert_eq!(columns(pods, &["outcome", "name", "reason"]), expected);
    assert_eq!(pods[0]["remedy"], "add nodes or free some room on them");
    let moved = json!({
        "outcome": "Move", "policy": "berth-policies/infra", "namespace": "monitoring", "name": "metrics-1",
        "owner": "ReplicaSet/metrics", "node": "worker-1", "roomOn": "infra-1",
    });
    assert_eq!((&pods[3], &result["preview"]["labels"]), (&moved, &json!([])));

    let output = offline(&["audit", "-f", DUMP, "-o", "json"]).await.success();
    assert!(parse(&output).get("preview").is_none());
}

#[tokio::test]
async fn a_preview_shows_labels_that_come_change_and_go() {
    let origins =
        json!({"cost-center": {"policy": "berth-policies/cost-center", "from": "Namespace", "value": "cc-1"}});
    let annotations = json!({"berth.dev/labels": "cost-center", "berth.dev/label-origins": origins.to_string()});
    let written = json!({"labels": {"cost-center": "cc-1"}, "annotations": annotations});
    let pods = [
        pod("console", "stale", written.clone(), &[]),
        pod("monitoring", "leftover", written, &[]),
        pod("console", "foreign", json!({"labels": {"cost-center": "theirs"}}), &[]),
    ];
    let labels =
        parse(&with(&["audit", "-f", DUMP, POLICY, "-o", "json"], &pods).await.stdout)["preview"]["labels"].take();
    let expected = json!([
        ["Remove", "leftover", "cc-1", null],
        ["Update", "stale", "cc-1", "cc-7"],
        ["Add", "downloads-1", null, "cc-7"],
        ["Add", "web-1", null, "cc-7"],
        ["Add", "web-2", null, "cc-7"],
    ]);
    assert_eq!(columns(&labels, &["change", "name", "old", "new"]), expected);
    assert_eq!(columns(&labels, &["kind", "namespace", "key"])[0], json!(["Pod", "monitoring", "cost-center"]));
    let shown = with(&["audit", "-f", DUMP, POLICY], &pods).await.stdout;
    assert!(shown.contains("another writer set \"theirs\""), "{shown}");
}

#[tokio::test]
async fn a_preview_heeds_what_is_installed() {
    let installed = [assignment(), agent(&["--max-mode=Audit", "--protect-namespaces", "a,monitor*"])];
    let preview = parse(&with(&["audit", "-f", DUMP, POLICY, "-o", "json"], &installed).await.stdout)["preview"].take();
    let outranked = ["downloads-1", "web-1", "web-2"].map(|name| [name, "Overridden"]);
    assert_eq!(columns(&preview["pods"], &["name", "reason"]), json!(outranked));
    let note = "The agent here has --max-mode=Audit, so NodePlacement berth-policies/infra changes nothing.";
    assert_eq!(preview["notes"][0], note);
}

#[tokio::test]
async fn long_lists_are_cut_short_unless_all_are_asked_for() {
    let pods = Vec::from_iter((0..100).map(|index| pod("console", &format!("bare-{index}\x1b[2J"), json!({}), &[])));
    for (flags, rows) in [(&[][..], 20), (&["--all"], 103)] {
        let shown = with(&[&["audit", "-f", DUMP, POLICY], flags].concat(), &pods).await.stdout;
        let count = |start| shown.lines().filter(|line| line.starts_with(start)).count();
        assert_eq!((count("Blocked "), count("Add "), count("Move ")), (rows, rows, 3), "{shown}");
        assert_eq!(shown.contains("Left out: 83 Blocked. Use --all."), flags.is_empty());
        assert!(shown.contains("3 would move, 103 stay blocked") && !shown.contains('\x1b'));
    }
}

#[tokio::test]
async fn an_explanation_has_the_policies_in_force() {
    let explain = ["explain", "pod", "web-1", "-f", DUMP, POLICY, "-o", "json"];
    let cases = [
        ("--max-mode=Evict", json!(["older", "Governs", "Evict", false]), json!([]), json!("infra-1")),
        ("--leader-elect=false", json!(["older", "Governs", "Enforce", true]), json!([["MaxMode"]]), Value::Null),
    ];
    for (flag, governor, obstacles, room) in cases {
        let output = with(&explain, &[assignment(), agent(&[flag])]).await;
        let result = parse(&output.stdout);
        assert_eq!((output.code, &result["verdict"], &result["roomOn"]), (Some(1), &json!("Misplaced"), &room));
        let policies = json!([governor, ["infra", "Outranked", "Enforce", false]]);
        assert_eq!(columns(&result["policies"], &["name", "role", "mode", "capped"]), policies);
        assert_eq!(columns(&result["obstacles"], &["reason"]), obstacles);
    }
    let mut withdrawn = assignment();
    withdrawn["spec"]["withdrawnAt"] = json!("2026-01-01T00:00:00Z");
    assert_eq!(parse(&with(&explain, &[withdrawn]).await.stdout)["obstacles"][0]["reason"], "HubUnconfirmed");

    let untargeted = offline(&["explain", "pod", "pod/web-1", "-f", DUMP, "-o", "yaml"]).await.success();
    assert!(untargeted.contains("verdict: Untargeted"), "{untargeted}");
    with(&explain, &[pod("other", "web-1", json!({}), &[])])
        .await
        .error("with -n; there is a pod web-1 in console, other");
    offline(&["explain", "pod", "web-1", "-n", "monitoring", "-f", DUMP]).await.error("a pod web-1 in console");
    offline(&["explain", "pod", "nothing", "-f", DUMP]).await.error("there is no pod nothing");
}

#[tokio::test]
async fn an_explanation_shows_where_a_policy_contradicts_the_owner() {
    let (name, role) = ("kubevirt-cloud-controller-manager-zkcg5dtx9f-wkct6", "node-role.kubernetes.io/infra");
    let spec =
        json!({"placementRef": {"name": "all"}, "targets": [{"hostedClusters": {}}], "nodeSelector": {role: "other"}});
    let policy =
        json!({"apiVersion": "berth.dev/v1alpha1", "kind": "NodePlacement", "metadata": {"name": "p"}, "spec": spec});
    let args = ["explain", "pod", name, "-f", "tests/fixtures/hosted-control-plane.yaml", "-o", "json"];
    let result = parse(&with(&args, &[policy]).await.stdout);
    let expected = json!([
        ["nodeSelector", "HostedCluster clusters/demo", "Missing", false],
        ["nodeSelector", "NodePlacement berth-policies/p", "Conflict", false],
        ["toleration", "HostedCluster clusters/demo", "Missing", null],
        ["label", "HostedCluster clusters/demo", "Missing", null],
    ]);
    assert_eq!(columns(&result["constraints"], &["field", "from", "state", "nodeMeets"]), expected);
    assert_eq!(
        columns(&result["obstacles"], &["reason"]),
        json!([["AuditOnly"], ["SingleReplica"], ["OwnerDeclares"]])
    );
}

#[tokio::test]
async fn an_audit_that_checks_nothing_says_why() {
    let bare = offline(&["audit", "-f", "examples/status/east-1.yaml"]).await;
    assert!(bare.code == Some(0) && bare.stderr.contains("add these kinds to the dump"), "{bare:?}");
    let set = json!({"apiVersion": "machine.openshift.io/v1beta1", "kind": "MachineSet", "metadata": {"name": "a"}});
    let partial = with(&["audit", "-f", DUMP], &[set]).await;
    assert!(partial.code == Some(1) && partial.stdout.contains("and Machines too"), "{partial:?}");
    let mistyped = offline(&["audit", "-f", DUMP, POLICY, "-n", "consol"]).await;
    assert!(mistyped.code == Some(1) && mistyped.stdout.contains("\"consol\"; check -n"), "{mistyped:?}");
}

fn policy(kind: &str, name: &str, mut spec: Value) -> Value {
    spec["placementRef"] = json!({"name": "all"});
    json!({"apiVersion": "berth.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn namespace(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

#[tokio::test]
async fn a_policy_that_checks_nothing_fails_beside_one_that_passes() {
    let placing = |name: &str, target: Value| {
        let spec = json!({"mode": "Enforce", "targets": [target], "tolerations": [{"key": "a", "operator": "Exists"}]});
        policy("NodePlacement", name, spec)
    };
    let within = |namespace: &str| json!({"namespaces": {"names": [namespace]}});
    let copying = |changes: Value| {
        let mut rule = json!({"from": "Namespace", "to": "Pod", "keys": ["cost-center"]});
        rule.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        policy("LabelPropagation", "idle", json!({"rules": [rule]}))
    };
    let none = json!({"matchLabels": {"no": "such"}});
    let cases = [
        (placing("idle", within("consol")), "match no namespace"),
        (placing("idle", json!({"hostedClusters": {}})), "match no namespace or owner"),
        (placing("idle", json!({"namespaces": {"names": ["console"]}, "podSelector": none})), "its podSelector"),
        (placing("idle", within("kube-system")), "are exempt"),
        (placing("idle", within("console")), "another policy governs"),
        (copying(json!({"targetSelector": none})), "targetSelector"),
        (copying(json!({"from": "HostedCluster"})), "has a source"),
        (copying(json!({"selector": none})), "a rule's selector"),
        (copying(json!({"selector": {"matchLabels": {"system": "true"}}})), "never touched"),
        (copying(json!({"keys": ["cost-centre"]})), "their spelling"),
    ];
    let system = namespace("kube-system", json!({"system": "true", "cost-center": "0"}));
    let others = [system, pod("kube-system", "dns", json!({}), &[]), placing("first", within("console"))];
    with(&["audit", "-f", DUMP], &others).await.success();
    for (idle, words) in cases {
        let output = with(&["audit", "-o", "json", "-f", DUMP], &[&others[..], &[idle]].concat()).await;
        let result = parse(&output.stdout);
        let error = result["policies"][1]["error"].as_str().unwrap_or_default();
        assert!(error.starts_with("nothing was checked: ") && error.contains(words), "{words}: {result:#}");
        assert_eq!(columns(&result["policies"], &["name", "compliant"]), json!([["first", true], ["idle", false]]));
        assert_eq!((output.code, &result["compliant"]), (Some(1), &json!(false)));
    }
    let mut astray = placing("idle", within("console"));
    astray["apiVersion"] = json!("berth.io/v1alpha1");
    with(&["audit", "-f", DUMP], &[astray]).await.error("use apiVersion: berth.dev/v1alpha1");
}

#[tokio::test]
async fn a_policy_with_a_rollout_is_previewed_like_any_other() {
    let files = ["-f", "examples/status/east-1.yaml", "examples/safe-changes/policy.yaml"];
    for command in [&["audit"][..], &["explain", "pod", "console-7d9f-a", "-n", "openshift-console"]] {
        let output = offline(&[command, &files].concat()).await;
        assert!(output.stderr.is_empty() && output.stdout.contains("berth-policies/console"), "{output:?}");
    }
}

#[tokio::test]
async fn an_audit_of_a_dump_covers_every_kind_of_owner() {
    let output = offline(&["audit", "-f", "tests/fixtures/owners.yaml", "-o", "json"]).await;
    let expected = json!([
        ["Misplaced", "NotPassedOn", "argo-h-1"],
        ["Misplaced", "WrongSizeClass", "kube-apiserver"],
        ["Misplaced", "NotPassedOn", "klusterlet-agent"],
        ["Misplaced", "NotPassedOn", "community-1"],
        ["Misplaced", "NotPassedOn", "acme-h-1"],
        ["Pending", "StaleSelector", "etcd-0"],
        ["Pending", "UnpackPending", "0a1b-1"],
        ["Unchecked", "AmbiguousOwner", "klusterlet-twin"],
        ["Unchecked", "NoCSV", "widget"],
    ]);
    let sorted = |rows: Value| BTreeSet::from_iter(rows.as_array().unwrap().iter().map(Value::to_string));
    let findings = &parse(&output.stdout)["policies"][0]["findings"];
    assert_eq!(sorted(columns(findings, &["type", "reason", "name"])), sorted(expected), "{output:?}");
    assert_eq!((output.code, &*output.stderr), (Some(1), ""));
    assert!(output.stdout.contains("wanted for ClusterExtension argo\""), "{findings:#}");

    let cases = [
        ("etcd-0", "Pending", "StaleSelector"),
        ("0a1b-1", "Pending", "UnpackPending"),
        ("kube-apiserver", "Misplaced", "WrongSizeClass"),
    ];
    for (name, verdict, reason) in cases {
        let output = offline(&["explain", "pod", name, "-f", "tests/fixtures/owners.yaml", "-o", "json"]).await;
        let result = parse(&output.stdout);
        assert_eq!(
            json!([output.code, result["verdict"], result["obstacles"][0]["reason"]]),
            json!([1, verdict, reason])
        );
    }
}

#[tokio::test]
async fn a_preview_taints_the_nodes_first_and_moves_a_pod_once_for_all_policies() {
    let inline =
        json!({"labels": {"dedicated": "acme"}, "taints": [{"key": "dedicated", "effect": "PreferNoSchedule"}]});
    let worker = json!({"matchLabels": {"kubernetes.io/hostname": "worker-1"}});
    let rules = json!([{"from": "Inline", "to": "Node", "targetSelector": worker, "inline": inline}]);
    let web = json!([{"namespaces": {"names": ["con*"]}, "podSelector": {"matchLabels": {"app": "web"}}}]);
    let avoids = json!({"mode": "Enforce", "combine": "Additive", "targets": web, "avoidNodes": {"matchLabels": {"dedicated": "acme"}}});
    let objects = [policy("LabelPropagation", "pool", json!({"rules": rules})), policy("NodePlacement", "off", avoids)];

    let audit = parse(&with(&["audit", "-o", "json", "-f", DUMP, "-f", POLICY], &objects).await.stdout);
    let taints = columns(&audit["preview"]["taints"], &["change", "name", "key", "effect", "new"]);
    assert_eq!(taints, json!([["Add", "worker-1", "dedicated", "PreferNoSchedule", ""]]));
    let mut pods = columns(&audit["preview"]["pods"], &["name", "outcome", "policy", "otherPolicies"]);
    pods.as_array_mut().unwrap().retain(|pod| pod[0].as_str().unwrap().starts_with("web"));
    let moved = |name| json!([name, "Move", "berth-policies/infra", ["berth-policies/off"]]);
    assert_eq!(pods, json!([moved("web-1"), moved("web-2")]));

    let explained = with(&["explain", "pod", "web-1", "-f", DUMP, "-f", POLICY], &objects[1..]).await.stdout;
    let adds = |line: &str| line.starts_with("requiredAffinity") && line.contains("NodePlacement berth-policies/off");
    assert!(explained.lines().any(adds) && explained.contains("Adds"), "{explained}");
}

#[tokio::test]
async fn a_preview_reads_node_pools_from_the_files() {
    let metadata = json!({
        "name": "pooled", "labels": {"hypershift.openshift.io/nodePool": "demo"},
        "annotations": {"hypershift.openshift.io/labelsSynced": "true"},
    });
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata});
    let mut pools = documents(include_str!("fixtures/hosted-control-plane.yaml")).unwrap();
    pools.retain(|object| object["kind"] == "NodePool");
    let args = ["audit", "-o", "json", "-f", "examples/machine-labels/node-pools.yaml"];

    let audit = parse(&with(&args, std::slice::from_ref(&node)).await.stdout);
    assert_eq!(audit["policies"][0]["findings"][0]["reason"], "NodePoolsUnknown");
    let audit = parse(&with(&args, &[node, pools.remove(0)]).await.stdout);
    assert_eq!(columns(&audit["preview"]["labels"], &["key", "new"]), json!([["example.com/pool", "general"]]));
}
