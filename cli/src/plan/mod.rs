//! `berth plan`: what files would select, or what they would change on a hub. Nothing here writes to a cluster.

mod args;
mod compare;
mod describe;
mod live;
mod offline;
mod overlay;
#[cfg(test)]
pub mod tests;

use std::process::ExitCode;

pub use args::Args;

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.live { live::run(&args).await } else { offline::run(&args) }
}
