//! Changes policies while processes and links fail, and holds the guarantees against watches throughout.
//!
//! `BERTH_FAULT_SEED` chooses the faults and the changes, and `BERTH_FAULT_SECONDS` how long they go on.

mod desired;
mod invariants;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

use self::{desired::Desired, invariants::Invariants};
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
    Hubs(ProcessFault),
    Agents(ProcessFault),
    KillHubApiServer,
    KillClusterApiServer,
    Link(Flow),
    /// The watches of one resource fail, for both replicas.
    FailHubWatch,
    FailAgentWatch,
}

#[derive(Clone, Copy, Debug)]
enum ProcessFault {
    KillLeader,
    PauseLeader,
    DrainLeader,
    KillAll,
}

/// Faults are dealt from this, so that even the shortest run has each.
const DECK: [Fault; 14] = [
    Fault::Hubs(ProcessFault::KillLeader),
    Fault::Hubs(ProcessFault::PauseLeader),
    Fault::Hubs(ProcessFault::DrainLeader),
    Fault::Hubs(ProcessFault::KillAll),
    Fault::Agents(ProcessFault::KillLeader),
    Fault::Agents(ProcessFault::PauseLeader),
    Fault::Agents(ProcessFault::DrainLeader),
    Fault::Agents(ProcessFault::KillAll),
    Fault::KillHubApiServer,
    Fault::KillClusterApiServer,
    Fault::Link(Flow::Cut),
    Fault::Link(Flow::Stalled),
    Fault::FailHubWatch,
    Fault::FailAgentWatch,
];

/// A seed, and how many numbers have been drawn from it.
#[derive(Hash)]
struct Rng(u64, u64);

impl Rng {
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
    let mut replicated = Replicated::start(CLUSTERS, desired::NODES, &["--drain=1s", "--stale-after=3s"]).await?;
    for site in 0..=CLUSTERS {
        pair(&mut replicated, site).insert_api_proxies().await?;
    }
    let (mut rng, mut desired) = (Rng(seed, 0), Desired::default());
    desired::populate(&replicated.fleet).await?;
    desired.apply_until_accepted(&replicated.fleet).await;
    desired.wait_converged(&replicated.fleet).await;
    let invariants = Invariants::watch(&replicated.fleet).await?;

    let (started, mut deck, mut faults) = (Instant::now(), Vec::new(), 0);
    while faults < DECK.len() || started.elapsed().as_secs() < seconds {
        let mut leaders = vec![replicated.hubs.leader().await];
        for agents in &replicated.agents {
            leaders.push(agents.leader().await);
        }
        // Replacements stop becoming Ready at some point, so that moves stay under way through the faults.
        desired.change(&mut rng);
        desired.apply_until_accepted(&replicated.fleet).await;
        desired::let_pods_start(&replicated.fleet, true).await;
        rng.wait(1500).await;
        desired::let_pods_start(&replicated.fleet, false).await;

        let mut round = Round::default();
        for _ in 0..AT_ONCE {
            if deck.is_empty() {
                deck = DECK.to_vec();
            }
            let (fault, cluster) = (deck.swap_remove(rng.below(deck.len())), rng.below(CLUSTERS));
            println!("{}: {fault:?}, for cluster-{}", jiff::Timestamp::now(), cluster + 1);
            desired.change(&mut rng);
            // The fault strikes while the change is on its way, so the change may well be refused.
            let _ = timeout(Duration::from_secs(1), desired.apply(&replicated.fleet)).await;
            rng.wait(100).await;
            round.inflict(&mut replicated, fault, cluster, &leaders, &mut rng)?;
            faults += 1;
        }
        // The longest of these outlast a Lease.
        rng.wait(13_000).await;
        round.repair(&mut replicated).await?;
        desired.apply_until_accepted(&replicated.fleet).await;
        desired::wait_rolled_out(&replicated.fleet).await;
        invariants.verdict().with_context(|| format!("with BERTH_FAULT_SEED={seed}, after {faults} faults"))?;
    }
    let lasted = started.elapsed().as_secs();

    // A replacement that was created while no agent answered is unsteered, and halts its owner until the policy changes.
    desired.change(&mut rng);
    desired.apply_until_accepted(&replicated.fleet).await;
    desired::let_pods_start(&replicated.fleet, true).await;
    desired.wait_converged(&replicated.fleet).await;
    let states = invariants.verdict().with_context(|| format!("with BERTH_FAULT_SEED={seed}"))?;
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

fn pair(replicated: &mut Replicated, site: usize) -> &mut Pair {
    if site == 0 { &mut replicated.hubs } else { &mut replicated.agents[site - 1] }
}

fn plane(replicated: &mut Replicated, site: usize) -> &mut berth_sandbox::ControlPlane {
    if site == 0 { &mut replicated.fleet.hub.plane } else { &mut replicated.fleet.clusters[site - 1].plane }
}

impl Round {
    fn inflict(
        &mut self,
        replicated: &mut Replicated,
        fault: Fault,
        cluster: usize,
        leaders: &[usize],
        rng: &mut Rng,
    ) -> Result<()> {
        let site = if matches!(fault, Fault::Hubs(_) | Fault::KillHubApiServer | Fault::FailHubWatch) {
            0
        } else {
            cluster + 1
        };
        match fault {
            Fault::Link(flow) => replicated.links[cluster].set(flow),
            Fault::FailHubWatch | Fault::FailAgentWatch => {
                let resources = if site == 0 { HUB_RESOURCES } else { AGENT_RESOURCES };
                let resource = resources[rng.below(resources.len())];
                pair(replicated, site).api_proxies.iter().for_each(|proxy| proxy.fail_watches(Some(resource)));
            }
            Fault::KillHubApiServer | Fault::KillClusterApiServer => {
                plane(replicated, site).apiserver.kill();
                self.planes.push(site);
            }
            Fault::Hubs(process_fault) | Fault::Agents(process_fault) => {
                // If the leader has had its turn, the fault goes to its successor.
                let struck =
                    |replica| self.stopped.iter().chain(&self.paused).any(|replicated| *replicated == (site, replica));
                let spared = [leaders[site], 1 - leaders[site]].into_iter().find(|replica| !struck(*replica));
                let (process_fault, replicas) = match (process_fault, spared) {
                    (ProcessFault::KillAll, _) | (_, None) => (ProcessFault::KillAll, vec![0, 1]),
                    (_, Some(replica)) => (process_fault, vec![replica]),
                };
                for replica in replicas {
                    let server = &mut pair(replicated, site).servers[replica];
                    match process_fault {
                        ProcessFault::KillLeader | ProcessFault::KillAll => server.kill(),
                        ProcessFault::DrainLeader => server.terminate()?,
                        ProcessFault::PauseLeader => server.pause()?,
                    }
                    let list = if matches!(process_fault, ProcessFault::PauseLeader) {
                        &mut self.paused
                    } else {
                        &mut self.stopped
                    };
                    list.push((site, replica));
                }
            }
        }
        Ok(())
    }

    /// Only what was stopped is started again. A server that has exited by itself fails the test.
    async fn repair(self, replicated: &mut Replicated) -> Result<()> {
        for site in 0..=CLUSTERS {
            pair(replicated, site).api_proxies.iter().for_each(|proxy| proxy.fail_watches(None));
        }
        for &(site, replica) in self.paused.iter().filter(|paused| !self.stopped.contains(paused)) {
            pair(replicated, site).servers[replica].resume()?;
        }
        for &site in &self.planes {
            plane(replicated, site).apiserver.start()?;
        }
        for &site in &self.planes {
            plane(replicated, site).wait_ready().await?;
        }
        for &(site, replica) in &self.stopped {
            pair(replicated, site).servers[replica].start()?;
        }
        replicated.links.iter().for_each(|link| link.set(Flow::Open));
        for site in 0..=CLUSTERS {
            for server in &mut pair(replicated, site).servers {
                server.check()?;
                server.wait_ready().await?;
            }
        }
        Ok(())
    }
}
