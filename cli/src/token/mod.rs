//! `berth token`. Only `create` ever prints a secret.

mod existing;
mod stored;

use std::{collections::BTreeMap, io::IsTerminal, process::ExitCode, time::Duration};

use anyhow::{Context, ensure};
use berth_crds::{duration, names, ocm::CLUSTER_SET_LABEL};
use berth_runtime::token::{self, Record};

use crate::hub::HubArgs;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new join token. The hub keeps only its hash
    #[command(after_help = "Examples:
  berth token create --cluster east-1 --set production --label region=east --auto-accept
  berth token create --uses 50 --expires 72h
  berth token create --existing --selector env=edge --uses 50
  berth token create --cluster east-1 --replace")]
    Create(Create),
    /// List the hub's join tokens, without their secrets
    #[command(after_help = "Examples:
  berth token list
  berth token list -o json")]
    List(stored::List),
    /// Revoke tokens. Clusters that have joined stay connected
    #[command(after_help = "Examples:
  berth token revoke 3f9a1c0b77de
  berth token revoke 3f9a1c0b77de 81c2d4e6f0a3 -o json")]
    Revoke(stored::Revoke),
}

#[derive(clap::Args)]
pub struct Create {
    /// The only cluster that may join. If it has joined, it gets a new key [default: agents choose a new name]
    #[arg(long, value_name = "NAME", value_parser = |name: &str| names::dns_label(name).map(|()| name.to_owned()))]
    cluster: Option<String>,
    /// Hand the name to another cluster than the one that has it, or to an agent that has joined under another name
    #[arg(long, requires = "cluster")]
    replace: bool,
    /// Only for ManagedClusters that exist and have never joined, such as those declared in Git. Agents name their own
    #[arg(long, conflicts_with_all = ["replace", "set", "labels"])]
    existing: bool,
    /// With --existing: only for those that match this label selector
    #[arg(long, short = 'l', value_name = "SELECTOR", requires = "existing")]
    selector: Option<String>,
    #[command(flatten)]
    labels: ClusterLabels,
    /// Accept the cluster without `berth accept`
    #[arg(long)]
    auto_accept: bool,
    /// How many agents may join
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    uses: u32,
    /// How long the token lasts
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = duration::parse)]
    expires: Duration,
    /// The host:port at which agents reach the hub [default: the hub's --gateway-address]
    #[arg(long, value_name = "ADDRESS", value_parser = token::parse_address)]
    address: Option<String>,
    #[command(flatten)]
    hub: HubArgs,
}

#[derive(clap::Args)]
pub struct ClusterLabels {
    /// The cluster set of a new cluster [default: default]
    #[arg(long, value_name = "NAME")]
    set: Option<String>,
    /// A label of a new cluster. May be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
}

impl ClusterLabels {
    /// With the label that names the set.
    pub fn all(&self) -> anyhow::Result<BTreeMap<String, String>> {
        let mut labels = BTreeMap::from_iter(self.labels.clone());
        if let Some(set) = &self.set {
            names::dns_subdomain(set).and(names::label_value(set)).context("--set")?;
            labels.insert(CLUSTER_SET_LABEL.into(), set.clone());
        }
        Ok(labels)
    }
}

fn label(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) = text.split_once('=').context("write it as KEY=VALUE")?;
    names::label_key(key).and(names::label_value(value))?;
    ensure!(key != CLUSTER_SET_LABEL, "choose the set with --set");
    Ok((key.into(), value.into()))
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Create(args) => create(args).await,
        Command::List(args) => stored::list(args).await,
        Command::Revoke(args) => stored::revoke(args).await,
    }
}

async fn create(args: Create) -> anyhow::Result<ExitCode> {
    let Create { cluster, replace, existing, selector, labels, auto_accept, uses, expires, address, hub } = args;
    let existing = existing.then(|| selector.unwrap_or_default());
    let record = Record { cluster, labels: labels.all()?, auto_accept, replace, existing, uses, ..Record::default() };
    let hub = hub.connect().await?;
    let gateway = hub.gateway(address).await?;
    if let Some(selector) = &record.existing {
        existing::check_selector(&hub.client, selector).await?;
    }
    let (token, expires) = hub.issue(record.clone(), &gateway, expires).await?;
    println!("{}", token.reveal());
    existing::warn(&hub.client, &record).await;
    // A script captures standard output but logs standard error, so without a terminal the advice omits the secret.
    let shown = if std::io::stdout().is_terminal() { format!("'{}'", token.reveal()) } else { "\"$TOKEN\"".into() };
    eprintln!("Token {} expires at {expires}. In the cluster that is to join, install the agent.", token.id);
    eprintln!("The first time, add --set image.repository=REGISTRY/berth-agent for the image that you pushed.\n");
    eprintln!("  helm upgrade --install berth-agent deploy/berth-agent -n berth-agent --create-namespace \\");
    let name = if record.cluster.is_none() { " --set-string clusterName=NAME" } else { "" };
    eprintln!("    --reset-then-reuse-values --set-literal token={shown}{name}");
    Ok(ExitCode::SUCCESS)
}
