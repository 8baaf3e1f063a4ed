//! A run that considers only the clusters that have changed.
//!
//! This works for a Placement that selects every cluster that passes its filters, into one group. There, whether a
//! cluster is selected depends on that cluster alone, so the cost need not grow with the size of the selection. The
//! result is exactly that of a full run. Anything else, such as creating or deleting a slice, is left to a full run.

use std::collections::BTreeMap;

use berth_crds::ocm::{DecisionGroupStatus, PlacementStatus};
use jiff::Timestamp;

use super::writes::{Run, StatusCounts};
use crate::brake;
use crate::cycle_state::CycleState;
use crate::decisions::layout::slices_for;
use crate::decisions::{DesiredSlice, EntryScores, LiveReservations, edit};
use crate::explain::{changes, event, status};
use crate::filter::taint::{self, TaintResult};
use crate::index::{ClusterId, ClusterIds, GroupId, PlacementSlices, SLICE_CAPACITY, Slice};
use crate::score::Selection;
use crate::spec::{GroupSize, Rules};
use crate::util::earlier;

/// With more dirty clusters than this, the next run is a full one.
const MAX_DIRTY: usize = 256;

/// The clusters that an incremental run must look at.
///
/// A Placement has this only while an incremental run is possible, which takes three things:
/// - Each of its slices is plain, as [`is_plain`] defines it, and no cluster is listed twice.
/// - Its status names exactly those slices.
/// - The slices are right about every cluster that is not dirty.
pub struct DirtyClusters {
    ids: Vec<ClusterId>,
    /// The time of the last run. If the clock goes back past it, an expired toleration may apply again.
    valid_from: Timestamp,
    /// When the first toleration expires that a selected cluster relies on.
    valid_until: Option<Timestamp>,
}

impl DirtyClusters {
    /// The clusters that a full run's writes add or remove. Returns `None` if no incremental run can follow it.
    pub fn after_full_run(state: &CycleState, selection: &Selection) -> Option<Self> {
        incremental_rules(state)?;
        if !brake::allows_all_removals(state, selection) {
            return None;
        }
        let slices = state.slices;
        let names_in_status = only_group(&state.placement.status)?.decisions.iter().map(String::as_str);
        let is_named_in_status = || slices.iter().map(|slice| &*slice.name).eq(names_in_status);
        if slices.has_duplicates() || !slices.iter().all(is_plain) || !is_named_in_status() {
            return None;
        }
        let added = selection.selected.not_in(slices.listed());
        let removed = slices.listed().not_in(&selection.selected);
        let clean = Self { ids: Vec::new(), valid_from: state.now, valid_until: selection.recheck_at };
        clean.with(added.chain(removed).take(MAX_DIRTY + 1))
    }

    /// Adds dirty clusters. Returns `None` if they are too many.
    pub fn with(mut self, ids: impl IntoIterator<Item = ClusterId>) -> Option<Self> {
        self.ids.extend(ids);
        (self.ids.len() <= MAX_DIRTY).then_some(self)
    }

    /// Adds the clusters that an update to `slice` has `changed`. Returns `None` if it rules out an incremental run.
    pub fn with_slice_update(self, slice: &Slice, changed: Vec<ClusterId>, slices: &PlacementSlices) -> Option<Self> {
        if is_plain(slice) && !slices.has_duplicates() { self.with(changed) } else { None }
    }

    pub fn valid_until(&self) -> Option<Timestamp> {
        self.valid_until
    }

    /// Filters each dirty cluster and updates `selection`. Those about which the slices are wrong stay dirty, in name
    /// order, until their write is seen.
    fn reselect<'a>(&mut self, state: &CycleState<'a>, rules: &Rules, selection: &mut Selection<'a>) {
        let fleet = state.fleet;
        self.valid_from = state.now;
        self.ids.sort_by_key(|&id| (fleet.name(id), id));
        self.ids.dedup();
        self.ids.retain(|&id| {
            let is_listed = state.slices.listed().contains(id);
            let mut is_selected = false;
            if state.matches.matched.contains(id)
                && let Some(cluster) = fleet.cluster(id)
            {
                match taint::check_cluster(cluster, &rules.tolerations, is_listed, state.now) {
                    TaintResult::Tolerated { until, .. } => {
                        is_selected = true;
                        self.valid_until = earlier(self.valid_until, until);
                    }
                    TaintResult::Untolerated { by } => {
                        selection.untolerated.insert(id, by);
                    }
                }
            }
            selection.selected.set(id, is_selected);
            is_selected != is_listed
        });
    }
}

/// The Placement's rules, if they allow an incremental run.
fn incremental_rules<'a>(state: &CycleState<'a>) -> Option<&'a Rules> {
    let rules = state.rules().ok()?;
    let takes_all = rules.wanted.is_none() && rules.spread.is_empty() && rules.footprint.is_none();
    let is_one_group =
        rules.named_groups.is_empty() && matches!(rules.group_size, GroupSize::Percent(100) | GroupSize::Clusters(0));
    let holds_nothing = brake::held_since(&state.placement.status).is_none() && state.placement.approval.is_none();
    (takes_all && is_one_group && holds_nothing && rules.score_interval.is_none()).then_some(rules)
}

/// Whether a full run would leave the slice alone as long as its clusters stay selected.
fn is_plain(slice: &Slice) -> bool {
    slice.group.as_ref().is_some_and(|group| group.index == 0 && group.name.is_empty())
        && (1..=SLICE_CAPACITY).contains(&slice.clusters.len())
        && EntryScores::Omitted.agrees_with(slice)
        && slice.reservations.is_empty()
        && slice.is_well_named
        && !slice.is_terminating
}

/// The status's decision group, if it has just the default one.
fn only_group(status: &PlacementStatus) -> Option<&DecisionGroupStatus> {
    let [group] = &status.decision_groups[..] else { return None };
    (group.decision_group_index == 0 && group.decision_group_name.is_empty()).then_some(group)
}

pub struct Outcome {
    pub run: Run,
    pub selected: ClusterIds,
    /// The selected clusters that are not listed yet.
    pub added: Vec<ClusterId>,
    pub dirty: DirtyClusters,
}

/// `selected` is the selection of the last run. Returns `None` if a full run is needed.
pub fn run(state: &CycleState, mut dirty: DirtyClusters, selected: ClusterIds) -> Option<Outcome> {
    let CycleState { placement, slices, fleet, now, .. } = *state;
    let rules = incremental_rules(state)?;
    if now < dirty.valid_from || dirty.valid_until.is_some_and(|until| until <= now) {
        return None;
    }
    let mut selection = Selection { selected, ..Default::default() };
    dirty.reselect(state, rules, &mut selection);
    let has_surplus_slice = slices.count() > slices_for(selection.selected.count());
    if has_surplus_slice || !brake::allows_all_removals(state, &selection) {
        return None;
    }

    let (removed, added): (Vec<_>, Vec<_>) = dirty.ids.iter().partition(|&&id| slices.listed().contains(id));
    let group = GroupId::default();
    let changed_slices = arrange(slices, &group, &removed, &added)?;
    let waves = edit::waves(&changed_slices, EntryScores::Omitted, &LiveReservations::none(state), fleet);

    // The names of the slices stay, so only the conditions are built anew.
    let conditions = status::describe(state, &selection, &[]).status.conditions;
    let count = selection.selected.count() as i32;
    let is_outdated = placement.status.number_of_selected_clusters != count
        || only_group(&placement.status)?.cluster_count != count
        || placement.status.conditions != conditions;
    let changes = changes::describe(state, &selection, &added, removed);
    let events = event::for_edits(state, &selection, &waves, changes.as_ref());
    let mut run = Run::new(state, waves, events, changes);
    run.status_counts = is_outdated.then_some(StatusCounts { count, conditions });
    Some(Outcome { run, selected: selection.selected, added, dirty })
}

/// Lays out only the slices that change. Returns `None` if one would become empty, or a new one is needed.
fn arrange<'a>(
    slices: &'a PlacementSlices,
    group: &'a GroupId,
    removed: &[ClusterId],
    added: &[ClusterId],
) -> Option<Vec<DesiredSlice<'a>>> {
    let mut affected = BTreeMap::new();
    for &id in removed {
        let slice = slices.slice_of(id)?;
        affected.insert(slice.position(), slice);
    }
    affected.extend(slices.not_full().take(added.len()).map(|slice| (slice.position(), slice)));

    let mut new_clusters = added.iter().copied();
    let mut changed = Vec::new();
    for slice in affected.into_values() {
        let clusters: Vec<_> = slice.clusters.iter().copied().filter(|id| !removed.contains(id)).collect();
        if clusters.is_empty() {
            return None;
        }
        let mut desired = DesiredSlice { name: slice.name.clone(), current: Some(slice), group: Some(group), clusters };
        desired.fill_from(&mut new_clusters);
        changed.push(desired);
    }
    (new_clusters.len() == 0).then_some(changed)
}
