//! `berth status`: a fleet, one of its clusters, or a cluster's nodes, worst first.
//!
//! `source` reads the objects once, and `watch` keeps them up to date. `view` makes a report of them with the read model
//! in `berth_views`. `fleet`, `cluster` and `nodes` turn that report into text.

mod cluster;
mod fleet;
mod follower;
mod footprints;
mod heartbeat;
mod moves;
mod nodes;
mod notes;
mod objects;
mod screen;
mod source;
mod text;
mod view;
mod watch;

use std::process::ExitCode;

use berth_crds::berth::PolicyName;
pub use heartbeat::live_replicas;
use jiff::Timestamp;
use kube::Client;

use self::{
    objects::Objects,
    text::Limit,
    view::{Subject, View},
};
use crate::{
    connection::Connection,
    input::{self, Document, Files, Warnings},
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
    /// Show only the Placements and policies in this namespace, or on a map only its pods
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
        let documents = args.files.read(&mut Warnings::default())?;
        let view = args.view(source::is_dump_of_hub(&documents, args.nodes)?);
        return show_once(&view, documents, None, args.output).await;
    }
    let client = args.connection.client().await?;
    let view = args.view(!args.nodes && source::is_hub(&client).await?);
    show(&client, &view, args.watch, args.output).await
}

/// `berth rollout status`.
pub async fn rollout(
    client: &Client,
    policy: PolicyName,
    watch: bool,
    all: bool,
    output: Output,
) -> anyhow::Result<ExitCode> {
    show(
        client,
        &View { subject: Subject::Rollout(policy), namespace: None, limit: Limit { shows_all: all } },
        watch,
        output,
    )
    .await
}

async fn show(client: &Client, view: &View, watch: bool, output: Output) -> anyhow::Result<ExitCode> {
    if watch {
        return watch::run(client, view, output).await;
    }
    show_once(view, source::fetch(client, &view.subject).await?, Some(client), output).await
}

/// `client` is `None` for a dump.
async fn show_once(
    view: &View,
    documents: Vec<Document>,
    client: Option<&Client>,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let has_mistyped_kind = documents.iter().any(|document| input::mistyped(document).is_some());
    let mut objects = load(documents)?;
    if let Some(client) = client
        && objects.hub.serves_agents()
    {
        objects.hub_silence = heartbeat::silence(client).await;
    }
    let mut report = view.report(&objects, Timestamp::now())?;
    if has_mistyped_kind {
        report.mark_unhealthy();
    }
    output.print(&report, || report.lines(view.limit))?;
    Ok(ExitCode::from(u8::from(!report.is_healthy())))
}

fn load(documents: Vec<Document>) -> anyhow::Result<Objects> {
    let mut objects = Objects::default();
    let mut warnings = Warnings::default();
    for mut document in documents {
        input::resolve(&mut document, &mut warnings)?;
        let origin = document.origin.clone();
        let kind = document.kind().to_owned();
        if let Err(error) = objects.add(document) {
            warnings.add(&origin, &[], &format!("this {kind} is left out: {error}"));
        }
    }
    Ok(objects)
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
