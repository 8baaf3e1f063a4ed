use proptest::{prelude::*, test_runner::RngSeed};

use serde_json::Value;

use super::*;

const OLD: &str = "apiVersion: cluster.open-cluster-management.io/v1alpha1\nkind: Placement\nmetadata:\n  name: web\n";
const RULE: &str = "apiVersion: apps.open-cluster-management.io/v1\nkind: PlacementRule\nmetadata:\n  name: web\n";

fn once(text: &str) -> anyhow::Result<(String, Vec<Value>, Vec<String>)> {
    let mut warnings = Warnings::unlimited();
    let converted = convert(input::sources("f", text.into(), &mut warnings)?, &mut warnings)?;
    let text = text::yaml(&converted, &mut warnings)?;
    let objects =
        converted.into_iter().flat_map(|converted| converted.source.documents).map(|document| document.object);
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
        assert!(
            warnings.iter().any(|warning| warning.starts_with(start) && warning.contains(words)),
            "{words}: {warnings:#?}"
        );
    }
}

#[test]
fn a_rule_is_equivalent_only_if_nothing_can_make_its_placement_differ() {
    let rule = |rest: &str| format!("{RULE}{rest}\n");
    let by = |user: &str, groups: &str| {
        let [user, groups] = [user, groups].map(|text| json!(k8s_openapi::ByteString(text.into())));
        rule(&format!("  annotations: {{{}: {user}, {}: {groups}}}", rule::USER, rule::USER_GROUP))
    };
    let beside = |kind: &str, name: &str, spec: &str| {
        format!(
            "---\n{{apiVersion: cluster.open-cluster-management.io/v1beta2, kind: {kind}, metadata: {{name: {name}}}, spec: {spec}}}\n"
        )
    };
    let bound = |set: &str| rule("") + &beside("ManagedClusterSetBinding", set, &format!("{{clusterSet: {set}}}"));
    let set = |labels: &str| {
        let spec = format!("{{clusterSelector: {{selectorType: LabelSelector, labelSelector: {labels}}}}}");
        bound("s") + &beside("ManagedClusterSet", "s", &spec)
    };
    let listing = |count: usize| {
        let clusters = Value::from_iter((0..count).map(|index| json!({"name": format!("{index:063}")})));
        rule(&format!("spec: {{clusters: {clusters}}}"))
    };
    let has = |name: &str| format!("\nstatus: {{decisions: [{{clusterName: {name}}}]}}");
    let cluster =
        "---\n{apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: a}, spec: {}}";
    // The words of the difference, if there is one.
    let cases = [
        (rule(""), None),
        (rule("spec: {clusterReplicas: null, clusters: [], schedulerName: mcm, policies: [{name: a}]}"), None),
        (rule("spec: {resourceHint: {type: cpu}}"), None),
        (rule("spec: {clusterReplicas: 0}"), None),
        (rule("spec: {clusterReplicas: 1, clusters: [{name: a}, {name: a}]}"), None),
        (rule("spec: {clusterReplicas: 1, clusters: [{name: a}, {name: b}]}"), Some("chooses afresh")),
        (rule(&format!("spec: {{clusterReplicas: 1}}{}", has("west"))), Some("to keep west, list")),
        (rule("spec: {clusterReplicas: 1, resourceHint: {type: memory}}"), Some("rounded scores")),
        (rule(&format!("spec: {{clusters: [{{name: a}}]}}{}", has("a"))), None),
        (rule(&format!("spec: {{clusters: [{{name: a}}]}}{}", has("b"))), Some("disagree about a, b")),
        (rule("spec: {clusters: [{name: a}]}\nstatus: {}"), Some("disagree about a")),
        (rule("spec: {clusters: [{name: 'a b'}]}"), Some("cannot use this list")),
        (listing(450), None),
        (rule("spec: {clusterConditions: [{type: ManagedClusterConditionAvailable, status: 'True'}]}"), Some("waits")),
        (rule(&format!("spec: {{clusterSelector: {{matchLabels: {{name: a}}}}}}{}", has("a"))) + cluster, None),
        (rule(&format!("spec: {{clusterSelector: {{matchLabels: {{b: c}}}}}}{}", has("a"))) + cluster, Some("about a")),
        (rule("spec: {clusterSelector: {matchExpressions: [{key: name, operator: In}]}}"), Some("would not accept")),
        (rule("spec: {clusterSelector: {matchExpressions: [{key: a, operator: Is}]}}"), Some("would not accept")),
        (rule("spec: {clusterSelector: {env: prod}}"), Some("an unknown field")),
        (rule("spec: {schedulerName: ramen}"), Some("scheduling turned off")),
        (rule(&format!("  annotations: {{{}: 'true'}}", rule::DISABLED)), Some("scheduling turned off")),
        (
            rule(&format!("  annotations: {{{}: 'true'}}", berth_crds::ocm::SCHEDULING_DISABLED_ANNOTATION)),
            Some("remove it"),
        ),
        (RULE.replace("web", &"a".repeat(64)), Some("shorten it")),
        (by("kube:admin", ""), None),
        (by("ann", "system:authenticated,system:masters"), None),
        (by("ann", "system:authenticated"), Some("its author")),
        (bound("global"), None),
        (bound("blue"), Some("bind the set global")),
        (bound("global").replacen("name: web", "name: web\n  namespace: other", 1), Some("bind the set global")),
        (set("{}"), None),
        (set("{matchLabels: {a: b}}"), Some("bind the set global")),
        (format!("{RULE}---\n{OLD}spec: {{}}"), Some("another Placement of this name")),
        (RULE.replace("/v1", "/v2"), Some("left as it is")),
        (RULE.replace("Rule", "rules"), Some("did you mean PlacementRule?")),
        (
            rule("spec: [{kind: PlacementRule, metadata: {}}]").replacen("PlacementRule", "Policy", 1),
            Some("convert it apart"),
        ),
    ];
    for (text, words) in cases {
        let mut warnings = Warnings::unlimited();
        let converted =
            convert(input::sources("f", text.clone().into(), &mut warnings).unwrap(), &mut warnings).unwrap();
        let warnings = warnings.take().join("\n");
        assert_eq!(converted.iter().all(|converted| converted.is_equivalent), words.is_none(), "{text}{warnings}");
        assert!(words.is_none_or(|words| warnings.contains(words)), "{text}{warnings}");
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
