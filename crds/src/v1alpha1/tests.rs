use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn placement(version: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": "Placement", "spec": spec})
}

fn policy(configurations: Value) -> Value {
    json!({"prioritizerPolicy": {"configurations": configurations}})
}

fn built_in(name: &str, weight: i32) -> Value {
    json!({"name": name, "scoreCoordinate": {"type": "BuiltIn", "builtIn": name}, "weight": weight})
}

fn add_on(score: &str, weight: i32) -> Value {
    json!({"scoreCoordinate": {"type": "AddOn", "addOn": {"resourceName": "r", "scoreName": score}}, "weight": weight})
}

/// `a+x b +y` is three predicates: the label `a` with the expression `x`, a label alone, and an expression alone.
fn predicates(text: &str) -> Value {
    let one = |word: &str| {
        let (label, cel) = word.split_once('+').unwrap_or((word, ""));
        let label = (!label.is_empty()).then(|| ("labelSelector", json!({"matchLabels": {"k": label}})));
        let cel = (!cel.is_empty()).then(|| ("celSelector", json!({"celExpressions": [cel]})));
        json!({"requiredClusterSelector": label.into_iter().chain(cel).collect::<Value>()})
    };
    json!({"predicates": text.split_whitespace().map(one).collect::<Value>()})
}

fn guarded(old: Value, new: Value) -> Result<Value, GuardError> {
    guard(&json!({"spec": old}), &json!({"spec": new}), Part::Spec, "").map(|guarded| guarded.object["spec"].clone())
}

#[test]
fn a_name_becomes_a_coordinate_unless_there_is_one() {
    let cases = [
        ("{name: A, weight: 0}", "{scoreCoordinate: {type: BuiltIn, builtIn: A}, weight: 0}"),
        ("{name: A, scoreCoordinate: {type: BuiltIn}}", "{scoreCoordinate: {type: BuiltIn, builtIn: A}}"),
        ("{name: A, scoreCoordinate: {builtIn: B}}", "{scoreCoordinate: {builtIn: B}}"),
        ("{name: A, scoreCoordinate: {type: AddOn}}", "{scoreCoordinate: {type: AddOn}}"),
        ("{name: '', weight: 2}", "{weight: 2}"),
    ];
    for (old, new) in cases {
        let mut object = placement(API_VERSION, policy(json!([yaml(old)])));
        up(&mut object);
        assert_eq!(object, placement(STORAGE_API_VERSION, policy(json!([yaml(new)]))), "{old}");
    }
    for (kind, version) in [("PlacementDecision", STORAGE_API_VERSION), ("AddOnPlacementScore", API_VERSION)] {
        let mut object = json!({"apiVersion": API_VERSION, "kind": kind});
        up(&mut object);
        assert_eq!(object, json!({"apiVersion": version, "kind": kind}));
    }
}

#[test]
fn a_field_left_out_is_kept_and_an_empty_one_is_not() {
    let old = yaml("spec: {numberOfClusters: 1, tolerations: [{key: a}], sortBy: Score, scoreRateLimit: 1m}");
    let Guarded { object, kept } = guard(&old, &yaml("spec: {}"), Part::Spec, "").unwrap();
    assert_eq!(object, yaml("spec: {tolerations: [{key: a}], sortBy: Score, scoreRateLimit: 1m}"));
    assert_eq!(kept, ["spec.tolerations", "spec.sortBy"], "a default is not worth a warning");
    let explicit = yaml("spec: {tolerations: [], sortBy: ClusterName, scoreRateLimit: 0s}");
    assert_eq!(guard(&old, &explicit, Part::Spec, ""), Ok(Guarded { object: explicit.clone(), kept: Vec::new() }));
}

#[test]
fn an_expression_follows_its_predicate_or_the_edit_is_refused() {
    let cases = [
        ("reordered", "a+x b+y", "b a", Some("b+y a+x")),
        ("edited", "a+x b+y", "a c", Some("a+x c+y")),
        ("edited to look like another", "a+x b", "b b", Some("b+x b")),
        ("added", "a+x", "b a", Some("b a+x")),
        ("removed", "a+x b+y", "b", Some("b+y")),
        ("all emptied", "a+x +y", "", Some("")),
        ("one with only an expression left out", "a +y", "a", Some("a +y")),
        ("the same by a client that knows them", "a+x +y", "a+x", Some("a+x")),
        ("a new expression", "a+x", "a+y", Some("a+y")),
        ("two edited that share it", "a+x b+x", "c d", Some("c+x d+x")),
        ("two edited", "a+x b+y", "c d", None),
        ("one edited and one added", "a+x", "b c", None),
        ("one removed and one added", "a+x b", "b c", None),
        ("one of two lookalikes removed", "a+x a+y", "a", None),
    ];
    for (case, old, new, expected) in cases {
        assert_eq!(
            guarded(predicates(old), predicates(new)),
            expected.map(predicates).ok_or(GuardError::Predicates),
            "{case}"
        );
    }
    let many = predicates(&"a+x ".repeat(MAX_ENTRIES + 1));
    assert_eq!(guarded(many, predicates("a")), Err(GuardError::TooLong("spec.predicates")));
}

#[test]
fn prioritizers_keep_their_scores_or_the_edit_is_refused() {
    let v05 = |name: &str, weight: i32| json!({"name": name, "weight": weight});
    let (off, x, y) = (built_in("A", 0), add_on("x", 2), add_on("y", 3));
    let cases = [
        ("echoed", json!([v05("A", 1), v05("", 2), v05("", 3)]), Some(json!([off, x, y]))),
        (
            "weights edited",
            json!([v05("A", 4), v05("", 3), v05("", 3)]),
            Some(json!([built_in("A", 4), add_on("x", 3), y])),
        ),
        ("AddOn entries left out", json!([v05("B", 1)]), Some(json!([built_in("B", 1), x, y]))),
        ("one removed knowingly", json!([built_in("A", 1), y]), Some(json!([off, y]))),
        (
            "turned on by a client that writes 0",
            json!([built_in("A", 1), add_on("x", 0)]),
            Some(json!([built_in("A", 1), add_on("x", 0)])),
        ),
        ("emptied", json!([]), Some(json!([]))),
        ("a nameless one removed", json!([v05("A", 1), v05("", 3)]), None),
        ("nameless ones swapped", json!([v05("A", 1), v05("", 3), v05("", 2)]), None),
    ];
    for (case, new, expected) in cases {
        let stored = |spec| converted(up, placement(API_VERSION, spec));
        let outcome = guarded(policy(json!([off, x, y])), policy(new)).map(stored);
        assert_eq!(outcome, expected.map(policy).map(stored).ok_or(GuardError::Prioritizers), "{case}");
    }
}

/// A Placement with every guarded field, and an edit of it that an old client could also make by accident.
fn before_and_after() -> [Value; 2] {
    [("a+x", 0), ("a", 1)].map(|(selectors, weight)| {
        let mut spec = policy(json!([built_in("Steady", weight)]));
        spec["predicates"] = predicates(selectors)["predicates"].take();
        if weight == 0 {
            (spec["tolerations"], spec["sortBy"]) = (json!([{"key": "a"}]), json!("Score"));
        }
        json!({"metadata": {"uid": "1"}, "spec": spec})
    })
}

fn owner(manager: &str, operation: &str, object: &Value) -> Value {
    let mut fields =
        Value::from_iter(object["spec"].as_object().unwrap().keys().map(|field| (format!("f:{field}"), json!({}))));
    fields["f:prioritizerPolicy"] = json!({"f:configurations": {}});
    json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": fields}})
}

#[test]
fn an_edit_stands_only_if_the_write_shows_it_to_be_deliberate() {
    let [before, after] = before_and_after();
    let annotated = |manifest: Value| json!({"uid": "1", "annotations": {"kubectl.kubernetes.io/last-applied-configuration": manifest.to_string()}});
    let applied = |object: &Value| annotated(json!({"spec": object["spec"]}));
    let owned = |manager, operation, object| json!({"uid": "1", "managedFields": [owner(manager, operation, object)]});
    let read = || json!({"uid": "1"});
    // The field manager, and the metadata before and after.
    let cases = [
        ("kubectl apply over a drift", "kubectl-client-side-apply", applied(&after), applied(&after), true),
        ("kubectl patch", "kubectl-patch", read(), read(), true),
        ("Helm", "helm", read(), read(), true),
        ("Argo CD", "argocd-controller", read(), read(), true),
        ("a replace with a manifest", "kubectl-replace", read(), json!({}), true),
        ("another client-side apply", "", applied(&before), applied(&after), true),
        ("a server-side apply", "ci", owned("ci", "Apply", &before), owned("ci", "Apply", &after), true),
        ("an old controller", "", read(), read(), false),
        ("one that builds its object anew", "old", read(), json!({}), false),
        ("one that echoes the annotation", "", applied(&after), applied(&after), false),
        ("one that drops the annotation", "", applied(&before), read(), false),
        ("one that breaks the annotation", "", applied(&before), annotated(json!("{")), false),
        (
            "one that updates what was applied",
            "old",
            owned("ci", "Apply", &before),
            owned("old", "Update", &after),
            false,
        ),
        ("one that owns the fields", "old", owned("old", "Update", &before), owned("old", "Update", &after), false),
        ("a replace with what was read", "kubectl-replace", applied(&before), annotated(after.clone()), false),
    ];
    for (case, manager, old, new, stands) in cases {
        let [old, new] = [(old, &before), (new, &after)]
            .map(|(metadata, object)| json!({"metadata": metadata, "spec": object["spec"]}));
        let Guarded { object, kept } = guard(&old, &new, Part::Spec, manager).unwrap();
        assert_eq!(object["spec"], if stands { &after } else { &before }["spec"], "{case}");
        assert_eq!(kept.len(), if stands { 0 } else { 4 }, "{case}: {kept:?}");
    }
}

#[test]
fn an_old_controller_that_applies_what_it_read_loses_nothing() {
    let mut spec = policy(json!([add_on("x", 2)]));
    spec["predicates"] = predicates("a+x")["predicates"].take();
    let old = json!({"spec": spec});
    let mut new = echo(old.clone(), 5);
    new["spec"]["predicates"][0]["requiredClusterSelector"]["claimSelector"] = json!({});
    new["metadata"] = json!({"managedFields": [owner("old", "Apply", &new)]});
    spec["predicates"][0]["requiredClusterSelector"]["claimSelector"] = json!({});
    assert_eq!(guard(&old, &new, Part::Spec, "old").unwrap().object["spec"], spec);
}

#[test]
fn an_applier_may_drop_an_expression_that_only_it_applied() {
    for (owners, stands) in [(&["ci"][..], true), (&["ci", "kubectl"], false), (&["kubectl"], false)] {
        let mut old = json!({"spec": predicates("a+x")});
        old["spec"]["predicates"][0]["requiredClusterSelector"]["claimSelector"] = json!({});
        let mut new = old.clone();
        new["spec"]["predicates"][0]["requiredClusterSelector"].as_object_mut().unwrap().remove("celSelector").unwrap();
        new["metadata"] = json!({"managedFields": [owner("ci", "Apply", &new)]});
        old["metadata"] =
            json!({"managedFields": Value::from_iter(owners.iter().map(|manager| owner(manager, "Apply", &old)))});
        let expected = if stands { &new } else { &old };
        assert_eq!(guard(&old, &new, Part::Spec, "ci").unwrap().object["spec"], expected["spec"], "{owners:?}");
    }
}

#[test]
fn a_restored_field_keeps_its_field_manager() {
    let [mut old, mut new] = before_and_after();
    let applier = owner("ci", "Apply", &old);
    old["metadata"]["managedFields"] = json!([applier]);
    new["metadata"]["managedFields"] = json!([owner("old", "Update", &new)]);
    let owners = guard(&old, &new, Part::Spec, "").unwrap().object["metadata"]["managedFields"].take();
    assert_eq!(owners, json!([{"manager": "old", "operation": "Update", "fieldsV1": {"f:spec": {}}}, applier]));
}

#[test]
fn a_deliberate_name_that_would_have_no_effect_is_refused() {
    let old = json!({"spec": policy(json!([built_in("Steady", 1)]))});
    let mut new = old.clone();
    new["spec"]["prioritizerPolicy"]["configurations"][0]["name"] = json!("Balance");
    assert_eq!(guard(&old, &new, Part::Spec, "kubectl-edit"), Err(GuardError::Contradiction(0)));
}

fn converted(convert: fn(&mut Value), mut object: Value) -> Value {
    convert(&mut object);
    object
}

/// Stored Placements, full of entries that look alike.
fn stored() -> impl Strategy<Value = Value> {
    let entry = (any::<bool>(), "[AB]", -1..3)
        .prop_map(|(kind, name, weight)| if kind { built_in(&name, weight) } else { add_on(&name, weight) });
    (prop::collection::vec(entry, 1..6), "([ab]?\\+[xy]? ){1,5}").prop_map(|(entries, text)| {
        let mut spec = policy(entries.into());
        spec["predicates"] = predicates(&text)["predicates"].take();
        (spec["tolerations"], spec["sortBy"]) = (json!([{"operator": "Exists"}]), json!("Score"));
        converted(up, placement(API_VERSION, spec))
    })
}

/// What a client of API v0.`minor` sends back, once the API server has defaulted it.
fn echo(mut object: Value, minor: u8) -> Value {
    let spec = &mut object["spec"];
    for predicate in spec["predicates"].as_array_mut().unwrap() {
        predicate["requiredClusterSelector"].as_object_mut().unwrap().remove("celSelector");
    }
    for entry in spec["prioritizerPolicy"]["configurations"].as_array_mut().unwrap() {
        if entry["weight"] == 0 {
            entry["weight"] = json!(1);
        }
        if minor < 7 {
            *entry = json!({"name": entry["name"].as_str().unwrap_or_default(), "weight": entry["weight"]});
        }
    }
    let since = [("predicates", 4), ("prioritizerPolicy", 5), ("tolerations", 7)];
    spec.as_object_mut().unwrap().retain(|key, _| since.iter().any(|&(field, first)| key == field && minor >= first));
    object
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn conversion_loses_nothing(object in stored()) {
        prop_assert_eq!(converted(up, converted(down, object.clone())), object);
    }

    #[test]
    fn an_old_client_changes_only_what_it_edits(mut object in stored(), minor in prop::sample::select(vec![4, 5, 7])) {
        let old = converted(down, object.clone());
        let mut new = echo(old.clone(), minor);
        for edited in [&mut new, &mut object] {
            edited["spec"]["numberOfClusters"] = json!(3);
        }
        let once = guard(&old, &new, Part::Spec, "").unwrap().object;
        prop_assert_eq!(&guard(&old, &once, Part::Spec, "").unwrap().object, &once);
        prop_assert_eq!(converted(up, once), object);
    }

    /// Admission runs before validation, so a field may hold anything.
    #[test]
    fn no_shape_panics(object in stored(), path in prop::sample::select(vec![
        "", "/spec", "/spec/predicates", "/spec/predicates/0", "/spec/predicates/0/requiredClusterSelector",
        "/spec/prioritizerPolicy", "/spec/prioritizerPolicy/configurations/0",
        "/spec/prioritizerPolicy/configurations/0/scoreCoordinate",
    ]), junk in prop::sample::select(vec![json!(null), json!(1), json!("a"), json!([1]), json!({})])) {
        let sound = converted(down, object);
        let mut broken = sound.clone();
        *broken.pointer_mut(path).unwrap() = junk;
        for (old, new) in [(&sound, &broken), (&broken, &sound)] {
            drop((guard(old, new, Part::Spec, ""), guard(old, new, Part::Spec, "helm")));
        }
        converted(down, converted(up, broken));
    }
}
