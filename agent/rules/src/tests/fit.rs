//! The fit check, rule by rule. `tests/oracle` holds the same rules against the real scheduler.

use super::*;
use crate::fit::{NoFit, Obstacle, Occupancy, possible};

const OTHER: &str = "metadata: {ownerReferences: null, labels: {app: other}}";
const ELSEWHERE: &str = "metadata: {namespace: else}";
const CLAIM: &str = "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}";

fn cpu(amount: &str) -> String {
    format!("spec: {{containers: [{{name: c, resources: {{requests: {{cpu: '{amount}'}}}}}}]}}")
}

fn affinity(kind: &str, key: &str, app: &str, more: &str) -> String {
    let term = format!("{{topologyKey: {key}, labelSelector: {{matchLabels: {{app: {app}}}}}, {more}}}");
    format!("spec: {{affinity: {{{kind}: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}}}")
}

fn spread(key: &str, more: &str) -> String {
    let selector = "labelSelector: {matchLabels: {app: web}}, whenUnsatisfiable: DoNotSchedule";
    format!("spec: {{topologySpreadConstraints: [{{topologyKey: {key}, maxSkew: 1, {selector}, {more}}}]}}")
}

fn in_zone(zone: &str) -> String {
    format!(
        "spec: {{nodeAffinity: {{required: {{nodeSelectorTerms: [{{matchExpressions: [{{key: zone, operator: In, values: [{zone}]}}]}}]}}}}}}"
    )
}

fn on_both(patches: &[&str]) -> World {
    World::new().namespace("else", "{}").pod("a", "infra-a", patches).pod("b", "infra-b", patches)
}

#[test]
fn a_replacement_needs_a_node_that_passes_every_filter() {
    let world = World::new;
    let apart = "podAntiAffinity";
    let near = "podAffinity";
    let port = "spec: {containers: [{name: c, ports: [{containerPort: 1, hostPort: 80}]}]}";
    let busy = || on_both(&[OTHER, ELSEWHERE, &cpu("1500m")]);
    let rivals = |patches: &[&str]| {
        let patches = [&[OTHER, ELSEWHERE, UNSCHEDULABLE], patches].concat();
        world().pod("x", "", &patches).pod("y", "", &patches)
    };
    let legacy_zone = "metadata: {labels: {topology.kubernetes.io/zone: p__q}}";
    let old_key = "metadata: {labels: {failure-domain.beta.kubernetes.io/zone: p}}";
    let region = "metadata: {labels: {topology.kubernetes.io/region: r}}";
    let sharing = |node, mode| {
        let claim = format!("spec: {{volumeName: disk, accessModes: [{mode}]}}");
        world().volume("{}").pod("holder", node, &[OTHER, CLAIM]).object("PersistentVolumeClaim", "app/data", &claim)
    };
    let zoned = |zone| world().infra(&format!("metadata: {{labels: {{topology.kubernetes.io/zone: {zone}}}}}"));
    let cases = [
        ("room", world(), "{}".into(), Ok("infra-a")),
        ("own selector", world(), "spec: {nodeSelector: {zone: b}}".into(), Ok("infra-b")),
        ("no such label", world(), "spec: {nodeSelector: {zone: c}}".into(), Err("3 not matching")),
        ("taint", world().infra("spec: {taints: [{key: gpu, effect: NoExecute}]}"), "{}".into(), Err("2 tainted gpu")),
        (
            "soft taint",
            world().infra("spec: {taints: [{key: gpu, effect: PreferNoSchedule}]}"),
            "{}".into(),
            Ok("infra-a"),
        ),
        ("cordoned", world().infra("spec: {unschedulable: true}"), "{}".into(), Err("2 cordoned")),
        ("node not Ready", world().infra(NOT_READY), "{}".into(), Err("2 cordoned or not Ready")),
        ("exactly enough", busy(), cpu("500m"), Ok("infra-a")),
        ("a millicore short", busy(), cpu("501m"), Err("2 short of cpu")),
        (
            "finished pods hold nothing",
            on_both(&[OTHER, &cpu("2"), "status: {phase: Failed}"]),
            cpu("2"),
            Ok("infra-a"),
        ),
        ("pod count", busy().infra("status: {allocatable: {pods: '1'}}"), "{}".into(), Err("2 short of pods")),
        ("host port", on_both(&[OTHER, port]), port.into(), Err("2 with host port 80")),
        ("one host left", world().pod("a", "infra-a", &[]), affinity(apart, "host", "web", ""), Ok("infra-b")),
        ("no host left", on_both(&[]), affinity(apart, "host", "web", ""), Err("2 ruled out by pod anti")),
        ("its own zone frees up", world().pod("b", "infra-b", &[]), affinity(apart, "zone", "web", ""), Ok("infra-a")),
        ("another namespace", on_both(&[OTHER, ELSEWHERE]), affinity(apart, "host", "other", ""), Ok("infra-a")),
        (
            "all namespaces",
            on_both(&[OTHER, ELSEWHERE]),
            affinity(apart, "host", "other", "namespaceSelector: {}"),
            Err("anti"),
        ),
        (
            "repelled",
            on_both(&[OTHER, &affinity(apart, "host", "web", "")]),
            "{}".into(),
            Err("2 ruled out by pod anti"),
        ),
        ("attracted", world().pod("b", "infra-b", &[OTHER]), affinity(near, "host", "other", ""), Ok("infra-b")),
        (
            "its friend stays",
            world().pod("w", "worker", &[OTHER]),
            affinity(near, "host", "other", ""),
            Err("pod affinity"),
        ),
        ("first of its group", world(), affinity(near, "host", "web", ""), Ok("infra-a")),
        ("spread", world().pod("a", "infra-a", &[]), spread("zone", ""), Ok("infra-b")),
        ("spread, even", on_both(&[]), spread("zone", ""), Ok("infra-a")),
        ("too few domains", on_both(&[]), spread("zone", "minDomains: 3"), Err("2 ruled out by the spread over zone")),
        ("the worker counts", on_both(&[]), spread("host", "nodeAffinityPolicy: Ignore"), Err("spread over host")),
        ("no such key", world(), spread("rack", ""), Err("spread over rack")),
        ("zonal volume", world().volume(&in_zone("b")), CLAIM.into(), Ok("infra-b")),
        ("volume out of reach", world().volume(&in_zone("c")), CLAIM.into(), Err("volume of claim data")),
        ("zone label", zoned("q").volume(legacy_zone), CLAIM.into(), Ok("infra-a")),
        ("other zone label", zoned("r").volume(legacy_zone), CLAIM.into(), Err("volume of claim data")),
        ("old zone key", zoned("p").volume(old_key), CLAIM.into(), Ok("infra-a")),
        ("old zone key, other zone", zoned("r").volume(old_key), CLAIM.into(), Err("volume of claim data")),
        ("nodes without zones", world().volume(legacy_zone), CLAIM.into(), Ok("infra-a")),
        ("nodes with a region only", world().infra(region).volume(legacy_zone), CLAIM.into(), Err("volume of claim")),
        ("claim held behind", sharing("worker", "ReadWriteOnce"), CLAIM.into(), Err("2 unable to attach claim data")),
        ("claim held ahead", sharing("infra-b", "ReadWriteOnce"), CLAIM.into(), Err("pass over for infra-a")),
        (
            "claim held on the only node",
            sharing("infra-b", "ReadWriteOnce").node("infra-a", &["spec: {unschedulable: true}"]),
            CLAIM.into(),
            Ok("infra-b"),
        ),
        ("claim for many", sharing("worker", "ReadWriteMany"), CLAIM.into(), Ok("infra-a")),
        ("Pending pods come first", rivals(&[STEERED, &cpu("1")]), cpu("1"), Err("cpu once Pending pods are placed")),
        ("room for all", rivals(&[STEERED, &cpu("500m")]), cpu("1"), Ok("infra-a")),
        ("Pending pods that fit nowhere", rivals(&[STEERED, &cpu("3")]), cpu("1"), Ok("infra-a")),
        ("Pending pods for other nodes", rivals(&[&cpu("1")]), cpu("1"), Ok("infra-a")),
        ("lost claim", world(), CLAIM.into(), Err("unable to use claim data")),
        ("devices", world(), "spec: {resourceClaims: [{name: gpu}]}".into(), Err("devices")),
    ];
    for (case, world, patch, expected) in cases {
        let survey = world.policy("eviction: {allow: [SingleReplica]}").pod("mover", "worker", &[&patch]).survey();
        let finding = survey.reports[0].findings.iter().find(|finding| finding.name == "mover").unwrap();
        assert_eq!(survey.next.as_ref().map(|next| &*next.record.room_on), expected.ok(), "{case}: {finding:?}");
        assert!(expected.err().is_none_or(|words| finding.message.contains(words)), "{case}: {finding:?}");
    }
}

#[test]
fn a_move_under_way_keeps_its_room() {
    let port = "spec: {containers: [{name: c, ports: [{containerPort: 1, hostPort: 80}]}]}";
    let cpu = cpu("2");
    let apart = affinity("podAntiAffinity", "host", "web", "");
    let spread = spread("zone", "");
    let cases = [
        ("nothing in common", "{}", "{}", "infra-a"),
        ("resources", &cpu, &cpu, "infra-b"),
        ("a host port", port, port, "infra-b"),
        ("the first repels", &apart, "{}", "infra-b"),
        ("spread", "{}", &spread, "infra-b"),
        ("the second shuns", "{}", &apart, "infra-b"),
    ];
    for (case, first, second, expected) in cases {
        let world = World::new().policy("eviction: {maxUnavailable: 2, allow: [SingleReplica]}");
        let mut world = world.pod("first", "worker", &[first]);
        world.moves.push(world.survey().next.unwrap().record);
        let world = world.pod("second", "worker", &[second, &owned_by("v1", "ReplicationController")]);
        let rooms = [&world.moves[0].room_on, &world.survey().next.unwrap().record.room_on];
        assert_eq!(rooms, ["infra-a", expected], "{case}");
    }
}

#[test]
fn a_runtime_class_keeps_the_keys_that_steering_would_drop_or_change() {
    let cases = [
        ("nodeSelector: {zone: b}", Some("infra-a")),
        ("runtimeClassName: kata", Some("infra-a")),
        ("runtimeClassName: kata, nodeSelector: {zone: b}", Some("infra-b")),
        ("runtimeClassName: kata, nodeSelector: {host: worker}", None),
        ("runtimeClassName: kata, nodeSelector: {role: worker}", None),
    ];
    for (spec, expected) in cases {
        let survey = World::new().policy("strategy: Replace").pair(&[&format!("spec: {{{spec}}}")]).survey();
        assert_eq!(survey.next.as_ref().map(|next| &*next.record.room_on), expected, "{spec}");
    }
}

#[test]
fn requests_are_summed_as_the_scheduler_sums_them() {
    let container = |cpu, more| format!("{{name: c, resources: {{requests: {{cpu: {cpu}m}}}}, {more}}}");
    let sidecar = container(100, "restartPolicy: Always");
    let main = container(200, "");
    let cases = [
        (format!("containers: [{main}, {main}]"), "400m"),
        (format!("containers: [{main}], initContainers: [{}]", container(300, "")), "300m"),
        (format!("containers: [{main}], initContainers: [{sidecar}]"), "300m"),
        (format!("containers: [{main}], initContainers: [{sidecar}, {}]", container(500, "")), "600m"),
        (format!("containers: [{main}], initContainers: [{}, {sidecar}]", container(500, "")), "500m"),
        (format!("containers: [{main}], resources: {{requests: {{cpu: '1'}}}}, overhead: {{cpu: 50m}}"), "1050m"),
        ("containers: [{name: c, resources: {limits: {cpu: 700m}}}]".into(), "700m"),
        ("containers: [{name: c, resources: {limits: {cpu: 700m}, requests: {cpu: '0'}}}]".into(), "0"),
        (format!("containers: [{main}], initContainers: [{{name: i, resources: {{limits: {{cpu: 700m}}}}}}]"), "700m"),
        ("containers: [{name: c}], resources: {limits: {cpu: 700m}}".into(), "700m"),
        (format!("containers: [{main}], resources: {{limits: {{cpu: 700m}}}}"), "200m"),
    ];
    for (spec, expected) in cases {
        assert_eq!(Resources::requested_by(&yaml(&format!("{{{spec}}}"))).quantities()["cpu"].0, expected, "{spec}");
    }
}

#[test]
fn a_fraction_of_a_byte_is_rounded_up() {
    let spec = yaml("containers: [{name: c, resources: {requests: {memory: 1500m}}}]");
    assert_eq!(Resources::requested_by(&spec).quantities()["memory"].0, "2");
}

#[test]
fn a_pod_that_is_being_resized_holds_the_largest_amount() {
    let status = |actual: &str, allocated: &str| {
        let resources = format!("resources: {{requests: {{cpu: {actual}}}}}, allocatedResources: {{cpu: {allocated}}}");
        format!("status: {{containerStatuses: [{{name: c, {resources}}}]}}")
    };
    let infeasible = "status: {conditions: [{type: PodResizePending, status: 'True', reason: Infeasible}]}";
    let deferred = "status: {conditions: [{type: PodResizePending, status: 'True', reason: Deferred}]}";
    let sidecar = "{spec: {initContainers: [{name: s, restartPolicy: Always}]},
                    status: {initContainerStatuses: [{name: s, resources: {requests: {cpu: 100m}}}]}}";
    let cases = [
        ("at rest", status("500m", "500m"), "{}", "500m"),
        ("shrinking, not yet actuated", status("900m", "500m"), "{}", "900m"),
        ("shrinking, not yet allocated", status("500m", "800m"), "{}", "800m"),
        ("growing", status("200m", "200m"), deferred, "500m"),
        ("growing beyond the node", status("200m", "200m"), infeasible, "200m"),
        ("a sidecar", status("500m", "500m"), sidecar, "600m"),
    ];
    for (case, status, more, expected) in cases {
        let held = Resources::held_by(&pod("p", "worker", &[&cpu("500m"), &status, more]));
        assert_eq!(held.quantities()["cpu"].0, expected, "{case}");
    }
}

/// The summary of the pod `mover`, which runs on the worker, as the policy would steer it.
fn mover(patches: &[&str]) -> Pod {
    Summariser::default().summarise(&pod("mover", "worker", &[&[STEERED], patches].concat())).unwrap()
}

fn nearest_miss<'a>(verdict: Result<&'a Node, NoFit<'a>>) -> Result<&'a str, Obstacle<'a>> {
    verdict.map(|node| node.name.as_str()).map_err(|no_fit| *no_fit.0.keys().next_back().unwrap())
}

/// A name, a cluster, the patch that makes the pod, and the node that fits or the nearest miss.
type Case = (&'static str, World, String, Result<&'static str, Obstacle<'static>>);

/// Checks the fit of each case's pod, and that the webhook gives up on it for the same reason or not at all.
fn check(cases: impl IntoIterator<Item = Case>) {
    for (case, world, patch, expected) in cases {
        let cluster = &world.cluster;
        let pod = mover(&[&patch]);
        assert_eq!(nearest_miss(Occupancy::of(cluster).fit(&pod, &pod.constraints)), expected, "{case}");

        use Obstacle::{Labels, MissingDriver, NoVolume, SpreadKey, Taint, Volume};
        let lasting = expected.err().filter(|obstacle| {
            matches!(obstacle, Labels | Taint(_) | Volume(_) | NoVolume(_) | SpreadKey(_) | MissingDriver(_))
        });
        assert_eq!(nearest_miss(possible(cluster, &pod, &pod.constraints)).err(), lasting, "steering: {case}");
    }
}

fn tainted(key: &str, value: &str) -> World {
    World::new().infra(&format!("spec: {{taints: [{{key: '{key}', value: '{value}', effect: NoSchedule}}]}}"))
}

#[test]
fn a_temporary_taint_is_treated_as_a_cordon() {
    let keys = [
        "node.kubernetes.io/unschedulable",
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
        "node.kubernetes.io/disk-pressure",
        "node.kubernetes.io/network-unavailable",
        "node.cloudprovider.kubernetes.io/uninitialized",
        "ToBeDeletedByClusterAutoscaler",
        "startup-taint.cluster-autoscaler.kubernetes.io/gpu",
        "karpenter.sh/disrupted",
        "karpenter.sh/unregistered",
        "ebs.csi.aws.com/agent-not-ready",
    ];
    let cordoned = World::new().infra("spec: {unschedulable: true}");
    for patch in ["{}", "spec: {tolerations: [{operator: Exists}]}"] {
        let pod = mover(&[patch]);
        let cordon = Occupancy::of(&cordoned.cluster).fit(&pod, &pod.constraints).unwrap_err();
        assert_eq!(cordon.remedy(), "uncordon or repair those nodes");
        for key in keys {
            let cluster = tainted(key, "").cluster;
            assert_eq!(Occupancy::of(&cluster).fit(&pod, &pod.constraints), Err(cordon.clone()), "{key}");
            assert!(possible(&cluster, &pod, &pod.constraints).is_ok(), "{key}");
        }
    }
    let role = "node-role.kubernetes.io/master";
    check([("a role is lasting", tainted(role, ""), "{}".into(), Err(Obstacle::Taint(role)))]);
}

#[test]
fn numeric_tolerations_compare_numbers() {
    let case = |name, operator, taint, is_tolerated| {
        let toleration = format!("spec: {{tolerations: [{{key: sla, operator: {operator}, value: '900'}}]}}");
        (
            name,
            tainted("sla", taint),
            toleration,
            if is_tolerated { Ok("infra-a") } else { Err(Obstacle::Taint("sla")) },
        )
    };
    check([
        case("greater", "Gt", "950", true),
        case("not greater", "Gt", "900", false),
        case("greater, with more digits", "Gt", "1000", true),
        case("less", "Lt", "-1", true),
        case("not less", "Lt", "900", false),
        case("no number", "Gt", "high", false),
        case("a leading zero", "Gt", "0950", false),
        case("an unknown operator", "Near", "900", false),
    ]);

    let toleration = |(operator, value)| yaml(&format!("{{key: sla, operator: {operator}, value: '{value}'}}"));
    let cases = [
        (("Gt", "900"), ("Equal", "950"), true),
        (("Gt", "900"), ("Equal", "900"), false),
        (("Gt", "900"), ("Gt", "900"), true),
        (("Gt", "900"), ("Gt", "800"), false),
        (("Gt", "900"), ("Lt", "950"), false),
        (("Equal", "900"), ("Gt", "900"), false),
        (("Exists", ""), ("Lt", "900"), true),
    ];
    for (wide, narrow, expected) in cases {
        assert_eq!(toleration::covers(&toleration(wide), &toleration(narrow)), expected, "{wide:?} and {narrow:?}");
    }
}

#[test]
fn a_template_is_read_as_the_api_server_would_complete_it() {
    let ports = |port: &str| format!("spec: {{containers: [{{name: c, ports: [{{containerPort: 80, {port}}}]}}]}}");
    let holding = |port: &str| on_both(&[OTHER, &ports(port)]);
    let on_host = "spec: {hostNetwork: true, containers: [{name: c, ports: [{containerPort: 80}]}]}";
    let init = |more: &str| {
        format!("spec: {{initContainers: [{{name: i, ports: [{{containerPort: 80, hostPort: 80}}], {more}}}]}}")
    };
    let one_address = "hostPort: 80, hostIP: 127.0.0.1";
    let other_address = "hostPort: 80, hostIP: 127.0.0.2";
    let taken = Err(Obstacle::HostPort(80));

    let of_revision = |revision: &str| on_both(&[&format!("metadata: {{labels: {{revision: {revision}}}}}")]);
    let keyed = |term: &str| {
        format!("{{metadata: {{labels: {{revision: new}}}}, {}}}", affinity("podAntiAffinity", "host", "web", term))
    };
    let same = "matchLabelKeys: [revision]";
    let different = "mismatchLabelKeys: [revision]";
    let relabelled = "{metadata: {labels: {revision: edited}}, spec: {affinity: {podAntiAffinity: {
        requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: host, matchLabelKeys: [revision],
        labelSelector: {matchExpressions: [{key: revision, operator: In, values: [new]}]}}]}}}}";
    let apart = Err(Obstacle::AntiAffinity);
    check([
        ("the host's network", holding("hostPort: 80"), on_host.into(), taken),
        ("a container port alone", holding("hostPort: 80"), ports(""), Ok("infra-a")),
        ("another protocol", holding("hostPort: 80, protocol: UDP"), ports("hostPort: 80"), Ok("infra-a")),
        ("the same address", holding(one_address), ports(one_address), taken),
        ("another address", holding(one_address), ports(other_address), Ok("infra-a")),
        ("all addresses", holding(one_address), ports("hostPort: 80, hostIP: 0.0.0.0"), taken),
        ("a sidecar's port", holding("hostPort: 80"), init("restartPolicy: Always"), taken),
        ("an init container's port", holding("hostPort: 80"), init(""), Ok("infra-a")),
        ("matchLabelKeys, the same value", of_revision("new"), keyed(same), apart),
        ("matchLabelKeys, another value", of_revision("old"), keyed(same), Ok("infra-a")),
        ("mismatchLabelKeys, the same value", of_revision("new"), keyed(different), Ok("infra-a")),
        ("mismatchLabelKeys, another value", of_revision("old"), keyed(different), apart),
        ("a key that the pod lacks", of_revision("old"), keyed("matchLabelKeys: [track]"), apart),
        ("merged before a label changed", on_both(&[relabelled]), "metadata: {labels: {revision: new}}".into(), apart),
    ]);
}

#[test]
fn spread_needs_its_key_and_counts_as_the_scheduler_does() {
    let crowded = || World::new().pod("a", "infra-a", &[]).pod("b", "infra-a", &[]);
    let selecting = |selector: &str| {
        let constraint = format!("topologyKey: zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, {selector}");
        format!("spec: {{topologySpreadConstraints: [{{{constraint}}}]}}")
    };
    let soft =
        "spec: {topologySpreadConstraints: [{topologyKey: rack, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}]}";
    let cordon = "spec: {taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]}";
    let by_revision = format!("{{metadata: {{labels: {{rev: new}}}}, {}}}", spread("zone", "matchLabelKeys: [rev]"));
    check([
        ("no node has the key", World::new(), spread("rack", ""), Err(Obstacle::SpreadKey("rack"))),
        ("a preference needs no key", World::new(), soft.into(), Ok("infra-a")),
        ("a crowded zone", crowded(), spread("zone", ""), Ok("infra-b")),
        ("an empty selector", crowded(), selecting("labelSelector: {}"), Ok("infra-a")),
        ("no selector", crowded(), selecting(""), Ok("infra-a")),
        ("only its own revision", crowded(), by_revision, Ok("infra-a")),
        ("a cordoned zone", crowded().node("infra-b", &[cordon]), spread("zone", ""), Err(Obstacle::Spread("zone"))),
        (
            "its taint honoured",
            crowded().node("infra-b", &[cordon]),
            spread("zone", "nodeTaintsPolicy: Honor"),
            Ok("infra-a"),
        ),
    ]);
}

#[test]
fn a_node_must_declare_the_features_that_a_pod_needs() {
    let restarts = "spec: {containers: [{name: c, restartPolicyRules: [{action: RestartAllContainers}]}]}";
    let feature = "RestartAllContainersOnContainerExits";
    let mut declaring = World::new();
    declaring.cluster.nodes.get_mut("infra-b").unwrap().declared_features.push(feature.into());
    let user_namespace = "spec: {hostNetwork: true, hostUsers: false}";
    check([
        ("none declares it", World::new(), restarts.into(), Err(Obstacle::Feature(feature))),
        ("one declares it", declaring, restarts.into(), Ok("infra-b")),
        (
            "another feature",
            World::new(),
            user_namespace.into(),
            Err(Obstacle::Feature("UserNamespacesHostNetworkSupport")),
        ),
    ]);
}

/// A cluster whose only infra node is `infra-a`.
fn one_node() -> World {
    let mut world = World::new();
    world.cluster.nodes.remove("infra-b");
    world
}

const NOMINATED: &str = "status: {nominatedNodeName: infra-a}";
const PORT: &str = "spec: {containers: [{name: c, ports: [{containerPort: 1, hostPort: 80}]}]}";

#[test]
fn pods_without_a_node_count_where_they_may_land() {
    let waiting = |world: World, name, patches: &[&str]| world.pod(name, "", &[&[OTHER, STEERED], patches].concat());
    let rival = |patches: &[&str]| waiting(one_node(), "rival", patches);
    let gate = "spec: {schedulingGates: [{name: queue}]}";
    let victim = || one_node().pod("victim", "infra-a", &[OTHER, TERMINATING, &cpu("1")]);
    let preemptor = |priority: &str| waiting(victim(), "preemptor", &[NOMINATED, &cpu("2"), priority]);
    let repels = affinity("podAntiAffinity", "zone", "web", "");
    let sibling = "metadata: {labels: {app: web}}";
    let contested = |what| Err(Obstacle::Contested(what));
    check([
        ("a queued pod", rival(&[&cpu("2")]), cpu("1"), contested("cpu")),
        ("it fills one of two nodes", waiting(World::new(), "rival", &[&cpu("2")]), cpu("1"), Ok("infra-a")),
        (
            "two fill both",
            waiting(waiting(World::new(), "a", &[PORT]), "b", &[PORT]),
            PORT.into(),
            contested("a host port"),
        ),
        (
            "it closes a zone of two nodes",
            waiting(one_node().node("infra-c", &["metadata: {labels: {zone: a}}"]), "rival", &[&repels]),
            "{}".into(),
            contested("room under pod anti-affinity"),
        ),
        (
            "it closes one of two hosts",
            waiting(World::new(), "rival", &[&affinity("podAntiAffinity", "host", "web", "")]),
            "{}".into(),
            Ok("infra-a"),
        ),
        ("a gated pod", rival(&[&cpu("2"), gate]), cpu("1"), Ok("infra-a")),
        (
            "the large one may be served first",
            waiting(rival(&[&cpu("2")]), "a", &[&cpu("500m")]),
            cpu("1"),
            contested("cpu"),
        ),
        ("it gets a terminating pod's room", waiting(victim(), "rival", &[&cpu("2")]), cpu("1"), contested("cpu")),
        ("a nominated pod of higher priority", preemptor("spec: {priority: 9}"), cpu("1"), Err(Obstacle::Short("cpu"))),
        ("one of equal priority", preemptor("{}"), cpu("1"), Err(Obstacle::Short("cpu"))),
        ("one of lower priority", preemptor("spec: {priority: -1}"), cpu("1"), Ok("infra-a")),
        ("a nominated pod counts once", rival(&[NOMINATED, &cpu("1")]), cpu("1"), Ok("infra-a")),
        ("a nominated pod's port", rival(&[NOMINATED, PORT]), PORT.into(), Err(Obstacle::HostPort(80))),
        ("a nominated pod repels", rival(&[NOMINATED, &repels]), "{}".into(), Err(Obstacle::AntiAffinity)),
        ("a queued pod's port", rival(&[PORT]), PORT.into(), contested("a host port")),
        ("a queued pod repels", rival(&[&repels]), "{}".into(), contested("room under pod anti-affinity")),
        ("it spreads first", rival(&[sibling]), spread("zone", "minDomains: 2"), contested("room under its spread")),
        (
            "it starts the group",
            rival(&[sibling]),
            affinity("podAffinity", "host", "web", ""),
            contested("room under pod affinity"),
        ),
        ("it is for other nodes", rival(&[PORT, "spec: {nodeSelector: {role: gpu}}"]), PORT.into(), Ok("infra-a")),
    ]);
}

#[test]
fn a_preview_frees_the_old_pods_room_and_takes_the_replacements() {
    let world = World::new().pod("mover", "infra-a", &[&cpu("500m")]).pod("other", "infra-a", &[&cpu("1")]);
    let replacement = mover(&[&cpu("2"), "spec: {nodeName: infra-a}"]);
    let next = |amount| Pod { uid: "next".into(), name: "next".into(), ..mover(&[&cpu(amount)]) };
    let small = next("1");
    let large = next("1001m");
    let mut occupancy = Occupancy::of(&world.cluster);
    occupancy.relocate(&replacement, &world.cluster.nodes["infra-b"]);
    assert_eq!(nearest_miss(occupancy.fit(&small, &small.constraints)), Ok("infra-a"));
    assert_eq!(nearest_miss(occupancy.fit(&large, &large.constraints)), Err(Obstacle::Short("cpu")));
}

const DRIVER: &str = "disk.example.com";
const EBS: &str = "ebs.csi.aws.com";

fn mounting(volumes: &[&str]) -> String {
    let volumes = volumes.iter().enumerate().map(|(index, source)| format!("{{name: v{index}, {source}}}"));
    format!("spec: {{volumes: [{}]}}", Vec::from_iter(volumes).join(", "))
}

fn claimed(claim: &str) -> String {
    format!("persistentVolumeClaim: {{claimName: {claim}}}")
}

fn ephemeral(class: &str) -> String {
    let spec = format!("accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 2Gi}}}}, {class}");
    format!("ephemeral: {{volumeClaimTemplate: {{spec: {{{spec}}}}}}}")
}

fn csi(handle: &str) -> String {
    format!("spec: {{csi: {{driver: {DRIVER}, volumeHandle: {handle}}}}}")
}

impl World {
    /// Adds a claim, and a volume of the same name that it is bound to.
    fn bound(self, name: &str, volume: &str) -> Self {
        let claim = format!("spec: {{volumeName: {name}, accessModes: [ReadWriteMany]}}");
        self.object("PersistentVolumeClaim", &format!("app/{name}"), &claim).object("PersistentVolume", name, volume)
    }

    /// Gives the node a CSINode with one driver.
    fn with_driver(self, node: &str, driver: &str, more: &str) -> Self {
        self.object("CSINode", node, &format!("spec: {{drivers: [{{name: {driver}, nodeID: id, {more}}}]}}"))
    }

    /// Adds the class `fast`, which waits for its first consumer unless `patch` says otherwise.
    fn class(self, patch: &str) -> Self {
        let class = json!({"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"});
        self.object("StorageClass", "fast", &patched::<Value>(class, &[patch]).to_string())
    }

    /// Adds the claim `data` of the class `fast`, which has no volume yet.
    fn unbound(self, patch: &str) -> Self {
        let spec = json!({
            "storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}},
        });
        self.object("PersistentVolumeClaim", "app/data", &patched::<Value>(json!({"spec": spec}), &[patch]).to_string())
    }

    /// Adds an Available volume of the class `fast` in one zone.
    fn offer(self, name: &str, zone: &str, patch: &str) -> Self {
        let spec =
            json!({"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"}});
        let volume: Value = patched(json!({"spec": spec, "status": {"phase": "Available"}}), &[&in_zone(zone), patch]);
        self.object("PersistentVolume", name, &volume.to_string())
    }
}

#[test]
fn a_node_attaches_no_more_volumes_than_its_csinode_allows() {
    let limited = |driver, count: u32| {
        let world = one_node().with_driver("infra-a", driver, &format!("allocatable: {{count: {count}}}"));
        world.bound("data", &csi("data")).bound("taken", &csi("taken"))
    };
    let using = |world: World, name, volume: &str| world.pod(name, "infra-a", &[OTHER, &mounting(&[volume])]);
    let busy = |count| using(limited(DRIVER, count), "resident", &claimed("taken"));
    let attachment = |world: World, node: &str| {
        let spec = format!("spec: {{attacher: {DRIVER}, nodeName: {node}, source: {{persistentVolumeName: taken}}}}");
        world.object("VolumeAttachment", "csi-1", &spec)
    };
    let waiting = |patch| limited(DRIVER, 1).pod("p", "", &[OTHER, STEERED, &mounting(&[&claimed("taken")]), patch]);
    let fast = ephemeral("storageClassName: fast");
    let ebs_disk = "awsElasticBlockStore: {volumeID: vol-1}";
    let old_ebs = |id: &str| {
        let volume = format!("spec: {{awsElasticBlockStore: {{volumeID: '{id}'}}}}");
        using(limited(EBS, 1), "resident", ebs_disk).bound("data", &volume)
    };
    let on_its_node = CLAIM.replacen("spec: {", "spec: {nodeName: infra-a, ", 1);
    let full = Err(Obstacle::AttachLimit(DRIVER));
    let ebs_full = Err(Obstacle::AttachLimit(EBS));
    check([
        ("the last slot", busy(2), CLAIM.into(), Ok("infra-a")),
        ("no slot", busy(1), CLAIM.into(), full),
        ("two volumes for one slot", busy(2).class("{}"), mounting(&[&claimed("data"), &fast]), full),
        ("no limit", busy(1).with_driver("infra-a", DRIVER, ""), CLAIM.into(), Ok("infra-a")),
        ("a pod without volumes", busy(0), "{}".into(), Ok("infra-a")),
        ("one volume in two pods", using(busy(2), "second", &claimed("taken")), CLAIM.into(), Ok("infra-a")),
        ("its volume is there already", busy(1).bound("data", &csi("taken")), CLAIM.into(), Ok("infra-a")),
        ("another driver's volume", using(limited(DRIVER, 1), "p", ebs_disk), CLAIM.into(), Ok("infra-a")),
        ("a volume left behind", attachment(limited(DRIVER, 1), "infra-a"), CLAIM.into(), full),
        ("one left on another node", attachment(limited(DRIVER, 1), "worker"), CLAIM.into(), Ok("infra-a")),
        ("the attachment of a volume in use", attachment(busy(2), "infra-a"), CLAIM.into(), Ok("infra-a")),
        ("its own node, over a lowered limit", using(busy(1), "mover", &claimed("data")), on_its_node.clone(), full),
        ("its own node, in its own slot", using(busy(2), "mover", &claimed("data")), on_its_node, Ok("infra-a")),
        ("an unbound claim", busy(1).class("{}").unbound("{}"), CLAIM.into(), full),
        ("a neighbour's ephemeral volume", using(limited(DRIVER, 1).class("{}"), "p", &fast), CLAIM.into(), full),
        ("a nominated pod's volume", waiting(NOMINATED), CLAIM.into(), full),
        ("a queued pod's volume", waiting("{}"), CLAIM.into(), Err(Obstacle::Contested("volume attach slots"))),
        ("in-tree volumes", old_ebs("vol-2"), CLAIM.into(), ebs_full),
        ("one in-tree volume in two spellings", old_ebs("aws://a/vol-1"), CLAIM.into(), Ok("infra-a")),
        (
            "an in-tree provisioner",
            old_ebs("vol-2").class("provisioner: kubernetes.io/aws-ebs"),
            mounting(&[&fast]),
            ebs_full,
        ),
    ]);
}

#[test]
fn a_move_under_way_keeps_its_attach_slot_and_its_volume() {
    let slots = |world: World, node| world.with_driver(node, DRIVER, "allocatable: {count: 1}");
    let provisioned = slots(slots(World::new().class("{}"), "infra-a"), "infra-b");
    let local = World::new().class(NO_PROVISIONER).offer("a", "a", "{}").offer("b", "b", "{}");
    let volumes = mounting(&[&ephemeral("storageClassName: fast")]);
    for (case, world) in [("a slot", provisioned), ("a volume", local)] {
        let world = world.policy("eviction: {maxUnavailable: 2, allow: [SingleReplica, LocalData]}");
        let mut world = world.pod("first", "worker", &[&volumes]);
        world.moves.push(world.survey().next.unwrap().record);
        let world = world.pod("second", "worker", &[&volumes, &owned_by("v1", "ReplicationController")]);
        let rooms = [&world.moves[0].room_on, &world.survey().next.unwrap().record.room_on];
        assert_eq!(rooms, ["infra-a", "infra-b"], "{case}");
    }
}

const NO_DRIVERS: &str = "spec: {drivers: null}";
const NO_PROVISIONER: &str = "provisioner: kubernetes.io/no-provisioner";

#[test]
fn a_node_needs_the_drivers_of_the_pods_volumes() {
    let lacking = || one_node().volume(&csi("data")).object("CSINode", "infra-a", NO_DRIVERS);
    let provisioned_by = |provisioner: &str| lacking().class(&format!("provisioner: {provisioner}")).unbound("{}");
    let mixed = || {
        World::new().volume(&csi("data")).with_driver("infra-b", DRIVER, "").object("CSINode", "infra-a", NO_DRIVERS)
    };
    let missing = Err(Obstacle::MissingDriver(DRIVER));
    check([
        ("no CSINode anywhere", one_node().volume(&csi("data")), CLAIM.into(), Ok("infra-a")),
        ("no driver", lacking(), CLAIM.into(), missing),
        ("another driver", lacking().with_driver("infra-a", EBS, ""), CLAIM.into(), missing),
        ("a volume that needs none", lacking().volume("spec: {nfs: {path: /}}"), CLAIM.into(), Ok("infra-a")),
        ("an inline volume", lacking(), mounting(&[&format!("csi: {{driver: {DRIVER}}}")]), missing),
        ("an in-tree volume", lacking(), mounting(&["awsElasticBlockStore: {}"]), Err(Obstacle::MissingDriver(EBS))),
        (
            "a provisioner on other nodes",
            provisioned_by(DRIVER).with_driver("worker", DRIVER, ""),
            CLAIM.into(),
            missing,
        ),
        ("one with a CSIDriver", provisioned_by(DRIVER).object("CSIDriver", DRIVER, "{}"), CLAIM.into(), missing),
        ("one that is no CSI driver", provisioned_by("rancher.io/local-path"), CLAIM.into(), Ok("infra-a")),
        (
            "the volume that the claim would get",
            provisioned_by("kubernetes.io/no-provisioner").offer("a", "a", &csi("a")),
            CLAIM.into(),
            missing,
        ),
        ("the scheduler may choose the wrong node", mixed(), CLAIM.into(), Err(Obstacle::Diverted("infra-a"))),
        ("the volume keeps it off that node", mixed().offer("disk", "b", &csi("data")), CLAIM.into(), Ok("infra-b")),
    ]);
}

#[test]
fn steering_waits_for_a_driver_that_may_yet_register() {
    let ready_for = |minutes: u32| {
        let times =
            format!("lastTransitionTime: '2026-01-01T00:00:00Z', lastHeartbeatTime: '2026-01-01T00:0{minutes}:00Z'");
        format!("status: {{conditions: [{{type: Ready, status: 'True', {times}}}]}}")
    };
    let elsewhere = || one_node().volume(&csi("data")).with_driver("worker", DRIVER, "");
    let lacking = |patch: &str| elsewhere().object("CSINode", "infra-a", NO_DRIVERS).node("infra-a", &[patch]);
    let settled_too = lacking(NOT_READY).node("infra-b", &[]).object("CSINode", "infra-b", NO_DRIVERS);
    let cases = [
        ("no CSINode yet", elsewhere(), true),
        ("rebooting", lacking(NOT_READY), true),
        ("still cordoned", lacking("spec: {unschedulable: true}"), true),
        ("only just Ready", lacking(&ready_for(1)), true),
        ("long Ready", lacking(&ready_for(2)), false),
        ("a settled node lacks it too", settled_too, false),
    ];
    for (case, world, is_steered) in cases {
        let cluster = &world.cluster;
        let pod = mover(&[CLAIM]);
        assert_eq!(possible(cluster, &pod, &pod.constraints).is_ok(), is_steered, "{case}");
        assert!(Occupancy::of(cluster).fit(&pod, &pod.constraints).is_err(), "{case}");
    }
}

fn allowing(zones: &str) -> String {
    format!("allowedTopologies: [{{matchLabelExpressions: [{{key: zone, values: [{zones}]}}]}}]")
}

#[test]
fn an_unbound_claim_needs_a_volume_that_the_node_can_use() {
    let provisioned = |class: &str, claim| World::new().class(class).unbound(claim);
    let local = |claim| provisioned(NO_PROVISIONER, claim);
    let unsuitable = |volume| local("{}").offer("near", "a", volume).offer("far", "c", "{}");
    let selected = |node| format!("metadata: {{annotations: {{volume.kubernetes.io/selected-node: {node}}}}}");
    let for_b = selected("infra-b");
    let for_worker = selected("worker");
    let reserved = |name| format!("spec: {{claimRef: {{namespace: app, name: {name}}}}}");
    let for_another = reserved("other");
    let for_it = reserved("data");
    let with_room = |capacity: &str| {
        let world = provisioned("{}", "{}").object("CSIDriver", DRIVER, "spec: {storageCapacity: true}");
        let capacity = format!("{{storageClassName: fast, nodeTopology: {{matchLabels: {{zone: b}}}}, {capacity}}}");
        world.object("CSIStorageCapacity", "csi/b", &capacity)
    };
    let mut without_classes = World::new().unbound("{}");
    without_classes.cluster.storage.complete = true;
    let none = Err(Obstacle::NoVolume("data"));
    let waits = Err(Obstacle::UnboundClaim("data"));
    let cases = [
        ("any topology", provisioned("{}", "{}"), Ok("infra-a")),
        ("an allowed zone", provisioned(&allowing("b"), "{}"), Ok("infra-b")),
        ("no allowed zone", provisioned(&allowing("c"), "{}"), none),
        ("a volume outside those zones", provisioned(&allowing("c"), "{}").offer("v", "b", "{}"), Ok("infra-b")),
        ("a selected node", provisioned("{}", &for_b), Ok("infra-b")),
        ("a selected worker", provisioned("{}", &for_worker), none),
        ("immediate binding", provisioned("volumeBindingMode: Immediate", "{}"), waits),
        ("no class", provisioned("{}", "spec: {storageClassName: null}"), waits),
        ("an unknown class", provisioned("{}", "spec: {storageClassName: slow}"), waits),
        ("a dump without classes", World::new().unbound("{}"), Ok("infra-a")),
        ("a cluster without classes", without_classes, waits),
        ("half bound", local("{spec: {volumeName: v}, status: {phase: Pending}}").offer("v", "a", "{}"), waits),
        ("lost", local("status: {phase: Lost}"), Err(Obstacle::BrokenClaim("data"))),
        ("a local volume", local("{}").offer("v", "b", "{}"), Ok("infra-b")),
        ("only on other nodes", local("{}").offer("v", "c", "{}"), none),
        ("on no node", local("{}"), waits),
        ("too small", unsuitable("spec: {capacity: {storage: 1Gi}}"), none),
        ("of another class", unsuitable("spec: {storageClassName: slow}"), none),
        ("of another access mode", unsuitable("spec: {accessModes: [ReadOnlyMany]}"), none),
        ("a block device", unsuitable("spec: {volumeMode: Block}"), none),
        ("released", unsuitable("status: {phase: Released}"), none),
        ("being deleted", unsuitable(TERMINATING), none),
        ("reserved for another claim", unsuitable(&for_another), none),
        ("a reserved one elsewhere", local("{}").offer("near", "a", "{}").offer("far", "c", &for_it), none),
        (
            "selected by label",
            local("spec: {selector: {matchLabels: {tier: gold}}}").offer("a", "a", "{}").offer(
                "b",
                "b",
                "metadata: {labels: {tier: gold}}",
            ),
            Ok("infra-b"),
        ),
        ("enough capacity", with_room("capacity: 2Gi"), Ok("infra-b")),
        ("too little", with_room("capacity: 1Gi"), Err(Obstacle::NoCapacity("data"))),
        ("in pieces", with_room("capacity: 9Gi, maximumVolumeSize: 1Gi"), Err(Obstacle::NoCapacity("data"))),
    ];
    check(cases.map(|(case, world, expected)| (case, world, CLAIM.into(), expected)));
}

#[test]
fn an_ephemeral_volume_gets_a_fresh_claim() {
    let fast = ephemeral("storageClassName: fast");
    let one = mounting(&[&fast]);
    let two = mounting(&[&fast, &fast]);
    let of_default_class = mounting(&[&ephemeral("")]);
    let default = "metadata: {annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}";
    let local = || World::new().class(NO_PROVISIONER).offer("a", "a", "{}");
    let immediate = |more: &str| World::new().class(&format!("{{volumeBindingMode: Immediate, {more}}}"));
    let everywhere =
        |world: World, more| world.with_driver("infra-a", DRIVER, more).with_driver("infra-b", DRIVER, more);
    let gold = "metadata: {labels: {tier: gold}}";
    let gold_and_plain =
        |claim| one_node().class(NO_PROVISIONER).offer("gold", "a", gold).offer("plain", "a", "{}").unbound(claim);
    let picky = "spec: {selector: {matchLabels: {tier: gold}}}";
    let small = "spec: {capacity: {storage: 1Gi}}";
    let early = Err(Obstacle::EarlyBinding("v0"));
    check([
        (
            "the old claim is left behind",
            World::new().class("{}").bound("mover-v0", &in_zone("c")),
            one.clone(),
            Ok("infra-a"),
        ),
        ("no allowed zone", World::new().class(&allowing("c")), one.clone(), Err(Obstacle::NoVolume("v0"))),
        (
            "the default class",
            World::new().class(&format!("{{{default}, {}}}", allowing("b"))),
            of_default_class.clone(),
            Ok("infra-b"),
        ),
        ("no default class", World::new().class("{}"), of_default_class, Err(Obstacle::UnboundClaim("v0"))),
        ("a dump without classes", World::new(), one.clone(), Ok("infra-a")),
        ("a volume each", local().offer("b1", "b", "{}").offer("b2", "b", "{}"), two.clone(), Ok("infra-b")),
        ("one volume for two", local(), two, Err(Obstacle::NoVolume("v0"))),
        (
            "another claim may get the only one that suits",
            gold_and_plain(picky),
            mounting(&[&fast, &claimed("data")]),
            Err(Obstacle::UnboundClaim("data")),
        ),
        (
            "a smaller claim gets a smaller volume",
            gold_and_plain("spec: {resources: {requests: {storage: 1Gi}}}").offer("plain", "a", small),
            mounting(&[&fast, &claimed("data")]),
            Ok("infra-a"),
        ),
        (
            "a queued pod wants the volume",
            local().pod("p", "", &[OTHER, STEERED, &one]).node("infra-b", &[NOT_READY]),
            one.clone(),
            Err(Obstacle::Contested("a PersistentVolume")),
        ),
        ("bound at once, for all nodes", everywhere(immediate(""), ""), one.clone(), Ok("infra-a")),
        ("bound at once, in any zone", everywhere(immediate(""), "topologyKeys: [zone]"), one.clone(), early),
        (
            "bound at once, in one zone",
            everywhere(immediate(&allowing("b")), "topologyKeys: [zone]"),
            one.clone(),
            Ok("infra-b"),
        ),
        ("bound at once, in either of two", immediate(&allowing("b, c")), one.clone(), early),
        (
            "bound at once, to either volume",
            immediate(NO_PROVISIONER).offer("a", "a", "{}").offer("c", "c", "{}"),
            one,
            early,
        ),
    ]);
}

#[test]
fn some_volumes_cannot_be_shared() {
    let beside = |volume: &str| one_node().pod("p", "infra-a", &[OTHER, &mounting(&[volume])]);
    let pair = |case, theirs: &str, own: &str, conflicts| {
        (
            case,
            beside(theirs),
            mounting(&[own]),
            if conflicts { Err(Obstacle::DiskConflict("v0")) } else { Ok("infra-a") },
        )
    };
    let writer = "gcePersistentDisk: {pdName: d}";
    let reader = "gcePersistentDisk: {pdName: d, readOnly: true}";
    let ebs = "awsElasticBlockStore: {volumeID: d, readOnly: true}";
    let rbd = |monitors: &str| format!("rbd: {{image: d, monitors: [{monitors}]}}");
    let for_one_pod = || {
        let claim = "spec: {volumeName: disk, accessModes: [ReadWriteOncePod]}";
        one_node().volume("{}").object("PersistentVolumeClaim", "app/data", claim).pod("mover", "worker", &[CLAIM])
    };
    check([
        pair("a writer and a reader", writer, reader, true),
        pair("two readers", reader, reader, false),
        pair("another disk", writer, "gcePersistentDisk: {pdName: e}", false),
        pair("two readers of EBS", ebs, ebs, true),
        pair("iSCSI", "iscsi: {iqn: d}", "iscsi: {iqn: d}", true),
        pair("a monitor in common", &rbd("m1, m2"), &rbd("m2, m3"), true),
        pair("another Ceph cluster", &rbd("m1"), &rbd("m2"), false),
        ("the evicted pod gives its claim up", for_one_pod(), CLAIM.into(), Ok("infra-a")),
        (
            "another pod has it",
            for_one_pod().pod("p", "infra-a", &[CLAIM]),
            CLAIM.into(),
            Err(Obstacle::ClaimInUse("data")),
        ),
        (
            "a nominated pod will",
            for_one_pod().pod("p", "", &[CLAIM, STEERED, NOMINATED]),
            CLAIM.into(),
            Err(Obstacle::Contested("a shared claim")),
        ),
        (
            "a queued pod may get it",
            for_one_pod().pod("p", "", &[CLAIM]),
            CLAIM.into(),
            Err(Obstacle::Contested("a shared claim")),
        ),
    ]);
}

#[test]
fn a_migrated_volume_is_matched_in_its_drivers_labels() {
    let old_disk = |source: &str| {
        let requirement =
            |key, value| format!("{{key: failure-domain.beta.kubernetes.io/{key}, operator: In, values: [{value}]}}");
        let term = format!("{{matchExpressions: [{}, {}]}}", requirement("zone", "p"), requirement("region", "r"));
        format!("spec: {{{source}, nodeAffinity: {{required: {{nodeSelectorTerms: [{term}]}}}}}}")
    };
    let ebs = old_disk("awsElasticBlockStore: {volumeID: vol-1}");
    let labelled = |label: &str, volume: &str| {
        let labels = format!("metadata: {{labels: {{topology.kubernetes.io/region: r, {label}}}}}");
        one_node().node("infra-a", &[&labels]).volume(volume)
    };
    let migrated = |world: World| {
        let annotation = "storage.alpha.kubernetes.io/migrated-plugins: 'kubernetes.io/gce-pd,kubernetes.io/aws-ebs'";
        let csi_node = format!("{{metadata: {{annotations: {{{annotation}}}}}, spec: {{drivers: [{{name: {EBS}}}]}}}}");
        world.object("CSINode", "infra-a", &csi_node)
    };
    let drivers_label = "topology.ebs.csi.aws.com/zone: p";
    let current_label = "topology.kubernetes.io/zone: p";
    let far = Err(Obstacle::Volume("data"));
    let cases = [
        ("the driver's label", migrated(labelled(drivers_label, &ebs)), Ok("infra-a")),
        ("another zone", migrated(labelled("topology.ebs.csi.aws.com/zone: q", &ebs)), far),
        ("only the current label", migrated(labelled(current_label, &ebs)), far),
        ("not migrated on that node", labelled(drivers_label, &ebs).with_driver("infra-a", EBS, ""), far),
        ("a dump without CSINodes", labelled(current_label, &ebs), Ok("infra-a")),
        ("that dump, another zone", labelled("topology.kubernetes.io/zone: q", &ebs), far),
        ("a CSI volume is taken as stored", labelled(current_label, &old_disk("csi: {driver: d}")), far),
    ];
    check(cases.map(|(case, world, expected)| (case, world, CLAIM.into(), expected)));
}

#[test]
fn a_storage_object_counts_as_changed_only_if_its_summary_does() {
    let mut cluster = Cluster::default();
    for kind in Storage::KINDS {
        let object = |version: &str| json!({"metadata": {"name": "a", "resourceVersion": version}, "spec": {}});
        let mut set = |object: Option<Value>| cluster.set(kind, "app", "a", object.as_ref()).ok();
        let changes = [set(Some(object("1"))), set(Some(object("2"))), set(None), set(None)];
        assert_eq!(changes, [true, false, true, false].map(Some), "{}", kind.kind);
        assert_eq!(set(Some(json!({"metadata": 1}))), None, "{}", kind.kind);
    }
}
