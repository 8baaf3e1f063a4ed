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
    vec(expression, 1..3).prop_map(|expressions| json!({"matchExpressions": expressions}))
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

/// A node for every combination of the keys and values.
fn all_nodes() -> impl Iterator<Item = Node> {
    (0..27).map(|number: usize| {
        let value = |index| VALUES.get(number / 3usize.pow(index) % 3);
        let labels = (0..).zip(KEYS).filter_map(|(index, key)| Some((key.to_string(), value(index)?.to_string())));
        Node { labels: labels.collect(), ..Node::default() }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn steering_is_idempotent_and_admits_exactly_the_nodes_that_both_sides_accept(
        own in fields(prop_oneof![9 => term(), 1 => Just(json!({}))]),
        rule in fields(term()),
        replace: bool,
    ) {
        let spec = json!({"spec": {"nodeSelector": own.0, "tolerations": own.1, "affinity": {"nodeAffinity": own.2}}});
        let new = pod("new", "", &[&spec.to_string()]);
        let wanted = json!({"nodeSelector": rule.0, "tolerations": rule.1, "nodeAffinity": rule.2});
        let mut patch = json!({"whenUnsatisfiable": "Pend", "strategy": if replace { "Replace" } else { "Merge" }});
        json_patch::merge(&mut patch, &wanted);
        patch["nodeSelector"]["role"] = Value::Null;
        let world = World::new().policy(&patch.to_string());

        let steered = world.admit(&new).unwrap();
        prop_assert_eq!(world.admit(&steered), None);

        let [mut own, steered] = [&new, &steered].map(|pod| Constraints::of(pod.spec.as_ref().unwrap()));
        let rule = Constraints::of(&yaml(&json!({
            "containers": [], "nodeSelector": rule.0, "tolerations": rule.1, "affinity": {"nodeAffinity": rule.2},
        }).to_string()));
        prop_assert!(steered.include(&rule));
        prop_assert!(steered.tolerations.starts_with(&own.tolerations) && steered.preferred.starts_with(&own.preferred));
        own.node_selector.retain(|key, _| !rule.node_selector.contains_key(key) && (!replace || key == "kubernetes.io/os"));
        for node in all_nodes() {
            prop_assert_eq!(steered.selects(&node), own.selects(&node) && rule.selects(&node), "{:?}", node.labels);
        }
    }
}
