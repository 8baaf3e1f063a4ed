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
use crate::cycle_state::CycleState;
use crate::decisions::layout::slices_for;
use crate::decisions::{DesiredSlice, EntryScores, LiveReservations, edit, new_reservations};
use crate::explain::{changes, event, status};
use crate::filter::taint::{self, TaintResult};
use crate::index::ClusterIds;
use crate::score::{self, Selection};
use crate::spec::Rules;
use crate::util::earlier;

/// `selected` is the selection of the last run. Returns `None` if a full run is needed.
pub fn run<'a>(
    state: &CycleState<'a>,
    mut dirty: DirtyClusters,
    selected: ClusterIds,
    debounce: Option<&mut RemovalDebounce>,
) -> Option<Outcome<'a>> {
    let CycleState { placement, slices, fleet, now, .. } = *state;
    let rules = incremental_rules(state)?;
    if now < dirty.valid_from || dirty.valid_until.is_some_and(|until| until <= now) || slices.has_duplicates() {
        return None;
    }
    dirty.valid_from = now;
    let mut selection = if rules.footprint.is_some() {
        // Free slots change without their cluster, so all are filtered again. That works on whole bit sets.
        let selection = score::select(state);
        let (selected, listed) = (&selection.selected, slices.listed());
        dirty = dirty.with(selected.not_in(listed).chain(listed.not_in(selected)))?;
        selection
    } else {
        reselect(state, rules, &dirty, selected)
    };
    dirty.valid_until = selection.recheck_at;
    brake::apply(state, &mut selection, debounce);
    if selection.selected.is_empty() || !selection.held.is_empty() {
        return None;
    }

    dirty.ids.sort_unstable();
    dirty.ids.dedup();
    let mut moves = regroup::destinations(state, rules, &selection, &dirty.ids)?;
    moves.retain(|&(id, group)| group != slices.group_of(id));
    moves.sort_by_key(|&(id, _)| fleet.name(id));
    let (changed_slices, groups) = arrange(state, &moves)?;
    let reservations = new_reservations(state, &selection);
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

/// Filters each dirty cluster again.
fn reselect<'a>(state: &CycleState<'a>, rules: &Rules, dirty: &DirtyClusters, selected: ClusterIds) -> Selection<'a> {
    let mut selection = Selection { selected, recheck_at: dirty.valid_until, ..Default::default() };
    for &id in &dirty.ids {
        selection.selected.set(id, false);
        let Some(cluster) = state.fleet.cluster(id).filter(|_| state.matches.matched.contains(id)) else { continue };
        match taint::check_cluster(cluster, &rules.tolerations, state.slices.listed().contains(id), state.now) {
            TaintResult::Tolerated { until, .. } => {
                selection.selected.set(id, true);
                selection.recheck_at = earlier(selection.recheck_at, until);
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
