//! The result of a run: the writes that the caller is to make.

use std::sync::Arc;

use berth_crds::berth::ClusterChanges;
use berth_crds::condition::Condition;
use berth_crds::key::ObjectKey;
use berth_crds::ocm::{GROUP, Placement, PlacementDecision, PlacementDecisionStatus, PlacementStatus};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::dirty::DirtyClusters;
use crate::cycle_state::CycleState;
use crate::decisions::{Action, Edit};
use crate::explain::{Event, Satisfaction};
use crate::index::{ClusterId, HOLDS_ANNOTATION, Reservation};
use crate::score::Selection;

/// A run, and what the scheduler remembers of it.
pub struct Outcome<'a> {
    pub run: Run,
    pub selection: Selection<'a>,
    /// The selected clusters that are not listed yet, and their reservations.
    pub added: Vec<ClusterId>,
    pub reservations: Vec<Reservation>,
    /// Present if the next run can be incremental.
    pub dirty: Option<DirtyClusters>,
}

/// The writes that bring one Placement up to date: the waves in order, and then the status.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Run {
    pub placement: ObjectKey,
    pub uid: Arc<str>,
    /// The Placement's `resourceVersion` as the run saw it.
    pub version: Arc<str>,
    /// The edits of a wave are independent. A wave may begin only once the one before has fully succeeded.
    pub waves: Vec<Vec<Edit>>,
    /// Absent if the status is already right, or if `status_counts` is given.
    pub status: Option<PlacementStatus>,
    /// A smaller form of `status`. Only a scheduler built with [`crate::Scheduler::with_status_counts`] gives it.
    pub status_counts: Option<StatusCounts>,
    pub events: Vec<Event>,
    /// The clusters that the waves add and remove, if any.
    pub changes: Option<ClusterChanges>,
    /// Whether [`crate::APPROVAL_ANNOTATION`] is to be removed once the rest is written.
    pub consumes_approval: bool,
    pub holds_removals: bool,
    previous_status: Arc<PlacementStatus>,
    generation: Option<i64>,
}

/// An update to the status of a Placement whose decision groups keep their slices.
#[derive(Clone, Debug, PartialEq)]
pub struct StatusCounts {
    /// The number of clusters in each group.
    pub groups: Vec<i32>,
    pub conditions: Vec<Condition>,
}

impl StatusCounts {
    pub fn total(&self) -> i32 {
        self.groups.iter().sum()
    }

    pub(super) fn are_those_of(&self, status: &PlacementStatus) -> bool {
        status.number_of_selected_clusters == self.total()
            && status.decision_groups.iter().map(|group| &group.cluster_count).eq(&self.groups)
            && status.conditions == self.conditions
    }

    fn apply(self, status: &mut PlacementStatus) {
        status.number_of_selected_clusters = self.total();
        for (group, count) in status.decision_groups.iter_mut().zip(self.groups) {
            group.cluster_count = count;
        }
        status.conditions = self.conditions;
    }
}

impl Run {
    /// A run that leaves the status as it is.
    pub(super) fn new(
        state: &CycleState,
        waves: Vec<Vec<Edit>>,
        events: Vec<Event>,
        changes: Option<ClusterChanges>,
    ) -> Self {
        let placement = state.placement;
        Self {
            placement: placement.key.clone(),
            uid: placement.uid.clone(),
            version: placement.version.clone(),
            waves,
            status: None,
            status_counts: None,
            events,
            changes,
            consumes_approval: state.acts_on_approval(),
            holds_removals: false,
            previous_status: placement.status.clone(),
            generation: placement.generation,
        }
    }

    pub fn writes_nothing(&self) -> bool {
        self.waves.is_empty() && self.status.is_none() && self.status_counts.is_none() && !self.consumes_approval
    }

    /// Gives `placement` its new status, and returns whether there was one.
    pub fn apply_status(self, placement: &mut Placement) -> bool {
        match (self.status, self.status_counts) {
            (Some(status), _) => placement.status = Some(status),
            (None, Some(status_counts)) => status_counts.apply(placement.status.get_or_insert_default()),
            (None, None) => return false,
        }
        true
    }

    /// Replaces `status_counts` with the whole `status` that it stands for.
    pub(crate) fn expand_recount(&mut self) {
        if let Some(status_counts) = self.status_counts.take() {
            let mut status = PlacementStatus::clone(&self.previous_status);
            status_counts.apply(&mut status);
            self.status = Some(status);
        }
    }

    /// The PlacementDecision after `edit`. It is `None` before a creation and after a deletion.
    pub fn apply(&self, edit: &Edit, before: Option<PlacementDecision>) -> Option<PlacementDecision> {
        edit.actions.iter().fold(before, |decision, action| self.apply_action(&edit.name, action, decision))
    }

    /// One step of [`Self::apply`]. Without `before`, the result has only what the action sets, as a patch does.
    pub fn apply_action(
        &self,
        name: &str,
        action: &Action,
        before: Option<PlacementDecision>,
    ) -> Option<PlacementDecision> {
        let mut decision = before.unwrap_or_default();
        let metadata = &mut decision.metadata;
        metadata.namespace = Some(self.placement.namespace.to_string());
        metadata.name = Some(name.into());
        if let Action::Create(_) = action {
            metadata.owner_references = Some(vec![self.owner_reference()]);
        }
        match action {
            Action::Create(group) | Action::Label(group) => {
                metadata.labels.get_or_insert_default().extend(group.labels(&self.placement.name));
            }
            Action::List(entries) => decision.status = Some(PlacementDecisionStatus { decisions: entries.clone() }),
            Action::Reserve(reservations) => {
                let annotations = metadata.annotations.get_or_insert_default();
                match serde_json::to_string(reservations) {
                    Ok(text) if !reservations.is_empty() => annotations.insert(HOLDS_ANNOTATION.into(), text),
                    _ => annotations.remove(HOLDS_ANNOTATION),
                };
            }
            Action::Delete => return None,
        }
        Some(decision)
    }

    fn owner_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: format!("{GROUP}/v1beta1"),
            kind: "Placement".into(),
            name: self.placement.name.to_string(),
            uid: self.uid.to_string(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }

    /// The status to write in place of `status` when the API server refused an edit. Returns `None` if the Placement
    /// already has it.
    pub fn status_after_refusal(&self, refusal: &str, now: Timestamp) -> Option<PlacementStatus> {
        let mut status = PlacementStatus::clone(&self.previous_status);
        Satisfaction::obstructed(refusal).record(&mut status, self.generation, now);
        (status != *self.previous_status).then_some(status)
    }
}
