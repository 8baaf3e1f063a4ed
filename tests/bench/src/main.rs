//! Benchmarks of speed and scale. The exit code is 1 if a figure misses its target.

mod measure;

use std::process::ExitCode;

use clap::Parser;

/// Measures Berth on this machine
#[derive(Parser)]
enum Case {}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    berth_runtime::process::install_crypto();
    let mut figures = measure::Figures::default();
    match Case::parse() {}
    Ok(figures.exit_code())
}
