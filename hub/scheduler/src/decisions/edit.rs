//! Turns a layout into waves of edits that never leave a retained cluster out of every slice.
//!
//! A slice lets a moving cluster go only in a wave after the one in which its new slice took it. The edits of one
//! wave may be made in any order or at once, and any of them may fail, provided that no later wave is then begun.

use std::collections::HashSet;
use std::sync::Arc;

use berth_crds::ocm::ClusterDecision;
use foldhash::fast::RandomState;

use crate::decisions::entry_scores::EntryScores;
use crate::decisions::group::GroupId;
use crate::decisions::layout::DesiredSlice;
use crate::index::decisions::Slice;
use crate::index::fleet::{ClusterId, ClusterIds, Fleet};
use crate::index::reservation::{LiveReservations, Reservation, ReservationWrites};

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
    Create(GroupId),
    Label(GroupId),
    /// Makes these entries the whole status.
    List(Vec<ClusterDecision>),
    Delete,
    /// Makes these the holds that it records. With none, the annotation goes.
    Hold(Vec<Reservation>),
}

pub fn waves(
    targets: &[DesiredSlice],
    entry_scores: EntryScores,
    live_reservations: &LiveReservations,
    fleet: &Fleet,
) -> Vec<Vec<Edit>> {
    let mut pending: Vec<_> = targets
        .iter()
        .filter_map(|target| SliceDiff::new(target, entry_scores, live_reservations.writes_for(target)))
        .collect();
    // The clusters that their new slice does not list yet.
    let mut in_transit: HashSet<_, RandomState> = pending.iter().flat_map(|it| it.arriving.iter().copied()).collect();
    let mut waves = Vec::new();
    while !pending.is_empty() {
        let is_free = |diff: &mut SliceDiff| !diff.leaving.iter().any(|id| in_transit.contains(id));
        let free: Vec<_> = pending.extract_if(.., is_free).collect();
        let mut wave: Vec<_> = free.iter().map(|diff| diff.edit(&[], fleet)).collect();
        let mut arrived: Vec<_> = free.into_iter().flat_map(|diff| diff.arriving).collect();
        if wave.is_empty() {
            // The slices wait for each other. One takes its newcomers before it lets go, and so is briefly larger.
            let held_back: ClusterIds = pending.iter().flat_map(|diff| diff.leaving.iter().copied()).collect();
            let is_awaited = |diff: &&mut SliceDiff| diff.arriving.iter().any(|&id| held_back.contains(id));
            let diff = pending.iter_mut().find(is_awaited).expect("a cluster in transit has a slice to arrive in");
            let extra: Vec<_> = diff.leaving.iter().copied().filter(|id| in_transit.contains(id)).collect();
            wave.push(diff.edit(&extra, fleet));
            diff.begun = true;
            arrived = std::mem::take(&mut diff.arriving);
        }
        for id in arrived {
            in_transit.remove(&id);
        }
        waves.push(wave);
    }
    waves
}

/// The difference between a slice and its target.
struct SliceDiff<'a> {
    target: &'a DesiredSlice<'a>,
    entry_scores: EntryScores<'a>,
    arriving: Vec<ClusterId>,
    leaving: Vec<ClusterId>,
    needs_list: bool,
    reservations: ReservationWrites,
    /// Whether an earlier wave has already put the labels right and added the holds.
    begun: bool,
}

impl<'a> SliceDiff<'a> {
    fn new(
        target: &'a DesiredSlice<'a>,
        entry_scores: EntryScores<'a>,
        reservations: ReservationWrites,
    ) -> Option<Self> {
        let listed = target.current.map_or(&[][..], |slice| &slice.clusters);
        let needs_list =
            target.clusters != listed || target.current.is_some_and(|slice| !entry_scores.agrees_with(slice));
        let is_settled = |slice: &Slice| match target.group {
            Some(group) => slice.group.as_ref() == Some(group),
            None => slice.is_terminating,
        };
        if !needs_list
            && reservations.before.is_none()
            && reservations.after.is_none()
            && target.current.is_some_and(is_settled)
        {
            return None;
        }
        let only_in =
            |these: &[ClusterId], those: &[ClusterId]| these.iter().copied().filter(|it| !those.contains(it)).collect();
        // A target is mostly its slice, in the same order. Only the clusters that break the order need a search.
        let mut rest = &target.clusters[..];
        let is_next =
            |id: &ClusterId, rest: &mut &[ClusterId]| rest.first() == Some(id) && rest.split_off_first().is_some();
        let skipped: Vec<_> = listed.iter().copied().filter(|id| !is_next(id, &mut rest)).collect();
        let (arriving, leaving) = (only_in(rest, listed), only_in(&skipped, &target.clusters));
        Some(Self { target, entry_scores, arriving, leaving, needs_list, reservations, begun: false })
    }

    /// The edit that reaches the target, except that the slice also lists `extra`.
    fn edit(&self, extra: &[ClusterId], fleet: &Fleet) -> Edit {
        let DesiredSlice { name, current, group, clusters } = self.target;
        let ids = clusters.iter().chain(extra).copied();
        let list = self.needs_list.then(|| Action::List(self.entry_scores.entries(ids, *current, fleet)));
        let first = match (current, *group) {
            (None, Some(group)) => Some(Action::Create(group.clone())),
            (Some(slice), Some(group)) if !self.begun && slice.group.as_ref() != Some(group) => {
                Some(Action::Label(group.clone()))
            }
            (Some(slice), None) if !slice.is_terminating => Some(Action::Delete),
            _ => None,
        };
        let list = list.filter(|_| first != Some(Action::Delete));
        let before = self.reservations.before.clone().filter(|_| !self.begun).map(Action::Hold);
        let after = self.reservations.after.clone().filter(|_| extra.is_empty()).map(Action::Hold);
        let actions = [first, before, list, after];
        let version = current.map(|slice| slice.version.clone());
        Edit { name: name.clone(), version, actions: actions.into_iter().flatten().collect() }
    }
}
