//! `berth status`: a fleet, one of its clusters, or a cluster's nodes, worst first.
//!
//! `source` and `watch` fill a [`world::World`]. Everything else is pure: a [`View`] makes a [`Picture`] of the world,
//! and a picture is either serialised whole or drawn as bounded sections of text.

mod cluster;
mod fleet;
mod footprints;
mod heartbeat;
mod nodes;
mod notes;
mod source;
mod text;
mod watch;
mod world;

use std::process::ExitCode;

use anyhow::Context;
use berth_views::{NamespaceFilter, cluster_detail::ClusterDetail, fleet::FleetSummary};
use serde::Serialize;

use crate::{
    connection::Connection,
    input::{self, Files, Warnings},
    output::{Output, Tone, complain},
};
use text::Limit;
use world::World;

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
    /// Shorten no list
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

#[derive(Clone, Debug, PartialEq, Eq)]
enum Subject {
    Fleet,
    Cluster(String),
    Nodes,
}

/// What the user has asked to see.
struct View {
    subject: Subject,
    namespace: Option<String>,
    limit: Limit,
}

#[derive(Serialize)]
#[serde(tag = "view", rename_all = "camelCase")]
enum Picture {
    Fleet(FleetSummary),
    Cluster(Box<ClusterDetail>),
    Nodes(nodes::Map),
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut live = None;
    let (view, documents) = if args.files.is_empty() {
        let client = args.connection.client().await?;
        let view = args.view(!args.nodes && source::is_hub(&client).await?);
        if args.watch {
            return watch::run(&client, &view, args.output).await.map(|()| ExitCode::SUCCESS);
        }
        let documents = source::fetch(&client, &view.subject).await?;
        live = Some(client);
        (view, documents)
    } else {
        let documents = args.files.read(&mut Warnings::default())?;
        (args.view(source::is_dump_of_hub(&documents, args.nodes)?), documents)
    };
    let (mut world, mut warnings, mut is_whole) = (World::default(), Warnings::default(), true);
    for mut document in documents {
        let (origin, kind) = (document.origin.clone(), document.kind().to_owned());
        is_whole &= input::mistyped(&document).is_none();
        input::resolve(&mut document, &mut warnings)?;
        if let Err(error) = world.add(document) {
            warnings.add(&origin, &[], &format!("this {kind} is left out: {error}"));
            is_whole = false;
        }
    }
    drop(warnings);
    if let Some(client) = live.filter(|_| world.hub.serves_agents()) {
        world.hub_silence = heartbeat::silence(&client).await;
    }
    let mut picture = view.picture(&world)?;
    *picture.healthy() &= is_whole;
    args.output.print(&picture, || picture.lines(view.limit))?;
    Ok(ExitCode::from(u8::from(!picture.is_healthy())))
}

impl Args {
    fn view(&self, of_hub: bool) -> View {
        if let (false, Some(name)) = (of_hub, &self.cluster) {
            complain(
                "warning",
                &format!("this is no hub, so this map is of the cluster at hand, whether or not it is {name}"),
            );
        }
        let subject =
            if of_hub { self.cluster.clone().map_or(Subject::Fleet, Subject::Cluster) } else { Subject::Nodes };
        View { subject, namespace: self.namespace.clone(), limit: Limit { lifted: self.all } }
    }
}

impl View {
    fn picture(&self, world: &World) -> anyhow::Result<Picture> {
        let now = jiff::Timestamp::now();
        let namespaces = NamespaceFilter(self.namespace.as_deref());
        let hub_silence = world.hub_silence.as_deref();
        Ok(match &self.subject {
            Subject::Fleet => Picture::Fleet(FleetSummary::new(&world.hub, namespaces, hub_silence, now)),
            Subject::Cluster(name) => {
                let detail = ClusterDetail::new(&world.hub, name, namespaces, hub_silence, now);
                let missing = || format!("this hub has no cluster {name}; `berth status --all` lists those it has");
                Picture::Cluster(Box::new(detail.with_context(missing)?))
            }
            Subject::Nodes => Picture::Nodes(nodes::Map::of(world, namespaces)),
        })
    }
}

impl Picture {
    fn healthy(&mut self) -> &mut bool {
        match self {
            Self::Fleet(fleet) => &mut fleet.healthy,
            Self::Cluster(detail) => &mut detail.healthy,
            Self::Nodes(map) => &mut map.healthy,
        }
    }

    fn is_healthy(&self) -> bool {
        match self {
            Self::Fleet(fleet) => fleet.healthy,
            Self::Cluster(detail) => detail.healthy,
            Self::Nodes(map) => map.healthy,
        }
    }

    fn lines(&self, limit: Limit) -> Vec<String> {
        let mut sections = match self {
            Self::Fleet(fleet) => fleet::sections(fleet, limit),
            Self::Cluster(detail) => cluster::sections(detail, limit),
            Self::Nodes(map) => map.sections(limit),
        };
        sections.extend(self.is_healthy().then(|| vec![Tone::Good.paint("Nothing needs attention.")]));
        sections.retain(|section| !section.is_empty());
        sections.join(&String::new())
    }
}
