//! A second process of simulated agents, for a fleet with more connections than one process may open.
//!
//! It reads one line of JSON with its agents, writes one for each delivery, and ends with its standard input.

use std::process::Stdio;

use anyhow::{Context, Result};
use berth_runtime::pki::KeyPair;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use super::agent::{Agent, Hub};

#[derive(serde::Serialize, serde::Deserialize)]
struct Order {
    addresses: Vec<String>,
    fingerprint: String,
    /// Each agent's number, its key as PEM, and its certificate.
    agents: Vec<(usize, String, Option<Vec<u8>>)>,
}

/// Runs the agents in another process, and passes their deliveries on. They keep to the hub's present addresses.
pub async fn run(agents: Vec<Agent>, hub: &Hub) -> Result<()> {
    let describe = |agent: Agent| (agent.number, agent.key.serialize_pem(), agent.certificate.map(|der| der.to_vec()));
    let (addresses, fingerprint) = (hub.addresses.borrow().clone(), hub.fingerprint.clone());
    let order = Order { addresses, fingerprint, agents: agents.into_iter().map(describe).collect() };
    let mut command = Command::new(std::env::current_exe()?);
    let mut child = command.arg("agents").stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).context("the process has no pipes")?;
    input.write_all((serde_json::to_string(&order)? + "\n").as_bytes()).await?;
    let mut lines = BufReader::new(output).lines();
    while let Some(line) = lines.next_line().await? {
        hub.deliveries.send(serde_json::from_str(&line)?)?;
    }
    anyhow::bail!("it has ended")
}

pub async fn serve() -> Result<()> {
    berth_runtime::process::raise_file_limit();
    let order = std::io::stdin().lines().next().context("only `fleet` starts this")??;
    let Order { addresses, fingerprint, agents } = serde_json::from_str(&order)?;
    let (sender, mut deliveries) = mpsc::unbounded_channel();
    let (hub, mut running) = (Hub::new(addresses, fingerprint, sender), JoinSet::new());
    for (number, key, certificate) in agents {
        let (key, certificate) = (KeyPair::from_pem(&key)?, certificate.map(Into::into));
        running.spawn(Agent { number, key, certificate, policies: Vec::new() }.run(hub.clone()));
    }
    let (end, mut ended) = oneshot::channel();
    std::thread::spawn(|| end.send(std::io::stdin().lines().count()));
    loop {
        tokio::select! {
            Some(delivery) = deliveries.recv() => println!("{}", serde_json::to_string(&delivery)?),
            _ = &mut ended => return Ok(()),
        }
    }
}
