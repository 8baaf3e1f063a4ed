//! Benchmarks of speed and scale. The exit code is 1 if a figure misses its target.

mod agent;
mod audit;
mod commands;
mod compare;
mod fleet;
mod import;
mod measure;
mod member;
mod node_pool;
mod scheduler;
mod webhook;
mod workload;

use std::process::ExitCode;

use clap::Parser;

/// Measures Berth on this machine
#[derive(Parser)]
enum Case {
    /// A real hub and API server, with simulated agents on real mTLS streams
    Fleet(fleet::Options),
    /// The scheduler alone: what one cluster's change costs in a large fleet
    Scheduler(scheduler::Options),
    /// The placement controller beside OCM's
    Compare(compare::Options),
    /// `berth audit` on a dump of a large cluster
    Audit(audit::Options),
    /// How the time and memory of each command grow with ten times the size
    Commands(commands::Options),
    /// A real agent's memory and processor time, idle and in two sizes of cluster
    Agent(agent::Options),
    /// A real hub and importer, with simulated guests that are imported at once
    Import(import::Options),
    /// How soon an edit of a NodePool is on its guest's Nodes, and with how many writes
    NodePool(node_pool::Options),
    /// How long the pod webhook takes to answer
    Webhook(webhook::Options),
    /// The second process of `fleet`
    #[command(hide = true)]
    Agents,
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    berth_runtime::process::install_crypto();
    let mut figures = measure::Figures::default();
    match Case::parse() {
        Case::Fleet(options) => fleet::run(options, &mut figures).await?,
        Case::Scheduler(options) => scheduler::run(&options, &mut figures)?,
        Case::Compare(options) => compare::run(options, &mut figures).await?,
        Case::Audit(options) => audit::run(&options, &mut figures)?,
        Case::Commands(options) => commands::run(options, &mut figures).await?,
        Case::Agent(options) => agent::run(options, &mut figures).await?,
        Case::Import(options) => import::run(options, &mut figures).await?,
        Case::NodePool(options) => node_pool::run(options, &mut figures).await?,
        Case::Webhook(options) => webhook::run(options, &mut figures).await?,
        Case::Agents => fleet::overflow::serve().await?,
    }
    Ok(figures.exit_code())
}
