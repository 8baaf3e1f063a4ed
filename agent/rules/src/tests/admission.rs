//! Steering together with other admission plugins, and steering of pods that are tied to their node.

use berth_crds::selector::Selector;

use super::*;

const REPLACE: &str = "strategy: Replace";
const CLAIM: &str = "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}";

fn new_pod(patches: &[&str]) -> core::Pod {
    pod("new", "", patches)
}

#[test]
fn a_pod_that_names_its_node_is_steered_only_if_it_can_stay_there() {
    let hosts = |policy: &str| {
        let named = |name| format!("metadata: {{labels: {{kubernetes.io/hostname: {name}}}}}");
        World::new()
            .policy(policy)
            .node("worker", &["spec: null", &named("worker")])
            .node("infra-a", &[&named("infra-a")])
    };
    let selector = |host| format!("spec: {{nodeSelector: {{kubernetes.io/hostname: {host}}}}}");
    let affinity = |list, key| {
        format!(
            "spec: {{affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution:
            {{nodeSelectorTerms: [{{{list}: [{{key: {key}, operator: In, values: [worker]}}]}}]}}}}}}}}"
        )
    };
    let pend = "{strategy: Replace, whenUnsatisfiable: Pend}";
    let cases = [
        (REPLACE, selector("worker"), false),
        (pend, selector("worker"), false),
        (pend, affinity("matchExpressions", "kubernetes.io/hostname"), false),
        (pend, affinity("matchFields", "metadata.name"), false),
        ("nodeSelector: {kubernetes.io/hostname: infra-a}", selector("worker"), false),
        (REPLACE, selector("infra-a"), true),
    ];
    for (policy, own, steered) in cases {
        let host = hosts(policy).admit(&new_pod(&[&own])).map(|pod| json!(pod)["spec"]["nodeSelector"].take());
        assert_eq!(host, steered.then(|| yaml("{role: infra, kubernetes.io/hostname: infra-a}")), "{policy} {own}");
        assert_eq!(hosts(policy).pair(&[&own]).finding("web-1").reason == "TiedToNode", !steered, "{policy} {own}");
    }
}

#[test]
fn a_pod_is_not_steered_away_from_the_node_where_its_claim_is_in_use() {
    let held = |node, mode, patch| {
        let claim = format!("spec: {{volumeName: disk, accessModes: [{mode}]}}");
        let world = World::new().policy("whenUnsatisfiable: Pend").volume("{}");
        world.object("PersistentVolumeClaim", "app/data", &claim).pod("holder", node, &[CLAIM, patch])
    };
    let cases = [
        ("in use on a worker", held("worker", "ReadWriteOnce", "{}"), false),
        ("in use on an infra node", held("infra-a", "ReadWriteOnce", "{}"), true),
        ("its user is leaving", held("worker", "ReadWriteOnce", TERMINATING), true),
        (
            "it is on NFS",
            held("worker", "ReadWriteOnce", "{}").object(
                "PersistentVolume",
                "disk",
                "spec: {nfs: {server: a, path: /}}",
            ),
            true,
        ),
        ("it attaches to many", held("worker", "ReadWriteMany", "{}"), true),
    ];
    for (case, world, steered) in &cases {
        assert_eq!(world.admit(&new_pod(&[CLAIM])).is_some(), *steered, "{case}");
    }
    let cluster = &cases[0].1.cluster;
    let namespace = &cluster.namespaces["app"];
    let listed = [Pod::clone(&cluster.pods["app"]["holder"])];
    assert_eq!(claim_holders(cluster, namespace, &new_pod(&[CLAIM]), Some(&listed)), listed);
    assert_eq!(claim_holders(cluster, namespace, &new_pod(&[CLAIM]), Some(&[])), [], "a list overrules the cache");
}

#[test]
fn the_policys_toleration_is_the_first_that_matches_its_taint() {
    let lasting =
        |seconds: &str| format!("{{key: infra, operator: Exists, effect: NoExecute, tolerationSeconds: {seconds}}}");
    let cases = [
        // The pod's own toleration, the policy's, and the seconds of each toleration in the end.
        (lasting("3"), "{key: infra, operator: Exists}".into(), "[null, 3]"),
        (lasting("300"), lasting("3600"), "[3600, 300]"),
        (lasting("300"), lasting("60"), "[60, 300]"),
        (lasting("300"), lasting("300"), "[300]"),
        (
            "{operator: Exists, effect: NoExecute, tolerationSeconds: 3}".into(),
            "{key: infra, value: a}".into(),
            "[null, 3]",
        ),
        (lasting("3"), "{key: other, operator: Exists}".into(), "[3, null]"),
        (lasting("3"), "{key: infra, operator: Exists, effect: NoSchedule}".into(), "[3, null]"),
        (format!("{}, {{operator: Exists}}", lasting("3")), "{key: infra, operator: Exists}".into(), "[null, 3, null]"),
    ];
    for (own, wanted, expected) in cases {
        let world = World::new().policy(&format!("{{whenUnsatisfiable: Pend, tolerations: [{wanted}]}}"));
        let own = format!("spec: {{nodeSelector: {{role: infra}}, tolerations: [{own}]}}");
        let steered = world.admit(&new_pod(&[&own])).unwrap();
        let tolerations = steered.spec.iter().flat_map(|spec| &spec.tolerations).flatten();
        let seconds: Vec<_> = tolerations.map(|toleration| toleration.toleration_seconds).collect();
        assert_eq!(json!(seconds), yaml::<Value>(expected), "{own} under {wanted}");
        assert_eq!(world.admit(&steered), None, "{own} under {wanted}, a second time");
        let unpinned = world.pod("p", "infra-a", &[&own]).evaluate().reports[0].counts.contains_key("Unpinned");
        assert_eq!(unpinned, expected != "[300]", "{own} under {wanted}");
    }
}

#[test]
fn a_second_call_holds_against_later_admission_or_takes_the_first_back() {
    let apps = "spec: {nodeSelector: {pool: apps}}";
    let openshift = |mut world: World| {
        world.cluster.default_node_selector = Some(Labels::new());
        world
    };
    let replacing = || World::new().policy(REPLACE);
    let cases = [
        // The pod's own fields, what later admission does, the selector in the end, and the recorded one.
        (replacing(), "{}", apps, "{role: infra}", Some("{pool: apps}")),
        (replacing(), apps, apps, "{role: infra}", Some("{pool: apps}")),
        (World::new(), "{}", "spec: {nodeSelector: {zone: b}}", "{role: infra, zone: b}", Some("{zone: b}")),
        (World::new(), "{}", "spec: {nodeSelector: {role: worker}}", "{role: infra}", Some("{role: worker}")),
        (World::new(), "{}", apps, "{pool: apps}", None),
        (openshift(replacing()), apps, apps, "{pool: apps}", None),
    ];
    for (world, own, later, selector, recorded) in cases {
        let changed: core::Pod = patched(json!(world.admit(&new_pod(&[own])).unwrap()), &[later]);
        let last = json!(world.admit(&changed).unwrap());
        assert_eq!(last["spec"]["nodeSelector"], yaml::<Value>(selector), "{own} then {later}");
        let annotations = &last["metadata"]["annotations"];
        let unsteered = annotations[UNSTEERED].as_str().map(|json| yaml::<Value>(json)["nodeSelector"].take());
        assert_eq!(unsteered, recorded.map(yaml), "{own} then {later}");
        let is_steered = [annotations[PLACED_BY].is_string(), last["spec"]["tolerations"].is_array()];
        assert_eq!(is_steered, [recorded.is_some(); 2], "{own} then {later}");
    }
}

#[test]
fn taking_a_patch_back_leaves_only_the_affinity_that_others_added() {
    let requiring = |expressions: &str| {
        format!(
            "nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{{matchExpressions: [{expressions}]}}]}}}}"
        )
    };
    let infra = "{key: role, operator: In, values: [infra]}";
    let apps = "{key: pool, operator: In, values: [apps]}";
    let world = World::new().policy(&format!("{{nodeSelector: null, {}}}", requiring(infra)));
    let later = format!("spec: {{affinity: {{{}}}}}", requiring(&format!("{infra}, {apps}")));
    let changed: core::Pod = patched(json!(world.admit(&new_pod(&[])).unwrap()), &[&later]);
    assert_eq!(json!(world.admit(&changed))["spec"]["affinity"], yaml::<Value>(&format!("{{{}}}", requiring(apps))));
}

#[test]
fn an_annotation_that_the_author_wrote_is_corrected() {
    let forged = annotated("berth.dev/placed-by: hub/p, berth.dev/unsteered: '{}'");
    for carries in ["{}", STEERED] {
        let steered = World::new().admit(&new_pod(&[carries, "spec: {nodeSelector: {zone: b}}", &forged])).unwrap();
        assert_eq!(steered.metadata.annotations.unwrap()[UNSTEERED], r#"{"nodeSelector":{"zone":"b"}}"#);
    }
    let skipped = World::new().admit(&new_pod(&["spec: {nodeSelector: {zone: c}}", &forged])).unwrap();
    assert_eq!(skipped.metadata.annotations, Some(Labels::new()));
}

#[test]
fn only_targeted_pods_fail_closed_and_only_where_the_agent_allows_it() {
    let targets = "targets: [{namespaces: {selector: {}}, podSelector: {matchLabels: {tier: web}}}]";
    let mut world = World::new().policy(&format!("{{failurePolicy: Fail, {targets}}}"));
    world = ["kube-system", "berth-agent"].iter().fold(world, |world, name| world.namespace(name, "{}"));
    world.cluster.protected = vec!["berth-agent".into(), "bank-*".into()];
    let closed = |world: &World| {
        let scopes = webhook_scopes(&world.cluster, &world.policies).into_iter();
        scopes
            .filter(|scope| scope.fails_closed)
            .map(|scope| (scope.namespaces, scope.pods, scope.conditions))
            .collect::<Vec<_>>()
    };
    assert_eq!((closed(&world), &*world.finding("pods").type_), (vec![], "FailsOpen"));

    world.cluster.allows_fail_closed = true;
    assert!(!world.evaluate().reports[0].counts.contains_key("FailsOpen"));
    let [(namespaces, Some(pods), conditions)] = &closed(&world)[..] else { panic!("not one scope") };
    let [("dispensable", condition)] = &conditions[..] else { panic!("{conditions:?}") };
    let matches = |selector, labels: &Labels| Selector::compile(selector).unwrap().matches(labels);
    let covered = world.cluster.namespaces.values().filter(|namespace| matches(namespaces, &namespace.labels));
    assert_eq!(Vec::from_iter(covered.map(|namespace| &namespace.name)), ["app"]);
    for (labels, expected) in [("{tier: web}", true), ("{tier: db}", false), ("{tier: web, k8s-app: kube-dns}", false)]
    {
        assert_eq!(matches(pods, &yaml(labels)), expected, "{labels}");
    }
    assert!(condition.contains("\"bank-\"") && condition.contains("\"openshift-dns\""), "{condition}");
    assert_eq!(closed(&world.policy(&format!("{{mode: Audit, failurePolicy: Fail, {targets}}}"))), []);
}

#[test]
fn a_pod_s_author_is_warned_of_each_selector_key_that_it_loses() {
    let cases = [
        ("strategy: Replace", "{disk: ssd, kubernetes.io/os: linux}", Some("hub/p drops disk=ssd;")),
        ("strategy: Merge", "{role: worker}", Some("hub/p drops role=worker;")),
        ("strategy: Merge", "{zone: a}", None),
        ("strategy: Replace", "{role: infra}", None),
    ];
    for (strategy, selector, expected) in cases {
        let World { cluster, policies, .. } = &World::new().policy(strategy);
        let (namespace, owners) = (&cluster.namespaces["app"], &cluster.owners);
        let new = pod("new", "", &[&format!("spec: {{nodeSelector: {selector}}}")]);
        let patch = Admission { cluster, owners, policies, namespace, claim_holders: &[], now: at(0) }.patch(&new);
        let warning = dropped_keys_warning(&new, &patch.unwrap());
        assert_eq!(warning.is_some(), expected.is_some(), "{strategy}, {selector}: {warning:?}");
        assert!(warning.iter().zip(expected).all(|(warning, words)| warning.contains(words)), "{warning:?}");
    }
}
