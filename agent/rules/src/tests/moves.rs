use berth_crds::berth::MovePhase::{Failed, Moving, Recovered};

use super::*;

#[test]
fn a_move_ends_when_the_replacement_is_ready_on_a_right_node_and_fails_at_its_timeout() {
    let sibling = || World::new().pod("web-2", "infra-b", &[]);
    let untouched = || sibling().pod("web-1", "worker", &[]);
    let replaced = |node, patches| sibling().pod("web-1", "worker", &[TERMINATING]).pod("web-3", node, patches);
    let record = untouched().survey().next.unwrap().record;
    let (two, one, gone, unread) = (Some(Some(2)), Some(Some(1)), Some(None), None);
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
        let workload = replicas.map(|it: Option<u32>| Workload::read(&record.owner, it.map(owner).as_ref()));
        let record = Move { phase, generation, ..record.clone() };
        let got = advance(&record, &world.cluster, world.policies.first(), workload.as_ref(), at(1000 + age));
        assert_eq!(got, expected, "{case}");
    }
}

#[test]
fn a_record_that_vanishes_is_remembered_unless_it_ended_or_evicted_nothing() {
    let (before, after) = (World::new().pair(&[]), World::new().pod("web-2", "worker", &[]));
    let records = [before.survey().next.unwrap().record];
    let mut memory = Memory::default();
    assert_eq!(memory.lost(&records, &before.cluster), []);
    assert_eq!(memory.lost(&[], &before.cluster), [], "taken back");
    assert_eq!(memory.lost(&records, &after.cluster), []);
    assert_eq!(memory.lost(&[], &after.cluster), records);
    assert_eq!(memory.lost(&records, &after.cluster), [], "stored again");
    memory.forget(&records[0]);
    assert_eq!(memory.lost(&[], &after.cluster), []);
}
