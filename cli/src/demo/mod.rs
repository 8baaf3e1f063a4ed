//! `berth demo`: runs four scenarios on a sandbox.
//!
//! Each scenario applies manifests from `examples/`, reads the result back from the API servers, prints it and checks it.

mod context;
mod declared;
mod hosted;
mod infra_nodes;
mod placement;
mod screen;

use std::process::ExitCode;

use anyhow::{Context, Result};
use berth_sandbox::{Binaries, Layout, Objects};
use tempfile::TempDir;

use crate::sandbox::{self, INTERRUPTED, SandboxArgs, quoted};
use context::Demo;
use screen::Screen;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Leave the sandbox up afterwards, and print what to try next
    #[arg(long)]
    keep: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    // This comes before the folder is made, because Ctrl-C during a download would leave that behind.
    let binaries = Binaries::locate().await?;
    let mut dir = TempDir::with_prefix("berth-demo-").context("cannot create a temporary folder; check TMPDIR")?;
    let plan = SandboxArgs { dir: dir.path().to_owned(), clusters: 3, guests: 1, nodes: 0 };
    let layout = plan.layout()?;
    let sandbox = match sandbox::start(&plan, async || play(&plan).await).await {
        Ok(Some(sandbox)) => sandbox,
        Ok(None) => return Ok(INTERRUPTED.into()),
        Err(error) if layout.state().exists() => {
            dir.disable_cleanup(true);
            return Err(error.context(format!("the demo failed (its logs are in {})", layout.state().display())));
        }
        Err(error) => return Err(error),
    };
    if args.keep {
        sandbox.keep().await?;
        dir.disable_cleanup(true);
        screen::print_line(&next_steps(&layout, &binaries)?);
    } else {
        sandbox.stop().await?;
        screen::print_line("\nThe sandbox is gone. Run `berth demo --keep` to explore it yourself.");
    }
    Ok(ExitCode::SUCCESS)
}

async fn play(plan: &SandboxArgs) -> Result<()> {
    let layout = plan.layout()?;
    let mut clusters = Vec::new();
    for name in plan.options().cluster_names() {
        let objects = Objects::connect(&layout.kubeconfig(&name)).await?;
        clusters.push((name, objects));
    }
    let demo = Demo { hub: Objects::connect(&layout.kubeconfig("hub")).await?, clusters, screen: Screen::new() };

    let selected = placement::play(&demo).await?;
    infra_nodes::play(&demo, &selected).await?;
    declared::play(&demo).await?;
    hosted::play(&demo, &layout.kubeconfig("guest-1")).await
}

fn next_steps(layout: &Layout, binaries: &Binaries) -> Result<String> {
    let kubectl = quoted(&binaries.path("kubectl"));
    let berth = quoted(&std::env::current_exe()?);
    let hub = quoted(&layout.kubeconfig("hub"));
    let staging = quoted(&layout.kubeconfig("cluster-3"));
    Ok(format!(
        "
The sandbox is still up. Try this:

  alias kubectl={kubectl}    # if you have none
  export KUBECONFIG={hub}
  kubectl get managedclusters,placements,nodeplacements,clusterreports -A

  # Open the console in your browser.
  {berth} ui

  # Promote the third cluster, and watch its pods move.
  kubectl label managedcluster cluster-3 env=production --overwrite
  kubectl --kubeconfig {staging} get pods -A -o wide --watch

  # Clean up.
  {berth} sandbox down --dir {}",
        quoted(&layout.0)
    ))
}
