//! One cluster: its health and agent, its policies, its guests, its node pools and its findings.

use berth_crds::berth::NODE_PLACEMENT;
use berth_views::{
    cluster::ClusterState,
    cluster_detail::{ClusterDetail, ClusterPolicy},
    progress::Progress,
};
use maud::{Markup, html};

use super::{
    attention::cluster_remedy,
    causes::{self, By},
    notice, pools,
};
use crate::{
    frame::{Page, Section},
    overview::Context,
    query::{Query, link},
    widgets::{self, Level, State, callout, empty, facts, list_of, number, or_dash, section, short_table, time},
};

pub fn page(context: Context, query: &Query) -> Page {
    if context.doubts.hides("managedclusters") {
        return notice::forbidden("managedclusters");
    }
    let name = query.get("name");
    let Some(detail) = ClusterDetail::new(context.hub, name, context.namespaces(), None, context.now) else {
        return notice::not_found(&format!("This hub has no cluster {name}."));
    };
    let cluster = &detail.cluster;
    let reports = Vec::from_iter(detail.policies.iter().map(|policy| &policy.report));
    let policy_of = |row: &Progress| {
        let (namespace, name) = row.policy.split_once('/').unwrap_or_default();
        widgets::policy(NODE_PLACEMENT, namespace, name)
    };
    let body = html! {
        p.kind { "Cluster" }
        h1 { (name) " " (cluster.state.badge()) }
        div #callouts .callouts {
            @for pause in &detail.pauses { (widgets::pause(pause, context.source)) }
            @if cluster.state != ClusterState::Available {
                (callout(cluster.state.level(), html! { (cluster.message) }, html! {
                    @if !reports.is_empty() { p { "What follows is what it last reported." } }
                    (cluster_remedy(cluster, context.source))
                }))
            }
            @for warning in &detail.warnings {
                (callout(if warning.is_fault() { Level::Warning } else { Level::Neutral }, html! { (warning.reason) }, html! { p { (warning.message) } }))
            }
        }
        (overview(context, &detail))
        (section("policies", "Policies", policies(&detail.policies, query)))
        (section("pools", "Node pools", pools::render(name, &reports)))
        (section("findings", "Findings", causes::render(&Vec::from_iter(reports.iter().map(|report| (name, *report))), By::Policy, query)))
        @if !detail.moves.is_empty() { (section("moves", "Moves", widgets::moves(&detail.moves, query, ("Policy", &policy_of)))) }
        @if !detail.guests.is_empty() {
            (section("guests", "Guests", short_table("Guests", &["Cluster", "State", "Kubernetes"], &detail.guests, query, |guest| {
                let row = context.hub.cluster(guest);
                [widgets::cluster(guest), html! { @if let Some(row) = row { (row.state.badge()) } }, or_dash(row.map_or("", |row| &row.kubernetes))]
            })))
        }
        (widgets::conditions(&cluster.conditions))
    };
    Page::new(Section::Fleet, format!("Cluster {name}"), body)
}

fn overview(context: Context, detail: &ClusterDetail) -> Markup {
    let cluster = &detail.cluster;
    let report = context.hub.report(&cluster.name);
    let agent = html! {
        (or_dash(&detail.agent_version))
        @if let Some(report) = report {
            @if report.link.connected && cluster.state != ClusterState::Unknown { ", connected" } @else { ", not connected" }
        }
    };
    let placements = detail.placements.iter().filter_map(|name| name.split_once('/')).map(|(namespace, name)| {
        let parameters = [("namespace", namespace), ("name", name), ("q", &cluster.name)];
        html! { a href=(link("placement", &parameters)) { (namespace) "/" (name) } }
    });
    let labels = html! {
        ul.chips { @for (key, value) in &cluster.labels { li { a href={ (link("./", &[("q", &format!("{key}={value}"))])) "#clusters" } { (key) "=" (value) } } } }
    };
    html! {
        div #facts .card {
            (facts([
                ("Agent", agent),
                ("Last report", report.and_then(|report| report.reported_at.as_ref()).map_or(or_dash(""), |at| time(at.0))),
                ("Kubernetes", or_dash(&cluster.kubernetes)),
                ("Set", or_dash(&cluster.set)),
                ("Hosted by", if cluster.host.is_empty() { or_dash("") } else { widgets::cluster(&cluster.host) }),
                ("Taints", or_dash(&cluster.taints.join(", "))),
                ("Placements", list_of(placements, widgets::LISTED)),
                ("History", html! { a href=(link("history", &[("cluster", &cluster.name)])) { "Its moves and decisions" } }),
            ]))
            @if !cluster.labels.is_empty() { (labels) }
        }
    }
}

fn policies(policies: &[ClusterPolicy], query: &Query) -> Markup {
    let header = ["Policy", "State", "Kind", "Mode", "Checked", "Findings"];
    let table = short_table("Policies", &header, policies, query, |ClusterPolicy { state, note, report }| {
        let counts = report.counts.iter().map(|(type_, count)| html! { (number(*count)) " " (type_) });
        let notes = note.iter().map(|note| format!("{}: {}", note.reason, note.message));
        let notes = notes.chain((!report.error.is_empty()).then(|| report.error.clone()));
        [
            widgets::policy(&report.kind, &report.namespace, &report.name),
            state.badge(),
            or_dash(&report.kind),
            or_dash(&report.mode),
            or_dash(&number(report.checked)),
            list_of(counts.chain(notes.map(|note| or_dash(&note))), usize::MAX),
        ]
    });
    html! { @if policies.is_empty() { (empty("No policy applies here.")) } (table) }
}
