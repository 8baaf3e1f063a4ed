//! Berth's agent. The link keeps Assignments as the hub wants them, and enforcement acts on those alone.

pub mod authority;
pub mod enforce;

use std::process::ExitCode;

use berth_runtime::process;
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
    enforce: enforce::Options,
}

pub async fn run(options: Options) -> ExitCode {
    process::run(&options.process.clone(), async |process| {
        let process::Process { client, health, starting, .. } = process;
        let (leading, authority, reports) = (watch::channel(true), watch::channel(None), watch::channel(None));
        let (leading, authority, reports) = (leading.1, authority.1, reports.0);
        let Options { namespace, enforce: options, .. } = options;
        enforce::run(enforce::Context { client, namespace, options, health, starting, leading, authority, reports })
            .await
    })
    .await
}
