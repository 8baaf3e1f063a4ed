//! A hub and its managed clusters, joined the way a user would join them.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures::future::{try_join_all, try_join3};

use crate::process::sandbox_command;
use crate::{ControlPlane, Guest, Layout, Objects, Role, Server, condition};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Managed clusters, named `cluster-1` onwards.
    pub clusters: usize,
    /// Worker nodes in each, named `node-1` onwards.
    pub nodes: usize,
    /// Clusters that nothing has joined, named `guest-1` onwards. They have nodes too.
    pub guests: usize,
    /// Whether each managed cluster gets [`crate::owner_crds`], and runs an importer.
    pub owner_crds: bool,
    pub hub_flags: Vec<String>,
    pub agent_flags: Vec<String>,
    pub apiserver_flags: Vec<String>,
}

impl Options {
    pub fn cluster_names(&self) -> Vec<String> {
        (1..=self.clusters).map(|number| format!("cluster-{number}")).collect()
    }

    pub fn guest_names(&self) -> Vec<String> {
        (1..=self.guests).map(|number| format!("guest-{number}")).collect()
    }
}

pub struct Sandbox {
    pub guests: Vec<Guest>,
    pub clusters: Vec<Cluster>,
    pub hub: Hub,
    pub layout: Layout,
    options: Options,
}

/// Dereferences to its [`ControlPlane`].
pub struct Hub {
    pub server: Server,
    pub plane: ControlPlane,
    program: PathBuf,
}

/// Dereferences to its [`ControlPlane`].
pub struct Cluster {
    /// Not running until the cluster joins.
    pub agent: Server,
    /// Not running unless [`Options::owner_crds`] asks for it.
    pub importer: Server,
    pub plane: ControlPlane,
}

impl Sandbox {
    /// Returns when every cluster is available. `program` is the `berth` executable.
    pub async fn start(program: &Path, layout: Layout, options: Options, progress: &dyn Fn(&str)) -> Result<Self> {
        let hub = async {
            let hub = Hub::start(program, &layout, "hub", &options).await?;
            progress("hub is ready");
            Ok(hub)
        };
        let names = options.cluster_names();
        let clusters = names.iter().map(|name| Cluster::start(program, &layout, name, Role::Managed, &options));
        let guest_names = options.guest_names();
        let guests =
            guest_names.iter().map(|name| Guest::start(program, &layout, name, Role::Managed, options.nodes.max(1)));
        let (hub, mut clusters, guests) = try_join3(hub, try_join_all(clusters), try_join_all(guests)).await?;
        try_join_all(clusters.iter_mut().map(async |cluster| {
            cluster.join(&hub, &[]).await?;
            progress(&format!("{} has joined and is available", cluster.name));
            // The agent has installed the CRD of Assignments by now.
            if options.owner_crds { cluster.importer.start() } else { Ok(()) }
        }))
        .await?;
        Ok(Self { guests, clusters, hub, layout, options })
    }

    /// Starts one more cluster, whose agent is not running, and returns its index in `clusters`.
    pub async fn add_cluster(&mut self, name: &str, role: Role) -> Result<usize> {
        self.clusters.push(Cluster::start(&self.hub.program, &self.layout, name, role, &self.options).await?);
        Ok(self.clusters.len() - 1)
    }

    /// Starts one more guest with two nodes, and returns its index in `guests`.
    pub async fn add_guest(&mut self, name: &str, role: Role) -> Result<usize> {
        self.guests.push(Guest::start(&self.hub.program, &self.layout, name, role, 2).await?);
        Ok(self.guests.len() - 1)
    }

    /// Starts a second hub, on a control plane of its own.
    pub async fn start_hub(&self, name: &str) -> Result<Hub> {
        Hub::start(&self.hub.program, &self.layout, name, &self.options).await
    }
}

impl Hub {
    async fn start(program: &Path, layout: &Layout, name: &str, options: &Options) -> Result<Self> {
        let plane = ControlPlane::start(layout, name, Role::Bare, &options.apiserver_flags).await?;
        let mut server = Server::hub(program, &plane)?;
        server.set_flags(&options.hub_flags);
        server.restart().await.context("the hub did not start")?;
        Ok(Self { server, plane, program: program.to_owned() })
    }

    /// Runs `berth token create` with these flags.
    pub async fn token(&self, flags: &[&str]) -> Result<String> {
        let mut command = tokio::process::Command::from(sandbox_command(&self.program)?);
        command.args(["token", "create", "--kubeconfig"]).arg(&self.kubeconfig).args(flags);
        let output = command.kill_on_drop(true).output().await?;
        ensure!(output.status.success(), "`berth token create` failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }
}

impl Cluster {
    /// Starts the control plane and its nodes, but not the agent.
    pub async fn start(program: &Path, layout: &Layout, name: &str, role: Role, options: &Options) -> Result<Self> {
        let plane = ControlPlane::start(layout, name, role, &options.apiserver_flags).await?;
        plane.add_workers(options.nodes).await?;
        if options.owner_crds {
            try_join_all(crate::owner_crds().iter().map(|crd| plane.apply_object(crd))).await?;
        }
        let mut agent = Server::agent(program, &plane)?;
        agent.set_flags(&options.agent_flags);
        agent.authorize().await?;
        let importer = Server::importer(program, &plane)?;
        if options.owner_crds {
            importer.authorize().await?;
        }
        Ok(Self { agent, importer, plane })
    }

    /// Starts the agent with a new token and waits until the cluster is available. `token_flags` may give it a set
    /// and labels.
    pub async fn join(&mut self, hub: &Hub, token_flags: &[&str]) -> Result<()> {
        let name = &self.plane.name;
        let token = hub.token(&[&["--cluster", name, "--auto-accept"], token_flags].concat()).await?;
        self.agent.set_env("BERTH_TOKEN", &token);
        self.agent.restart().await.with_context(|| format!("the agent of {name} did not start"))?;
        self.agent.wait_until(&format!("{name} to be available"), async || available(hub, name).await).await
    }
}

async fn available(hub: &Objects, name: &str) -> Result<()> {
    let cluster = hub.get("ManagedCluster", name).await?;
    let available = condition(&cluster, "ManagedClusterConditionAvailable");
    ensure!(available["status"] == "True", "its conditions are {}", cluster["status"]["conditions"]);
    let mut taints = cluster["spec"]["taints"].as_array().into_iter().flatten();
    ensure!(taints.all(|taint| taint["key"] != "cluster.open-cluster-management.io/unreachable"), "it is tainted");
    Ok(())
}

impl Deref for Hub {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

impl Deref for Cluster {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}
