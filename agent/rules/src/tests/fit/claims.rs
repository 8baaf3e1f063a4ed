//! Claims that are unbound, ephemeral or in use by another pod.

use super::*;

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
    let none = Err(NodeObstacle::NoVolume("data"));
    let waits = Err(NodeObstacle::UnboundClaim("data"));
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
        ("lost", local("status: {phase: Lost}"), Err(NodeObstacle::BrokenClaim("data"))),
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
        ("too little", with_room("capacity: 1Gi"), Err(NodeObstacle::NoCapacity("data"))),
        ("in pieces", with_room("capacity: 9Gi, maximumVolumeSize: 1Gi"), Err(NodeObstacle::NoCapacity("data"))),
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
    let early = Err(NodeObstacle::EarlyBinding("v0"));
    check([
        (
            "the old claim is left behind",
            World::new().class("{}").bound("mover-v0", &in_zone("c")),
            one.clone(),
            Ok("infra-a"),
        ),
        ("no allowed zone", World::new().class(&allowing("c")), one.clone(), Err(NodeObstacle::NoVolume("v0"))),
        (
            "the default class",
            World::new().class(&format!("{{{default}, {}}}", allowing("b"))),
            of_default_class.clone(),
            Ok("infra-b"),
        ),
        ("no default class", World::new().class("{}"), of_default_class, Err(NodeObstacle::UnboundClaim("v0"))),
        ("a dump without classes", World::new(), one.clone(), Ok("infra-a")),
        ("a volume each", local().offer("b1", "b", "{}").offer("b2", "b", "{}"), two.clone(), Ok("infra-b")),
        ("one volume for two", local(), two, Err(NodeObstacle::NoVolume("v0"))),
        (
            "another claim may get the only one that suits",
            gold_and_plain(picky),
            mounting(&[&fast, &claimed("data")]),
            Err(NodeObstacle::UnboundClaim("data")),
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
            Err(NodeObstacle::Contested("a PersistentVolume")),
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
            if conflicts { Err(NodeObstacle::DiskConflict("v0")) } else { Ok("infra-a") },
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
            Err(NodeObstacle::ClaimInUse("data")),
        ),
        (
            "a nominated pod will",
            for_one_pod().pod("p", "", &[CLAIM, STEERED, NOMINATED]),
            CLAIM.into(),
            Err(NodeObstacle::Contested("a shared claim")),
        ),
        (
            "a queued pod may get it",
            for_one_pod().pod("p", "", &[CLAIM]),
            CLAIM.into(),
            Err(NodeObstacle::Contested("a shared claim")),
        ),
    ]);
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
