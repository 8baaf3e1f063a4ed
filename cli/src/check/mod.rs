//! `berth check`: tests a cluster before and after a hub or an agent is installed. It writes only dry runs.

mod certificates;
mod clocks;
mod gateway;
mod installation;
mod link;
mod permissions;
mod result;
mod versions;
mod webhooks;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Context;
use berth_runtime::token::Token;
use clap::ValueEnum;
use serde::Serialize;
use serde_json::json;

use self::{
    installation::{Component, Installation},
    result::{CheckResult, Outcome},
};
use crate::{
    connection::{Connection, failed},
    output::{Output, Tone, count, progress},
};

/// Longer than the API server waits for a webhook.
const CHECK_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth check
  berth check hub -- --controllers=policies
  berth check agent --context east-1 --token-file token.txt

The exit code is 1 if a check fails.")]
pub struct Args {
    /// What is or will be installed [default: whatever is installed, or else both]
    component: Option<Component>,
    /// Its namespace [default: that of its Deployment, or else berth-system or berth-agent]
    #[arg(long, short = 'n', requires = "component")]
    namespace: Option<String>,
    /// A file with an agent's join token, to test it and the way to its hub
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Checks to leave out
    #[arg(long, value_name = "CHECKS", value_delimiter = ',')]
    skip: Vec<Check>,
    /// The server's flags [default: those of its Deployment, or else none]
    #[arg(last = true, requires = "component")]
    flags: Vec<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Check {
    Versions,
    Crds,
    Ocm,
    Permissions,
    Replicas,
    Webhooks,
    Gateway,
    Link,
    Certificates,
    Clocks,
}

#[derive(Serialize)]
struct Row {
    component: String,
    check: String,
    #[serde(flatten)]
    outcome: CheckResult,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let read = |path: &PathBuf| Token::read(path).with_context(|| format!("cannot read {}", path.display()));
    let token = args.token_file.as_ref().map(read).transpose()?;
    let client = args.connection.client().await?;
    client.apiserver_version().await.map_err(|error| failed("ask for the version", error))?;
    let mut sites = Vec::new();
    for component in
        Component::value_variants().iter().filter(|component| args.component.is_none_or(|named| named == **component))
    {
        sites.push(Installation::find(&client, *component, args.namespace.as_deref(), &args.flags).await?);
    }
    if sites.iter().any(Installation::is_installed) {
        sites.retain(|installation| {
            installation.is_installed() || (installation.component == Component::Agent && token.is_some())
        });
    }

    let mut rows = Vec::new();
    for installation in &sites {
        for check in Check::value_variants() {
            let _progress = progress(format!("Checking {}", name(check)));
            let results = if args.skip.contains(check) {
                vec![CheckResult::skipped("--skip names it")]
            } else {
                let outcome = tokio::time::timeout(CHECK_TIMEOUT, perform(*check, installation, token.as_ref())).await;
                outcome.context("no answer").flatten().unwrap_or_else(|error| vec![CheckResult::of_error(&error)])
            };
            let row = |outcome| Row { component: name(&installation.component), check: name(check), outcome };
            rows.extend(results.into_iter().map(row));
        }
    }
    args.output.print(&json!({"checks": rows}), || describe(&rows))?;
    Ok(ExitCode::from(u8::from(rows.iter().any(|row| row.outcome.result == Outcome::Failed))))
}

async fn perform(check: Check, installation: &Installation, token: Option<&Token>) -> anyhow::Result<Vec<CheckResult>> {
    Ok(match check {
        Check::Versions => versions::check(installation).await?,
        Check::Crds => vec![installation.check_crds().await?],
        Check::Ocm => Vec::from_iter(installation.check_ocm().await?),
        Check::Permissions => vec![permissions::check(installation).await?],
        Check::Replicas => vec![installation.check_replicas()],
        Check::Webhooks => webhooks::check(installation).await?,
        Check::Gateway => vec![gateway::check(installation, token).await?],
        Check::Link => Vec::from_iter(link::check(installation).await?),
        Check::Certificates => certificates::check(installation).await?,
        Check::Clocks => clocks::check(&installation.client).await?,
    })
}

fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn describe(rows: &[Row]) -> Vec<String> {
    let mut lines = Vec::new();
    for rows in rows.chunk_by(|a, b| a.component == b.component) {
        lines.push(Tone::Bold.paint(&rows[0].component));
        for Row { check, outcome: CheckResult { result, message, fix }, .. } in rows {
            let tone = match result {
                Outcome::Passed => Tone::Plain,
                Outcome::Skipped => Tone::Faint,
                Outcome::Warning => Tone::Bold,
                Outcome::Failed => Tone::Bad,
            };
            lines.push(tone.paint(&format!("  {:9}{check:14}{message}", format!("{result:?}"))));
            if !fix.is_empty() {
                lines.push(Tone::Plain.paint(&format!("{:25}Fix: {fix}", "")));
            }
        }
    }
    let with = |result| rows.iter().filter(|row| row.outcome.result == result).count();
    let failures = with(Outcome::Failed);
    let warnings = with(Outcome::Warning);
    lines.push(format!("{} and {}.", count(failures, "failure", "failures"), count(warnings, "warning", "warnings")));
    lines
}
