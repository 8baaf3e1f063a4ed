//! `berth explain placement`: why each cluster is or is not selected, by the hub's own scheduler.

use std::{collections::HashMap, process::ExitCode};

use anyhow::{Context, bail};
use berth_crds::{key::ObjectKey, ocm::SCHEDULING_DISABLED_ANNOTATION};
use berth_scheduler::{ClusterExplanation, Explanation, Verdict};
use jiff::Timestamp;

use super::recorded_placement;
use crate::{
    access::Reader,
    connection::Connection,
    input::{Files, Warnings},
    lint,
    output::{Output, Tone, progress, table},
    simulation::{self, Simulation, slot_cells},
};

/// How many clusters of one verdict are listed without `--all`.
const LISTED: usize = 15;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth explain placement web -n shop
  berth explain placement web -f fleet.yaml web.yaml --cluster east-1

With -f it reads only the files; otherwise it reads the hub. The exit code is 1 if the Placement is misconfigured.")]
pub struct Args {
    /// The Placement's name
    name: String,
    /// Its namespace [default: the context's; with -f, the only one that has this name]
    #[arg(long, short)]
    namespace: Option<String>,
    #[command(flatten)]
    files: Files,
    /// Show only this cluster. May be repeated
    #[arg(long = "cluster", value_name = "NAME")]
    clusters: Vec<String>,
    /// List every cluster, and not just the first 15 of each verdict
    #[arg(long)]
    all: bool,
    /// Decide as Open Cluster Management does, like a hub with this flag
    #[arg(long)]
    strict_ocm: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let listed = if args.all || !args.clusters.is_empty() { usize::MAX } else { LISTED };
    let (mut simulation, key) = if args.files.is_empty() {
        let reader = Reader::near(args.connection.client().await?, args.namespace.as_deref());
        let (simulation, key) = from_hub(&reader, &args).await?;
        if !reader.unseen().is_empty() {
            return recorded_placement::run(&reader, &simulation, &key, &args.clusters, listed, args.output).await;
        }
        (simulation, key)
    } else {
        from_files(&args)?
    };
    let skipped = || format!("{key} is not scheduled: it is being deleted, or has {SCHEDULING_DISABLED_ANNOTATION}");
    let mut explanation = simulation.scheduler.explain(&key, Timestamp::now()).with_context(skipped)?;
    let summary = summary(&key, &explanation);
    if let Some(unknown) =
        args.clusters.iter().find(|name| explanation.clusters.iter().all(|cluster| cluster.name != **name))
    {
        bail!("there is no cluster {unknown}; leave out --cluster to see all");
    }
    explanation.clusters.retain(|cluster| args.clusters.is_empty() || args.clusters.contains(&cluster.name));
    args.output.print(&explanation, || [summary, describe(&explanation, listed)].concat())?;
    Ok(ExitCode::from(u8::from(explanation.obstacle.is_some())))
}

async fn from_hub(reader: &Reader, args: &Args) -> anyhow::Result<(Simulation, ObjectKey)> {
    let mut warnings = Warnings::default();
    let _progress = progress("Reading the hub");
    let simulation = Simulation::of_hub(simulation::snapshot(reader, &[]).await?, args.strict_ocm);
    let key = simulation.find(&args.name, Some(reader.namespace()))?;
    lint::warn(&lint::annotations(&simulation.placements[&key]), &mut warnings);
    Ok((simulation, key))
}

fn from_files(args: &Args) -> anyhow::Result<(Simulation, ObjectKey)> {
    let mut warnings = Warnings::default();
    let _progress = progress("Reading the files");
    let documents = args.files.read_as_stored(args.namespace.as_deref().unwrap_or("default"), &mut warnings)?;
    let mut mistakes = lint::check(&documents, &documents);
    let simulation = Simulation::new(documents, args.strict_ocm)?;
    let key = simulation.find(&args.name, args.namespace.as_deref())?;
    mistakes.retain(|mistake| mistake.concerns(&key));
    lint::warn(&mistakes, &mut warnings);
    Ok((simulation, key))
}

fn summary(key: &ObjectKey, Explanation { obstacle, footprint, clusters, .. }: &Explanation) -> Vec<String> {
    let count = |verdict| clusters.iter().filter(|cluster| cluster.verdict == verdict).count();
    let selected = count(Verdict::Selected);
    let mut lines =
        vec![Tone::Bold.paint(&format!("Placement {key} selects {selected} of {} clusters", clusters.len()))];
    if let Some(obstacle) = obstacle {
        lines.push(Tone::Bad.paint(&format!("Earlier decisions are kept, because {obstacle}")));
    }
    let held = count(Verdict::RemovalHeld);
    if held > 0 {
        let approve = format!("berth approve {} -n {}", key.name, key.namespace);
        lines.push(Tone::Bad.paint(&format!("The brake keeps {held} more, until `{approve}`")));
    }
    if let Some(name) = footprint {
        let free: u64 = clusters.iter().filter_map(|cluster| cluster.room).map(|slots| u64::from(slots.free)).sum();
        lines.push(Tone::Plain.paint(&format!("Footprint {name}; free slots: {free}")));
    }
    lines.push(String::new());
    lines
}

fn describe(Explanation { prioritizers, footprint, clusters, .. }: &Explanation, listed: usize) -> Vec<String> {
    let scores =
        Vec::from_iter(prioritizers.iter().map(|prioritizer| format!("{} ×{}", prioritizer.name, prioritizer.weight)));
    let room = footprint.iter().flat_map(|_| ["SLOTS", "HELD", "FREE"]);
    let header = ["CLUSTER", "VERDICT", "GROUP", "TOTAL"].into_iter().chain(scores.iter().map(String::as_str));
    let header = header.chain(room).chain(["WHY"]);
    let mut seen = HashMap::<String, usize>::new();
    let shown = clusters.iter().filter(|cluster| {
        let count = seen.entry(format!("{:?}", cluster.verdict)).or_default();
        *count += 1;
        *count <= listed
    });
    let rows = Vec::from_iter(shown.map(|cluster| row(cluster, scores.len(), footprint.is_some())));
    let left_out = clusters.len() - rows.len();
    let mut lines = table(&Vec::from_iter(header), rows);
    if left_out > 0 {
        lines.push(format!("\n{left_out} more are left out; use --all or --cluster NAME."));
    }
    lines
}

fn row(cluster: &ClusterExplanation, prioritizers: usize, has_footprint: bool) -> (Tone, Vec<String>) {
    let number = |number: Option<&i64>| number.map_or("-".into(), i64::to_string);
    let group = cluster.group.as_ref().map_or("-".into(), |group| format!("{} {}", group.index, group.name));
    let start = [cluster.name.clone(), format!("{:?}", cluster.verdict), group, number(cluster.total.as_ref())];
    let scores = (0..prioritizers).map(|index| number(cluster.scores.get(index)));
    let room = has_footprint.then(|| slot_cells(cluster.room.as_ref())).into_iter().flatten();
    let tone = match cluster.verdict {
        Verdict::Selected => Tone::Good,
        Verdict::RemovalHeld => Tone::Bad,
        _ => Tone::Plain,
    };
    (tone, start.into_iter().chain(scores).chain(room).chain([cluster.reason.clone()]).collect())
}
