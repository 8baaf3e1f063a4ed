//! Starts sandboxes for tests, a few at a time.
//!
//! Dropping one ends its processes and prints the ends of their logs, which the test runner shows for a failed test.
//! It fails the test if a hub or an agent logged a forbidden request.

use std::num::NonZero;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::sync::LazyLock;

use berth_sandbox::{Cluster, ControlPlane, Layout, Options, Role, Sandbox, Server};
use tempfile::TempDir;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::BERTH;

/// Waits for the right to run one sandbox. There are few, so a test must never ask for a second.
///
/// A sandbox spends about a third of its time waiting, so there are three for every two cores.
pub async fn turn() -> SemaphorePermit<'static> {
    static TURNS: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get) * 3 / 2));
    TURNS.acquire().await.unwrap()
}

/// A hub and its clusters. Dereferences to the [`Sandbox`].
pub struct Fleet {
    sandbox: Sandbox,
    _dir: TempDir,
    _turn: SemaphorePermit<'static>,
}

pub struct Builder(Options);

impl Fleet {
    /// A hub and this many joined clusters, `cluster-1` onwards. They have no nodes unless asked.
    pub fn with(clusters: usize) -> Builder {
        Builder(Options { clusters, ..Options::default() })
    }

    /// A hub on a bare control plane, with no clusters.
    pub async fn hub_only(flags: &[&str]) -> Self {
        Self::with(0).hub_flags(flags).start().await
    }

    /// A hub and the joined cluster `east`, which is a bare control plane too.
    pub async fn with_bare_cluster() -> anyhow::Result<Self> {
        let mut fleet = Self::hub_only(&[]).await;
        fleet.add_cluster("east", Role::Bare).await?;
        let Sandbox { hub, clusters, .. } = &mut *fleet;
        clusters[0].join(hub, &[]).await?;
        Ok(fleet)
    }
}

impl Builder {
    pub fn nodes(self, nodes: usize) -> Self {
        Self(Options { nodes, ..self.0 })
    }

    pub fn hub_flags(self, flags: &[&str]) -> Self {
        Self(Options { hub_flags: owned(flags), ..self.0 })
    }

    pub fn agent_flags(self, flags: &[&str]) -> Self {
        Self(Options { agent_flags: owned(flags), ..self.0 })
    }

    pub fn apiserver_flags(self, flags: &[&str]) -> Self {
        Self(Options { apiserver_flags: owned(flags), ..self.0 })
    }

    pub async fn start(self) -> Fleet {
        let (turn, dir) = (turn().await, TempDir::with_prefix("berth-test-").unwrap());
        let sandbox = Sandbox::start(Path::new(BERTH), Layout(dir.path().to_owned()), self.0, &|_| ()).await;
        Fleet { sandbox: sandbox.unwrap_or_else(|error| panic!("{error:#}")), _dir: dir, _turn: turn }
    }
}

/// One cluster with no hub, whose agent is not started. Dereferences to the [`Cluster`].
pub struct Standalone {
    cluster: Cluster,
    _dir: TempDir,
    _turn: SemaphorePermit<'static>,
}

impl Standalone {
    pub async fn start(role: Role, nodes: usize) -> Self {
        let (turn, dir) = (turn().await, TempDir::with_prefix("berth-test-").unwrap());
        let (layout, options) = (Layout(dir.path().to_owned()), Options { nodes, ..Options::default() });
        let cluster = Cluster::start(Path::new(BERTH), &layout, "standalone", role, &options).await;
        Self { cluster: cluster.unwrap_or_else(|error| panic!("{error:#}")), _dir: dir, _turn: turn }
    }
}

fn owned(flags: &[&str]) -> Vec<String> {
    flags.iter().map(ToString::to_string).collect()
}

fn check_logs(server: &Server, plane: &mut ControlPlane) {
    eprintln!("{}", server.log_tail());
    for crash in plane.processes().filter_map(|process| process.check().err()) {
        eprintln!("{crash}");
    }
    // An API server that has just started again forbids everything until it has read its roles.
    if let Some(line) = server.forbidden().filter(|_| plane.apiserver.starts() == 1) {
        let advice = format!("a request was forbidden; grant the permission in deploy/*/rbac/\n{line}");
        assert!(std::thread::panicking(), "{advice}");
        eprintln!("{advice}");
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        check_logs(&self.sandbox.hub.server, &mut self.sandbox.hub.plane);
        for cluster in &mut self.sandbox.clusters {
            check_logs(&cluster.agent, &mut cluster.plane);
            if cluster.importer.starts() > 0 {
                check_logs(&cluster.importer, &mut cluster.plane);
            }
        }
        for guest in &self.sandbox.guests {
            let log = guest.agent_log();
            eprintln!(
                "--- end of the agents' log in {}\n{}",
                guest.name,
                &log[log.floor_char_boundary(log.len().saturating_sub(4000))..]
            );
        }
    }
}

impl Drop for Standalone {
    fn drop(&mut self) {
        check_logs(&self.cluster.agent, &mut self.cluster.plane);
    }
}

impl Deref for Fleet {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl DerefMut for Fleet {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.sandbox
    }
}

impl Deref for Standalone {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Standalone {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}
