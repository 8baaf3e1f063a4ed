//! Reads the command line as kubectl's users type it, under any of the program's names.

use std::{ffi::OsString, path::Path};

use clap::Command;

/// Flags that kubectl also takes before the command, and whether a value follows.
const LEADING: [(&str, bool); 8] = [
    ("--kubeconfig", true),
    ("--context", true),
    ("--namespace", true),
    ("-n", true),
    ("--output", true),
    ("-o", true),
    ("--all-namespaces", false),
    ("-A", false),
];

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
    fn reword(command: Command) -> Command {
        let examples = command.get_after_help().map(|text| text.to_string());
        let examples =
            examples.map(|text| text.replace("  berth ", "  kubectl berth ").replace("| berth ", "| kubectl berth "));
        examples.into_iter().fold(command, Command::after_help).mut_subcommands(reword)
    }
    reword(command).bin_name("kubectl berth")
}

/// Moves flags from before the command to after it: `--context a status` is `status --context a`.
pub fn flags_last(mut words: Vec<OsString>) -> Vec<OsString> {
    let width = |word: &OsString| {
        let word = word.to_str()?;
        LEADING.iter().find_map(|&(flag, has_value)| match word.strip_prefix(flag)? {
            "" => Some(1 + usize::from(has_value)),
            rest => (has_value && (flag.len() == 2 || rest.starts_with('='))).then_some(1),
        })
    };
    let mut leading = 0;
    while let Some(width) = words.get(leading).and_then(width) {
        leading += width;
    }
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    if leading < end {
        words[..end].rotate_left(leading);
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_before_the_command_go_after_it() {
        let cases = [
            ("status -n a", "status -n a"),
            ("--context a -n b explain pod c", "explain pod c --context a -n b"),
            ("--context=a -ojson -A status", "status --context=a -ojson -A"),
            ("-n a explain pod -- b", "explain pod -n a -- b"),
            ("--contextual a status", "--contextual a status"),
            ("--help", "--help"),
            ("--context", "--context"),
            ("--context a", "--context a"),
        ];
        for (typed, read) in cases {
            let words = flags_last(typed.split(' ').map(OsString::from).collect());
            assert_eq!(words.join(" ".as_ref()), read);
        }
    }
}
