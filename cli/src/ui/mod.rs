//! `berth ui`: serves the console on loopback. It only reads, with the user's own kubeconfig.
//!
//! `model` holds what has been read, `pages` asks it what each page needs, and `server` answers the requests that
//! `guard` lets through. The pages themselves are in the crate `berth_console`.

mod browser;
mod guard;
mod model;
mod pages;
mod server;
mod stored;

use std::{net::SocketAddr, process::ExitCode, sync::Arc};

use anyhow::{Context, Result};
use tokio::net::TcpListener;

use self::{guard::Guard, model::Console};
use crate::{
    fleet_source::{FleetSource, Opened},
    hub_kinds::{DECISION, HISTORY, SCORE},
    observe::{self, KindsToRead, heartbeat},
    output::{self, print_warning},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth ui
  berth ui --listen 127.0.0.1:8480 --open=false
  berth ui -f dump.yaml

The first line of output holds the console's URL. Whoever has that URL, on this machine, sees what you may see.")]
pub struct Args {
    /// The address to listen on, which must be on loopback. Port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0", value_parser = loopback)]
    listen: SocketAddr,
    /// Open the console in your browser
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    open: bool,
    /// Explain and plan as Open Cluster Management decides. Pass it if the hub runs with it
    #[arg(long)]
    strict_ocm: bool,
    #[command(flatten)]
    source: FleetSource,
}

fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let address: SocketAddr = text.parse().map_err(|_| "write an IP address and a port, such as 127.0.0.1:8480")?;
    let advice = "the console has your permissions, so it listens only on loopback; reach it with `ssh -L`";
    if address.ip().is_loopback() { Ok(address) } else { Err(advice) }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let listener = TcpListener::bind(args.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}; choose another --listen", args.listen))?;
    let (mut source, opened) = args.source.open().await?;
    source.strict_ocm = args.strict_ocm;
    let console = match opened {
        Opened::Dump(documents) => Arc::new(Console::of_dump(source, documents)?),
        Opened::Hub(reader) => {
            let mut kinds = KindsToRead::of_hub(&reader, &[DECISION], true).await?;
            kinds.add_optional(&reader, &[SCORE, HISTORY]).await?;
            heartbeat::check_permission(&reader).await?;
            let console = Arc::new(Console::of_hub(source, &kinds, reader.unseen()));
            tokio::spawn(console.clone().follow(observe::news(&reader.client, &kinds, true)));
            console
        }
    };
    let guard = Guard::new();
    let url = guard.url(listener.local_addr()?);
    output::write(&format!("{url}\n"))?;
    eprintln!("The console is at that address until you press Ctrl-C.");
    let _redirect = args.open.then(|| browser::open(&url).inspect_err(|error| print_warning(&format!("{error:#}"))));
    tokio::select! {
        served = axum::serve(listener, server::router(console, guard)).into_future() => served?,
        _ = tokio::signal::ctrl_c() => {}
    }
    Ok(ExitCode::SUCCESS)
}
