//! A folder for a sandbox that the command line starts, and a way to see what still runs from it.

use std::fs;
use std::path::Path;

use berth_sandbox::Binaries;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::sync::SemaphorePermit;

use super::{BERTH, turn};

/// Dropping it deletes the folder, which stops any sandbox in it.
pub struct Workdir {
    dir: TempDir,
    _turn: SemaphorePermit<'static>,
}

impl Workdir {
    pub async fn new() -> Self {
        let turn = turn().await;
        Binaries::locate().await.unwrap();
        Self { dir: TempDir::with_prefix("berth-test-").unwrap(), _turn: turn }
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// A `berth` command that runs in this folder and keeps its temporary files there.
    pub fn berth(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BERTH);
        command.args(args).current_dir(self.path()).env("TMPDIR", self.path()).kill_on_drop(true);
        command
    }

    pub fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path()).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The command lines that mention this folder. Every server of a sandbox is given a file in it.
    pub fn processes(&self) -> Vec<String> {
        let listing = std::process::Command::new("ps").args(["-A", "-ww", "-o", "args="]).output().unwrap();
        assert!(listing.status.success(), "{listing:?}");
        let name = self.path().file_name().unwrap().to_str().unwrap();
        String::from_utf8_lossy(&listing.stdout).lines().filter(|line| line.contains(name)).map(String::from).collect()
    }
}
