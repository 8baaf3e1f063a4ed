//! `berth status`: a fleet, one of its clusters, or a cluster's nodes, worst first.
//!
//! `view` makes a report of the objects, once or for each redraw of `watch`, with the read model
//! in `berth_views`. `fleet`, `cluster` and `nodes` turn that report into text.

mod cluster;
mod fleet;
mod footprints;
mod moves;
mod nodes;
mod notes;
mod screen;
mod text;
mod view;
mod watch;

use std::process::ExitCode;

use berth_crds::berth::PolicyName;
use jiff::Timestamp;
use kube::Client;

use self::{
    text::Limit,
    view::{Subject, View},
};
use crate::{
    access::Reader,
    connection::Connection,
    hub_kinds::{CLUSTER, DECISION},
    input::{Files, Warnings},
    observe::{self, KindsToRead, Objects, heartbeat},
    output::{Output, print_warning},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth status
  berth status --watch
  berth status east-1
  berth status --nodes --context east-1 -n openshift-console
  berth status -f dump.yaml -o json

On a managed cluster, and for a dump with Nodes, it shows the map of nodes.
The exit code is 1 if something needs attention.")]
pub struct Args {
    /// Show one cluster of the hub
    #[arg(value_name = "CLUSTER")]
    cluster: Option<String>,
    /// Show the map of nodes of the cluster that the kubeconfig names, even if it is a hub or has no agent
    #[arg(long, conflicts_with = "cluster")]
    nodes: bool,
    /// Keep showing changes until Ctrl-C
    #[arg(long, short, conflicts_with_all = ["paths", "kustomize"])]
    watch: bool,
    /// Show every row of every table, and healthy objects too
    #[arg(long)]
    all: bool,
    /// Show only the Placements and policies in this namespace, or on a map only its pods. That needs no permission elsewhere
    #[arg(long, short)]
    namespace: Option<String>,
    /// Show all namespaces, which is the default
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    if !args.files.is_empty() {
        let documents = args.files.read_packed(&mut Warnings::default())?;
        let view = args.view(observe::is_dump_of_hub(&documents, args.nodes)?);
        return show_once(&view, &Objects::load(documents, |_| {})?, args.output);
    }
    let reader = Reader::new(args.connection.client().await?, args.namespace.as_deref());
    let view = args.view(!args.nodes && observe::is_hub(&reader).await?);
    show(&reader, &view, args.watch, args.output).await
}

/// `berth rollout status`.
pub async fn rollout(
    client: &Client,
    policy: PolicyName,
    watch: bool,
    all: bool,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let reader = Reader::new(client.clone(), Some(&policy.namespace));
    let view = View { subject: Subject::Rollout(policy), namespace: None, limit: Limit { shows_all: all } };
    show(&reader, &view, watch, output).await
}

async fn show(reader: &Reader, view: &View, watch: bool, output: Output) -> anyhow::Result<ExitCode> {
    let kinds = match view.subject {
        Subject::Fleet => KindsToRead::of_hub(reader, &[], watch).await?,
        Subject::Cluster(_) | Subject::Rollout(_) => KindsToRead::of_hub(reader, &[DECISION], watch).await?,
        Subject::Nodes => KindsToRead::of_managed_cluster(reader).await?,
    };
    if matches!(view.subject, Subject::Cluster(_)) {
        reader.require(&CLUSTER)?;
    }
    if watch {
        if view.subject != Subject::Nodes {
            heartbeat::check_permission(reader).await?;
        }
        return watch::run(reader, &kinds, view, output).await;
    }
    show_once(view, &Objects::of_cluster(kinds.fetch(reader).await?, reader).await?, output)
}

fn show_once(view: &View, objects: &Objects, output: Output) -> anyhow::Result<ExitCode> {
    let report = view.report(objects, Timestamp::now())?;
    output.print(&report, || report.lines(view.limit))?;
    Ok(ExitCode::from(u8::from(!report.is_healthy())))
}

impl Args {
    fn view(&self, is_hub: bool) -> View {
        let subject = match (is_hub, &self.cluster) {
            (true, None) => Subject::Fleet,
            (true, Some(name)) => Subject::Cluster(name.clone()),
            (false, None) => Subject::Nodes,
            (false, Some(name)) => {
                let message =
                    format!("this is not a hub, so the name {name} is ignored and the map shows this cluster");
                print_warning(&message);
                Subject::Nodes
            }
        };
        View { subject, namespace: self.namespace.clone(), limit: Limit { shows_all: self.all } }
    }
}
