//! How a Berth server starts and stops: common flags, logs, the Kubernetes client and signals.

use std::{
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    time::Duration,
};

use anyhow::{Context, anyhow};
use berth_crds::duration;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use secrecy::ExposeSecret;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    cache::Cache,
    election::{self, Election},
    health::{Health, Pending},
    log,
    tasks::{self, Tasks},
};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "process")]
pub struct Options {
    /// The cluster to run against [default: $KUBECONFIG, ~/.kube/config, then the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Where to serve /metrics, /healthz and /readyz [default: nowhere]
    #[arg(long, value_name = "ADDRESS")]
    pub metrics_listen: Option<SocketAddr>,
    #[command(flatten)]
    pub election: election::Options,
    /// How long a watch may fail before nothing is evicted, confirmed or reported compliant on its account
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    pub stale_after: Duration,
    /// How log lines are written to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: log::Format,
    /// How long to keep answering after SIGTERM, while traffic moves to other replicas
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration::parse)]
    pub drain: Duration,
}

/// What every server is given.
pub struct Process {
    pub client: Client,
    pub cache: Cache,
    pub health: Health,
    pub election: Election,
    /// Drop this once every part that must start has its own [`Pending`].
    pub starting: Pending,
}

/// Chooses the one TLS provider. Call it before any client or server is built.
pub fn install_crypto() {
    // An error means that it is already installed.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

/// Lets this process open as many files as it may, and returns that number. Every connection takes one, and some
/// container runtimes start a process with room for 1,024.
pub fn raise_file_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).is_ok();
    (if raised { maximum } else { current }).unwrap_or(u64::MAX)
}

/// Runs `server` until it fails or the process is told to stop. For a `one_shot` task, being told to stop is a
/// failure too.
pub async fn run(
    options: &Options,
    one_shot: bool,
    server: impl AsyncFnOnce(Process) -> anyhow::Result<()>,
) -> ExitCode {
    log::init(options.log_format);
    install_crypto();
    raise_file_limit();
    let mut finished = false;
    let outcome = supervise(options, async |process| server(process).await.inspect(|()| finished = true)).await;
    match outcome {
        Ok(()) if one_shot && !finished => {
            tracing::error!("interrupted before the end; run the command again");
            ExitCode::from(2)
        }
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::from(2)
        }
    }
}

/// Replaces this process by a new start of the same command. Returns only if that fails.
pub fn start_again() -> ExitCode {
    let mut words = std::env::args_os();
    let error = Command::new("/proc/self/exe").arg0(words.next().unwrap_or_default()).args(words).exec();
    tracing::error!("cannot start again: {error}");
    ExitCode::from(2)
}

async fn supervise(options: &Options, server: impl AsyncFnOnce(Process) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let client = connect(options).await.context("cannot reach Kubernetes; check --kubeconfig")?;
    let health = Health::default();
    let election = Election::new(client.clone(), options.election, &health)?;
    let starting = health.pending("start-up");
    let cache = Cache::new(client.clone(), &health).stale_after(options.stale_after);
    let process = Process { client, cache, health: health.clone(), election: election.clone(), starting };
    let mut probes = Tasks::default();
    if let Some(address) = options.metrics_listen {
        probes.spawn("probes", health.clone().serve(address));
    }
    let drain = async {
        terminate.recv().await;
        let _draining = health.pending("the process to exit");
        tracing::info!(seconds = options.drain.as_secs_f64(), "draining");
        election.retire();
        // A second signal cuts the drain short.
        let _ = tokio::time::timeout(options.drain, terminate.recv()).await;
    };
    let outcome = tokio::select! {
        outcome = server(process) => outcome,
        Err(error) = probes.join() => Err(error),
        () = drain => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    // The server has been dropped, so the next leader cannot overlap with it.
    election.retire();
    tasks::wait_for_threads().await;
    election.resign().await;
    outcome
}

async fn connect(options: &Options) -> anyhow::Result<Client> {
    let mut config = load_config(options.kubeconfig.as_deref(), None).await?;
    // Callers retry from fresh state. The client's own retries would repeat a refused eviction for minutes.
    config.default_retry = false;
    client(config)
}

/// Finds a cluster as kubectl does. With neither argument, a pod's ServiceAccount is the last resort.
pub async fn load_config(kubeconfig: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
    let options = KubeConfigOptions { context: context.map(String::from), ..KubeConfigOptions::default() };
    Ok(match (kubeconfig, context) {
        (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
        (None, Some(_)) => Config::from_kubeconfig(&options).await?,
        (None, None) => Config::infer().await?,
    })
}

/// kube panics on a token that cannot stand in a header, such as one written as `token: |`.
pub fn check_token(config: &Config) -> Result<(), &'static str> {
    match &config.auth_info.token {
        Some(token) if http::HeaderValue::from_str(token.expose_secret()).is_err() => {
            Err("its token has a line break or a control character")
        }
        _ => Ok(()),
    }
}

/// Makes a client. Unlike kube's own error for a proxy that it cannot use, this one does not quote the password.
pub fn client(config: Config) -> anyhow::Result<Client> {
    check_token(&config).map_err(|why| anyhow!("the kubeconfig is refused: {why}"))?;
    Client::try_from(config).map_err(|error| match error {
        kube::Error::ProxyProtocolUnsupported { .. } | kube::Error::ProxyProtocolDisabled { .. } => anyhow!(
            "the proxy in HTTPS_PROXY or in the kubeconfig is not supported; begin its URL with http:// or https://"
        ),
        error => error.into(),
    })
}
