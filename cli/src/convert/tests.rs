use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const OLD: &str = "apiVersion: cluster.open-cluster-management.io/v1alpha1\nkind: Placement\nmetadata:\n  name: web\n";
const RULE: &str = "apiVersion: apps.open-cluster-management.io/v1\nkind: PlacementRule\nmetadata:\n  name: web\n";

fn once(text: &str) -> anyhow::Result<(String, Vec<Value>, Vec<String>)> {
    let mut warnings = Warnings::unlimited();
    let converted = convert(input::sources("f", text.into(), &mut warnings)?, &mut warnings)?;
    let text = text::yaml(&converted, &mut warnings)?;
    let objects = converted.into_iter().flat_map(|it| it.source.documents).map(|it| it.object);
    Ok((text, objects.collect(), warnings.take()))
}

/// Also checks that the text reads back as the objects, and converts to itself.
#[track_caller]
fn converted(text: &str) -> (String, Vec<Value>, Vec<String>) {
    let (first, objects, warnings) = once(text).unwrap();
    let (second, read_back, _) = once(&first).unwrap();
    assert_eq!((&second, &read_back), (&first, &objects));
    (first, objects, warnings)
}

#[test]
fn text_and_comments_stay() {
    let other = "# Ours\n---\n  kind: ConfigMap # first\n  apiVersion: v1\n  data: {b: &x 'on', a: *x}\n---\n";
    let spec = "spec:\n  prioritizerPolicy:\n    configurations:\n    - weight: 2\n      name: Steady # stay\n";
    let (text, _, warnings) = converted(&format!("{other}{OLD}{spec}"));
    let spec = spec.replace("name:", "scoreCoordinate:\n        type: BuiltIn\n        builtIn:");
    assert_eq!((text, warnings), (format!("{other}{}{spec}", OLD.replace("v1alpha1", "v1beta1")), Vec::new()));
}

#[test]
fn a_dump_loses_only_what_the_server_set_on_converted_objects() {
    let metadata = json!({"name": "a", "uid": "1", "managedFields": [{}], "annotations": {LAST_APPLIED: "{}"}});
    let object = |api, kind| json!({"apiVersion": api, "kind": kind, "metadata": metadata, "spec": {}, "status": {}});
    let items =
        [object("v1", "Pod"), object(v1alpha1::API_VERSION, "Placement"), object(rule::API_VERSION, rule::KIND)];
    let (text, objects, _) = converted(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
    assert!(text.starts_with("apiVersion: v1\nkind: List\nitems:\n"), "{text}");
    assert_eq!(objects[0], items[0]);
    let api = v1alpha1::STORAGE_API_VERSION;
    assert_eq!(objects[1], json!({"apiVersion": api, "kind": "Placement", "metadata": {"name": "a"}, "spec": {}}));
    assert_eq!((&objects[2]["metadata"], objects[2].get("status")), (&json!({"name": "a"}), None));
}

#[test]
fn a_rewritten_document_keeps_its_order_and_quotes_what_yaml_1_1_would_misread() {
    for value in ["yes", "n", "Off", "1:30", "0777", "1_000", "2025-01-01", "~", "null", "1e3", ".5", "="] {
        let (text, ..) = converted(&format!(r#"{{"kind": "A", "apiVersion": "v1", "z": "{value}", "a": 1}}"#));
        assert_eq!(text.replace('\'', "\""), format!("kind: A\napiVersion: v1\nz: \"{value}\"\na: 1\n"));
    }
}

#[test]
fn what_is_left_to_do_gets_a_warning_with_its_line() {
    let rule = |rest: &str| format!("{RULE}{rest}");
    let other = |kind: &str, rest: &str| rule(rest).replacen("PlacementRule", kind, 1);
    let cases = [
        (rule("  namespace: shop"), "f:2: ", "shop has a ManagedClusterSetBinding"),
        (rule("spec:\n  clusterSelecter: {}"), "f:6: ", "did you mean clusterSelector?"),
        (rule("spec:\n  policies: [{name: a}]"), "f:6: ", "no equivalent"),
        (rule("spec:\n  schedulerName: ramen"), "f:6: ", "scheduling turned off"),
        (rule("spec:\n  clusterReplicas: 1"), "f:6: ", "chooses afresh"),
        (rule("spec:\n  clusters: [{name: a}]\n  clusterSelector: {matchLabels: {a: b}}"), "f:7: ", "ignores it"),
        (rule("  annotations: {open-cluster-management.io/user-identity: YQ==}"), "f:5: ", "its author"),
        (rule("  finalizers: [a]"), "f:5: ", "finalizers are dropped"),
        (rule("spec: {} # all"), "f:5: ", "without the comments"),
        (RULE.replace("web", &"a".repeat(64)), "f:4: ", "shorten it"),
        (RULE.replace("Rule", "rules"), "f:1: ", "did you mean PlacementRule?"),
        (OLD.replace("Placement", "Ｐlacement"), "f:1: ", "not ASCII"),
        (RULE.replace("/v1", "/v2"), "f:1: ", "left as it is"),
        (OLD.replace("Placement", "ManagedClusterSet"), "f:1: ", "v1beta2"),
        (format!("{OLD}spec:\n  numberOfCluster: 1"), "f:6: ", "did you mean numberOfClusters?"),
        (other("Subscription", "spec:\n  placement:\n    placementRef: {name: a}"), "f:7: ", "set kind: Placement"),
        (other("PlacementBinding", "placementRef: {kind: PlacementRule, name: a, apiGroup: b}"), "f:5: ", "apiGroup: "),
        (other("Policy", "spec:\n  - {kind: PlacementRule, metadata: {}}"), "f:6: spec[0]", "convert it apart"),
    ];
    for (text, start, words) in cases {
        let (.., warnings) = converted(&text);
        assert!(warnings.iter().any(|it| it.starts_with(start) && it.contains(words)), "{words}: {warnings:#?}");
    }
}

#[test]
fn a_rule_of_the_wrong_shape_is_refused() {
    for (rest, start) in [
        ("spec: 3", "f:5: spec is 3"),
        ("spec: {clusterReplicas: -1}", "f:5: spec.clusterReplicas is -1"),
        ("spec: {clusters: [a]}", "f:5: spec.clusters[0] is \"a\""),
        ("spec: {clusterConditions: [{status: True}]}", "f:5: spec.clusterConditions[0].status is true"),
        ("spec: {resourceHint: {type: gpu}}", "f:5: spec.resourceHint.type is \"gpu\""),
        ("  annotations: 3\nspec: {schedulerName: a}", "f:5: metadata.annotations is 3"),
    ] {
        let error = once(&format!("{RULE}{rest}")).unwrap_err().to_string();
        assert!(error.starts_with(start), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn any_text_in_a_value_or_key_survives(
        [key, value] in prop::array::uniform2(r#"([-:#<'"|0a \t\n]|\n---\n|yes|a{90}|(?s:.)){0,6}"#),
    ) {
        let object = json!({"apiVersion": "v1", "kind": "A", "data": {key: [value]}, "last": value});
        let (text, objects, _) = converted(&object.to_string());
        prop_assert_eq!(objects, [object]);
        prop_assert!(!text.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{:?}", text);
    }
}
