//! `berth explain`.

mod placement;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give each cluster's verdict and scores under one Placement
    Placement(placement::Args),
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Placement(args) => placement::run(args).await,
    }
}
