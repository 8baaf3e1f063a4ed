//! `berth token`. Only `create` ever prints a secret.

mod existing;
mod stored;

use std::{collections::BTreeMap, io::IsTerminal, process::ExitCode, time::Duration};

use anyhow::{Context, ensure};
use berth_crds::{duration, names, ocm::CLUSTER_SET_LABEL};
use berth_runtime::{
    pki,
    token::{self, Record, Token},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, api::PostParams};

use crate::connection::{Connection, failed};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new join token. The hub keeps only its hash
    #[command(after_help = "Examples:
  berth token create --cluster east-1 --set production --label region=east --auto-accept
  berth token create --uses 50 --expires 72h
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
    /// The cluster set of a new cluster [default: default]
    #[arg(long, value_name = "NAME")]
    set: Option<String>,
    /// A label of a new cluster. May be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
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
    /// The hub's namespace
    #[arg(long, short, default_value = "berth-system")]
    namespace: String,
    #[command(flatten)]
    connection: Connection,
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
    let Create { cluster, replace, set, labels, auto_accept, uses, expires, address, namespace, connection } = args;
    let mut labels = BTreeMap::from_iter(labels);
    if let Some(set) = set {
        names::dns_subdomain(&set).and(names::label_value(&set)).context("--set")?;
        labels.insert(CLUSTER_SET_LABEL.into(), set);
    }
    names::dns_label(&namespace).context("--namespace")?;
    let client = connection.client().await?;
    let gateway = Api::<ConfigMap>::namespaced(client.clone(), &namespace).get_opt(token::GATEWAY_CONFIG_MAP).await;
    let gateway = gateway.map_err(|error| failed("read the hub's address", error))?;
    let mut gateway = gateway.and_then(|map| map.data).unwrap_or_default();
    let fingerprint = gateway.remove(token::FINGERPRINT_KEY);
    let fingerprint =
        fingerprint.with_context(|| format!("no hub serves agents from {namespace}; start one, or set -n"))?;
    let address = address.or_else(|| gateway.remove(token::ADDRESS_KEY));
    let address = address.context("the hub does not know its address; pass --address, or set its --gateway-address")?;

    let token = Token::generate(address, fingerprint);
    let expires = Timestamp::from_second((Timestamp::now() + expires).as_second())?;
    let hash = pki::sha256_hex(token.secret.as_bytes());
    let record = Record { hash, expires, cluster, labels, auto_accept, replace, uses, ..Record::default() };
    let secret = record.to_secret(&Record::secret_name(&token.id).context("the token's id is malformed")?)?;
    let secrets = Api::<Secret>::namespaced(client.clone(), &namespace);
    secrets.create(&PostParams::default(), &secret).await.map_err(|error| failed("store the token", error))?;
    println!("{}", token.reveal());
    existing::warn(&client, &record).await;
    // A script captures standard output but logs standard error, so without a terminal the advice omits the secret.
    let shown = if std::io::stdout().is_terminal() { format!("'{}'", token.reveal()) } else { "\"$TOKEN\"".into() };
    eprintln!("Token {} expires at {expires}. In the cluster that is to join, install the agent.", token.id);
    eprintln!("The first time, add --set image.repository=REGISTRY/berth-agent for the image that you pushed.\n");
    eprintln!("  helm upgrade --install berth-agent deploy/berth-agent -n berth-agent --create-namespace \\");
    let name = if record.cluster.is_none() { " --set-string clusterName=NAME" } else { "" };
    eprintln!("    --reset-then-reuse-values --set-literal token={shown}{name}");
    Ok(ExitCode::SUCCESS)
}
