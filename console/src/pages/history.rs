//! The history as a timeline, the newest first, with the filters of `berth history`.

use berth_crds::duration;
use berth_views::history::{HistoryFilter, Timeline, TimelineEntry};
use jiff::Timestamp;
use maud::{Markup, html};

use super::notice;
use crate::{
    frame::{Page, Section},
    overview::Context,
    query::Query,
    widgets::{self, Level, badge, callout, counted, empty, search_field, select_field, shorten},
};

const LISTED: usize = 100;

/// The error names the parameter that is wrong.
pub fn filter(query: &Query, now: Timestamp) -> Result<HistoryFilter, String> {
    let given = |key| Some(query.get(key).to_owned()).filter(|value| !value.is_empty());
    let since = given("since").map(|text| duration::parse_with_days(&text).map_err(|error| format!("Since: {error}")));
    Ok(HistoryFilter {
        cluster: given("cluster"),
        placement: given("placement"),
        policy: given("policy"),
        evictions: given("evictions").is_some(),
        since: since.transpose()?.map(|age| now.saturating_sub(age).unwrap_or(Timestamp::MIN)),
    })
}

pub fn page(context: Context, query: &Query, timeline: Result<Timeline, String>) -> Page {
    if context.doubts.hides("historypages") {
        return notice::forbidden("historypages");
    }
    let choices =
        |choices: &[(&str, &str)]| choices.iter().map(|(value, text)| (value.to_string(), text.to_string())).collect();
    let ages = [("", "Any time"), ("1h", "The last hour"), ("12h", "12 hours"), ("1d", "A day"), ("7d", "A week")];
    let body = html! {
        h1 { "History" }
        (widgets::filters(query, &[], html! {
            (search_field("Cluster", "cluster", "Its whole name", query))
            (search_field("Policy", "policy", "[namespace/]name", query))
            (search_field("Placement", "placement", "[namespace/]name", query))
            (select_field("Show", "evictions", choices(&[("", "Everything"), ("true", "Only moves")]), query))
            (select_field("Since", "since", choices(&ages), query))
        }))
        @match timeline {
            Ok(timeline) => (entries(timeline, query)),
            Err(error) => (callout(Level::Bad, html! { (error) }, html! {})),
        }
    };
    Page::new(Section::History, "History", body)
}

fn entries(Timeline { mut entries, may_concern_cluster, unreadable }: Timeline, query: &Query) -> Markup {
    entries.reverse();
    let (shown, rest) = shorten(&entries, LISTED, query, "entries");
    let day = |shown: &TimelineEntry| shown.entry.time.0.strftime("%A, %-d %B %Y").to_string();
    html! {
        p #matches .faint role="status" { (counted(entries.len(), "entry", "entries")) ". Times are in UTC." }
        @if unreadable > 0 { p.rest { "This berth cannot read " (counted(unreadable, "entry", "entries")) ". Use the one of the hub's version." } }
        @if may_concern_cluster > 0 {
            p.rest { (counted(may_concern_cluster, "further change", "further changes")) " had too many clusters to name them all. Clear the cluster to see those." }
        }
        @if entries.is_empty() { (empty("The history has no such entry.")) }
        @for same_day in shown.chunk_by(|a, b| day(a) == day(b)) {
            h2 { (day(&same_day[0])) }
            ol.timeline { @for entry in same_day { (item(entry)) } }
        }
        (rest)
    }
}

fn item(shown @ TimelineEntry { entry, message, .. }: &TimelineEntry) -> Markup {
    let level = if shown.is_bad() { Level::Bad } else { Level::Neutral };
    html! {
        li.(level.class()) {
            time datetime=(format!("{:.0}", entry.time.0)) { (entry.time.0.strftime("%H:%M:%S").to_string()) }
            div {
                p { (message) }
                p.about {
                    (badge(level, &format!("{:?}", entry.type_)))
                    @if !entry.cluster.is_empty() { (widgets::cluster(&entry.cluster)) }
                    @if let Some(policy) = &entry.policy { (widgets::policy(policy.kind.name(), &policy.namespace, &policy.name)) }
                    @if let Some((namespace, name)) = entry.placement.split_once('/') { (widgets::placement(namespace, name)) }
                }
            }
        }
    }
}
