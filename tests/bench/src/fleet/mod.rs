//! Two real hub replicas and an API server, with a fleet of simulated agents that each hold their own mTLS connection.

pub mod agent;
mod console;
mod control;
pub mod overflow;
mod recovery;
pub mod seed;
mod usage;

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use berth_crds::ocm::ManagedCluster;
use berth_sandbox::{ControlPlane, Layout, Role, Server, wait_for};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{Api, api::Patch};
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
    /// How many clusters are newly selected in a calm fleet, and at most again in a busy one. These join with tokens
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

pub struct Fleet {
    /// The leader.
    hub: Server,
    pub plane: ControlPlane,
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    clusters: usize,
    /// The Placement selects the clusters below this number.
    selected: usize,
    /// What [`Delivery::generations`] is in a selected cluster that is up to date.
    generations: i64,
    /// The streams that have been opened.
    streams: usize,
    _agents: JoinSet<()>,
    _dir: tempfile::TempDir,
}

pub async fn run(options: Options, figures: &mut Figures) -> Result<()> {
    let Options { clusters, samples, idle, pause, console } = options;
    ensure!(samples > 0 && clusters >= 4 * samples, "--samples must be from 1 to a quarter of --clusters");
    let (mut fleet, standby, target) = Fleet::start(clusters, samples, figures).await?;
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
    let peak = |hub: &Server| measure::memory(hub.pid()?, "VmHWM");
    let mut peaks = vec![("Leader of two replicas, peak memory", peak(&fleet.hub)?)];
    let (other, last) = if clusters > most_streams() {
        (Some(fleet.restart_leader(standby, figures).await?), "The next leader of two, peak memory")
    } else {
        fleet.lose_leader(standby, &target, figures).await?;
        peaks.push(("The replica that remains, peak memory", peak(&fleet.hub)?));
        fleet.restart(figures).await?;
        (None, "One replica after a restart, peak memory")
    };
    fleet.pause(figures).await?;
    fleet.stricter_edit(figures).await?;
    fleet.history(&target, clusters, figures).await?;
    if console {
        console::run(&fleet.plane, clusters, figures).await?;
    }
    println!();
    let limit = if clusters <= 10_000 { 400.0 } else { 1024.0 };
    peaks.push((last, peak(&fleet.hub)?));
    if let Some(other) = &other {
        peaks.push(("The replica that was started again, peak memory", peak(other)?));
    }
    peaks.into_iter().for_each(|(name, peak)| figures.at_most(name, peak, limit, "MiB"));
    figures.note("API server, peak memory", measure::memory(fleet.plane.apiserver.pid()?, "VmHWM")?, "MiB");
    figures.note("etcd's database", usage::stored(&fleet.plane).await?, "MiB");
    Ok(())
}

/// How many streams one process can hold.
fn most_streams() -> usize {
    (berth_runtime::process::raise_file_limit() as usize).saturating_sub(1000)
}

async fn leads(hub: &Server) -> Result<()> {
    wait_for("the hub to lead", FLEET_TIMEOUT, async || {
        ensure!(measure::metric(&hub.page("/metrics").await?, "berth_leader", |_| true) > 0.0, "it does not");
        Ok(())
    })
    .await
}

impl Fleet {
    /// Also returns the replica that does not lead, and what the agents dial. Twice `samples` clusters are not selected.
    pub async fn start(clusters: usize, samples: usize, figures: &Figures) -> Result<(Self, Server, Arc<agent::Hub>)> {
        for proxy in ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"] {
            ensure!(std::env::var_os(proxy).is_none(), "the agents would dial through a proxy; unset {proxy}");
        }
        let most_streams = most_streams();
        ensure!(clusters / 2 < most_streams, "a process can hold only {most_streams} streams; raise `ulimit -Hn`");
        let needs_both = clusters > most_streams;

        let dir = tempfile::Builder::new().prefix("berth-bench-").tempdir()?;
        let plane = ControlPlane::start(&Layout(dir.path().into()), "hub", Role::Bare, &[]).await?;
        let program = measure::program("berth-hub")?;
        let (mut hub, mut standby) = (Server::hub(&program, &plane)?, Server::hub(&program, &plane)?);
        let selected = clusters - 2 * samples;
        let (fingerprint, mut agents) = seed::fleet(&plane, selected).await?;
        // The replica that remains serves the webhooks and the joins.
        let shared = ["--webhook-url", "--gateway-address"]
            .map(|flag| format!("{flag}={}", standby.flags().value(flag).unwrap_or_default()));
        hub.set_flags(&["--leader-elect=true"]).set_flags(&shared);
        hub.restart().await?;
        leads(&hub).await?;
        standby.set_flags(&["--leader-elect=true"]);
        standby.restart().await?;

        let phase = Phase::begin(&format!("{} clusters join with tokens", 2 * samples), &plane, &standby).await?;
        let joins = stream::iter(selected..clusters).map(|number| seed::join_with_token(&plane, number));
        agents.extend(joins.buffer_unordered(8).try_collect::<Vec<_>>().await?);
        phase.end(&plane, figures).await?;

        let phase = Phase::begin(&format!("{clusters} agents connect for the first time"), &plane, &hub).await?;
        for object in seed::policies() {
            wait_for("the hub's kinds", FLEET_TIMEOUT, async || plane.apply_object(&object).await).await?;
        }
        let (sender, deliveries) = mpsc::unbounded_channel();
        let target = agent::Hub::new(vec![hub.port.to_string(), standby.port.to_string()], fingerprint, sender);
        let (further, hub_of_further) =
            (agents.extract_if(.., |agent| needs_both && agent.number >= clusters / 2).collect(), target.clone());
        let mut running = JoinSet::from_iter(agents.into_iter().map(|agent| agent.run(target.clone())));
        if needs_both {
            running.spawn(async move {
                let _ = overflow::run(further, &hub_of_further)
                    .await
                    .inspect_err(|error| eprintln!("the second process of agents: {error:#}"));
            });
        }
        let generations = seed::POLICIES.len() as i64;
        let mut fleet =
            Self { hub, plane, deliveries, clusters, selected, generations, streams: 0, _agents: running, _dir: dir };
        fleet.delivered(0..clusters).await?;
        fleet.confirmed().await?;
        fleet.available().await?;
        phase.end(&fleet.plane, figures).await?;
        Ok((fleet, standby, target))
    }

    fn catch_up(&mut self) {
        while let Ok(delivery) = self.deliveries.try_recv() {
            self.streams += usize::from(delivery.snapshot);
        }
    }

    /// Waits until each of `agents` has been sent what it should hold now, and returns when the last one was.
    async fn delivered(&mut self, agents: impl Iterator<Item = usize>) -> Result<Instant> {
        let (selected, generations) = (self.selected, self.generations);
        self.delivered_with(agents, |held| held.generations == if held.agent < selected { generations } else { 0 })
            .await
    }

    /// The same, for any test of what an agent holds.
    async fn delivered_with(
        &mut self,
        agents: impl Iterator<Item = usize>,
        is_due: impl Fn(&Delivery) -> bool,
    ) -> Result<Instant> {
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

    /// Whether some cluster has answered, and its report is yet to be stored.
    async fn has_receipts(&self) -> Result<bool> {
        let leases = self.plane.list("Lease", "berth-system").await?;
        Ok(leases.iter().any(|lease| lease["metadata"]["annotations"]["berth.dev/receipts"].is_string()))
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
        usage::settle(&self.plane).await?;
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
        while self.has_receipts().await? {
            ensure!(began.elapsed() < FLEET_TIMEOUT, "the reports are still not stored");
            if times.len() < samples {
                times.push(self.select_one().await?);
            }
            sleep(Duration::from_millis(500)).await;
        }
        let stored = began.elapsed();
        self.confirmed().await?;
        phase.end(&self.plane, figures).await?;
        figures.at_most("Policy change until at every agent", delivered.as_secs_f64(), 2.0, "s");
        figures.at_most("Policy change until its status has every answer", confirmed.as_secs_f64(), 4.0, "s");
        figures.note("Policy change until every report is stored", stored.as_secs_f64(), "s");
        figures.note("Clusters newly selected while the reports came", times.len() as f64, "");
        figures.note("Their label until at the agent, median", measure::percentile(&mut times, 50), "ms");
        figures.at_most("Their label until at the agent, slowest", measure::percentile(&mut times, 100), 2000.0, "ms");
        Ok(())
    }
}

fn changing() -> String {
    format!("{}/{}", seed::POLICY_NAMESPACE, seed::POLICIES[0])
}
