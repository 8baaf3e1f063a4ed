//! `berth completion`, and the answers to kubectl's questions about `kubectl berth`.

use std::process::ExitCode;

use clap::Command;
use clap_complete::Shell;

use crate::output;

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

/// The script generators would offer hidden commands too.
fn visible(command: &Command) -> Command {
    let copy = Command::new(command.get_name().to_owned().leak() as &str)
        .args(command.get_arguments())
        .groups(command.get_groups())
        .subcommands(subcommands(command).map(visible));
    command.get_about().cloned().into_iter().fold(copy, Command::about)
}

fn subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|it| !it.is_hide_set())
}

/// What may complete the last of `words`, one to a line, and then kubectl's code for whether to offer files.
pub fn for_kubectl(berth: &Command, words: &[String]) -> String {
    let (partial, before) = words.split_last().map_or(("", words), |(last, before)| (last, before));
    let command = before.iter().fold(berth, |command, word| command.find_subcommand(word).unwrap_or(command));
    let spellings = |flag: &clap::Arg| {
        [flag.get_long().map(|long| format!("--{long}")), flag.get_short().map(|short| format!("-{short}"))]
    };
    let flags = || command.get_arguments().filter(|flag| !flag.is_hide_set());
    let awaited = flags().find(|flag| {
        flag.get_action().takes_values() && spellings(flag).contains(&Some(before.last().cloned().unwrap_or_default()))
    });
    let candidates: Vec<String> = match awaited {
        Some(flag) => flag.get_possible_values().iter().map(|value| value.get_name().into()).collect(),
        None if partial.starts_with('-') => flags().flat_map(spellings).flatten().collect(),
        None => subcommands(command).map(|it| it.get_name().into()).collect(),
    };
    let offers_files = awaited.is_some() && candidates.is_empty();
    let matching = candidates.into_iter().filter(|it| it.starts_with(partial));
    matching.chain([if offers_files { ":0" } else { ":4" }.into()]).collect::<Vec<_>>().join("\n")
}
