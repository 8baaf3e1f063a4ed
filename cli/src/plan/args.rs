//! The flags of `berth plan`.

use crate::{connection::Connection, input::Files, output::Output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth plan -f fleet.yaml placement.yaml    # what these files select, without a cluster
  berth plan --live -f placement.yaml        # what applying this file would change on the hub
  berth plan --live --strict-ocm             # whether Berth would decide as the hub has

The exit code is 1 if a Placement is misconfigured or, with --live, if there are differences.")]
pub struct Args {
    #[command(flatten)]
    pub files: Files,
    /// Show what applying the files would change on a hub. With no files, compare Berth's decisions with the hub's
    #[arg(long)]
    pub live: bool,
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
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub connection: Connection,
}
