use berth_crds::berth::MovePhase::{Failed, Moving, Recovered};

use super::*;

#[test]
fn a_move_ends_when_the_replacement_is_ready_on_a_node_that_satisfies_the_policy_and_fails_at_its_timeout() {
    let sibling = || World::new().pod("web-2", "infra-b", &[]);
    let untouched = || sibling().pod("web-1", "worker", &[]);
    let replaced = |node, patches| sibling().pod("web-1", "worker", &[TERMINATING]).pod("web-3", node, patches);
    let record = untouched().evaluate().next.unwrap().record;
    let two = Some(Some(2));
    let one = Some(Some(1));
    let gone = Some(None);
    let unread = None;
    let cases = [
        // case, cluster, phase, generation, the owner's replicas, age in seconds, expected
        ("not evicted yet", untouched(), Moving, 1, two, 29, Some(Moving)),
        ("never evicted", untouched(), Moving, 1, two, 30, None),
        ("a sibling is no replacement", sibling(), Moving, 1, two, 40, Some(Moving)),
        ("starting", replaced("infra-a", &[NOT_READY]), Moving, 1, two, 599, Some(Moving)),
        ("done", replaced("infra-a", &[]), Moving, 1, unread, 1, None),
        ("done while the agent was down", replaced("infra-a", &[]), Moving, 1, two, 9999, None),
        ("never Ready", replaced("infra-a", &[NOT_READY]), Moving, 1, two, 600, Some(Failed)),
        ("landed wrong", replaced("worker", &[]), Moving, 1, two, 599, Some(Moving)),
        ("landed wrong, in the end", replaced("worker", &[]), Moving, 1, two, 600, Some(Recovered)),
        ("too late", replaced("infra-a", &[]), Failed, 1, two, 700, Some(Recovered)),
        ("recovery needs the owner's word", replaced("infra-a", &[]), Failed, 1, unread, 700, Some(Failed)),
        ("recovery lasts", sibling(), Recovered, 1, two, 700, Some(Recovered)),
        ("scaled down", sibling(), Moving, 1, one, 5, None),
        ("deleted", World::new(), Failed, 1, gone, 700, None),
        ("a new policy, still broken", sibling(), Failed, 0, two, 700, Some(Failed)),
        ("a new policy, recovered", replaced("worker", &[]), Recovered, 0, two, 700, None),
        ("a new policy, never Ready", sibling(), Moving, 0, two, 600, Some(Failed)),
    ];
    for (case, world, phase, generation, replicas, age, expected) in cases {
        let owner = |replicas| json!({"metadata": {"uid": "web"}, "spec": {"replicas": replicas}});
        let workload =
            replicas.map(|replicas: Option<u32>| Workload::read("app", &record.owner, replicas.map(owner).as_ref()));
        let record = Move { phase, generation, ..record.clone() };
        let got = advance(&record, &world.cluster, &world.policies, workload.as_ref(), at(1000 + age));
        assert_eq!(got, expected, "{case}");
    }
}

#[test]
fn a_record_that_vanishes_is_remembered_unless_it_ended_or_evicted_nothing() {
    let before = World::new().pair(&[]);
    let after = World::new().pod("web-2", "worker", &[]);
    let records = [before.evaluate().next.unwrap().record];
    let mut memory = RememberedMoves::default();
    assert_eq!(memory.lost(&records, &before.cluster), []);
    assert_eq!(memory.lost(&[], &before.cluster), [], "taken back");
    assert_eq!(memory.lost(&records, &after.cluster), []);
    assert_eq!(memory.lost(&[], &after.cluster), records);
    assert_eq!(memory.lost(&records, &after.cluster), [], "stored again");
    memory.forget(&records[0]);
    assert_eq!(memory.lost(&[], &after.cluster), []);
}

#[test]
fn a_move_outlasts_its_policy_until_the_owner_has_recovered() {
    let record = World::new().pair(&[]).evaluate().next.unwrap().record;
    let workload = Workload::read("app", &record.owner, Some(&replica_set("{}")));
    let replaced = |patches| World::new().pod("web-2", "worker", &[]).pod("web-3", "infra-a", patches);
    let cases: [(&[&str], _, _); 3] =
        [(&[NOT_READY], 599, Some(Moving)), (&[NOT_READY], 600, Some(Failed)), (&[], 1, None)];
    for (patches, age, expected) in cases {
        assert_eq!(
            advance(&record, &replaced(patches).cluster, &Policies::default(), Some(&workload), at(1000 + age)),
            expected
        );
    }
}

#[test]
fn a_failed_move_names_the_replacement_and_what_it_waits_for() {
    let record = Move { phase: Failed, ..World::new().pair(&[]).evaluate().next.unwrap().record };
    let sibling = || World { moves: vec![record.clone()], ..World::new().pod("web-2", "worker", &[NOT_READY]) };
    let replaced =
        |node, status| sibling().pod("web-3", node, &["metadata: {creationTimestamp: '1970-01-01T00:16:41Z'}", status]);
    let unpulled = "status: {conditions: [], containerStatuses: [{name: main, image: a, imageID: '', ready: false,
        restartCount: 0, state: {waiting: {reason: ErrImageNeverPull, message: no image}}}]}";
    let unscheduled = "status: {conditions: [{type: PodScheduled, status: 'False', message: 0/3 nodes are available}]}";
    let refused = "{metadata: {uid: web}, spec: {replicas: 2, template: {spec: {containers: []}}},
        status: {replicas: 1, conditions: [{type: ReplicaFailure, status: 'True', message: no quota}]}}";
    let cases = [
        (
            replaced("infra-a", unpulled),
            "web-3, the replacement of web-1, is not Ready: container main is in ErrImageNeverPull: no image",
        ),
        (replaced("", unscheduled), "web-3, the replacement of web-1, is not Ready: 0/3 nodes are available"),
        (replaced("worker", "{}"), "web-3, the replacement of web-1, is Ready on worker, but"),
        (sibling().object("ReplicaSet", "app/web", refused), "admission refuses the replacement of web-1: no quota"),
        (sibling(), "no replacement of web-1 was created"),
    ];
    for (world, expected) in cases {
        let finding = world.finding("web");
        assert!(finding.type_ == "MoveFailed" && finding.message.starts_with(expected), "{finding:?}");
    }
}

#[test]
fn a_sibling_from_the_same_second_is_not_taken_for_the_replacement() {
    let record = World::new().pair(&[]).evaluate().next.unwrap().record;
    let created = ["metadata: {creationTimestamp: '1970-01-01T00:16:40Z'}"];
    for (sibling, replacement) in [("web-2", "web-3"), ("web-3", "web-2")] {
        let world = World::new().pod(sibling, "worker", &created).pod(replacement, "infra-a", &created);
        assert_eq!(node_of_replacement(&record, &world.cluster).as_deref(), Some("infra-a"));
    }
}
