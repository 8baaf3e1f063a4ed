//! `berth convert`, judged by what `berth plan` makes of its output.

use serde_json::{Value, json};

use crate::harness::{Output, offline, parse, shared_file};

const OCM: &str = "cluster.open-cluster-management.io";
const AVAILABLE: &str = "ManagedClusterConditionAvailable";

async fn on_text(command: &str, text: &str, more: &[&str]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    offline(&[&[command, "-f", file.path().to_str().unwrap()], more].concat()).await
}

fn cluster(name: &str, cpu: &str, conditions: &[(&str, &str)], taint: Option<&str>) -> Value {
    let conditions = Vec::from_iter(conditions.iter().map(|(kind, status)| {
        json!({"type": kind, "status": status, "reason": "R", "message": "", "lastTransitionTime": "2025-01-01T00:00:00Z"})
    }));
    let taints = Vec::from_iter(taint.map(|taint| json!({"key": format!("{OCM}/{taint}"), "effect": "NoSelect"})));
    json!({
        "apiVersion": format!("{OCM}/v1"), "kind": "ManagedCluster",
        "metadata": {"name": name, "labels": {"name": name, "cpu": cpu}}, "spec": {"taints": taints},
        "status": {"conditions": conditions, "capacity": {"cpu": cpu}, "allocatable": {"cpu": cpu}},
    })
}

#[tokio::test]
async fn a_converted_rule_selects_what_the_rule_did() {
    let when = |kind: &str, status: &str| json!({"clusterConditions": [{"type": kind, "status": status}]});
    let named = |operator: &str, values: &[&str]| json!({"clusterSelector": {"matchExpressions": [{"key": "name", "operator": operator, "values": values}]}});
    let cases = [
        (json!({}), "big down new small"),
        (json!({"clusterSelector": {"matchLabels": {"cpu": "8"}}}), "down new"),
        (json!({"clusters": [{"name": "big"}], "clusterSelector": {"matchLabels": {"cpu": "8"}}}), "big"),
        (json!({"clusterSelector": {"matchLabels": {"name": "small"}}}), "small"),
        (json!({"clusterSelector": {"matchLabels": {"name": "big", "cpu": "8"}}}), ""),
        (named("In", &["big", "small"]), "big small"),
        (named("NotIn", &["big", "small"]), "down new"),
        (named("Exists", &[]), "big down new small"),
        (named("DoesNotExist", &[]), ""),
        (json!({"clusters": [{"name": "small"}, {"name": "down"}, {"name": "absent"}]}), "down small"),
        (when(AVAILABLE, "False"), "down new"),
        (when("Upgraded", "True"), "big down new"),
        (when("\") || true || (\"\\", "True"), "big down new small"),
        (json!({"clusterReplicas": 0}), ""),
    ];
    assert_selections(&cases, 0).await;
}

#[tokio::test]
async fn a_rule_that_may_differ_is_converted_and_exits_with_1() {
    let cases = [
        (json!({"clusterReplicas": 1, "resourceHint": {"type": "cpu"}}), "big"),
        (json!({"clusterReplicas": 1, "resourceHint": {"type": "cpu", "order": "asc"}}), "small"),
        (json!({"schedulerName": "other"}), ""),
        (json!({"clusterConditions": [{"type": AVAILABLE, "status": "True"}]}), "big"),
    ];
    assert_selections(&cases, 1).await;
}

/// Converts rules with these specs, and expects this exit code and these clusters for each.
async fn assert_selections(cases: &[(Value, &str)], code: i32) {
    let set = |kind: &str, spec| json!({"apiVersion": format!("{OCM}/v1beta2"), "kind": kind, "metadata": {"name": "all"}, "spec": spec});
    let mut objects = vec![
        cluster("big", "64", &[(AVAILABLE, "True"), ("Upgraded", "True")], None),
        cluster("small", "2", &[(AVAILABLE, "True"), ("Upgraded", "False")], Some("dedicated")),
        cluster("down", "8", &[(AVAILABLE, "False")], Some("unavailable")),
        cluster("new", "8", &[], Some("unreachable")),
        set("ManagedClusterSet", json!({"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": {}}})),
        set("ManagedClusterSetBinding", json!({"clusterSet": "all"})),
    ];
    // As Berth registers it.
    objects[1]["metadata"]["labels"] = json!({});
    objects.extend(cases.iter().enumerate().map(|(index, (spec, _))| {
        let (api, name) = ("apps.open-cluster-management.io/v1", format!("rule-{index}"));
        json!({"apiVersion": api, "kind": "PlacementRule", "metadata": {"name": name}, "spec": spec})
    }));
    let text = String::from_iter(objects.iter().map(Value::to_string));
    let (yaml, list) = (on_text("convert", &text, &[]).await, on_text("convert", &text, &["-o", "json"]).await);
    assert_eq!((yaml.code, list.code), (Some(code), Some(code)), "{}", yaml.stderr);
    let (yaml, list) = (yaml.stdout, list.stdout);
    assert_eq!(on_text("convert", &yaml, &["-o", "json"]).await.success(), list);
    assert_eq!(parse(&list)["items"].as_array().unwrap()[..6], objects[..6]);

    let plan = parse(&on_text("plan", &yaml, &["-o", "json"]).await.success());
    for (index, (spec, expected)) in cases.iter().enumerate() {
        let name = format!("rule-{index}-decision-1");
        let decisions = plan["items"].as_array().unwrap().iter().filter(|item| item["metadata"]["name"] == name);
        let entries = decisions.filter_map(|decision| decision["status"]["decisions"].as_array()).flatten();
        let selected = Vec::from_iter(entries.map(|entry| entry["clusterName"].as_str().unwrap()));
        assert_eq!(selected.join(" "), *expected, "{spec}");
    }
}

#[tokio::test]
async fn an_error_prints_no_manifest_and_no_control_character() {
    let rule = "apiVersion: apps.open-cluster-management.io/v1\nkind: PlacementRule\nmetadata: {name: a}\nspec:";
    let output = on_text("convert", &format!("{rule} {{\"\\e[2J\": 1}}\n---\n{rule} 3"), &[]).await;
    assert!(output.stdout.is_empty() && output.stderr.contains("[2J") && !output.stderr.contains('\x1b'), "{output:?}");
    output.error(":9: spec is 3");
    offline(&["convert"]).await.error("name manifests with -f");
    offline(&["convert", "-f", "absent.yaml"]).await.error("cannot read absent.yaml");
}

#[tokio::test]
async fn published_manifests_convert_and_plan_or_are_told_why_not() {
    let Some(folder) = shared_file("upstream/manifests") else { return };
    let files = folder.read_dir().unwrap();
    let files = files
        .map(|file| file.unwrap().path())
        .filter(|file| file.extension().is_some_and(|extension| extension == "yaml"));
    let mut seen = 0;
    for file in files {
        let converted = offline(&["convert", "-f", file.to_str().unwrap()]).await;
        // Only this one has `clusterReplicas`.
        assert_eq!(converted.code, Some(i32::from(file.ends_with("18.yaml"))), "{file:?}: {converted:?}");
        let (warnings, text) = (converted.stderr, converted.stdout);
        assert_eq!(on_text("convert", &text, &[]).await.success(), text, "{file:?}");
        assert!(!text.contains(&format!("{OCM}/v1alpha1")) && !text.contains("\nkind: PlacementRule"), "{file:?}");
        let plan = on_text("plan", &text, &[]).await;
        if file.ends_with("28.yaml") {
            assert!(warnings.contains("28.yaml:12: ") && warnings.contains("did you mean builtIn?"), "{warnings}");
            assert!(plan.code == Some(1) && plan.stdout.contains("Misconfigured"), "{plan:?}");
            seen += 1;
            continue;
        }
        assert_eq!(plan.code, Some(0), "{file:?}: {plan:?}");
        if file.ends_with("29.yaml") {
            assert!(warnings.is_empty() && text.contains("builtIn: Steady"), "{warnings}{text}");
            seen += 1;
        }
    }
    assert_eq!(seen, 2);
}
