//! The first page: the counts, what needs attention, and every cluster, policy and Placement.

use berth_views::{fleet::FleetSummary, placement::PlacementRow, policy::PolicyRow, qualified_name};
use maud::{Markup, html};

use super::{attention, tiles};
use crate::{
    frame::{Page, Section},
    overview::Context,
    query::Query,
    widgets::{self, Level, State, bar, empty, hub_command, number, or_dash, section, short_table, state_counts},
};

pub fn page(context: Context, query: &Query) -> Page {
    let fleet = &context.overview.fleet;
    let hides_clusters = context.doubts.hides("managedclusters");
    let is_empty = fleet.clusters.is_empty() && !hides_clusters;
    let body = html! {
        h1 { "Fleet" }
        (totals(fleet, context.doubts.hides("clusterreports"), hides_clusters))
        (section("attention", "Needs attention", attention::render(context, query)))
        section #clusters {
            h2 { "Clusters" }
            @if hides_clusters {
                (empty("You may not list ManagedClusters. Each Placement's page has the clusters that it selects."))
            } @else if is_empty {
                (empty("No cluster has joined this hub yet. Join one for which you have a kubeconfig:"))
                (hub_command(context.source, &["join", "--cluster-context", "CONTEXT"]))
            } @else {
                (tiles::form(context.overview, query))
                (tiles::render(context.overview, query))
            }
        }
        (section("policies", "Policies", policies(&fleet.policies, query)))
        (section("placements", "Placements", placements(&fleet.placements, query)))
    };
    Page::new(Section::Fleet, "Fleet", body)
}

/// The counts that `berth status` gives.
pub(crate) fn totals(fleet: &FleetSummary, hides_findings: bool, hides_clusters: bool) -> Markup {
    let card = |title: &str, total: Option<u64>, parts: Markup| {
        html! {
            div.card {
                p.label { (title) }
                @match total {
                    Some(total) => { p.total data-count=(title.to_lowercase()) { (number(total)) } (parts) }
                    None => p.faint { "Not visible to you" },
                }
            }
        }
    };
    let by_type = fleet.findings.chunk_by(|a, b| a.type_ == b.type_);
    let findings = html! {
        ul.counts {
            @for alike in by_type {
                @let (type_, level) = (&alike[0].type_, Level::of_finding(&alike[0].type_));
                li.(level.class()) {
                    (level.symbol())
                    b data-count={ "findings." (type_) } { (number(alike.iter().map(|group| group.count).sum::<u64>())) } " " (type_)
                }
            }
        }
    };
    let FleetSummary { clusters, policies, placements, .. } = fleet;
    html! {
        div #totals .cards {
            (card("Clusters", (!hides_clusters).then_some(clusters.len() as u64), state_counts("clusters", clusters.iter().map(|row| row.state))))
            (card("Policies", Some(policies.len() as u64), state_counts("policies", policies.iter().map(|row| row.state))))
            (card("Placements", Some(placements.len() as u64), state_counts("placements", placements.iter().map(|row| row.state))))
            (card("Findings", (!hides_findings).then(|| fleet.findings.iter().map(|group| group.count).sum()), findings))
        }
    }
}

/// The rows whose name holds every word of the search. If none does, the search was for clusters, so all are kept.
fn searched<'a, T>(rows: &'a [T], query: &Query, name: impl Fn(&T) -> String) -> Vec<&'a T> {
    let search = query.get("q").to_lowercase();
    let found =
        Vec::from_iter(rows.iter().filter(|row| search.split_whitespace().all(|word| name(row).contains(word))));
    if found.is_empty() { rows.iter().collect() } else { found }
}

fn policies(rows: &[PolicyRow], query: &Query) -> Markup {
    let shown = searched(rows, query, |row| qualified_name(&row.namespace, &row.name));
    let table = short_table(
        "Policies",
        &["Policy", "State", "Clusters that comply", "Kind", "Mode"],
        &shown,
        query,
        |row| {
            let parts = [(Level::Good, row.compliant), (Level::Bad, row.non_compliant), (Level::Warning, row.unknown)];
            [
                widgets::policy(&row.kind, &row.namespace, &row.name),
                html! { (row.state.badge()) @if row.is_halted() { " " (widgets::badge(Level::Bad, "Halted")) } },
                html! { div.share { (bar(parts.map(|(level, count)| (level, count as usize)))) (number(row.compliant)) " of " (number(row.selected)) } },
                or_dash(&row.kind),
                or_dash(&row.mode),
            ]
        },
    );
    html! { @if rows.is_empty() { (empty("There is no policy yet. Try one on the page What if before you apply it.")) } (table) }
}

fn placements(rows: &[PlacementRow], query: &Query) -> Markup {
    let shown = searched(rows, query, |row| qualified_name(&row.namespace, &row.name));
    let table = short_table("Placements", &["Placement", "State", "Selected", "Why"], &shown, query, |row| {
        let selected = html! { (number(row.selected)) @if let Some(wanted) = row.wanted { " of " (number(wanted)) } };
        [widgets::placement(&row.namespace, &row.name), row.state.badge(), selected, or_dash(&row.message)]
    });
    html! { @if rows.is_empty() { (empty("There is no Placement yet.")) } (table) }
}
