//! A hosted cluster's Nodes, which HyperShift labels and taints once.

use berth_crds::berth::{NodePool, NodePools};

use super::*;

const DECLARED: &str = "{nodeLabels: {k: '1'}, taints: [{key: t, value: '1', effect: NoSchedule}]}";

/// A Node that was born with [`DECLARED`], and an open one of no NodePool.
fn nodes() -> [Value; 2] {
    let born = "
        metadata:
          labels: {hypershift.openshift.io/nodePool: pool, k: '1', foreign: x}
          annotations: {hypershift.openshift.io/labelsSynced: 'true'}
        spec: {taints: [{key: t, value: '1', effect: NoSchedule}, {key: foreign, effect: NoSchedule}]}";
    [
        ready_node("a", born),
        ready_node("open", "metadata: {annotations: {hypershift.openshift.io/labelsSynced: 'true'}}"),
    ]
}

fn relaying(pools: Option<NodePools>) -> Policy {
    let rule = json!({"from": "NodePool", "to": "Node", "keys": ["*"], "taintKeys": ["*"]});
    Policy { node_pools: pools, ..policy("p", 0, rule) }
}

fn declaring(spec: &str) -> Policy {
    let pool = NodePool::read(&json!({"metadata": {"name": "pool"}, "spec": yaml(spec)})).unwrap();
    relaying(Some(NodePools { pools: vec![pool], error: String::new() }))
}

fn adopted() -> [Value; 2] {
    let mut nodes = nodes();
    assert_eq!(enforce(&mut nodes, &[declaring(DECLARED)]), "~");
    nodes
}

#[test]
fn what_a_node_was_born_with_follows_its_node_pool() {
    let mut nodes = adopted();
    let changed = declaring(&DECLARED.replace('1', "2"));
    assert_eq!(enforce(&mut nodes, &[changed]), "Outdated Outdated +k=2 +t:NoSchedule=2");
    assert_eq!(enforce(&mut nodes, &[declaring("{}")]), "Leftover Leftover -k -t:NoSchedule");
    assert_eq!(nodes[0]["spec"]["taints"], yaml("[{key: foreign, effect: NoSchedule}]"));
    assert_eq!(nodes[0]["metadata"]["labels"], yaml("{hypershift.openshift.io/nodePool: pool, foreign: x}"));
}

#[test]
fn a_value_that_differed_at_first_sight_is_another_writer_s() {
    assert_eq!(enforce(&mut nodes(), &[declaring(&DECLARED.replace('1', "2"))]), "OtherWriter OtherWriter");
    assert_eq!(enforce(&mut nodes(), &[declaring("{}")]), "");
}

#[test]
fn nothing_is_removed_unless_the_node_pool_itself_drops_it() {
    let mut narrowed = declaring(DECLARED);
    (narrowed.routes[0].keys, narrowed.routes[0].taint_keys) = (vec!["other".into()], Vec::new());
    let cases = [
        ("the host is cut off", vec![relaying(Some(NodePools::unknown("out of reach")))], "NodePoolsUnknown"),
        ("the cluster is no guest any more", vec![relaying(None)], "NodePoolsUnknown"),
        ("the NodePool is deleted", vec![relaying(Some(NodePools::default()))], "Unlinked"),
        ("the hub is away", vec![Policy { confirmed: false, ..declaring("{}") }], "Leftover Leftover"),
        ("the rule is narrowed", vec![narrowed], "~"),
        ("the policy is pruned", vec![], "~"),
    ];
    for (case, policies, expected) in cases {
        assert_eq!(enforce(&mut adopted(), &policies), expected, "{case}");
    }
}

#[test]
fn no_lower_policy_takes_a_key_over_while_the_host_is_cut_off() {
    let rule = json!({"from": "Inline", "to": "Node", "targetSelector": {"matchLabels": {"foreign": "x"}}, "inline": {"labels": {"k": "2"}}});
    for (priority, expected) in [(-1, "NodePoolsUnknown"), (1, "Outdated NodePoolsUnknown +k=2")] {
        let policies = [relaying(Some(NodePools::unknown("out of reach"))), policy("q", priority, rule.clone())];
        assert_eq!(enforce(&mut adopted(), &policies), expected);
    }
}

#[test]
fn an_adopted_value_outlasts_pruning_even_if_another_source_has_asked_for_it() {
    let mut nodes = adopted();
    let rule = json!({"from": "Inline", "to": "Node", "targetSelector": {"matchLabels": {"k": "1"}}, "inline": {"labels": {"k": "1"}}});
    assert_eq!(enforce(&mut nodes, &[policy("p", 0, rule)]), "~");
    assert_eq!(enforce(&mut nodes, &[]), "~");
}

#[test]
fn a_node_that_awaits_hypershift_does_not_count_as_open() {
    let [born, mut last] = nodes();
    last["metadata"]["labels"] = json!({"pool": "a"});
    let nodes = [born, last, ready_node("new", "{}")];
    assert_eq!(outcome_of(&nodes, &[inline("taints: [{key: t, effect: NoSchedule}]")], ""), "LastOpenNode");
}

#[test]
fn a_new_node_is_left_to_hypershift_s_first_write() {
    let new = ready_node("new", "metadata: {labels: {pool: a}}");
    let [old, open] = adopted();
    let nodes = [old, open, new];
    assert_eq!(outcome_of(&nodes, &[declaring(DECLARED)], ""), "NotSynced");
    let other_source = Policy { id: "n/q".into(), ..inline("taints: [{key: t, effect: NoSchedule}]") };
    assert_eq!(outcome_of(&nodes, &[other_source], ""), "NotSynced");
}
