//! CSI drivers: whether a node has them, their attach limits, and the in-tree volumes that they now serve.

use super::*;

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
    let full = Err(NodeObstacle::AttachLimit(DRIVER));
    let ebs_full = Err(NodeObstacle::AttachLimit(EBS));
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
        ("a queued pod's volume", waiting("{}"), CLAIM.into(), Err(NodeObstacle::Contested("volume attach slots"))),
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
        world.moves.push(world.evaluate().next.unwrap().record);
        let world = world.pod("second", "worker", &[&volumes, &owned_by("v1", "ReplicationController")]);
        let rooms = [&world.moves[0].room_on, &world.evaluate().next.unwrap().record.room_on];
        assert_eq!(rooms, ["infra-a", "infra-b"], "{case}");
    }
}

#[test]
fn a_node_needs_the_drivers_of_the_pods_volumes() {
    let lacking = || one_node().volume(&csi("data")).object("CSINode", "infra-a", NO_DRIVERS);
    let provisioned_by = |provisioner: &str| lacking().class(&format!("provisioner: {provisioner}")).unbound("{}");
    let mixed = || {
        World::new().volume(&csi("data")).with_driver("infra-b", DRIVER, "").object("CSINode", "infra-a", NO_DRIVERS)
    };
    let missing = Err(NodeObstacle::MissingDriver(DRIVER));
    check([
        ("no CSINode anywhere", one_node().volume(&csi("data")), CLAIM.into(), Ok("infra-a")),
        ("no driver", lacking(), CLAIM.into(), missing),
        ("another driver", lacking().with_driver("infra-a", EBS, ""), CLAIM.into(), missing),
        ("a volume that needs none", lacking().volume("spec: {nfs: {path: /}}"), CLAIM.into(), Ok("infra-a")),
        ("an inline volume", lacking(), mounting(&[&format!("csi: {{driver: {DRIVER}}}")]), missing),
        (
            "an in-tree volume",
            lacking(),
            mounting(&["awsElasticBlockStore: {}"]),
            Err(NodeObstacle::MissingDriver(EBS)),
        ),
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
        ("the scheduler may choose the wrong node", mixed(), CLAIM.into(), Err(NodeObstacle::Diverted("infra-a"))),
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
        assert_eq!(eventual_fit(cluster, &pod, &pod.constraints).is_ok(), is_steered, "{case}");
        assert!(Occupancy::of(cluster).fit(&pod, &pod.constraints).is_err(), "{case}");
    }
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
    let far = Err(NodeObstacle::Volume("data"));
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
