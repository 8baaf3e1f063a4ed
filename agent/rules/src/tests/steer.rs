use berth_crds::selector::Selector;

use super::*;

#[test]
fn a_new_pod_gets_the_selector_that_the_strategy_and_its_namespace_allow() {
    let world = World::new;
    let forcing =
        |selector| world().namespace("app", &format!("annotations: {{openshift.io/node-selector: '{selector}'}}"));
    let with_default = |mut world: World| {
        world.cluster.default_node_selector = Some(parse_node_selector("role=worker"));
        world
    };
    let whitelist = |list| {
        world()
            .namespace("app", &format!("annotations: {{scheduler.alpha.kubernetes.io/tolerationsWhitelist: '{list}'}}"))
    };
    let replace = "strategy: Replace";
    let pinned = "{master: '', kubernetes.io/os: linux}";
    let cases = [
        ("no selector", world(), "{}", Some("{role: infra}")),
        ("merge keeps keys", world(), "{zone: a, role: worker}", Some("{zone: a, role: infra}")),
        ("merged, no node matches", world(), pinned, None),
        ("replace keeps the platform", world().policy(replace), pinned, Some("{kubernetes.io/os: linux, role: infra}")),
        (
            "pend steers anyway",
            world().policy("whenUnsatisfiable: Pend"),
            "{master: ''}",
            Some("{master: '', role: infra}"),
        ),
        ("the taint is not tolerated", world().policy("tolerations: null"), "{}", None),
        ("audit", world().policy("mode: Audit"), "{}", None),
        ("capped at audit", world().policies([capped_policy("p", "{}", Mode::Audit)]), "{}", None),
        (
            "replace keeps forced keys",
            forcing("zone=a").policy(replace),
            "{zone: a, x: z}",
            Some("{zone: a, role: infra}"),
        ),
        ("the namespace contradicts", forcing("zone=a, role=worker"), "{zone: a, role: worker}", None),
        ("the cluster's default contradicts", with_default(world()), "{role: worker}", None),
        ("the namespace turns the default off", with_default(forcing("")), "{}", Some("{role: infra}")),
        ("whitelisted", whitelist(r#"[{"operator": "Exists"}]"#), "{}", Some("{role: infra}")),
        (
            "whitelisted for one effect",
            whitelist(r#"[{"key": "infra", "operator": "Exists", "effect": "NoExecute"}]"#),
            "{}",
            None,
        ),
        ("whitelisted for one value", whitelist(r#"[{"key": "infra"}]"#), "{}", None),
    ];
    for (case, world, own, expected) in cases {
        let steered = world.admit(&pod("new", "", &[&format!("spec: {{nodeSelector: {own}}}")]));
        assert_eq!(steered.and_then(|pod| pod.spec?.node_selector), expected.map(yaml), "{case}");
    }
}

#[test]
fn a_pod_with_a_runtime_class_keeps_its_keys_or_is_left_alone() {
    let cases = [
        ("Replace", "{zone: a}", Some("{zone: a, role: infra}")),
        ("Replace", "{role: infra}", Some("{role: infra}")),
        ("Replace", "{role: worker}", None),
        ("Merge", "{role: worker}", None),
    ];
    for (strategy, own, expected) in cases {
        let world = World::new().policy(&format!("{{strategy: {strategy}, whenUnsatisfiable: Pend}}"));
        let spec = format!("spec: {{runtimeClassName: kata, nodeSelector: {own}}}");
        let steered = world.admit(&pod("new", "", &[&spec]));
        assert_eq!(steered.and_then(|pod| pod.spec?.node_selector), expected.map(yaml), "{strategy} {own}");
        let evaluation = world.pair(&[&spec]).evaluate();
        assert_eq!(evaluation.reports[0].findings[0].reason == "RuntimeClass", expected.is_none(), "{strategy} {own}");
    }
}

#[test]
fn some_pods_are_never_touched() {
    let mut world = World::new()
        .policy("targets: [{namespaces: {selector: {}}}]")
        .namespace("boot", "labels: {openshift.io/run-level: '0'}")
        .namespace("unset", "labels: {openshift.io/run-level: ''}");
    world = ["kube-system", "vault", "bank-1", "default"].iter().fold(world, |world, name| world.namespace(name, "{}"));
    world.cluster.protected = vec!["vault".into(), "bank-*".into()];
    let cases = [
        (&*owned_by("apps/v1", "DaemonSet"), false),
        (&*owned_by("v1", "Node"), false),
        ("spec: {nodeName: worker}", false),
        (&*owned_by("kubevirt.io/v1", "VirtualMachineInstance"), false),
        ("metadata: {labels: {kubevirt.io: virt-launcher}}", true),
        ("metadata: {labels: {cdi.kubevirt.io: importer}}", true),
        ("metadata: {namespace: kube-system}", false),
        ("metadata: {namespace: boot}", false),
        ("metadata: {namespace: vault}", false),
        ("metadata: {namespace: bank-1}", false),
        ("metadata: {namespace: unset}", true),
        ("metadata: {namespace: default}", true),
        ("metadata: {ownerReferences: null}", true),
    ];
    for (patch, steered) in cases {
        assert_eq!(world.admit(&pod("new", "", &[patch])).is_some(), steered, "{patch}");
    }
    world.cluster.default_node_selector = Some(Labels::new());
    assert_eq!(world.admit(&pod("new", "", &["metadata: {namespace: default}"])), None, "a run level on OpenShift");
}

#[test]
fn the_highest_priority_governs_then_the_name_and_never_an_audit() {
    let elsewhere = "{priority: 9, targets: [{namespaces: {names: [app]}, podSelector: {matchLabels: {app: db}}}]}";
    let cases =
        [("{}", "hub/a"), ("priority: 1", "hub/b"), ("{priority: 1, mode: Audit}", "hub/a"), (elsewhere, "hub/a")];
    for (rival, expected) in cases {
        let steered = World::new().policies([policy("b", rival), policy("a", "{}")]).admit(&pod("new", "", &[]));
        assert_eq!(steered.unwrap().metadata.annotations.unwrap()[PLACED_BY], expected, "{rival}");
    }
}

#[test]
fn the_webhook_sees_each_targeted_namespace_once_and_no_other() {
    let by_label = |key| format!("targets: [{{namespaces: {{selector: {{matchLabels: {{{key}: x}}}}}}}}]");
    let named = "targets: [{namespaces: {names: [app, named, kube-system, vault]}}]";
    let audit = "{mode: Audit, targets: [{namespaces: {names: [audited]}}]}";
    let mut world = World::new()
        .policies([policy("a", &by_label("a")), policy("b", &by_label("b")), policy("c", named), policy("d", audit)])
        .namespace("both", "labels: {a: x, b: x}")
        .namespace("named", "labels: {a: x}")
        .namespace("vault", "labels: {a: x}")
        .namespace("boot", "labels: {a: x, openshift.io/run-level: '1'}")
        .namespace("kube-system", "labels: {b: x}")
        .namespace("audited", "{}");
    world.cluster.protected = vec!["vau*".into()];
    let scopes = webhook_scopes(&world.cluster, &world.policies);

    let world = world.namespace("later", "labels: {b: x}");
    let matches = |namespace: &Namespace| {
        scopes.iter().filter(|scope| Selector::compile(&scope.namespaces).unwrap().matches(&namespace.labels)).count()
    };
    let calls: Vec<_> =
        world.cluster.namespaces.values().flat_map(|namespace| vec![&*namespace.name; matches(namespace)]).collect();
    assert_eq!(calls, ["app", "both", "later", "named"]);
    assert_eq!(webhook_scopes(&world.cluster, &world.clone().policy(audit).policies), []);
}

#[test]
fn a_policy_held_twice_counts_once_at_its_newer_generation() {
    let version = |namespace: &str, generation| {
        let mut policy = policy("p", "{}");
        (policy.id.namespace, policy.id.generation) = (namespace.into(), generation);
        policy
    };
    let policies: Policies = [version("a", 1), version("b", 1), version("a", 2)].into_iter().collect();
    assert_eq!(*policies, [version("a", 2), version("b", 1)]);
}

#[test]
fn replace_all_drops_the_pod_s_own_affinity_but_for_its_platform() {
    let affinity = |expressions: &str| {
        format!(
            "{{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{{matchExpressions: [{expressions}]}}]}}}}"
        )
    };
    let (worker, linux) =
        ("{key: role, operator: In, values: [worker]}", "{key: kubernetes.io/os, operator: In, values: [linux]}");
    let preferring = format!(
        "{{preferredDuringSchedulingIgnoredDuringExecution: [{{weight: 1, preference: {{matchExpressions: [{worker}]}}}}]}}"
    );
    let cases = [
        (affinity(worker), "{}".into()),
        (affinity(&format!("{worker}, {linux}")), affinity(linux)),
        (preferring, "{}".into()),
    ];
    for (own, kept) in cases {
        let spec = format!("spec: {{nodeSelector: {{pool: old}}, affinity: {{nodeAffinity: {own}}}}}");
        let world = World::new().policy("strategy: ReplaceAll");
        let steered = world.admit(&pod("new", "", &[&spec])).unwrap();
        assert_eq!(world.admit(&steered), None, "{own}, a second time");
        let steered = json!(steered.spec);
        assert_eq!(
            (&steered["nodeSelector"], &steered["affinity"]["nodeAffinity"]),
            (&yaml("role: infra"), &yaml(&kept)),
            "{own}"
        );
        assert_eq!(world.pair(&[&spec]).next().as_deref(), Some("web-1"), "{own}");
    }
    let pinned = format!("spec: {{affinity: {{nodeAffinity: {}}}}}", affinity(worker));
    let remedy = World::new().policy("strategy: Replace").pair(&[&pinned]).finding("web-1").remedy;
    assert!(remedy.contains("strategy ReplaceAll") && !remedy.contains("strategy Replace "), "{remedy}");
}
