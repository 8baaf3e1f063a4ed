//! `berth sandbox up` and `down`. However a sandbox ends, none of its processes is left.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Result, ensure};
use berth_sandbox::Binaries;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::*;

const UP: [&str; 6] = ["sandbox", "up", "--dir", ".", "--clusters=1", "--nodes=2"];
const DOWN: [&str; 4] = ["sandbox", "down", "--dir", "."];
const NONE: [&str; 0] = [];

#[tokio::test]
async fn up_returns_a_working_fleet_and_down_removes_only_that() -> Result<()> {
    let dir = Workdir::new().await;
    fs::write(dir.path().join("mine.kubeconfig"), "mine")?;
    assert!(run(&mut dir.berth(&UP)).await.success().contains("cluster-1.kubeconfig"));

    let hub = Objects::connect(&dir.path().join("hub.kubeconfig")).await?;
    let managed = hub.get("ManagedCluster", "cluster-1").await?;
    assert_eq!(condition(&managed, "ManagedClusterConditionAvailable")["status"], "True");
    run(&mut dir.berth(&UP)).await.error("already up");

    // The kubelets outlive the command that started them.
    let cluster = Objects::connect(&dir.path().join("cluster-1.kubeconfig")).await?;
    assert_eq!(cluster.list("Node", "").await?.len(), 2);
    cluster
        .apply("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: i}]}}")
        .await?;
    wait_condition(&cluster, "Pod", "p", "Ready", "True").await;

    assert_eq!(dir.processes().len(), 10, "a supervisor, three for the hub, and six for the cluster with its importer");
    assert!(run(&mut dir.berth(&DOWN)).await.success().contains("is down"));
    assert_eq!(dir.processes(), NONE);
    assert_eq!(dir.files(), ["mine.kubeconfig"]);
    assert!(run(&mut dir.berth(&DOWN)).await.success().contains("no sandbox"));
    Ok(())
}

async fn apiserver_starts(dir: &Workdir) {
    eventually("an API server to start", async || {
        ensure!(dir.processes().iter().any(|line| line.contains("kube-apiserver")), "{:?}", dir.processes());
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn an_interrupted_start_leaves_no_process() -> Result<()> {
    let dir = Workdir::new().await;
    for args in [&UP[..], &["demo"]] {
        // A terminal sends Ctrl-C to the command's whole process group.
        let mut command = dir.berth(args).process_group(0).spawn()?;
        apiserver_starts(&dir).await;
        kill_process_group(Pid::from_raw(command.id().unwrap().try_into()?).unwrap(), Signal::INT)?;
        assert_eq!(command.wait().await?.code(), Some(130), "{args:?}");
        assert_eq!(dir.processes(), NONE, "{args:?}");
        assert_eq!(dir.files(), NONE, "{args:?}");
    }

    // Neither the command nor its supervisor gets to clean up after SIGKILL.
    let supervise = ["sandbox", "supervise", "--dir", dir.path().to_str().unwrap()];
    for args in [&UP[..], &supervise] {
        let mut command = dir.berth(args).stdin(std::process::Stdio::piped()).spawn()?;
        apiserver_starts(&dir).await;
        command.kill().await?;
        eventually_eq("the processes", NONE, async || Ok(dir.processes())).await;
    }

    // The dead supervisor's process id now belongs to something else.
    let mut bystander = tokio::process::Command::new("sleep").arg("600").kill_on_drop(true).spawn()?;
    fs::write(dir.path().join("berth-sandbox.d/supervisor.pid"), bystander.id().unwrap().to_string())?;
    run(&mut dir.berth(&DOWN)).await.success();
    assert_eq!(bystander.try_wait()?, None);
    assert_eq!(dir.files(), NONE);
    Ok(())
}

#[tokio::test]
async fn a_failed_start_names_the_cause_and_leaves_no_process() -> Result<()> {
    let dir = Workdir::new().await;
    let (binaries, assets) = (Binaries::locate().await?, tempfile::tempdir()?);
    let up = async || run(dir.berth(&UP).env("KUBEBUILDER_ASSETS", assets.path())).await;
    for name in ["etcd", "kube-controller-manager", "kube-scheduler"] {
        symlink(binaries.path(name), assets.path().join(name))?;
    }
    up().await.error("lacks kube-apiserver");

    // The wrong program under the right name exits over its flags, while etcd is already running.
    symlink(binaries.path("kube-scheduler"), assets.path().join("kube-apiserver"))?;
    let failure = up().await;
    assert!(failure.stderr.contains("unknown flag"), "{failure:?}");
    failure.error("kube-apiserver stopped");
    assert_eq!(dir.processes(), NONE);
    run(&mut dir.berth(&DOWN)).await.success();

    // A user's file is neither overwritten nor cleaned up.
    let theirs = dir.path().join("cluster-1.kubeconfig");
    fs::write(&theirs, "mine")?;
    run(&mut dir.berth(&UP)).await.error("cluster-1.kubeconfig; move it away");
    assert_eq!(dir.processes(), NONE);
    run(&mut dir.berth(&DOWN)).await.success();
    assert_eq!(fs::read_to_string(theirs)?, "mine");
    Ok(())
}
