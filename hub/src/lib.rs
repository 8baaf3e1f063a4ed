//! Berth's hub. Every replica answers webhooks, follows the fleet and serves agents. The leader also schedules
//! and keeps status. `server` starts all of those parts.

mod advice;
pub mod backup;
mod fleet;
mod gateway;
mod heartbeat;
mod install;
mod managed_cluster;
mod metrics;
mod neighbour;
mod options;
mod orphan_reports;
mod placement;
mod policies;
pub mod preflight;
mod registration;
mod restore;
mod server;
mod uninstall;
mod v1alpha1;
mod webhooks;
mod write;

use std::process::ExitCode;

use berth_runtime::process::{self, Process};
pub use fleet::{HEARTBEAT, REPLICA_LABEL};
pub use options::Options;

use crate::neighbour::Neighbour;

pub async fn run(options: Options) -> ExitCode {
    let is_one_shot = options.uninstall || options.restore.is_some();
    let mut must_restart = false;
    let work = async |process: Process| {
        if options.uninstall {
            return uninstall::run(&process.client).await;
        }
        if let Some(backup) = &options.restore {
            return restore::run(&process.client, &options, backup).await;
        }
        let mut neighbour = Neighbour::find(&process.client, &process.cache, &options).await?;
        let share = neighbour.share(&options);
        tokio::select! {
            biased;
            () = neighbour.changed(&options, &share) => must_restart = true,
            outcome = server::serve(&share, process) => outcome?,
        }
        Ok(())
    };
    let code = process::run(&options.process, is_one_shot, work).await;
    if !must_restart {
        return code;
    }
    // The controllers decide which webhooks, watches and metrics there are, and a start sets all of those up.
    tracing::warn!("Open Cluster Management has come, gone or handed over; starting again with other controllers");
    process::start_again()
}
