use super::*;

#[test]
fn each_pod_gets_one_verdict() {
    let world = World::new;
    let prefer =
        "{nodeSelector: null, tolerations: null, nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution:
        [{weight: 1, preference: {matchExpressions: [{key: role, operator: In, values: [infra]}]}}]}}";
    let nowhere = "spec: {nodeSelector: {zone: c}}";
    let older_policy = "metadata: {annotations: {berth.dev/placed-by: hub/p, berth.dev/unsteered: '{}'}}";
    let cases = [
        ("pinned", world().pod("p", "infra-a", &[STEERED]), None, true),
        ("by luck", world().pod("p", "infra-a", &[]), Some("Unpinned"), true),
        ("wrong node", world().pod("p", "worker", &[]), Some("Misplaced"), false),
        ("its node was relabelled", world().pod("p", "worker", &[STEERED]), Some("Misplaced"), false),
        ("leaving", world().pod("p", "worker", &[TERMINATING]), None, true),
        ("finished", world().pod("p", "worker", &["status: {phase: Succeeded}"]), None, true),
        ("daemon", world().pod("p", "worker", &[&owned_by("apps/v1", "DaemonSet")]), None, true),
        ("not yet scheduled", world().pod("p", "", &[NOT_READY]), None, true),
        ("pending for want of the rule", world().pod("p", "", &[UNSCHEDULABLE]), Some("Misplaced"), false),
        ("pending for room", world().pod("p", "", &[UNSCHEDULABLE, STEERED]), Some("Pending"), false),
        ("pending under the rule", world().pod("p", "", &[UNSCHEDULABLE, STEERED, nowhere]), Some("Pending"), false),
        (
            "pending under an older rule",
            world().pod("p", "", &[UNSCHEDULABLE, STEERED, nowhere, older_policy]),
            Some("Misplaced"),
            false,
        ),
        ("a preference", world().policy(prefer).pair(&[]).pod("p", "", &[UNSCHEDULABLE]), None, true),
        (
            "protected",
            world().namespace("app", "labels: {openshift.io/run-level: '0'}").pair(&[]),
            Some("Protected"),
            true,
        ),
        ("no webhook", World { webhook: Err("down"), ..world() }, Some("NotSteering"), false),
    ];
    for (case, world, found, compliant) in cases {
        let report = &world.evaluate().reports[0];
        assert_eq!(report.counts, found.map(|found| (found.to_owned(), 1)).into_iter().collect(), "{case}");
        assert_eq!(report.compliant, compliant, "{case}");
    }
}

#[test]
fn an_outranked_policy_does_nothing_while_an_audit_reports_on_its_own() {
    let stay = "{priority: 1, nodeSelector: {role: worker}}";
    let world =
        World::new().pair(&[]).policies([policy("low", "{}"), policy("trial", "mode: Audit"), policy("high", stay)]);
    let evaluation = world.evaluate();
    let counts: BTreeMap<_, _> = evaluation.reports.iter().map(|report| (&report.name, &report.counts)).collect();
    assert_eq!(json!(counts), json!({"high": {"Unpinned": 2}, "low": {"Overridden": 2}, "trial": {"Misplaced": 2}}));
    assert_eq!(evaluation.next, None);
}

#[test]
fn counts_are_exact_while_the_list_keeps_the_most_serious() {
    let world = World { max_findings: 1, ..World::new().pair(&[]).pod("lucky", "infra-a", &[]) };
    let report = &world.evaluate().reports[0];
    assert_eq!((report.checked, json!(report.counts)), (3, json!({"Misplaced": 2, "Unpinned": 1})));
    assert_eq!(report.findings.iter().map(|finding| &*finding.name).collect::<Vec<_>>(), ["web-1"]);
}

#[test]
fn a_policy_is_not_compliant_until_its_last_replacement_is_ready() {
    let record = World::new().pair(&[]).evaluate().next.unwrap().record;
    let report = &World { moves: vec![record], ..World::new() }.evaluate().reports[0];
    assert_eq!((report.compliant, report.moving), (false, 1));
}

#[test]
fn a_pod_that_stays_unschedulable_is_reported_in_the_schedulers_words() {
    let status =
        "status: {conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable, message: 0/3 fit}]}";
    let nowhere = "spec: {nodeSelector: {zone: c}}";
    let cases: [(&[&str], _, _); 3] = [
        (&[status, STEERED], "Pending", "Unschedulable"),
        (&[status, STEERED, nowhere], "Pending", "Unsatisfiable"),
        (&[status], "Misplaced", "Queued"),
    ];
    for (patches, type_, reason) in cases {
        let finding = World::new().pod("p", "", patches).finding("p");
        assert_eq!((&*finding.type_, &*finding.reason), (type_, reason));
        assert!(finding.message.contains("0/3 fit"), "{finding:?}");
    }
}

#[test]
fn every_targeted_pod_is_counted_and_a_label_alone_exempts_none() {
    let labelled = |label| format!("metadata: {{labels: {{{label}}}}}");
    let cases = [
        (labelled("kubevirt.io: virt-launcher"), "{}".into(), 0),
        (labelled("kubevirt.io: hotplug-disk"), "{}".into(), 0),
        (labelled("app: containerized-data-importer"), "metadata: {ownerReferences: null}".into(), 0),
        (annotated("kubernetes.io/config.mirror: x"), "{}".into(), 0),
        (labelled("kubevirt.io: virt-launcher"), owned_by("kubevirt.io/v1", "VirtualMachineInstance"), 1),
        (labelled("kubevirt.io: hotplug-disk"), owned_by("v1", "Pod"), 1),
        (labelled("cdi.kubevirt.io: importer"), owned_by("v1", "PersistentVolumeClaim"), 1),
        ("{}".into(), owned_by("v1", "PersistentVolumeClaim"), 0),
        ("{}".into(), owned_by("apps/v1", "DaemonSet"), 1),
    ];
    for (metadata, owner, exempt) in cases {
        let report = World::new().pod("p", "worker", &[&metadata, &owner]).evaluate().reports.remove(0);
        assert_eq!((report.checked, report.exempt, report.compliant), (1, exempt, exempt == 1), "{metadata} {owner}");
    }
    let protected = World::new().namespace("app", "labels: {openshift.io/run-level: '0'}").pair(&[]).evaluate();
    assert_eq!((protected.reports[0].checked, protected.reports[0].exempt), (2, 2));
}

#[test]
fn an_owner_whose_pods_are_refused_breaks_compliance_until_it_has_them() {
    let owner = |kind, patch: &str| {
        let object: Value = patched(replica_set("{}"), &["status: {replicas: 1}", patch]);
        let running = [STEERED, "metadata: {creationTimestamp: '2026-01-01T10:00:00Z'}"];
        World::new().pod("web-1", "infra-a", &running).object(kind, "app/web", &object.to_string())
    };
    let failing =
        "status: {conditions: [{type: ReplicaFailure, status: 'True', reason: FailedCreate, message: banned}]}";
    let event = |world: World, hour| {
        let event = format!(
            "{{reason: FailedCreate, message: banned, involvedObject: {{uid: web}}, lastTimestamp: '2026-01-01T{hour:02}:00:00Z'}}"
        );
        world.object("Event", "app/web.1", &event)
    };
    let failed = "{status: {phase: Failed}, metadata: {creationTimestamp: '2026-01-01T12:00:00Z',
        ownerReferences: [{apiVersion: batch/v1, kind: Job, name: web, uid: web, controller: true}]}}";
    let catalog = |world: World| {
        world.object(
            "CatalogSource",
            "app/web",
            "{metadata: {uid: web}, status: {reason: RegistryServerError, message: banned}}",
        )
    };
    let other_pods = "targets: [{namespaces: {names: [app]}, podSelector: {matchLabels: {app: db}}}]";
    let cases = [
        ("a ReplicaSet", owner("ReplicaSet", failing), true),
        ("one that is just scaling", owner("ReplicaSet", "{}"), false),
        ("one that is not targeted", owner("ReplicaSet", failing).policy(other_pods), false),
        ("a StatefulSet", event(owner("StatefulSet", "{}"), 11), true),
        ("one that has created a pod since", event(owner("StatefulSet", "{}"), 9), false),
        ("one that has all its pods", event(owner("StatefulSet", "status: {replicas: 2}"), 11), false),
        ("a Job", event(owner("Job", "{}"), 11), true),
        ("one whose later pod has failed", event(owner("Job", "{}"), 11).pod("web-2", "infra-a", &[failed]), false),
        ("a CatalogSource", catalog(World::new()), true),
        ("one whose pod runs", catalog(World::new().pod("web-1", "infra-a", &[STEERED])), false),
        ("one that runs", event(owner("Job", "status: {active: 1}"), 11), false),
        (
            "one that has given up",
            event(owner("Job", "status: {conditions: [{type: Failed, status: 'True'}]}"), 11),
            false,
        ),
    ];
    for (case, world, refused) in cases {
        assert_eq!(world.evaluate().reports[0].compliant, !refused, "{case}");
        if refused {
            let Finding { type_, reason, message, .. } = world.finding("web");
            assert_eq!(
                [&*type_, &*reason, &*message],
                ["Refused", "AdmissionRefused", "it cannot create its pods: banned"]
            );
        }
    }
}

#[test]
fn pods_are_counted_by_pool_with_the_worst_pool_first() {
    let world = World::new()
        .infra("metadata: {labels: {node-role.kubernetes.io/infra: '', node-role.kubernetes.io/worker: ''}}")
        .node("worker", &["{spec: null, metadata: {labels: {karpenter.sh/nodepool: spot}}}"])
        .node("idle", &[])
        .pod("web-1", "worker", &[])
        .pod("web-2", "infra-a", &[STEERED])
        .pod("web-3", "infra-b", &[STEERED])
        .pod("web-4", "", &[STEERED]);
    let pool =
        |name, nodes, pods, misplaced| json!({"name": name, "nodes": nodes, "pods": pods, "misplaced": misplaced});
    assert_eq!(json!(world.evaluate().reports[0].pools), json!([pool("spot", 1, 1, 1), pool("infra+worker", 2, 2, 0)]));
    assert_eq!(world.finding("web-1").pool, "spot");
}

#[test]
fn without_the_nodes_a_pod_that_lacks_the_rule_is_neither_misplaced_nor_compliant() {
    let mut world = World::new().pod("web-1", "worker", &[]).pod("web-2", "infra-a", &[STEERED]);
    world.cluster.nodes.clear();
    world.cluster.hides_nodes = true;
    let report = audit(&world.cluster, &world.policies).remove(0);
    let found = Vec::from_iter(report.findings.iter().map(|finding| [&finding.type_, &finding.reason, &finding.name]));
    assert_eq!((report.compliant, report.checked), (false, 2));
    assert_eq!(found, [["Unchecked", "NodeHidden", "web-1"]]);
}
