//! Each of the scheduler's filters for nodes and for other pods.

use super::*;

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
        let evaluation =
            world.policy("eviction: {allow: [SingleReplica]}").pod("mover", "worker", &[&patch]).evaluate();
        let finding = evaluation.reports[0].findings.iter().find(|finding| finding.name == "mover").unwrap();
        assert_eq!(evaluation.next.as_ref().map(|next| &*next.record.room_on), expected.ok(), "{case}: {finding:?}");
        assert!(expected.err().is_none_or(|words| finding.message.contains(words)), "{case}: {finding:?}");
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
        let evaluation = World::new().policy("strategy: Replace").pair(&[&format!("spec: {{{spec}}}")]).evaluate();
        assert_eq!(evaluation.next.as_ref().map(|next| &*next.record.room_on), expected, "{spec}");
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
    let taken = Err(NodeObstacle::HostPort(80));

    let of_revision = |revision: &str| on_both(&[&format!("metadata: {{labels: {{revision: {revision}}}}}")]);
    let keyed = |term: &str| {
        format!("{{metadata: {{labels: {{revision: new}}}}, {}}}", affinity("podAntiAffinity", "host", "web", term))
    };
    let same = "matchLabelKeys: [revision]";
    let different = "mismatchLabelKeys: [revision]";
    let relabelled = "{metadata: {labels: {revision: edited}}, spec: {affinity: {podAntiAffinity: {
        requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: host, matchLabelKeys: [revision],
        labelSelector: {matchExpressions: [{key: revision, operator: In, values: [new]}]}}]}}}}";
    let apart = Err(NodeObstacle::AntiAffinity);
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
        ("no node has the key", World::new(), spread("rack", ""), Err(NodeObstacle::SpreadKey("rack"))),
        ("a preference needs no key", World::new(), soft.into(), Ok("infra-a")),
        ("a crowded zone", crowded(), spread("zone", ""), Ok("infra-b")),
        ("an empty selector", crowded(), selecting("labelSelector: {}"), Ok("infra-a")),
        ("no selector", crowded(), selecting(""), Ok("infra-a")),
        ("only its own revision", crowded(), by_revision, Ok("infra-a")),
        (
            "a cordoned zone",
            crowded().node("infra-b", &[cordon]),
            spread("zone", ""),
            Err(NodeObstacle::Spread("zone")),
        ),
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
        ("none declares it", World::new(), restarts.into(), Err(NodeObstacle::Feature(feature))),
        ("one declares it", declaring, restarts.into(), Ok("infra-b")),
        (
            "another feature",
            World::new(),
            user_namespace.into(),
            Err(NodeObstacle::Feature("UserNamespacesHostNetworkSupport")),
        ),
    ]);
}
