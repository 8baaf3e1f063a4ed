//! Words a run's edits as Kubernetes Events: Open Cluster Management's, and one for each cluster that leaves.
//!
//! Their number and length are bounded, whatever the size of the fleet.

use std::collections::HashSet;
use std::sync::Arc;

use berth_crds::names::clip;

use crate::brake::approval::REMOVALS_HELD;
use crate::decisions::edit::{Action, Edit};
use crate::explain::explanation::Explainer;
use crate::index::fleet::ClusterId;
use crate::run::full::CycleState;
use crate::score::select::Selection;

/// How many edits, and how many departures, of one run get an Event of their own.
const MAX_EVENTS_PER_KIND: usize = 10;
/// The API server takes 1024 bytes.
const NOTE_BYTES: usize = 1000;
const REMOVED: (&str, &str) = ("ClusterRemoved", "DecisionUpdated");

/// An Event about a Placement, which is true once the edit of `decision` has been made. If that is empty, it is
/// true once the status has been written.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub decision: Arc<str>,
    pub reason: &'static str,
    pub action: &'static str,
    pub note: String,
    pub is_warning: bool,
}

impl Event {
    fn new(decision: &Arc<str>, (reason, action): (&'static str, &'static str), mut note: String) -> Self {
        if note.len() > NOTE_BYTES {
            note.truncate(note.floor_char_boundary(NOTE_BYTES));
            note.push_str("......");
        }
        Self { decision: decision.clone(), reason, action, note, is_warning: false }
    }

    pub(crate) fn removals_held(message: String) -> Self {
        Self { is_warning: true, ..Self::new(&"".into(), (REMOVALS_HELD, "StatusUpdated"), message) }
    }

    /// Whether it tells only what the PlacementDecision shows anyway.
    pub fn is_routine(&self) -> bool {
        self.reason != REMOVED.0 && self.reason != REMOVALS_HELD
    }
}

/// `gone` are the clusters that leave.
pub fn of(waves: &[Vec<Edit>], gone: Vec<ClusterId>, state: &CycleState, selection: &Selection) -> Vec<Event> {
    if waves.is_empty() {
        return Vec::new();
    }
    let (mut events, key) = (departures(gone, state, selection), &state.placement.key);
    let expired = selection.table.iter().flat_map(|table| {
        let affected = selection.candidates.iter().filter(|&id| table.expired(id).next().is_some());
        state.fleet.first_by_name(affected, MAX_EVENTS_PER_KIND).into_iter().flat_map(|id| table.expired(id))
    });
    let expired = expired.take(MAX_EVENTS_PER_KIND).collect::<Vec<_>>().join(" ");

    let (mut seen, mut updated) = (HashSet::new(), None);
    for Edit { name, actions, .. } in
        waves.iter().flatten().filter(|edit| seen.insert(&edit.name)).take(MAX_EVENTS_PER_KIND)
    {
        let note =
            |verb| format!("Decision {name} is {verb} with placement {} in namespace {}", key.name, key.namespace);
        events.extend(actions.iter().filter_map(|action| match action {
            Action::Create(_) => Some(Event::new(name, ("DecisionCreate", "DecisionCreated"), note("created"))),
            Action::Delete => Some(Event::new(name, ("DecisionDelete", "DecisionDeleted"), note("deleted"))),
            Action::Label(_) | Action::Hold(_) => None,
            Action::List(_) => {
                updated.get_or_insert(name);
                let is_warning = !expired.is_empty();
                let warning = if is_warning { format!(": AddOnPlacementScores {expired} expired") } else { "".into() };
                let event = Event::new(name, ("DecisionUpdate", "DecisionUpdated"), note("updated") + &warning);
                Some(Event { is_warning, ..event })
            }
        }));
    }
    if let Some((name, table)) = updated.zip(selection.table.as_ref()) {
        let scored = state.fleet.first_by_name(selection.candidates.iter(), NOTE_BYTES / 3);
        let totals = scored.iter().map(|&id| format!("{}:{} ", state.fleet.name(id), table.total(id)));
        events.push(Event::new(name, ("ScoreUpdate", "ScoreUpdated"), totals.collect()));
    }
    events
}

fn departures(mut gone: Vec<ClusterId>, state: &CycleState, selection: &Selection) -> Vec<Event> {
    if gone.is_empty() {
        return Vec::new();
    }
    state.fleet.sort_by_name(&mut gone);
    let explainer = Explainer::new(state, selection);
    let event = |(position, &id)| {
        let slice = state.slices.slice_of(id)?;
        let others = match gone.len() - MAX_EVENTS_PER_KIND.min(gone.len()) {
            untold if untold > 0 && position == MAX_EVENTS_PER_KIND - 1 => format!(". {untold} more left with it"),
            _ => String::new(),
        };
        let note = format!("Cluster {} left: {}{others}", clip(state.fleet.name(id), 63), explainer.verdict(id).1);
        Some(Event::new(&slice.name, REMOVED, note))
    };
    gone.iter().enumerate().take(MAX_EVENTS_PER_KIND).filter_map(event).collect()
}
