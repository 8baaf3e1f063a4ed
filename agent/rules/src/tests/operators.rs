//! Operators that own their pods directly.

use super::*;

#[test]
fn a_known_operator_s_pod_is_steered_and_left_for_it_to_restart() {
    let cases = [
        (
            "core.strimzi.io/v1beta2",
            "StrimziPodSet",
            "kubectl -n app annotate strimzipodset o strimzi.io/manual-rolling",
            true,
        ),
        ("postgresql.cnpg.io/v1", "Cluster", "kubectl cnpg restart o -n app", false),
    ];
    for (api_version, kind, command, may_pend) in cases {
        let owner = owned_by(api_version, kind);
        assert!(World::new().admit(&pod("new", "", &[&owner])).is_some(), "{kind}");
        let world = World::new().pair(&[&owner]);
        let Finding { reason, remedy, .. } = world.finding("web-1");
        assert!(reason == "NotRecreated" && remedy.contains(command) && world.next().is_none(), "{reason}: {remedy}");

        let nowhere = World::new().policy("{whenUnsatisfiable: Pend, nodeSelector: {zone: c}}");
        assert_eq!(nowhere.admit(&pod("new", "", &[&owner])).is_some(), may_pend, "{kind}");
    }
}

#[test]
fn an_operator_that_keeps_replacing_a_steered_pod_gets_an_unchanged_one() {
    let unknown = owned_by("example.com/v1", "Database");
    let cases = [
        // The owner, the seconds between two pods, and how many are steered before one is not.
        (unknown.clone(), 10, Some(5)),
        (unknown.clone(), 1200, Some(5)),
        (unknown.clone(), 86_400, None),
        (format!("{{{unknown}, spec: {{restartPolicy: OnFailure}}}}"), 10, None),
        (owned_by("apps/v1", "StatefulSet"), 10, None),
        (owned_by("postgresql.cnpg.io/v1", "Cluster"), 10, None),
    ];
    for (owner, seconds, expected) in cases {
        let mut world = World::new();
        let first_unsteered = (0..8).find(|number| {
            let metadata = json!({"metadata": {"uid": number.to_string(), "creationTimestamp": at(1000 + (number - 7) * seconds)}});
            let new = pod("db-0", "", &[&owner, &metadata.to_string()]);
            let steered = world.admit(&new);
            let node = if steered.is_some() { "spec: {nodeName: infra-a}" } else { "spec: {nodeName: worker}" };
            world.cluster.set_pod("app", "db-0", None);
            world.cluster.set_pod("app", "db-0", Some(&patched(json!(steered.as_ref().unwrap_or(&new)), &[node])));
            steered.is_none()
        });
        assert_eq!(first_unsteered, expected, "{owner} every {seconds} s");
        if expected.is_some() {
            assert_eq!(world.finding("db-0").reason, "RestartLoop");
        }
    }
}
