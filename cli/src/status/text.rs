//! The tables, lists and headlines that every view is made of. Without `--all`, none grows with the fleet.

use std::fmt::Debug;

use berth_crds::names::clip;
pub use berth_views::count::tally;

use crate::output::{self, Tone};

/// Lines that belong together. An empty section is left out.
pub type Section = Vec<String>;

const MAX_ROWS: usize = 10;
const MAX_NAMES: usize = 3;
const MAX_CELL_LENGTH: usize = 160;

/// Shortens tables and lists, unless the user has given `--all`.
#[derive(Clone, Copy)]
pub struct Limit {
    pub shows_all: bool,
}

impl Limit {
    pub fn of(self, most: usize) -> usize {
        if self.shows_all { usize::MAX } else { most }
    }

    /// `a, b, c and 7 more`.
    pub fn names<T: AsRef<str>>(self, names: impl IntoIterator<Item = T>) -> String {
        output::join_first(names, self.of(MAX_NAMES))
    }

    /// A table of the first items, and a line that counts the rest.
    pub fn table<T, const N: usize>(
        self,
        header: [&str; N],
        items: impl IntoIterator<Item = T>,
        mut row: impl FnMut(T) -> (Tone, [String; N]),
    ) -> Section {
        self.grouped_table(header, items, |item| vec![row(item)])
    }

    /// The same, for items that take several rows each.
    pub fn grouped_table<T, const N: usize>(
        self,
        header: [&str; N],
        items: impl IntoIterator<Item = T>,
        rows: impl FnMut(T) -> Vec<(Tone, [String; N])>,
    ) -> Section {
        let mut items = items.into_iter();
        let rows = items.by_ref().take(self.of(MAX_ROWS)).flat_map(rows);
        let rows =
            Vec::from_iter(rows.map(|(tone, cells)| (tone, cells.map(|cell| clip(&cell, self.of(MAX_CELL_LENGTH))))));
        let mut lines = if rows.is_empty() { Vec::new() } else { output::table(&header, rows) };
        lines.extend(more(items.count()));
        lines
    }

    /// The first notes, each with its fix below it unless that is empty, and a line that counts the rest.
    pub fn notes(self, notes: impl IntoIterator<Item = (String, String)>) -> Section {
        let mut notes = notes.into_iter();
        let mut lines = Vec::new();
        for (note, remedy) in notes.by_ref().take(self.of(MAX_ROWS)) {
            lines.push(Tone::Plain.paint(&note));
            if !remedy.is_empty() {
                lines.push(Tone::Faint.paint(&format!("    {remedy}")));
            }
        }
        lines.extend(more(notes.count()));
        lines
    }
}

fn more(count: usize) -> Option<String> {
    (count > 0).then(|| Tone::Faint.paint(&format!("and {count} more; --all shows them")))
}

/// `Clusters: 5 (1 Unknown, 4 Available)`.
pub fn headline(title: &str, total: usize, parts: impl IntoIterator<Item = String>) -> String {
    let parts = Vec::from_iter(parts).join(", ");
    Tone::Bold.paint(&if parts.is_empty() {
        format!("{title}: {total}")
    } else {
        format!("{title}: {total} ({parts})")
    })
}

/// Puts a headline above a section, unless the section is empty.
pub fn titled(headline: String, mut section: Section) -> Section {
    if !section.is_empty() {
        section.insert(0, headline);
    }
    section
}

/// `1 Unknown`, `4 Available`: the worst state first.
pub fn state_counts<T: Ord + Debug>(states: impl IntoIterator<Item = T>) -> impl Iterator<Item = String> {
    tally(states).into_iter().map(|(state, count)| format!("{count} {state:?}"))
}

pub fn or_dash(text: &str) -> String {
    if text.is_empty() { "-".into() } else { text.into() }
}

pub fn bad_if(is_bad: bool) -> Tone {
    if is_bad { Tone::Bad } else { Tone::Plain }
}
