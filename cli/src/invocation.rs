//! Reads the command line as kubectl's users type it, under any of the program's names.

use std::{ffi::OsString, path::Path, path::PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, error::ErrorKind, parser::ValueSource, value_parser};

use crate::output::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    Berth,
    /// `kubectl-berth`, which `kubectl berth` runs.
    Plugin,
    /// `kubectl_complete-berth`, which kubectl asks for the plugin's completions.
    PluginCompleter,
}

impl Name {
    pub fn of(program: &OsString) -> Self {
        match Path::new(program).file_stem().and_then(|stem| stem.to_str()) {
            Some("kubectl-berth") => Self::Plugin,
            Some("kubectl_complete-berth") => Self::PluginCompleter,
            _ => Self::Berth,
        }
    }
}

/// `command` with its usage and examples as they are typed through kubectl.
pub fn as_plugin(command: Command) -> Command {
    fn reword(mut command: Command) -> Command {
        if let Some(examples) = command.get_after_help().map(ToString::to_string) {
            let examples = examples.replace("  berth ", "  kubectl berth ").replace("| berth ", "| kubectl berth ");
            command = command.after_help(examples);
        }
        command.mut_subcommands(reword)
    }
    reword(command).bin_name("kubectl berth")
}

/// The flags that kubectl also takes before the command.
///
/// A command that uses one declares it again, with the same ID and type, to give it its own help and default.
pub fn global_flags() -> [Arg; 5] {
    let flags = [
        Arg::new("kubeconfig").long("kubeconfig").value_parser(value_parser!(PathBuf)),
        Arg::new("context").long("context"),
        Arg::new("namespace").long("namespace").short('n'),
        Arg::new("format").long("output").short('o').value_parser(value_parser!(Format)),
        Arg::new("all_namespaces").long("all-namespaces").short('A').action(ArgAction::SetTrue),
    ];
    flags.map(|flag| flag.global(true).hide(true))
}

/// Parses the arguments after the program's name. A global flag that the command would ignore is an error.
pub fn parse(berth: &Command, words: &[OsString]) -> Result<ArgMatches, clap::Error> {
    let mut parser = berth.clone().args(global_flags()).no_binary_name(true);
    let matches = parser.try_get_matches_from_mut(words)?;

    let mut command = berth;
    let mut innermost = &matches;
    while let Some((name, inner)) = innermost.subcommand() {
        command = command.find_subcommand(name).unwrap_or(command);
        innermost = inner;
    }
    for flag in global_flags() {
        let is_given = matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
        if is_given && !command.get_arguments().any(|own| own.get_id() == flag.get_id()) {
            let long = flag.get_long().unwrap_or_default();
            let message = format!("the command '{}' does not take '--{long}'", command.get_name());
            return Err(parser.error(ErrorKind::UnknownArgument, message));
        }
    }
    Ok(matches)
}
