//! For the same input, `-o json` has every key that the release printed, with the same type.

use std::path::Path;

use serde_json::Value;
use tokio::process::Command;

use super::*;

fn add_keys(surface: &mut Surface, path: String, value: &Value) {
    let shape = match value {
        // The key must stay, and may get a value.
        Value::Null if surface.contains_key(&path) => return,
        Value::Null => "",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(items) => {
            items.iter().for_each(|item| add_keys(surface, format!("{path}[]"), item));
            "a list"
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| add_keys(surface, format!("{path}.{key}"), field));
            "an object"
        }
    };
    surface.insert(path, shape.into());
}

/// Runs each command with both versions, in the release's repository.
pub async fn compare(release: &Release, kubeconfig: &Path, commands: &[&str]) -> Breaks {
    let mut surfaces = [Surface::new(), Surface::new()];
    for command in commands {
        for (berth, surface) in [&*release.berth, Path::new(BERTH)].into_iter().zip(&mut surfaces) {
            let mut berth = Command::new(berth);
            berth.args(command.split(' ')).args(["-o", "json"]).current_dir(&release.source);
            let output = run(berth.env("KUBECONFIG", kubeconfig)).await;
            let printed = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{command}: {output:#?}"));
            add_keys(surface, format!("berth {command}: $"), &printed);
        }
    }
    let [released, mut current] = surfaces;
    for name in released.iter().filter(|(_, shape)| shape.is_empty()).map(|(name, _)| name) {
        current.entry(name.clone()).and_modify(String::clear);
    }
    breaks(&released, &current)
}

/// The commands that need a cluster are compared in the test of an upgrade.
#[tokio::test]
async fn the_examples_of_the_released_manual_print_their_keys() {
    let Some(release) = Release::find() else { return };
    let pages = release.source.join("docs/cli").read_dir().unwrap();
    let manual: String = pages.map(|page| std::fs::read_to_string(page.unwrap().path()).unwrap()).collect();
    let examples = manual.split("```console\n$ berth ").skip(1).filter_map(|block| block.split_once('\n'));
    let commands =
        Vec::from_iter(examples.filter(|(_, shown)| !shown.starts_with("error:")).map(|(command, _)| command));
    assert_upgrade_steps_cover(&compare(&release, Path::new("/dev/null"), &commands).await);
}
