use berth_crds::berth::MovePhase::{self, Failed, Moving, Recovered};

use super::*;

const SCRATCH: &str = "spec: {volumes: [{name: tmp, emptyDir: {}}, {name: logs, hostPath: {path: /x}}]}";

fn disposable(names: &str) -> String {
    format!("metadata: {{annotations: {{cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: '{names}'}}}}")
}

/// The pair, and a record of an earlier move of this owner's.
fn after(owner: &str, phase: MovePhase, generation: i64) -> World {
    let world = World::new().pair(&[]);
    let mut record = Move { phase, generation, ..world.survey().next.unwrap().record };
    record.owner.uid = owner.into();
    World { moves: vec![record], ..world }
}

/// Makes a pod one of a Deployment's, in the ReplicaSet with this hash.
fn revision(deployment: &str, hash: &str) -> String {
    let name = format!("{deployment}-{hash}");
    let owner = format!("{{apiVersion: apps/v1, kind: ReplicaSet, name: {name}, uid: {name}, controller: true}}");
    format!("metadata: {{labels: {{pod-template-hash: {hash}}}, ownerReferences: [{owner}]}}")
}

fn refused(second: i64) -> World {
    let refusal = Refusal::new(Denial::SeveralBudgets, None, at(second));
    World { refusals: [("web".to_owned(), refusal)].into(), ..World::new().pair(&[]) }
}

#[test]
fn a_pod_moves_only_if_every_rule_allows_it_and_else_the_finding_says_why() {
    let world = World::new;
    let allowing = |risks| world().policy(&format!("eviction: {{allow: [{risks}]}}"));
    let (stateful, catalog) =
        (owned_by("apps/v1", "StatefulSet"), owned_by("operators.coreos.com/v1alpha1", "CatalogSource"));
    let beside = |deployment| {
        world().pair(&[&revision("web", "old")]).pod("x", "infra-a", &[&revision(deployment, "new"), NOT_READY])
    };
    let forced = "annotations: {scheduler.alpha.kubernetes.io/node-selector: zone=b}";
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
        ("no webhook", World { webhook: Err("down"), ..world().pair(&[]) }, "WebhookUnreachable", false),
        ("no hub", World { hub_confirms: false, ..world().pair(&[]) }, "HubUnconfirmed", false),
        ("alone", world().pod("web-1", "worker", &[]), "SingleReplica", false),
        ("stateful", allowing("SingleReplica, LocalData").pair(&[&stateful]), "StatefulSet", false),
        ("stateful, allowed", allowing("StatefulSet").pair(&[&stateful]), "Queued", true),
        ("local data", world().pair(&[SCRATCH, &disposable("tmp")]), "LocalData", false),
        ("disposable data", world().pair(&[SCRATCH, &disposable("tmp, logs")]), "Queued", true),
        ("local data, allowed", allowing("LocalData").pair(&[SCRATCH]), "Queued", true),
        ("sibling not Ready", world().pair(&[]).pod("web-2", "infra-a", &[NOT_READY]), "SiblingNotReady", false),
        ("sibling leaving", world().pair(&[]).pod("web-2", "worker", &[TERMINATING]), "SiblingNotReady", false),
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
        ("just refused", refused(1000), "SeveralBudgets", false),
        ("due for another try", refused(999), "SeveralBudgets", true),
    ];
    for (case, world, reason, moves) in cases {
        let survey = world.survey();
        let finding = survey.reports[0].findings.iter().find(|finding| finding.name == "web-1").unwrap();
        assert_eq!((&*finding.type_, &*finding.reason), ("Misplaced", reason), "{case}");
        assert_eq!(world.next().as_deref(), moves.then_some("web-1"), "{case}");
        assert!(!finding.remedy.is_empty() && !survey.reports[0].compliant, "{case}");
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
    let selecting = |name, priority, selector| {
        policy(
            name,
            &format!("{{priority: {priority}, targets: [{{namespaces: {{names: [app]}}, podSelector: {selector}}}]}}"),
        )
    };
    let own = |label| vec![selecting("p", 0, format!("{{matchLabels: {{{label}}}}}"))];
    let followers = selecting("q", 1, "{matchExpressions: [{key: leader, operator: DoesNotExist}]}".into());
    let cases = [
        ("in the template", own("app: web"), Ok(())),
        ("given by a StatefulSet", own("apps.kubernetes.io/pod-index: '0'"), Ok(())),
        ("won in an election", own("leader: me"), Err(Denial::LabelledLater)),
        ("another policy would steer it", vec![policy("p", "{}"), followers], Err(Denial::LabelledLater)),
    ];
    let owner = yaml(
        "{metadata: {uid: web}, spec: {replicas: 2, template: {metadata: {labels: {app: web}}}}, status: {readyReplicas: 2}}",
    );
    for (case, policies, expected) in cases {
        let labels = "metadata: {labels: {leader: me, apps.kubernetes.io/pod-index: '0'}}";
        let candidate = World::new().policies(policies).pair(&[labels]).survey().next.unwrap();
        assert_eq!(candidate.confirm(&Workload::read(&candidate.record.owner, Some(&owner))), expected, "{case}");
    }
}

#[test]
fn the_owner_has_the_last_word() {
    let candidate = World::new().pair(&["metadata: {labels: {controller-revision-hash: r1}}"]).survey().next.unwrap();
    let cases = [
        ("{}", Ok(())),
        ("status: {updateRevision: r1}", Ok(())),
        ("status: {updateRevision: r2}", Err(Denial::OwnerUpdating)),
        ("metadata: {uid: reborn}", Err(Denial::OwnerGone)),
        (TERMINATING, Err(Denial::OwnerGone)),
        ("spec: {replicas: 0}", Err(Denial::OwnerGone)),
        ("spec: {replicas: 1}", Err(Denial::LastReplica)),
        ("spec: {replicas: 3}", Err(Denial::ReplicasNotReady { ready: 2, replicas: 3 })),
        ("spec: {template: {spec: {nodeName: worker}}}", Err(Denial::PreBound)),
    ];
    for (patch, expected) in cases {
        let owner = patched(yaml("{metadata: {uid: web}, spec: {replicas: 2}, status: {readyReplicas: 2}}"), &[patch]);
        assert_eq!(candidate.confirm(&Workload::read(&candidate.record.owner, Some(&owner))), expected, "{patch}");
    }
}
