//! Follows docs/tutorial.md as a reader would, by running its commands in one shell.

use std::fs;
use std::path::Path;

use berth_sandbox::Binaries;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use tokio::process::Command;

use crate::harness::{BERTH, ROOT, Workdir, run};

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");

/// Runs before the tutorial's commands. `berth status` exits with 1 while there are findings, which must not end the shell.
const PRELUDE: &str = r#"
cargo() { :; }
berth() { "$BERTH" "$@" || [ "$1 $?" = "status 1" ]; }
"#;

#[test]
fn the_tutorial_shows_the_files_that_it_applies() {
    let read = |name| fs::read_to_string(format!("{ROOT}/examples/tutorial/{name}.yaml")).unwrap();
    assert_eq!(code_blocks("yaml"), ["cluster-set", "binding", "placement", "node-placement"].map(read));
}

#[tokio::test]
async fn the_tutorial_moves_the_pods_step_by_step() {
    let dir = Workdir::new().await;
    std::os::unix::fs::symlink(Path::new(ROOT).join("examples"), dir.path().join("examples")).unwrap();
    let kubectl = Binaries::locate().await.unwrap().path("kubectl");
    let path = format!("{}:{}", kubectl.parent().unwrap().display(), std::env::var("PATH").unwrap());

    let script = PRELUDE.to_owned() + &code_blocks("sh").concat();
    let mut shell = Command::new("bash");
    shell.args(["-ec", &script]).current_dir(dir.path());
    shell.env("BERTH", BERTH).env("PATH", path).env("KUBECACHEDIR", dir.path());
    let output = run(&mut shell).await.success();

    let shown = code_blocks("text").concat();
    assert_eq!(pods_on_workers(&shown), [3, 3, 1, 0]);
    assert_eq!(pods_on_workers(&output), pods_on_workers(&shown), "{output}");
    let results = shown.lines().filter(|line| line.starts_with("Misplaced") || line.starts_with("production-decision"));
    for line in results.chain(["MoveStarted", "Moved"]) {
        assert!(output.contains(line), "no {line:?} in:\n{output}");
    }
    assert_eq!(dir.processes(), Vec::<String>::new());
}

/// For each table that the tutorial's function `pods` prints, how many of its pods are on worker nodes.
fn pods_on_workers(output: &str) -> Vec<usize> {
    let is_on_worker = |line: &&str| line.ends_with(" node-1") || line.ends_with(" node-2");
    output.split("\nPOD ").skip(1).map(|table| table.lines().filter(is_on_worker).count()).collect()
}

/// The contents of the tutorial's code blocks in this language.
fn code_blocks(language: &str) -> Vec<String> {
    let mut blocks = Vec::new();
    let mut current = None;
    for event in Parser::new(TUTORIAL) {
        match (event, &mut current) {
            (Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))), _) if *info == *language => {
                current = Some(String::new());
            }
            (Event::Text(text), Some(block)) => block.push_str(&text),
            (Event::End(TagEnd::CodeBlock), _) => blocks.extend(current.take()),
            _ => {}
        }
    }
    blocks
}
