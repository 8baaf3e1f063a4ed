//! One run: takes a Placement through every stage and returns the writes that follow. It changes nothing itself.

use std::sync::Arc;

use berth_crds::condition::Condition;
use berth_crds::names;
use berth_crds::ocm::{GROUP, Placement, PlacementDecision, PlacementDecisionStatus, PlacementStatus};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};

use crate::brake::{self, Brake, RemovalDebounce};
use crate::capacity::index::{CapacityIndex, ClusterCapacity, Footprint};
use crate::decisions::edit::{self, Action, Edit};
use crate::decisions::entry_scores::EntryScores;
use crate::decisions::group::{self, Group};
use crate::explain::event::{self, Event};
use crate::explain::status::{self, Satisfaction};
use crate::filter::matches::ClusterMatches;
use crate::index::decisions::{DecisionIndex, PlacementSlices};
use crate::index::fleet::{ClusterId, Fleet};
use crate::index::reservation::{HOLDS_ANNOTATION, LiveReservations, Reservation};
use crate::index::sets::Sets;
use crate::scheduler::work_queue::earlier;
use crate::score::select::{self, Selection};
use crate::spec::rules::{Misconfiguration, Rules};
use crate::{Key, decisions::layout};

/// The writes that bring one Placement up to date: the waves in order, and then the status.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Run {
    pub placement: Key,
    pub uid: Arc<str>,
    /// The Placement's `resourceVersion` as the run saw it.
    pub version: Arc<str>,
    /// The edits of a wave are independent. A wave may begin only once the one before has fully succeeded.
    pub waves: Vec<Vec<Edit>>,
    /// Absent if the status is already right.
    pub status: Option<PlacementStatus>,
    /// In place of `status`, from a [`crate::Scheduler::recounting`].
    pub recount: Option<Recount>,
    pub events: Vec<Event>,
    /// Whether [`crate::APPROVAL_ANNOTATION`] is to be taken off once the rest is written.
    pub spends_approval: bool,
    pub holds_removals: bool,
    previous_status: Arc<PlacementStatus>,
    generation: Option<i64>,
}

/// What changes in a status whose only group keeps its slices.
#[derive(Clone, Debug, PartialEq)]
pub struct Recount {
    /// The number of selected clusters, which is also that of the group.
    pub count: i32,
    pub conditions: Vec<Condition>,
}

impl Recount {
    fn apply(self, status: &mut PlacementStatus) {
        status.number_of_selected_clusters = self.count;
        status.decision_groups.iter_mut().for_each(|group| group.cluster_count = self.count);
        status.conditions = self.conditions;
    }
}

impl Run {
    pub(crate) fn new(
        state: &CycleState,
        waves: Vec<Vec<Edit>>,
        status: Option<PlacementStatus>,
        events: Vec<Event>,
    ) -> Self {
        let placement = state.placement;
        Self {
            placement: placement.key.clone(),
            uid: placement.uid.clone(),
            version: placement.version.clone(),
            spends_approval: placement.approval.is_some() && state.matches.is_complete(),
            previous_status: placement.status.clone(),
            generation: placement.generation,
            holds_removals: false,
            recount: None,
            waves,
            status,
            events,
        }
    }

    pub fn writes_nothing(&self) -> bool {
        self.waves.is_empty() && self.status.is_none() && self.recount.is_none() && !self.spends_approval
    }

    /// Ends the run by giving `placement` its new status, and returns whether there is one.
    pub fn restate(self, placement: &mut Placement) -> bool {
        match (self.status, self.recount) {
            (Some(status), _) => placement.status = Some(status),
            (None, Some(recount)) => recount.apply(placement.status.get_or_insert_default()),
            (None, None) => return false,
        }
        true
    }

    /// Turns `recount` into `status`.
    pub(crate) fn expand_recount(&mut self) {
        if let Some(recount) = self.recount.take() {
            recount.apply(self.status.insert(PlacementStatus::clone(&self.previous_status)));
        }
    }

    /// What `edit` makes of its PlacementDecision, which is absent before a creation and after a deletion.
    pub fn apply(&self, edit: &Edit, before: Option<PlacementDecision>) -> Option<PlacementDecision> {
        edit.actions.iter().fold(before, |decision, action| self.act(&edit.name, action, decision))
    }

    /// One step of [`Self::apply`]. Without `before`, the result holds only what the action sets, as a patch does.
    pub fn act(&self, name: &str, action: &Action, before: Option<PlacementDecision>) -> Option<PlacementDecision> {
        let mut decision = before.unwrap_or_default();
        let metadata = &mut decision.metadata;
        (metadata.namespace, metadata.name) = (Some(self.placement.namespace.to_string()), Some(name.into()));
        if let Action::Create(_) = action {
            metadata.owner_references = Some(vec![OwnerReference {
                api_version: format!("{GROUP}/v1beta1"),
                kind: "Placement".into(),
                name: self.placement.name.to_string(),
                uid: self.uid.to_string(),
                controller: Some(true),
                block_owner_deletion: Some(true),
            }]);
        }
        match action {
            Action::Create(group) | Action::Label(group) => {
                metadata.labels.get_or_insert_default().extend(group.labels(&self.placement.name));
            }
            Action::List(entries) => decision.status = Some(PlacementDecisionStatus { decisions: entries.clone() }),
            Action::Hold(reservations) => {
                let annotations = metadata.annotations.get_or_insert_default();
                match serde_json::to_string(reservations).ok().filter(|_| !reservations.is_empty()) {
                    Some(text) => annotations.insert(HOLDS_ANNOTATION.into(), text),
                    None => annotations.remove(HOLDS_ANNOTATION),
                };
            }
            Action::Delete => return None,
        }
        Some(decision)
    }

    /// The status to write in place of `status` when an edit was refused, unless the Placement already has it.
    pub fn status_after_refusal(&self, refusal: &str, now: Timestamp) -> Option<PlacementStatus> {
        let mut status = PlacementStatus::clone(&self.previous_status);
        Satisfaction::obstructed(refusal).record(&mut status, self.generation, now);
        Some(status).filter(|status| *status != *self.previous_status)
    }
}

/// What a run reads of a Placement.
pub struct PlacementInfo {
    pub key: Key,
    pub uid: Arc<str>,
    pub version: Arc<str>,
    pub generation: Option<i64>,
    pub rules: Result<Rules, Misconfiguration>,
    pub status: Arc<PlacementStatus>,
    /// One that is not stored yet is the youngest.
    pub created: Timestamp,
    pub brake: Brake,
    pub approval: Option<Arc<str>>,
}

impl PlacementInfo {
    pub fn footprint(&self) -> Option<&Key> {
        self.rules.as_ref().ok()?.footprint.as_ref()
    }
}

/// Everything that a run reads.
pub struct CycleState<'a> {
    pub placement: &'a PlacementInfo,
    pub matches: &'a ClusterMatches,
    pub slices: &'a PlacementSlices,
    pub fleet: &'a Fleet,
    pub sets: &'a Sets,
    pub capacity: &'a CapacityIndex,
    pub now: Timestamp,
}

impl<'a> CycleState<'a> {
    /// The rules, or what keeps them from being applied.
    pub fn rules(&self) -> Result<&'a Rules, String> {
        let rules = self.footprint().and_then(|_| self.placement.rules.as_ref().map_err(Clone::clone));
        match (rules, &self.matches.faulty_set) {
            (Err(fault), _) => Err(format!("the Placement is misconfigured: {fault}")),
            (_, Some((set, error))) => Err(format!("the selector of the ManagedClusterSet {set} is invalid: {error}")),
            _ if !self.matches.is_complete() => Err("its CEL expressions are still being evaluated".into()),
            (Ok(rules), None) => Ok(rules),
        }
    }

    /// The Footprint that the Placement names, or any fault of the Placement.
    pub fn footprint(&self) -> Result<Option<&'a Footprint>, Misconfiguration> {
        let rules = self.placement.rules.as_ref().map_err(Clone::clone)?;
        rules.footprint.as_ref().map(|key| self.capacity.footprint(key)).transpose()
    }

    pub fn cluster_capacity(&self, id: ClusterId, footprint: &Footprint) -> ClusterCapacity<'a> {
        let may_use = |namespace: &str| self.sets.bound_to(namespace).any(|(_, set)| set.members.contains(id));
        self.capacity.cluster_capacity(self.fleet.name(id), footprint, &self.placement.key, self.now, may_use)
    }

    pub fn new_reservations(&self, selection: &Selection) -> Vec<Reservation> {
        let Ok(Some(footprint)) = self.footprint() else { return Vec::new() };
        selection
            .selected
            .not_in(self.slices.listed())
            .map(|it| footprint.reservation(self.fleet.name(it), self.now))
            .collect()
    }

    /// The last good decisions, apart from clusters that are gone or that the namespace may no longer use.
    pub fn keep_previous(&self) -> Selection<'a> {
        Selection { selected: self.slices.listed().also_in(&self.matches.available).collect(), ..Default::default() }
    }

    pub fn groups(&self, selection: &Selection) -> Vec<Group> {
        match self.rules() {
            Ok(rules) => group::divide(selection, rules, self.slices, self.fleet),
            Err(_) => group::as_written(&selection.staying(), self.slices),
        }
    }
}

/// Also returns the holds of the new picks.
pub fn run<'a>(
    state: &CycleState<'a>,
    decision_index: &DecisionIndex,
    debounce: Option<&mut Option<Box<RemovalDebounce>>>,
) -> (Run, Selection<'a>, Vec<Reservation>) {
    let &CycleState { placement, matches, fleet, now, .. } = state;
    let rules = state.rules();
    let mut selection = rules.as_ref().map_or_else(|_| state.keep_previous(), |rules| select::select(state, rules));
    brake::apply(state, &mut selection, debounce);
    let satisfaction = match &rules {
        Ok(rules) => Satisfaction::of(&selection, rules, matches),
        Err(obstacle) => Satisfaction::obstructed(&format!("Earlier decisions are kept, because {obstacle}")),
    };
    let groups = state.groups(&selection);
    let can_label = names::label_value(&placement.key.name).is_ok();
    let targets = if can_label { layout::arrange(&placement.key, &groups, decision_index, fleet) } else { Vec::new() };

    let (entry_scores, scores_due) = match (rules.map(|rules| rules.score_interval), &selection.table) {
        (Err(_), _) => (EntryScores::AsWritten, None),
        (Ok(Some(interval)), Some(table)) => {
            let last_written = placement.status.last_score_update_time.as_ref().map(|time| time.0);
            EntryScores::rate_limited(table, &targets, last_written, interval, now)
        }
        _ => (EntryScores::Names, None),
    };
    let reservations = state.new_reservations(&selection);
    let waves = edit::waves(&targets, entry_scores, &LiveReservations::new(state, &reservations), fleet);
    let mut status = status::describe(placement, &targets, state.footprint().err().as_ref(), satisfaction, now);
    let gone = state.slices.listed().not_in(&selection.staying()).collect();
    let mut events = event::of(&waves, gone, state, &selection);
    events.extend(brake::record(state, &selection, &mut status).map(Event::removals_held));
    status::observe(&mut status, placement.generation);
    let mut actions = waves.iter().flatten().flat_map(|edit| &edit.actions);
    if matches!(entry_scores, EntryScores::Scores(_)) && actions.any(|action| matches!(action, Action::List(_))) {
        status.last_score_update_time = Timestamp::from_second(now.as_second()).ok().map(Time);
    }
    let mut run = Run::new(state, waves, Some(status).filter(|status| *status != *placement.status), events);
    run.holds_removals = !selection.held.is_empty();
    selection.recheck_at = earlier(selection.recheck_at, scores_due);
    (run, selection, reservations)
}
