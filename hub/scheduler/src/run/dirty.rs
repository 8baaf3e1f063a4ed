//! The clusters that an incremental run must look at, and whether there can be such a run.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use crate::brake;
use crate::cycle_state::CycleState;
use crate::decisions::{DesiredSlice, EntryScores};
use crate::index::{ClusterId, Fleet, SLICE_CAPACITY, Slice};
use crate::score::Selection;
use crate::spec::Rules;

/// With more dirty clusters than this, the next run is a full one.
const MAX_DIRTY: usize = 256;

/// A Placement has this only while an incremental run is possible, which takes three things:
/// - Each of its slices is plain, as [`is_plain`] defines it.
/// - Its groups are numbered as a run numbers them, and its status names exactly their slices.
/// - Each cluster that is not dirty is listed if it should be, and under the right group name. Where a name has several
///   groups, those clusters are in name order from one to the next.
pub struct DirtyClusters {
    pub(super) ids: Vec<ClusterId>,
    /// The slices that are plain but for a reservation of a cluster that they do not list. A slice is so between the write
    /// of its reservations and that of its entries. There is no incremental run meanwhile.
    pub(super) half_written: BTreeSet<Arc<str>>,
    /// The time of the last run. If the clock goes back past it, an expired toleration may apply again.
    pub(super) valid_from: Timestamp,
    /// When the first toleration expires that a selected cluster relies on, or a reservation that keeps one out.
    pub(super) valid_until: Option<Timestamp>,
}

impl DirtyClusters {
    /// The clusters that a full run adds, moves or no longer selects. Returns `None` if no incremental run can follow it.
    pub fn after_full_run(
        state: &CycleState,
        selection: &Selection,
        desired: &[DesiredSlice],
        valid_until: Option<Timestamp>,
    ) -> Option<Self> {
        incremental_rules(state)?;
        let keeps_its_place = |slice: &DesiredSlice| {
            slice.current.is_some_and(|current| {
                slice.group.is_some()
                    && current.group.as_ref() == slice.group
                    && is_plain(current)
                    && lists_what_it_reserves(current, state.fleet, state.now)
            })
        };
        if !selection.held.is_empty() || state.slices.has_duplicates() || !desired.iter().all(keeps_its_place) {
            return None;
        }
        let groups = desired.chunk_by(|left, right| left.group == right.group);
        let in_status = &state.placement.status.decision_groups;
        let is_in_status = groups.clone().count() == in_status.len()
            && groups.zip(in_status).all(|(slices, written)| {
                let id = (written.decision_group_index as u32, written.decision_group_name.as_str());
                slices[0].group.is_some_and(|group| (group.index, &*group.name) == id)
                    && slices.iter().map(|slice| &*slice.name).eq(&written.decisions)
            });
        let changing = desired.iter().filter(|slice| slice.clusters != slice.current_clusters());
        let arriving =
            changing.flat_map(|slice| slice.clusters.iter().filter(|id| !slice.current_clusters().contains(id)));
        let unselected = state.slices.listed().not_in(&selection.selected);
        let clean = is_in_status.then(|| Self {
            ids: Vec::new(),
            half_written: BTreeSet::new(),
            valid_from: state.now,
            valid_until,
        })?;
        clean.with(arriving.copied().chain(unselected).take(MAX_DIRTY + 1))
    }

    /// Adds dirty clusters. Returns `None` if they are too many.
    pub fn with(mut self, ids: impl IntoIterator<Item = ClusterId>) -> Option<Self> {
        self.ids.extend(ids);
        if self.ids.len() > MAX_DIRTY {
            self.ids.sort_unstable();
            self.ids.dedup();
        }
        (self.ids.len() <= MAX_DIRTY).then_some(self)
    }

    /// Adds the clusters that an update to `slice` has `changed`. Returns `None` if it rules out an incremental run.
    pub fn with_slice_update(mut self, slice: &Slice, changed: Vec<ClusterId>, fleet: &Fleet) -> Option<Self> {
        if lists_what_it_reserves(slice, fleet, self.valid_from) {
            self.half_written.remove(&slice.name);
        } else {
            self.half_written.insert(slice.name.clone());
        }
        if is_plain(slice) { self.with(changed) } else { None }
    }
}

/// The Placement's rules, if they allow an incremental run.
pub(super) fn incremental_rules<'a>(state: &CycleState<'a>) -> Option<&'a Rules> {
    let rules = state.rules().ok()?;
    let mut names = HashSet::new();
    let names_differ = rules.named_groups.iter().all(|(name, _)| !name.is_empty() && names.insert(name));
    let holds_nothing = brake::held_since(&state.placement.status).is_none() && state.placement.approval.is_none();
    (rules.takes_all() && names_differ && holds_nothing && rules.score_interval.is_none()).then_some(rules)
}

/// Whether a full run would leave the slice's entries alone, as long as its clusters stay in its group.
fn is_plain(slice: &Slice) -> bool {
    (1..=SLICE_CAPACITY).contains(&slice.clusters.len())
        && EntryScores::Omitted.agrees_with(slice)
        && slice.is_well_named
        && !slice.is_terminating
}

/// Whether it would leave the slice's reservations alone from `now` on.
fn lists_what_it_reserves(slice: &Slice, fleet: &Fleet, now: Timestamp) -> bool {
    // Both lists are in name order, so each search goes on where the last has ended.
    let mut names = slice.clusters.iter().map(|&id| &**fleet.name(id));
    let mut live = slice.reservations.iter().filter(|reservation| reservation.is_live(now));
    live.all(|reservation| names.any(|name| name == &*reservation.cluster))
}
