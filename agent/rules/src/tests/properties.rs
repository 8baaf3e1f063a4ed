//! Steering, compared with a second implementation of Kubernetes' rules that shares no code with the crate.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

const KEYS: &[&str] = &["a", "b", "kubernetes.io/os"];
const VALUES: &[&str] = &["1", "2"];

fn term() -> impl Strategy<Value = Value> {
    let operators: &[&str] = &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];
    let expression = (select(KEYS), select(operators), select(VALUES)).prop_map(|(key, operator, value)| {
        json!({"key": key, "operator": operator, "values": (!operator.contains("Exist")).then_some([value])})
    });
    let field = (select(&operators[..2]), select(VALUES))
        .prop_map(|(operator, name)| json!({"key": "metadata.name", "operator": operator, "values": [name]}));
    (vec(expression, 1..3), vec(field, 0..2)).prop_map(|(expressions, fields)| {
        json!({"matchExpressions": expressions, "matchFields": (!fields.is_empty()).then_some(fields)})
    })
}

/// The scheduling fields of a pod or a policy.
fn fields(term: impl Strategy<Value = Value>) -> impl Strategy<Value = (Value, Value, Value)> {
    let toleration = (select(KEYS), proptest::option::of(select(VALUES)), select(&["", "NoSchedule"][..]))
        .prop_map(|(key, value, effect)| json!({"key": key, "value": value, "effect": effect, "operator": value.is_none().then_some("Exists")}));
    let parts = (
        btree_map(select(KEYS), select(VALUES), 0..2),
        vec(toleration, 1..3),
        vec(term, 0..3),
        vec(self::term(), 0..2),
    );
    parts.prop_map(|(selector, tolerations, required, preferred)| {
        let preferred: Vec<_> = preferred.iter().map(|term| json!({"weight": 1, "preference": term})).collect();
        let affinity = json!({
            "requiredDuringSchedulingIgnoredDuringExecution": (!required.is_empty()).then(|| json!({"nodeSelectorTerms": required})),
            "preferredDuringSchedulingIgnoredDuringExecution": preferred,
        });
        (json!(selector), json!(tolerations), if required.is_empty() && preferred.is_empty() { Value::Null } else { affinity })
    })
}

/// A node for every combination of a name, the keys and the values.
fn all_nodes() -> impl Iterator<Item = Node> {
    (0..54).map(|number: usize| {
        let value = |index| VALUES.get(number / 3usize.pow(index) % 3);
        let labels = (0..).zip(KEYS).filter_map(|(index, key)| Some((key.to_string(), value(index)?.to_string())));
        Node { name: VALUES[number / 27].into(), labels: labels.collect(), ..Node::default() }
    })
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn meets(requirement: &Value, actual: Option<&String>) -> bool {
    let value = requirement["values"][0].as_str();
    let actual = actual.map(String::as_str);
    match requirement["operator"].as_str().unwrap() {
        "In" => actual == value,
        "NotIn" => actual != value,
        "Exists" => actual.is_some(),
        "DoesNotExist" => actual.is_none(),
        "Gt" => actual > value,
        _ => actual.is_some() && actual < value,
    }
}

fn accepts(selector: &Value, affinity: &Value, node: &Node) -> bool {
    let terms = list(&affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]);
    let met = |term: &Value| {
        let labels = list(&term["matchExpressions"]);
        let fields = list(&term["matchFields"]);
        labels.len() + fields.len() > 0
            && labels
                .iter()
                .all(|requirement| meets(requirement, node.labels.get(requirement["key"].as_str().unwrap())))
            && fields.iter().all(|requirement| meets(requirement, Some(&node.name)))
    };
    let mut keys = selector.as_object().into_iter().flatten();
    keys.all(|(key, value)| json!(node.labels.get(key)) == *value) && (terms.is_empty() || terms.iter().any(met))
}

fn tolerates(tolerations: &Value, [key, value, effect]: [&str; 3]) -> bool {
    list(tolerations).iter().any(|toleration| {
        toleration["key"] == key
            && (toleration["operator"] == "Exists" || toleration["value"] == value)
            && ["", effect].contains(&toleration["effect"].as_str().unwrap_or_default())
    })
}

/// The spec of a policy that may combine with others.
fn combining_policy() -> impl Strategy<Value = Value> {
    let choices = (
        select(&["Additive", "Additive", "Exclusive"][..]),
        select(&["Merge", "Merge", "Replace", "ReplaceAll"][..]),
        select(&["Skip", "Pend"][..]),
        0..3,
    );
    (fields(term()), btree_map(select(KEYS), select(VALUES), 0..3), choices).prop_map(|(fields, avoided, choices)| {
        json!({
            "mode": "Evict", "targets": [{"namespaces": {"names": ["app"]}}],
            "nodeSelector": fields.0, "tolerations": fields.1, "nodeAffinity": fields.2,
            "avoidNodes": (!avoided.is_empty()).then(|| json!({"matchLabels": avoided})),
            "combine": choices.0, "strategy": choices.1, "whenUnsatisfiable": choices.2, "priority": choices.3,
        })
    })
}

/// The same named policies in two orders.
fn two_orders() -> impl Strategy<Value = [Vec<(usize, Value)>; 2]> {
    vec(combining_policy(), 2..5).prop_flat_map(|specs| {
        let named = Vec::from_iter(specs.into_iter().enumerate());
        [Just(named.clone()).prop_shuffle(), Just(named).prop_shuffle()]
    })
}

fn world_of(policies: &[(usize, Value)], nodes: &[Node]) -> World {
    let mut world = World::new().policies(policies.iter().map(|(name, spec)| {
        let id = PolicyId { namespace: "hub".into(), name: name.to_string(), uid: name.to_string(), generation: 1 };
        Policy::new(id, &serde_json::from_value(spec.clone()).unwrap(), Mode::Evict).unwrap()
    }));
    world.cluster.nodes = nodes.iter().enumerate().map(|(index, node)| (index.to_string(), node.clone())).collect();
    world
}

fn some_nodes() -> impl Strategy<Value = Vec<Node>> {
    proptest::sample::subsequence(Vec::from_iter(all_nodes()), 4..54)
}

fn pod_with((selector, tolerations, affinity): &(Value, Value, Value), node: &str) -> core::Pod {
    let spec =
        json!({"spec": {"nodeSelector": selector, "tolerations": tolerations, "affinity": {"nodeAffinity": affinity}}});
    pod("new", node, &[&spec.to_string()])
}

fn policy_accepts(spec: &Value, node: &Node) -> bool {
    let avoided = &spec["avoidNodes"]["matchLabels"];
    accepts(&spec["nodeSelector"], &spec["nodeAffinity"], node)
        && (avoided.is_null() || !accepts(avoided, &Value::Null, node))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn no_text_panics_the_parsers_of_annotations(text in "([=,/ a]|(?s:.)){0,12}") {
        let selector = crate::parse_node_selector(&text);
        prop_assert!(selector.iter().all(|(key, value)| text.contains(key) && text.contains(value)));
        let named = crate::control_plane::named([&text].into_iter());
        prop_assert!(named.is_none_or(|(home, name)| [home, name].join("/") == text));
    }

    #[test]
    fn combining_does_not_depend_on_the_order_of_arrival(own in fields(term()), orders in two_orders(), nodes in some_nodes()) {
        let [first, second] = orders.map(|policies| world_of(&policies, &nodes).with_pod(&pod_with(&own, "0")));
        prop_assert_eq!(first.admit(&pod_with(&own, "")), second.admit(&pod_with(&own, "")));
        prop_assert_eq!(first.evaluate().reports, second.evaluate().reports);
    }

    #[test]
    fn steering_by_several_policies_twice_changes_nothing_more(
        own in fields(term()),
        [policies, _] in two_orders(),
        nodes in some_nodes(),
    ) {
        let world = world_of(&policies, &nodes);
        if let Some(steered) = world.admit(&pod_with(&own, "")) {
            prop_assert_eq!(world.admit(&steered), None);
        }
    }

    #[test]
    fn policies_that_some_node_meets_together_admit_exactly_those_nodes([mut policies, _] in two_orders()) {
        policies.iter_mut().for_each(|(_, spec)| spec["combine"] = json!("Additive"));
        let all_accept = |node: &Node| policies.iter().all(|(_, spec)| policy_accepts(spec, node));
        let world = world_of(&policies, &Vec::from_iter(all_nodes())).with_pod(&pod("old", "0", &[]));
        let findings = Vec::from_iter(world.evaluate().reports.into_iter().flat_map(|report| report.findings));
        let is_over_the_limit = findings.iter().any(|finding| finding.message.contains("terms of node affinity"));
        if all_nodes().any(|node| all_accept(&node)) && !is_over_the_limit {
            prop_assert!(findings.iter().all(|finding| finding.type_ != "Conflict"), "{:?}", findings);
            let spec = json!(world.admit(&pod("new", "", &[])).unwrap().spec);
            for node in all_nodes() {
                prop_assert_eq!(accepts(&spec["nodeSelector"], &spec["affinity"]["nodeAffinity"], &node), all_accept(&node));
            }
        }
    }

    #[test]
    fn steering_is_idempotent_and_admits_exactly_the_nodes_that_both_sides_accept(
        own in fields(prop_oneof![9 => term(), 1 => Just(json!({}))]),
        rule in fields(term()),
        replace: bool,
    ) {
        let new = pod_with(&own, "");
        let wanted = json!({"nodeSelector": rule.0, "tolerations": rule.1, "nodeAffinity": rule.2});
        let mut patch = json!({"whenUnsatisfiable": "Pend", "strategy": if replace { "Replace" } else { "Merge" }});
        json_patch::merge(&mut patch, &wanted);
        patch["nodeSelector"]["role"] = Value::Null;
        let mut world = World::new().policy(&patch.to_string());
        world.cluster.nodes = all_nodes().enumerate().map(|(index, node)| (index.to_string(), node)).collect();
        let mut kept = own.0.clone();
        let survives = |key: &String| rule.0.get(key).is_none() && (!replace || key == "kubernetes.io/os");
        kept.as_object_mut().unwrap().retain(|key, _| survives(key));
        let both_accept = |node: &Node| accepts(&kept, &own.2, node) && accepts(&rule.0, &rule.2, node);

        let terms = list(&own.2["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]);
        let names_its_node = !terms.is_empty() && terms.iter().all(|term| term["matchFields"][0]["operator"] == "In");
        if names_its_node && !all_nodes().any(|node| both_accept(&node)) {
            prop_assert_eq!(world.admit(&new), None);
            return Ok(());
        }
        let steered = world.admit(&new).unwrap();
        prop_assert_eq!(world.admit(&steered), None);

        // Without its annotations, the pod shows no sign of having been steered but its fields.
        let unmarked = core::Pod { metadata: new.metadata.clone(), ..steered.clone() };
        prop_assert_eq!(&world.admit(&unmarked).unwrap_or(unmarked).spec, &steered.spec);

        let spec = json!(steered.spec);
        let constraints = Constraints::of(steered.spec.as_ref().unwrap());
        for node in all_nodes() {
            let both = both_accept(&node);
            prop_assert_eq!(accepts(&spec["nodeSelector"], &spec["affinity"]["nodeAffinity"], &node), both, "{:?}", node);
            prop_assert_eq!(constraints.selects(&node), both, "{:?}", node);
        }
        for (key, value) in KEYS.iter().flat_map(|key| VALUES.iter().map(move |value| (*key, *value))) {
            for taint in [[key, value, "NoSchedule"], [key, value, "NoExecute"]] {
                let either = tolerates(&own.1, taint) || tolerates(&rule.1, taint);
                prop_assert_eq!(tolerates(&spec["tolerations"], taint), either, "{:?}", taint);
            }
        }

        let [own, steered] = [&new, &steered].map(|pod| Constraints::of(pod.spec.as_ref().unwrap()));
        let rule = Constraints::of(&yaml(&json!({
            "containers": [], "nodeSelector": rule.0, "tolerations": rule.1, "affinity": {"nodeAffinity": rule.2},
        }).to_string()));
        prop_assert!(steered.include(&rule));
        prop_assert!(steered.tolerations.starts_with(&own.tolerations) && steered.preferred.starts_with(&own.preferred));
    }
}
