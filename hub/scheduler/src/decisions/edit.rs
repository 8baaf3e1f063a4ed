//! Orders the edits of a Placement's slices so that a cluster that stays selected is always listed in one of them.
//!
//! Edits come in *waves*. A cluster that moves is added to its new slice in one wave, and removed from its old slice in
//! a later one. The edits of a wave may be made in any order or concurrently. If one fails, no later wave may begin.

use std::collections::HashSet;
use std::sync::Arc;

use berth_crds::ocm::ClusterDecision;
use foldhash::fast::RandomState;

use super::entry_scores::EntryScores;
use super::layout::DesiredSlice;
use super::reservations::{LiveReservations, ReservationWrites};
use crate::index::{ClusterId, ClusterIds, Fleet, GroupId, Reservation};

/// Changes to one PlacementDecision, to be made in order.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub name: Arc<str>,
    /// The `resourceVersion` that the run saw, if the object existed.
    pub version: Option<Arc<str>>,
    pub actions: Vec<Action>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Creates the object with this group's labels.
    Create(GroupId),
    /// Sets this group's labels.
    Label(GroupId),
    /// Replaces the status with these entries.
    List(Vec<ClusterDecision>),
    Delete,
    /// Replaces the recorded reservations. An empty list removes the annotation.
    Reserve(Vec<Reservation>),
}

pub fn waves(
    desired: &[DesiredSlice],
    scores: EntryScores,
    reservations: &LiveReservations,
    fleet: &Fleet,
) -> Vec<Vec<Edit>> {
    let mut pending: Vec<_> =
        desired.iter().filter_map(|slice| SliceDiff::new(slice, scores, reservations.writes_for(slice))).collect();
    // The clusters that leave a slice, and that their new slice does not list yet.
    let leaving: HashSet<_, RandomState> = pending.iter().flat_map(|diff| &diff.removed).collect();
    let moving = pending.iter().flat_map(|diff| &diff.added).filter(|id| leaving.contains(id));
    let mut in_transit: HashSet<_, RandomState> = moving.copied().collect();
    let mut waves = Vec::new();
    while !pending.is_empty() {
        let is_ready = |diff: &mut SliceDiff| !diff.removed.iter().any(|id| in_transit.contains(id));
        let ready: Vec<_> = pending.extract_if(.., is_ready).collect();
        let arrived: Vec<_> = if ready.is_empty() {
            // The slices wait for each other. One adds its new clusters before it removes any, so it is briefly larger.
            let diff = awaited_diff(&mut pending);
            let not_yet_removed: Vec<_> = diff.removed.iter().copied().filter(|id| in_transit.contains(id)).collect();
            waves.push(vec![diff.edit(&not_yet_removed, fleet)]);
            diff.is_begun = true;
            std::mem::take(&mut diff.added)
        } else {
            waves.push(ready.iter().map(|diff| diff.edit(&[], fleet)).collect());
            ready.into_iter().flat_map(|diff| diff.added).collect()
        };
        for id in arrived.into_iter().take_while(|_| !pending.is_empty()) {
            in_transit.remove(&id);
        }
    }
    waves
}

/// The first diff that adds a cluster which another is waiting to remove.
fn awaited_diff<'a, 'b>(pending: &'b mut [SliceDiff<'a>]) -> &'b mut SliceDiff<'a> {
    let to_remove: ClusterIds = pending.iter().flat_map(|diff| &diff.removed).copied().collect();
    let awaited = pending.iter_mut().find(|diff| diff.added.iter().any(|&id| to_remove.contains(id)));
    awaited.expect("a cluster in transit has a slice to arrive in")
}

/// The difference between a slice as it is and as it should be.
struct SliceDiff<'a> {
    desired: &'a DesiredSlice<'a>,
    scores: EntryScores<'a>,
    added: Vec<ClusterId>,
    removed: Vec<ClusterId>,
    entries_differ: bool,
    reservations: ReservationWrites,
    /// Whether an earlier wave has already set the labels and added the reservations.
    is_begun: bool,
}

impl<'a> SliceDiff<'a> {
    /// Returns `None` if the slice needs no write.
    fn new(desired: &'a DesiredSlice<'a>, scores: EntryScores<'a>, reservations: ReservationWrites) -> Option<Self> {
        let listed = desired.current_clusters();
        let entries_differ =
            desired.clusters != listed || desired.current.is_some_and(|current| !scores.agrees_with(current));
        let reservations_differ = reservations.before.is_some() || reservations.after.is_some();
        if !entries_differ && !reservations_differ && object_action(desired).is_none() {
            return None;
        }
        // The two lists mostly have the same clusters in the same order, so match those first and search for the rest.
        let mut unmatched_desired = &desired.clusters[..];
        let mut unmatched_listed = Vec::new();
        for &id in listed {
            match unmatched_desired {
                [first, rest @ ..] if *first == id => unmatched_desired = rest,
                _ => unmatched_listed.push(id),
            }
        }
        let added = unmatched_desired.iter().copied().filter(|id| !listed.contains(id)).collect();
        let removed = unmatched_listed.into_iter().filter(|id| !desired.clusters.contains(id)).collect();
        Some(Self { desired, scores, added, removed, entries_differ, reservations, is_begun: false })
    }

    /// The edit that makes the slice as desired, except that it still lists `not_yet_removed`.
    fn edit(&self, not_yet_removed: &[ClusterId], fleet: &Fleet) -> Edit {
        let DesiredSlice { name, current, clusters, .. } = self.desired;
        let mut actions = Vec::new();
        match object_action(self.desired) {
            Some(Action::Label(_)) if self.is_begun => {}
            action => actions.extend(action),
        }
        let is_deleted = actions.first() == Some(&Action::Delete);
        if !self.is_begun {
            actions.extend(self.reservations.before.clone().map(Action::Reserve));
        }
        if self.entries_differ && !is_deleted {
            let clusters = clusters.iter().chain(not_yet_removed).copied();
            actions.push(Action::List(self.scores.entries(clusters, *current, fleet)));
        }
        if not_yet_removed.is_empty() {
            actions.extend(self.reservations.after.clone().map(Action::Reserve));
        }
        Edit { name: name.clone(), version: current.map(|slice| slice.version.clone()), actions }
    }
}

/// Whether the object must be created, relabelled or deleted.
fn object_action(desired: &DesiredSlice) -> Option<Action> {
    match (desired.current, desired.group) {
        (None, Some(group)) => Some(Action::Create(group.clone())),
        (Some(current), Some(group)) if current.group.as_ref() != Some(group) => Some(Action::Label(group.clone())),
        (Some(current), None) if !current.is_terminating => Some(Action::Delete),
        _ => None,
    }
}
