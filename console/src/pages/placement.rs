//! One Placement: how many clusters each filter removes, the scores, and why each cluster is in or out.

use berth_crds::key::ObjectKey;
use berth_scheduler::{ClusterExplanation, Explanation, Verdict};
use berth_views::placement::{PlacementState, Selection};
use maud::{Markup, html};

use super::{attention::placement_remedy, notice};
use crate::{
    frame::{Page, Section},
    overview::Context,
    query::{Query, link},
    widgets::{
        self, Level, State, bar, callout, counted, empty, facts, list_of, number, or_dash, search_field, section,
        select_field, short_table, table,
    },
};

/// The filters in the order in which the scheduler applies them, each with the verdict of the clusters that it removes.
const FILTERS: [(Verdict, &str); 8] = [
    (Verdict::OutsideSets, "Cluster sets"),
    (Verdict::NotConsidered, "An invalid spec"),
    (Verdict::Unmatched, "Predicates"),
    (Verdict::CelError, "Errors in CEL"),
    (Verdict::Tainted, "Taints"),
    (Verdict::NoSlot, "Room for the Footprint"),
    (Verdict::HeldBySpread, "Spread constraints"),
    (Verdict::Outranked, "Ranking"),
];

/// The Placement that the query names.
pub fn key(query: &Query) -> ObjectKey {
    ObjectKey::new(query.get("namespace"), query.get("name"))
}

/// Without an explanation, the page shows what the decisions list.
pub fn page(context: Context, query: &Query, explanation: Option<&Explanation>) -> Page {
    let key = key(query);
    let Some(placement) = context.hub.placement(&key).filter(|_| context.namespaces().includes(&key.namespace)) else {
        return notice::not_found(&format!("There is no Placement {key} in view."));
    };
    let policies = context.overview.fleet.policies.iter();
    let policies =
        policies.filter(|policy| policy.namespace == placement.namespace && policy.placement == placement.name);
    let body = html! {
        p.kind { "Placement" }
        h1 { (key) " " (placement.state.badge()) }
        div #callouts .callouts {
            @if placement.state != PlacementState::Satisfied {
                (callout(placement.state.level(), html! { (placement.message) }, placement_remedy(placement, context.source)))
            }
        }
        div #facts .card {
            (facts([
                ("Selected", html! { (number(placement.selected)) @if let Some(wanted) = placement.wanted { " of " (number(wanted)) } }),
                ("Footprint", or_dash(placement.footprint.as_deref().unwrap_or_default())),
                ("Policies", list_of(policies.map(|policy| widgets::policy(&policy.kind, &policy.namespace, &policy.name)), widgets::LISTED)),
                ("History", html! { a href=(link("history", &[("placement", &key.to_string())])) { "Its decisions" } }),
            ]))
        }
        @match explanation {
            Some(explanation) => {
                (section("funnel", "What each filter removes", funnel(explanation, query)))
                (section("clusters", "Why each cluster is in or out", clusters(explanation, query)))
            }
            None => (section("clusters", "Selected clusters", listed(context.overview.selections.get(&key), query))),
        }
        (widgets::conditions(&placement.conditions))
    };
    Page::new(Section::Fleet, format!("Placement {key}"), body)
}

fn funnel(Explanation { clusters, .. }: &Explanation, query: &Query) -> Markup {
    let count = |verdict| clusters.iter().filter(|cluster| cluster.verdict == verdict).count();
    let share = |left: usize| html! { div.share.wide { (bar([(Level::Good, left), (Level::Neutral, clusters.len() - left)])) b { (number(left)) } } };
    let linked = |verdict: Verdict, text: &str| html! { a href={ (query.with("verdict", &verdict.name())) "#clusters" } { (text) } };
    let mut left = clusters.len();
    let mut rows = vec![[or_dash("The fleet"), or_dash(""), share(left)]];
    for (verdict, filter) in FILTERS {
        let removed = count(verdict);
        left -= removed;
        if removed > 0 {
            rows.push([
                linked(verdict, filter),
                html! { "−" span data-count=(verdict.name()) { (number(removed)) } },
                share(left),
            ]);
        } else if matches!(verdict, Verdict::OutsideSets | Verdict::Unmatched | Verdict::Tainted | Verdict::Outranked) {
            rows.push([or_dash(filter), or_dash("0"), share(left)]);
        }
    }
    let held = count(Verdict::RemovalHeld);
    html! {
        (table("Filters", &["Filter", "Removes", "Left"], rows))
        @if held > 0 { p.rest { "Of those left, " (linked(Verdict::RemovalHeld, &counted(held, "stays", "stay"))) " only because the brake holds their removal." } }
    }
}

fn clusters(explanation: &Explanation, query: &Query) -> Markup {
    let (search, verdict) = (query.get("q").to_lowercase(), query.get("verdict"));
    let verdicts = [Verdict::Selected, Verdict::RemovalHeld].into_iter().chain(FILTERS.map(|(verdict, _)| verdict));
    let chosen = verdicts.clone().find(|known| known.name() == verdict);
    let is_wanted = |cluster: &&ClusterExplanation| {
        cluster.name.contains(&search) && chosen.is_none_or(|only| cluster.verdict == only)
    };
    let shown = Vec::from_iter(explanation.clusters.iter().filter(is_wanted));
    let options =
        [(String::new(), "Any".into())].into_iter().chain(verdicts.map(|verdict| (verdict.name(), verdict.name())));
    let scores =
        Vec::from_iter(explanation.prioritizers.iter().map(|scale| format!("{} ×{}", scale.name, scale.weight)));
    let room = explanation.footprint.as_ref().map(|_| "Free slots");
    let header = ["Cluster", "Verdict", "Why", "Group", "Total"]
        .into_iter()
        .chain(scores.iter().map(String::as_str))
        .chain(room);
    let row = |cluster: &&ClusterExplanation| {
        let figure = |figure: Option<&i64>| or_dash(&figure.map(i64::to_string).unwrap_or_default());
        let group = cluster.group.as_ref().map(|group| format!("{} {}", group.index, group.name)).unwrap_or_default();
        let mut cells =
            vec![widgets::cluster(&cluster.name), cluster.verdict.badge(), or_dash(&cluster.reason), or_dash(&group)];
        cells.push(figure(cluster.total.as_ref()));
        cells.extend((0..scores.len()).map(|position| figure(cluster.scores.get(position))));
        cells.extend(room.map(|_| figure(cluster.room.map(|room| room.free.into()).as_ref())));
        cells
    };
    html! {
        (widgets::filters(query, &["namespace", "name"], html! {
            (search_field("Cluster", "q", "A name, or a part of one", query))
            (select_field("Verdict", "verdict", options.collect(), query))
        }))
        p #matches .faint role="status" { (number(shown.len())) " of " (counted(explanation.clusters.len(), "cluster", "clusters")) }
        (short_table("Clusters", &Vec::from_iter(header), &shown, query, row))
    }
}

fn listed(selection: Option<&Selection>, query: &Query) -> Markup {
    let clusters = Vec::from_iter(selection.into_iter().flatten());
    html! {
        (empty("Filters and scores need the hub's clusters and sets, and a Placement that is scheduled. This is what its decisions list."))
        (short_table("Clusters", &["Cluster", "Group"], &clusters, query, |(name, group)| {
            [or_dash(name), or_dash(&format!("{} {}", group.index, group.name))]
        }))
    }
}
