//! Berth's agent. The link keeps Assignments as the hub wants them, and enforcement acts on those alone.

pub mod authority;
pub mod enforce;
mod link;

use std::process::ExitCode;

use berth_crds::manifest;
use berth_runtime::{
    install,
    process::{self, Process},
    store,
};
pub use link::dial;
use tokio::sync::watch;

/// Enforces a Berth hub's policies in this cluster
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "berth-agent", version)]
pub struct Options {
    #[command(flatten)]
    process: process::Options,
    /// The agent's own namespace
    #[arg(long, default_value = "berth-agent")]
    namespace: String,
    #[command(flatten)]
    link: link::Options,
    #[command(flatten)]
    enforce: enforce::Options,
}

pub async fn run(options: Options) -> ExitCode {
    process::run(&options.process.clone(), async |process| serve(options, process).await).await
}

async fn serve(options: Options, Process { client, health, election, starting }: Process) -> anyhow::Result<()> {
    let Options { namespace, link, enforce, .. } = options;
    let (reports, reported) = watch::channel(None);
    let link = link::Link::new(client.clone(), &namespace, link, reported, &health);
    install::crds(&client, manifest::agent(), false).await?;
    store::ensure_namespace(&client, store::named(&namespace)).await?;

    let (leading, authority) = link.signals();
    let lease_namespace = namespace.clone();
    let context =
        enforce::Context { client, namespace, options: enforce, health, starting, leading, authority, reports };
    tokio::select! {
        // A lost Lease withdraws the authority to evict before enforcement runs again.
        biased;
        outcome = election.lead(&lease_namespace, "berth-agent", || link.run()) => outcome,
        outcome = enforce::run(context) => outcome,
    }
}
