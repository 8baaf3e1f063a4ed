//! `berth audit`: the agent's own checks, on a cluster or a dump that needs no agent.

mod digest;
mod findings;
mod installed;
mod policies;
mod preview;
mod snapshot;
mod unchecked;

use std::process::ExitCode;

use berth_crds::berth::PolicyReport;
pub use findings::{describe, is_fault};
pub use installed::{ASSIGNMENT, node_policies};
pub use policies::Policies;
use preview::PolicyPreview;
use serde_json::json;
pub use snapshot::ClusterSnapshot;

use crate::{
    access::Reader,
    connection::Connection,
    input::Files,
    output::{Output, print_warning, progress},
};

/// How many rows of one kind are listed without `--all`.
const LISTED: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth audit --context prod-east
  berth audit -f policy.yaml
  berth audit -f policy.yaml dump.yaml -o json

Policies in the files replace declared intent, and you see which pods they would move and which labels they would
change. Files that hold Nodes replace the cluster. The exit code is 1 if a finding breaks compliance, or if
a policy checks nothing.")]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Show only findings in this namespace. That needs no permission elsewhere
    #[arg(long, short)]
    namespace: Option<String>,
    /// Show findings in all namespaces, which is the default
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    /// List everything, and not just the first 20 of each kind
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let connect = async || Ok(Reader::new(args.connection.client().await?, args.namespace.as_deref()));
    let (given, audited) = ClusterSnapshot::load(&args.files, connect, false).await?;
    let checking = progress("Checking the cluster");
    let previews = given.is_some();
    let policies = given.unwrap_or_else(Policies::declared_intent);
    let (of_labels, coverage, changes) = audited.audit_labels(&policies.labels)?;
    let mut reports = [audited.audit_pods(&policies), of_labels].concat();
    let mut preview =
        (previews && audited.can_predict_moves()).then(|| PolicyPreview::new(&policies, &audited, changes));
    drop(checking);
    if previews {
        unchecked::fail_idle_policies(&mut reports, &coverage, &policies, &audited);
    } else if let Some(warning) = unchecked::explain_declared_intent(&mut reports, &audited) {
        print_warning(&warning);
    }
    if let Some(namespace) = &args.namespace {
        unchecked::fail_unknown_namespace(&mut reports, namespace, &audited);
        reports.iter_mut().for_each(|report| retain_namespace(report, namespace));
        preview.iter_mut().for_each(|preview| preview.retain_namespace(namespace));
    }
    let compliant = reports.iter().all(|report| report.compliant);
    // Without its node, a pod that carries the rule may still break it.
    let verdict = (!compliant || !audited.cluster.hides_nodes).then_some(compliant);
    let mut result = json!({"compliant": verdict, "policies": reports});
    if let Some(preview) = &preview {
        result["preview"] = json!(preview);
    }
    if !audited.unseen.is_empty() {
        result["unseen"] = json!(audited.unseen);
    }
    let listed = if args.all { usize::MAX } else { LISTED };
    args.output.print(&result, || {
        let lines = match &preview {
            Some(preview) => preview.describe(&reports, listed),
            None => findings::describe_some(&reports, listed, |_, _| true),
        };
        [lines, audited.unseen.lines()].concat()
    })?;
    Ok(ExitCode::from(u8::from(!compliant)))
}

/// Keeps only the findings of one namespace, and counts them again.
fn retain_namespace(report: &mut PolicyReport, namespace: &str) {
    report
        .findings
        .retain(|finding| finding.namespace == namespace || (finding.kind == "Namespace" && finding.name == namespace));
    report.counts.clear();
    report.findings.iter().for_each(|finding| *report.counts.entry(finding.type_.clone()).or_default() += 1);
    report.compliant = report.error.is_empty() && !report.findings.iter().any(is_fault);
}
