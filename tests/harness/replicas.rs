//! A fleet that is run as in production: two hubs, and two agents in each cluster, each pair with an elected leader.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, bail};
use berth_sandbox::{Role, Server};

use super::api_proxy::ApiProxy;
use super::proxy::Proxy;
use super::{BERTH, Fleet, eventually, wait_condition};

pub const AVAILABLE: &str = "ManagedClusterConditionAvailable";
/// Shorter than the defaults, so that tests wait less for a new leader.
pub const SHORT_LEASE: [&str; 2] = ["--leader-elect-lease-duration=10s", "--leader-elect-renew-deadline=7s"];

/// Two replicas, whose webhooks share one address.
pub struct Pair {
    pub servers: [Server; 2],
    pub webhooks: Proxy,
    /// One for each replica, after [`Self::insert_api_proxies`].
    pub api_proxies: Vec<ApiProxy>,
}

/// The fleet's own servers do not run. `agents` and `links` go with its clusters by index.
pub struct Replicated {
    pub hubs: Pair,
    pub agents: Vec<Pair>,
    /// Each cluster's way to the hubs.
    pub links: Vec<Proxy>,
    pub fleet: Fleet,
}

impl Replicated {
    /// All the servers get `flags`.
    pub async fn start(clusters: usize, nodes: usize, flags: &[&str]) -> Result<Self> {
        let (program, mut fleet) = (Path::new(BERTH), Fleet::with(0).nodes(nodes).hub_flags(flags).start().await);
        fleet.hub.server.kill();
        let hubs = Pair::start(|| Server::hub(program, &fleet.hub), flags).await?;
        let (mut agents, mut links) = (Vec::new(), Vec::new());
        for name in (1..=clusters).map(|number| format!("cluster-{number}")) {
            let index = fleet.add_cluster(&name, Role::Managed).await?;
            let link = Proxy::start(hubs.servers.iter().map(|hub| hub.port.address())).await?;
            let token =
                fleet.hub.token(&["--cluster", &name, "--auto-accept", "--address", &link.port.to_string()]).await?;
            let agent = || {
                let mut agent = Server::agent(program, &fleet.clusters[index])?;
                agent.set_env("BERTH_TOKEN", &token);
                Ok(agent)
            };
            agents.push(Pair::start(agent, flags).await?);
            links.push(link);
            wait_condition(&fleet.hub, "ManagedCluster", &name, AVAILABLE, "True").await;
        }
        Ok(Self { hubs, agents, links, fleet })
    }
}

impl Pair {
    async fn start(describe: impl Fn() -> Result<Server>, flags: &[&str]) -> Result<Self> {
        let mut servers = [describe()?, describe()?];
        let webhooks = Proxy::start(servers.iter().map(webhook_address)).await?;
        let url = format!("--webhook-url=https://{}", webhooks.port);
        for server in &mut servers {
            server.set_flags(&["--leader-elect=true", &url]).set_flags(&SHORT_LEASE).set_flags(flags);
            server.restart().await?;
        }
        Ok(Self { servers, webhooks, api_proxies: Vec::new() })
    }

    pub async fn insert_api_proxies(&mut self) -> Result<()> {
        for server in &mut self.servers {
            self.api_proxies.push(ApiProxy::insert(server).await?);
            server.terminate()?;
            eventually("the replica to exit", async || server.check().err().context("it runs")).await;
            server.restart().await?;
        }
        Ok(())
    }

    /// Waits until exactly one replica leads, and returns its index. Neither may be paused.
    pub async fn leader(&self) -> usize {
        eventually("one leader", async || match (leads(&self.servers[0]).await, leads(&self.servers[1]).await) {
            (true, false) => Ok(0),
            (false, true) => Ok(1),
            both => bail!("{both:?}"),
        })
        .await
    }

    /// Sends webhook calls only to these replicas.
    pub fn answer_from(&self, replicas: &[usize]) {
        self.webhooks.route(replicas.iter().map(|index| webhook_address(&self.servers[*index])));
    }
}

fn webhook_address(server: &Server) -> SocketAddr {
    server.hub_webhooks.as_ref().unwrap_or(&server.port).address()
}

pub async fn leads(server: &Server) -> bool {
    metric(server, "berth_leader").await.is_ok_and(|value| value == 1.0)
}

/// The sum of the series that start like this.
pub async fn metric(server: &Server, series: &str) -> Result<f64> {
    sum(&server.page("/metrics").await?, |line| line.starts_with(series)).with_context(|| format!("no {series}"))
}

/// The sum of the chosen lines of a page of metrics, if there are any.
pub fn sum(page: &str, chosen: impl Fn(&str) -> bool) -> Option<f64> {
    let values = page.lines().filter(|line| chosen(line)).filter_map(|line| line.rsplit(' ').next()?.parse().ok());
    values.reduce(|sum: f64, value| sum + value)
}
