//! `berth`: the command line. Exit codes are 0 for fine, 1 for findings or differences, and 2 for an error.

mod accept;
mod audit;
mod connection;
mod demo;
mod explain;
mod input;
mod output;
mod plan;
mod preview;
mod progress;
mod sandbox;
mod token;

use std::process::ExitCode;

use clap::Parser;

/// Decides which clusters run a workload, and makes sure of which nodes it runs on there
#[derive(Parser)]
#[command(name = "berth", version)]
enum Command {
    /// Show Berth at work on a hub and three clusters, all on this machine
    Demo(demo::Args),
    /// Run a hub and managed clusters on this machine
    #[command(subcommand)]
    Sandbox(sandbox::Command),
    /// Show what manifests would select, without a cluster
    Plan(plan::Args),
    /// List the pods and nodes that are not as their owners or a policy declare. It only reads
    Audit(audit::Args),
    /// Say why
    #[command(subcommand)]
    Explain(explain::Command),
    /// Make tokens with which agents join the hub
    #[command(subcommand)]
    Token(token::Command),
    /// Let clusters that have joined connect to the hub
    Accept(accept::Args),
    /// The hub, as the sandbox runs it
    #[command(hide = true)]
    Hub(berth_hub::Options),
    /// The agent, as the sandbox runs it
    #[command(hide = true)]
    Agent(berth_agent::Options),
}

#[tokio::main]
async fn main() -> ExitCode {
    berth_runtime::process::install_crypto();
    run(Command::parse()).await.unwrap_or_else(|error| {
        format!("{error:#}").lines().for_each(|line| output::complain("error", line));
        ExitCode::from(2)
    })
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Demo(args) => demo::run(args).await,
        Command::Sandbox(command) => sandbox::run(command).await,
        Command::Plan(args) => plan::run(&args),
        Command::Audit(args) => audit::run(args).await,
        Command::Explain(command) => explain::run(command).await,
        Command::Token(command) => token::run(command).await,
        Command::Accept(args) => accept::run(args).await,
        Command::Hub(options) => Ok(berth_hub::run(options).await),
        Command::Agent(options) => Ok(berth_agent::run(options).await),
    }
}
