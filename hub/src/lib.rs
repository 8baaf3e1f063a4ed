//! Berth's hub. Every replica answers webhooks, follows the fleet and serves agents. The leader also schedules
//! and keeps status. `server` starts all of those parts.

pub mod backup;
mod controllers;
mod fleet;
mod gateway;
mod heartbeat;
mod history;
mod import;
mod install;
pub mod managed_cluster;
mod metrics;
mod ocm_detector;
mod options;
pub mod preflight;
mod restore;
mod server;
pub mod uninstall;
mod webhooks;
mod write;

use std::process::ExitCode;

use berth_runtime::process::{self, Process};
pub use fleet::{HEARTBEAT, REPLICA_LABEL, Revision, cluster_hash, pin, policy_resource};
pub use options::Options;

use crate::ocm_detector::OcmDetector;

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
        let mut ocm = OcmDetector::find(&process.client, &process.cache, &options).await?;
        let share = ocm.without_ocms_controllers(&options);
        tokio::select! {
            biased;
            () = ocm.changed(&options, &share) => must_restart = true,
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
