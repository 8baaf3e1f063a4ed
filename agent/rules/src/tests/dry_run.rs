//! The manifest of the dry run, and how the API server's answer is checked.

use k8s_openapi::api::core::v1::ResourceQuota;

use super::*;

fn record(owner: &str) -> Move {
    World::new().policy("eviction: {allow: [StatefulSet]}").pair(&[owner]).evaluate().next.unwrap().record
}

fn reason(outcome: Result<Move, Denial>) -> String {
    outcome.map_or_else(|denial| denial.wording().reason.into(), |record| record.room_on)
}

#[test]
fn the_dry_run_is_of_the_template_and_blocks_no_deletion() {
    let owner = replica_set("spec: {fieldOfANewerKubernetes: 1}");
    let manifest = replacement_manifest(&record("{}"), &owner, &json!(pod("web-1", "worker", &[&requesting("1")])));
    assert_eq!(manifest["spec"], owner["spec"]["template"]["spec"]);
    let expected = "{generateName: web-, namespace: app, labels: {app: web}, annotations: {berth.dev/replaces: web-1},
        ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true, blockOwnerDeletion: false}]}";
    assert_eq!(manifest["metadata"], yaml::<Value>(expected));
}

#[test]
fn a_member_of_a_stateful_set_keeps_its_identity_under_another_name() {
    let template = "spec: {volumes: [{name: data, emptyDir: {}}, {name: tmp, emptyDir: {}}]}";
    let owner =
        patched(replica_set(template), &["spec: {serviceName: db, volumeClaimTemplates: [{metadata: {name: data}}]}"]);
    let running =
        json!(pod("web-1", "worker", &["metadata: {labels: {apps.kubernetes.io/pod-index: '1', leader: me}}"]));
    let manifest = replacement_manifest(&record(&owned_by("apps/v1", "StatefulSet")), &owner, &running);
    assert_eq!(manifest["metadata"]["labels"], yaml::<Value>("{app: web, apps.kubernetes.io/pod-index: '1'}"));
    let expected = "{containers: [{name: main}], hostname: web-1, subdomain: db,
        volumes: [{name: data, persistentVolumeClaim: {claimName: data-web-1}}, {name: tmp, emptyDir: {}}]}";
    assert_eq!((&manifest["metadata"]["name"], &manifest["spec"]), (&Value::Null, &yaml(expected)));
}

#[test]
fn a_catalog_pod_is_copied_without_its_node_and_berths_patch() {
    let record = record(&owned_by("operators.coreos.com/v1alpha1", "CatalogSource"));
    let steered = annotated("berth.dev/placed-by: hub/p, berth.dev/unsteered: '{}'");
    let cases = [
        ("{}", "{}", "{role: infra}"),
        (&*steered, "{}", "{kubernetes.io/os: linux}"),
        (&*steered, "spec: {grpcPodConfig: {nodeSelector: {master: ''}}}", "{master: ''}"),
    ];
    for (annotations, catalog, selector) in cases {
        let running = json!(pod("web-1", "worker", &[STEERED, annotations, "spec: {priority: 7}"]));
        let manifest = replacement_manifest(&record, &yaml(catalog), &running);
        assert_eq!(manifest["spec"]["nodeSelector"], yaml::<Value>(selector), "{annotations} {catalog}");
        assert_eq!(manifest["metadata"]["annotations"], json!({REPLACES: "web-1"}));
        assert!(manifest["spec"]["nodeName"].is_null() && manifest["spec"]["priority"].is_null(), "{manifest}");
    }
}

#[test]
fn only_a_replacement_that_comes_back_steered_and_fits_is_approved() {
    let scc = |name, subject| {
        annotated(&format!("openshift.io/scc: {name}, security.openshift.io/validated-scc-subject-type: {subject}"))
    };
    let cases = [
        ("{}".into(), "infra-a"),
        ("spec: {nodeSelector: {zone: b}}".into(), "infra-b"),
        ("spec: {nodeSelector: {pool: apps}}".into(), "NoNodeFits"),
        (requesting("3"), "NoNodeFits"),
        ("spec: {nodeSelector: {role: old}}".into(), "ReplacementNotSteered"),
        ("spec: {tolerations: null}".into(), "ReplacementNotSteered"),
        ("spec: {nodeName: worker}".into(), "PreBound"),
        ("spec: {schedulerName: fargate-scheduler}".into(), "OtherScheduler"),
        ("spec: {schedulingGates: [{name: kueue}]}".into(), "SchedulingGated"),
        (scc("anyuid", "user"), "AdmissionRefused"),
        (scc("anyuid", "serviceaccount"), "infra-a"),
        (scc("restricted-v2", "user"), "infra-a"),
        (scc("restricted-but-privileged", "user"), "AdmissionRefused"),
    ];
    let world = World::new().pair(&[]);
    let candidate = world.evaluate().next.unwrap();
    for (admission, expected) in cases {
        let admitted = pod("generated", "", &[STEERED, &admission]);
        assert_eq!(reason(candidate.approve(&world.cluster, &[], &admitted)), expected, "{admission}");
    }
    let record = candidate.approve(&world.cluster, &[], &pod("generated", "", &[STEERED, &requesting("2")])).unwrap();
    assert_eq!(record.requests["cpu"].0, "2", "other moves leave room for what admission returned");
}

#[test]
fn without_an_answer_the_replacement_is_taken_to_get_all_that_admission_gave_the_pod() {
    let apps = "spec: {nodeSelector: {pool: apps}}";
    let cases: [(&[&str], _, _); 4] = [
        (&[], "{}", "infra-a"),
        (&[apps], apps, "infra-a"),
        (&[apps], "{}", "NoNodeFits"),
        (&[&requesting("3"), "metadata: {generation: 2}"], "{}", "NoNodeFits"),
    ];
    for (running, template, expected) in cases {
        let world = World::new().policy("strategy: Replace").pair(running).template(template);
        let candidate = world.evaluate().next.unwrap();
        let workload = Workload::read("app", &candidate.record.owner, Some(&replica_set(template)));
        let requests = Resources::clone(&world.cluster.pods["app"]["web-1"].requests);
        assert_eq!(
            reason(candidate.approve_prediction(&world.cluster, &[], &workload, requests, &[])),
            expected,
            "{running:?}"
        );
    }
    for (namespace, refusal, expected) in [
        ("app", "exceeded quota: own, requested", "AdmissionRefused"),
        ("app", "violates PodSecurity", "infra-a"),
        ("other", "exceeded quota: own, requested", "infra-a"),
        ("other", "exceeded quota: team, requested", "AdmissionRefused"),
    ] {
        let failure = format!(
            "status: {{replicas: 0, conditions: [{{type: ReplicaFailure, status: 'True', message: '{refusal}'}}]}}"
        );
        let metadata = format!("metadata: {{namespace: {namespace}, name: rival, uid: rival}}");
        let rival: Value = patched(replica_set("{}"), &[&metadata, &failure]);
        let world = World::new().namespace("other", "{}").pair(&[]);
        let world = world.object("ReplicaSet", &format!("{namespace}/rival"), &rival.to_string());
        let candidate = world.evaluate().next.unwrap();
        let workload = Workload::read("app", &candidate.record.owner, Some(&replica_set("{}")));
        let outcome =
            candidate.approve_prediction(&world.cluster, &[], &workload, Resources::default(), &["team".into()]);
        assert_eq!(reason(outcome), expected, "another owner's pods are refused in {namespace}: {refusal}");
    }
}

#[test]
fn every_quota_must_have_room_once_the_running_pod_is_gone() {
    let refusal =
        r#"pods "web-x" is forbidden: exceeded quota: first, requested: pods=1,requests.memory=1Gi, used: pods=2"#;
    assert_eq!(QuotaExceeded::parse(&format!("admission webhook \"a\" denied the request: {refusal}")), None);
    assert_eq!(QuotaExceeded::parse(r#"pods "web-x" is forbidden: failed quota: q: must specify cpu"#), None);

    let spec = |cpu| -> core::PodSpec {
        yaml(&format!("containers: [{{name: c, resources: {{requests: {{cpu: {cpu}m}}, limits: {{cpu: {cpu}m}}}}}}]"))
    };
    let full =
        |resource, amount| format!("status: {{hard: {{{resource}: '{amount}'}}, used: {{{resource}: '{amount}'}}}}");
    let scoped = |scope| format!("{{spec: {{{scope}}}, status: {{hard: {{pods: '0'}}, used: {{pods: '0'}}}}}}");
    let class =
        |operator| format!("scopeSelector: {{matchExpressions: [{{scopeName: PriorityClass, operator: {operator}}}]}}");
    let cases = [
        // The quota, the millicores of the replacement of a pod with 500, and whether there is room.
        (full("pods", "2"), 500, true),
        (full("count/pods", "2"), 500, true),
        (full("cpu", "1"), 500, true),
        (full("cpu", "1"), 501, false),
        (full("requests.cpu", "1"), 501, false),
        (full("limits.cpu", "1"), 501, false),
        (full("secrets", "0"), 500, true),
        (full("requests.memory", "1Gi"), 500, false),
        ("status: {hard: {pods: '1'}, used: {pods: '2'}}".into(), 500, false),
        ("status: {hard: {pods: '9'}}".into(), 500, false),
        (scoped("scopes: [BestEffort]".into()), 500, true),
        (scoped("scopes: [Terminating]".into()), 500, true),
        (scoped(class("Exists")), 500, true),
        (scoped(class("DoesNotExist")).replace("used: {pods: '0'}", "used: {pods: '2'}"), 500, false),
    ];
    for (quota, cpu, has_room) in cases {
        let quotas: [ResourceQuota; 2] =
            [yaml("metadata: {name: first}"), patched(json!({"metadata": {"name": "second"}}), &[&quota])];
        let outcome = QuotaExceeded::parse(refusal).unwrap().check(&quotas, &spec(500), &spec(cpu));
        assert_eq!(outcome.is_ok(), has_room, "{quota} with {cpu}: {outcome:?}");
    }
}

#[test]
fn a_replacement_under_a_full_quota_requests_what_admission_would_add() {
    let container = |name, cpu| format!("{{name: {name}, resources: {{requests: {{cpu: '{cpu}'}}}}}}");
    let spec = |containers: &[String]| yaml(&format!("containers: [{}]", containers.join(", ")));
    let running = spec(&[container("main", "500m"), container("sidecar", "1")]);
    let template = spec(&[container("main", "3")]);
    let quotas = [yaml("metadata: {name: q}")];
    for (requested, expected) in [("pods=1", "4"), ("requests.cpu=5", "5"), ("cpu=5", "5"), ("limits.cpu=5", "4")] {
        let refusal = format!(r#"pods "x" is forbidden: exceeded quota: q, requested: {requested}, used: pods=2"#);
        let exceeded = QuotaExceeded::parse(&refusal).unwrap();
        assert_eq!(
            exceeded.check(&quotas, &running, &template).unwrap().quantities()["cpu"].0,
            expected,
            "{requested}"
        );
        assert!(exceeded.check(&[], &running, &template).is_err(), "a quota that cannot be read has no known room");
    }
}

#[test]
fn a_move_waits_while_its_replacement_and_an_earlier_ones_may_need_the_same_room() {
    let whole_node = requesting("2");
    let world = World::new().policy("eviction: {maxUnavailable: 2, allow: [SingleReplica]}");
    let mut world = world.pod("first", "worker", &[&whole_node]);
    world.moves.push(world.evaluate().next.unwrap().record);
    let world = world.pod("second", "worker", &[&whole_node, &owned_by("v1", "ReplicationController")]);
    let candidate = world.evaluate().next.unwrap();
    let created = world.clone().pod("third", "infra-a", &["metadata: {creationTimestamp: '1970-01-01T00:16:41Z'}"]);
    let only_b = "spec: {nodeSelector: {zone: b}}";
    let no_requests = requesting("0");
    for (world, own, expected) in [
        (&world, "{}", "Queued"),
        (&world, only_b, "Queued"),
        (&world, &no_requests, "infra-a"),
        (&created, only_b, "infra-b"),
    ] {
        let admitted = pod("generated", "", &[STEERED, &whole_node, own]);
        assert_eq!(reason(candidate.approve(&world.cluster, &world.moves, &admitted)), expected, "{own}");
    }
}
