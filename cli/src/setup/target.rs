//! Finds the managed cluster, for a command whose `--context` is the hub.

use std::path::PathBuf;

use anyhow::{Context, Result};
use berth_agent::InstalledAgent;
use berth_crds::{names, ocm::ManagedCluster};
use kube::ResourceExt;

use crate::{connection::Connection, hub::Registration};

/// On a ManagedCluster: the name of the kubeconfig context through which `berth join` reached it.
pub const CONTEXT_ANNOTATION: &str = "berth.dev/context";

#[derive(clap::Args)]
#[command(next_help_heading = "The managed cluster")]
pub struct Target {
    /// Its context in the kubeconfig
    #[arg(long, value_name = "NAME")]
    pub cluster_context: Option<String>,
    /// Its kubeconfig file [default: the hub's]
    #[arg(long, value_name = "FILE")]
    pub cluster_kubeconfig: Option<PathBuf>,
}

impl Target {
    pub fn is_given(&self) -> bool {
        self.cluster_context.is_some() || self.cluster_kubeconfig.is_some()
    }

    /// `fallback` is the context to use if neither flag is given.
    pub async fn find(&self, hub: &Connection, fallback: &str) -> Result<InstalledAgent> {
        let context = self.cluster_context.clone().or_else(|| (!self.is_given()).then(|| fallback.to_owned()));
        let found = async {
            InstalledAgent::find(&hub.sibling(self.cluster_kubeconfig.clone(), context).client().await?).await
        };
        found
            .await
            .map_err(|error| {
                anyhow::anyhow!("{}", format!("{error:#}").replace("; check --kubeconfig and --context", ""))
            })
            .context("the managed cluster is out of reach (check --cluster-context and --cluster-kubeconfig)")
    }

    /// Finds a cluster that the hub knows, by default through the context with which it was joined, or that has its name.
    pub async fn find_known(
        &self,
        hub: &Connection,
        name: &str,
        cluster: Option<&ManagedCluster>,
    ) -> Result<InstalledAgent> {
        let recorded = cluster.and_then(|cluster| cluster.annotations().get(CONTEXT_ANNOTATION));
        self.find(hub, recorded.map_or(name, String::as_str)).await
    }
}

/// Whether the agent has the key that the hub has pinned, and runs in the cluster that joined with it.
pub fn has_joined(agent: &InstalledAgent, registration: Option<&Registration>) -> bool {
    let pin = registration.and_then(|registration| registration.pin.as_ref());
    pin.zip(agent.identity.member.as_ref())
        .is_some_and(|(pin, member)| pin.key == member.key && !pin.excludes(&agent.kube_system_uid))
}

pub fn cluster_name(text: &str) -> Result<String, names::NameError> {
    names::dns_label(text).map(|()| text.to_owned())
}
