//! Findings grouped by their cause, each group with its remedy.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_crds::berth::{Finding, PolicyReport};
use berth_views::{findings::Severity, qualified_name};
use maud::{Markup, html};

use crate::{
    query::Query,
    widgets::{self, LISTED, Level, badge, cluster_command, counted, empty, number, or_dash, shorten, table},
};

const ROWS: usize = 10;

#[derive(Clone, Copy)]
struct Found<'a> {
    cluster: &'a str,
    report: &'a PolicyReport,
    finding: &'a Finding,
}

/// The column that tells the findings of a page apart, beside their object.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum By {
    Cluster,
    Policy,
}

/// Takes each report with its cluster.
pub(super) fn render(reports: &[(&str, &PolicyReport)], by: By, query: &Query) -> Markup {
    let mut causes = BTreeMap::<_, Vec<Found>>::new();
    for &(cluster, report) in reports {
        for finding in &report.findings {
            let cause = (Severity::of(&finding.type_), &finding.type_, &finding.reason);
            causes.entry(cause).or_default().push(Found { cluster, report, finding });
        }
    }
    let mut causes = Vec::from_iter(causes);
    causes.sort_by_key(|((severity, ..), found)| (*severity, Reverse(found.len())));
    let listed: u64 = causes.iter().map(|(_, found)| found.len() as u64).sum();
    let total: u64 = reports.iter().flat_map(|(_, report)| report.counts.values()).map(|count| u64::from(*count)).sum();
    let (shown, rest) = shorten(&causes, LISTED, query, "causes");
    html! {
        @if total == 0 { (empty("There is no finding.")) }
        @if listed < total {
            p.rest {
                "There are " (counted(total, "finding", "findings")) ". The hub lists " (number(listed))
                " of them, since it keeps at most 100 for each cluster. This lists all of a cluster's:"
            }
            @let is_cut = |report: &PolicyReport| report.counts.values().map(|count| u64::from(*count)).sum::<u64>() > report.findings.len() as u64;
            @if let Some((cluster, _)) = reports.iter().find(|(_, report)| is_cut(report)) {
                (cluster_command(cluster, &["status", "--nodes", "--all"]))
            }
        }
        @for (_, found) in shown { (cause(found, by, query)) }
        (rest)
    }
}

fn cause(found: &[Found], by: By, query: &Query) -> Markup {
    let Found { cluster, finding: example, .. } = found[0];
    let Finding { type_, reason, remedy, .. } = example;
    let label = format!("{type_} {reason}");
    let (shown, rest) = shorten(found, ROWS, query, &label);
    let row = |Found { cluster, report, finding }: &Found| {
        [
            html! { span.faint { (finding.kind) } " " (qualified_name(&finding.namespace, &finding.name)) },
            match by {
                By::Cluster => widgets::cluster(cluster),
                By::Policy => widgets::policy(&report.kind, &report.namespace, &report.name),
            },
            html! { span.unbroken { (or_dash(&finding.node)) } },
            html! { (finding.message) @if finding.remedy != *remedy { br; span.faint { "Remedy: " (finding.remedy) } } },
        ]
    };
    let header = ["Object", if by == By::Cluster { "Cluster" } else { "Policy" }, "Node", "Why"];
    html! {
        article.cause id=(anchor(example)) {
            h3 { (badge(Level::of_finding(type_), type_)) " " (reason) " " span.faint { (number(found.len())) } }
            @if !remedy.is_empty() { p.remedy { b { "Remedy" } " " (remedy) } }
            (table(&label, &header, shown.iter().map(row)))
            (rest)
            @if example.kind == "Pod" { (cluster_command(cluster, &["explain", "pod", &example.name, "-n", &example.namespace])) }
        }
    }
}

/// The ID of the group that holds the finding.
pub(super) fn anchor(finding: &Finding) -> String {
    let id = format!("cause-{}-{}", finding.type_, finding.reason);
    id.replace(|character: char| !character.is_ascii_alphanumeric(), "-")
}
