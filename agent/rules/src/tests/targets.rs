//! Targets by a namespace's prefix, a requested resource and the owner's kind.

use super::*;

#[test]
fn a_target_matches_the_pods_that_meet_all_of_its_fields() {
    let gpu = |list, amount| {
        format!("spec: {{{list}: [{{name: main, resources: {{limits: {{nvidia.com/gpu: '{amount}'}}}}}}]}}")
    };
    let (job, of_deployment) = (
        owned_by("batch/v1", "Job"),
        "metadata: {labels: {pod-template-hash: x}, ownerReferences:
        [{apiVersion: apps/v1, kind: ReplicaSet, name: web-x, uid: web, controller: true}]}",
    );
    let cases: [(_, &[&str], _); 13] = [
        ("namespaces: {names: ['ap*']}", &[], true),
        ("namespaces: {names: ['app*']}", &[], true),
        ("namespaces: {names: ['app-*', 'pp*']}", &[], false),
        ("namespaces: {names: ['ap*'], selector: {matchLabels: {a: b}}}", &[], false),
        ("resources: [amd.com/gpu, nvidia.com/gpu]", &[&gpu("containers", 1)], true),
        ("resources: [nvidia.com/gpu]", &[&gpu("initContainers", 1)], true),
        ("resources: [nvidia.com/gpu]", &[&gpu("containers", 0)], false),
        ("resources: [nvidia.com/gpu]", &[], false),
        ("ownerKinds: [StatefulSet, Job]", &[&job], true),
        ("ownerKinds: [Job]", &["metadata: {ownerReferences: null}"], false),
        ("ownerKinds: [Deployment]", &[of_deployment], true),
        ("ownerKinds: [Deployment]", &[], false),
        ("{ownerKinds: [Job], resources: [nvidia.com/gpu]}", &[&job], false),
    ];
    for (fields, patches, expected) in cases {
        let target: Value = patched(yaml("namespaces: {names: [app]}"), &[fields]);
        let world = World::new().policy(&format!("{{whenUnsatisfiable: Pend, targets: [{target}]}}"));
        assert_eq!(world.admit(&pod("new", "", patches)).is_some(), expected, "{fields} {patches:?}");
        assert_eq!(world.pod("old", "worker", patches).evaluate().reports[0].checked, u32::from(expected), "{fields}");
    }
}

#[test]
fn a_prefix_is_handed_to_the_api_server_so_that_a_new_namespace_s_first_pod_is_steered() {
    let world = World::new().policy("targets: [{namespaces: {names: ['team-*', app]}}]");
    let scopes = webhook_scopes(&world.cluster, &world.policies);
    let conditions =
        Vec::from_iter(scopes.iter().map(|scope| Vec::from_iter(scope.conditions.iter().map(|(_, cel)| &**cel))));
    assert_eq!(conditions, [vec![], vec![r#"["team-"].exists(prefix, request.namespace.startsWith(prefix))"#]]);
    assert_eq!(world.policies.named_namespaces(), None);
}
