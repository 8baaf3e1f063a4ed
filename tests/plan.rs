//! The commands that only read: on files, and against the decisions of a real hub.

use berth_sandbox::ControlPlane;
use serde_json::json;
use tokio::process::Command;

use crate::harness::*;

#[tokio::test]
async fn a_misconfigured_placement_is_in_the_output_with_its_condition() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, include_str!("../examples/plan/web.yaml").replace("Memory}", "Memroy}")).unwrap();
    let files = ["-f", "examples/plan/fleet.yaml", file.path().to_str().unwrap(), "-o", "json"];

    let planned = offline(&[&["plan"][..], &files].concat()).await;
    let explained = offline(&[&["explain", "placement", "web"][..], &files].concat()).await;

    assert_eq!([planned.code, explained.code], [Some(1); 2]);
    let fault = condition(&parse(&planned.stdout)["items"][0], "PlacementMisconfigured").clone();
    assert!(fault["status"] == "True" && fault["message"].to_string().contains("Memroy"), "{fault}");
    assert!(parse(&explained.stdout)["obstacle"].to_string().contains("Memroy"));
    offline(&["plan", "-f", "absent.yaml"]).await.error("cannot read absent.yaml");
    offline(&["explain", "placement", "wbe", "-f", "examples/plan"]).await.error("the Placements are: shop/web");
}

/// A hub that decides as OCM does, with the objects in `examples/plan`.
async fn hub_with_the_examples() -> Fleet {
    let fleet = Fleet::hub_only(&["--controllers=placement", "--strict-ocm"]).await;
    let hub = &fleet.hub;
    kubectl(hub, &["create", "namespace", "shop"]).await.success();
    kubectl(hub, &["apply", "-f", &format!("{ROOT}/examples/plan")]).await.success();
    for cluster in documents(include_str!("../examples/plan/fleet.yaml")).unwrap()[2]["items"].as_array().unwrap() {
        let name = cluster["metadata"]["name"].as_str().unwrap();
        hub.patch_status("ManagedCluster", name, cluster.get("status").cloned().unwrap_or(json!({}))).await.unwrap();
    }
    wait_condition(hub, "Placement", "shop/web", "PlacementSatisfied", "True").await;
    fleet
}

#[tokio::test(flavor = "multi_thread")]
async fn a_preview_equals_what_the_hub_decides() {
    let fleet = hub_with_the_examples().await;
    let hub = &fleet.hub;
    let planned = parse(&offline(&["plan", "-f", "examples/plan", "-o", "json"]).await.success())["items"].take();
    let decided = async || Ok(hub.get("PlacementDecision", "shop/web-decision-1").await?["status"].take());
    eventually_eq("the hub's decision", planned[1]["status"].clone(), decided).await;
    assert_eq!(hub.get("Placement", "shop/web").await.unwrap()["spec"], planned[0]["spec"], "the same defaults");

    let dump = hub.dir().join("dump.yaml");
    let kinds = "managedclusters,managedclustersets,managedclustersetbindings,placements,placementdecisions";
    std::fs::write(&dump, kubectl(hub, &["get", kinds, "-A", "-oyaml", "--show-managed-fields"]).await.success())
        .unwrap();
    let live = berth(hub, &["explain", "placement", "web", "-n", "shop"]).await.success();
    let from_dump = offline(&["explain", "placement", "web", "-f", dump.to_str().unwrap()]).await;
    assert_eq!((&*from_dump.stderr, &from_dump.stdout), ("", &live));
    assert!(live.starts_with("Placement shop/web selects 2 of 5 clusters"), "{live}");
    berth(hub, &["explain", "placement", "web"]).await.error("choose its namespace with -n");
}

#[tokio::test]
async fn a_command_without_permission_fails_in_one_sentence() {
    let fleet = hub_with_the_examples().await;
    let hub = &fleet.hub;
    kubectl(hub, &["create", "serviceaccount", "nobody", "-n", "shop"]).await.success();
    let nobody = hub.kubeconfig_for("shop", "nobody").await.unwrap();
    for command in ONLINE {
        fails_in_one_sentence(&nobody, command, "; ask for that permission").await;
    }
}

#[tokio::test]
async fn a_command_on_a_cluster_that_is_no_hub_fails_in_one_sentence() {
    let fleet = hub_with_the_examples().await;
    let hub = &fleet.hub;
    let crd = "managedclusters.cluster.open-cluster-management.io";
    kubectl(hub, &["delete", "crd", crd, "--timeout=60s"]).await.success();
    eventually_eq("the exit code", Some(2), async || Ok(berth(hub, &["plan", "--live"]).await.code)).await;
    for command in ["status", "plan --live", "explain placement web", "token list"] {
        fails_in_one_sentence(&hub.kubeconfig, command, " with --context").await;
    }
}

#[tokio::test]
async fn a_command_without_an_api_server_fails_in_one_sentence() {
    let mut cluster = Standalone::start(Role::Bare, 0).await;
    cluster.plane.apiserver.kill();
    for command in ONLINE {
        fails_in_one_sentence(&cluster.kubeconfig, command, "the API server does not answer").await;
    }
}

const ONLINE: [&str; 10] = [
    "approve web",
    "status",
    "status --watch",
    "plan --live",
    "audit",
    "explain placement web",
    "explain pod web-0",
    "token create",
    "token list",
    "token revoke 3f9a1c0b77de",
];

async fn fails_in_one_sentence(kubeconfig: &std::path::Path, command: &str, words: &str) {
    let output = run(Command::new(BERTH).args(command.split(' ')).env("KUBECONFIG", kubeconfig)).await;
    let has_remedy = output.stderr.contains("; ");
    assert!(output.stdout.is_empty() && output.stderr.lines().count() == 1 && has_remedy, "{command}: {output:?}");
    output.error(words);
}

/// What the manual shows for a command that needs a hub.
fn shown(command: &str) -> &'static str {
    let (_, rest) = include_str!("../docs/cli/plan.md").split_once(&format!("```text\n$ berth {command}\n")).unwrap();
    rest.split("```").next().unwrap()
}

async fn wait_selected(hub: &ControlPlane, placement: &str, clusters: &[&str]) {
    let entries = Vec::from_iter(clusters.iter().map(|name| json!({"clusterName": name, "reason": ""})));
    let decided = async || Ok(hub.get("PlacementDecision", &format!("{placement}-decision-1")).await?["status"].take());
    eventually_eq(placement, json!({"decisions": entries}), decided).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_plan_foretells_what_apply_does_and_only_lists() {
    let fleet = hub_with_the_examples().await;
    let hub = &fleet.hub;
    let admin = async |command: &str| {
        let args = Vec::from_iter(command.split(' ').map(|arg| arg.replace("./", &format!("{ROOT}/"))));
        kubectl(hub, &Vec::from_iter(args.iter().map(String::as_str))).await.success()
    };
    let allow = async |role: &str, kinds: &str| {
        admin(&format!("create clusterrole {role} --verb=list --resource={kinds}")).await;
        admin(&format!("create clusterrolebinding {role} --clusterrole={role} --serviceaccount=shop:reader")).await;
    };
    admin("create serviceaccount reader -n shop").await;
    let reader = hub.kubeconfig_for("shop", "reader").await.unwrap();
    let plan = async |args: &str| {
        let args = ["plan", "--live"].into_iter().chain(args.split_whitespace());
        run(Command::new(BERTH).args(args).current_dir(ROOT).env("KUBECONFIG", &reader)).await
    };
    let wait_for_code = async |args: &str, code: i32| {
        eventually_eq("the exit code", Some(code), async || Ok(plan(args).await.code)).await;
    };

    // A hub as OCM has it, without Berth's own CRDs.
    plan("").await.error("ask for that permission");
    let kinds = "managedclusters,managedclustersets,managedclustersetbindings,placements,placementdecisions";
    allow("placements", &format!("{kinds},addonplacementscores")).await;
    wait_for_code("", 0).await;
    assert_eq!(plan("").await.success(), "Berth agrees with the hub's decisions for 1 Placement.\n");
    let same = plan("-f examples/plan").await;
    assert_eq!((&*same.stderr, &*same.stdout), ("", "The files change no decision and no policy.\n"));
    let (policy, retire) = ("-f examples/plan/live/policy.yaml", "-f examples/plan/live/retire-west.yaml");
    let early = plan(&format!("{policy} -o json")).await;
    assert!(early.stderr.contains("policy.yaml:18: this hub serves no policies"), "{early:?}");
    assert_eq!(parse(&early.stdout)["changes"]["policies"][0]["gained"], json!(["east-1", "east-2", "west-1"]));

    admin("apply --server-side -f ./crds/nodeplacements.yaml -f ./crds/labelpropagations.yaml").await;
    admin("wait --for=condition=Established crd --all").await;
    admin("create namespace berth-policies").await;
    admin("apply -f ./examples/plan/live/policy.yaml").await;
    allow("policies", "nodeplacements,labelpropagations").await;
    wait_selected(hub, "berth-policies/prod", &["east-1", "east-2", "west-1"]).await;
    wait_for_code("", 0).await;

    // One label moves Placements and a policy that the file does not name.
    admin("label managedcluster west-1 vendor=OpenShift").await;
    let output = plan(retire).await;
    assert_eq!((output.code, &*output.stderr, &*output.stdout), (Some(1), "", shown(&format!("plan --live {retire}"))));
    admin("apply -f ./examples/plan/live/retire-west.yaml").await;
    wait_selected(hub, "shop/web", &["east-1", "east-2"]).await;
    wait_selected(hub, "berth-policies/prod", &["east-1", "east-2"]).await;
    plan(retire).await.success();

    // kubectl removes others' labels along with the last of a file's own, and the plan says so.
    let bare = hub.dir().join("bare.yaml");
    std::fs::write(
        &bare,
        include_str!("../examples/plan/live/retire-west.yaml").replace(", labels: {env: staging}", ""),
    )
    .unwrap();
    let warned = plan(&format!("-f {}", bare.display())).await.stderr;
    assert!(warned.contains("bare.yaml:4: ManagedCluster west-1: kubectl apply also removes labels"), "{warned}");
    kubectl(hub, &["apply", "-f", bare.to_str().unwrap()]).await.success();
    assert_eq!(hub.get("ManagedCluster", "west-1").await.unwrap()["metadata"].get("labels"), None);

    // This hub ignores spreadPolicy, as OCM does.
    let zoned = "
        apiVersion: cluster.open-cluster-management.io/v1beta1
        kind: Placement
        metadata: {name: zoned, namespace: shop}
        spec:
          numberOfClusters: 1
          prioritizerPolicy: {mode: Exact}
          spreadPolicy:
            spreadConstraints: [{topologyKey: zone, topologyKeyType: Label, whenUnsatisfiable: DoNotSchedule}]";
    hub.apply(zoned).await.unwrap();
    wait_selected(hub, "shop/zoned", &["east-1"]).await;
    let output = plan("").await;
    assert_eq!((output.code, &*output.stdout), (Some(1), shown("plan --live")));
    for (args, code) in [("--strict-ocm", 0), ("-n berth-policies", 0), ("-n berth-policies -A", 1), (policy, 0)] {
        assert_eq!(plan(args).await.code, Some(code), "{args}");
    }
    assert!(plan(policy).await.stdout.contains("Even without the files, Berth differs"));
    assert!(plan("-o yaml").await.stdout.contains("avoidedByStrictOcm: 1"));

    // A default does not replace what someone else set on the hub, but it does replace what was last applied.
    let modeless = hub.dir().join("modeless.yaml");
    let text = include_str!("../examples/plan/live/policy.yaml");
    std::fs::write(&modeless, Vec::from_iter(text.lines().filter(|line| !line.starts_with("  mode:"))).join("\n"))
        .unwrap();
    let modeless = format!("-f {}", modeless.display());
    assert!(plan(&modeless).await.stdout.contains(": changed, Audit"));
    admin(&format!("apply {modeless}")).await;
    let name = admin("get nodeplacements -n berth-policies -o name").await;
    admin(&format!(r#"patch {} -n berth-policies --type=merge -p {{"spec":{{"mode":"Evict"}}}}"#, name.trim())).await;
    let kept = plan(&modeless).await;
    assert!(kept.code == Some(0) && kept.stderr.contains("the hub's spec.mode would stay"), "{kept:?}");
    assert!(!admin(&format!("apply {modeless}")).await.contains("configured"));
}

#[tokio::test]
async fn warnings_of_one_sort_are_counted_and_change_no_exit_code() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let api = include_str!("../examples/plan/mistakes/api.yaml");
    let copies = Vec::from_iter((0..100).map(|n| api.replace("name: api", &format!("name: api-{n}"))));
    std::fs::write(&file, copies.join("---\n")).unwrap();

    let output = offline(&["plan", "-f", "examples/plan/fleet.yaml", file.path().to_str().unwrap()]).await;

    let counts = (output.stderr.lines().count(), output.stderr.matches("(and 97 more like it)").count());
    assert_eq!((output.code, counts), (Some(0), (9, 3)), "{}", output.stderr);
}

#[tokio::test]
async fn a_wrong_argument_is_quoted_without_its_control_characters() {
    let output = offline(&["plan", "-o", "a\r\u{9b}2Jb"]).await;
    assert!(!output.stderr.trim_end().contains(char::is_control), "{output:?}");
    output.error("invalid value");
}
