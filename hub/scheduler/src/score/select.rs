//! Selects among the clusters that match a Placement's predicates.
//!
//! One *pass* filters by taints and capacity, scores what is left and takes the best. Its result depends on which
//! clusters are already selected, through Steady and the taint effects. So the pass is repeated on its own result
//! until that is stable. A second run then changes nothing, and no short-lived selection is ever written.

use std::collections::HashMap;

use super::candidate::{Candidate, Cutoff, PINNED, best, capacity_bonus};
use super::selection::Selection;
use super::spread;
use super::table::ScoreTable;
use crate::cycle_state::CycleState;
use crate::filter::taint::{self, TaintFilter};
use crate::index::{ClusterId, ClusterIds, Fleet};
use crate::spec::Rules;
use crate::util::earlier;

/// Nearly every selection is stable by its second pass.
const MAX_PASSES: usize = 16;

/// The selection, with the scores that its clusters have once it is written.
pub fn select<'a>(state: &CycleState<'a>) -> Selection<'a> {
    select_with_reserved(state, &ClusterIds::default())
}

/// Like [`select`], where the clusters in which a slot is `reserved` for the Placement count as already selected.
pub fn select_with_reserved<'a>(state: &CycleState<'a>, reserved: &ClusterIds) -> Selection<'a> {
    let Ok(rules) = state.rules() else { return keep_previous(state) };
    let mut already_selected = state.slices.listed().clone();
    already_selected.add_all(reserved);
    let mut passes = passes(state, rules, already_selected);
    let last = passes.pop().expect("there is always a pass");
    if last.table.is_none() || last.selected == last.already_selected {
        return last;
    }
    // The passes go round in a loop, as with a negative weight for Steady. Stop at the selection where the loop starts.
    let recheck_at = passes.iter().map(|pass| pass.recheck_at).fold(last.recheck_at, earlier);
    match passes.into_iter().find(|pass| pass.already_selected == last.selected) {
        Some(loop_start) => Selection { selected: last.selected, cutoff: None, recheck_at, ..loop_start },
        None => Selection { cutoff: None, recheck_at, never_converged: true, ..last },
    }
}

/// The same selection, with the scores of the first pass that reached it. Those show why the clusters were chosen.
pub fn select_for_explanation<'a>(state: &CycleState<'a>) -> Selection<'a> {
    let Ok(rules) = state.rules() else { return keep_previous(state) };
    let mut passes = passes(state, rules, state.slices.listed().clone());
    let outcome = &passes[passes.len() - 1].selected;
    let first = passes.iter().position(|pass| pass.selected == *outcome).unwrap_or(0);
    passes.swap_remove(first)
}

/// For a Placement that cannot be scheduled: its listed clusters, apart from those that are no longer in its sets.
fn keep_previous<'a>(state: &CycleState<'a>) -> Selection<'a> {
    Selection { selected: state.slices.listed().also_in(&state.matches.available).collect(), ..Default::default() }
}

fn passes<'a>(state: &CycleState<'a>, rules: &'a Rules, already_selected: ClusterIds) -> Vec<Selection<'a>> {
    let mut passes = vec![pass(state, rules, already_selected)];
    while passes.len() < MAX_PASSES {
        let last = &passes[passes.len() - 1];
        // A pass that needed no scores took every candidate, and so would the next.
        if last.table.is_none() || passes.iter().any(|pass| pass.already_selected == last.selected) {
            break;
        }
        passes.push(pass(state, rules, last.selected.clone()));
    }
    passes
}

fn pass<'a>(state: &CycleState<'a>, rules: &'a Rules, already_selected: ClusterIds) -> Selection<'a> {
    let TaintFilter { candidates, untolerated, avoided, unreadable, recheck_at } =
        taint::filter(&state.matches.matched, &already_selected, rules, state.fleet, state.now);
    let mut selection =
        Selection { already_selected, candidates, untolerated, avoided, recheck_at, ..Default::default() };
    filter_by_capacity(state, &mut selection);

    let candidate_count = selection.candidates.count();
    let wanted = rules.wanted.map_or(candidate_count, |wanted| wanted.min(candidate_count));
    if wanted == 0 {
        return selection;
    }
    let takes_all = wanted == candidate_count && !rules.spread.iter().any(spread::is_hard);
    if takes_all {
        selection.selected = selection.candidates.clone();
        if rules.score_interval.is_none() {
            return selection;
        }
    }
    if rules.footprint.is_some() {
        selection.bonuses.extend(selection.already_selected.also_in(&selection.candidates).map(|id| (id, PINNED)));
    }
    let mut table = ScoreTable::new(state, rules, &selection.candidates, &selection.already_selected);
    if !takes_all {
        // Unreadable clusters cannot be scored. They keep their places, and the others compete for the rest.
        let fixed = state.fleet.first_by_name(unreadable.into_iter(), wanted);
        choose(&mut selection, &mut table, &Quota { wanted, fixed, rules, fleet: state.fleet });
    }
    selection.recheck_at = earlier(selection.recheck_at, table.recheck_at(&selection.candidates));
    selection.table = Some(table);
    selection
}

/// Under a Footprint, capacity decides which cluster is newly selected, and a selected cluster keeps its place.
fn filter_by_capacity(state: &CycleState, selection: &mut Selection) {
    let Some(capacity) = state.capacity_view() else { return };
    let result = capacity.filter(&mut selection.candidates, &selection.already_selected);
    selection.bonuses.extend(result.passed.iter().map(|(id, free)| (*id, capacity_bonus(free))));
    selection.no_capacity = result.dropped;
    selection.recheck_at = earlier(selection.recheck_at, result.recheck_at);
}

/// Selects the best candidates.
///
/// Balance follows other Placements' decisions, so by default it must not cost a healthy cluster its place. A selected
/// cluster is therefore displaced only if it would also be displaced without Balance.
fn choose(selection: &mut Selection, table: &mut ScoreTable, quota: &Quota) {
    let mut choice = quota.fill(selection.scored_candidates(table));
    let still_eligible = selection.already_selected.also_in(&selection.candidates);
    let displaced: ClusterIds = still_eligible.filter(|&id| !choice.clusters.contains(id)).collect();
    let replaces_a_cluster = !displaced.is_empty() && !choice.clusters.is_subset(&selection.already_selected);

    let mut last_without_balance = None;
    if replaces_a_cluster && quota.rules.balances_new_picks_only {
        let unbalanced = quota.fill(selection.candidates_without_balance(table));
        last_without_balance = unbalanced.last;
        if displaced.also_in(&unbalanced.clusters).next().is_some() {
            let protected = selection.already_selected.also_in(&unbalanced.clusters);
            selection.bonuses.extend(protected.map(|id| (id, PINNED)));
            let pinned = quota.fill(selection.scored_candidates(table));
            selection.refused_moves = choice.clusters.not_in(&pinned.clusters).collect();
            choice = pinned;
        }
    }
    selection.cutoff = choice.last.map(|last| Cutoff { last, without_balance: last_without_balance });
    selection.selected = choice.clusters;
    table.spread = choice.spread_scores;
}

/// How many clusters to select.
struct Quota<'a> {
    wanted: usize,
    /// The clusters that are selected whatever their scores. They count towards `wanted`.
    fixed: Vec<ClusterId>,
    rules: &'a Rules,
    fleet: &'a Fleet,
}

#[derive(Default)]
struct Choice {
    clusters: ClusterIds,
    /// The lowest-ranked of them. Absent under spread constraints, where rank alone does not decide.
    last: Option<Candidate>,
    /// Empty without spread constraints.
    spread_scores: HashMap<ClusterId, i64>,
}

impl Quota<'_> {
    fn fill(&self, candidates: impl Iterator<Item = Candidate>) -> Choice {
        let candidates = candidates.filter(|candidate| !self.fixed.contains(&candidate.id));
        let count = self.wanted - self.fixed.len();
        let mut choice = Choice::default();
        if self.rules.spread.is_empty() && count > 0 {
            let best = best(candidates, count, self.fleet);
            choice.clusters = best.iter().map(|candidate| candidate.id).collect();
            choice.last = best.last().copied();
        } else {
            (choice.clusters, choice.spread_scores) =
                spread::select(candidates.collect(), count, self.rules, self.fleet);
        }
        for &id in &self.fixed {
            choice.clusters.set(id, true);
        }
        choice
    }
}
