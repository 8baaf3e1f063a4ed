//! A fleet is restarted, restored onto another hub, loses a cluster, and is uninstalled.

use std::{collections::BTreeSet, fs, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use anyhow::{Result, ensure};
use berth_crds::ocm::GROUP;
use berth_sandbox::Server;
use serde_json::{Value, json};

use crate::harness::{policy::*, *};

const CLUSTER: &str = "ManagedCluster";
const DECISION: &str = "berth-policies/all-decision-1";
const PIN: &str = "berth-system/berth-agent-key-east";
const A_WHILE: Duration = Duration::from_secs(3);

/// A hub that is also its own managed cluster `east`, with a policy that steers. The server is its agent.
async fn start_self_managed() -> Result<(Fleet, Server)> {
    let fleet = Fleet::hub_only(&[]).await;
    let mut agent = Server::agent(Path::new(BERTH), &fleet.hub)?;
    agent.set_env("BERTH_TOKEN", &fleet.hub.token(&["--cluster", "east", "--auto-accept"]).await?);
    agent.restart().await?;
    steer_shop(&fleet.hub, &fleet.hub).await?;
    Ok((fleet, agent))
}

#[tokio::test(flavor = "multi_thread")]
async fn restarting_the_hub_and_the_agent_writes_no_decision_and_drops_no_assignment() -> Result<()> {
    let (mut fleet, mut agent) = start_self_managed().await?;
    let hub = &mut fleet.hub;
    let assignments = uids(&hub.list("Assignment", "").await?);
    let decisions = hub.list("PlacementDecision", "").await?;
    hub.server.restart().await?;
    agent.set_env("BERTH_TOKEN", "");
    agent.restart().await?;
    connected(&agent).await;
    unchanged(hub, &decisions, hub, &assignments).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_fills_an_empty_hub_whose_agents_notice_nothing() -> Result<()> {
    let mut fleet = Fleet::hub_only(&[]).await;
    fleet.add_cluster("east", Role::Bare).await?;
    let berth_sandbox::Sandbox { hub, clusters, .. } = &mut *fleet;
    let east = &mut clusters[0];
    east.join(hub, &[]).await?;
    steer_shop(hub, east).await?;
    let assignments = uids(&east.list("Assignment", "").await?);

    let decisions = hub.list("PlacementDecision", "").await?;

    eventually_eq("the pages of the history", 2, async || Ok(hub.list("HistoryPage", "").await?.len())).await;
    let history = berth(hub, &["history"]).await.success();

    // The managed cluster's control plane doubles as the empty hub.
    let (backup, by_kubectl) = (back_up(hub).await?, back_up_as_the_first_release_said(hub).await?);
    hub.server.kill();
    let (new, restore) = (&east.plane, ["hub", "--restore", &backup]);
    berth(new, &["hub", "--restore", &new.kubeconfig.with_extension("absent").to_string_lossy()])
        .await
        .error("cannot read");
    berth(new, &restore).await.success();
    let restored = (new.get(CLUSTER, "east").await?, new.get("Secret", PIN).await?);
    berth(new, &["hub", "--restore", &by_kubectl]).await.success();
    assert_eq!((new.get(CLUSTER, "east").await?, new.get("Secret", PIN).await?), restored, "it is idempotent");
    assert_ne!(restored.0["metadata"]["uid"], hub.get(CLUSTER, "east").await?["metadata"]["uid"]);
    assert_eq!(restored.1["metadata"]["ownerReferences"][0]["uid"], restored.0["metadata"]["uid"]);
    assert_eq!(restored.1["data"]["kubeSystemUID"], hub.get("Secret", PIN).await?["data"]["kubeSystemUID"]);
    let decision = new.get("PlacementDecision", DECISION).await?;
    assert_eq!(decision["status"], decisions[0]["status"]);
    let placement = new.get("Placement", "berth-policies/all").await?;
    assert_eq!(decision["metadata"]["ownerReferences"][0]["uid"], placement["metadata"]["uid"]);

    assert_eq!(berth(new, &["history"]).await.success(), history);

    let mut server = Server::hub(Path::new(BERTH), new)?;
    server.set_flags(&[format!("--gateway-listen={}", hub.server.port)]);
    server.restart().await?;
    eventually("a report on the new hub", async || new.get("ClusterReport", "east").await).await;
    connected(&east.agent).await;
    unchanged(new, &[decision], new, &assignments).await;
    eventually_eq("the clusters that confirm the restore's Pause", 1, async || {
        Ok(new.get("Pause", "restored").await?["status"]["confirmed"].take())
    })
    .await;
    Ok(())
}

pub async fn connected(agent: &Server) {
    eventually_eq("the link", true, async || Ok(agent.page("/metrics").await?.contains("berth_agent_connected 1")))
        .await;
}

async fn unchanged(hub: &Objects, decisions: &[Value], cluster: &Objects, assignments: &BTreeSet<String>) {
    consistently("no decision is written and no Assignment dropped", A_WHILE, async || {
        let (written, assigned) = (hub.list("PlacementDecision", "").await?, cluster.list("Assignment", "").await?);
        ensure!(written == decisions && uids(&assigned) == *assignments, "{written:?} {assigned:?}");
        ensure!(!json!(assigned).to_string().contains("withdrawnAt"), "{assigned:?}");
        Ok(())
    })
    .await;
}

/// Runs `berth backup` over a file that anyone can read, under a umask that would leave a new one so too.
pub async fn back_up(hub: &ControlPlane) -> Result<String> {
    let script = "umask 0 && echo old > backup.json && ln -f backup.json old.json && exec \"$0\" backup backup.json";
    let mut shell = tokio::process::Command::new("sh");
    run(shell.args(["-c", script, BERTH]).current_dir(hub.dir()).env("KUBECONFIG", &hub.kubeconfig)).await.success();
    let file = hub.dir().join("backup.json");
    assert_eq!(fs::metadata(&file)?.permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_to_string(hub.dir().join("old.json"))?, "old\n", "the key was never in the old file");
    Ok(file.to_string_lossy().into())
}

/// Also checks that `berth backup` has saved the same objects, but for the Secrets that a restore does not read.
async fn back_up_as_the_first_release_said(hub: &ControlPlane) -> Result<String> {
    let commands = [
        "get -A -o json managedclusters,managedclustersets,managedclustersetbindings",
        "get -A -o json placements,placementdecisions,addonplacementscores",
        "get -A -o json nodeplacements,labelpropagations,footprints",
        "get -A -o json controllerrevisions -l berth.dev/released",
        "get -n berth-system -o json secrets",
    ];
    let (mut backup, mut needed) = (String::new(), Vec::new());
    for command in commands {
        let list = kubectl(hub, &Vec::from_iter(command.split(' '))).await.success();
        needed.extend(serde_json::from_value::<Vec<Value>>(parse(&list)["items"].take())?);
        backup += &list;
    }
    needed.retain(|object| {
        object["kind"] != "Secret"
            || object["metadata"]["name"] == "berth-ca"
            || object["type"] == "berth.dev/agent-key"
    });
    let saved = parse(&fs::read_to_string(hub.dir().join("backup.json"))?)["items"].take();
    let (history, saved): (Vec<_>, Vec<_>) =
        serde_json::from_value::<Vec<Value>>(saved)?.into_iter().partition(|object| object["kind"] == "HistoryPage");
    assert_eq!((uids(&saved), history.len()), (uids(&needed), 2));

    let file = hub.dir().join("by-kubectl.json");
    fs::write(&file, format!("\u{feff}{}", backup.replace('\n', "\r\n")))?;
    Ok(file.to_string_lossy().into())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_backup_leaves_the_last_one() -> Result<()> {
    let (fleet, _agent) = start_self_managed().await?;
    let hub = &fleet.hub;
    let backup = &back_up(hub).await?;
    let (before, link) = (fs::metadata(backup)?.modified()?, hub.dir().join("link.json"));
    std::os::unix::fs::symlink(backup, &link)?;
    berth(hub, &["backup", backup, "-n", "default"]).await.error("no Secret berth-ca; check -n");
    berth(hub, &["backup", &link.to_string_lossy()]).await.error("name a regular file");
    berth(hub, &["backup", "-"]).await.error("name a file");
    berth(hub, &["backup", &format!("{backup}.d/backup.json")]).await.error("cannot write the backup");
    let summary = parse(&berth(hub, &["backup", backup, "--dry-run", "-o", "json"]).await.success());
    assert_eq!((&summary["objects"]["Secret"], &summary["objects"]["ManagedCluster"]), (&json!(2), &json!(1)));
    assert_eq!(fs::metadata(backup)?.modified()?, before);
    Ok(())
}

/// Whether a connection to this local port has received bytes that its process has not read.
fn has_unread_bytes(port: u16) -> Result<bool> {
    let sockets = fs::read_to_string("/proc/net/tcp")?;
    Ok(sockets.lines().any(|line| {
        let fields = Vec::from_iter(line.split_whitespace());
        fields[1].ends_with(&format!(":{port:04X}")) && !fields[4].ends_with(":00000000")
    }))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_report_brings_nothing_back() -> Result<()> {
    let (mut fleet, _agent) = start_self_managed().await?;
    let berth_sandbox::Hub { server: hub, plane: both, .. } = &mut fleet.hub;
    let mut report = both.get("ClusterReport", "east").await?;
    hub.pause()?;
    let claim = json!({"apiVersion": format!("{GROUP}/v1alpha1"), "kind": "ClusterClaim", "metadata": {"name": "late"}, "spec": {"value": "news"}});
    both.apply_object(&claim).await?;
    bare_pod(both, "shop", "late").await?;
    eventually_eq("a report to wait in the hub's socket", true, async || has_unread_bytes(hub.port.address().port()))
        .await;
    both.delete(CLUSTER, "east").await?;
    both.delete("ClusterReport", "east").await?;
    hub.resume()?;
    consistently("what was deleted stays so", A_WHILE, async || {
        let found = [both.find(CLUSTER, "east").await?, both.find("ClusterReport", "east").await?];
        ensure!(found == [None, None], "{found:?}");
        Ok(())
    })
    .await;

    // A stream's first write, held up on its way to the API server. No garbage collector runs here.
    report["metadata"] = json!({"name": "east", "ownerReferences": report["metadata"]["ownerReferences"]});
    both.create(&report).await?;
    wait_gone(both, "ClusterReport", "east").await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_key_stays_out() -> Result<()> {
    let (fleet, mut agent) = start_self_managed().await?;
    let hub = &fleet.hub;
    let backup = &back_up(hub).await?;
    hub.delete(CLUSTER, "east").await?;
    wait_gone(hub, "ClusterReport", "east").await;
    let (metadata, spec) = (json!({"name": "east"}), json!({"hubAcceptsClient": true}));
    hub.create(&json!({"apiVersion": format!("{GROUP}/v1"), "kind": CLUSTER, "metadata": metadata, "spec": spec}))
        .await?;
    let stale = hub.get("Secret", PIN).await?;
    let output = berth(hub, &["hub", "--restore", backup]).await;
    assert!(output.code == Some(0) && output.stderr.contains("pass --adopt-clusters"), "{output:?}");
    assert_eq!(hub.get("Secret", PIN).await?, stale);
    let seen = agent.log().len();
    // A restart cuts its pause short.
    agent.start()?;
    eventually_eq("the refusal", true, async || Ok(agent.log()[seen..].contains("has not pinned this key"))).await;

    berth(hub, &["hub", "--restore", backup, "--adopt-clusters"]).await.success();
    agent.restart().await?;
    eventually("a report", async || hub.get("ClusterReport", "east").await).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_uninstall_leaves_no_webhook_and_every_object() -> Result<()> {
    let (mut fleet, mut agent) = start_self_managed().await?;
    agent.kill();
    let berth_sandbox::Hub { server: hub, plane: both, .. } = &mut fleet.hub;
    let placement = |version: &str, clusters: u32| {
        let (metadata, spec) = (json!({"name": "old"}), json!({"numberOfClusters": clusters}));
        json!({"apiVersion": format!("{GROUP}/{version}"), "kind": "Placement", "metadata": metadata, "spec": spec})
    };
    eventually("an old client's write", async || both.apply_object(&placement("v1alpha1", 1)).await).await;
    hub.kill();
    let kinds = ["Placement", "PlacementDecision", CLUSTER, "NodePlacement", "Node", "Pod"];
    let state = async || futures::future::try_join_all(kinds.map(|kind| both.list(kind, ""))).await;
    let before = state().await?;
    assert!(before.iter().all(|objects| !objects.is_empty()) && !both.list("Assignment", "").await?.is_empty());

    for role in ["hub", "agent", "hub", "agent"] {
        berth(both, &[role, "--uninstall"]).await.success();
    }
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "Assignment"] {
        assert_eq!(both.list(kind, "").await?, [Value::Null; 0], "{kind}");
    }
    for crd in both.list("CustomResourceDefinition", "").await? {
        assert_eq!(crd["spec"]["conversion"], json!({"strategy": "None"}), "{}", crd["metadata"]["name"]);
    }
    assert_eq!(eventually("the objects", state).await, before);
    assert!(before.iter().flatten().all(|object| object["metadata"]["finalizers"].is_null()));
    let applied = eventually("an apply", async || both.apply_object(&placement("v1beta1", 2)).await).await;
    assert_eq!(applied["spec"]["numberOfClusters"], 2);
    eventually("an edit", async || both.patch(CLUSTER, "east", json!({"spec": {"hubAcceptsClient": false}})).await)
        .await;
    Ok(())
}
