//! Keeps the manual true: its examples run, its links resolve, and its reference is generated from the code.

mod fields;
mod flags;
mod generated;
mod links;
pub mod metrics;
mod tutorial;

use crate::harness::*;

#[test]
fn the_guides_show_the_files_that_they_apply() {
    assert!(include_str!("../docs/guides/window.md").contains(include_str!("../examples/window/policy.yaml")));
    let guide = include_str!("../docs/guides/tenant-pool.md");
    for name in ["pool", "others", "tenant", "gpu"] {
        let file = std::fs::read_to_string(format!("{ROOT}/examples/tenant-pool/{name}.yaml")).unwrap();
        assert!(guide.contains(&format!("```yaml\n{file}```")), "{name}");
    }
}

/// Runs each `console` block under docs/cli from the root of the repository.
#[tokio::test]
async fn the_manual_shows_what_the_commands_print() {
    let mut examples = 0;
    for page in std::fs::read_dir(format!("{ROOT}/docs/cli")).unwrap() {
        let text = std::fs::read_to_string(page.unwrap().path()).unwrap();
        let blocks = text.split("```console\n$ berth ").skip(1).map(|block| block.split("```").next().unwrap());
        for (command, shown) in blocks.map(|block| block.split_once('\n').unwrap()) {
            let output = offline(&Vec::from_iter(command.split(' '))).await;
            assert_eq!(output.stderr + &output.stdout, shown, "{command}");
            examples += 1;
        }
    }
    assert!(examples >= 2);
}
