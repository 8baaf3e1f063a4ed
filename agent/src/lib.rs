//! Berth's agent. The link keeps Assignments as the hub wants them, and enforcement and the labeller act on
//! those alone.

mod apart;
pub mod authority;
pub mod enforce;
mod labeller;
mod link;
pub mod preflight;
mod trimmed;
mod uninstall;

use std::process::ExitCode;

use berth_crds::{berth::PolicyReport, manifest};
use berth_runtime::{
    install,
    process::{self, Process},
    store,
};
pub use link::{LinkState, dial, joined_hub};
use tokio::sync::watch;

/// Enforces a Berth hub's policies in this cluster
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "berth-agent", version)]
pub struct Options {
    #[command(flatten)]
    process: process::Options,
    /// The agent's own namespace
    #[arg(long, default_value = "berth-agent")]
    namespace: String,
    /// Remove the webhook and the Assignments of an agent that has been stopped, and exit. Labels stay
    #[arg(long)]
    uninstall: bool,
    #[command(flatten)]
    link: link::Options,
    #[command(flatten)]
    enforce: enforce::Options,
    #[command(flatten)]
    labeller: labeller::Options,
}

pub async fn run(options: Options) -> ExitCode {
    process::run(&options.process.clone(), options.uninstall, async |process| serve(options, process).await).await
}

async fn serve(options: Options, Process { client, health, election, starting, .. }: Process) -> anyhow::Result<()> {
    if options.uninstall {
        return uninstall::run(&client).await;
    }
    let Options { namespace, link, enforce, labeller, .. } = options;
    let (merged, reported) = watch::channel(None);
    let link = link::Link::new(client.clone(), &namespace, link, reported, &health);
    install::crds(&client, manifest::agent(), false).await?;
    store::ensure_namespace(&client, store::named(&namespace)).await?;

    let (leading, authority) = link.signals();
    let (asked, answers) = link.footprints();
    let lease_namespace = namespace.clone();
    let ((reports, of_pods), (label_reports, of_labels)) = (watch::channel(None), watch::channel(Vec::new()));
    let labelling = labeller::run(labeller::Context {
        client: election.fenced(),
        namespace: namespace.clone(),
        limits: berth_labels::Limits {
            max_mode: enforce.max_mode,
            allow_labels: labeller.allow_labels,
            protect_namespaces: enforce.protect_namespaces.iter().chain([&namespace]).cloned().collect(),
        },
        leading: leading.clone(),
        authority: authority.clone(),
        reports: label_reports,
    });
    let fenced = election.fenced();
    let context =
        enforce::Context { client, fenced, namespace, options: enforce, health, starting, leading, authority, reports };
    tokio::select! {
        // A lost Lease withdraws the authority to evict before enforcement runs again.
        biased;
        outcome = election.lead(&lease_namespace, "berth-agent", || link.run()) => outcome,
        never = link.stand_by(election.failures()) => match never {},
        outcome = enforce::run_counting(context, asked, answers) => outcome,
        outcome = apart::run("the labeller", labelling) => outcome,
        () = merge(of_pods, of_labels, merged) => Ok(()),
    }
}

/// Passes on both sets of reports whenever either changes, so that neither waits for the other.
async fn merge(
    mut of_pods: watch::Receiver<Option<Vec<PolicyReport>>>,
    mut of_labels: watch::Receiver<Vec<PolicyReport>>,
    merged: watch::Sender<Option<Vec<PolicyReport>>>,
) {
    loop {
        tokio::select! {
            Ok(()) = of_pods.changed() => {}
            Ok(()) = of_labels.changed() => {}
            else => std::future::pending().await,
        }
        merged.send_replace(Some(of_pods.borrow().iter().flatten().chain(&*of_labels.borrow()).cloned().collect()));
    }
}
