//! Chooses among the clusters that match a Placement's predicates.
//!
//! A choice depends on what is already selected, through Steady and the taint effects. So it is made again on its
//! own result until it repeats. A second run therefore changes nothing, and no passing pick is ever written.

use std::collections::HashMap;

use berth_crds::ocm::{Taint, Toleration};
use jiff::Timestamp;

use crate::capacity::index::{Footprint, NoCapacity};
use crate::filter::taint::{self, TaintResult};
use crate::index::fleet::{ClusterId, ClusterIds, Fleet};
use crate::run::full::CycleState;
use crate::scheduler::work_queue::earlier;
use crate::score::spread;
use crate::score::table::{Candidate, Cutoff, OWN_RESERVATION, PER_SLOT, PINNED, ScoreTable};
use crate::spec::rules::Rules;

/// Nearly every choice repeats by its second pass.
const MAX_PASSES: usize = 16;

/// What became of the clusters that matched the predicates.
#[derive(Default)]
pub struct Selection<'a> {
    /// The clusters that counted as already selected.
    pub already_selected: ClusterIds,
    /// Those that a taint excluded, each with that taint.
    pub untolerated: HashMap<ClusterId, &'a Taint>,
    /// Those that a taint ranks last.
    pub avoided: HashMap<ClusterId, &'a Taint>,
    /// Those that have no free slot for the Footprint.
    pub no_capacity: HashMap<ClusterId, NoCapacity>,
    /// What a candidate has on top of its total: for its room under a Footprint, or because it keeps its place.
    pub bonuses: HashMap<ClusterId, i64>,
    pub candidates: ClusterIds,
    /// Absent if no score was needed.
    pub table: Option<ScoreTable<'a>>,
    pub selected: ClusterIds,
    /// The clusters that are not selected, but that the brake does not let go yet.
    pub kept: ClusterIds,
    /// Those of them that need approval.
    pub held: ClusterIds,
    /// The clusters that would have taken a selected one's place, if Balance were allowed to move picks.
    pub refused_moves: ClusterIds,
    /// Present if a cluster that ranks below it can have no bearing on the selection.
    pub cutoff: Option<Cutoff>,
    /// When the selection may change with no other event.
    pub recheck_at: Option<Timestamp>,
    /// Whether the choice never repeated.
    pub never_converged: bool,
}

impl Selection<'_> {
    /// The clusters that the decisions are to list.
    pub fn staying(&self) -> ClusterIds {
        let mut all = self.selected.clone();
        all.add_all(&self.kept);
        all
    }

    /// Whether it falls short, and room would help.
    pub fn waits_for_capacity(&self, rules: &Rules) -> bool {
        !self.no_capacity.is_empty() && self.selected.count() < rules.wanted.unwrap_or(1)
    }
}

/// The choice, with the scores that it has once it is written.
pub fn select<'a>(state: &CycleState<'a>, rules: &'a Rules) -> Selection<'a> {
    let mut passes = passes(state, rules);
    let last = passes.pop().expect("there is always a pass");
    if last.table.is_none() || last.selected == last.already_selected {
        return last;
    }
    // The choice goes round in a circle, as with a negative Steady. It stops where it entered the circle.
    let recheck_at = passes.iter().map(|pass| pass.recheck_at).fold(last.recheck_at, earlier);
    match passes.into_iter().find(|pass| pass.already_selected == last.selected) {
        Some(entry) => Selection { selected: last.selected, cutoff: None, recheck_at, ..entry },
        None => Selection { cutoff: None, recheck_at, never_converged: true, ..last },
    }
}

/// The same choice, with the scores that led to it.
pub fn decisive<'a>(state: &CycleState<'a>, rules: &'a Rules) -> Selection<'a> {
    let mut passes = passes(state, rules);
    let first = passes.iter().position(|pass| pass.selected == passes[passes.len() - 1].selected);
    passes.swap_remove(first.unwrap_or(0))
}

fn passes<'a>(state: &CycleState<'a>, rules: &'a Rules) -> Vec<Selection<'a>> {
    let mut passes = vec![pass(state, rules, state.slices.listed().clone())];
    while let Some(last) = passes.last().filter(|last| last.table.is_some() && passes.len() < MAX_PASSES)
        && passes.iter().all(|pass| pass.already_selected != last.selected)
    {
        passes.push(pass(state, rules, last.selected.clone()));
    }
    passes
}

fn pass<'a>(state: &CycleState<'a>, rules: &'a Rules, already_selected: ClusterIds) -> Selection<'a> {
    let mut selection = Selection { already_selected, candidates: state.matches.matched.clone(), ..Default::default() };
    let mut unreadable = Vec::new();
    let footprint = state.footprint().ok().flatten();
    let with_health_tolerations = footprint.map(|_| taint::with_health_tolerations(&rules.tolerations));
    for id in state.matches.matched.also_in(state.fleet.tainted()) {
        let is_selected = selection.already_selected.contains(id);
        let is_unreadable = state.fleet.cluster(id).is_some_and(|cluster| cluster.is_unreadable);
        unreadable.extend((is_unreadable && is_selected).then_some(id));
        let tolerations = with_health_tolerations.as_ref().filter(|_| is_selected).unwrap_or(&rules.tolerations);
        match check_taints(state, id, tolerations, is_selected) {
            TaintResult::Tolerated { until, avoided_for } => {
                selection.recheck_at = earlier(selection.recheck_at, until);
                selection
                    .avoided
                    .extend(avoided_for.filter(|_| rules.honors_prefer_no_select).map(|taint| (id, taint)));
            }
            TaintResult::Untolerated { by } => {
                selection.candidates.set(id, false);
                selection.untolerated.insert(id, by);
            }
        }
    }
    if let Some(footprint) = footprint {
        filter_by_capacity(state, footprint, &mut selection);
    }
    let passing = selection.candidates.count();
    let wanted = rules.wanted.map_or(passing, |wanted| wanted.min(passing));
    if wanted == 0 {
        return selection;
    }
    let must_choose = wanted < passing || rules.spread.iter().any(spread::is_hard);
    if !must_choose {
        selection.selected = selection.candidates.clone();
    }
    if must_choose || rules.score_interval.is_some() {
        let mut table = ScoreTable::new(state, rules, &selection);
        if must_choose {
            // With no facts to rank them by, these keep their places and the others compete for the rest.
            let unreadable = state.fleet.first_by_name(unreadable.into_iter(), wanted);
            choose(state, rules, &mut table, &mut selection, wanted, &unreadable);
        }
        selection.recheck_at = earlier(selection.recheck_at, table.recheck_at(&selection.candidates));
        selection.table = Some(table);
    }
    selection
}

/// Selects `wanted` candidates, among them all of `settled`.
///
/// Balance follows other Placements' picks, so by default it must not cost a healthy cluster its place. A selected
/// cluster is therefore displaced only if it would be without Balance too.
fn choose(
    state: &CycleState,
    rules: &Rules,
    table: &mut ScoreTable,
    selection: &mut Selection,
    wanted: usize,
    settled: &[ClusterId],
) {
    let best = |mut entrants: Vec<Candidate>| {
        entrants.retain(|candidate| !settled.contains(&candidate.id));
        let mut choice = Choice::of(entrants, wanted - settled.len(), rules, state.fleet);
        choice.picks.add_all(&settled.iter().copied().collect());
        choice
    };
    let mut choice = best(table.entrants(selection));
    let mut without_balance = None;
    let displaced: ClusterIds =
        selection.already_selected.also_in(&selection.candidates).filter(|&it| !choice.picks.contains(it)).collect();
    if rules.balances_new_picks_only
        && !displaced.is_empty()
        && choice.picks.not_in(&selection.already_selected).next().is_some()
    {
        let unbalanced = best(table.entrants_without_balance(selection));
        without_balance = unbalanced.last;
        if displaced.also_in(&unbalanced.picks).next().is_some() {
            selection.bonuses.extend(selection.already_selected.also_in(&unbalanced.picks).map(|id| (id, PINNED)));
            let balanced = std::mem::replace(&mut choice, best(table.entrants(selection)));
            selection.refused_moves = balanced.picks.not_in(&choice.picks).collect();
        }
    }
    selection.cutoff = choice.last.map(|last| Cutoff { last, without_balance });
    (selection.selected, table.spread) = (choice.picks, choice.spread);
}

struct Choice {
    picks: ClusterIds,
    /// The lowest pick, unless they are spread.
    last: Option<Candidate>,
    /// Each cluster's Spread score, if they are.
    spread: HashMap<ClusterId, i64>,
}

impl Choice {
    fn of(mut entrants: Vec<Candidate>, wanted: usize, rules: &Rules, fleet: &Fleet) -> Self {
        if !rules.spread.is_empty() || wanted == 0 {
            let (picks, spread) = spread::pick(entrants, wanted, rules, fleet);
            return Self { picks, last: None, spread };
        }
        let (_, &mut last, _) = entrants.select_nth_unstable_by_key(wanted - 1, |it| it.order(fleet));
        Self { picks: entrants[..wanted].iter().map(|it| it.id).collect(), last: Some(last), spread: HashMap::new() }
    }
}

/// What a cluster's taints say. No toleration covers a cluster that cannot be read.
pub fn check_taints<'a>(
    state: &CycleState<'a>,
    id: ClusterId,
    tolerations: &[Toleration],
    is_selected: bool,
) -> TaintResult<'a> {
    let cluster = state.fleet.cluster(id);
    let tolerations = if cluster.is_some_and(|cluster| cluster.is_unreadable) { &[] } else { tolerations };
    taint::check_taints(cluster.map_or(&[], |cluster| &cluster.taints), tolerations, is_selected, state.now)
}

/// Room decides where a pick goes, and has no bearing on one that is made.
fn filter_by_capacity(state: &CycleState, footprint: &Footprint, selection: &mut Selection) {
    for id in selection.candidates.clone().iter() {
        if selection.already_selected.contains(id) {
            selection.bonuses.insert(id, PINNED);
            continue;
        }
        let cluster_capacity = state.cluster_capacity(id, footprint);
        match cluster_capacity.free() {
            Ok(free) => {
                let bonus = if cluster_capacity.own > 0 { OWN_RESERVATION } else { PER_SLOT * i64::from(free) };
                selection.bonuses.insert(id, bonus);
            }
            Err(lack) => {
                selection.candidates.set(id, false);
                selection.no_capacity.insert(id, lack);
                selection.recheck_at =
                    earlier(selection.recheck_at, cluster_capacity.changes_at.filter(|_| lack == NoCapacity::Held));
            }
        }
    }
}
