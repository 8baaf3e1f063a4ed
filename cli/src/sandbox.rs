//! `berth sandbox`: a hub and managed clusters on this machine, in the background.

use std::path::{self, Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use berth_sandbox::{Background, Binaries, Layout, Options};
use clap::builder::RangedU64ValueParser;
use tokio::signal::unix::{SignalKind, signal};

/// What a shell reports for a command that Ctrl-C ended.
pub const INTERRUPTED: u8 = 130;

pub const EXAMPLES: &str = "Examples:
  berth sandbox up --dir fleet --clusters 2 --nodes 3
  berth sandbox down --dir fleet";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Start a hub and managed clusters, and return when all are available
    #[command(after_help = EXAMPLES)]
    Up(SandboxArgs),
    /// Stop a sandbox and delete its files
    #[command(after_help = EXAMPLES)]
    Down {
        /// The folder that was given to `up`
        #[arg(long)]
        dir: PathBuf,
    },
    #[command(hide = true)]
    Supervise(SandboxArgs),
}

#[derive(Debug, clap::Args)]
pub struct SandboxArgs {
    /// The folder for kubeconfigs, data and logs
    #[arg(long)]
    pub dir: PathBuf,
    /// Managed clusters, at most 20
    #[arg(long, default_value_t = 2, value_parser = RangedU64ValueParser::<usize>::new().range(..=20))]
    pub clusters: usize,
    /// Further clusters that have no agent, to try `berth join` or a ClusterImport on, at most 20
    #[arg(long, default_value_t = 0, value_parser = RangedU64ValueParser::<usize>::new().range(..=20))]
    pub guests: usize,
    /// Worker nodes in each cluster, at most 1000
    #[arg(long, default_value_t = 3, value_parser = RangedU64ValueParser::<usize>::new().range(..=1000))]
    pub nodes: usize,
}

impl SandboxArgs {
    pub fn layout(&self) -> Result<Layout> {
        Ok(Layout(path::absolute(&self.dir)?))
    }

    pub fn options(&self) -> Options {
        Options {
            clusters: self.clusters,
            guests: self.guests,
            nodes: self.nodes,
            owner_crds: true,
            ..Options::default()
        }
    }
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Up(plan) => return up(&plan).await,
        Command::Down { dir } => match berth_sandbox::down(&Layout(dir.clone())).await? {
            true => println!("The sandbox in {} is down.", dir.display()),
            false => println!("There is no sandbox in {}.", dir.display()),
        },
        Command::Supervise(plan) => {
            berth_sandbox::supervise(&std::env::current_exe()?, plan.layout()?, plan.options()).await;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn up(plan: &SandboxArgs) -> Result<ExitCode> {
    let Some(sandbox) = start(plan, async || Ok(())).await? else { return Ok(INTERRUPTED.into()) };
    sandbox.keep().await?;
    let layout = plan.layout()?;
    println!("The sandbox is up. Its kubeconfigs:");
    for name in ["hub".to_owned()].into_iter().chain(plan.options().cluster_names()).chain(plan.options().guest_names())
    {
        println!("  {}", layout.kubeconfig(&name).display());
    }
    println!("Stop it with: berth sandbox down --dir {}", quoted(&layout.0));
    Ok(ExitCode::SUCCESS)
}

/// Starts a sandbox, does `work`, and returns the sandbox still running, or `None` after Ctrl-C.
///
/// After Ctrl-C or an error, the sandbox's processes are gone by the time this returns.
pub async fn start(plan: &SandboxArgs, work: impl AsyncFnOnce() -> Result<()>) -> Result<Option<Background>> {
    // Downloading here, not in the supervisor, shows the user its progress.
    Binaries::locate().await?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;

    eprintln!("Starting a hub and {} managed cluster{}", plan.clusters, if plan.clusters == 1 { "" } else { "s" });
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.args(["sandbox", "supervise", "--dir"]).arg(plan.layout()?.0);
    command.args([format!("--clusters={}", plan.clusters), format!("--nodes={}", plan.nodes)]);
    command.arg(format!("--guests={}", plan.guests));
    let mut sandbox = Background::spawn(command)?;
    let started = async {
        sandbox.ready(|step| eprintln!("  {step}")).await?;
        work().await
    };
    let outcome = tokio::select! {
        biased;
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
        outcome = started => Some(outcome),
    };
    if let Some(Ok(())) = outcome {
        return Ok(Some(sandbox));
    }
    sandbox.stop().await?;
    outcome.transpose()?;
    eprintln!("Interrupted. The sandbox is stopped.");
    Ok(None)
}

/// The path as one word of a shell command.
pub fn quoted(path: &Path) -> String {
    let path = path.display().to_string();
    let plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if plain { path } else { format!("'{}'", path.replace('\'', r"'\''")) }
}
