//! Nodes and affinity partners that the scheduler would accept, but with which the replacement would not start.

use super::*;

const CLAIM: &str = "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}";
const ANY_TAINT: &str = "spec: {tolerations: [{operator: Exists}]}";

fn tainted(key: &str) -> String {
    format!("spec: {{taints: [{{key: {key}, effect: NoSchedule}}]}}")
}

fn reason(world: World, patches: &[&str]) -> String {
    world.policy("eviction: {allow: [SingleReplica]}").pod("mover", "worker", patches).finding("mover").reason
}

#[test]
fn nothing_moves_while_the_scheduler_could_choose_a_node_where_the_pod_would_not_start() {
    let one_is = |key| World::new().node("infra-b", &[&tainted(key)]);
    let without_driver = || {
        let world = World::new().volume("spec: {csi: {driver: disk, volumeHandle: a}}");
        let drivers = "spec: {drivers: [{name: disk, nodeID: a}]}";
        world.object("CSINode", "infra-a", drivers).object("CSINode", "infra-b", "spec: {drivers: []}")
    };
    let leaving = ["metadata: {ownerReferences: null}", TERMINATING, &requesting("2")];
    let cases: [(_, _, &[&str], _); 6] = [
        ("its kubelet refuses pods", one_is("node.kubernetes.io/disk-pressure"), &[ANY_TAINT], "NoNodeFits"),
        ("down, and tolerated", one_is("node.kubernetes.io/unreachable"), &[ANY_TAINT], "NoNodeFits"),
        ("down, and not tolerated", one_is("node.kubernetes.io/unreachable"), &[], "Queued"),
        ("a pod can start on a cordoned node", one_is("node.kubernetes.io/unschedulable"), &[ANY_TAINT], "Queued"),
        ("no driver", without_driver(), &[CLAIM], "NoNodeFits"),
        ("and full for now", without_driver().pod("x", "infra-b", &leaving), &[CLAIM, &requesting("1")], "NoNodeFits"),
    ];
    for (case, world, patches, expected) in cases {
        assert_eq!(reason(world, patches), expected, "{case}");
    }
}

#[test]
fn a_terminating_pod_meets_no_affinity() {
    let near = "spec: {affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
        [{topologyKey: host, labelSelector: {matchLabels: {app: db}}}]}}}";
    for (state, expected) in [("{}", "Queued"), (TERMINATING, "NoNodeFits")] {
        let world = World::new().pod("db", "infra-a", &["metadata: {ownerReferences: null, labels: {app: db}}", state]);
        assert_eq!(reason(world, &[near]), expected);
    }
}

#[test]
fn only_taints_that_say_what_state_a_node_is_in_are_temporary() {
    for (key, steered, tolerating) in
        [("medik8s.io/drain", true, "NoNodeFits"), ("node.kubernetes.io/role", false, "Queued")]
    {
        let world = World::new().infra(&tainted(key));
        assert_eq!(world.admit(&pod("new", "", &[])).is_some(), steered, "{key}");
        assert_eq!(reason(world, &[ANY_TAINT]), tolerating, "{key}");
    }
}

#[test]
fn a_new_node_in_the_volumes_zone_gets_pods_before_its_driver_has_labelled_it() {
    let volume = "spec: {csi: {driver: disk, volumeHandle: a}, nodeAffinity: {required: {nodeSelectorTerms:
        [{matchExpressions: [{key: topology.disk/zone, operator: In, values: [a]}]}]}}}";
    for (zone, steered) in [("a", true), ("b", false)] {
        let world = World::new().infra(&format!("metadata: {{labels: {{topology.kubernetes.io/zone: {zone}}}}}"));
        let world = world.volume(volume).object("CSINode", "worker", "spec: {drivers: [{name: disk, nodeID: a}]}");
        assert_eq!(world.admit(&pod("new", "", &[CLAIM])).is_some(), steered, "{zone}");
    }

    let world = World::new().infra("metadata: {labels: {topology.kubernetes.io/zone: a}}").volume(volume);
    let world = world.object("CSINode", "worker", "spec: {drivers: [{name: disk, nodeID: a}]}");
    let world = world.object("CSINode", "infra-a", "spec: {drivers: []}");
    assert!(world.admit(&pod("new", "", &[CLAIM])).is_none(), "a settled node shows that the driver will not come");
}

#[test]
fn a_dumped_node_gives_its_features_and_no_room_that_cannot_be_read() {
    let node =
        |status| yaml::<Value>(&format!("{{apiVersion: v1, kind: Node, metadata: {{name: a}}, status: {status}}}"));
    let mut snapshot = Snapshot::default();
    let error = snapshot.add(&node("{allocatable: {cpu: 1core}}")).unwrap_err().to_string();
    assert!(error.contains("status.allocatable.cpu") && error.contains("1core"), "{error}");
    snapshot.add(&node("{declaredFeatures: [A]}")).unwrap();
    assert_eq!(snapshot.finish().nodes["a"].declared_features, ["A"]);
}
