//! A running hub, agent or importer. It runs under a ServiceAccount, with the permissions that its chart grants.

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use berth_charts::{Flags, Permissions};

use crate::credentials::Accounts;
use crate::{ControlPlane, Port, Process, STEP_TIMEOUT, rbac};

/// Dereferences to its [`Process`]. It keeps its ports across restarts.
pub struct Server {
    process: Process,
    /// The hub's gateway, or the agent's webhook.
    pub port: Port,
    pub metrics: Port,
    /// Where a hub serves its webhooks.
    pub hub_webhooks: Option<Port>,
    permissions: fn(Flags) -> Permissions,
    accounts: Accounts,
    kubeconfig: PathBuf,
}

impl Server {
    /// Describes a hub for `plane`, without starting it.
    pub fn hub(program: &Path, plane: &ControlPlane) -> Result<Self> {
        let webhooks = Port::reserve()?;
        let hub = Self::new(program, ("hub", "hub"), Permissions::of_hub, plane, |port| {
            [[format!("--gateway-listen={port}"), format!("--gateway-address={port}")], webhook_flags(&webhooks)]
                .concat()
        })?;
        Ok(Self { hub_webhooks: Some(webhooks), ..hub })
    }

    /// Describes an agent for `plane`, without starting it. It reads its join token from `BERTH_TOKEN`.
    pub fn agent(program: &Path, plane: &ControlPlane) -> Result<Self> {
        Self::new(program, ("agent", "agent"), Permissions::of_agent, plane, |port| {
            webhook_flags(port).into_iter().chain(["--max-mode=Evict".into()]).collect()
        })
    }

    /// Describes an importer for `plane`, without starting it. It may read the kubeconfigs in the namespace `clusters`.
    pub fn importer(program: &Path, plane: &ControlPlane) -> Result<Self> {
        let image = format!("--image=localhost/berth-agent:{}", env!("CARGO_PKG_VERSION"));
        let flags = ["--importer", "--import-namespaces=clusters", "--max-mode=Evict", &image].map(String::from);
        Self::new(program, ("agent", "importer"), Permissions::of_importer, plane, |_| flags.to_vec())
    }

    /// `binary` says which program it is, and `role` names its files.
    fn new(
        program: &Path,
        (binary, role): (&str, &str),
        permissions: fn(Flags) -> Permissions,
        plane: &ControlPlane,
        flags: impl Fn(&Port) -> Vec<String>,
    ) -> Result<Self> {
        let (port, metrics) = (Port::reserve()?, Port::reserve()?);
        let kubeconfig = plane.dir().join(format!("berth-{role}.kubeconfig"));
        // `berth` runs either server as a subcommand.
        let subcommand = (!program.ends_with(format!("berth-{binary}"))).then(|| binary.to_owned());
        let common = vec![
            format!("--kubeconfig={}", kubeconfig.display()),
            format!("--metrics-listen={metrics}"),
            "--leader-elect=false".into(),
        ];
        let log = plane.dir().join(format!("{role}.log"));
        Ok(Self {
            process: Process::new(program, [Vec::from_iter(subcommand), common, flags(&port)].concat(), log),
            port,
            metrics,
            hub_webhooks: None,
            permissions,
            accounts: plane.accounts(),
            kubeconfig,
        })
    }

    /// Grants the permissions that the current flags call for. All replicas in a cluster share them.
    pub async fn authorize(&self) -> Result<()> {
        let permissions = (self.permissions)(self.process.flags());
        rbac::grant(&permissions, &self.accounts.objects).await?;
        self.accounts.write_kubeconfig(&self.kubeconfig, &permissions.namespace, permissions.account).await
    }

    /// Kills the server if it runs, authorizes it, starts it, and waits until it is ready.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill();
        self.authorize().await?;
        self.start()?;
        self.wait_ready().await
    }

    pub async fn wait_ready(&mut self) -> Result<()> {
        self.process.wait_for_page(self.metrics.address(), "/readyz").await
    }

    /// The body of a page on the metrics port, such as `/metrics`.
    pub async fn page(&self, path: &str) -> Result<String> {
        get(self.metrics.address(), path).await
    }
}

impl Process {
    /// Waits until the process answers with 200, as a kubelet's probe does.
    pub async fn wait_for_page(&mut self, address: SocketAddr, path: &str) -> Result<()> {
        self.wait_until(path, async || get(address, path).await.map(drop)).await
    }
}

pub(crate) fn webhook_flags(port: &Port) -> [String; 2] {
    [format!("--webhook-listen={port}"), format!("--webhook-url=https://{port}")]
}

pub(crate) async fn get(address: SocketAddr, path: &str) -> Result<String> {
    let url = format!("http://{address}{path}");
    let get = move || {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let client: ureq::Agent = config.timeout_global(Some(STEP_TIMEOUT)).build().into();
        let mut response = client.get(url).call()?;
        let body = response.body_mut().read_to_string()?;
        ensure!(response.status().is_success(), "{}: {body}", response.status());
        Ok(body)
    };
    tokio::task::spawn_blocking(get).await?
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
