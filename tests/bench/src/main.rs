//! Benchmarks of speed and scale. The exit code is 1 if a figure misses its target.

mod fleet;
mod measure;
mod scheduler;

use std::process::ExitCode;

use clap::Parser;

/// Measures Berth on this machine
#[derive(Parser)]
enum Case {
    /// A real hub and API server, with simulated agents on real mTLS streams
    Fleet(fleet::Options),
    /// The scheduler alone: what one cluster's change costs in a large fleet
    Scheduler(scheduler::Options),
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    berth_runtime::process::install_crypto();
    let mut figures = measure::Figures::default();
    match Case::parse() {
        Case::Fleet(options) => fleet::run(options, &mut figures).await?,
        Case::Scheduler(options) => scheduler::run(&options, &mut figures)?,
    }
    Ok(figures.exit_code())
}
