use berth_crds::berth::MovePhase;

use super::*;

const BIG: &str = "spec: {containers: [{name: main, resources: {requests: {cpu: 1500m}}}]}";
const NOWHERE: &str = "spec: {nodeSelector: {zone: c}}";

fn budget(spec: &str, status: &str) -> String {
    format!(
        "{{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {{name: b, namespace: app}},
          spec: {{selector: {{matchLabels: {{app: web}}}}, {spec}}}, status: {{{status}}}}}"
    )
}

fn owner(replicas: u32, ready: u32) -> String {
    format!(
        "{{apiVersion: apps/v1, kind: ReplicaSet, metadata: {{name: web, uid: web}},
          spec: {{replicas: {replicas}}}, status: {{readyReplicas: {ready}}}}}"
    )
}

/// Each pod's outcome, with its new node or its reason, in the order of their names.
fn outcomes(world: &World, objects: &[String]) -> String {
    let mut world = world.clone();
    let mut api_answers = PredictedApiAnswers::default();
    for object in objects {
        api_answers.add(&yaml(object), &world.cluster).unwrap();
        if object.contains("ReplicaSet") {
            world = world.object("ReplicaSet", "app/web", object);
        }
    }
    let mut simulated_moves = simulate(&world.cluster, &world.policies, api_answers, at(0));
    simulated_moves.sort_by(|a, b| a.name.cmp(&b.name));
    let outcome = |simulated: SimulatedMove| {
        format!(
            "{:?} {}",
            simulated.outcome,
            simulated.room_on.or(simulated.obstacle.map(|obstacle| obstacle.reason.into())).unwrap()
        )
    };
    Vec::from_iter(simulated_moves.into_iter().map(outcome)).join(", ")
}

#[test]
fn each_move_changes_what_the_next_finds() {
    let world = World::new;
    let apart = "spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
        [{topologyKey: host, labelSelector: {matchLabels: {app: web}}}]}}}";
    let spread = "spec: {topologySpreadConstraints:
        [{topologyKey: host, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}]}";
    let three = |patch| world().pair(&[patch]).pod("web-3", "worker", &[patch]);
    let pend = || world().policy("whenUnsatisfiable: Pend");
    let full = || world().infra("status: {allocatable: {cpu: '1'}}");
    let leave = "{priority: -1, targets: [{namespaces: {names: [other]}}], nodeSelector: {role: worker},
        eviction: {allow: [SingleReplica]}}";
    let vacating = (world().namespace("other", "{}").pair(&[BIG]))
        .pod("x", "infra-b", &[BIG, "metadata: {namespace: other}", &owned_by("apps/v1", "ReplicaSet")])
        .node("worker", &["spec: null", "status: {allocatable: {cpu: '9'}}"])
        .policies([policy("p", "{}"), policy("leave", leave)]);
    let stay = policy("high", "{priority: 1, nodeSelector: {role: worker}}");
    let cases = [
        ("room runs out", three(BIG), "Move infra-a, Move infra-b, Pending NoNodeFits"),
        ("anti-affinity", three(apart), "Move infra-a, Move infra-b, Pending NoNodeFits"),
        ("spread", three(spread), "Move infra-a, Move infra-b, Move infra-a"),
        ("a later move makes room", vacating, "Move infra-a, Move infra-b, Move worker"),
        (
            "a later move heals a sibling",
            world().pod("a", "worker", &[]).pod("b", "", &[UNSCHEDULABLE]),
            "Move infra-a, Move infra-a",
        ),
        ("single", world().pod("a", "worker", &[]), "Blocked SingleReplica"),
        ("single, and no room", full().pod("a", "worker", &[BIG]), "Pending SingleReplica"),
        ("no next pod", full().pod("a", "worker", &[BIG, "metadata: {ownerReferences: null}"]), "Blocked NotRecreated"),
        ("skip", world().pod("a", "worker", &[NOWHERE]), "Blocked Unsatisfiable"),
        ("pend", pend().pair(&[NOWHERE]), "Pending NoNodeFits, Pending NoNodeFits"),
        ("lucky", pend().pod("a", "infra-a", &[]), ""),
        ("lucky for the last time", pend().pod("a", "infra-a", &[NOWHERE]), "Pending Unsatisfiable"),
        ("outranked", world().pod("a", "worker", &[]).policies([policy("p", "{}"), stay]), "Blocked Overridden"),
    ];
    for (case, world, expected) in cases {
        assert_eq!(outcomes(&world, &[]), expected, "{case}");
    }
}

#[test]
fn owners_and_budgets_refuse_as_the_api_server_would() {
    let world = |patches| World::new().pod("a", "worker", patches).pod("b", "infra-a", &[STEERED]);
    let moves = "Move infra-a";
    let refused = "Blocked DisruptionBudget";
    let spent = "observedGeneration: 1, currentHealthy: 2, desiredHealthy: 2, disruptionsAllowed: 0, expectedPods: 2";
    let cases: [(_, &[&str], _, _); 10] = [
        ("one to spare", &[], vec![budget("minAvailable: 1", "")], moves),
        ("none to spare", &[], vec![budget("maxUnavailable: 0", "")], refused),
        ("a share rounds up", &[], vec![budget("minAvailable: 51%", "")], refused),
        ("the status counts", &[], vec![budget("minAvailable: 1", spent)], refused),
        ("two", &[], vec![budget("minAvailable: 1", ""); 2], "Blocked SeveralBudgets"),
        ("unhealthy beside enough", &[NOT_READY], vec![budget("minAvailable: 1", "")], moves),
        ("unhealthy beside too few", &[NOT_READY], vec![budget("minAvailable: 2", "")], refused),
        ("let go", &[NOT_READY], vec![budget("minAvailable: 2, unhealthyPodEvictionPolicy: AlwaysAllow", "")], moves),
        ("all replicas", &[], vec![owner(2, 2)], moves),
        ("a replica is missing", &[], vec![owner(3, 2)], "Blocked SiblingNotReady"),
    ];
    for (case, patches, objects, expected) in cases {
        assert_eq!(outcomes(&world(patches), &objects), expected, "{case}");
    }
    let healing = World::new().pod("a", "worker", &[]).pod("b", "", &[UNSCHEDULABLE]);
    assert_eq!(outcomes(&healing, &[owner(2, 1), budget("minAvailable: 1", "")]), "Move infra-a, Move infra-a");
}

fn explain(world: &World) -> Explanation {
    let World { cluster, policies, moves, backoffs, webhook, .. } = world;
    let confirmed = &policies.iter().map(|policy| policy.id.clone()).collect();
    let input = EvalInput {
        cluster,
        policies,
        moves,
        confirmed,
        unusable_policy: None,
        backoffs,
        webhook: *webhook,
        now: at(0),
        max_findings: 0,
    };
    input.explain("app", "web-1", &PredictedApiAnswers::default()).unwrap()
}

#[test]
fn an_explanation_starts_with_the_agents_own_finding() {
    let one = |node, patches: &[&str]| World::new().pod("web-1", node, patches);
    let failed = Move { phase: MovePhase::Failed, ..World::new().pair(&[]).evaluate().next.unwrap().record };
    let cramped = one("worker", &[BIG]).infra("status: {allocatable: {cpu: '1'}}").policy("mode: Enforce");
    let cases = [
        (one("infra-a", &[STEERED]), PodVerdict::Placed, ""),
        (one("infra-a", &[]), PodVerdict::Unpinned, "NotSteered"),
        (one("", &[NOT_READY]), PodVerdict::Unscheduled, ""),
        (one("", &[UNSCHEDULABLE, STEERED, NOWHERE]), PodVerdict::Pending, "Unsatisfiable"),
        (one("worker", &[TERMINATING]), PodVerdict::Terminating, ""),
        (one("worker", &[]).policies([]), PodVerdict::Untargeted, ""),
        (one("worker", &[&owned_by("apps/v1", "DaemonSet")]), PodVerdict::Exempt, "Exempt"),
        (one("worker", &[]).namespace("app", "labels: {openshift.io/run-level: '0'}"), PodVerdict::Exempt, "Protected"),
        (World::new().pair(&[]), PodVerdict::Misplaced, ""),
        (cramped, PodVerdict::Misplaced, "EnforceOnly SingleReplica NoNodeFits"),
        (World { moves: vec![failed], ..World::new().pair(&[]) }, PodVerdict::Misplaced, "MoveFailed"),
    ];
    for (world, verdict, reasons) in cases {
        let explanation = explain(&world);
        let evaluation = world.evaluate();
        let found = Vec::from_iter(explanation.obstacles.iter().map(|obstacle| obstacle.reason));
        assert_eq!((explanation.verdict, &*found.join(" ")), (verdict, reasons));
        assert_eq!(
            explanation.room_on,
            evaluation.next.map(|candidate| candidate.record.room_on),
            "{verdict:?} {reasons}"
        );
        if let Some(finding) =
            evaluation.reports.iter().flat_map(|report| &report.findings).find(|finding| finding.name == "web-1")
        {
            assert_eq!(finding.type_, format!("{verdict:?}"));
            assert_eq!(finding.reason, *found.first().unwrap_or(&"Queued"));
        }
    }
}

#[test]
fn an_explanation_ranks_policies_and_traces_constraints() {
    let policies = [
        policy("trial", "{mode: Audit, priority: 9}"),
        policy("low", "{}"),
        policy("high", "{priority: 1, strategy: Replace}"),
    ];
    let own = "spec: {nodeSelector: {zone: a, kubernetes.io/os: linux}, tolerations: [{operator: Exists}]}";
    let explanation = explain(&World::new().pair(&[own]).policies(policies));
    let roles = Vec::from_iter(explanation.policies.iter().map(|policy| (&*policy.name, policy.role)));
    assert_eq!(roles, [("high", Role::Governs), ("low", Role::Outranked), ("trial", Role::Reports)]);
    let row = |origin: &ConstraintOrigin| {
        format!("{} from {}: {:?} {:?}", origin.value, origin.from, origin.state, origin.node_meets)
    };
    let expected = [
        "role=infra from NodePlacement hub/high: Missing Some(false)",
        "kubernetes.io/os=linux from Pod: Present Some(true)",
        "zone=a from Pod: Dropped Some(true)",
        "infra from NodePlacement hub/high: Present None",
        "every taint from Pod: Present None",
    ];
    assert_eq!(Vec::from_iter(explanation.constraints.iter().map(row)), expected);
}
