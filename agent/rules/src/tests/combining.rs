//! Several policies that steer one pod.

use super::*;

/// An Additive policy that wants nothing but these fields.
fn additive(name: &str, fields: &str) -> Policy {
    let mut spec = yaml::<Value>("{mode: Evict, combine: Additive, targets: [{namespaces: {names: [app]}}]}");
    json_patch::merge(&mut spec, &yaml(fields));
    let id = PolicyId { namespace: "hub".into(), name: name.into(), uid: name.into(), generation: 1 };
    Policy::new(id, &serde_json::from_value(spec).unwrap(), Mode::Evict).unwrap()
}

fn beside_infra(others: impl IntoIterator<Item = Policy>) -> World {
    let mut policies = Vec::from_iter(others);
    if !policies.iter().any(|policy| policy.id.name == "p") {
        policies.push(policy("p", "{}"));
    }
    World::new().policies(policies)
}

/// The policies that steer a new pod, and the nodes that it may then run on.
fn steering(world: &World) -> String {
    let Some(steered) = world.admit(&pod("new", "", &[])) else { return "unsteered".into() };
    assert_eq!(world.admit(&steered), None, "a second call");
    let constraints = Constraints::of(steered.spec.as_ref().unwrap());
    let nodes = world.cluster.nodes.values().filter(|node| constraints.selects(node)).map(|node| &*node.name);
    format!(
        "{}: {}",
        steered.metadata.annotations.unwrap()[PLACED_BY].replace("hub/", ""),
        Vec::from_iter(nodes).join(" ")
    )
}

/// Each policy's name, with the reasons of its findings about `web-1`.
fn reasons(world: &World) -> String {
    let of_report = |report: PolicyReport| {
        let reasons = report.findings.iter().filter(|finding| finding.name == "web-1").map(|finding| &*finding.reason);
        format!("{}: {}", report.name, Vec::from_iter(reasons).join(" "))
    };
    Vec::from_iter(world.evaluate().reports.into_iter().map(of_report)).join(", ")
}

#[test]
fn additive_policies_apply_on_top_of_the_first_exclusive_one() {
    let zone = |name, zone, more| additive(name, &format!("{{nodeSelector: {{zone: {zone}}}, {more}}}"));
    let avoiding = |labels| additive("a", &format!("avoidNodes: {{matchLabels: {labels}}}"));
    let cases = [
        (vec![zone("a", "b", "")], "a,p: infra-b"),
        (vec![zone("a", "b", "mode: Audit")], "p: infra-a infra-b"),
        (vec![zone("a", "b", ""), policy("q", "nodeSelector: {role: worker}")], "a,p: infra-b"),
        (vec![zone("a", "a", ""), zone("b", "b", "")], "a,b,p: infra-a"),
        (vec![zone("a", "a", ""), zone("b", "b", "priority: 1")], "b,a,p: infra-b"),
        (vec![additive("a", "{priority: 1, nodeSelector: {role: worker}}")], "a,p: worker"),
        (vec![additive("a", "{priority: -1, nodeSelector: {role: worker, zone: b}}")], "p,a: infra-b"),
        (vec![avoiding("{zone: a}")], "a,p: infra-b"),
        (vec![avoiding("{zone: a, role: worker}")], "a,p: infra-a infra-b"),
        (vec![avoiding("{role: infra}")], "a,p: worker"),
        // One that no node meets gives way, whatever its priority, unless it may leave the pod Pending.
        (vec![zone("a", "c", "priority: 1")], "p: infra-a infra-b"),
        (
            vec![zone("a", "c", "priority: -1"), additive("b", "{priority: -2, nodeSelector: {host: infra-b}}")],
            "p,b: infra-b",
        ),
        (vec![zone("a", "c", "whenUnsatisfiable: Pend")], "a,p: "),
        // What one has lost to a policy that gives way is its own again.
        (
            vec![additive("a", "{priority: 1, nodeSelector: {role: typo}}"), policy("p", "whenUnsatisfiable: Pend")],
            "p: infra-a infra-b",
        ),
        (vec![zone("a", "a", "avoidNodes: {matchLabels: {zone: a}}")], "p: infra-a infra-b"),
    ];
    for (number, (others, expected)) in cases.into_iter().enumerate() {
        assert_eq!(steering(&beside_infra(others)), expected, "case {number}");
    }
}

#[test]
fn both_sides_of_a_contradiction_report_it_and_the_loser_moves_nothing() {
    let world = beside_infra([additive("q", "nodeSelector: {role: worker}")]).pod("web-1", "infra-a", &[STEERED]);
    assert_eq!((&*reasons(&world), world.next()), ("p: PoliciesContradict, q: PoliciesContradict", None));
    let Finding { type_, message, .. } = world.finding("web-1");
    assert_eq!(type_, "Conflict");
    assert_eq!(message, "the nodeSelector role=worker of hub/q contradicts hub/p, which has precedence and stands");
}

#[test]
fn a_pod_that_breaks_several_is_moved_once_and_only_if_each_that_evicts_permits_it() {
    let scratch = "spec: {volumes: [{name: v, emptyDir: {}}]}";
    let both = |fields: &str| {
        let other = additive("q", &format!("{{nodeSelector: {{zone: b}}, {fields}}}"));
        World::new().policies([policy("p", "eviction: {allow: [LocalData]}"), other]).pair(&[scratch])
    };
    let permits = "eviction: {allow: [LocalData]}";
    let cases = [
        (both(permits), Some(vec!["hub/q".to_owned()])),
        (both(""), None),
        (both("mode: Enforce"), Some(vec![])),
        // The pod is in zone b already, so it does not break that policy.
        (both("").node("worker", &["spec: null", "metadata: {labels: {zone: b}}"]), Some(vec![])),
    ];
    for (number, (world, expected)) in cases.into_iter().enumerate() {
        let record = world.evaluate().next.map(|candidate| candidate.record);
        assert!(record.iter().all(|record| record.room_on == "infra-b"), "case {number}");
        assert_eq!(record.map(|record| record.other_policies), expected, "case {number}");
    }
    assert!(both("").finding("web-1").message.starts_with("the pod also breaks hub/q"));

    let mut moving = both(permits);
    moving.moves.push(moving.evaluate().next.unwrap().record);
    let Evaluation { next, reports, .. } = moving.evaluate();
    assert_eq!((next.is_none(), reports[0].moving, reports[1].moving), (true, 1, 1));

    let simulated = simulate(&moving.cluster, &moving.policies, PredictedApiAnswers::default(), at(0));
    let simulated = Vec::from_iter(simulated.iter().map(|moved| (moved.outcome, moved.other_policies.join(""))));
    assert_eq!(simulated, vec![(berth_crds::berth::MoveOutcome::Move, "hub/q".to_owned()); 2]);
}

#[test]
fn no_pod_is_evicted_for_one_policy_if_its_replacement_could_not_meet_all() {
    let world = beside_infra([additive("q", "{mode: Enforce, nodeSelector: {zone: c}}")]).pair(&[]);
    assert_eq!((&*reasons(&world), world.next()), ("p: Unsatisfiable, q: Unsatisfiable", None));
    assert!(world.finding("web-1").message.contains("under hub/p and hub/q together"));
}

#[test]
fn a_selector_s_value_comes_from_the_cluster_and_a_missing_one_moves_nothing() {
    let from_cluster = |labels: &str| {
        let policy = additive("q", "nodeSelectorFrom: [{key: zone, clusterLabel: home}]");
        beside_infra([policy.in_cluster(Some(&yaml(labels)))]).pair(&[])
    };
    assert_eq!(steering(&from_cluster("home: a")), "p,q: infra-a");
    assert_eq!(steering(&from_cluster("home: b")), "p,q: infra-b");

    let unknown = from_cluster("other: b");
    assert_eq!(steering(&unknown), "p: infra-a infra-b");
    assert_eq!((&*reasons(&unknown), unknown.next()), ("p: MissingClusterLabel, q: ", None));
    let report = unknown.evaluate().reports.remove(1);
    assert!(!report.compliant && report.error.contains("the label home"), "{report:?}");
}

#[test]
fn a_policy_that_lacks_a_cluster_label_steers_by_the_rest_and_drops_nothing() {
    let world = World::new().policy("{strategy: Replace, nodeSelectorFrom: [{key: host, clusterLabel: home}]}");
    let steered = world.admit(&pod("new", "", &["spec: {nodeSelector: {zone: b}}"])).unwrap();
    assert_eq!(steered.spec.unwrap().node_selector, yaml("{role: infra, zone: b}"));
    assert_eq!(world.pair(&[]).next(), None);
}

#[test]
fn a_move_for_an_earlier_value_of_a_cluster_label_ends_like_one_of_an_earlier_generation() {
    let in_zone =
        |zone| policy("p", "nodeSelectorFrom: [{key: zone, clusterLabel: home}]").in_cluster(Some(&yaml(zone)));
    let record = World::new().policies([in_zone("home: a")]).pair(&[]).evaluate().next.unwrap().record;
    let world = World::new().policies([in_zone("home: b")]).pod("web-2", "worker", &[]).pod("web-3", "infra-a", &[]);
    let workload = Workload::read("app", &record.owner, Some(&replica_set("{}")));
    assert_eq!(advance(&record, &world.cluster, &world.policies, Some(&workload), at(1001)), None);
}

#[test]
fn no_pod_is_evicted_whose_replacement_another_policy_would_send_back() {
    let unelected =
        "[{namespaces: {names: [app]}, podSelector: {matchExpressions: [{key: leader, operator: DoesNotExist}]}}]";
    let other = additive("a", &format!("{{priority: 1, targets: {unelected}, nodeSelector: {{role: worker}}}}"));
    let world = beside_infra([other]).pair(&["metadata: {labels: {leader: 'true'}}"]);
    let candidate = world.evaluate().next.unwrap();
    let workload = Workload::read("app", &candidate.record.owner, Some(&replica_set("{}")));
    assert!(matches!(candidate.confirm(&workload), Err(Denial::LabelledLater)));
}

#[test]
fn the_time_of_the_toleration_with_precedence_stands() {
    let tolerating =
        |name, toleration| additive(name, &format!("tolerations: [{{key: lost, operator: Exists, {toleration}}}]"));
    let hour = || tolerating("a", "effect: NoExecute, tolerationSeconds: 3600");
    let cases = [
        (tolerating("b", "effect: NoExecute, tolerationSeconds: 60"), "[[NoExecute, 3600]]"),
        (tolerating("b", ""), "[[NoExecute, 3600], [NoSchedule, null]]"),
    ];
    for (lower, expected) in cases {
        let world = World::new().policies([hour(), lower]);
        let mut steered = world.admit(&pod("web-1", "", &[])).unwrap();
        let spec = steered.spec.as_mut().unwrap();
        let times = spec
            .tolerations
            .iter()
            .flatten()
            .map(|toleration| json!([toleration.effect, toleration.toleration_seconds]));
        assert_eq!(Value::from_iter(times), yaml::<Value>(expected));
        spec.node_name = Some("worker".into());
        assert_eq!(reasons(&world.with_pod(&steered)), "a: PoliciesContradict, b: PoliciesContradict");
    }
}

#[test]
fn an_explanation_has_what_each_policy_adds_and_who_wins() {
    let others = [additive("q", "nodeSelector: {role: worker, zone: b}"), policy("r", "{}")];
    let world = beside_infra(others).pod("web-1", "infra-a", &[STEERED]);
    let explanation = world.with_input(|input| input.explain("app", "web-1", &PredictedApiAnswers::default())).unwrap();
    let mut roles = Vec::from_iter(explanation.policies.iter().map(|policy| policy.role));
    roles.sort();
    assert_eq!((roles, explanation.verdict), (vec![Role::Governs, Role::Adds, Role::Outranked], PodVerdict::Misplaced));
    let selectors = explanation.constraints.iter().filter(|origin| origin.field == "nodeSelector");
    let selectors = selectors
        .map(|origin| format!("{} {} {:?} {:?}", origin.value, origin.from, origin.state, origin.overruled_by));
    assert_eq!(
        Vec::from_iter(selectors),
        [
            "role=infra NodePlacement hub/p Present None",
            "role=worker NodePlacement hub/q Conflict Some(\"hub/p\")",
            "zone=b NodePlacement hub/q Missing None",
        ]
    );
}

#[test]
fn the_terms_of_combined_affinities_are_limited() {
    let avoiding = |number| {
        additive(&format!("q{number:02}"), &format!("avoidNodes: {{matchLabels: {{a{number}: x, b{number}: x}}}}"))
    };
    let world = World::new().policies((0..20).map(avoiding)).pod("web-1", "worker", &[]);
    let steered = world.admit(&pod("new", "", &[])).unwrap();
    assert_eq!(Constraints::of(steered.spec.as_ref().unwrap()).required.len(), 64);
    let findings = world.evaluate().reports.remove(19).findings;
    assert!(findings.iter().any(|finding| finding.message.contains("over 64 terms")), "{findings:?}");
}
