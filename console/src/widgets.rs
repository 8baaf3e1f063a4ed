//! The parts that pages share. A state always has a symbol and a word beside its colour.

use std::fmt::Debug;

use berth_crds::{berth::RolloutPhase, names::clip};
use berth_scheduler::Verdict;
use berth_views::{
    cluster::ClusterState, condition::ConditionRow, count::tally, findings::is_fault, pause::PauseRow,
    placement::PlacementState, policy::PolicyState, progress::Progress, qualified_name,
};
use jiff::Timestamp;
use maud::{Markup, html};

use crate::{
    overview::{Source, Standing},
    query::{Query, cluster_link, placement_link, policy_link},
};

/// How many items of a list are shown until the reader asks for all.
pub const LISTED: usize = 25;

/// Declared worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Bad,
    Warning,
    Neutral,
    Good,
}

impl Level {
    pub fn class(self) -> &'static str {
        match self {
            Self::Bad => "bad",
            Self::Warning => "warning",
            Self::Neutral => "neutral",
            Self::Good => "good",
        }
    }

    pub fn symbol(self) -> Markup {
        let symbol = match self {
            Self::Bad => "✕",
            Self::Warning => "!",
            Self::Neutral => "–",
            Self::Good => "✓",
        };
        html! { span.symbol aria-hidden="true" { (symbol) } }
    }

    pub fn of_finding(type_: &str) -> Self {
        if is_fault(type_) { Self::Bad } else { Self::Neutral }
    }
}

/// A state whose name is shown as it is.
pub trait State: Copy + Debug {
    fn level(self) -> Level;

    fn name(self) -> String {
        format!("{self:?}")
    }

    fn badge(self) -> Markup {
        badge(self.level(), &self.name())
    }
}

macro_rules! levels {
    ($($Type:ty { $($states:pat => $level:ident),* })*) => {$(
        impl State for $Type {
            fn level(self) -> Level {
                match self { $($states => Level::$level),* }
            }
        }
    )*};
}

levels! {
    ClusterState { Self::Unavailable => Bad, Self::Unknown => Warning, Self::NotJoined | Self::NotAccepted => Neutral, Self::Available => Good }
    Standing {
        Self::Unavailable | Self::NonCompliant => Bad, Self::Unknown => Warning,
        Self::NotJoined | Self::NotAccepted | Self::Unconfirmed => Neutral, Self::Healthy => Good
    }
    PolicyState { Self::NotAccepted | Self::NonCompliant => Bad, Self::NoClusters | Self::Unknown => Warning, Self::Compliant => Good }
    PlacementState { Self::Misconfigured | Self::RemovalsHeld => Bad, Self::Unsatisfied | Self::Unscheduled => Warning, Self::Satisfied => Good }
    RolloutPhase { Self::Halted => Bad, Self::Progressing => Neutral, Self::Complete => Good }
    Verdict { Self::Selected => Good, Self::RemovalHeld | Self::CelError => Bad, _ => Neutral }
}

pub fn badge(level: Level, text: &str) -> Markup {
    html! { span.badge.(level.class()) { (level.symbol()) (text) } }
}

/// `12,345`.
pub fn number(value: impl TryInto<u64>) -> String {
    let digits = value.try_into().unwrap_or_default().to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

/// `1 pod`, `2 pods`.
pub fn counted(value: impl TryInto<u64>, one: &str, many: &str) -> String {
    let value = value.try_into().unwrap_or_default();
    format!("{} {}", number(value), if value == 1 { one } else { many })
}

pub fn or_dash(text: &str) -> Markup {
    html! { @if text.is_empty() { span.faint { "–" } } @else { (text) } }
}

pub fn time(moment: Timestamp) -> Markup {
    html! { time datetime=(format!("{moment:.0}")) { (moment.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()) } }
}

/// How many are in each state, the worst first. `subject` names what is counted.
pub fn state_counts<S: State + Ord>(subject: &str, states: impl IntoIterator<Item = S>) -> Markup {
    html! {
        ul.counts {
            @for (state, count) in tally(states) {
                li.(state.level().class()) {
                    (state.level().symbol())
                    b data-count={ (subject) "." (state.name()) } { (number(count)) } " " (state.name())
                }
            }
        }
    }
}

/// A bar with one part for each level. The same counts must stand beside it as text.
pub fn bar(parts: impl IntoIterator<Item = (Level, usize)>) -> Markup {
    let mut total = 0;
    let parts = Vec::from_iter(parts.into_iter().map(|(level, count)| {
        total += count;
        (level, total - count, count)
    }));
    html! {
        svg.bar viewBox={ "0 0 " (total.max(1)) " 1" } preserveAspectRatio="none" aria-hidden="true" {
            @for (level, start, count) in parts { rect.(level.class()) x=(start) width=(count) height="1" {} }
        }
    }
}

/// A command with a button that copies it. Every word is quoted for a shell.
pub fn command<'a>(words: impl IntoIterator<Item = &'a str>) -> Markup {
    let words = Vec::from_iter(words.into_iter().map(|word| clip(word, 4096)));
    let line = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    html! { div.command { code { (line) } button type="button" data-copy aria-label={ "Copy " (line) } { "Copy" } } }
}

/// A `berth` command for the hub that is shown.
pub fn hub_command(source: &Source, words: &[&str]) -> Markup {
    command(["berth"].iter().chain(words).copied().chain(source.flags.iter().map(String::as_str)))
}

/// A [`hub_command`] that runs the scheduler.
pub fn scheduling_command(source: &Source, words: &[&str]) -> Markup {
    hub_command(source, &Vec::from_iter(words.iter().copied().chain(source.strict_ocm.then_some("--strict-ocm"))))
}

/// A `berth` command for a managed cluster, whose context is taken to have its name.
pub fn cluster_command(cluster: &str, words: &[&str]) -> Markup {
    command(["berth"].iter().chain(words).copied().chain(["--context", cluster]))
}

pub fn section(id: &str, title: &str, body: Markup) -> Markup {
    html! { section id=(id) { h2 { (title) } (body) } }
}

pub fn empty(text: &str) -> Markup {
    html! { p.empty { (text) } }
}

/// It can take the focus, so that a keyboard can scroll it on a narrow screen.
pub fn table<Row: IntoIterator<Item = Markup>>(
    label: &str,
    header: &[&str],
    rows: impl IntoIterator<Item = Row>,
) -> Markup {
    html! {
        div.table role="group" aria-label=(label) tabindex="0" {
            table {
                thead { tr { @for title in header { th scope="col" { (title) } } } }
                tbody { @for row in rows { tr { @for cell in row { td { (cell) } } } } }
            }
        }
    }
}

pub fn facts(facts: impl IntoIterator<Item = (&'static str, Markup)>) -> Markup {
    html! { dl.facts { @for (name, value) in facts { div { dt { (name) } dd { (value) } } } } }
}

/// The first `most` items, and a line that counts them all and links to the rest. `list` names the list on its page.
pub fn shorten<'a, T>(items: &'a [T], most: usize, query: &Query, list: &str) -> (&'a [T], Markup) {
    if items.len() <= most || query.get("all") == list {
        return (items, html! {});
    }
    let total = number(items.len());
    let rest = html! { p.rest { "Showing " (number(most)) " of " (total) ". " a href=(query.with("all", list)) { "Show all " (total) } } };
    (&items[..most], rest)
}

/// A table of the first items, or nothing if there is none.
pub fn short_table<T, Row: IntoIterator<Item = Markup>>(
    label: &str,
    header: &[&str],
    items: &[T],
    query: &Query,
    row: impl FnMut(&T) -> Row,
) -> Markup {
    let (shown, rest) = shorten(items, LISTED, query, label);
    html! { @if !items.is_empty() { (table(label, header, shown.iter().map(row))) (rest) } }
}

pub fn cluster(name: &str) -> Markup {
    html! { a href=(cluster_link(name)) { (name) } }
}

pub fn policy(kind: &str, namespace: &str, name: &str) -> Markup {
    html! { a href=(policy_link(kind, namespace, name)) { (qualified_name(namespace, name)) } }
}

pub fn placement(namespace: &str, name: &str) -> Markup {
    html! { a href=(placement_link(namespace, name)) { (qualified_name(namespace, name)) } }
}

/// The first few, with commas between them, and a count of the rest.
pub fn list_of(items: impl IntoIterator<Item = Markup>, most: usize) -> Markup {
    let mut items = items.into_iter();
    let first = Vec::from_iter(items.by_ref().take(most));
    let more = items.count();
    html! {
        @if first.is_empty() { (or_dash("")) }
        @for (position, item) in first.iter().enumerate() { @if position > 0 { ", " } (item) }
        @if more > 0 { " and " (number(more)) " more" }
    }
}

/// Something that needs attention: what it is, and then why and what to do.
pub fn callout(level: Level, title: Markup, body: Markup) -> Markup {
    html! { div.callout.(level.class()) { (level.symbol()) div { p.title { (title) } (body) } } }
}

pub fn pause(pause: &PauseRow, source: &Source) -> Markup {
    let title = html! { "Paused by " (pause.name) ": " (pause.reason) };
    let body = html! {
        p {
            "Nothing is evicted or labelled for " (pause.scope.to_string()) ". "
            @if let Some(since) = pause.since { "It began at " (time(since)) ". " }
            "Confirmed by " (counted(pause.confirmed, "cluster", "clusters")) "."
        }
        (hub_command(source, &["resume", &pause.name]))
    };
    html! { div.pause { (callout(Level::Warning, title, body)) } }
}

pub fn conditions(conditions: &[ConditionRow]) -> Markup {
    let row = |row: &ConditionRow| [&row.type_, &row.status, &row.reason, &row.message].map(|text| or_dash(text));
    let header = ["Condition", "Status", "Reason", "Message"];
    html! { @if !conditions.is_empty() { (section("conditions", "Conditions", table("Conditions", &header, conditions.iter().map(row)))) } }
}

/// `subject` is the first column's title, and what it shows of a row.
pub fn moves(rows: &[Progress], query: &Query, subject: (&str, &dyn Fn(&Progress) -> Markup)) -> Markup {
    let header = [subject.0, "Done", "Under way", "Waiting", "Blocked", "Failed", "Evictions"];
    short_table("Moves", &header, rows, query, |row| {
        let counts = [row.done, row.under_way, row.waiting, row.blocked, row.failed];
        let counts = counts.map(|count| or_dash(&count.map(number).unwrap_or_default()));
        let first = html! { (subject.1(row)) @if row.stale { " " span.faint { "(out of reach)" } } };
        [first].into_iter().chain(counts).chain([html! { (row.describe_evictions()) }])
    })
}

/// A labelled field of a form that filters a page.
pub fn search_field(label: &str, name: &str, example: &str, query: &Query) -> Markup {
    html! {
        label.field.wide {
            span { (label) }
            input type="search" name=(name) value=(query.get(name)) placeholder=(example) autocomplete="off" spellcheck="false";
        }
    }
}

/// Each option is a value and its text. The one in the URL is always among them.
pub fn select_field(label: &str, name: &str, options: Vec<(String, String)>, query: &Query) -> Markup {
    let chosen = query.get(name);
    let is_listed = options.iter().any(|(value, _)| value == chosen);
    html! {
        label.field {
            span { (label) }
            select name=(name) {
                @for (value, text) in &options { option value=(value) selected[value == chosen] { (text) } }
                @if !is_listed { option value=(chosen) selected { (chosen) } }
            }
        }
    }
}

/// `kept` are the parameters that say which object the page is about.
pub fn filters(query: &Query, kept: &[&str], fields: Markup) -> Markup {
    html! {
        form #filters .filters role="search" {
            @for name in kept { input type="hidden" name=(name) value=(query.get(name)); }
            (fields)
            button.without-script { "Filter" }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_and_a_command_stays_one_command() {
        assert_eq!([0, 999, 1000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
        let shown = command(["berth", "resume", "a; rm -rf $HOME\n<b>"]).into_string();
        assert!(shown.contains("<code>berth resume 'a; rm -rf $HOME &lt;b&gt;'</code>"), "{shown}");
    }
}
