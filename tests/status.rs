//! `berth status` on dumps. Its live checks are in `registration` and `infra`, and its snapshots in the manual.

use std::{process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::timeout,
};

use crate::harness::*;

const HUB: &str = "examples/status/hub.yaml";
const EAST: &str = "examples/status/east-1.yaml";
const WATCH_TIMEOUT: Duration = Duration::from_secs(60);

/// A running `berth status --watch`.
pub struct Watch {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Watch {
    pub fn start(cluster: &ControlPlane, args: &[&str]) -> Self {
        let mut command = Command::new(BERTH);
        command.args(["status", "--watch"]).args(args).env("KUBECONFIG", &cluster.kubeconfig);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    pub async fn until(&mut self, wanted: impl Fn(&str) -> bool) -> String {
        let mut seen = String::new();
        while let Ok(Ok(Some(line))) = timeout(WATCH_TIMEOUT, self.lines.next_line()).await {
            if wanted(&line) {
                return line;
            }
            seen += &format!("{line}\n");
        }
        panic!("the watch showed only:\n{seen}");
    }

    pub async fn interrupt(self) {
        kill_process(Pid::from_raw(self.child.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
        ends_quietly(self.child).await;
    }

    /// Closes the pipe at once. The future waits for the command to notice.
    pub fn close_pipe(self) -> impl Future<Output = ()> {
        drop(self.lines);
        ends_quietly(self.child)
    }
}

async fn ends_quietly(child: Child) {
    let output = timeout(WATCH_TIMEOUT, child.wait_with_output()).await.unwrap().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    // A starved API server may miss a probe.
    assert!(output.status.success() && stderr.lines().all(|line| line.contains("the API server")), "{output:?}");
}

fn sample(path: &str) -> Vec<Value> {
    documents(&std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap()).unwrap()
}

async fn status(items: &[Value], args: &[&str]) -> Output {
    on_dump(&[&["status"], args].concat(), items).await
}

async fn on_dump(args: &[&str], items: &[Value]) -> Output {
    let file = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).unwrap();
    offline(&[args, &["-f", file.path().to_str().unwrap()]].concat()).await
}

async fn picture(items: &[Value], args: &[&str]) -> Value {
    let output = status(items, &[args, &["-o", "json"]].concat()).await;
    let picture = parse(&output.stdout);
    assert_eq!(output.code, Some((picture["healthy"] != true).into()), "{output:?}");
    picture
}

/// Those fields of each item in a list.
fn pick(list: &Value, fields: &[&str]) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| Value::from_iter(fields.iter().map(|field| item[field].clone())))
        .collect()
}

#[tokio::test]
async fn json_has_the_documented_fields_worst_first() {
    let (hub, east) = (sample(HUB), sample(EAST));
    let fleet = picture(&hub, &[]).await;
    assert_eq!(json!([fleet["view"], fleet["healthy"]]), json!(["fleet", false]));
    assert_eq!(
        pick(&fleet["clusters"], &["name", "state", "taints"]),
        json!([
            ["west-1", "Unknown", []],
            ["edge-1", "NotAccepted", []],
            ["east-1", "Available", ["gpu=true:NoSelect"]],
            ["east-2", "Available", []]
        ])
    );
    assert_eq!(
        pick(&fleet["placements"], &["name", "state", "selected", "wanted"]),
        json!([["web", "Unsatisfied", 2, 3], ["production", "Satisfied", 3, null]])
    );
    assert_eq!(
        pick(&fleet["policies"], &["name", "state", "selected", "compliant", "nonCompliant", "unknown"]),
        json!([["infra", "NonCompliant", 3, 1, 1, 1]])
    );
    assert_eq!(
        pick(&fleet["findings"], &["type", "policy", "count", "clusters"]),
        json!([["Misplaced", "berth-policies/infra", 2, [{"name": "east-1", "count": 2}]]])
    );
    let narrowed = picture(&hub, &["-n", "shop"]).await;
    assert_eq!(
        json!([pick(&narrowed["placements"], &["name"]), narrowed["policies"], narrowed["findings"]]),
        json!([[["web"]], [], []])
    );

    for (cluster, healthy, state) in
        [("east-1", false, "NonCompliant"), ("east-2", true, "Compliant"), ("west-1", false, "Unknown")]
    {
        let detail = picture(&hub, &[cluster]).await;
        assert_eq!(
            json!([detail["view"], detail["healthy"], detail["placements"], pick(&detail["policies"], &["state"])]),
            json!(["cluster", healthy, ["berth-policies/production"], [[state]]])
        );
    }

    let map = picture(&east, &[]).await;
    assert_eq!(json!([map["view"], map["healthy"], map["errors"]]), json!(["nodes", false, []]));
    assert_eq!(pick(&map["nodes"], &["name"]), json!([["worker-1"], ["worker-2"], ["infra-1"]]));
    assert_eq!(
        pick(&map["nodes"][0]["pods"], &["workload", "finding"]),
        json!([["console", "Misplaced"], ["web", null], ["web", null]])
    );
    assert_eq!(picture(&east, &["-n", "shop"]).await["healthy"], true);
    assert_eq!(picture(&east[1..], &[]).await["policies"], json!(["declared-intent"]));
}

#[tokio::test]
async fn nothing_old_or_unreadable_passes_for_healthy() {
    let mut hub = sample(HUB);
    hub.iter_mut().find(|object| object["kind"] == "NodePlacement").unwrap()["metadata"]["generation"] = 2.into();
    assert_eq!(picture(&hub, &[]).await["policies"][0]["state"], "Unknown");
    assert_eq!(picture(&hub, &["east-2"]).await["policies"][0]["state"], "Unknown");
    hub[0]["spec"]["taints"] = 7.into();
    let output = status(&hub, &[]).await;
    assert!(output.stderr.contains("is left out: spec.taints") && output.stdout.contains("Clusters: 3"), "{output:?}");

    let mut east = sample(EAST);
    east[0]["spec"]["policies"][0]["spec"]["newField"] = true.into();
    let map = picture(&east, &[]).await;
    assert!(map["healthy"] == false && map["errors"][0].as_str().unwrap().contains("spec.newField"), "{map:#}");

    status(&hub, &["north-1"]).await.error("this hub has no cluster north-1");
    status(&hub, &["--nodes"]).await.error("the files hold no Node");
    status(&east[4..], &[]).await.error("the files hold no ManagedCluster");
    status(&hub, &["--watch"]).await.error("cannot be used with");
}

#[tokio::test]
async fn a_warning_needs_attention_unless_it_may_be_meant() {
    let warning = |reason, namespace| json!([{"reason": reason, "namespace": namespace, "message": "why"}]);
    let cases = [
        ("secondAgent", json!({"address": "192.0.2.1"}), json!([["SecondAgent"]]), false),
        ("warnings", warning("WrongToken", ""), json!([["WrongToken"]]), false),
        ("warnings", warning("WithdrawnPolicy", "berth-policies"), json!([["WithdrawnPolicy"]]), false),
        ("warnings", warning("WithdrawnPolicy", "out-of-view"), json!([]), true),
        ("warnings", warning("ClaimsOmitted", ""), json!([["ClaimsOmitted"]]), true),
        ("link", json!({"connected": true, "kubeSystemUID": "same"}), json!([["SharedUID"]]), true),
    ];
    for (field, value, reasons, healthy) in cases {
        let mut hub = sample(HUB);
        hub.iter_mut()
            .filter(|object| object["kind"] == "ClusterReport")
            .for_each(|report| report[field] = value.clone());
        let detail = picture(&hub, &["east-2", "-n", "berth-policies"]).await;
        assert_eq!(json!([pick(&detail["warnings"], &["reason"]), detail["healthy"]]), json!([reasons, healthy]));
    }

    let mut east = sample(EAST);
    east[0]["spec"]["policies"][0]["withdrawnAt"] = "2026-01-01T00:00:00Z".into();
    let map = picture(&east, &["-n", "shop"]).await;
    assert_eq!(json!([map["withdrawn"], map["healthy"]]), json!([["berth-policies/infra"], false]));
}

#[tokio::test]
async fn a_cluster_that_never_joined_is_not_lost() {
    let mut hub = sample(HUB);
    let west = hub
        .iter_mut()
        .find(|object| object["kind"] == "ManagedCluster" && object["metadata"]["name"] == "west-1")
        .unwrap();
    west["status"]["conditions"]
        .as_array_mut()
        .unwrap()
        .retain(|condition| condition["type"] != "ManagedClusterJoined");
    let text = status(&hub, &[]).await.stdout;
    assert!(text.contains("1 NotJoined") && !text.contains("route to the hub"), "{text}");
}

/// `count` copies of each object, with `-N` after every text in `names`.
fn multiply(objects: &[Value], names: &[&str], count: usize) -> Vec<Value> {
    let text = json!(objects).to_string();
    let copy = |n| names.iter().fold(text.clone(), |text, name| text.replace(name, &format!("{name}-{n}")));
    (0..count).flat_map(|n| serde_json::from_str::<Vec<Value>>(&copy(n)).unwrap()).collect()
}

#[tokio::test]
async fn five_thousand_clusters_and_five_hundred_nodes_fit_a_screen() {
    let hub = multiply(&sample(HUB), &["east-1", "east-2", "edge-1", "west-1", "web", "infra", "gpu"], 1250);
    let east = sample(EAST);
    let cluster =
        [&east[..1], &multiply(&east[1..], &["infra-1", "worker-1", "worker-2", "7d9f", "web"], 167)].concat();
    let cases = [
        (&hub, "Clusters: 5000 (1250 Unknown, 1250 NotAccepted, 2500 Available)", "and 1240 more; --all"),
        (&cluster, "Pods: 835 (334 Misplaced)", "and 491 more; --all"),
    ];
    for (objects, headline, rest) in cases {
        let text = status(objects, &[]).await.stdout;
        assert!(text.contains(headline) && text.contains(rest), "{text}");
        assert!(text.lines().count() <= 70 && text.lines().all(|line| line.chars().count() <= 160), "{text}");
    }
    let all = status(&cluster, &["--all"]).await.stdout;
    assert_eq!(all.lines().filter(|line| line.starts_with("worker-") || line.starts_with("infra-")).count(), 501);
}

#[tokio::test]
async fn no_name_sends_a_control_character() {
    let names = ["east-1", "console", "gpu", "web", "worker", "Restart", "The agent", "0.1.0", "Misplaced"];
    for (path, args) in [(HUB, &["--all"][..]), (HUB, &["\x1b[2J\r\u{9b}east-1"]), (EAST, &[])] {
        let text = json!(sample(path)).to_string();
        let text = names.iter().fold(text, |text, name| text.replace(name, &format!("\\u001b[2J\\r\\u009b{name}")));
        let Output { stdout, stderr, code } = status(parse(&text).as_array().unwrap(), args).await;
        assert!(code == Some(1) && stdout.contains("[2J"), "{stdout}{stderr}");
        assert!(!(stdout + &stderr).contains(|c: char| c.is_control() && c != '\n'), "{args:?}");
    }
}

#[tokio::test]
async fn only_a_fresh_answer_gives_slots_in_status_and_in_a_plan() {
    let cases = [
        ("ClusterReport", "/link/agentVersion", json!("0.2.0"), json!(2)),
        ("ClusterReport", "/link/connected", json!(false), Value::Null),
        ("ClusterReport", "/link", json!({"connected": true, "failure": "no etcd"}), Value::Null),
        ("ClusterReport", "/footprints/0/generation", json!(7), Value::Null),
        ("ManagedCluster", "/status/conditions/0/status", json!("Unknown"), Value::Null),
    ];
    for (kind, pointer, value, slots) in cases {
        let mut hub = sample("examples/status/hosting.yaml");
        let object =
            hub.iter_mut().find(|object| object["kind"] == kind && object["metadata"]["name"] == "host-1").unwrap();
        *object.pointer_mut(pointer).unwrap() = value;
        let detail = picture(&hub, &["host-1"]).await;
        assert_eq!(pick(&detail["footprints"][0]["clusters"], &["name", "slots"]), json!([["host-1", slots]]));

        let explained = on_dump(&["explain", "placement", "third", "--cluster=host-1", "-ojson"], &hub).await;
        assert_eq!(parse(&explained.stdout)["clusters"][0]["room"]["slots"], slots, "{pointer}");
    }
}

#[tokio::test]
async fn a_placement_that_the_scheduler_leaves_without_room_is_listed_as_waiting() {
    let mut hub = sample("examples/status/hosting.yaml");
    hub.retain(|object| object["kind"] != "PlacementDecision");
    let placements = hub.iter_mut().filter(|object| object["kind"] == "Placement");
    for (placement, year) in placements.zip([2022, 2021, 2020]) {
        placement["metadata"]["creationTimestamp"] = format!("{year}-01-01T00:00:00Z").into();
    }
    hub.extend(parse(&on_dump(&["plan", "-ojson"], &hub).await.success())["items"].as_array().unwrap().clone());
    let footprint = &picture(&hub, &[]).await["footprints"][0];
    assert_eq!(footprint["waiting"], json!(["first"]), "the youngest");
    let rooms = pick(&footprint["clusters"], &["name", "slots", "held", "free"]);
    assert_eq!(rooms, json!([["host-1", 2, 2, 0], ["host-2", 0, 0, 0]]));
}

#[tokio::test]
async fn a_halted_rollout_needs_attention_even_where_all_comply() {
    let mut policy = sample("examples/status/changes.yaml").pop().unwrap();
    policy["status"]["conditions"] = json!([{"type": "Compliant", "status": "True"}]);
    for (phase, healthy) in [("Halted", false), ("Complete", true)] {
        policy["status"]["rollout"]["phase"] = phase.into();
        assert_eq!(picture(std::slice::from_ref(&policy), &[]).await["healthy"], healthy);
    }
}
