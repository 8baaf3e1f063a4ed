//! Berth's placement controller beside another, such as OCM's. Each gets the same fleet on a fresh API server.

mod watcher;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use berth_crds::{manifest, ocm};
use berth_sandbox::{ControlPlane, Layout, Port, Process, Role, STEP_TIMEOUT, wait_for};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use self::watcher::Seen;
use crate::{
    measure::{self, Figures},
    member::each,
    scheduler::fleet::{self, Cluster, NAMESPACES, draw},
};

const CLUSTERS: usize = 2000;
const PLACEMENTS: usize = 200;
const TAINTS: usize = 5;
const UPDATES: usize = 200;
const TIMEOUT: Duration = Duration::from_mins(30);
/// A controller is at rest once it has used almost no processor time and written nothing for this long.
const QUIET: Duration = Duration::from_millis(1500);
const BERTH_FLAGS: &str =
    "--kubeconfig={kubeconfig} --controllers=placement --leader-elect=false --metrics-listen=127.0.0.1:{port}";

/// OCM's placement controller at commit 00f84c32b, on two cores. docs/performance.md has the method.
const RECORDED_OCM: Costs = Costs {
    cold_start: 12.1,
    cold_start_cpu: 15.8,
    taint: 5.9,
    taint_cpu: 6.9,
    updates_cpu: 33.9,
    peak_memory: 128.0,
    flickers: 290.0,
    restart_writes: 0.0,
};

#[derive(clap::Args)]
pub struct Options {
    /// The command of the other controller, in which {kubeconfig} is the API server's and {port} a free one. Without
    /// it, the recorded figures of OCM's count
    #[arg(long, value_name = "COMMAND")]
    peer: Option<String>,
}

/// Times are in seconds, and memory is in MiB.
#[derive(Default)]
struct Costs {
    cold_start: f64,
    cold_start_cpu: f64,
    taint: f64,
    taint_cpu: f64,
    updates_cpu: f64,
    peak_memory: f64,
    flickers: f64,
    restart_writes: f64,
}

pub async fn run(Options { peer }: Options, figures: &mut Figures) -> Result<()> {
    let berth = costs(&measure::program("berth-hub")?, BERTH_FLAGS).await?;
    let peer = match peer.as_deref().map(|command| command.split_once(' ').unwrap_or((command, ""))) {
        Some((program, flags)) => costs(Path::new(program), flags).await?,
        None => RECORDED_OCM,
    };
    let rows = [
        ("Taint until no decision lists the cluster, median", berth.taint, peer.taint, 80.0, "s"),
        ("Processor time for a taint", berth.taint_cpu, peer.taint_cpu, 200.0, "s"),
        ("Processor time for the status updates", berth.updates_cpu, peer.updates_cpu, 50.0, "s"),
        ("Cold start", berth.cold_start, peer.cold_start, 4.0, "s"),
        ("Processor time for a cold start", berth.cold_start_cpu, peer.cold_start_cpu, 25.0, "s"),
        ("Peak memory", berth.peak_memory, peer.peak_memory, 5.0, "MiB"),
        ("Times that a selected cluster briefly vanished", berth.flickers, peer.flickers, f64::INFINITY, ""),
        ("Writes after a restart", berth.restart_writes, peer.restart_writes, f64::INFINITY, ""),
    ];
    for (name, own, other, times_less, unit) in rows {
        figures.at_most(name, own, other / times_less, unit);
        figures.note("  the other controller", other, unit);
    }
    Ok(())
}

async fn costs(program: &Path, flags: &str) -> Result<Costs> {
    let dir = tempfile::Builder::new().prefix("berth-bench-").tempdir()?;
    let plane = ControlPlane::start(&Layout(dir.path().into()), "hub", Role::Bare, &[]).await?;
    seed(&plane).await?;
    let port = Port::reserve()?;
    let fill = |flag: &str| {
        flag.replace("{kubeconfig}", &plane.kubeconfig.to_string_lossy())
            .replace("{port}", &port.address().port().to_string())
    };
    let process =
        Process::new(program, flags.split_whitespace().map(fill).collect(), dir.path().join("controller.log"));
    let seen = watch::Sender::default();
    let mut trial = Trial { plane: &plane, process, seen: &seen };
    tokio::select! {
        costs = trial.run() => costs,
        ended = watcher::follow(plane.client(), &seen) => bail!("the watch of the decisions has ended: {ended:?}"),
    }
}

async fn seed(plane: &ControlPlane) -> Result<()> {
    for crd in manifest::hub() {
        plane.apply_object(&json!(crd)).await?;
    }
    let of_sets = |kind: &str, metadata: Value, spec: Value| json!({"apiVersion": format!("{}/v1beta2", ocm::GROUP), "kind": kind, "metadata": metadata, "spec": spec});
    let mut objects = vec![of_sets("ManagedClusterSet", json!({"name": "fleet"}), json!({}))];
    for name in (0..NAMESPACES).map(|team| format!("team-{team}")) {
        objects.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        let metadata = json!({"namespace": name, "name": "fleet"});
        objects.push(of_sets("ManagedClusterSetBinding", metadata, json!({"clusterSet": "fleet"})));
    }
    for number in 0..PLACEMENTS {
        objects.push(json!(fleet::placement(number)?));
    }
    for object in objects {
        wait_for("the kinds to be served", STEP_TIMEOUT, async || plane.apply_object(&object).await).await?;
    }
    each(CLUSTERS, async |number| {
        let mut cluster = json!(Cluster::new(number).object()?);
        plane.create(&cluster).await?;
        plane.patch_status("ManagedCluster", &Cluster::name(number), cluster["status"].take()).await.map(drop)
    })
    .await
}

/// One controller under test.
struct Trial<'a> {
    plane: &'a ControlPlane,
    process: Process,
    seen: &'a watch::Sender<Seen>,
}

impl Trial<'_> {
    async fn run(&mut self) -> Result<Costs> {
        let (mut costs, started) = (Costs::default(), Instant::now());
        self.process.start()?;
        self.until(|seen| seen.decided.len() == PLACEMENTS).await?;
        costs.cold_start_cpu = self.settle().await?;
        costs.cold_start = (self.seen.borrow().last_event.context("nothing was written")? - started).as_secs_f64();

        self.seen.send_modify(|seen| seen.flickers = 0);
        let mut delays = Vec::new();
        for round in 0..TAINTS {
            delays.push(self.taint(&Cluster::name(draw(round, "taint", CLUSTERS))).await?);
        }
        let after_taints = self.settle().await?;
        costs.taint = measure::percentile(&mut delays, 50) / 1000.0;
        costs.taint_cpu = (after_taints - costs.cold_start_cpu) / (2 * TAINTS) as f64;
        costs.flickers = self.seen.borrow().flickers as f64;

        for round in 0..UPDATES {
            let status = json!({"allocatable": {"memory": format!("{}Gi", Cluster::any_memory(CLUSTERS + round))}});
            self.plane.patch_status("ManagedCluster", &Cluster::name(draw(round, "update", CLUSTERS)), status).await?;
            sleep(Duration::from_millis(100)).await;
        }
        costs.updates_cpu = self.settle().await? - after_taints;
        costs.peak_memory = measure::memory(self.process.pid()?, "VmHWM")?;

        let writes = self.writes().await?;
        self.process.kill();
        self.process.start()?;
        sleep(2 * QUIET).await;
        self.settle().await?;
        costs.restart_writes = self.writes().await? - writes;
        Ok(costs)
    }

    /// Puts a taint on a cluster and takes it off again. Returns how long the cluster took to leave every decision.
    async fn taint(&mut self, cluster: &str) -> Result<Duration> {
        self.seen.send_modify(|seen| seen.tainted = cluster.into());
        let taints = json!([{"key": "maintenance", "effect": "NoSelect", "timeAdded": "2020-01-01T00:00:00Z"}]);
        let started = Instant::now();
        self.plane.patch("ManagedCluster", cluster, json!({"spec": {"taints": taints}})).await?;
        self.until(|seen| !seen.lists(cluster)).await?;
        let delay = started.elapsed();
        self.settle().await?;
        self.plane.patch("ManagedCluster", cluster, json!({"spec": {"taints": null}})).await?;
        self.until(|seen| seen.lists(cluster)).await?;
        self.settle().await?;
        Ok(delay)
    }

    async fn until(&self, is_so: impl FnMut(&Seen) -> bool) -> Result<()> {
        timeout(TIMEOUT, self.seen.subscribe().wait_for(is_so)).await.with_context(|| self.process.log_tail())??;
        Ok(())
    }

    /// Waits until the controller is at rest, and returns all the processor time that it has used.
    async fn settle(&mut self) -> Result<f64> {
        self.process.check()?;
        let pid = self.process.pid()?;
        wait_for("the controller to rest", TIMEOUT, async || {
            let before = measure::cpu(pid)?;
            sleep(QUIET).await;
            let (after, last_event) = (measure::cpu(pid)?, self.seen.borrow().last_event);
            let is_quiet =
                after - before <= Duration::from_millis(30) && last_event.is_none_or(|at| at.elapsed() > QUIET);
            is_quiet.then_some(after.as_secs_f64()).context("it is busy")
        })
        .await
    }

    async fn writes(&self) -> Result<f64> {
        let resources = ["placements", "placementdecisions", "events"].map(|name| format!("resource=\"{name}\""));
        let is_counted = |labels: &str| measure::is_write(labels) && resources.iter().any(|name| labels.contains(name));
        Ok(measure::metric(&measure::api_metrics(self.plane).await?, "apiserver_request_total", is_counted))
    }
}
