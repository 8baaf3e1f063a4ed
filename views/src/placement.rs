//! The state of a Placement, and the clusters that its PlacementDecisions list.

use std::collections::BTreeMap;

use berth_crds::{
    berth::{FOOTPRINT_ANNOTATION, WAITING_FOR_CAPACITY},
    condition::{Status, is_true},
    key::ObjectKey,
    ocm::{GROUP_INDEX_LABEL, GROUP_NAME_LABEL, Placement, PlacementDecision, PlacementStatus},
};
use berth_scheduler::{GroupId, REMOVALS_HELD};
use serde::Serialize;

use crate::condition::{self, ConditionRow};

pub(crate) const MISCONFIGURED: &str = "PlacementMisconfigured";
pub(crate) const SATISFIED: &str = "PlacementSatisfied";

/// Declared worst first, which is the order in which Placements are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum PlacementState {
    Misconfigured,
    /// The brake keeps clusters in the decisions until somebody approves their removal.
    RemovalsHeld,
    Unsatisfied,
    /// No scheduler has written its status.
    Unscheduled,
    Satisfied,
}

/// What the scheduler made of a Placement, with the message of the condition that says so. The brake plays no part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduling<'a> {
    Misconfigured(&'a str),
    Unsatisfied(&'a str),
    Unscheduled,
    Satisfied,
}

impl<'a> Scheduling<'a> {
    pub fn of(status: &'a PlacementStatus) -> Self {
        if let Some((Status::True, message)) = condition::find(&status.conditions, MISCONFIGURED) {
            return Self::Misconfigured(message);
        }
        match condition::find(&status.conditions, SATISFIED) {
            Some((Status::True, _)) => Self::Satisfied,
            Some((_, message)) => Self::Unsatisfied(message),
            None => Self::Unscheduled,
        }
    }
}

/// Whether the hub says that the brake holds removals.
pub fn holds_removals(status: &PlacementStatus) -> bool {
    is_true(&status.conditions, REMOVALS_HELD)
}

/// The state, and a message that explains any state but Satisfied.
fn classify(status: &PlacementStatus) -> (PlacementState, &str) {
    match (Scheduling::of(status), condition::find(&status.conditions, REMOVALS_HELD)) {
        (Scheduling::Misconfigured(message), _) => (PlacementState::Misconfigured, message),
        (_, Some((Status::True, message))) => (PlacementState::RemovalsHeld, message),
        (Scheduling::Unsatisfied(message), _) => (PlacementState::Unsatisfied, message),
        (Scheduling::Unscheduled, _) => (PlacementState::Unscheduled, "No scheduler has answered yet"),
        (Scheduling::Satisfied, _) => (PlacementState::Satisfied, ""),
    }
}

#[derive(Clone, Serialize)]
pub struct PlacementRow {
    pub namespace: String,
    pub name: String,
    pub state: PlacementState,
    pub message: String,
    pub selected: i32,
    pub wanted: Option<i32>,
    pub footprint: Option<String>,
    pub conditions: Vec<ConditionRow>,
    #[serde(skip)]
    is_waiting_for_capacity: bool,
}

impl PlacementRow {
    pub fn new(placement: &Placement) -> Self {
        let metadata = &placement.metadata;
        let no_status = PlacementStatus::default();
        let status = placement.status.as_ref().unwrap_or(&no_status);
        let (state, message) = classify(status);
        Self {
            namespace: metadata.namespace.clone().unwrap_or_default(),
            name: metadata.name.clone().unwrap_or_default(),
            state,
            message: message.into(),
            selected: status.number_of_selected_clusters,
            wanted: placement.spec.number_of_clusters,
            footprint: metadata.annotations.as_ref().and_then(|all| all.get(FOOTPRINT_ANNOTATION)).cloned(),
            conditions: condition::rows(&status.conditions),
            is_waiting_for_capacity: is_true(&status.conditions, WAITING_FOR_CAPACITY),
        }
    }

    /// Whether it waits for a cluster to have a free slot for this Footprint. `is_full` says that no cluster has one.
    ///
    /// An older hub writes no condition for this. But while the Footprint is full, no Placement can gain a cluster.
    pub fn waits_for(&self, footprint: &ObjectKey, is_full: bool) -> bool {
        let names_footprint =
            *self.namespace == *footprint.namespace && self.footprint.as_deref() == Some(&*footprint.name);
        names_footprint && (self.is_waiting_for_capacity || (is_full && self.state == PlacementState::Unsatisfied))
    }
}

/// The clusters that one Placement's decisions list, each with its decision group.
pub type Selection = BTreeMap<String, GroupId>;
/// The selection of each Placement.
pub type Selections = BTreeMap<ObjectKey, Selection>;

/// A decision without group labels, as an old controller writes it, is in the first group.
pub fn selections(decisions: &BTreeMap<ObjectKey, PlacementDecision>) -> Selections {
    let mut selections = Selections::new();
    for (key, decision) in decisions {
        let Some(placement) = decision.placement() else { continue };
        let labels = decision.metadata.labels.as_ref();
        let label = |name: &str| labels.and_then(|labels| labels.get(name)).map_or("", String::as_str);
        let index = label(GROUP_INDEX_LABEL).parse().unwrap_or_default();
        let group = GroupId { index, name: label(GROUP_NAME_LABEL).into() };
        let clusters = decision.clusters().map(|name| (name.into(), group.clone()));
        selections.entry(key.sibling(placement)).or_default().extend(clusters);
    }
    selections
}
