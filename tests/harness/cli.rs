//! Runs `berth` and `kubectl` as a user would.

use std::process::Stdio;
use std::time::Duration;

use berth_sandbox::{Binaries, ControlPlane};
use tokio::process::Command;

pub const BERTH: &str = env!("CARGO_BIN_EXE_berth");

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended the command.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts that the command succeeded, and returns what it printed.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}\n{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts that the command failed with exit code 2 and a message that has these words.
    #[track_caller]
    pub fn error(self, words: &str) {
        assert!(self.code == Some(2) && self.stderr.contains(words), "expected an error with {words:?}: {self:#?}");
    }
}

pub async fn berth(cluster: &ControlPlane, args: &[&str]) -> Output {
    run(Command::new(BERTH).args(args).env("KUBECONFIG", &cluster.kubeconfig)).await
}

pub async fn kubectl(cluster: &ControlPlane, args: &[&str]) -> Output {
    let mut command = Command::new(Binaries::locate().await.unwrap().path("kubectl"));
    run(command.args(args).env("KUBECONFIG", &cluster.kubeconfig).env("KUBECACHEDIR", cluster.dir())).await
}

pub async fn run(command: &mut Command) -> Output {
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(Duration::from_secs(600), output).await.expect("the command hangs").unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// The root of the repository.
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Runs `berth` in [`ROOT`], with no cluster to talk to.
pub async fn offline(args: &[&str]) -> Output {
    run(Command::new(BERTH).args(args).current_dir(ROOT).env("KUBECONFIG", "/dev/null")).await
}

pub fn parse(json: &str) -> serde_json::Value {
    serde_json::from_str(json).unwrap()
}
