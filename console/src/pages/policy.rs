//! One policy: its spec, its rollout by group, its moves, and its findings by cause.

use std::collections::BTreeMap;

use berth_crds::{
    berth::{PolicyName, RolloutPhase},
    key::ObjectKey,
};
use berth_views::{
    count::tally,
    observation::{Observation, Observations},
    policy::{PolicyRow, PolicyState},
    progress::{Progress, RolloutDetail},
    qualified_name,
};
use maud::{Markup, html};

use super::{
    attention,
    causes::{self, By},
    notice,
};
use crate::{
    frame::{Page, Section},
    overview::Context,
    query::{Query, link},
    widgets::{
        self, Level, State, bar, callout, counted, empty, facts, list_of, number, or_dash, section, short_table,
    },
    words,
};

pub fn page(context: Context, query: &Query) -> Page {
    let [kind, namespace, name] = ["kind", "namespace", "name"].map(|key| query.get(key));
    let found = context.hub.policy(kind, &ObjectKey::new(namespace, name));
    let qualified = qualified_name(namespace, name);
    let Some(policy) = found.filter(|_| context.namespaces().includes(namespace)) else {
        return notice::not_found(&format!("There is no {kind} {qualified} in view."));
    };
    let seen = Observations::new(context.hub, &context.overview.selections).of(policy);
    let reports = Vec::from_iter(seen.iter().filter_map(|seen| Some((seen.cluster, seen.report?))));
    let pauses = context.overview.fleet.pauses.iter().filter(|pause| pause.scope.covers_policy(kind, namespace, name));
    let body = html! {
        p.kind { (kind) }
        h1 { (qualified) " " (policy.state.badge()) }
        div #callouts .callouts {
            @for pause in pauses { (widgets::pause(pause, context.source)) }
            @if policy.is_halted() { (attention::halted(policy, context.source)) }
            @if !policy.message.is_empty() && policy.state != PolicyState::NonCompliant {
                (callout(policy.state.level().min(Level::Neutral), html! { (policy.message) }, html! {}))
            }
        }
        (overview(policy))
        (section("spec", "What it declares", spec(policy)))
        @if context.doubts.hides("clusterreports") {
            (section("clusters", "Clusters", shortfalls(policy, query)))
        } @else {
            (section("findings", "Findings", causes::render(&reports, By::Cluster, query)))
            (section("rollout", "Rollout by group", groups(context, policy, &seen, query)))
            @if policy.mode == "Evict" { (section("moves", "Moves and windows", moves(context, policy, query))) }
            (section("clusters", "Clusters", clusters(policy, &seen, query)))
        }
        (widgets::conditions(&policy.conditions))
    };
    Page::new(Section::Fleet, format!("{kind} {qualified}"), body)
}

fn overview(policy: &PolicyRow) -> Markup {
    let counts =
        [("compliant", policy.compliant), ("non-compliant", policy.non_compliant), ("unknown", policy.unknown)];
    let counts = list_of(counts.map(|(name, count)| html! { b data-count=(name) { (number(count)) } " " (name) }), 3);
    let history = link("history", &[("policy", &qualified_name(&policy.namespace, &policy.name))]);
    let rollout = html! {
        @match &policy.rollout {
            Some(rollout) => { (rollout.phase.badge()) " " (number(rollout.updated)) " of " (number(policy.selected)) " have it" }
            None => "All at once",
        }
    };
    html! {
        div #facts .card {
            (facts([
                ("Mode", or_dash(&policy.mode)),
                ("Placement", widgets::placement(&policy.namespace, &policy.placement)),
                ("Clusters", counts),
                ("Generation", or_dash(&policy.generation.to_string())),
                ("Rollout", rollout),
                ("History", html! { a href=(history) { "Its edits and moves" } }),
            ]))
        }
    }
}

fn spec(policy: &PolicyRow) -> Markup {
    let edit = link("what-if", &[("kind", &policy.kind), ("namespace", &policy.namespace), ("name", &policy.name)]);
    html! {
        div.columns {
            div.card {
                ul.words { @for sentence in words::describe(policy) { li { (sentence) } } }
                p { a href=(edit) { "See what an edit would change" } }
            }
            pre.card role="group" aria-label="The manifest" tabindex="0" { code { (words::manifest(policy)) } }
        }
    }
}

fn groups(context: Context, policy: &PolicyRow, seen: &[Observation], query: &Query) -> Markup {
    let mut groups = BTreeMap::<u32, Vec<&Observation>>::new();
    seen.iter()
        .filter_map(|seen| Some((seen.group?, seen)))
        .for_each(|(group, seen)| groups.entry(group).or_default().push(seen));
    let selection = context.overview.selections.get(&ObjectKey::new(&policy.namespace, &policy.placement));
    let turn = policy.rollout.as_ref().filter(|rollout| rollout.phase != RolloutPhase::Complete);
    let header = ["Group", "Have this generation", "States"];
    let table = short_table("Groups", &header, &Vec::from_iter(groups), query, |(index, members)| {
        let name = selection.and_then(|selection| selection.get(members[0].cluster)).map_or("", |group| &group.name);
        let is_updated =
            |seen: &&&Observation| seen.report.is_some_and(|report| report.generation >= policy.generation);
        let states = tally(members.iter().map(|seen| seen.state));
        [
            html! { (index) " " (name) @if let Some(rollout) = turn.filter(|rollout| rollout.group == Some(*index)) { " " (rollout.phase.badge()) } },
            html! { (number(members.iter().filter(is_updated).count())) " of " (number(members.len())) },
            html! {
                div.share {
                    (bar(states.iter().map(|(state, count)| (state.level(), *count))))
                    span { (list_of(states.iter().map(|(state, count)| html! { (number(*count)) " " (state.name()) }), 3)) }
                }
            },
        ]
    });
    html! { @if table.0.is_empty() { (empty("It is sent to no cluster.")) } (table) }
}

fn moves(context: Context, policy: &PolicyRow, query: &Query) -> Markup {
    let name = PolicyName::new(&policy.kind, &policy.namespace, &policy.name);
    let detail = name.and_then(|name| RolloutDetail::new(context.hub, &name, context.now));
    let rows = detail.map(|detail| detail.clusters).unwrap_or_default();
    let is_under_way = rows.iter().any(Progress::is_unfinished);
    let named = format!("{}/{}", policy.kind.to_lowercase(), policy.name);
    html! {
        @if rows.is_empty() { (empty("It moves pods in no cluster.")) }
        (widgets::moves(&rows, query, ("Cluster", &|row| widgets::cluster(&row.cluster))))
        @if is_under_way {
            p.rest { "To stop its moves:" }
            (widgets::hub_command(context.source, &["pause", &named, "-n", &policy.namespace, "--reason", "REASON"]))
        }
    }
}

fn clusters(policy: &PolicyRow, seen: &[Observation], query: &Query) -> Markup {
    let table = short_table("Clusters", &["Cluster", "State", "Generation", "Checked", "Why"], seen, query, |seen| {
        let reported = |value: Option<String>| or_dash(&value.unwrap_or_default());
        [
            widgets::cluster(seen.cluster),
            seen.state.badge(),
            reported(seen.report.map(|report| report.generation.to_string())),
            reported(seen.report.map(|report| number(report.checked))),
            or_dash(seen.note.as_ref().map_or(seen.message, |note| &note.message)),
        ]
    });
    let unnamed = (policy.selected as usize).saturating_sub(seen.len());
    html! {
        @if seen.is_empty() { (empty("No cluster has it.")) }
        (table)
        @if unnamed > 0 { p.rest { "The hub counts " (counted(unnamed, "more cluster", "more clusters")) " that its status does not name." } }
    }
}

/// For a viewer who may read only the policy itself.
fn shortfalls(policy: &PolicyRow, query: &Query) -> Markup {
    let total = u64::from(policy.non_compliant) + u64::from(policy.unknown);
    html! {
        p.rest { "Not compliant or unknown: " (counted(total, "cluster", "clusters")) ". The policy's status names " (policy.clusters.len()) "." }
        (short_table("Clusters", &["Cluster", "State", "Why"], &policy.clusters, query, |listed| {
            [&listed.name, &listed.state, &listed.message].map(|text| or_dash(text))
        }))
    }
}
