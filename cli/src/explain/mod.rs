//! `berth explain`.

mod events;
mod placement;
mod pod;
mod recorded_placement;
mod recorded_pod;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give each cluster's verdict and scores under one Placement
    Placement(placement::Args),
    /// Give the policy that governs a pod, the source of each constraint, and what stands in the way
    Pod(pod::Args),
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Placement(args) => placement::run(args).await,
        Command::Pod(args) => pod::run(args).await,
    }
}
