use berth_crds::berth::MovePhase::{self, Failed, Moving, Recovered};

use super::*;

const SCRATCH: &str = "spec: {volumes: [{name: tmp, emptyDir: {}}, {name: logs, hostPath: {path: /x}}]}";

fn disposable(names: &str) -> String {
    format!("metadata: {{annotations: {{cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: '{names}'}}}}")
}

/// The pair, and a record of an earlier move of this owner's.
fn after(owner: &str, phase: MovePhase, generation: i64) -> World {
    let world = World::new().pair(&[]);
    let mut record = Move { phase, generation, ..world.evaluate().next.unwrap().record };
    record.owner.uid = owner.into();
    World { moves: vec![record], ..world }
}

/// Makes a pod one of a Deployment's, in the ReplicaSet with this hash.
fn revision(deployment: &str, hash: &str) -> String {
    let name = format!("{deployment}-{hash}");
    let owner = format!("{{apiVersion: apps/v1, kind: ReplicaSet, name: {name}, uid: {name}, controller: true}}");
    format!("metadata: {{labels: {{pod-template-hash: {hash}}}, ownerReferences: [{owner}]}}")
}

/// The records are those of an earlier policy of the same name.
fn recreated(mut world: World) -> World {
    world.moves.iter_mut().for_each(|record| record.policy_uid = "deleted".into());
    world
}

fn refused(second: i64) -> World {
    let refusal = EvictionBackoff::new(Denial::SeveralBudgets, None, at(second));
    World { backoffs: [("web".to_owned(), refusal)].into(), ..World::new().pair(&[]) }
}

#[test]
fn a_pod_moves_only_if_every_rule_allows_it_and_else_the_finding_says_why() {
    let world = World::new;
    let allowing = |risks| world().policy(&format!("eviction: {{allow: [{risks}]}}"));
    let stateful = owned_by("apps/v1", "StatefulSet");
    let catalog = owned_by("operators.coreos.com/v1alpha1", "CatalogSource");
    let beside = |deployment| {
        world().pair(&[&revision("web", "old")]).pod("x", "infra-a", &[&revision(deployment, "new"), NOT_READY])
    };
    let forced = "annotations: {openshift.io/node-selector: zone=b}";
    let without_plugin = "annotations: {scheduler.alpha.kubernetes.io/node-selector: role=worker}";
    let rollout = |hash| revision("web", hash).replace("pod-template-hash", "rollouts-pod-template-hash");
    let memory = "spec: {volumes: [{name: shm, emptyDir: {medium: Memory}}]}";
    let safe = &*annotated("cluster-autoscaler.kubernetes.io/safe-to-evict: 'true'");
    let scratch = |names| world().policy(&format!("eviction: {{scratchVolumes: [{names}]}}"));
    let arm = || {
        let arch = |arch| format!("metadata: {{labels: {{kubernetes.io/arch: {arch}}}}}");
        world()
            .node("worker", &["spec: null", &arch("amd64")])
            .node("infra-a", &[&arch("amd64")])
            .node("infra-b", &[&arch("arm64")])
    };
    let either_term =
        "spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
        {matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [amd64]}]},
        {matchExpressions: [{key: zone, operator: Exists}]}]}}}}";
    let agents = |hashes: &[&str; 2]| {
        let mut world = world().pair(&[]);
        world.cluster.agent_namespace = "berth".into();
        for (name, hash) in ["a", "b"].into_iter().zip(hashes) {
            world = world.pod(name, "worker", &[&revision("berth-agent", hash), "metadata: {namespace: berth}"]);
        }
        world
    };
    let polling = "metadata: {labels: {catalogsource.operators.coreos.com/update: o}}";
    let cases = [
        ("a healthy pair", world().pair(&[]), "Queued", true),
        ("audit", world().pair(&[]).policy("mode: Audit"), "AuditOnly", false),
        ("enforce", world().pair(&[]).policy("mode: Enforce"), "EnforceOnly", false),
        ("capped", world().pair(&[]).policies([capped_policy("p", "{}", Mode::Enforce)]), "MaxMode", false),
        ("bare", world().pair(&["metadata: {ownerReferences: null}"]), "NotRecreated", false),
        ("job", world().pair(&[&owned_by("batch/v1", "Job")]), "NotRecreated", false),
        ("a namesake", world().pair(&[&owned_by("apps.kruise.io/v1", "StatefulSet")]), "NotRecreated", false),
        ("catalog", allowing("SingleReplica").pod("web-1", "worker", &[&catalog]), "Queued", true),
        ("unsatisfiable", world().pair(&["spec: {nodeSelector: {zone: c}}"]), "Unsatisfiable", false),
        (
            "pend",
            world().policy("whenUnsatisfiable: Pend").pair(&["spec: {nodeSelector: {zone: c}}"]),
            "NoNodeFits",
            false,
        ),
        (
            "it would be refused",
            world().namespace("app", forced).pair(&["spec: {nodeSelector: {zone: a}}"]),
            "NamespaceSelector",
            false,
        ),
        ("an annotation that nothing enforces", world().namespace("app", without_plugin).pair(&[]), "Queued", true),
        (
            "its pods show that it is enforced",
            world().namespace("app", without_plugin).pair(&["spec: {nodeSelector: {role: worker}}"]),
            "NamespaceSelector",
            false,
        ),
        (
            "another policy is unusable",
            World { unusable_policy: Some("hub/q"), ..world().pair(&[]) },
            "PolicyUnusable",
            false,
        ),
        ("another scheduler", world().pair(&["spec: {schedulerName: fargate-scheduler}"]), "OtherScheduler", false),
        ("the usual scheduler", world().pair(&["spec: {schedulerName: default-scheduler}"]), "Queued", true),
        ("a gate", world().pair(&[]).template("spec: {schedulingGates: [{name: a}]}"), "SchedulingGated", false),
        ("one node has another architecture", arm().pair(&[]), "OtherPlatform", false),
        ("the pod names it", arm().pair(&["spec: {nodeSelector: {kubernetes.io/arch: amd64}}"]), "Queued", true),
        ("only one of its terms names it", arm().pair(&[either_term]), "OtherPlatform", false),
        ("the agent is rolling out", agents(&["old", "new"]), "Queued", false),
        ("it has rolled out", agents(&["new", "new"]), "Queued", true),
        ("the policy names it", arm().pair(&[]).policy("nodeSelector: {kubernetes.io/arch: arm64}"), "Queued", true),
        ("that node is ruled out", arm().pair(&[]).policy("nodeSelector: {zone: a}"), "Queued", true),
        (
            "another operating system",
            world().infra("metadata: {labels: {kubernetes.io/os: windows}}").pair(&[]),
            "OtherPlatform",
            false,
        ),
        ("memory is no local data", world().pair(&[memory]), "Queued", true),
        ("safe to evict", world().pair(&["spec: {volumes: [{name: tmp, emptyDir: {}}]}", safe]), "Queued", true),
        ("but not its hostPath", world().pair(&[SCRATCH, safe]), "LocalData", false),
        ("one scratch volume of two", scratch("tmp").pair(&[SCRATCH]), "LocalData", false),
        ("both", scratch("tmp, logs").pair(&[SCRATCH]), "Queued", true),
        (
            "its Rollout's canary is not Ready",
            world().pair(&[&rollout("old")]).pod("x", "infra-a", &[&rollout("new"), NOT_READY]),
            "SiblingNotReady",
            false,
        ),
        (
            "a poll is no replica",
            world().pod("web-1", "worker", &[&catalog]).pod("x", "worker", &[&catalog, polling]),
            "SingleReplica",
            false,
        ),
        (
            "a polling pod that now serves the catalog",
            allowing("SingleReplica").pod("web-1", "worker", &[&catalog, &polling.replace(": o}", ": ''}")]),
            "Queued",
            true,
        ),
        ("no webhook", World { webhook: Err("down"), ..world().pair(&[]) }, "WebhookUnreachable", false),
        ("no hub", World { hub_confirms: false, ..world().pair(&[]) }, "HubUnconfirmed", false),
        ("alone", world().pod("web-1", "worker", &[]), "SingleReplica", false),
        ("stateful", allowing("SingleReplica, LocalData").pair(&[&stateful]), "StatefulSet", false),
        ("stateful, allowed", allowing("StatefulSet").pair(&[&stateful]), "Queued", true),
        ("local data", world().pair(&[SCRATCH, &disposable("tmp")]), "LocalData", false),
        ("disposable data", world().pair(&[SCRATCH, &disposable("tmp, logs")]), "Queued", true),
        ("local data, allowed", allowing("LocalData").pair(&[SCRATCH]), "Queued", true),
        ("sibling not Ready", world().pair(&[]).pod("web-2", "infra-a", &[NOT_READY]), "SiblingNotReady", false),
        ("sibling leaving", world().pair(&[]).pod("web-2", "worker", &[TERMINATING]), "Queued", false),
        ("its Deployment is rolling", beside("web"), "SiblingNotReady", false),
        ("another Deployment is", beside("web-old"), "Queued", true),
        ("itself not Ready", world().pair(&[]).pod("web-1", "worker", &[NOT_READY]), "Queued", true),
        ("no node yet", world().pod("web-1", "", &[UNSCHEDULABLE, &stateful, SCRATCH]), "Queued", true),
        ("another is moving", after("db", Moving, 1), "Queued", false),
        ("two may move", after("db", Moving, 1).policy("eviction: {maxUnavailable: 2}"), "Queued", true),
        ("but not of one owner", after("web", Moving, 1).policy("eviction: {maxUnavailable: 2}"), "Moving", false),
        ("another has failed", after("db", Failed, 0), "Queued", false),
        ("another has recovered", after("db", Recovered, 1), "Queued", true),
        ("its own has failed", after("web", Recovered, 1), "MoveFailed", false),
        ("the policy has changed", after("web", Failed, 0), "Queued", true),
        ("it was made again", recreated(after("db", Moving, 1)), "Queued", false),
        ("made again, it may retry", recreated(after("web", Recovered, 1)), "Queued", true),
        ("just refused", refused(1000), "SeveralBudgets", false),
        ("due for another try", refused(999), "SeveralBudgets", true),
    ];
    for (case, world, reason, moves) in cases {
        let evaluation = world.evaluate();
        let finding = evaluation.reports[0].findings.iter().find(|finding| finding.name == "web-1").unwrap();
        assert_eq!((&*finding.type_, &*finding.reason), ("Misplaced", reason), "{case}");
        assert_eq!(world.next().as_deref(), moves.then_some("web-1"), "{case}");
        assert!(!finding.remedy.is_empty() && !evaluation.reports[0].compliant, "{case}");
    }
}

#[test]
fn an_owner_that_keeps_refusing_lets_others_go_first() {
    let other = owned_by("v1", "ReplicationController");
    assert_eq!(refused(0).pod("x-1", "worker", &[&other]).pod("x-2", "worker", &[&other]).next().unwrap(), "x-1");
}

#[test]
fn a_replacement_starts_from_what_the_pod_had_before_an_older_policy_steered_it() {
    let old = World::new().policy("nodeSelector: {role: null, host: worker}");
    let mut steered = old.admit(&pod("web-1", "", &[])).unwrap();
    steered.spec.as_mut().unwrap().node_name = Some("worker".into());
    assert_eq!(World::new().pair(&[]).with_pod(&steered).next().unwrap(), "web-1");
}

#[test]
fn a_pod_moves_only_if_the_same_policy_governs_the_labels_of_its_template() {
    const MEMBERS: &str = "eviction: {allow: [StatefulSet]}";
    let selecting = |name, priority, selector| {
        policy(
            name,
            &format!(
                "{{priority: {priority}, {MEMBERS}, targets: [{{namespaces: {{names: [app]}}, podSelector: {selector}}}]}}"
            ),
        )
    };
    let own = |label| vec![selecting("p", 0, format!("{{matchLabels: {{{label}}}}}"))];
    let followers = selecting("q", 1, "{matchExpressions: [{key: leader, operator: DoesNotExist}]}".into());
    let cases = [
        ("in the template", own("app: web"), Ok(())),
        ("given by a StatefulSet", own("apps.kubernetes.io/pod-index: '0'"), Ok(())),
        ("won in an election", own("leader: me"), Err(Denial::LabelledLater)),
        ("another policy would steer it", vec![policy("p", MEMBERS), followers], Err(Denial::LabelledLater)),
    ];
    let owner = yaml(
        "{metadata: {uid: StatefulSet}, spec: {replicas: 2, template: {metadata: {labels: {app: web}}, spec: {containers: []}}}, status: {readyReplicas: 2}}",
    );
    for (case, policies, expected) in cases {
        let labels = "metadata: {labels: {leader: me, apps.kubernetes.io/pod-index: '0'}}";
        let world = World::new().policies(policies);
        let candidate = world.pair(&[labels, &owned_by("apps/v1", "StatefulSet")]).evaluate().next.unwrap();
        assert_eq!(
            candidate.confirm(&Workload::read("app", &candidate.record.owner, Some(&owner))),
            expected,
            "{case}"
        );
    }
}

#[test]
fn a_fresh_read_of_the_owner_can_deny_the_eviction() {
    let candidate = World::new().pair(&["metadata: {labels: {controller-revision-hash: r1}}"]).evaluate().next.unwrap();
    let cases = [
        ("{}", Ok(())),
        ("status: {updateRevision: r1}", Ok(())),
        ("status: {updateRevision: r2}", Err(Denial::OwnerUpdating)),
        ("metadata: {uid: reborn}", Err(Denial::OwnerGone)),
        (TERMINATING, Err(Denial::OwnerGone)),
        ("spec: {replicas: 0}", Err(Denial::OwnerGone)),
        ("spec: {replicas: 1}", Err(Denial::LastReplica)),
        ("spec: {replicas: 3}", Err(Denial::ReplicasNotReady { ready: 2, replicas: 3 })),
        ("spec: {template: {spec: {nodeName: worker, containers: []}}}", Err(Denial::PreBound)),
    ];
    for (patch, expected) in cases {
        let owner = patched(yaml("{metadata: {uid: web}, spec: {replicas: 2}, status: {readyReplicas: 2}}"), &[patch]);
        assert_eq!(
            candidate.confirm(&Workload::read("app", &candidate.record.owner, Some(&owner))),
            expected,
            "{patch}"
        );
    }
}

#[test]
fn a_pod_that_opts_out_stays_until_that_expires() {
    // The evaluation is at second 1000, which is 00:16:40.
    let started = "status: {startTime: '1970-01-01T00:10:00Z'}";
    let cases = [
        ("cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'", false, None),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict: 'true'", true, None),
        ("descheduler.alpha.kubernetes.io/prefer-no-eviction: ''", false, None),
        ("karpenter.sh/do-not-disrupt: 'true'", false, None),
        ("karpenter.sh/do-not-disrupt: 'false'", true, None),
        ("karpenter.sh/do-not-disrupt: 6m41s", false, Some(1001)),
        ("karpenter.sh/do-not-disrupt: 6m40s", true, None),
        ("berth.dev/do-not-evict: 'true'", false, None),
        ("berth.dev/do-not-evict: '1970-01-01T01:20:00+01:00'", false, Some(1200)),
        ("berth.dev/do-not-evict: '1970-01-01T00:16:40Z'", true, None),
        ("berth.dev/do-not-evict: tomorrow", false, None),
        ("berth.dev/do-not-evict: '1970-01-01T00:00:00Z', karpenter.sh/do-not-disrupt: 1h", false, Some(4200)),
    ];
    for (annotations, moves, lapses) in cases {
        let world = World::new().pair(&[started, &annotated(annotations)]);
        assert_eq!((world.next().is_some(), world.evaluate().recheck_at), (moves, lapses.map(at)), "{annotations}");
        assert_eq!(world.finding("web-1").reason == "DoNotEvict", !moves, "{annotations}");
        assert!(world.policy("eviction: {allow: [DoNotEvict]}").next().is_some(), "{annotations}");
    }
    let namespace = World::new().namespace("app", "annotations: {berth.dev/do-not-evict: 'true'}");
    assert_eq!(namespace.clone().pair(&[]).finding("web-1").reason, "DoNotEvict");
    assert_eq!(namespace.pod("waiting", "", &[UNSCHEDULABLE]).next(), None, "also a pod without a node");
}

#[test]
fn pods_are_siblings_if_their_owners_have_one_controller() {
    let parent = |name| format!("metadata: {{ownerReferences: [{{kind: Canary, name: {name}, controller: true}}]}}");
    for (other_parent, reason) in [("shop", "SiblingNotReady"), ("blog", "Queued")] {
        let world = (World::new().pair(&[]).pod("x", "infra-a", &[&owned_by("apps/v1", "ReplicaSet"), NOT_READY]))
            .object("ReplicaSet", "app/web", &parent("shop"))
            .object("ReplicaSet", "app/o", &parent(other_parent));
        assert_eq!(world.finding("web-1").reason, reason);
    }
}

#[test]
fn a_replacement_is_predicted_from_the_template_and_not_from_the_pod() {
    let small = &*requesting("500m");
    let large = &*requesting("3");
    let resized = "metadata: {generation: 2}";
    let elsewhere = "spec: {nodeSelector: {zone: c}}";
    let forged = |own: &str| annotated(&format!("berth.dev/placed-by: hub/p, berth.dev/unsteered: '{own}'"));
    let hiding = forged("{}");
    let inventing = forged(r#"{"nodeSelector": {"zone": "c"}}"#);
    let cases: [(_, &[&str], _, _); 7] = [
        ("shrunk in place", &[small, resized], large, "NoNodeFits"),
        ("grown in place", &[large, resized], small, "Queued"),
        ("admission added a sidecar", &[large], small, "NoNodeFits"),
        ("the template has changed", &[], elsewhere, "Unsatisfiable"),
        ("an annotation hides the selector", &[elsewhere, &hiding], elsewhere, "Unsatisfiable"),
        ("an annotation invents one", &[&inventing], "{}", "Queued"),
        ("admission no longer adds a key", &[elsewhere], "{}", "Queued"),
    ];
    for (case, running, template, reason) in cases {
        assert_eq!(World::new().pair(running).template(template).finding("web-1").reason, reason, "{case}");
    }
    let unsigned = annotated("berth.dev/unsteered: '{}'");
    assert_eq!(World::new().pair(&[elsewhere, &unsigned]).finding("web-1").reason, "Unsatisfiable");
}

#[test]
fn the_remedy_for_a_pool_without_nodes_is_what_the_autoscaler_needs() {
    let pend = "whenUnsatisfiable: Pend";
    let visible = "spec.template.spec.metadata.labels";
    let machines = "spec: {replicas: 0, template: {metadata: {labels: {role: burst}}}}";
    let nodes = "spec: {replicas: 0, template: {spec: {metadata: {labels: {role: burst}}}}}";
    let annotation = "{metadata: {annotations: {capacity.cluster-autoscaler.kubernetes.io/labels: role=burst}}, spec: {replicas: 0}}";
    let cases: [(_, _, &[_], &[_]); 5] = [
        (machines, "Skip", &["MachineSet api/burst", pend, visible], &[]),
        (nodes, "Skip", &["MachineSet api/burst", pend], &[visible]),
        (annotation, "Skip", &["MachineSet api/burst", pend], &[visible]),
        (nodes, "Pend", &["MachineSet api/burst", "restart a pod"], &[pend]),
        ("spec: {replicas: 0}", "Skip", &[pend, "the autoscaler can see"], &["burst"]),
    ];
    for (machine_set, when, said, unsaid) in cases {
        let world = World::new().policy(&format!("{{nodeSelector: {{role: burst}}, whenUnsatisfiable: {when}}}"));
        let world = world.pair(&[]).object("MachineSet", "api/burst", machine_set);
        let remedy = world.finding("web-1").remedy;
        assert!(said.iter().all(|words| remedy.contains(words)), "{machine_set}: {remedy}");
        assert!(!unsaid.iter().any(|words| remedy.contains(words)), "{machine_set}: {remedy}");
        assert_eq!(world.next(), None);
    }
}
