//! What needs attention in the fleet, the worst first, each with what to do.

use berth_views::{
    cluster::{ClusterRow, ClusterState},
    count::by_frequency,
    placement::{PlacementRow, PlacementState},
    policy::{PolicyRow, PolicyState},
    qualified_name,
};
use maud::{Markup, html};

use crate::{
    overview::{Context, Source},
    query::{Query, link},
    widgets::{self, Level, State, callout, counted, hub_command, list_of, number, shorten},
};

const LISTED: usize = 6;

enum Item<'a> {
    Halted(&'a PolicyRow),
    Clusters(&'a [ClusterRow]),
    Placement(&'a PlacementRow),
    Policy(&'a PolicyRow),
    /// A reason, what it concerns, and its message.
    Warning(&'a str, Markup, &'a str),
}

impl Item<'_> {
    fn level(&self) -> Level {
        match self {
            Self::Halted(_) => Level::Bad,
            Self::Clusters(clusters) => clusters[0].state.level(),
            Self::Placement(placement) => placement.state.level(),
            Self::Policy(policy) => policy.state.level(),
            Self::Warning(..) => Level::Warning,
        }
    }
}

pub(super) fn render(context: Context, query: &Query) -> Markup {
    let fleet = &context.overview.fleet;
    let mut items = Vec::from_iter(fleet.policies.iter().filter(|policy| policy.is_halted()).map(Item::Halted));
    let clusters = fleet.clusters.chunk_by(|a, b| a.state == b.state);
    items.extend(clusters.filter(|alike| alike[0].state != ClusterState::Available).map(Item::Clusters));
    items.extend(fleet.placements.iter().filter(|row| row.state != PlacementState::Satisfied).map(Item::Placement));
    items.extend(fleet.policies.iter().filter(|row| row.state != PolicyState::Compliant).map(Item::Policy));
    // The warning that concerns every cluster is a banner.
    let warnings = fleet.warnings.iter().filter(|warning| warning.is_fault() && !warning.cluster.is_empty());
    items.extend(
        warnings.map(|warning| Item::Warning(&warning.reason, widgets::cluster(&warning.cluster), &warning.message)),
    );
    items.extend(fleet.footprints.iter().filter_map(|footprint| {
        let name = html! { "the Footprint " (qualified_name(&footprint.namespace, &footprint.name)) };
        Some(Item::Warning("Invalid", name, footprint.problem.as_deref()?))
    }));
    items.sort_by_key(Item::level);
    let (shown, rest) = shorten(&items, LISTED, query, "attention");
    html! {
        @for pause in &fleet.pauses { (widgets::pause(pause, context.source)) }
        @if fleet.healthy {
            @let scope = if context.doubts.unseen.is_empty() { "" } else { " that you may see" };
            (callout(Level::Good, html! { "Nothing" (scope) " needs attention" }, html! {}))
        } @else if items.is_empty() && fleet.pauses.is_empty() {
            (callout(Level::Warning, html! { "The fleet cannot be called healthy" }, html! {
                p { "The data is incomplete or out of date, or a cluster has findings under a policy that is gone." }
            }))
        }
        div.callouts { @for item in shown { (describe(item, context.source)) } }
        (rest)
    }
}

pub(super) fn halted(policy: &PolicyRow, source: &Source) -> Markup {
    let PolicyRow { kind, namespace, name, .. } = policy;
    let failures = policy.rollout.iter().flat_map(|rollout| &rollout.failures);
    let failed = policy.rollout.as_ref().map_or(0, |rollout| rollout.failed);
    let body = html! {
        p {
            (counted(failed, "cluster has", "clusters have")) " failed: "
            (list_of(failures.take(3).map(|failure| html! { (widgets::cluster(&failure.name)) " (" (failure.message) ")" }), 3))
            ". Fix the policy, or go back to its last spec:"
        }
        (hub_command(source, &["rollout", "undo", &format!("{}/{name}", kind.to_lowercase()), "-n", namespace]))
    };
    html! { div.halted { (callout(Level::Bad, html! { "The rollout of " (widgets::policy(kind, namespace, name)) " is halted" }, body)) } }
}

/// The command that puts a cluster's state right, if one does.
pub(super) fn cluster_remedy(cluster: &ClusterRow, source: &Source) -> Markup {
    match cluster.state {
        ClusterState::NotAccepted => hub_command(source, &["accept", &cluster.name]),
        ClusterState::NotJoined => {
            hub_command(source, &["join", "--cluster-context", &cluster.name, "--name", &cluster.name])
        }
        ClusterState::Unknown | ClusterState::Unavailable => widgets::cluster_command(&cluster.name, &["check"]),
        ClusterState::Available => html! {},
    }
}

pub(super) fn placement_remedy(placement: &PlacementRow, source: &Source) -> Markup {
    html! {
        @if placement.state == PlacementState::RemovalsHeld {
            (widgets::scheduling_command(source, &["approve", &placement.name, "-n", &placement.namespace]))
        }
    }
}

fn describe(item: &Item, source: &Source) -> Markup {
    let (title, body) = match item {
        Item::Halted(policy) => return halted(policy, source),
        Item::Clusters(clusters) => {
            let state = clusters[0].state.name();
            let title = html! { a href={ (link("./", &[("state", &state)])) "#clusters" } { (counted(clusters.len(), "cluster is", "clusters are")) " " (state) } };
            let (message, count) = by_frequency(clusters.iter().map(|cluster| &cluster.message))[0];
            let body = html! {
                p {
                    (list_of(clusters.iter().map(|cluster| widgets::cluster(&cluster.name)), 4)) ": "
                    @if count < clusters.len() { "for " (number(count)) " of them, " } (message)
                }
                (cluster_remedy(&clusters[0], source))
            };
            (title, body)
        }
        Item::Placement(row) => (
            html! { "Placement " (widgets::placement(&row.namespace, &row.name)) " is " (row.state.name()) },
            html! { p { (row.message) } (placement_remedy(row, source)) },
        ),
        Item::Policy(row) => {
            let first = row.clusters.iter().take(3);
            let first = first.map(|listed| html! { (widgets::cluster(&listed.name)) " (" (listed.message) ")" });
            let body = html! {
                p {
                    @if row.state == PolicyState::NonCompliant {
                        (number(row.compliant)) " of " (counted(row.selected, "cluster complies", "clusters comply")) ". See "
                        (list_of(first, 3)) "."
                    } @else { (row.message) }
                }
            };
            (
                html! { (row.kind) " " (widgets::policy(&row.kind, &row.namespace, &row.name)) " is " (row.state.name()) },
                body,
            )
        }
        Item::Warning(reason, subject, message) => (html! { (reason) ": " (subject) }, html! { p { (message) } }),
    };
    callout(item.level(), title, body)
}
