//! Files as GitOps repositories and support archives hold them.

use berth_sandbox::Binaries;
use tempfile::TempDir;
use tokio::process::Command;

use crate::harness::*;

const PLACEMENT: &str =
    "apiVersion: cluster.open-cluster-management.io/v1beta1\nkind: Placement\nmetadata: {name: web}\n";
const FLEET: &str = "
{apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: east}, spec: {}}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSet
metadata: {name: all}
spec: {clusterSelector: {selectorType: LabelSelector, labelSelector: {}}}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: all}
spec: {clusterSet: all}
";

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

async fn run_in(folder: &TempDir, command: &str) -> Output {
    let kubectl = Binaries::locate().await.unwrap().path("kubectl");
    let mut berth = Command::new(BERTH);
    berth.args(command.split(' ')).current_dir(folder).env("PATH", kubectl.parent().unwrap());
    run(berth.env("KUBECONFIG", "/dev/null")).await
}

#[tokio::test]
async fn a_kustomize_folder_is_rendered_or_refused() {
    let typed = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n";
    for (name, head) in [("kustomization.yaml", typed), ("kustomization.yml", ""), ("Kustomization", "")] {
        let folder = folder(&[
            ("fleet.yaml", FLEET),
            ("base/kustomization.yaml", "resources: [web.yaml]"),
            ("base/web.yaml", &format!("{PLACEMENT}spec: {{numberOfClusters: 0}}")),
            (&format!("overlay/{name}"), &format!("{head}resources: [../base]\npatches: [{{path: a.yaml}}]")),
            ("overlay/a.yaml", &format!("{PLACEMENT}spec: {{tolerations: [{{operator: Exists}}]}}")),
        ]);
        for command in ["plan", "audit", "convert", "status", "validate", "explain placement web", "explain pod web"] {
            run_in(&folder, &format!("{command} -f overlay")).await.error("use -k overlay");
        }
        let plan = parse(&run_in(&folder, "plan -f fleet.yaml -k overlay -o json").await.success());
        let spec = &plan["items"][0]["spec"];
        assert_eq!((&spec["numberOfClusters"], &spec["tolerations"][0]["operator"]), (&0.into(), &"Exists".into()));
        run_in(&folder, "plan -k .").await.error("kubectl cannot render .");
    }
}

#[tokio::test]
async fn a_version_that_no_hub_serves_is_named() {
    let old = FLEET.replace("v1beta2\nkind: ManagedClusterSetBinding", "v1beta1\nkind: ManagedClusterSetBinding");
    let folder = folder(&[("fleet.yaml", &old), ("web.yaml", &format!("{PLACEMENT}spec: {{}}"))]);
    for command in ["plan", "status", "explain placement web"] {
        let said = run_in(&folder, &format!("{command} -f .")).await.stderr;
        assert!(
            said.contains("fleet.yaml:9: a hub refuses a ManagedClusterSetBinding of v1beta1"),
            "{command}: {said}"
        );
    }
    assert_eq!(run_in(&folder, "validate -f .").await.code, Some(1));
}

#[tokio::test]
async fn status_is_not_healthy_after_it_has_skipped_something() {
    let sound =
        "{apiVersion: cluster.open-cluster-management.io/v1beta1, kind: Placement, metadata: {name: a}, spec: {},
        status: {conditions: [{type: PlacementSatisfied, status: 'True', reason: R, message: '',
        lastTransitionTime: '2025-01-01T00:00:00Z'}]}}";
    let policy = "{apiVersion: berth.dev/v1alpha1, kind: NodePlacement, metadata: {name: a}, status: {unknown: '1'}}";
    let cases = [
        ("{apiVersion: v1, kind: ConfigMap}".into(), 0),
        (policy.into(), 1),
        (policy.replace("NodePlacement", "Nodeplacement"), 1),
        (policy.replace("NodePlacement", "PlacementPolicy"), 1),
        (policy.replace("berth.dev", "berth.io"), 1),
        (sound.replace("management", "managment"), 1),
    ];
    for (other, code) in cases {
        let status = run_in(&folder(&[("a.yaml", sound), ("b.yaml", &other)]), "status -f .").await;
        let is_warned = status.stderr.contains("b.yaml:1: ");
        assert_eq!((status.code, is_warned), (Some(code), code == 1), "{other}: {status:?}");
    }
}

#[tokio::test]
async fn an_archive_reads_like_its_objects_once_each() {
    let dump = std::fs::read_to_string(format!("{ROOT}/examples/status/east-1.yaml")).unwrap();
    let budget =
        "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: all, namespace: openshift-console},
        spec: {selector: {}}, status: {disruptionsAllowed: 1, currentHealthy: 2, desiredHealthy: 1, expectedPods: 2}}";
    let policy = std::fs::read_to_string(format!("{ROOT}/examples/infra-nodes/node-placement.yaml")).unwrap();
    let once = [("dump.yaml", &*dump), ("ns/budget.yaml", budget), ("policy.yaml", &policy)];
    let more = [("ns/again.yaml", budget), ("etcd/alarms.json", "[]"), ("version.yaml", "client: 4.20")];
    let clean = run_in(&folder(&once), "audit -R -f . -o json").await;
    let archive = run_in(&folder(&[once, more].concat()), "audit -R -f . -o json").await;
    assert_eq!((archive.code, &archive.stdout), (Some(1), &clean.stdout), "{}", archive.stderr);
    assert!(archive.stderr.contains("skipped 2 files with no Kubernetes object"), "{}", archive.stderr);

    let headless = ("headless.yaml", "spec: {placementRef: {name: a}}");
    run_in(&folder(&[once[0], headless]), "status -R -f .").await.error("it needs apiVersion and kind");

    let set = "# Its value lacks quotes.
{apiVersion: machine.openshift.io/v1beta1, kind: MachineSet, metadata: {name: a, annotations: {size: 6}}}";
    run_in(&folder(&[once[0], ("sets.yaml", set)]), "audit -f .").await.error("sets.yaml:2: cannot read MachineSet");
}

#[tokio::test]
async fn an_insights_archive_gives_its_nodes_and_pods_their_kinds() {
    let node = r#"{"metadata": {"name": "worker"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}"#;
    let pod = r#"{"metadata": {"name": "console", "namespace": "openshift-console",
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "console", "uid": "1"}]},
        "spec": {"nodeName": "worker", "containers": [{"name": "main"}]}, "status": {"phase": "Running"}}"#;
    let policy = std::fs::read_to_string(format!("{ROOT}/examples/infra-nodes/node-placement.yaml")).unwrap();
    let archive = folder(&[
        ("policy.yaml", &policy),
        ("insights/insights-operator/gathers.json", r#"{"status_reports": []}"#),
        ("insights/config/node/worker.json", node),
        ("insights/config/pod/openshift-console/console.json", pod),
        ("insights/conditional/namespaces/openshift-console/pods/console/console.json", pod),
    ]);
    let audit = run_in(&archive, "audit -R -f insights policy.yaml -o json").await;
    assert_eq!((audit.code, &parse(&audit.stdout)["policies"][0]["checked"]), (Some(1), &1.into()), "{audit:?}");
    assert!(audit.stderr.contains("only a few of the cluster's pods") && audit.stderr.contains("skipped 2 files"));

    let mut inside = Command::new(BERTH);
    inside.args(["audit", "-R", "-f", ".", "../../policy.yaml", "-o", "json"]);
    assert_eq!(run(inside.current_dir(archive.path().join("insights/config"))).await.stdout, audit.stdout);
    run_in(&folder(&[("insights.tar.gz", "\u{1f}")]), "audit -f insights.tar.gz").await.error("unpack it");
}

#[tokio::test]
async fn validate_names_every_fault_of_an_object_once() {
    let policy = "apiVersion: berth.dev/v1alpha1
kind: NodePlacement
metadata:
  name: infra
  lables: {team: blue}
  labels: {team: dark blue}
spec:
  mode: evict
  targets: [{namespaces: {names: [shop]}}]
  nodeSelector: {infra: true}
  eviction: {timeout: ten minutes}
";
    let placement =
        format!("{PLACEMENT}spec: {{decisionStrategy: {{groupStrategy: {{clustersPerDecisionGroup: 120%}}}}}}");
    let output =
        run_in(&folder(&[("a.yaml", policy), ("b.yaml", &placement)]), "validate -f a.yaml b.yaml -o json").await;
    let faults = parse(&output.stdout)["faults"].take();
    let places = Vec::from_iter(faults.as_array().unwrap().iter().map(|fault| &fault["place"]));
    assert_eq!(
        places,
        ["a.yaml:5", "a.yaml:6", "a.yaml:8", "a.yaml:10", "a.yaml:7", "a.yaml:11", "b.yaml:4"],
        "{faults:#}"
    );
}

#[tokio::test]
async fn validate_refuses_the_names_and_formats_that_an_api_server_does() {
    let cluster = "apiVersion: cluster.open-cluster-management.io/v1\nkind: ManagedCluster\nmetadata: {name: east}\n";
    let placement = |metadata: &str| format!("{}spec: {{}}", PLACEMENT.replace("name: web", metadata));
    let cases = [
        (placement("name: web, annotations: {Example.com/Owner: a}"), ""),
        (placement("name: web, annotations: {my owner: a}"), "is not a valid annotation key"),
        (placement("name: web, namespace: Shop"), "is not a valid name"),
        (
            format!("{PLACEMENT}spec: {{decisionStrategy: {{groupStrategy: {{clustersPerDecisionGroup: 1.5}}}}}}"),
            "must be a whole number or text",
        ),
        (format!("{cluster}spec: {{taints: [{{key: a, effect: NoSelect, timeAdded: yesterday}}]}}"), "must be a time"),
    ];
    for (text, fault) in cases {
        let output = run_in(&folder(&[("a.yaml", &text)]), "validate -f a.yaml").await;
        assert!(output.code == Some((!fault.is_empty()).into()) && output.stdout.contains(fault), "{output:?}");
    }
}

#[test]
fn the_editor_schemas_take_every_sound_example_and_no_misspelt_one() {
    let (mut checked, mut refused) = (0, Vec::new());
    let folders = std::fs::read_dir(format!("{ROOT}/examples")).unwrap().map(|entry| entry.unwrap().path());
    let files = folders.flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.is_file()) {
        for object in documents(&std::fs::read_to_string(&file).unwrap()).unwrap() {
            let Some((group, version)) = object["apiVersion"].as_str().and_then(|api| api.split_once('/')) else {
                continue;
            };
            let kind = object["kind"].as_str().unwrap().to_lowercase();
            let Ok(schema) = std::fs::read_to_string(format!("{ROOT}/schemas/{group}/{kind}_{version}.json")) else {
                continue;
            };
            let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
            compiler.add_resource("kind.json", parse(&schema)).unwrap();
            let schema = compiler.compile("kind.json", &mut schemas).unwrap();
            checked += 1;
            if schemas.validate(&object, schema).is_err() {
                refused.push(file.strip_prefix(ROOT).unwrap().display().to_string());
            }
        }
    }
    assert!(checked > 20, "only {checked} objects have a schema");
    assert_eq!(refused, ["examples/validate/policy.yaml"]);
}

#[tokio::test]
async fn an_invalid_policy_passes_no_plan() {
    offline(&["plan", "-f", "examples/validate/policy.yaml"]).await.error("policy.yaml:13: spec.eviction.timeout: ");
    let validated = offline(&["validate", "-f", "examples/validate/policy.yaml", "-o", "json"]).await;
    assert_eq!((validated.code, parse(&validated.stdout)["faults"].as_array().map(Vec::len)), (Some(1), Some(3)));
    offline(&["validate", "-f", "examples/infra-nodes"]).await.success();
}
