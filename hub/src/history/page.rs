//! Decides which HistoryPage an entry goes to.

use std::time::Duration;

use berth_crds::berth::{HistoryEntry, HistoryPage, HistoryPageBody, MoveResult, TOPIC_LABEL, Topic};
use berth_runtime::{pki::random_hex, store};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use kube::api::ObjectMeta;

/// A page is written whole for each new entry, so it is kept small. It takes no entry once it has this much JSON.
const FULL: usize = 32 * 1024;
/// Past this many, the end of a move goes to another page than its start, and readers put the two together.
const MAX_OPEN: usize = 64;
const TIME_IN_NAME: &str = "%Y%m%d-%H%M%S";

/// For how long a page takes entries. It is deleted whole, so an entry outlives the retention by at most this much.
pub fn span(retention: Duration) -> Duration {
    retention / 30
}

/// When the page of this name was begun. Unlike its time of creation, that outlasts a restore.
pub fn begun(name: &str) -> Option<Timestamp> {
    let (time, _) = name.split_once('-')?.1.rsplit_once('-')?;
    TimeZone::UTC.to_timestamp(DateTime::strptime(TIME_IN_NAME, time).ok()?).ok()
}

/// The pages that one replica may still write for one topic: the one that it fills, and full ones that hold the start of
/// a move. The move's end then takes the start's place, so a rollout in many clusters at once needs no more room.
pub struct OpenPages {
    topic: Topic,
    retention: Duration,
    /// The oldest first.
    pages: Vec<Page>,
}

struct Page {
    object: HistoryPage,
    bytes: usize,
    closes_at: Timestamp,
    /// How many entries have come or changed since it was last written.
    unwritten: u32,
}

impl OpenPages {
    pub fn new(topic: Topic, retention: Duration) -> Self {
        Self { topic, retention, pages: Vec::new() }
    }

    /// Returns the pages to write, each with its number of new entries.
    pub fn add(&mut self, entries: Vec<HistoryEntry>, now: Timestamp) -> Vec<(HistoryPage, u32)> {
        let newest = self.pages.pop();
        self.pages.retain(Page::awaits_an_end);
        self.pages.extend(newest);
        self.pages.retain(|page| now <= page.closes_at);
        self.pages.drain(..self.pages.len().saturating_sub(MAX_OPEN));
        for entry in entries {
            let knowing = self.pages.iter().rposition(|page| page.position(&entry).is_some());
            let with_room = self.pages.len().checked_sub(1).filter(|last| self.pages[*last].bytes < FULL);
            let position = knowing.or(with_room).unwrap_or_else(|| {
                self.pages.push(Page::new(self.topic, self.retention, now));
                self.pages.len() - 1
            });
            self.pages[position].put(entry);
        }
        let changed = self.pages.iter_mut().filter(|page| page.unwritten > 0);
        changed.map(|page| (page.object.clone(), std::mem::take(&mut page.unwritten))).collect()
    }

    /// Gives up a page that the API server will never store.
    pub fn abandon(&mut self, page: &HistoryPage) {
        self.pages.retain(|open| open.object.metadata.name != page.metadata.name);
    }
}

impl Page {
    fn new(topic: Topic, retention: Duration, now: Timestamp) -> Self {
        let name = format!("{}-{}-{}", topic.label(), now.strftime(TIME_IN_NAME), random_hex(4));
        let labels = Some([(TOPIC_LABEL.into(), topic.label().into())].into());
        let metadata = ObjectMeta { labels, ..store::named(&name) };
        Self {
            object: HistoryPage { metadata, spec: HistoryPageBody::default() },
            bytes: 0,
            closes_at: now.saturating_add(span(retention)).unwrap_or(now),
            unwritten: 0,
        }
    }

    fn position(&self, entry: &HistoryEntry) -> Option<usize> {
        self.object.spec.entries.iter().position(|known| known.id == entry.id)
    }

    fn awaits_an_end(&self) -> bool {
        self.object.spec.entries.iter().any(|entry| entry.result == Some(MoveResult::Started))
    }

    fn put(&mut self, entry: HistoryEntry) {
        let size = |entry: &HistoryEntry| serde_json::to_vec(entry).map_or(0, |json| json.len());
        let (position, entries) = (self.position(&entry), &mut self.object.spec.entries);
        match position.map(|position| &mut entries[position]) {
            Some(known) if !entry.supersedes(known) => return,
            Some(known) => {
                self.bytes = self.bytes + size(&entry) - size(known);
                *known = entry;
            }
            None => {
                self.bytes += size(&entry);
                entries.push(entry);
            }
        }
        self.unwritten += 1;
    }
}

#[cfg(test)]
mod tests {
    use berth_crds::berth::EntryType;

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;
    const MONTH: Duration = Duration::from_hours(720);

    fn entry(id: usize, result: MoveResult) -> HistoryEntry {
        HistoryEntry { result: Some(result), ..HistoryEntry::new(EntryType::Move, id.to_string(), NOW) }
    }

    fn entries(ids: std::ops::Range<usize>, result: MoveResult) -> Vec<HistoryEntry> {
        ids.map(|id| entry(id, result)).collect()
    }

    #[test]
    fn a_move_is_one_entry_however_often_it_is_reported() {
        use MoveResult::*;
        let mut open = OpenPages::new(Topic::Moves, MONTH);
        let written = [Started, Started, Moved, Moved, Started].map(|result| open.add(vec![entry(1, result)], NOW));
        assert_eq!(written.each_ref().map(Vec::len), [1, 0, 1, 0, 0]);
        assert_eq!(written[2][0].0.spec.entries, [entry(1, Moved)]);
    }

    #[test]
    fn the_end_of_a_move_replaces_its_start_on_a_page_that_is_full() {
        let mut open = OpenPages::new(Topic::Moves, MONTH);
        let [started, ended] =
            [MoveResult::Started, MoveResult::Moved].map(|result| open.add(entries(0..1000, result), NOW));
        let names =
            |pages: &[(HistoryPage, u32)]| Vec::from_iter(pages.iter().map(|(page, _)| page.metadata.name.clone()));
        assert!(started.len() > 2 && names(&started) == names(&ended));
        assert!((FULL..FULL + 1024).contains(&serde_json::to_vec(&started[0].0).unwrap().len()));
        assert_eq!(
            Vec::from_iter(ended.into_iter().flat_map(|(page, _)| page.spec.entries)),
            entries(0..1000, MoveResult::Moved)
        );
        assert_eq!((open.add(Vec::new(), NOW).len(), open.pages.len()), (0, 1), "the full pages are forgotten");
    }

    #[test]
    fn a_page_takes_entries_for_a_thirtieth_of_the_retention() {
        let mut open = OpenPages::new(Topic::Moves, MONTH);
        let add =
            |hours: u64| open.add(vec![entry(hours as usize, MoveResult::Moved)], NOW + Duration::from_hours(hours));
        assert_eq!([0, 24, 25].map(add).map(|written| written[0].0.spec.entries.len()), [1, 2, 1]);
        assert_eq!(begun(open.pages[0].object.metadata.name.as_ref().unwrap()), Some(NOW + Duration::from_hours(25)));
    }
}
