//! What moves in progress, Pending pods and simulated moves take from a node.

use super::*;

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
        world.moves.push(world.evaluate().next.unwrap().record);
        let world = world.pod("second", "worker", &[second, &owned_by("v1", "ReplicationController")]);
        let rooms = [&world.moves[0].room_on, &world.evaluate().next.unwrap().record.room_on];
        assert_eq!(rooms, ["infra-a", expected], "{case}");
    }
}

#[test]
fn pods_without_a_node_count_where_they_may_land() {
    let waiting = |world: World, name, patches: &[&str]| world.pod(name, "", &[&[OTHER, STEERED], patches].concat());
    let rival = |patches: &[&str]| waiting(one_node(), "rival", patches);
    let gate = "spec: {schedulingGates: [{name: queue}]}";
    let victim = || one_node().pod("victim", "infra-a", &[OTHER, TERMINATING, &cpu("1")]);
    let preemptor = |priority: &str| waiting(victim(), "preemptor", &[NOMINATED, &cpu("2"), priority]);
    let repels = affinity("podAntiAffinity", "zone", "web", "");
    let sibling = "metadata: {labels: {app: web}}";
    let contested = |what| Err(NodeObstacle::Contested(what));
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
        (
            "a nominated pod of higher priority",
            preemptor("spec: {priority: 9}"),
            cpu("1"),
            Err(NodeObstacle::Short("cpu")),
        ),
        ("one of equal priority", preemptor("{}"), cpu("1"), Err(NodeObstacle::Short("cpu"))),
        ("one of lower priority", preemptor("spec: {priority: -1}"), cpu("1"), Ok("infra-a")),
        ("a nominated pod counts once", rival(&[NOMINATED, &cpu("1")]), cpu("1"), Ok("infra-a")),
        ("a nominated pod's port", rival(&[NOMINATED, PORT]), PORT.into(), Err(NodeObstacle::HostPort(80))),
        ("a nominated pod repels", rival(&[NOMINATED, &repels]), "{}".into(), Err(NodeObstacle::AntiAffinity)),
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
    assert_eq!(nearest_miss(occupancy.fit(&large, &large.constraints)), Err(NodeObstacle::Short("cpu")));
}
