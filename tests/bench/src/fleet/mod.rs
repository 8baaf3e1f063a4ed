//! A real hub and API server, with a fleet of simulated agents that each hold their own mTLS connection.

pub mod agent;
mod console;
mod control;
mod seed;
mod usage;

use std::{
    collections::BTreeSet,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use berth_crds::{berth::ClusterReport, condition, ocm::ManagedCluster};
use berth_runtime::cache::{Cache, Change, Source, State};
use berth_runtime::health::Health;
use berth_sandbox::{ControlPlane, Layout, Role, Server, wait_for};
use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::json;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{sleep, timeout},
};

use self::{agent::Delivery, usage::Phase};
use crate::measure::{self, Figures};

const AVAILABLE: &str = "ManagedClusterConditionAvailable";
const FLEET_TIMEOUT: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub struct Options {
    /// The number of clusters, each with its agent
    #[arg(long, default_value_t = 10_000)]
    clusters: usize,
    /// How many clusters are newly selected in a calm fleet, and at most again in a busy one
    #[arg(long, default_value_t = 100)]
    samples: usize,
    /// How many seconds the idle fleet is watched
    #[arg(long, default_value_t = 60)]
    idle: u64,
    /// Wait for Enter after the set-up, for example to attach a profiler
    #[arg(long)]
    pause: bool,
    /// Also measure `berth ui`, which needs Chromium and chromedriver
    #[arg(long)]
    console: bool,
}

struct Fleet {
    hub: Server,
    plane: ControlPlane,
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    clusters: usize,
    /// The Placement selects the clusters below this number.
    selected: usize,
    /// What [`Delivery::generations`] is in a selected cluster that is up to date.
    generations: i64,
    /// The streams that have been opened.
    streams: usize,
}

pub async fn run(options: Options, figures: &mut Figures) -> Result<()> {
    let Options { clusters, samples, idle, pause, console } = options;
    ensure!(samples > 0 && clusters >= 4 * samples, "--samples must be from 1 to a quarter of --clusters");
    for proxy in ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"] {
        ensure!(std::env::var_os(proxy).is_none(), "the agents would dial through a proxy; unset {proxy}");
    }
    let files = berth_runtime::process::raise_file_limit();
    ensure!(files > clusters as u64 + 1000, "a process may open only {files} files; raise `ulimit -Hn`");

    let dir = tempfile::Builder::new().prefix("berth-bench-").tempdir()?;
    let plane = ControlPlane::start(&Layout(dir.path().into()), "hub", Role::Bare, &[]).await?;
    let mut hub = Server::hub(&measure::program("berth-hub")?, &plane)?;
    let selected = clusters - 2 * samples;
    let (fingerprint, agents) = seed::fleet(&plane, clusters, selected).await?;
    hub.set_flags(&["--leader-elect=true"]);
    hub.restart().await?;

    let phase = Phase::begin(&format!("{clusters} agents connect for the first time"), &plane, &hub).await?;
    for object in seed::policies() {
        wait_for("the hub's kinds", FLEET_TIMEOUT, async || plane.apply_object(&object).await).await?;
    }
    let (sender, deliveries) = mpsc::unbounded_channel();
    let target = agent::Hub::new(hub.port.to_string(), fingerprint, sender);
    let _agents = JoinSet::from_iter(agents.into_iter().map(|agent| agent.run(target.clone())));
    let generations = seed::POLICIES.len() as i64;
    let mut fleet = Fleet { hub, plane, deliveries, clusters, selected, generations, streams: 0 };
    fleet.delivered(0..clusters).await?;
    fleet.confirmed().await?;
    fleet.available().await?;
    phase.end(&fleet.plane, figures).await?;
    if pause {
        println!("\nThe hub is process {}. Press Enter to measure.", fleet.hub.pid()?);
        tokio::task::spawn_blocking(|| std::io::stdin().read_line(&mut String::new())).await??;
    }

    fleet.catch_up();
    let streams = fleet.streams;
    fleet.idle(Duration::from_secs(idle), figures).await?;
    fleet.select(samples, figures).await?;
    fleet.change_policy(samples, figures).await?;
    figures.at_most("Streams that broke since the set-up", (fleet.streams - streams) as f64, 0.0, "");
    let first_peak = measure::memory(fleet.hub.pid()?, "VmHWM")?;
    fleet.restart(figures).await?;
    fleet.pause(figures).await?;
    fleet.stricter_edit(figures).await?;
    fleet.history(&target, figures).await?;
    if console {
        console::run(&fleet.plane, clusters, figures).await?;
    }
    println!();
    figures.at_most("Hub, peak memory", first_peak.max(measure::memory(fleet.hub.pid()?, "VmHWM")?), 1024.0, "MiB");
    figures.note("API server, peak memory", measure::memory(fleet.plane.apiserver.pid()?, "VmHWM")?, "MiB");
    figures.note("etcd's database", usage::stored(&fleet.plane).await?, "MiB");
    Ok(())
}

fn is_available(cluster: &ManagedCluster) -> bool {
    cluster.status.as_ref().is_some_and(|status| condition::is_true(&status.conditions, AVAILABLE))
}

impl Fleet {
    fn catch_up(&mut self) {
        while let Ok(delivery) = self.deliveries.try_recv() {
            self.streams += usize::from(delivery.snapshot);
        }
    }

    /// Waits until each of `agents` has been sent what it should hold now, and returns when the last one was.
    async fn delivered(&mut self, agents: Range<usize>) -> Result<Instant> {
        let (selected, generations) = (self.selected, self.generations);
        self.delivered_with(agents, |held| held.generations == if held.agent < selected { generations } else { 0 })
            .await
    }

    /// The same, for any test of what an agent holds.
    async fn delivered_with(&mut self, agents: Range<usize>, is_due: impl Fn(&Delivery) -> bool) -> Result<Instant> {
        let (mut waiting, mut last) = (BTreeSet::from_iter(agents), None);
        while !waiting.is_empty() {
            let delivery = timeout(FLEET_TIMEOUT, self.deliveries.recv()).await.ok().flatten();
            let delivery =
                delivery.with_context(|| format!("{} agents still wait\n{}", waiting.len(), self.hub.log_tail()))?;
            self.streams += usize::from(delivery.snapshot);
            if is_due(&delivery) && waiting.remove(&delivery.agent) {
                last = last.max(Some(delivery.at));
            }
        }
        last.context("there is no agent to wait for")
    }

    /// The number of clusters that have confirmed the newest generation of the policy that changes.
    async fn compliant(&self) -> Result<usize> {
        let policy = self.plane.get("NodePlacement", &changing()).await?;
        let current = policy["status"]["observedGeneration"] == policy["metadata"]["generation"];
        Ok(policy["status"]["compliant"].as_u64().filter(|_| current).unwrap_or(0) as usize)
    }

    async fn confirmed(&self) -> Result<()> {
        wait_for("every cluster to confirm the policy", FLEET_TIMEOUT, async || {
            let compliant = self.compliant().await?;
            ensure!(compliant == self.selected, "{compliant} of {} have", self.selected);
            Ok(())
        })
        .await
    }

    /// Waits until the hub counts every cluster as available, and has read back a live report of each selected one.
    async fn available(&self) -> Result<()> {
        wait_for("every cluster to be available", FLEET_TIMEOUT, async || {
            // A scrape reads the whole fleet.
            sleep(Duration::from_millis(750)).await;
            let page = self.hub.page("/metrics").await?;
            let available = measure::metric(&page, "berth_hub_clusters", |labels| labels.contains("\"Available\""));
            // Each selected cluster has one finding.
            let reports = measure::metric(&page, "berth_hub_findings", |_| true);
            ensure!((available as usize, reports as usize) == (self.clusters, self.selected), "{available}, {reports}");
            Ok(())
        })
        .await
    }

    async fn idle(&mut self, period: Duration, figures: &mut Figures) -> Result<()> {
        // Events about the first decisions may still be on their way.
        sleep(Duration::from_secs(3)).await;
        let phase = Phase::begin("The fleet is idle", &self.plane, &self.hub).await?;
        sleep(period).await;
        let usage = phase.end(&self.plane, figures).await?;
        figures.at_most("Idle, writes other than of Leases", usage.writes, 0.0, "");
        figures.at_most("Idle, hub's CPU", usage.hub_load, 5.0, "%");
        Ok(())
    }

    /// Labels one more cluster. The time runs from before that request until the agent has its policies.
    async fn select_one(&mut self) -> Result<Duration> {
        sleep(Duration::from_millis(100)).await;
        let (api, number) = (Api::<ManagedCluster>::all(self.plane.client()), self.selected);
        let label = Patch::Merge(json!({"metadata": {"labels": {"env": "production"}}}));
        self.selected += 1;
        let asked = Instant::now();
        api.patch_metadata(&agent::name(number), &<_>::default(), &label).await?;
        Ok(self.delivered(number..number + 1).await? - asked)
    }

    async fn select(&mut self, samples: usize, figures: &mut Figures) -> Result<()> {
        let phase = Phase::begin("Clusters are newly selected, one at a time", &self.plane, &self.hub).await?;
        let mut times = Vec::new();
        for _ in 0..samples {
            times.push(self.select_one().await?);
        }
        self.confirmed().await?;
        phase.end(&self.plane, figures).await?;
        figures.note("Label until at the agent, median", measure::percentile(&mut times, 50), "ms");
        figures.at_most("Label until at the agent, 99th percentile", measure::percentile(&mut times, 99), 250.0, "ms");
        Ok(())
    }

    async fn change_policy(&mut self, samples: usize, figures: &mut Figures) -> Result<()> {
        let phase = Phase::begin("A policy changes, and every agent confirms it", &self.plane, &self.hub).await?;
        let began = phase.began;
        self.plane.patch("NodePlacement", &changing(), json!({"spec": {"priority": 1}})).await?;
        self.generations += 1;
        let (reached, mut times) = (self.selected, Vec::new());
        let delivered = self.delivered(0..reached).await? - began;
        while times.is_empty() || times.len() < samples && self.compliant().await? < reached {
            times.push(self.select_one().await?);
        }
        self.confirmed().await?;
        let confirmed = began.elapsed();
        phase.end(&self.plane, figures).await?;
        figures.at_most("Policy change until at every agent", delivered.as_secs_f64(), 2.0, "s");
        figures.note("Policy change until its status has every answer", confirmed.as_secs_f64(), "s");
        figures.note("Clusters newly selected while the reports came", times.len() as f64, "");
        figures.note("Their label until at the agent, median", measure::percentile(&mut times, 50), "ms");
        figures.at_most("Their label until at the agent, slowest", measure::percentile(&mut times, 100), 2000.0, "ms");
        Ok(())
    }

    async fn restart(&mut self, figures: &mut Figures) -> Result<()> {
        let reports = Api::<ClusterReport>::all(self.plane.client());
        let killed_replica = reports.get(&agent::name(0)).await?.spec.link.replica;
        let cache = Cache::new(self.plane.client(), &Health::default());
        let mut events = cache.subscribe::<ManagedCluster>(Source::of::<ManagedCluster>());
        while !matches!(events.next().await, Some(Change::State(State::Fresh))) {}
        let (mut unknown, mut tainted) = (BTreeSet::new(), BTreeSet::new());
        let observe = async {
            while let Some(change) = events.next().await {
                if let Change::Upsert(cluster) = change {
                    unknown.extend((!is_available(&cluster)).then(|| cluster.name_any()));
                    tainted.extend((!cluster.spec.taints.is_empty()).then(|| cluster.name_any()));
                }
            }
        };
        let recover = async {
            self.catch_up();
            let mut phase = Phase::begin("The hub is killed and started again", &self.plane, &self.hub).await?;
            let killed = phase.began;
            self.hub.start()?;
            phase.follow(&self.hub)?;
            self.hub.wait_ready().await?;
            figures.note("Kill until ready", killed.elapsed().as_secs_f64(), "s");
            let connected = self.delivered(0..self.clusters).await? - killed;
            self.available().await?;
            let recorded = killed.elapsed();
            phase.end(&self.plane, figures).await?;
            // A replica that does not lead yet could not have tainted anything.
            wait_for("the hub to lead", FLEET_TIMEOUT, async || {
                ensure!(
                    measure::metric(&self.hub.page("/metrics").await?, "berth_leader", |_| true) > 0.0,
                    "it does not"
                );
                Ok(())
            })
            .await?;
            wait_for("every report to name the new hub", FLEET_TIMEOUT, async || {
                let listed = reports.list(&ListParams::default()).await?;
                let new = listed
                    .iter()
                    .filter(|report| report.spec.link.connected && report.spec.link.replica != killed_replica);
                ensure!(new.count() == self.clusters, "some do not");
                Ok(())
            })
            .await?;
            self.confirmed().await?;
            anyhow::Ok([connected, recorded].map(|time| time.as_secs_f64()))
        };
        let [connected, recorded] = tokio::select! {
            times = recover => times?,
            () = observe => anyhow::bail!("the watch of clusters has ended"),
        };
        figures.at_most("Kill until every agent has its snapshot", connected, 60.0, "s");
        figures.at_most("Kill until every report is stored again", recorded, 60.0, "s");
        figures.note("Clusters that went Unknown", unknown.len() as f64, "");
        figures.at_most("Clusters that were tainted", tainted.len() as f64, 0.0, "");
        Ok(())
    }
}

fn changing() -> String {
    format!("{}/{}", seed::POLICY_NAMESPACE, seed::POLICIES[0])
}
