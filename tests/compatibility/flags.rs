//! Each command and flag stays, with its default, its values and its variable, as `-h` shows them.

use std::path::Path;
use std::process::Command;

use super::*;

/// No command requires more arguments than this.
const MOST_REQUIRED: usize = 2;

fn surface(berth: &Path) -> Surface {
    let mut surface = Surface::new();
    // The servers are hidden from the list of commands.
    let mut commands = vec![vec![], vec!["hub".to_owned()], vec!["agent".to_owned()]];
    while let Some(words) = commands.pop() {
        let help = String::from_utf8(Command::new(berth).args(&words).arg("-h").output().unwrap().stdout).unwrap();
        let command = [&["berth".to_owned()], &words[..]].concat().join(" ");
        let Some(usage) = help.lines().find(|line| line.starts_with("Usage:")) else { continue };
        for given in usage.matches('<').count()..=MOST_REQUIRED {
            surface.insert(format!("{command} with {given} arguments"), String::new());
        }
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let listed = listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
        commands.extend(listed.map(|name| [&words[..], &[name.to_owned()]].concat()));
        let options = help.split("\nExamples:").next().unwrap_or_default().replace("\n      --", "\n  --");
        for option in options.split("\n  -").skip(1) {
            add_option(&mut surface, &command, &format!("-{option}"));
        }
    }
    surface
}

/// `text` is like `-o, --output <FORMAT>  Print for programs [possible values: json, yaml]`.
fn add_option(surface: &mut Surface, command: &str, text: &str) {
    let spelling = text.lines().next().and_then(|line| line.split("  ").next()).unwrap_or_default();
    let note =
        |label: &str| Some(text.rsplit_once(&format!("[{label}: "))?.1.lines().next()?.split(']').next()?.to_owned());
    // One with spaces is a description, which may be reworded.
    let default = note("default").filter(|default| !default.contains(' ')).unwrap_or_default();
    for flag in spelling.split([',', ' ']).filter(|word| word.starts_with('-')) {
        let takes = if spelling.contains('<') { "a value" } else { "no value" };
        surface.insert(format!("{command} {flag}"), format!("takes {takes}; default {default}"));
        for value in note("possible values").iter().flat_map(|values| values.split(", ")) {
            surface.insert(format!("{command} {flag}={value}"), String::new());
        }
        if let Some(variable) = note("env") {
            surface.insert(format!("{command} {flag} from {}", variable.split('=').next().unwrap()), String::new());
        }
    }
}

#[test]
fn commands_and_flags_stay() {
    let current = surface(Path::new(BERTH));
    assert_eq!(current["berth hub --grace"], "takes a value; default 30s");
    for name in ["berth token create --auto-accept", "berth plan -o=json", "berth agent --token from BERTH_TOKEN"] {
        assert!(current.contains_key(name), "{name} was not read from the help: {:#?}", current.keys());
    }
    let Some(release) = Release::find() else { return };
    assert_upgrade_steps_cover(&breaks(&surface(&release.berth), &current));
}
