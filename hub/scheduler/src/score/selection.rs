//! The outcome of filtering and scoring: which clusters are selected, and why the others are not.

use std::collections::HashMap;

use berth_crds::ocm::Taint;
use jiff::Timestamp;

use super::candidate::{Candidate, Cutoff};
use super::table::ScoreTable;
use crate::capacity::WithoutCapacity;
use crate::index::{ClusterId, ClusterIds};
use crate::spec::{Prioritizer, Rules};
use crate::util::FastMap;

#[derive(Default)]
pub struct Selection<'a> {
    /// The clusters that counted as already selected, for Steady and for the taint effects.
    pub already_selected: ClusterIds,
    /// The clusters that a taint excludes, each with that taint.
    pub untolerated: HashMap<ClusterId, &'a Taint>,
    /// The clusters that have no free slot for the Footprint.
    pub no_capacity: WithoutCapacity,
    /// The clusters that passed every filter.
    pub candidates: ClusterIds,
    /// The candidates that rank last, each with its `PreferNoSelect` taint.
    pub avoided: HashMap<ClusterId, &'a Taint>,
    /// What is added to a candidate's total: for its free slots, or to pin it in its place.
    pub bonuses: FastMap<ClusterId, i64>,
    /// Absent if no score was needed.
    pub table: Option<ScoreTable<'a>>,
    pub selected: ClusterIds,
    /// The clusters that would have displaced a selected one, if Balance were allowed to do that.
    pub refused_moves: ClusterIds,
    /// Present if clusters that rank below it cannot affect the selection.
    pub cutoff: Option<Cutoff>,
    /// When the selection may change even if no object does.
    pub recheck_at: Option<Timestamp>,
    /// Whether every pass selected something new, up to the limit on passes.
    pub never_converged: bool,
    /// Set by the brake: the clusters that are not selected, but stay in the decisions for now.
    pub kept: ClusterIds,
    /// Set by the brake: the kept clusters whose removal needs approval.
    pub held: ClusterIds,
}

impl Selection<'_> {
    /// The clusters that the decisions are to list: the selected and the kept.
    pub fn to_list(&self) -> ClusterIds {
        let mut all = self.selected.clone();
        all.add_all(&self.kept);
        all
    }

    /// Whether it has as many clusters as `numberOfClusters` asks for. Without that number, it never does.
    pub fn is_full(&self, rules: &Rules) -> bool {
        rules.wanted == Some(self.selected.count())
    }

    /// Whether it has too few clusters, and more capacity would help.
    pub fn waits_for_capacity(&self, rules: &Rules) -> bool {
        !self.no_capacity.is_empty() && self.selected.count() < rules.wanted.unwrap_or(1)
    }

    /// The candidates in no particular order, each with its total from `table`.
    pub fn scored_candidates(&self, table: &ScoreTable) -> impl Iterator<Item = Candidate> {
        self.candidates_scored_by(table, |_| true)
    }

    pub(super) fn candidates_without_balance(&self, table: &ScoreTable) -> impl Iterator<Item = Candidate> {
        self.candidates_scored_by(table, |prioritizer| *prioritizer != Prioritizer::Balance)
    }

    fn candidates_scored_by(
        &self,
        table: &ScoreTable,
        counts: fn(&Prioritizer) -> bool,
    ) -> impl Iterator<Item = Candidate> {
        let mut ids = Vec::with_capacity(self.candidates.count());
        ids.extend(self.candidates.iter());
        let totals = table.totals_without_spread(&ids, counts);
        ids.into_iter().zip(totals).map(|(id, total)| {
            let bonus = self.bonuses.get(&id).copied().unwrap_or(0);
            Candidate { id, is_avoided: self.avoided.contains_key(&id), total: total.saturating_add(bonus) }
        })
    }
}
