//! The agent's flags.

use berth_crds::berth::{Mode, validate};
use berth_rules::Cluster;
use berth_runtime::{process, webhook};

use crate::{importer, link};

/// Enforces a Berth hub's policies in this cluster
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "berth-agent", version)]
pub struct Options {
    #[command(flatten)]
    pub(crate) process: process::Options,
    /// The agent's own namespace
    #[arg(long, default_value = "berth-agent")]
    pub(crate) namespace: String,
    /// Remove the webhook and the Assignments of an agent that has been stopped, and exit. Labels stay
    #[arg(long)]
    pub(crate) uninstall: bool,
    #[command(flatten)]
    pub(crate) link: link::Options,
    /// The most that any policy may do here: Audit, Enforce or Evict
    #[arg(long, value_name = "MODE", default_value = "Enforce")]
    pub(crate) max_mode: Mode,
    /// Namespaces that no policy may touch: names, or prefixes that end in *
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = namespace_pattern)]
    protect_namespaces: Vec<String>,
    /// Let a policy with failurePolicy: Fail make the API server refuse its pods while no agent answers
    #[arg(long)]
    allow_fail_closed: bool,
    #[command(flatten)]
    pub(crate) webhook: webhook::Options,
    /// Labels that need consent and that a policy may write here: keys, in which * stands for any text
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    #[arg(value_parser = |key: &str| validate::key_pattern(key.trim()).map(|()| key.trim().to_owned()))]
    allow_labels: Vec<String>,
    #[command(flatten)]
    pub(crate) import: importer::Options,
}

impl Options {
    /// What is known of the cluster before anything has been listed.
    pub(crate) fn empty_cluster(&self) -> Cluster {
        Cluster {
            protected: self.protected_namespaces().collect(),
            agent_namespace: self.namespace.clone(),
            allows_fail_closed: self.allow_fail_closed,
            ..Cluster::default()
        }
    }

    pub(crate) fn label_limits(&self) -> berth_labels::Limits {
        berth_labels::Limits {
            max_mode: self.max_mode,
            allow_labels: self.allow_labels.clone(),
            protect_namespaces: self.protected_namespaces().collect(),
        }
    }

    fn protected_namespaces(&self) -> impl Iterator<Item = String> {
        self.protect_namespaces.iter().chain([&self.namespace]).cloned()
    }
}

/// A misspelt name would protect nothing, so one that no namespace could have is refused.
fn namespace_pattern(text: &str) -> Result<String, String> {
    validate::namespace_pattern(text.trim()).map(|()| text.trim().to_owned())
}
