use super::*;

const BY_OWNER: &str = "{mode: Evict, whenUnsatisfiable: Pend, targets: [{hostedClusters: {}}, {subscriptions: {}}]}";
pub(super) const HOSTED: &str = "metadata: {namespace: hub-a-b}";
pub(super) const OPERATOR: &str =
    "metadata: {labels: {pod-template-hash: h}, annotations: {olm.operatorNamespace: app},
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: op-h, uid: op, controller: true}]}";

impl World {
    pub(super) fn by_owner(self, patch: &str) -> Self {
        let rule = patched(yaml(BY_OWNER), &[patch]);
        self.policies([Policy::new(PolicyId::default(), &rule, Mode::Evict).unwrap()])
    }
}

fn hosting() -> World {
    World::new().by_owner("{}").namespace("hub-a-b", "labels: {hypershift.openshift.io/hosted-control-plane: 'true'}")
}

pub(super) fn hosted(spec: &str) -> World {
    hosting().object("HostedCluster", "hub/a.b", &format!("spec: {spec}"))
}

pub(super) fn subscribed(config: &str) -> World {
    (World::new().by_owner("{}"))
        .object("Subscription", "app/s", &format!("{{spec: {{config: {config}}}, status: {{installedCSV: v1}}}}"))
        .object("ClusterServiceVersion", "app/v1", "spec: {install: {spec: {deployments: [{name: op}]}}}")
}

pub(super) fn zone(operator: &str, value: &str) -> String {
    format!(
        "nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution:
        {{nodeSelectorTerms: [{{matchExpressions: [{{key: zone, operator: {operator}, values: [{value}]}}]}}]}}}}"
    )
}

pub(super) fn apart(key: &str) -> String {
    format!(
        "podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution:
        [{{topologyKey: {key}, labelSelector: {{matchLabels: {{app: web}}}}}}]}}"
    )
}

#[test]
fn a_pod_gets_the_declaration_by_its_owners_rules_and_the_policy_on_top() {
    let own = format!(
        "spec: {{nodeSelector: {{own: x}}, tolerations: [{{key: own}}], affinity: {{{}, {}}}}}",
        zone("In", "a"),
        apart("host")
    );
    let affinity = |parts: &str| subscribed(&format!("{{affinity: {{{parts}}}}}"));
    let infra = "{nodeSelector: {role: infra}}";
    let in_b = zone("In", "b");
    let selector = "/spec/nodeSelector";
    let node_terms = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution";
    let zones = &*format!("{node_terms}/nodeSelectorTerms/0/matchExpressions");
    let pod_terms = "/spec/affinity/podAntiAffinity";
    let only = |value| format!("[{{key: zone, operator: In, values: [{value}]}}]");
    let cases = [
        ("hosted: replaces", hosted(infra), selector, "{role: infra}"),
        ("hosted: empty keeps", hosted("{nodeSelector: {}, labels: {a: b}}"), selector, "{own: x}"),
        ("hosted: own toleration first", hosted("{tolerations: [{key: t}]}"), "/spec/tolerations/0/key", "own"),
        ("hosted: then the defaults", hosted("{tolerations: [{key: t}]}"), "/spec/tolerations/2/value", "hub-a-b"),
        ("hosted: then the declared", hosted("{tolerations: [{key: t}]}"), "/spec/tolerations/3/key", "t"),
        ("hosted: adds labels only", hosted("{labels: {app: db, a/b: c}}"), "/metadata/labels", "{app: web, a/b: c}"),
        ("hosted: bad key", hosted("{nodeSelector: {'a b': c}}"), selector, "{own: x}"),
        ("hosted: wrong type", hosted("{nodeSelector: {role: infra}, labels: 7}"), selector, "{own: x}"),
        ("olm: replaces", subscribed(infra), selector, "{role: infra}"),
        ("olm: empty clears", subscribed("{nodeSelector: {}}"), selector, "null"),
        ("olm: absent keeps", subscribed("{tolerations: [{key: t}]}"), selector, "{own: x}"),
        ("olm: no toleration twice", subscribed("{tolerations: [{key: own}]}"), "/spec/tolerations", "[{key: own}]"),
        ("olm: no config", subscribed("{}"), "/metadata/annotations", "{olm.operatorNamespace: app}"),
        ("olm: node affinity replaces", affinity(&in_b), zones, &only("b")),
        ("olm: other parts stay", affinity(&apart("zone")), zones, &only("a")),
        (
            "olm: a part replaces",
            affinity(&apart("zone")),
            "/spec/affinity",
            &format!("{{{}, {}}}", zone("In", "a"), apart("zone")),
        ),
        ("olm: an empty part removes", affinity("nodeAffinity: {}"), node_terms, "null"),
        ("olm: empty removes all", affinity(""), pod_terms, "null"),
        ("olm: so does empty anti-affinity", affinity(&format!("{in_b}, podAntiAffinity: {{}}")), node_terms, "null"),
        ("olm: a bad term", affinity(&format!("{in_b}, {}", apart("''"))), zones, &only("a")),
        ("on top", hosted(infra).by_owner("nodeSelector: {zone: a}"), selector, "{role: infra, zone: a}"),
        ("replace keeps the owner's", hosted(infra).by_owner("strategy: Replace"), selector, "{role: infra}"),
        ("the owner stands", hosted(infra).by_owner("nodeSelector: {role: worker}"), selector, "{role: infra}"),
        ("so does its affinity", affinity(&in_b).by_owner(&format!("{{{}}}", zone("In", "c"))), zones, &only("b")),
    ];
    for (case, world, pointer, expected) in cases {
        let place = if world.cluster.namespaces.contains_key("hub-a-b") { HOSTED } else { OPERATOR };
        let new = pod("new", "", &[place, &own]);
        let steered = world.admit(&new).unwrap_or(new);
        assert_eq!(json!(steered).pointer(pointer).unwrap_or(&Value::Null), &yaml::<Value>(expected), "{case}");
        assert_eq!(world.admit(&steered), None, "{case}: steered again");
    }
}

#[test]
fn a_contradiction_is_one_conflict_for_the_owner() {
    let in_a = &format!("{{affinity: {{{}}}}}", zone("In", "a"));
    let selector = "{nodeSelector: {zone: a}}";
    let cases = [
        (selector, "nodeSelector: {zone: b}", true),
        (selector, "nodeSelector: {zone: a, role: infra}", false),
        (selector, &zone("NotIn", "a"), true),
        (selector, &zone("In", "a, b"), false),
        (in_a, "nodeSelector: {zone: b}", true),
        (in_a, &zone("In", "b"), true),
        (in_a, &zone("NotIn", "b"), false),
    ];
    for (config, rule, conflict) in cases {
        let world = subscribed(config).by_owner(&format!("{{{rule}}}")).pair(&[OPERATOR]);
        assert_eq!(world.evaluate().reports[0].counts.get("Conflict"), conflict.then_some(&1), "{config} and {rule}");
    }
}

#[test]
fn a_pod_is_traced_to_its_owner_or_to_a_live_read() {
    let infra = "{nodeSelector: {role: infra}}";
    let twins = || hosted(infra).object("HostedCluster", "hub-a/b", "spec: {nodeSelector: {role: worker}}");
    let plane = |world: World, cluster| {
        world.object(
            "HostedControlPlane",
            "hub-a-b/p",
            &format!("metadata: {{annotations: {{hypershift.openshift.io/cluster: {cluster}}}}}"),
        )
    };
    let status = |status| {
        subscribed("{}").object("Subscription", "app/s", &format!("{{spec: {{config: {infra}}}, status: {status}}}"))
    };
    let copy = "{spec: {install: {spec: {deployments: [{name: op}]}}}, status: {reason: Copied}}";
    let machine = owned_by("kubevirt.io/v1", "VirtualMachineInstance");
    let only = |matched| hosted(infra).by_owner(&format!("targets: [{{hostedClusters: {matched}}}]"));
    let cases = [
        ("by name", hosted(infra), vec![HOSTED], Some("infra"), 0),
        ("not cached yet", hosting(), vec![HOSTED], None, 2),
        (
            "an edit may be on its way",
            hosted(infra),
            vec![HOSTED, "spec: {nodeSelector: {role: new}}"],
            Some("infra"),
            1,
        ),
        ("a lookalike namespace", hosted(infra).namespace("hub-a-b", "{}"), vec![HOSTED], None, 0),
        ("two clusters, one name", twins(), vec![HOSTED], None, 2),
        ("the control plane tells", plane(twins(), "hub-a/b"), vec![HOSTED], Some("worker"), 0),
        (
            "it cannot borrow a cluster",
            plane(hosting().object("HostedCluster", "x/y", &format!("spec: {infra}")), "x/y"),
            vec![HOSTED],
            None,
            1,
        ),
        ("a machine", hosted(infra), vec![HOSTED, &machine], None, 0),
        ("the owner's namespace", only("{names: [a.b], namespaces: {names: [hub]}}"), vec![HOSTED], Some("infra"), 0),
        ("another name", only("{names: [c]}"), vec![HOSTED], None, 0),
        ("other labels", only("{selector: {matchLabels: {a: b}}}"), vec![HOSTED], None, 0),
        ("first install", status("{currentCSV: v1}"), vec![OPERATOR], Some("infra"), 0),
        ("an upgrade waits", status("{installedCSV: v1, currentCSV: v2}"), vec![OPERATOR], Some("infra"), 0),
        ("an upgrade runs", status("{installedCSV: v0, currentCSV: v1}"), vec![OPERATOR], Some("infra"), 0),
        ("no status yet", status("{}"), vec![OPERATOR], None, 2),
        ("a copy", subscribed(infra).object("ClusterServiceVersion", "app/v1", copy), vec![OPERATOR], None, 2),
        ("an operand", subscribed(infra), vec![], None, 0),
    ];
    for (case, world, patches, role, reads) in cases {
        let new = pod("new", "", &patches);
        let namespace = &world.cluster.namespaces[new.metadata.namespace.as_ref().unwrap()];
        assert_eq!(world.cluster.owners.stale_reads(&world.policies, namespace, &new).len(), reads, "{case}");
        assert_eq!(json!(world.admit(&new))["spec"]["nodeSelector"]["role"].as_str(), role, "{case}");
    }
}

#[test]
fn a_move_needs_room_under_the_declared_anti_affinity() {
    for (key, moves) in [("host", true), ("role", false)] {
        let config =
            format!("{{nodeSelector: {{role: infra}}, tolerations: [{{key: infra}}], affinity: {{{}}}}}", apart(key));
        let world = subscribed(&config).pod("left", "worker", &[OPERATOR]).pod("moved", "infra-a", &[OPERATOR]);
        assert_eq!(world.next().is_some(), moves, "{key}");
    }
}

#[test]
fn an_audit_names_the_owner_and_what_the_pod_lacks() {
    let declared = "{nodeSelector: {role: infra}, tolerations: [{key: infra, operator: Exists}], labels: {team: a}}";
    let labelled = "metadata: {labels: {team: a}}";
    let cases = [
        (declared, "worker", vec![HOSTED], "Misplaced NotPassedOn", "role=infra, toleration infra, label team=a"),
        (declared, "infra-a", vec![HOSTED, STEERED], "Unpinned NotPassedOn", "lacks label team=a"),
        (declared, "worker", vec![HOSTED, STEERED, labelled], "Misplaced NodeChanged", "no longer"),
        ("{nodeSelector: {role: gpu}}", "worker", vec![HOSTED], "Misplaced Unsatisfiable", "none of 3 nodes"),
        ("{labels: {'a b': c}}", "worker", vec![HOSTED], "Unpinned InvalidDeclaration", "spec.labels"),
    ];
    for (spec, node, patches, verdict, words) in cases {
        let cluster = hosted(spec).pod("p", node, &patches).cluster;
        let reports = audit(&cluster, &[Policy::declared_intent()].into_iter().collect());
        let [found] = &reports[0].findings[..] else { panic!("{reports:?}") };
        assert_eq!(format!("{} {}", found.type_, found.reason), verdict);
        assert!(found.message.contains(words) && found.message.contains("HostedCluster hub/a.b"), "{found:?}");
    }
}

#[test]
fn outside_an_owners_namespace_the_webhook_sees_only_operator_pods() {
    let world = subscribed("{}")
        .namespace("shop", "{}")
        .namespace("new", "labels: {hypershift.openshift.io/hosted-control-plane: 'true'}");
    let scopes = webhook_scopes(&world.cluster, &world.policies);
    let marked = true;
    for (name, expected) in [("app", vec![!marked]), ("shop", vec![marked]), ("new", vec![!marked, marked])] {
        let labels = &world.cluster.namespaces[name].labels;
        let called = scopes
            .iter()
            .filter(|scope| berth_crds::selector::Selector::compile(&scope.namespaces).unwrap().matches(labels));
        assert_eq!(
            called.map(|scope| annotation_of(scope) == Some("olm.operatorNamespace")).collect::<Vec<_>>(),
            expected,
            "{name}"
        );
    }
}

#[test]
fn a_declaration_that_cannot_be_read_is_not_complied_with_and_moves_nothing() {
    for spec in ["{nodeSelector: {role: infra}, labels: 7}", "{nodeSelector: {role: 7}}"] {
        let Evaluation { reports, next, .. } = hosted(spec).pair(&[HOSTED]).evaluate();
        let found = (reports[0].compliant, &*reports[0].findings[0].reason, next);
        assert_eq!(found, (false, "InvalidDeclaration", None), "{spec}");
    }
}
