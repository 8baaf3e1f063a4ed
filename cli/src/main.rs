//! `berth`: the command line. Exit codes are 0 for fine, 1 for findings or differences, and 2 for an error.

// Unlike the standard ones, these do not panic on a closed pipe.
#[macro_use(println, eprintln)]
extern crate anstream;

mod accept;
mod access;
mod approve;
mod audit;
mod backup;
mod check;
mod completion;
mod connection;
mod convert;
mod demo;
mod explain;
mod fleet_source;
mod history;
mod hub;
mod hub_kinds;
mod input;
mod invocation;
mod lint;
mod named_policy;
mod observe;
mod output;
mod pause;
mod plan;
mod progress;
mod report;
mod rollout;
mod sandbox;
mod setup;
mod simulation;
mod status;
mod token;
mod ui;
mod validate;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use invocation::Name;

/// Decides which clusters run a workload, and makes sure of which nodes it runs on there
#[derive(Parser)]
#[command(
    name = "berth",
    version,
    after_help = "Examples:
  berth demo
  berth audit --context prod-east
  berth plan -f manifests

Exit codes: 0 fine, 1 findings or differences, 2 an error."
)]
enum Command {
    /// Show Berth at work on a hub and three clusters, all on this machine
    #[command(after_help = "Examples:\n  berth demo\n  berth demo --keep")]
    Demo(demo::Args),
    /// Run a hub and managed clusters on this machine
    #[command(subcommand, after_help = sandbox::EXAMPLES)]
    Sandbox(sandbox::Command),
    /// Install or upgrade a hub
    Install(setup::install::Args),
    /// Install the agent in a cluster, and join that to the hub
    Join(setup::join::Args),
    /// Remove a cluster from the hub, and the agent from the cluster
    Detach(setup::detach::Args),
    /// Give a cluster another name
    Rename(setup::relocate::Rename),
    /// Move a cluster to another hub
    Move(setup::relocate::Move),
    /// Test a cluster before or after a hub or an agent is installed. It writes nothing
    Check(check::Args),
    /// Show the fleet, one cluster or a map of its nodes, worst first
    Status(status::Args),
    /// Show the fleet in your browser. It only reads
    Ui(ui::Args),
    /// Write a dated report of what each policy declares and what each cluster has observed
    Report(report::Args),
    /// Show what manifests would select, or what they would change on a hub. It changes nothing
    Plan(plan::Args),
    /// List the faults for which a hub would refuse a policy
    Validate(validate::Args),
    /// List the pods and nodes that are not as their owners or a policy declare. It only reads
    Audit(audit::Args),
    /// Turn v1alpha1 Placements and PlacementRules into v1beta1 Placements
    Convert(convert::Args),
    /// Say why a cluster is selected, or why a pod is where it is
    #[command(
        subcommand,
        after_help = "Examples:\n  berth explain placement web -n shop\n  berth explain pod web-0 -n shop"
    )]
    Explain(explain::Command),
    /// Make, list and revoke the tokens with which agents join the hub
    #[command(subcommand, after_help = "Examples:\n  berth token create --auto-accept")]
    Token(token::Command),
    /// Let clusters that have joined connect to the hub
    Accept(accept::Args),
    /// Show the removals that a Placement's brake holds, and release them
    Approve(approve::Args),
    /// Stop evictions, writes of labels and taints, and rollouts
    Pause(pause::Args),
    /// End a Pause
    Resume(pause::Resume),
    /// Follow a change to a policy, list its earlier specs, or go back to one
    #[command(subcommand, after_help = rollout::EXAMPLES)]
    Rollout(rollout::Command),
    /// List the moves, decisions, edits and Pauses of the last weeks
    History(history::Args),
    /// Save a hub's CA, keys and objects in one file, for `berth-hub --restore`
    Backup(backup::Args),
    /// Print a script that completes berth's commands and flags in a shell
    Completion(completion::Args),
    /// The hub, as the sandbox runs it
    #[command(hide = true)]
    Hub(berth_hub::Options),
    /// The agent, as the sandbox runs it
    #[command(hide = true)]
    Agent(berth_agent::Options),
}

/// That of a main thread. The limit on the nesting of input counts on it, and the console reads input on other threads.
const STACK_BYTES: usize = 8 << 20;

fn main() -> std::io::Result<ExitCode> {
    Ok(tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()?
        .block_on(start()))
}

async fn start() -> ExitCode {
    berth_runtime::process::install_crypto();
    let mut words = std::env::args_os();
    let name = Name::of(&words.next().unwrap_or_default());
    let words = Vec::from_iter(words);
    let berth = match name {
        Name::Berth => Command::command().bin_name("berth"),
        Name::Plugin => invocation::as_plugin(Command::command()),
        Name::PluginCompleter => {
            println!("{}", completion::for_kubectl(&Command::command(), words));
            return ExitCode::SUCCESS;
        }
    };
    let has_control_characters = words.iter().any(|word| word.to_string_lossy().contains(char::is_control));
    let command = match invocation::parse(&berth, &words).and_then(|matches| Command::from_arg_matches(&matches)) {
        Ok(command) => command,
        // clap prints a wrong argument unescaped, and a script may have taken that argument from a cluster.
        Err(error) if error.use_stderr() && has_control_characters => {
            let text = error.to_string();
            output::print_error(text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default());
            return ExitCode::from(2);
        }
        Err(error) => error.exit(),
    };
    run(command).await.unwrap_or_else(|error| {
        format!("{error:#}").lines().for_each(output::print_error);
        ExitCode::from(2)
    })
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Demo(args) => demo::run(args).await,
        Command::Sandbox(command) => sandbox::run(command).await,
        Command::Install(args) => setup::install::run(args).await,
        Command::Join(args) => setup::join::run(args).await,
        Command::Detach(args) => setup::detach::run(args).await,
        Command::Rename(args) => setup::relocate::rename(args).await,
        Command::Move(args) => setup::relocate::move_cluster(args).await,
        Command::Check(args) => check::run(args).await,
        Command::Plan(args) => plan::run(args).await,
        Command::Validate(args) => validate::run(&args),
        Command::Status(args) => status::run(args).await,
        Command::Ui(args) => ui::run(args).await,
        Command::Report(args) => report::run(args).await,
        Command::Audit(args) => audit::run(args).await,
        Command::Convert(args) => convert::run(&args),
        Command::Explain(command) => explain::run(command).await,
        Command::Token(command) => token::run(command).await,
        Command::Accept(args) => accept::run(args).await,
        Command::Approve(args) => approve::run(args).await,
        Command::Pause(args) => pause::pause(args).await,
        Command::Resume(args) => pause::resume(args).await,
        Command::Rollout(command) => rollout::run(command).await,
        Command::History(args) => history::run(args).await,
        Command::Backup(args) => backup::run(args).await,
        Command::Completion(args) => completion::run(&args, &Command::command()),
        Command::Hub(options) => Ok(berth_hub::run(options).await),
        Command::Agent(options) => Ok(berth_agent::run(options).await),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(command: &clap::Command) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = help.replace("\\\n", "");
        let examples = examples.lines().filter(|line| line.starts_with("  ")).flat_map(|line| line.split(['|', '(']));
        let examples = Vec::from_iter(examples.filter_map(|part| part.trim().strip_prefix("berth ")));
        assert!(help.starts_with("Examples:") && !examples.is_empty(), "{} has no examples", command.get_name());
        for example in examples {
            let words = example.split(['>', '#', ')']).next().unwrap().split_whitespace();
            let parsed = Command::try_parse_from(["berth"].into_iter().chain(words));
            assert!(parsed.is_ok(), "berth {example}: {}", parsed.err().unwrap());
        }
        command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).for_each(check);
    }

    #[test]
    fn every_help_has_examples_that_parse() {
        check(&Command::command());
    }

    fn parse(typed: &str) -> Result<clap::ArgMatches, clap::Error> {
        let matches = invocation::parse(&Command::command(), &Vec::from_iter(typed.split(' ').map(Into::into)))?;
        Command::from_arg_matches(&matches)?;
        Ok(matches)
    }

    #[test]
    fn kubectl_s_flags_reach_the_command_from_any_position() {
        let cases = [
            ("status -n a", Some("a")),
            ("--context c --kubeconfig k -n a explain pod p", Some("a")),
            ("explain -n a pod p", Some("a")),
            ("--context=c -ojson -A status", None),
            ("token list", Some("berth-system")),
            ("--namespace=a token list", Some("a")),
            ("-o json convert -f a", None),
            ("--kubeconfig k --namespace a agent", Some("a")),
            ("--kubeconfig k --namespace a hub", Some("a")),
        ];
        for (typed, expected) in cases {
            let matches = parse(typed).unwrap_or_else(|error| panic!("{typed}: {error}"));
            let mut innermost = &matches;
            while let Some((_, inner)) = innermost.subcommand() {
                innermost = inner;
            }
            assert_eq!(innermost.get_one::<String>("namespace").map(String::as_str), expected, "{typed}");
        }
    }

    #[test]
    fn a_flag_that_the_command_would_ignore_is_refused() {
        let cases = [
            ("--context a validate -f b", "'validate' does not take '--context'"),
            ("token create -o json", "'create' does not take '--output'"),
            ("accept a -n b", "'accept' does not take '--namespace'"),
            ("agent --context a", "'agent' does not take '--context'"),
            ("--contextual a status", "unexpected argument '--contextual'"),
        ];
        for (typed, expected) in cases {
            let error = parse(typed).unwrap_err().to_string();
            assert!(error.contains(expected), "{typed}: {error}");
        }
    }
}
