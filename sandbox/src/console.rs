//! A running `berth ui`.

use std::path::Path;

use anyhow::{Context, Result};

use crate::{Process, STEP_TIMEOUT, wait_for};

pub struct Console {
    pub process: Process,
    /// It ends in a slash.
    pub url: String,
}

impl Console {
    /// `log` must not exist yet.
    pub async fn start(berth: &Path, flags: &[&str], log: &Path) -> Result<Self> {
        let args = ["ui", "--open=false"].iter().chain(flags).map(ToString::to_string).collect();
        let mut process = Process::new(berth, args, log.to_owned());
        process.start()?;
        let url = wait_for("the console's URL", STEP_TIMEOUT, async || {
            let url = process.log().lines().find(|line| line.starts_with("http://")).map(String::from);
            // An exit is the outcome, and no reason to wait.
            process.check().map_or_else(|exit| Ok(Err(exit)), |()| url.context("it has printed none").map(Ok))
        });
        Ok(Self { url: url.await??, process })
    }
}
