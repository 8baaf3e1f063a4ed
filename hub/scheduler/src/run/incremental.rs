//! A run that lays out only the clusters that have changed.
//!
//! This works for a Placement that selects every cluster that passes its filters. There, whether a cluster is selected
//! depends on that cluster alone, so the cost need not grow with the size of the selection. The result is exactly that of
//! a full run. Anything else, such as creating or deleting a slice or holding removals, is left to a full run.

use std::collections::BTreeMap;

use super::dirty::{DirtyClusters, incremental_rules};
use super::regroup::{self, Destination};
use super::writes::{Outcome, Run, StatusCounts};
use crate::brake::{self, RemovalDebounce};
use crate::capacity::WithoutCapacity;
use crate::cycle_state::CycleState;
use crate::decisions::layout::slices_for;
use crate::decisions::{DesiredSlice, EntryScores, LiveReservations, edit, new_reservations};
use crate::explain::{changes, event, status};
use crate::filter::taint::{TaintResult, Tolerations};
use crate::index::{ClusterId, ClusterIds};
use crate::score::Selection;
use crate::spec::Rules;
use crate::util::earlier;

/// What an incremental run takes over from the last run.
#[derive(Default)]
pub struct Previous {
    pub selected: ClusterIds,
    pub no_capacity: WithoutCapacity,
}

/// Returns `None` if a full run is needed.
pub fn run<'a>(
    state: &CycleState<'a>,
    mut dirty: DirtyClusters,
    previous: Previous,
    debounce: Option<&mut RemovalDebounce>,
) -> Option<Outcome<'a>> {
    let CycleState { placement, slices, fleet, now, .. } = *state;
    let rules = usable_rules(state, &dirty)?;
    dirty.valid_from = now;
    dirty.ids.sort_unstable();
    dirty.ids.dedup();
    let mut selection = reselect(state, rules, &dirty, previous);
    dirty.valid_until = selection.recheck_at;
    brake::apply(state, &mut selection, debounce);
    if selection.selected.is_empty() || !selection.held.is_empty() {
        return None;
    }

    let mut moves = regroup::destinations(state, rules, &selection, &dirty.ids)?;
    moves.retain(|&(id, group)| group != slices.group_of(id));
    moves.sort_by_key(|&(id, _)| fleet.name(id));
    let (changed_slices, groups) = arrange(state, &moves)?;
    let reservations = new_reservations(state, newly_selected(state, &dirty, &selection));
    let live = LiveReservations::new(state, &changed_slices, &reservations);
    let waves = edit::waves(&changed_slices, EntryScores::Omitted, &live, fleet);

    let moved = || moves.iter().map(|(id, _)| *id);
    let added = Vec::from_iter(moved().filter(|&id| !slices.listed().contains(id)));
    let removed = moves.iter().filter(|(_, group)| group.is_none()).map(|(id, _)| *id).collect();
    let changes = changes::describe(state, &selection, &added, removed);
    let events = event::for_edits(state, &selection, &waves, changes.as_ref());
    let mut run = Run::new(state, waves, events, changes);
    // The names of the slices stay, so only the conditions are built anew.
    let counts = StatusCounts { groups, conditions: status::describe(state, &selection, &[]).status.conditions };
    run.status_counts = Some(counts).filter(|counts| !counts.are_those_of(&placement.status));

    // Those about which the slices are wrong stay dirty until their write is seen.
    dirty.ids.clear();
    let dirty = dirty.with(moved().chain(selection.kept.iter()));
    Some(Outcome { run, selection, added, reservations, dirty })
}

/// The clusters that an incremental run would newly select now. Returns `None` if it takes a full run to tell.
pub fn demand(state: &CycleState, dirty: &DirtyClusters) -> Option<ClusterIds> {
    let selection = reselect(state, usable_rules(state, dirty)?, dirty, Previous::default());
    Some(newly_selected(state, dirty, &selection).collect())
}

/// The Placement's rules, if only its dirty clusters can have changed.
fn usable_rules<'a>(state: &CycleState<'a>, dirty: &DirtyClusters) -> Option<&'a Rules> {
    let is_valid = dirty.valid_from <= state.now && dirty.valid_until.is_none_or(|until| state.now < until);
    incremental_rules(state).filter(|_| is_valid && dirty.half_written.is_empty() && !state.slices.has_duplicates())
}

/// Every cluster that is selected and not listed is dirty. One may come twice, and its reservations then replace each other.
fn newly_selected(state: &CycleState, dirty: &DirtyClusters, selection: &Selection) -> impl Iterator<Item = ClusterId> {
    dirty.ids.iter().copied().filter(|&id| selection.selected.contains(id) && !state.slices.listed().contains(id))
}

/// Filters each dirty cluster again.
fn reselect<'a>(state: &CycleState<'a>, rules: &Rules, dirty: &DirtyClusters, previous: Previous) -> Selection<'a> {
    let Previous { selected, no_capacity } = previous;
    let mut selection = Selection { selected, no_capacity, recheck_at: dirty.valid_until, ..Default::default() };
    let (capacity, tolerations) = (state.capacity_view(), Tolerations::of(rules));
    for &id in &dirty.ids {
        selection.selected.set(id, false);
        selection.no_capacity.set(id, None);
        let Some(cluster) = state.fleet.cluster(id).filter(|_| state.matches.matched.contains(id)) else { continue };
        let is_listed = state.slices.listed().contains(id);
        match tolerations.check(cluster, is_listed, state.now) {
            TaintResult::Tolerated { until, .. } => {
                let slots = capacity.as_ref().filter(|_| !is_listed).map(|capacity| capacity.of_cluster(id));
                let lack = slots.as_ref().and_then(|slots| slots.free_slots().err());
                selection.selected.set(id, lack.is_none());
                selection.no_capacity.set(id, lack);
                selection.recheck_at = earlier(selection.recheck_at, until);
                selection.recheck_at = earlier(selection.recheck_at, slots.and_then(|slots| slots.freed_at()));
            }
            TaintResult::Untolerated { by } => _ = selection.untolerated.insert(id, by),
        }
    }
    selection
}

/// The slices that `moves` change, and the number of clusters in each group afterwards. `moves` are in name order.
///
/// Returns `None` if a slice would become empty or surplus, or a new one is needed.
fn arrange<'a>(state: &CycleState<'a>, moves: &[Destination<'a>]) -> Option<(Vec<DesiredSlice<'a>>, Vec<i32>)> {
    let slices = state.slices;
    let mut arriving = vec![Vec::new(); slices.groups().len()];
    let mut leaving = vec![BTreeMap::<_, Vec<_>>::new(); slices.groups().len()];
    for &(id, group) in moves {
        if let Some(group) = group {
            arriving.get_mut(group.index as usize)?.push(id);
        }
        if slices.listed().contains(id) {
            let slice = slices.slice_of(id)?;
            leaving.get_mut(slice.group.as_ref()?.index as usize)?.entry(slice.position()).or_default().push(id);
        }
    }
    let (mut changed, mut counts) = (Vec::new(), Vec::new());
    for (((id, group), arriving), mut leaving) in slices.groups().iter().zip(arriving).zip(leaving) {
        let count = group.clusters + arriving.len() - leaving.values().map(Vec::len).sum::<usize>();
        if group.all.len() != slices_for(count) {
            return None;
        }
        counts.push(count as i32);
        for position in group.not_full.iter().take(arriving.len()) {
            leaving.entry(position.clone()).or_default();
        }
        let mut arriving = arriving.into_iter();
        for (position, leaving) in leaving {
            let slice = slices.get(&position)?;
            let clusters = Vec::from_iter(slice.clusters.iter().copied().filter(|id| !leaving.contains(id)));
            if clusters.is_empty() {
                return None;
            }
            let mut desired =
                DesiredSlice { name: slice.name.clone(), current: Some(slice), group: Some(id), clusters };
            desired.fill_from(&mut arriving);
            changed.push(desired);
        }
    }
    Some((changed, counts))
}
