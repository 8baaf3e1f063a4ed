//! `berth history`: what has happened in the fleet, from the hub's HistoryPages.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use berth_crds::{
    berth::{HistoryPage, TOPIC_LABEL},
    duration,
};
use berth_views::history::{HistoryFilter, Timeline, TimelineEntry};
use jiff::Timestamp;
use kube::{Client, api::ApiResource};

use crate::{
    connection::{Connection, list_if_served},
    output::{self, Output, Tone, count, print_warning},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth history --since 12h
  berth history --evictions --cluster east-1
  berth history --policy infra -o json")]
pub struct Args {
    /// Only this cluster's moves, and the Placements that it has entered or left
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only the changes to this Placement's decisions
    #[arg(long, value_name = "[NAMESPACE/]NAME", conflicts_with_all = ["policy", "evictions"])]
    placement: Option<String>,
    /// Only this policy's edits, rollouts, Pauses and moves
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    policy: Option<String>,
    /// Only moves
    #[arg(long)]
    evictions: bool,
    /// Only what is more recent than this, such as 12h or 7d
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_with_days)]
    since: Option<Duration>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let Args { cluster, placement, policy, evictions, since, output, connection } = args;
    let since = since.map(|since| Timestamp::now() - since);
    let timeline =
        read(&connection.client().await?, &HistoryFilter { cluster, placement, policy, evictions, since }).await?;
    if timeline.unreadable > 0 {
        let entries = count(timeline.unreadable, "entry", "entries");
        print_warning(&format!("this berth cannot read {entries}; use the one of the hub's version"));
    }
    if timeline.may_concern_cluster > 0 {
        let changes = count(timeline.may_concern_cluster, "further change", "further changes");
        print_warning(&format!("{changes} had too many clusters to name them all; leave out --cluster to see those"));
    }
    output.print(&timeline, || {
        if timeline.entries.is_empty() {
            return vec![Tone::Plain.paint("The history has no such entry.")];
        }
        output::table(&["TIME", "TYPE", "CLUSTER", "MESSAGE"], timeline.entries.iter().map(row))
    })?;
    Ok(ExitCode::SUCCESS)
}

pub async fn read(client: &Client, filter: &HistoryFilter) -> Result<Timeline> {
    let topics = Vec::from_iter(filter.topics().into_iter().map(|topic| topic.label())).join(",");
    let pages =
        list_if_served(client, &ApiResource::erase::<HistoryPage>(&()), &format!("{TOPIC_LABEL} in ({topics})"))
            .await?;
    let pages = pages.context("this cluster keeps no history; choose a hub that serves agents, or upgrade it")?;
    Ok(Timeline::new(pages.iter().map(|page| &page.object), filter))
}

fn row(shown @ TimelineEntry { entry, message, .. }: &TimelineEntry) -> (Tone, [String; 4]) {
    let cluster = if entry.cluster.is_empty() { "-" } else { &entry.cluster };
    let cells = [format!("{:.0}", entry.time.0), format!("{:?}", entry.type_), cluster.into(), message.clone()];
    (if shown.is_bad() { Tone::Bad } else { Tone::Plain }, cells)
}
