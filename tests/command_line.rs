//! What all commands share: the kubectl plugin, completions, colour and closed pipes.

use std::{os::unix::fs::symlink, process::Stdio};

use berth_sandbox::Binaries;
use tempfile::TempDir;
use tokio::process::Command;

use crate::harness::*;

const AUDIT: [&str; 3] = ["audit", "-f", "tests/fixtures/hosted-control-plane.yaml"];

/// Runs a shell script that finds `berth` under all its names, and kubectl.
async fn shell(script: &str) -> Output {
    let dir = TempDir::new().unwrap();
    for name in ["berth", "kubectl-berth", "kubectl_complete-berth"] {
        symlink(BERTH, dir.path().join(name)).unwrap();
    }
    symlink(Binaries::locate().await.unwrap().path("kubectl"), dir.path().join("kubectl")).unwrap();
    let path = format!("{}:{}", dir.path().display(), std::env::var("PATH").unwrap());
    let mut bash = Command::new("bash");
    bash.args(["-c", script]).current_dir(ROOT).env("PATH", path).env("KUBECONFIG", "/dev/null");
    run(bash.env("TERM", "xterm").env_remove("NO_COLOR").env_remove("CLICOLOR").env_remove("CLICOLOR_FORCE")).await
}

#[tokio::test]
async fn kubectl_runs_and_completes_the_plugin() {
    let plain = offline(&["plan", "-f", "examples/plan", "-o", "yaml"]).await.success();
    assert_eq!(
        plain.lines().next(),
        shell("kubectl berth -o yaml plan -f examples/plan").await.success().lines().next()
    );
    let help = shell("kubectl berth explain placement --help").await.success();
    assert!(
        help.contains("Usage: kubectl berth explain placement") && help.contains("  kubectl berth explain"),
        "{help}"
    );

    for (typed, offered) in [
        ("expl", "explain\n:4\n"),
        ("explain pl", "placement\n:4\n"),
        ("plan --str", "--strict-ocm\n:4\n"),
        ("plan -o j", "json\n:4\n"),
        ("plan -f exam", "examples/\n:6\n"),
        ("plan -f examples/plan/fl", "examples/plan/fleet.yaml\n:4\n"),
        ("--context a plan --str", "--strict-ocm\n:4\n"),
        ("hu", ":4\n"),
    ] {
        assert_eq!(shell(&format!("kubectl __complete berth {typed}")).await.success(), offered, "{typed}");
    }
}

#[tokio::test]
async fn a_shell_completes_the_commands_that_help_lists() {
    let complete = "source <(berth completion bash); COMP_WORDS=(berth a); COMP_CWORD=1; _berth berth a berth";
    let offered = shell(&format!("{complete}; echo ${{COMPREPLY[@]}}")).await.success();
    let offered = Vec::from_iter(offered.split_whitespace());
    assert!(offered.contains(&"audit") && offered.contains(&"accept") && !offered.contains(&"agent"), "{offered:?}");
    for other in ["zsh", "fish", "powershell"] {
        assert!(offline(&["completion", other]).await.success().contains("strict-ocm"), "{other}");
    }
}

#[tokio::test]
async fn colour_needs_a_terminal_and_no_refusal() {
    let audit = format!("berth {}", AUDIT.join(" "));
    let on_terminal = |prefix| format!("{prefix} script --quiet --command '{audit}' /dev/null");
    for (script, coloured) in [(audit.clone(), false), (on_terminal(""), true), (on_terminal("NO_COLOR=1"), false)] {
        let shown = shell(&script).await.stdout;
        assert!(shown.contains("Misplaced") && shown.contains("\x1b[31m") == coloured, "{script}: {shown}");
    }
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly() {
    let down = ["sandbox", "down", "--dir", "absent"];
    for (args, code) in [(&AUDIT[..], 1), (&["completion", "zsh"], 0), (&down, 0), (&["--help"], 0)] {
        let closed = Stdio::from(std::io::pipe().unwrap().1);
        let mut berth = Command::new(BERTH);
        let child = berth.args(args).current_dir(ROOT).stdout(closed).stderr(Stdio::piped()).spawn().unwrap();
        let ended = child.wait_with_output().await.unwrap();
        assert_eq!((ended.status.code(), &*String::from_utf8_lossy(&ended.stderr)), (Some(code), ""), "{args:?}");
    }
}

#[tokio::test]
async fn a_proxy_that_cannot_be_used_is_named_without_its_password() {
    let kubeconfig = "{current-context: a, contexts: [{name: a, context: {cluster: a}}], \
                      clusters: [{name: a, cluster: {server: \"https://127.0.0.1:1\"}}]}";
    for command in ["status", "hub", "agent"] {
        let proxy = "NO_PROXY= no_proxy= HTTPS_PROXY=socks5://me:hunter2@127.0.0.1:1";
        let output = shell(&format!("{proxy} berth {command} --kubeconfig <(echo '{kubeconfig}')")).await;
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
        output.error("HTTPS_PROXY");
    }
}
