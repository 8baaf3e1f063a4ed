//! A short run for a Placement that takes every cluster that it may, into one group.
//!
//! There each cluster's place depends on that cluster alone. So a run need only judge the clusters that have changed
//! and edit their slices, at a cost that does not grow with the selection. It gives the very [`Run`] that a full one
//! would. Whatever it does not cover, such as a slice that comes or goes, is left to a full run.

use std::collections::BTreeMap;

use berth_crds::ocm::{DecisionGroupStatus, PlacementStatus};
use jiff::Timestamp;

use crate::decisions::entry_scores::EntryScores;
use crate::decisions::group::GroupId;
use crate::decisions::layout::{DesiredSlice, SLICE_CAPACITY, slices_for};
use crate::explain::status::{self, Satisfaction};
use crate::filter::taint::TaintResult;
use crate::index::decisions::{PlacementSlices, Slice};
use crate::index::fleet::{ClusterId, ClusterIds};
use crate::index::reservation::LiveReservations;
use crate::run::full::{CycleState, Recount, Run};
use crate::scheduler::work_queue::earlier;
use crate::score::select::{self, Selection};
use crate::spec::rules::{GroupSize, Rules};
use crate::{brake, brake::approval, decisions::edit, explain::event};

/// With more clusters in doubt than this, the next run is a full one.
const MAX_DIRTY: usize = 256;

/// Exists while the slices are plain, the status names them, and every cluster that is not in doubt is listed exactly
/// if it is to be selected.
pub struct DirtyClusters {
    ids: Vec<ClusterId>,
    /// When the last run was. Before that, and from `until`, tolerations may give other verdicts.
    since: Timestamp,
    until: Option<Timestamp>,
}

impl DirtyClusters {
    /// What a full run leaves open, if short runs can follow it.
    pub fn after(state: &CycleState, selection: &Selection) -> Option<Self> {
        let (slices, selected) = (state.slices, &selection.selected);
        plain_rules(state).filter(|_| brake::allows_all_removals(state, selection))?;
        let named = only_group(&state.placement.status)?.decisions.iter().map(String::as_str);
        if slices.overlaps() || !slices.slices().all(is_plain) || !slices.slices().map(|it| &*it.name).eq(named) {
            return None;
        }
        let ids = selected.not_in(slices.listed()).chain(slices.listed().not_in(selected));
        Self { ids: Vec::new(), since: state.now, until: selection.recheck_at }.with(ids.take(MAX_DIRTY + 1))
    }

    pub fn with(mut self, ids: impl IntoIterator<Item = ClusterId>) -> Option<Self> {
        self.ids.extend(ids);
        (self.ids.len() <= MAX_DIRTY).then_some(self)
    }

    /// For a slice that was there before, and that `moved` have entered or left.
    pub fn with_slice(self, slice: &Slice, moved: Vec<ClusterId>, slices: &PlacementSlices) -> Option<Self> {
        self.with(moved).filter(|_| is_plain(slice) && !slices.overlaps())
    }

    pub fn until(&self) -> Option<Timestamp> {
        self.until
    }
}

fn plain_rules<'a>(state: &CycleState<'a>) -> Option<&'a Rules> {
    let rules = state.rules().ok()?;
    let takes_all = rules.wanted.is_none() && rules.spread.is_empty() && rules.footprint.is_none();
    let is_one_group =
        rules.named_groups.is_empty() && matches!(rules.group_size, GroupSize::Percent(100) | GroupSize::Clusters(0));
    let holds_nothing = approval::held_since(&state.placement.status).is_none() && state.placement.approval.is_none();
    (takes_all && is_one_group && holds_nothing && rules.score_interval.is_none()).then_some(rules)
}

/// Whether a full run leaves the slice alone as long as its clusters stay.
fn is_plain(slice: &Slice) -> bool {
    slice.group.as_ref().is_some_and(|group| group.index == 0 && group.name.is_empty())
        && (1..=SLICE_CAPACITY).contains(&slice.clusters.len())
        && EntryScores::Names.agrees_with(slice)
        && slice.reservations.is_empty()
        && slice.is_well_named
        && !slice.is_terminating
}

fn only_group(status: &PlacementStatus) -> Option<&DecisionGroupStatus> {
    let [group] = &status.decision_groups[..] else { return None };
    Some(group).filter(|group| group.decision_group_index == 0 && group.decision_group_name.is_empty())
}

/// Brings `selected` up to date, and also returns what is still in doubt and the new picks. Without a result,
/// `selected` is of no use and a full run must follow.
pub fn run(
    state: &CycleState,
    mut dirty: DirtyClusters,
    selected: &mut ClusterIds,
) -> Option<(Run, DirtyClusters, Vec<ClusterId>)> {
    let &CycleState { placement, matches, slices, fleet, now, .. } = state;
    let rules = plain_rules(state).filter(|_| dirty.since <= now && dirty.until.is_none_or(|until| now < until))?;
    let mut selection = Selection { selected: std::mem::take(selected), ..Default::default() };
    dirty.since = now;
    dirty.ids.sort_by_key(|&id| (fleet.name(id), id));
    dirty.ids.dedup();
    dirty.ids.retain(|&id| {
        let is_listed = slices.listed().contains(id);
        let verdict =
            matches.matched.contains(id).then(|| select::check_taints(state, id, &rules.tolerations, is_listed));
        let stays = matches!(verdict, Some(TaintResult::Tolerated { .. }));
        match verdict {
            Some(TaintResult::Tolerated { until, .. }) => dirty.until = earlier(dirty.until, until),
            Some(TaintResult::Untolerated { by }) => selection.untolerated.extend([(id, by)]),
            None => {}
        }
        selection.selected.set(id, stays);
        stays != is_listed
    });
    if !brake::allows_all_removals(state, &selection)
        || slices.slices().nth(slices_for(selection.selected.count())).is_some()
    {
        return None;
    }
    let (gone, new): (Vec<_>, Vec<_>) = dirty.ids.iter().partition(|&&id| slices.listed().contains(id));

    let group = GroupId::default();
    let targets = arrange(slices, &group, &gone, &new)?;
    let waves = edit::waves(&targets, EntryScores::Names, &LiveReservations::none(state), fleet);
    let mut status = status::describe(placement, &[], None, Satisfaction::of(&selection, rules, matches), now);
    brake::record(state, &selection, &mut status);
    status::observe(&mut status, placement.generation);
    let (count, written) = (selection.selected.count() as i32, only_group(&placement.status)?);
    let is_miscounted = (placement.status.number_of_selected_clusters, written.cluster_count) != (count, count);
    let is_outdated = is_miscounted || placement.status.conditions != status.conditions;
    let events = event::of(&waves, gone, state, &selection);
    *selected = selection.selected;
    let mut run = Run::new(state, waves, None, events);
    run.recount = is_outdated.then_some(Recount { count, conditions: status.conditions });
    Some((run, dirty, new))
}

/// The targets of the slices that change, in order, unless a slice would be emptied or another is needed.
fn arrange<'a>(
    slices: &'a PlacementSlices,
    group: &'a GroupId,
    gone: &[ClusterId],
    new: &[ClusterId],
) -> Option<Vec<DesiredSlice<'a>>> {
    let mut changed = BTreeMap::new();
    for &id in gone {
        let slice = slices.slice_of(id)?;
        changed.insert(slice.position(), slice);
    }
    changed.extend(slices.not_full().take(new.len()).map(|slice| (slice.position(), slice)));
    let (mut targets, mut newcomers) = (Vec::new(), new.iter());
    for slice in changed.into_values() {
        let mut clusters: Vec<_> = slice.clusters.iter().copied().filter(|id| !gone.contains(id)).collect();
        if clusters.is_empty() {
            return None;
        }
        clusters.extend(newcomers.by_ref().take(SLICE_CAPACITY - clusters.len()));
        targets.push(DesiredSlice { name: slice.name.clone(), current: Some(slice), group: Some(group), clusters });
    }
    (newcomers.len() == 0).then_some(targets)
}
