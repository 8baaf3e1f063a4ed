//! `berth plan`: what files would select, or what they would change on a hub. It writes nothing but the Previews of `--pods`.

mod args;
mod compare;
mod describe;
mod live;
mod markdown;
mod offline;
mod overlay;
mod pod_tables;
mod pods;
#[cfg(test)]
pub mod tests;
mod unforeseen;

use std::process::ExitCode;

pub use args::Args;
pub use compare::Settings;
pub use describe::describe;
pub use live::{against, as_sent};

use crate::output::Format;

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(
        args.live || args.format != Some(Format::Markdown),
        "-o markdown shows changes to a hub; add --live"
    );
    anyhow::ensure!(!args.pods || !args.files.is_empty(), "--pods previews a change; name its files with -f");
    if args.live { live::run(&args).await } else { offline::run(&args) }
}
