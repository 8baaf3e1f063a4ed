//! Berth's hub.

mod options;
pub mod placement;

use std::process::ExitCode;

use berth_runtime::process::{self, Process};
pub use options::Options;

pub async fn run(options: Options) -> ExitCode {
    process::run(&options.process, async |Process { client, health, election, starting }| {
        let placement = placement::Context::new(client, health);
        drop(starting);
        election.lead(&options.namespace, "berth-hub", || placement::run(&placement)).await
    })
    .await
}
