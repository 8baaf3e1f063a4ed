//! Generates the reference of flags: the servers' from their clap definitions, and the command line's from its help.

use clap::{Arg, Command, CommandFactory};

use super::generated::{assert_page_is_current, code_list, table};
use crate::harness::offline;

const TEST_FILTER: &str = "manual::flags";

#[test]
fn the_reference_has_every_flag_of_the_servers() {
    assert_page_is_current("hub-flags.md", TEST_FILTER, &server_page("berth-hub", &berth_hub::Options::command()));
    let agent = server_page("berth-agent", &berth_agent::Options::command());
    assert_page_is_current("agent-flags.md", TEST_FILTER, &agent);
}

fn server_page(program: &str, command: &Command) -> String {
    let mut flags = Vec::from_iter(command.get_arguments().filter(|flag| !flag.is_hide_set()));
    flags.sort_by_key(|flag| flag.get_long());
    format!(
        "# Flags of {program}\n\n\
         The chart sets most of these from its [values](../installation.md#values). Pass any other in `extraArgs`.\n\n{}",
        table(["Flag", "Default", "Description"], flags.into_iter().map(row))
    )
}

fn row(flag: &Arg) -> [String; 3] {
    let mut spelling = format!("--{}", flag.get_long().unwrap());
    let mut description = format!("{}.", flag.get_help().unwrap());
    if flag.get_action().takes_values() {
        spelling += &format!(" {}", flag.get_value_names().unwrap()[0]);
        let values = flag.get_possible_values();
        if !values.is_empty() {
            description += &format!(" Values: {}.", code_list(values.iter().map(|value| value.get_name())));
        }
    }
    if let Some(variable) = flag.get_env() {
        description += &format!(" Also read from `{}`.", variable.display());
    }
    let default = code_list(flag.get_default_values().iter().map(|value| value.display()));
    [format!("`{spelling}`"), default, description]
}

#[tokio::test]
async fn the_reference_has_the_help_of_every_command() {
    let mut page =
        "# Flags of berth\n\nThis is the `--help` of each command. [Command line](../cli.md) explains them.\n"
            .to_owned();
    let mut pending = vec![vec!["berth".to_owned()]];
    while let Some(words) = pending.pop() {
        let args = Vec::from_iter(words[1..].iter().map(String::as_str).chain(["--help"]));
        let help = offline(&args).await.success();
        let lines = Vec::from_iter(help.lines().map(str::trim_end));
        page += &format!("\n## {}\n\n```text\n{}\n```\n", words.join(" "), lines.join("\n"));
        for name in subcommands(&help).into_iter().rev() {
            pending.push([words.clone(), vec![name.to_owned()]].concat());
        }
    }
    assert!(page.contains("## berth token create\n"), "the subcommands were not found in the help:\n{page}");
    assert_page_is_current("cli-flags.md", TEST_FILTER, &page);
}

fn subcommands(help: &str) -> Vec<&str> {
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect()
}
