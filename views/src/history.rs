//! The history as people read it: each entry once, in order of time, with its message.

use std::{
    borrow::Borrow,
    collections::{HashMap, hash_map::Entry},
};

use berth_crds::berth::{EntryType, HistoryEntry, MoveResult, PolicyName, Topic};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Which entries to show. An entry must pass every part that is set.
#[derive(Clone, Debug, Default)]
pub struct HistoryFilter {
    pub cluster: Option<String>,
    /// As `name` or `namespace/name`, and so is `policy`.
    pub placement: Option<String>,
    pub policy: Option<String>,
    pub evictions: bool,
    pub since: Option<Timestamp>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    /// The oldest first.
    pub entries: Vec<TimelineEntry>,
    /// How many further entries count more clusters than they name, and so may concern the filter's cluster too.
    pub may_concern_cluster: usize,
    /// How many entries this version cannot read.
    pub unreadable: usize,
}

#[derive(Serialize)]
pub struct TimelineEntry {
    #[serde(flatten)]
    pub entry: HistoryEntry,
    /// The entry leaves an empty one out, and readers of the JSON are promised the field.
    #[serde(rename = "cluster", skip_serializing_if = "Option::is_none")]
    no_cluster: Option<&'static str>,
    pub message: String,
}

fn is_named(wanted: &str, namespace: &str, name: &str) -> bool {
    wanted.split_once('/').map_or(wanted == name, |wanted| wanted == (namespace, name))
}

impl TimelineEntry {
    /// Whether it tells of a failure.
    pub fn is_bad(&self) -> bool {
        matches!(self.entry.type_, EntryType::RolloutHalted | EntryType::EntriesDropped)
            || self.entry.result == Some(MoveResult::Failed)
    }
}

impl HistoryFilter {
    /// The topics whose pages may hold an entry that passes.
    pub fn topics(&self) -> Vec<Topic> {
        let may_pass = |topic: &Topic| match topic {
            Topic::Moves => self.placement.is_none(),
            Topic::Placements => !self.evictions && self.policy.is_none(),
            Topic::Policies => !self.evictions && self.placement.is_none() && self.cluster.is_none(),
        };
        Topic::ALL.into_iter().filter(may_pass).collect()
    }

    /// Everything but the cluster. A dropped entry might have passed, so the word of it always does.
    fn passes(&self, entry: &HistoryEntry) -> bool {
        let is_policy = |wanted: &String| {
            let is_wanted = |policy: &PolicyName| is_named(wanted, &policy.namespace, &policy.name);
            entry.policy.iter().chain(&entry.policies).any(is_wanted)
                || (!entry.pause.is_empty() && entry.policies.is_empty())
        };
        let is_placement = |wanted: &String| {
            entry.placement.split_once('/').is_some_and(|(namespace, name)| is_named(wanted, namespace, name))
        };
        let is_wanted = (!self.evictions || entry.type_ == EntryType::Move)
            && self.policy.as_ref().is_none_or(is_policy)
            && self.placement.as_ref().is_none_or(is_placement);
        self.since.is_none_or(|since| since <= entry.time.0) && (is_wanted || entry.type_ == EntryType::EntriesDropped)
    }

    fn concerns_cluster(&self, entry: &HistoryEntry) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| {
            entry.cluster == *cluster
                || entry.clusters.as_ref().is_some_and(|changes| changes.names(cluster))
                || entry.type_ == EntryType::PlacementDeleted
                || (entry.type_ == EntryType::EntriesDropped && entry.cluster.is_empty())
        })
    }
}

impl Timeline {
    pub fn new(pages: impl IntoIterator<Item = impl Borrow<Value>>, filter: &HistoryFilter) -> Self {
        let mut by_id = HashMap::<String, HistoryEntry>::new();
        let mut unreadable = 0;
        let read = |page: &Value| {
            Vec::from_iter(page["entries"].as_array().into_iter().flatten().map(HistoryEntry::deserialize))
        };
        for entry in pages.into_iter().flat_map(|page| read(page.borrow())) {
            let Ok(entry) = entry else {
                unreadable += 1;
                continue;
            };
            match by_id.entry(entry.id.clone()) {
                Entry::Occupied(mut known) if entry.supersedes(known.get()) => _ = known.insert(entry),
                Entry::Occupied(_) => {}
                Entry::Vacant(free) => _ = free.insert(entry),
            }
        }
        let passing = by_id.into_values().filter(|entry| filter.passes(entry));
        let (mut shown, others): (Vec<_>, Vec<_>) = passing.partition(|entry| filter.concerns_cluster(entry));
        // A move's time is in whole seconds, and must not put it before the edit that caused it.
        shown.sort_by_cached_key(|HistoryEntry { time, type_, id, .. }| {
            (time.0.as_second(), *type_ == EntryType::Move, time.0, id.clone())
        });
        let with_message = |entry: HistoryEntry| TimelineEntry {
            message: entry.message(),
            no_cluster: entry.cluster.is_empty().then_some(""),
            entry,
        };
        Self {
            entries: shown.into_iter().map(with_message).collect(),
            may_concern_cluster: others
                .iter()
                .flat_map(|entry| &entry.clusters)
                .filter(|changes| changes.is_cut_short())
                .count(),
            unreadable,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pages() -> [Value; 2] {
        let entry = |id: &str, second: u8, mut fields: Value| {
            (fields["id"], fields["time"]) = (id.into(), format!("2027-01-09T06:00:0{second}.000000Z").into());
            fields
        };
        let infra = json!({"kind": "NodePlacement", "namespace": "a", "name": "infra"});
        let moved =
            |result| json!({"type": "Move", "cluster": "east", "policy": infra, "pod": "web", "result": result});
        let decided = |count| json!({"type": "DecisionsChanged", "placement": "a/all", "clusters": {"addedCount": count, "added": ["west"]}});
        let first = [entry("move", 3, moved("Moved")), entry("one", 1, decided(1)), entry("many", 2, decided(9000))];
        let second = [
            entry("move", 3, moved("Started")),
            entry("pause", 4, json!({"type": "Paused", "pause": "inc"})),
            entry("dropped", 5, json!({"type": "EntriesDropped", "cluster": "east", "count": 2})),
            entry("future", 6, json!({"type": "FromANewerHub"})),
        ];
        [json!({"entries": first}), json!({"entries": second})]
    }

    #[test]
    fn each_entry_that_passes_is_shown_once_and_doubt_is_counted() {
        let all = HistoryFilter::default;
        let cases: [(_, &[&str], _); 8] = [
            (all(), &["one", "many", "move", "pause", "dropped"], 0),
            (HistoryFilter { evictions: true, ..all() }, &["move", "dropped"], 0),
            (HistoryFilter { cluster: Some("east".into()), ..all() }, &["move", "dropped"], 1),
            (HistoryFilter { cluster: Some("west".into()), ..all() }, &["one", "many"], 0),
            (HistoryFilter { policy: Some("infra".into()), ..all() }, &["move", "pause", "dropped"], 0),
            (HistoryFilter { policy: Some("b/infra".into()), ..all() }, &["pause", "dropped"], 0),
            (HistoryFilter { placement: Some("a/all".into()), ..all() }, &["one", "many", "dropped"], 0),
            (HistoryFilter { since: "2027-01-09T06:00:04Z".parse().ok(), ..all() }, &["pause", "dropped"], 0),
        ];
        for (filter, ids, in_doubt) in cases {
            let timeline = Timeline::new(pages(), &filter);
            let shown = Vec::from_iter(timeline.entries.iter().map(|shown| &*shown.entry.id));
            assert_eq!(
                (&shown[..], timeline.may_concern_cluster, timeline.unreadable),
                (ids, in_doubt, 1),
                "{filter:?}"
            );
        }
        let entries = json!(Timeline::new(pages(), &all()))["entries"].take();
        assert_eq!([&entries[0]["cluster"], &entries[2]["cluster"], &entries[2]["result"]], ["", "east", "Moved"]);
        assert_eq!(entries[1]["message"], "Placement a/all: 9000 clusters entered");
    }
}
