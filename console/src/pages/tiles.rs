//! Every cluster as a tile, in groups, with the form that filters them.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_crds::ocm::CLUSTER_SET_LABEL;
use berth_views::{cluster::ClusterRow, count::tally};
use maud::{Markup, html};

use crate::{
    overview::{Overview, Standing},
    query::{Query, cluster_link},
    widgets::{self, State, bar, counted, empty, number, search_field, select_field, shorten},
};

/// A browser needs too long to lay out many more at each key that is typed.
const TILES: usize = 240;
const GROUPS: usize = 20;
const LABEL_CHOICES: usize = 30;
const LABEL_PREFIX: &str = "label:";

type Tile<'a> = (Standing, &'a ClusterRow);

pub(super) fn form(overview: &Overview, query: &Query) -> Markup {
    use Standing::*;
    let states = [Unavailable, Unknown, NonCompliant, NotJoined, NotAccepted, Unconfirmed, Healthy];
    let states = [(String::new(), "Any".into())].into_iter().chain(states.map(|state| (state.name(), state.name())));
    let mut keys = Vec::from_iter(overview.label_keys.iter().filter(|(key, _)| key != CLUSTER_SET_LABEL));
    keys.sort_by_key(|(_, count)| Reverse(*count));
    let labels =
        keys.iter().take(LABEL_CHOICES).map(|(key, _)| (format!("{LABEL_PREFIX}{key}"), format!("Label {key}")));
    let groups = [("", "Set"), ("host", "Hosting cluster")].map(|(value, text)| (value.into(), text.into()));
    let fields = html! {
        (search_field("Search", "q", "A name, or a label such as env=prod", query))
        (select_field("State", "state", states.collect(), query))
        (select_field("Group by", "group", groups.into_iter().chain(labels).collect(), query))
    };
    widgets::filters(query, &[], fields)
}

/// `word` is in lower case. With `=` it stands for a label, whose value may go on.
fn matches(cluster: &ClusterRow, word: &str) -> bool {
    match word.split_once('=') {
        Some((key, start)) => cluster.labels.iter().any(|(known, value)| {
            known.eq_ignore_ascii_case(key)
                && value.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start))
        }),
        None => [&cluster.name, &cluster.set, &cluster.host].iter().any(|text| text.contains(word)),
    }
}

/// The name of the cluster's group, which is empty if it has none.
fn group_of<'a>(cluster: &'a ClusterRow, grouping: &str) -> &'a str {
    match grouping.strip_prefix(LABEL_PREFIX) {
        Some(key) => cluster.labels.get(key).map_or("", |value| if value.is_empty() { "(empty)" } else { value }),
        None if grouping == "host" => &cluster.host,
        None => &cluster.set,
    }
}

/// The worst group first, and in each the worst cluster.
fn groups<'a>(overview: &'a Overview, query: &Query) -> Vec<(&'a str, Vec<Tile<'a>>)> {
    let (search, state) = (query.get("q").to_lowercase(), query.get("state"));
    let wanted = tally(overview.standings.iter().copied()).into_keys();
    let wanted = Vec::from_iter(wanted.filter(|standing| state.is_empty() || standing.name() == state));
    let mut groups = BTreeMap::<_, Vec<Tile>>::new();
    for (standing, cluster) in overview.standings.iter().zip(&overview.fleet.clusters) {
        if wanted.contains(standing) && search.split_whitespace().all(|word| matches(cluster, word)) {
            groups.entry(group_of(cluster, query.get("group"))).or_default().push((*standing, cluster));
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.iter_mut().for_each(|(_, tiles)| tiles.sort_by_key(|(standing, _)| *standing));
    groups.sort_by_key(|(name, tiles)| (tiles[0].0, name.is_empty()));
    groups
}

pub(super) fn render(overview: &Overview, query: &Query) -> Markup {
    let groups = groups(overview, query);
    let (matched, total) = (groups.iter().map(|(_, tiles)| tiles.len()).sum::<usize>(), overview.fleet.clusters.len());
    let (shown, rest) = shorten(&groups, GROUPS, query, "groups");
    let each = TILES / shown.len().clamp(1, GROUPS);
    let without = match query.get("group") {
        "host" => "Not hosted",
        grouping if grouping.starts_with(LABEL_PREFIX) => "Without that label",
        _ => "In no set",
    };
    html! {
        p #matches .faint role="status" { (number(matched)) " of " (counted(total, "cluster", "clusters")) }
        @if groups.is_empty() { (empty("No cluster matches. Try fewer words, or another state.")) }
        @for (name, tiles) in shown {
            @let counts = tally(tiles.iter().map(|(standing, _)| *standing));
            @let (tiles, rest) = shorten(tiles, each, query, &format!("group:{name}"));
            div.group {
                div.heading {
                    h3 { (if name.is_empty() { without } else { name }) }
                    p.faint { (widgets::list_of(counts.iter().map(|(standing, count)| html! { (number(*count)) " " (standing.name()) }), 7)) }
                    (bar(counts.iter().map(|(standing, count)| (standing.level(), *count))))
                }
                ul.tiles { @for tile in tiles { li { (render_tile(tile)) } } }
                (rest)
            }
        }
        (rest)
    }
}

fn render_tile((standing, cluster): &Tile) -> Markup {
    html! {
        a.tile.(standing.level().class()) href=(cluster_link(&cluster.name)) {
            b { (cluster.name) } " " span { (standing.level().symbol()) (standing.name()) }
        }
    }
}
