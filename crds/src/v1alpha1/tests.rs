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

fn guarded(old: Value, new: Value) -> Result<Value, Refusal> {
    guard(&json!({"spec": old}), &json!({"spec": new}), Part::Spec).map(|guarded| guarded.object["spec"].clone())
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
    let Guarded { object, kept } = guard(&old, &yaml("spec: {}"), Part::Spec).unwrap();
    assert_eq!(object, yaml("spec: {tolerations: [{key: a}], sortBy: Score, scoreRateLimit: 1m}"));
    assert_eq!(kept, ["spec.tolerations", "spec.sortBy"], "a default is not worth a warning");
    let explicit = yaml("spec: {tolerations: [], sortBy: ClusterName, scoreRateLimit: 0s}");
    assert_eq!(guard(&old, &explicit, Part::Spec), Ok(Guarded { object: explicit.clone(), kept: Vec::new() }));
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
            expected.map(predicates).ok_or(Refusal::Predicates),
            "{case}"
        );
    }
    let many = predicates(&"a+x ".repeat(MAX_ENTRIES + 1));
    assert_eq!(guarded(many, predicates("a")), Err(Refusal::TooLong("spec.predicates")));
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
        assert_eq!(outcome, expected.map(policy).map(stored).ok_or(Refusal::Prioritizers), "{case}");
    }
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
        let once = guard(&old, &new, Part::Spec).unwrap().object;
        prop_assert_eq!(&guard(&old, &once, Part::Spec).unwrap().object, &once);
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
            drop(guard(old, new, Part::Spec));
        }
        converted(down, converted(up, broken));
    }
}
