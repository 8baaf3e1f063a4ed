//! `berth completion`, and the answers to kubectl's questions about `kubectl berth`.

use std::{ffi::OsString, path::Path, process::ExitCode};

use clap::Command;
use clap_complete::Shell;

use crate::{invocation, output};

/// Bits of the number that ends an answer to kubectl.
const ADD_NO_SPACE: u8 = 2;
const OFFER_NO_FILES: u8 = 4;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(berth completion bash)
  berth completion zsh > \"${fpath[1]}/_berth\"
  berth completion fish > ~/.config/fish/completions/berth.fish")]
pub struct Args {
    /// The shell that is to read the script
    shell: Shell,
}

pub fn run(args: &Args, berth: &Command) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut visible(berth).version(env!("CARGO_PKG_VERSION")), "berth", &mut script);
    output::write(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}

/// A copy without the hidden commands, which clap_complete would offer too.
fn visible(command: &Command) -> Command {
    let subcommands = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
    let copy = Command::new(command.get_name().to_owned().leak() as &str)
        .args(command.get_arguments())
        .groups(command.get_groups())
        .subcommands(subcommands.map(visible));
    match command.get_about() {
        Some(about) => copy.about(about.clone()),
        None => copy,
    }
}

/// What may complete the last of `words`, one to a line, and then a line that tells kubectl how to offer them.
pub fn for_kubectl(berth: &Command, mut words: Vec<OsString>) -> String {
    if words.is_empty() {
        words.push(OsString::new());
    }
    let last = words.len() - 1;
    let mut berth = visible(berth).args(invocation::global_flags()).no_binary_name(true);
    let candidates = clap_complete::engine::complete(&mut berth, words, last, Some(Path::new(".")));

    let mut directive = OFFER_NO_FILES;
    let mut answer = String::new();
    for candidate in candidates.unwrap_or_default().iter().filter(|candidate| !candidate.is_hide_set()) {
        let word = candidate.get_value().to_string_lossy();
        if word.ends_with('/') {
            directive |= ADD_NO_SPACE;
        }
        answer += &format!("{word}\n");
    }
    format!("{answer}:{directive}")
}
