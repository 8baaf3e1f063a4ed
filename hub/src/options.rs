//! The hub's flags.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use berth_crds::{duration, image};
use berth_runtime::{process, token, webhook};

/// Schedules Placements, registers clusters and serves policies to their agents
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "berth-hub", version)]
pub struct Options {
    #[command(flatten)]
    pub(crate) process: process::Options,
    /// The hub's own namespace, for its CA, tokens and Leases
    #[arg(long, default_value = "berth-system")]
    pub(crate) namespace: String,
    /// The parts to run. Those that Open Cluster Management or ACM runs on this hub are left to it
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        default_value = "placement,v1alpha1,registration,policies"
    )]
    controllers: Vec<Controller>,
    /// Take over CRDs that another product installed
    #[arg(long)]
    pub(crate) adopt_crds: bool,
    /// Decide as Open Cluster Management does: there is no default brake, Balance may move a Placement off a cluster
    /// that it has selected, and spreadPolicy, PreferNoSelect and sortBy are ignored
    #[arg(long)]
    pub(crate) strict_ocm: bool,
    /// Where to serve agents
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:8443")]
    pub(crate) gateway_listen: SocketAddr,
    /// The host:port at which agents reach the hub. It goes into join tokens
    #[arg(long, value_name = "ADDRESS", value_parser = token::parse_address)]
    pub(crate) gateway_address: Option<String>,
    /// The only namespaces whose policies are served. The hub creates them
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "berth-policies")]
    pub(crate) policy_namespaces: Vec<String>,
    /// How long an agent may be disconnected before its cluster's Available condition becomes Unknown
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    pub(crate) grace: Duration,
    /// How long a cluster may be out of reach or unhealthy before it is tainted
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    pub(crate) taint_after: Duration,
    /// How long an agent's certificate lasts
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = lifetime)]
    pub(crate) certificate_lifetime: Duration,
    /// How long `berth history` remembers moves, decisions, edits and Pauses
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = retention)]
    pub(crate) history_retention: Duration,
    /// Also expose metrics that name each cluster, Placement, policy and Pause. Their number grows with the fleet
    #[arg(long)]
    pub(crate) metrics_by_object: bool,
    /// The agents' image, for `berth join` and for --import-klusterlets
    #[arg(long, value_name = "IMAGE", value_parser = image::parse)]
    pub(crate) agent_image: Option<String>,
    /// Serve ClusterImports with the source Klusterlet, by writing ManifestWorks
    #[arg(long, requires_all = ["agent_image", "gateway_address"])]
    pub(crate) import_klusterlets: bool,
    /// Remove the webhooks of a hub that has been stopped, and exit. Placements and decisions stay
    #[arg(long)]
    pub(crate) uninstall: bool,
    /// Fill a hub that has not been started from a backup, and exit
    #[arg(long, value_name = "FILE", conflicts_with = "uninstall")]
    pub(crate) restore: Option<PathBuf>,
    /// With --restore: also restore the agents' keys of ManagedClusters that another tool has restored
    #[arg(long, requires = "restore")]
    pub(crate) adopt_clusters: bool,
    #[command(flatten)]
    pub(crate) webhook: webhook::Options,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Controller {
    /// Turns Placements into PlacementDecisions
    Placement,
    /// Serves Placements and PlacementDecisions to old clients, through two webhooks
    V1alpha1,
    /// Creates ManagedClusters and keeps their status, their health taints and the cluster sets
    Registration,
    /// Serves policies to agents and sums up their reports
    Policies,
}

fn lifetime(text: &str) -> anyhow::Result<Duration> {
    let lifetime = duration::parse(text)?;
    anyhow::ensure!(lifetime >= Duration::from_secs(5), "agents need time to renew; use 5s or more");
    Ok(lifetime)
}

fn retention(text: &str) -> anyhow::Result<Duration> {
    let retention = duration::parse_with_days(text)?;
    anyhow::ensure!(
        retention >= Duration::from_secs(10),
        "entries would go before anyone could read them; use 10s or more"
    );
    Ok(retention)
}

impl Options {
    pub(crate) fn runs(&self, controller: Controller) -> bool {
        self.controllers.contains(&controller)
    }

    pub(crate) fn controllers(&self) -> &[Controller] {
        &self.controllers
    }

    pub(crate) fn with_controllers(&self, controllers: Vec<Controller>) -> Self {
        Self { controllers, ..self.clone() }
    }

    /// Whether it warns of edits that the brake will hold. That needs the fleet's index and a webhook server, which
    /// `registration` brings.
    pub(crate) fn warns(&self) -> bool {
        self.runs(Controller::Placement) && self.runs(Controller::Registration)
    }

    pub fn serves_agents(&self) -> bool {
        self.runs(Controller::Registration) || self.runs(Controller::Policies)
    }
}
