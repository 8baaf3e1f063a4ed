//! Which taints a Node gets and loses, and which it is spared.

use super::*;

const POOL: &str = "metadata: {labels: {pool: a}}";

fn tainting(value: &str, effect: &str) -> Policy {
    inline(&format!("taints: [{{key: k, value: '{value}', effect: {effect}}}]"))
}

#[test]
fn a_taint_is_added_changed_and_removed_beside_another_writer_s() {
    let foreign = yaml("{key: other, effect: NoExecute, timeAdded: '2026-01-01T00:00:00Z'}");
    let mut nodes = [ready_node("a", POOL), ready_node("open", "{}")];
    nodes[0]["spec"]["taints"] = json!([foreign]);
    let steps = [
        (vec![tainting("1", "NoSchedule")], "Missing +k:NoSchedule=1", "[{key: k, value: '1', effect: NoSchedule}]"),
        (vec![tainting("1", "NoExecute")], "NoExecute", "[{key: k, value: '1', effect: NoSchedule}]"),
        (vec![tainting("", "NoSchedule")], "Outdated +k:NoSchedule=", "[{key: k, effect: NoSchedule}]"),
        (
            vec![tainting("", "PreferNoSchedule")],
            "Missing Leftover -k:NoSchedule +k:PreferNoSchedule=",
            "[{key: k, effect: PreferNoSchedule}]",
        ),
        (vec![], "-k:PreferNoSchedule", "[]"),
    ];
    for (policies, expected, own) in steps {
        assert_eq!(enforce(&mut nodes, &policies), expected);
        let taints = nodes[0]["spec"]["taints"].as_array().unwrap();
        assert_eq!((&taints[0], json!(taints[1..])), (&foreign, yaml(own)), "{expected}");
        assert_eq!(nodes[0]["metadata"]["annotations"]["berth.dev/taints"].is_string(), own != "[]");
    }
}

#[test]
fn another_writer_s_taint_with_the_same_key_is_neither_changed_nor_removed() {
    for (value, expected) in [("1", ""), ("2", "OtherWriter")] {
        let mut nodes = [ready_node("a", POOL), ready_node("open", "{}")];
        nodes[0]["spec"]["taints"] = json!([{"key": "k", "value": value, "effect": "NoSchedule"}]);
        assert_eq!(enforce(&mut nodes, &[tainting("1", "NoSchedule")]), expected);
        assert_eq!(enforce(&mut nodes, &[]), "");
    }
}

#[test]
fn a_taint_that_evicts_or_is_another_controller_s_is_never_written() {
    let nodes = [ready_node("a", POOL), ready_node("open", "{}")];
    assert_eq!(outcome_of(&nodes, &[tainting("1", "NoExecute")], "*"), "NoExecute");
    let cordon = inline("taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]");
    assert_eq!(outcome_of(&nodes, &[cordon], "*"), "TemporaryTaint");
}

#[test]
fn the_last_node_for_pods_without_tolerations_is_not_tainted() {
    let (written, spared) = ("Missing +k:NoSchedule=1", "LastOpenNode");
    let not_ready = "status: {conditions: []}";
    let tainted = |effect| format!("spec: {{taints: [{{key: other, effect: {effect}}}]}}");
    let cases = [
        // The pool's Node, the other Node, and the outcome.
        ("{}", "{}", written),
        ("{}", &tainted("PreferNoSchedule"), written),
        ("{}", &tainted("NoSchedule"), spared),
        ("{}", not_ready, spared),
        ("{}", "spec: {unschedulable: true}", spared),
        ("{}", "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}", spared),
        ("{}", POOL, "Missing LastOpenNode +k:NoSchedule=1"),
        (not_ready, not_ready, spared),
        (not_ready, "{}", written),
        (&tainted("NoSchedule"), &tainted("NoSchedule"), written),
    ];
    for (own, other, expected) in cases {
        let mut nodes = [ready_node("a", own), ready_node("b", other)];
        json_patch::merge(&mut nodes[0], &yaml(POOL));
        let audit = Policy { mode: Mode::Audit, ..tainting("1", "NoSchedule") };
        assert_eq!(outcome_of(&nodes, &[audit], "*"), expected.split(" +").next().unwrap(), "{own} beside {other}");
        assert_eq!(enforce(&mut nodes, &[tainting("1", "NoSchedule")]), expected, "{own} beside {other}");
    }
    let only = [ready_node("a", POOL)];
    assert_eq!(outcome_of(&only, &[tainting("1", "PreferNoSchedule")], ""), "Missing +k:PreferNoSchedule=1");
}

#[test]
fn a_machine_set_s_taint_follows_its_template_unless_the_machine_puts_it_back() {
    let taints = |value: Option<&str>| {
        json!(Vec::from_iter(value.map(|value| json!({"key": "k", "value": value, "effect": "NoSchedule"}))))
    };
    let cluster = |in_machine| {
        let api = "machine.openshift.io/v1beta1";
        let owner = format!("{{apiVersion: {api}, kind: MachineSet, name: s, uid: s, controller: true}}");
        let mut machine = object(api, "Machine", "m/a", &format!("metadata: {{ownerReferences: [{owner}]}}"));
        machine["spec"] = json!({"providerID": "a", "taints": taints(in_machine)});
        let mut node = ready_node("a", "spec: {providerID: a}");
        node["spec"]["taints"] = taints(in_machine);
        [object(api, "MachineSet", "m/s", "{}"), machine, node, ready_node("open", "{}")]
    };
    let policies = [policy("p", 0, json!({"from": "MachineSet", "to": "Node", "taintKeys": ["*"]}))];
    let cases: [(_, &[_]); 2] = [
        (
            None,
            &[
                (Some("1"), "Missing +k:NoSchedule=1"),
                (Some("2"), "Outdated +k:NoSchedule=2"),
                (None, "Leftover -k:NoSchedule"),
            ],
        ),
        (Some("1"), &[(Some("1"), ""), (Some("2"), "MachineController"), (None, "LeftInMachine")]),
    ];
    for (in_machine, steps) in cases {
        let mut objects = cluster(in_machine);
        for (declared, expected) in steps {
            objects[0]["spec"]["template"]["spec"]["taints"] = taints(*declared);
            assert_eq!(enforce(&mut objects, &policies), *expected, "{declared:?}, with {in_machine:?} in the Machine");
        }
    }

    let mut objects = cluster(None);
    json_patch::merge(&mut objects[2], &yaml(POOL));
    assert_eq!(enforce(&mut objects, &[tainting("1", "NoSchedule")]), "Missing +k:NoSchedule=1");
    objects[1]["spec"]["taints"] = taints(Some("1"));
    assert_eq!(enforce(&mut objects, &[inline("labels: {pool: a}")]), "LeftInMachine");
}
