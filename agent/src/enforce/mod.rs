//! Enforces the policies in this cluster's Assignments, and reports what is really so.

use berth_crds::berth::{Mode, PolicyReport};
use berth_runtime::{health::Health, health::Pending, webhook};
use kube::Client;
use tokio::sync::watch;

use crate::authority::Authority;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "enforce")]
pub struct Options {
    /// The most that any policy may do here: Audit, Enforce or Evict
    #[arg(long, value_name = "MODE", default_value = "Enforce")]
    pub max_mode: Mode,
    /// Namespaces that no policy may touch
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub protect_namespaces: Vec<String>,
    #[command(flatten)]
    pub webhook: webhook::Options,
}

/// What enforcement runs with, on every replica. The CRDs and the agent's namespace exist.
pub struct Context {
    pub client: Client,
    /// The agent's own namespace.
    pub namespace: String,
    pub options: Options,
    pub health: Health,
    /// Dropped once the webhook can answer.
    pub starting: Pending,
    /// Whether this replica leads.
    pub leading: watch::Receiver<bool>,
    pub authority: watch::Receiver<Authority>,
    /// One entry for each policy in the Assignments. `None` until that is known.
    pub reports: watch::Sender<Option<Vec<PolicyReport>>>,
}

pub async fn run(context: Context) -> anyhow::Result<()> {
    drop(context.starting);
    std::future::pending().await
}
