//! Labels that would reboot a Node, or change what selects a pod.

use super::*;

const INFRA: &str = "node-role.kubernetes.io/infra";

fn machine_config_pools() -> Vec<Value> {
    let pool = |name| {
        let spec = format!("spec: {{nodeSelector: {{matchLabels: {{node-role.kubernetes.io/{name}: ''}}}}}}");
        object("machineconfiguration.openshift.io/v1", "MachineConfigPool", name, &spec)
    };
    ["master", "worker", "infra"].map(pool).into()
}

fn node_of_role(role: &str) -> Value {
    ready_node("a", &format!("metadata: {{labels: {{pool: a, node-role.kubernetes.io/{role}: ''}}}}"))
}

#[test]
fn a_label_that_changes_a_node_s_machine_config_pool_or_restricts_it_needs_consent() {
    let (gpu, restricted) = ("node-role.kubernetes.io/gpu", "acme.node-restriction.kubernetes.io/pci");
    let cases = [
        // The Node's role, the new key, the allowed keys, and the reason if it is refused.
        ("worker", INFRA, "", Some("MachineConfigPool")),
        ("worker", INFRA, INFRA, None),
        ("worker", gpu, "", None),
        ("master", INFRA, "", None),
        ("infra", "node-role.kubernetes.io/worker", "", None),
        ("worker", restricted, "", Some("NotAllowed")),
        ("worker", restricted, restricted, None),
    ];
    for (role, key, allowed, refusal) in cases {
        let objects = [machine_config_pools(), vec![node_of_role(role)]].concat();
        let outcome = outcome_of(&objects, &[inline(&format!("labels: {{{key}: ''}}"))], allowed);
        assert_eq!(outcome, refusal.map_or(format!("Missing +{key}="), String::from), "{key} on a {role}");
    }
}

#[test]
fn so_does_its_removal() {
    let mut node = [node_of_role("worker")];
    enforce(&mut node, &[inline(&format!("labels: {{{INFRA}: ''}}"))]);
    let objects = [machine_config_pools(), node.into()].concat();
    assert_eq!(outcome_of(&objects, &[inline("labels: {pool: a}")], ""), "MachineConfigPool");
    assert_eq!(outcome_of(&objects, &[], ""), "Unpruned");
    assert_eq!(outcome_of(&objects, &[], INFRA), format!("-{INFRA}"));
}

#[test]
fn a_pod_gets_its_node_s_label_unless_something_selects_pods_by_it() {
    let network = |path, spec| object("networking.k8s.io/v1", "NetworkPolicy", path, spec);
    let from = |namespaces| {
        format!(
            "spec: {{ingress: [{{from: [{{podSelector: {{matchLabels: {{zone: b}}}}, namespaceSelector: {namespaces}}}]}}]}}"
        )
    };
    let by_zone = "spec: {selector: {matchLabels: {zone: b}}}";
    let (written, refused) = ("Missing +zone=a", "SelectsPods");
    let (from_all, from_others) = (from("{}"), from("{matchLabels: {team: other}}"));
    let cases = [
        (object("v1", "Service", "app/s", "spec: {selector: {app: web}}"), "", written),
        (object("v1", "Service", "app/s", "spec: {selector: {zone: b}}"), "", refused),
        (object("v1", "Service", "app/s", "spec: {selector: {zone: b}}"), "zone", written),
        (object("v1", "Service", "other/s", "spec: {selector: {zone: b}}"), "", written),
        (object("policy/v1", "PodDisruptionBudget", "app/b", by_zone), "", refused),
        (
            network("app/n", "spec: {podSelector: {matchExpressions: [{key: zone, operator: DoesNotExist}]}}"),
            "",
            refused,
        ),
        (network("other/n", &from_all), "", refused),
        (network("other/n", &from_others), "", written),
        (object("apps/v1", "ReplicaSet", "app/r", by_zone), "zone", "SelectorKey"),
    ];
    let policies = [policy("p", 0, json!({"from": "Node", "to": "Pod", "keys": ["zone"]}))];
    for (selecting, allowed, expected) in cases {
        let objects = [
            ready_node("a", "metadata: {labels: {zone: a}}"),
            object("v1", "Namespace", "app", "{}"),
            object("v1", "Pod", "app/bound", "spec: {nodeName: a}"),
            object("v1", "Pod", "app/waiting", "spec: {}"),
            selecting,
        ];
        assert_eq!(outcome_of(&objects, &policies, allowed), expected, "{}", objects[4]);
    }
}

#[test]
fn openshift_s_run_level_namespaces_are_protected_as_they_are_from_steering() {
    let policies = [policy("p", 0, json!({"from": "Inline", "to": "Namespace", "inline": {"labels": {"k": "1"}}}))];
    let objects =
        [object("v1", "Namespace", "default", "{}"), object("config.openshift.io/v1", "Scheduler", "cluster", "{}")];
    assert_eq!(outcome_of(&objects[..1], &policies, ""), "Missing +k=1");
    assert_eq!(outcome_of(&objects, &policies, ""), "ProtectedNamespace");
}
