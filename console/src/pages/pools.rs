//! A cluster's node pools, each with the pods that its policies have there.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_crds::berth::{FindingType, MAX_POOLS, PolicyReport, PoolReport};
use berth_views::qualified_name;
use maud::{Markup, html};

use super::causes::anchor;
use crate::widgets::{self, Level, cluster_command, counted, empty, list_of, number};

/// The most pods of one policy that are drawn in a pool.
const DRAWN: u32 = 72;
const NAMED: usize = 8;

pub(super) fn render(cluster: &str, reports: &[&PolicyReport]) -> Markup {
    let mut pools = BTreeMap::<&str, Vec<(&PolicyReport, &PoolReport)>>::new();
    for report in reports {
        report.pools.iter().for_each(|pool| pools.entry(&pool.name).or_default().push((report, pool)));
    }
    let mut pools = Vec::from_iter(pools);
    pools.sort_by_key(|(_, shares)| Reverse(shares.iter().map(|(_, pool)| u64::from(pool.misplaced)).sum::<u64>()));
    html! {
        @if pools.is_empty() { (empty("No NodePlacement has a pod on a node here, or the agent is too old to report its pools.")) }
        div.pools {
            @for (name, shares) in &pools {
                div.card.pool {
                    h3 { (if name.is_empty() { "Nodes without a role" } else { name }) " " span.faint { (counted(shares[0].1.nodes, "node", "nodes")) } }
                    @for (report, pool) in shares { (share(report, pool)) }
                }
            }
        }
        p.rest {
            "The hub knows only the pods that a NodePlacement targets"
            @if reports.iter().map(|report| report.pools.len()).sum::<usize>() >= MAX_POOLS { ", and only the worst pools" }
            ". For every node and pod:"
        }
        (cluster_command(cluster, &["status", "--nodes"]))
    }
}

fn share(report: &PolicyReport, pool: &PoolReport) -> Markup {
    let misplaced = FindingType::Misplaced.to_string();
    let named = report
        .findings
        .iter()
        .filter(|found| found.type_ == misplaced && !found.node.is_empty() && found.pool == pool.name);
    let named = Vec::from_iter(named.take(NAMED));
    let link = |found: &&berth_crds::berth::Finding| html! { a href={ "#" (anchor(found)) } { (qualified_name(&found.namespace, &found.name)) } };
    html! {
        p { (widgets::policy(&report.kind, &report.namespace, &report.name)) ": " (counted(pool.pods, "pod", "pods")) }
        div.pods aria-hidden="true" {
            @for position in 0..pool.pods.min(DRAWN) { @if position < pool.misplaced { i.bad { "✕" } } @else { i.good {} } }
            @if pool.pods > DRAWN { span.faint { "+" (number(pool.pods - DRAWN)) } }
        }
        @if pool.misplaced > 0 {
            p.misplaced {
                (widgets::badge(Level::Bad, &format!("{} Misplaced", number(pool.misplaced))))
                @if !named.is_empty() {
                    " " (list_of(named.iter().map(link), NAMED))
                    @if pool.misplaced as usize > named.len() { " and " (number(pool.misplaced as usize - named.len())) " more" }
                }
            }
        }
    }
}
