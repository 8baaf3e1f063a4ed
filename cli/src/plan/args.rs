//! The flags of `berth plan`.

use std::time::Duration;

use berth_crds::{berth::PREVIEW_LIFETIME, duration};

use crate::{
    connection::Connection,
    input::Files,
    output::{Format, Output},
};

const FORMATS: [(&str, Format); 3] = [("json", Format::Json), ("yaml", Format::Yaml), ("markdown", Format::Markdown)];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth plan -f fleet.yaml placement.yaml    # what these files select, without a cluster
  berth plan --live -f placement.yaml        # what applying this file would change on the hub
  berth plan --live --pods -f policy.yaml    # and which pods that would move, in every cluster
  berth plan --live --strict-ocm             # whether Berth would decide as the hub has

The exit code is 1 if a Placement is misconfigured or, with --live, if there are differences.")]
pub struct Args {
    #[command(flatten)]
    pub files: Files,
    /// Show what applying the files would change on a hub. With no files, compare Berth's decisions with the hub's
    #[arg(long)]
    pub live: bool,
    /// With --live, also ask the agents which pods the changed policies would move, and which labels they would write
    #[arg(long, requires = "live")]
    pub pods: bool,
    /// With --pods, how long to wait for an agent's answer
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = timeout, requires = "pods")]
    pub timeout: Duration,
    /// The namespace of objects that name none. With --live, also the only one whose drift is shown
    #[arg(long, short)]
    pub namespace: Option<String>,
    /// Show the drift of every namespace, even with -n
    #[arg(long, short = 'A')]
    pub all_namespaces: bool,
    /// List every Placement, policy and cluster
    #[arg(long)]
    pub all: bool,
    /// Decide as Open Cluster Management does, like a hub with this flag
    #[arg(long)]
    pub strict_ocm: bool,
    /// The namespaces whose policies the hub serves, besides those where it has already accepted one
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "berth-policies", requires = "live")]
    pub policy_namespaces: Vec<String>,
    /// Print for programs instead of people. markdown is a comment for a pull request, and needs --live
    #[arg(long = "output", short = 'o', value_name = "FORMAT", value_parser = Format::parser(&FORMATS))]
    pub format: Option<Format>,
    #[command(flatten)]
    pub connection: Connection,
}

impl Args {
    pub fn output(&self) -> Output {
        Output { format: self.format }
    }
}

fn timeout(text: &str) -> anyhow::Result<Duration> {
    let timeout = duration::parse(text)?;
    anyhow::ensure!(timeout <= PREVIEW_LIFETIME, "a Preview expires after 5m; use that or less");
    Ok(timeout)
}
