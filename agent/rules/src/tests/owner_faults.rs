//! The faults of declared intent that are only reported.

use super::owner_kinds::{INFRA, UNPACK, catalog};
use super::owners::{HOSTED, hosted, subscribed};
use super::*;

/// Each finding's type, reason and object.
fn findings(report: &PolicyReport) -> Vec<String> {
    report.findings.iter().map(|found| format!("{} {} {}", found.type_, found.reason, found.name)).collect()
}

/// Checks that the agent and an audit both have exactly this finding about the pod `p`, and that nothing is evicted.
fn assert_reported(case: &str, world: &World, expected: Option<&str>) {
    let Evaluation { reports, next, .. } = world.evaluate();
    assert_eq!(findings(&reports[0]), Vec::from_iter(expected.map(|found| format!("{found} p"))), "{case}");
    assert_eq!((reports[0].compliant, next), (expected.is_none(), None), "{case}");
    assert_eq!(audit(&world.cluster, &world.policies)[0].findings, reports[0].findings, "{case}");
}

#[test]
fn a_pending_pod_is_reported_for_a_selector_that_its_hosted_cluster_has_dropped() {
    let old = "spec: {nodeSelector: {role: gone}}";
    let stuck = |world: World, patch: &str| world.pod("p", "", &[HOSTED, UNSCHEDULABLE, patch]);
    let forcing = "{labels: {hypershift.openshift.io/hosted-control-plane: 'true'},
        annotations: {openshift.io/node-selector: role=gone}}";
    let tolerating = "spec: {nodeSelector: {role: gone}, tolerations: [{key: t}]}";
    let stale = Some("Pending StaleSelector");
    let cases = [
        ("nothing is declared now", stuck(hosted("{}"), old), stale),
        ("an empty selector", stuck(hosted("{nodeSelector: {}}"), old), stale),
        ("only tolerations are left", stuck(hosted("{tolerations: [{key: t}]}"), tolerating), stale),
        ("its nodes are there but full", stuck(hosted("{}"), "spec: {nodeSelector: {role: worker}}"), stale),
        ("it still runs", hosted("{}").pod("p", "worker", &[HOSTED, old]), None),
        ("the scheduler has not tried", hosted("{}").pod("p", "", &[HOSTED, old]), None),
        ("only its platform", stuck(hosted("{}"), "spec: {nodeSelector: {kubernetes.io/os: linux}}"), None),
        ("the namespace forces it", stuck(hosted("{}").namespace("hub-a-b", forcing), old), None),
        ("it is still declared", stuck(hosted("{nodeSelector: {role: gone}}"), old), Some("Pending Unsatisfiable")),
        (
            "the policy wants it",
            stuck(hosted("{}").by_owner("nodeSelector: {role: gone}"), old),
            Some("Pending Unsatisfiable"),
        ),
        (
            "another cluster's policy",
            stuck(hosted("{}").by_owner("targets: [{hostedClusters: {names: [c]}}]"), old),
            None,
        ),
    ];
    for (case, world, expected) in cases {
        assert_reported(case, &world, expected);
    }
    let world = stuck(hosted("{}"), old);
    assert!(world.audit().findings[0].message.contains("role=gone, which HostedCluster hub/a.b does not declare"));

    let by_namespace = policy("z", "{targets: [{namespaces: {names: [hub-a-b]}}], nodeSelector: {role: gone}}");
    let both = world.policies.iter().cloned().chain([by_namespace]).collect::<Vec<_>>();
    assert_eq!(findings(&world.policies(both).evaluate().reports[0]), [""; 0], "another policy gave it the selector");
}

#[test]
fn a_request_serving_pod_is_reported_on_a_node_of_another_size_class() {
    let serving = "metadata: {labels: {hypershift.openshift.io/request-serving-component: 'true'}}";
    let labelled = "labels: {hypershift.openshift.io/hosted-cluster-size: large}";
    let selecting = |size: &str| {
        format!(
            "annotations: {{hypershift.openshift.io/topology: dedicated-request-serving-components,
            hypershift.openshift.io/request-serving-node-additional-selector: hypershift.openshift.io/cluster-size={size}}}"
        )
    };
    let shared = selecting("large").replace("dedicated-request-serving-components", "shared");
    let wrong = Some("Misplaced WrongSizeClass");
    let cases = [
        ("the right size", labelled, Some("large"), serving, None),
        ("a smaller node", labelled, Some("small"), serving, wrong),
        ("by the selector alone", &selecting("large"), Some("small"), serving, wrong),
        ("the selector is behind", &format!("{labelled}, {}", selecting("small")), Some("small"), serving, wrong),
        ("no size, where one is required", &selecting("large"), None, serving, wrong),
        ("no size, on shared nodes", labelled, None, serving, None),
        ("a selector that HyperShift ignores", &shared, Some("small"), serving, None),
        ("another component", labelled, Some("small"), "{}", None),
        ("a cluster without a size", "", Some("small"), serving, None),
    ];
    for (case, metadata, size, patch, expected) in cases {
        let node = json!({"metadata": {"labels": {"hypershift.openshift.io/cluster-size": size}}}).to_string();
        for spec in ["{}", INFRA] {
            let world = (hosted("{}").infra(&node))
                .object("HostedCluster", "hub/a.b", &format!("{{metadata: {{{metadata}}}, spec: {spec}}}"))
                .pod("p", "infra-a", &[HOSTED, STEERED, patch])
                .pod("sibling", "infra-b", &[HOSTED, STEERED]);
            assert_reported(&format!("{case}, with {spec}"), &world, expected);
        }
    }
}

#[test]
fn a_subscription_without_a_csv_is_unchecked() {
    let failed = "{conditions: [{type: A, status: 'False'}, {type: ResolutionFailed, status: 'True', message: clash}]}";
    let lost = |config: &str| {
        subscribed("{}").object("Subscription", "app/s", &format!("{{spec: {{config: {config}}}, status: {failed}}}"))
    };
    let copy = "{spec: {install: {spec: {deployments: [{name: op}]}}}, status: {reason: Copied}}";
    // Whether an audit reports it, and whether the agent does.
    let cases = [
        ("it names one", subscribed(INFRA), false, false),
        ("its operator is there", lost(INFRA), true, true),
        ("only a copied CSV is there", lost(INFRA).object("ClusterServiceVersion", "app/v1", copy), true, false),
        ("the CSV is another's", lost(INFRA).object("Subscription", "app/t", "status: {currentCSV: v1}"), true, false),
        ("nothing is declared", lost("{}"), false, false),
        ("only the policy asks", lost("{}").by_owner("nodeSelector: {role: infra}"), true, true),
        ("it is not targeted", lost(INFRA).by_owner("targets: [{subscriptions: {names: [t]}}]"), false, false),
    ];
    for (case, world, in_audit, by_agent) in cases {
        let reports = [(audit(&world.cluster, &world.policies), in_audit), (world.evaluate().reports, by_agent)];
        for (reports, is_reported) in reports {
            assert_eq!(findings(&reports[0]), Vec::from_iter(is_reported.then_some("Unchecked NoCSV s")), "{case}");
            assert_eq!(reports[0].compliant, !is_reported, "{case}");
        }
    }
    assert!(lost(INFRA).finding("s").message.ends_with("OLM says: ResolutionFailed: clash"));
}

#[test]
fn a_stuck_unpack_pod_is_reported_once() {
    let from = |world: World, source: &str| {
        let subscription = format!("{{spec: {{sourceNamespace: {source}}}, status: {{currentCSV: v1}}}}");
        world.by_owner("{}").object("Subscription", "operators/s", &subscription)
    };
    let stuck = |world: World| world.pod("p", "", &[UNPACK, UNSCHEDULABLE]);
    let narrowed = |matched| from(World::new(), "app").by_owner(&format!("targets: [{{subscriptions: {matched}}}]"));
    let both = "targets: [{subscriptions: {}}, {catalogSources: {}}]";
    let run_level = "labels: {openshift.io/run-level: '0'}";
    let pending = Some("Pending UnpackPending");
    let cases = [
        ("in the source namespace", stuck(from(World::new(), "app")), pending),
        ("in another one", stuck(from(World::new(), "olm")), None),
        ("by the Subscription's namespace", stuck(narrowed("{namespaces: {names: [operators]}}")), pending),
        ("another Subscription's", stuck(narrowed("{names: [t]}")), None),
        ("it runs", from(World::new(), "app").pod("p", "worker", &[UNPACK]), None),
        ("it is going away", from(World::new(), "app").pod("p", "", &[UNPACK, UNSCHEDULABLE, TERMINATING]), None),
        ("another pod", from(World::new(), "app").pod("p", "", &[UNSCHEDULABLE]), None),
        ("a protected namespace", stuck(from(World::new().namespace("app", run_level), "app")), None),
        ("a catalog that declares nothing", stuck(catalog("null")), pending),
        ("under both targets", stuck(from(catalog("null"), "app").by_owner(both)), pending),
    ];
    for (case, world, expected) in cases {
        assert_reported(case, &world, expected);
    }
    let unsteered = stuck(from(catalog(INFRA), "app").by_owner(both));
    assert_eq!(findings(&unsteered.evaluate().reports[0]), ["Misplaced NotRecreated p"]);
}
