//! Changes policies while processes and links fail, and holds the guarantees against watches throughout.
//!
//! `BERTH_FAULT_SEED` chooses the faults and the changes, and `BERTH_FAULT_SECONDS` how long they go on.

mod promises;
mod wish;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

use self::{promises::Promises, wish::Wish};
use crate::harness::proxy::Flow;
use crate::harness::replicas::{Pair, Replicated};

const CLUSTERS: usize = 2;
const AT_ONCE: usize = 3;
const HUB_RESOURCES: [&str; 4] = [
    "nodeplacements.berth.dev",
    "clusterreports.berth.dev",
    "managedclusters.cluster.open-cluster-management.io",
    "placementdecisions.cluster.open-cluster-management.io",
];
const AGENT_RESOURCES: [&str; 4] = ["pods", "nodes", "replicasets.apps", "assignments.berth.dev"];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Hubs(Mishap),
    Agents(Mishap),
    KillHubApiServer,
    KillClusterApiServer,
    Link(Flow),
    /// The watches of one resource fail, for both replicas.
    FailHubWatch,
    FailAgentWatch,
}

#[derive(Clone, Copy, Debug)]
enum Mishap {
    KillLeader,
    PauseLeader,
    DrainLeader,
    KillAll,
}

/// Faults are dealt from this, so that even the shortest run has each.
const DECK: [Fault; 14] = [
    Fault::Hubs(Mishap::KillLeader),
    Fault::Hubs(Mishap::PauseLeader),
    Fault::Hubs(Mishap::DrainLeader),
    Fault::Hubs(Mishap::KillAll),
    Fault::Agents(Mishap::KillLeader),
    Fault::Agents(Mishap::PauseLeader),
    Fault::Agents(Mishap::DrainLeader),
    Fault::Agents(Mishap::KillAll),
    Fault::KillHubApiServer,
    Fault::KillClusterApiServer,
    Fault::Link(Flow::Cut),
    Fault::Link(Flow::Stalled),
    Fault::FailHubWatch,
    Fault::FailAgentWatch,
];

/// A seed, and how many numbers have been drawn from it.
#[derive(Hash)]
struct Dice(u64, u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        let mut hasher = DefaultHasher::new();
        self.1 += 1;
        self.hash(&mut hasher);
        hasher.finish() as usize % limit
    }

    async fn wait(&mut self, most_millis: usize) {
        sleep(Duration::from_millis(self.below(most_millis) as u64)).await;
    }
}

fn setting(name: &str, default: u64) -> Result<u64> {
    std::env::var(name)
        .map_or(Ok(default), |text| text.parse().with_context(|| format!("{name} must be a whole number")))
}

#[tokio::test(flavor = "multi_thread")]
async fn the_fleet_survives_faults() -> Result<()> {
    let (seed, seconds) = (setting("BERTH_FAULT_SEED", 1)?, setting("BERTH_FAULT_SECONDS", 60)?);
    let mut it = Replicated::start(CLUSTERS, wish::NODES, &["--drain=1s", "--stale-after=3s"]).await?;
    for site in 0..=CLUSTERS {
        pair(&mut it, site).insert_api_proxies().await?;
    }
    let (mut dice, mut wish) = (Dice(seed, 0), Wish::default());
    wish::populate(&it.fleet).await?;
    wish.insist(&it.fleet).await;
    wish.wait_granted(&it.fleet).await;
    let promises = Promises::watch(&it.fleet).await?;

    let (started, mut deck, mut faults) = (Instant::now(), Vec::new(), 0);
    while faults < DECK.len() || started.elapsed().as_secs() < seconds {
        let mut leaders = vec![it.hubs.leader().await];
        for agents in &it.agents {
            leaders.push(agents.leader().await);
        }
        // Replacements stop becoming Ready at some point, so that moves stay under way through the faults.
        wish.change(&mut dice);
        wish.insist(&it.fleet).await;
        wish::let_pods_start(&it.fleet, true).await;
        dice.wait(1500).await;
        wish::let_pods_start(&it.fleet, false).await;

        let mut round = Round::default();
        for _ in 0..AT_ONCE {
            if deck.is_empty() {
                deck = DECK.to_vec();
            }
            let (fault, cluster) = (deck.swap_remove(dice.below(deck.len())), dice.below(CLUSTERS));
            println!("{}: {fault:?}, for cluster-{}", jiff::Timestamp::now(), cluster + 1);
            wish.change(&mut dice);
            // The fault strikes while the change is on its way, so the change may well be refused.
            let _ = timeout(Duration::from_secs(1), wish.tell(&it.fleet)).await;
            dice.wait(100).await;
            round.inflict(&mut it, fault, cluster, &leaders, &mut dice)?;
            faults += 1;
        }
        // The longest of these outlast a Lease.
        dice.wait(13_000).await;
        round.mend(&mut it).await?;
        wish.insist(&it.fleet).await;
        wish::wait_heard(&it.fleet).await;
        promises.verdict().with_context(|| format!("with BERTH_FAULT_SEED={seed}, after {faults} faults"))?;
    }
    let lasted = started.elapsed().as_secs();

    // A replacement that was created while no agent answered is unsteered, and halts its owner until the policy changes.
    wish.change(&mut dice);
    wish.insist(&it.fleet).await;
    wish::let_pods_start(&it.fleet, true).await;
    wish.wait_granted(&it.fleet).await;
    let states = promises.verdict().with_context(|| format!("with BERTH_FAULT_SEED={seed}"))?;
    // Unlike `println!`, this is not hidden when the test passes.
    writeln!(
        std::io::stderr(),
        "survived {faults} faults in {lasted} s with seed {seed}; {states} states were checked"
    )?;
    Ok(())
}

/// What has been broken and not yet mended. Pairs and control planes are numbered from the hub's, which is 0.
#[derive(Default)]
struct Round {
    planes: Vec<usize>,
    stopped: Vec<(usize, usize)>,
    paused: Vec<(usize, usize)>,
}

fn pair(it: &mut Replicated, site: usize) -> &mut Pair {
    if site == 0 { &mut it.hubs } else { &mut it.agents[site - 1] }
}

fn plane(it: &mut Replicated, site: usize) -> &mut berth_sandbox::ControlPlane {
    if site == 0 { &mut it.fleet.hub.plane } else { &mut it.fleet.clusters[site - 1].plane }
}

impl Round {
    fn inflict(
        &mut self,
        it: &mut Replicated,
        fault: Fault,
        cluster: usize,
        leaders: &[usize],
        dice: &mut Dice,
    ) -> Result<()> {
        let site = if matches!(fault, Fault::Hubs(_) | Fault::KillHubApiServer | Fault::FailHubWatch) {
            0
        } else {
            cluster + 1
        };
        match fault {
            Fault::Link(flow) => it.links[cluster].set(flow),
            Fault::FailHubWatch | Fault::FailAgentWatch => {
                let resources = if site == 0 { HUB_RESOURCES } else { AGENT_RESOURCES };
                let resource = resources[dice.below(resources.len())];
                pair(it, site).api_proxies.iter().for_each(|proxy| proxy.fail_watches(Some(resource)));
            }
            Fault::KillHubApiServer | Fault::KillClusterApiServer => {
                plane(it, site).apiserver.kill();
                self.planes.push(site);
            }
            Fault::Hubs(mishap) | Fault::Agents(mishap) => {
                // If the leader has had its turn, the fault goes to its successor.
                let struck = |replica| self.stopped.iter().chain(&self.paused).any(|it| *it == (site, replica));
                let spared = [leaders[site], 1 - leaders[site]].into_iter().find(|replica| !struck(*replica));
                let (mishap, replicas) = match (mishap, spared) {
                    (Mishap::KillAll, _) | (_, None) => (Mishap::KillAll, vec![0, 1]),
                    (_, Some(replica)) => (mishap, vec![replica]),
                };
                for replica in replicas {
                    let server = &mut pair(it, site).servers[replica];
                    match mishap {
                        Mishap::KillLeader | Mishap::KillAll => server.kill(),
                        Mishap::DrainLeader => server.terminate()?,
                        Mishap::PauseLeader => server.pause()?,
                    }
                    let list = if matches!(mishap, Mishap::PauseLeader) { &mut self.paused } else { &mut self.stopped };
                    list.push((site, replica));
                }
            }
        }
        Ok(())
    }

    /// Only what was stopped is started again. A server that has exited by itself fails the test.
    async fn mend(self, it: &mut Replicated) -> Result<()> {
        for site in 0..=CLUSTERS {
            pair(it, site).api_proxies.iter().for_each(|proxy| proxy.fail_watches(None));
        }
        for &(site, replica) in self.paused.iter().filter(|paused| !self.stopped.contains(paused)) {
            pair(it, site).servers[replica].resume()?;
        }
        for &site in &self.planes {
            plane(it, site).apiserver.start()?;
        }
        for &site in &self.planes {
            plane(it, site).wait_ready().await?;
        }
        for &(site, replica) in &self.stopped {
            pair(it, site).servers[replica].start()?;
        }
        it.links.iter().for_each(|link| link.set(Flow::Open));
        for site in 0..=CLUSTERS {
            for server in &mut pair(it, site).servers {
                server.check()?;
                server.wait_ready().await?;
            }
        }
        Ok(())
    }
}
