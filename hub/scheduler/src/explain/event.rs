//! The Kubernetes Events of a run: those that Open Cluster Management records, and one for each removed cluster.
//!
//! Their number and length are bounded, whatever the size of the fleet.

use std::collections::HashSet;
use std::sync::Arc;

use berth_crds::berth::{ClusterChanges, RemovedCluster};

use crate::brake::REMOVALS_HELD;
use crate::cycle_state::CycleState;
use crate::decisions::{Action, Edit};
use crate::score::{ScoreTable, Selection};

/// How many edited slices, and how many removed clusters, of one run get Events of their own.
const MAX_EVENTS_PER_KIND: usize = 10;
/// The API server accepts 1024 bytes.
const MAX_NOTE_BYTES: usize = 1000;
const CLUSTER_REMOVED: &str = "ClusterRemoved";

/// An Event about a Placement.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// The Event is to be recorded once this PlacementDecision has been edited. If the name is empty, it is to be
    /// recorded once the status has been written.
    pub decision: Arc<str>,
    pub reason: &'static str,
    pub action: &'static str,
    pub note: String,
    pub is_warning: bool,
}

impl Event {
    fn new(decision: &Arc<str>, reason: &'static str, action: &'static str, mut note: String) -> Self {
        if note.len() > MAX_NOTE_BYTES {
            note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
            note.push_str("......");
        }
        Self { decision: decision.clone(), reason, action, note, is_warning: false }
    }

    pub(crate) fn removals_held(message: String) -> Self {
        Self { is_warning: true, ..Self::new(&"".into(), REMOVALS_HELD, "StatusUpdated", message) }
    }

    /// Whether it only repeats what the PlacementDecision shows.
    pub fn is_routine(&self) -> bool {
        self.reason != CLUSTER_REMOVED && self.reason != REMOVALS_HELD
    }
}

/// The Events for a run's edits, which make these `changes`.
pub fn for_edits(
    state: &CycleState,
    selection: &Selection,
    waves: &[Vec<Edit>],
    changes: Option<&ClusterChanges>,
) -> Vec<Event> {
    if waves.is_empty() {
        return Vec::new();
    }
    let mut events = changes.map(|changes| removal_events(state, changes)).unwrap_or_default();
    let placement = &state.placement.key;
    let expired = expired_scores(state, selection);
    let mut seen = HashSet::new();
    let first_edits = waves.iter().flatten().filter(|edit| seen.insert(&edit.name));
    let mut first_updated = None;
    for Edit { name, actions, .. } in first_edits.take(MAX_EVENTS_PER_KIND) {
        let note = |verb| {
            format!("Decision {name} is {verb} with placement {} in namespace {}", placement.name, placement.namespace)
        };
        for action in actions {
            match action {
                Action::Create(_) => {
                    events.push(Event::new(name, "DecisionCreate", "DecisionCreated", note("created")))
                }
                Action::Delete => events.push(Event::new(name, "DecisionDelete", "DecisionDeleted", note("deleted"))),
                Action::List(_) => {
                    first_updated.get_or_insert(name);
                    events.push(update_event(name, note("updated"), &expired));
                }
                Action::Label(_) | Action::Reserve(_) => {}
            }
        }
    }
    if let (Some(decision), Some(table)) = (first_updated, &selection.table) {
        events.push(Event::new(decision, "ScoreUpdate", "ScoreUpdated", list_totals(state, selection, table)));
    }
    events
}

/// It is a warning if some AddOnPlacementScores have expired.
fn update_event(decision: &Arc<str>, mut note: String, expired_scores: &[String]) -> Event {
    let is_warning = !expired_scores.is_empty();
    if is_warning {
        note += &format!(": AddOnPlacementScores {} expired", expired_scores.join(" "));
    }
    Event { is_warning, ..Event::new(decision, "DecisionUpdate", "DecisionUpdated", note) }
}

/// The first few of the candidates' AddOnPlacementScores that would count but have expired.
fn expired_scores(state: &CycleState, selection: &Selection) -> Vec<String> {
    let may_expire = state.rules().is_ok_and(|rules| rules.ranks_by_add_ons());
    let Some(table) = selection.table.as_ref().filter(|_| may_expire) else { return Vec::new() };
    let affected = selection.candidates.iter().filter(|&id| table.expired(id).next().is_some());
    let first = state.fleet.first_by_name(affected, MAX_EVENTS_PER_KIND);
    first.into_iter().flat_map(|id| table.expired(id)).take(MAX_EVENTS_PER_KIND).collect()
}

fn list_totals(state: &CycleState, selection: &Selection, table: &ScoreTable) -> String {
    // Each entry takes more than three bytes, so this many are enough to fill a note.
    let shown = state.fleet.first_by_name(selection.candidates.iter(), MAX_NOTE_BYTES / 3);
    shown.iter().map(|&id| format!("{}:{} ", state.fleet.name(id), table.total(id))).collect()
}

fn removal_events(state: &CycleState, changes: &ClusterChanges) -> Vec<Event> {
    let not_shown = (changes.removed_count() as usize).saturating_sub(MAX_EVENTS_PER_KIND);
    let mut events = Vec::new();
    for (position, RemovedCluster { name, detail, .. }) in changes.removed.iter().enumerate().take(MAX_EVENTS_PER_KIND)
    {
        let Some(slice) = state.fleet.find(name).and_then(|id| state.slices.slice_of(id)) else { continue };
        let mut note = format!("Cluster {name} left: {detail}");
        if not_shown > 0 && position == MAX_EVENTS_PER_KIND - 1 {
            note += &format!(". {not_shown} more left with it");
        }
        events.push(Event::new(&slice.name, CLUSTER_REMOVED, "DecisionUpdated", note));
    }
    events
}
