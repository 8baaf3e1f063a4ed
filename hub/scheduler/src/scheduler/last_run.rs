//! What a Placement's last run found, and from that, whether a change calls for another run.
//!
//! Each `after_` method returns when the Placement needs a run, or `None` if it needs none. It may ask for a run that
//! turns out to change nothing. It never omits one that would, except that Balance may lag by [`REBALANCE_AFTER`].

use jiff::Timestamp;

use super::work_queue::IMMEDIATELY;
use crate::capacity::WithoutCapacity;
use crate::filter::ClusterMatches;
use crate::index::{Cluster, ClusterId, ClusterIds, Fleet, Resource, Sets};
use crate::run::{DirtyClusters, incremental::Previous};
use crate::score::{REBALANCE_AFTER, Ranking, Selection};
use crate::spec::{Prioritizer, Rules};

/// A cluster before and after a change, and which of its parts differ.
pub struct ClusterChange<'a> {
    id: ClusterId,
    old: Option<&'a Cluster>,
    new: Option<&'a Cluster>,
    pub labels_or_claims: bool,
    taints: bool,
    readability: bool,
    resources: Vec<Resource>,
}

impl<'a> ClusterChange<'a> {
    pub fn new(id: ClusterId, old: Option<&'a Cluster>, new: Option<&'a Cluster>) -> Self {
        let (Some(before), Some(after)) = (old, new) else {
            // The cluster was created or deleted.
            let resources = Resource::ALL.into();
            return Self { id, old, new, labels_or_claims: true, taints: true, readability: false, resources };
        };
        let is_resized = |&resource: &Resource| before.allocatable(resource) != after.allocatable(resource);
        Self {
            id,
            old,
            new,
            labels_or_claims: before.labels != after.labels || before.claims != after.claims,
            taints: before.taints != after.taints,
            readability: before.is_unreadable != after.is_unreadable,
            resources: Resource::ALL.into_iter().filter(is_resized).collect(),
        }
    }

    /// Whether the Placement's label and claim selectors give the same results before and after.
    fn selectors_agree(&self, rules: Option<&Rules>) -> bool {
        match (rules, self.old, self.new) {
            (Some(rules), Some(old), Some(new)) => rules.predicates.selectors_agree(old, new),
            _ => false,
        }
    }
}

/// The part of a [`Selection`] that is kept after its run.
#[derive(Default)]
pub struct SelectionSummary {
    selected: ClusterIds,
    no_capacity: WithoutCapacity,
    /// Absent if the run needed no scores.
    ranking: Option<Ranking>,
    /// The clusters that the brake keeps. The status says why each would be removed, so it follows their changes.
    kept: ClusterIds,
    /// Whether the run selected nothing. The status then counts all available clusters by cause.
    is_empty: bool,
    /// If set, the run's own writes cause no new run before this time.
    pub not_before: Option<Timestamp>,
}

impl SelectionSummary {
    pub fn of(selection: Selection, now: Timestamp) -> Self {
        let Selection { table, cutoff, selected, no_capacity, kept, never_converged, .. } = selection;
        Self {
            is_empty: selected.is_empty(),
            selected,
            no_capacity,
            ranking: table.map(|table| table.into_ranking(cutoff)),
            kept,
            // A selection that changes each time that it is written would otherwise be rewritten without pause.
            not_before: if never_converged { now.checked_add(REBALANCE_AFTER).ok() } else { None },
        }
    }

    pub fn take_previous(&mut self) -> Previous {
        Previous { selected: std::mem::take(&mut self.selected), no_capacity: std::mem::take(&mut self.no_capacity) }
    }
}

pub struct LastRun {
    /// Unlike the rest, this is kept up to date between runs.
    pub matches: ClusterMatches,
    pub summary: SelectionSummary,
    /// Present while the next run can be incremental.
    pub dirty: Option<DirtyClusters>,
}

impl LastRun {
    pub fn before_first_run(matches: ClusterMatches) -> Self {
        Self { matches, summary: SelectionSummary { is_empty: true, ..Default::default() }, dirty: None }
    }

    /// Also updates `matches`. `changes_cel_input` is whether a field that the Placement's expressions read differs.
    pub fn after_cluster_change(
        &mut self,
        change: &ClusterChange,
        changes_cel_input: bool,
        rules: Option<&Rules>,
        fleet: &Fleet,
        sets: &Sets,
    ) -> Option<Timestamp> {
        let id = change.id;
        let is_only_resized = !(change.labels_or_claims || change.taints || change.readability || changes_cel_input);
        if is_only_resized && self.summary.ranking.is_none() && self.summary.kept.is_empty() {
            return None;
        }
        let was_available = self.matches.available.contains(id);
        let was_matched = self.matches.matched.contains(id);
        let was_complete = self.matches.is_complete();
        let had_cel_error = self.matches.failures.contains_key(&id);

        let mut needs_retest = changes_cel_input || change.readability;
        if change.labels_or_claims {
            let changed_sets = self.matches.update_membership(id, sets);
            needs_retest |= changed_sets || !change.selectors_agree(rules);
        }
        if needs_retest {
            self.matches.retest(id, rules, fleet);
        }
        let may_change_group = change.labels_or_claims && rules.is_some_and(|rules| !rules.named_groups.is_empty());
        if (needs_retest || change.taints || may_change_group) && (was_matched || self.matches.may_match(id)) {
            self.mark_dirty(id);
        }

        if !was_complete {
            // It is already queued for the rest of its CEL work.
            return None;
        }
        // The run must evaluate CEL for the cluster, or the status must stop counting its error.
        if !self.matches.is_complete() || (needs_retest && had_cel_error) {
            return Some(IMMEDIATELY);
        }
        let changed_sets = was_available != self.matches.available.contains(id);
        let is_reported = self.summary.is_empty || self.summary.selected.contains(id);
        if self.summary.kept.contains(id) || (changed_sets && is_reported) {
            return Some(IMMEDIATELY);
        }
        self.after_candidate_change(change, was_matched, rules?, fleet)
    }

    /// Whether a change can alter which clusters are selected, or their groups.
    fn after_candidate_change(
        &self,
        change: &ClusterChange,
        was_matched: bool,
        rules: &Rules,
        fleet: &Fleet,
    ) -> Option<Timestamp> {
        let id = change.id;
        let is_matched = self.matches.matched.contains(id);
        if !was_matched && !is_matched {
            return None;
        }
        let is_selected = self.summary.selected.contains(id);
        let may_change_group = is_selected && change.labels_or_claims && !rules.named_groups.is_empty();
        if may_change_group {
            return Some(IMMEDIATELY);
        }
        let may_enter_or_leave = was_matched != is_matched || change.taints;
        let Some(ranking) = &self.summary.ranking else {
            return may_enter_or_leave.then_some(IMMEDIATELY);
        };
        let may_change_topology = change.labels_or_claims && !rules.spread.is_empty();
        let is_rescored =
            change.resources.iter().any(|&resource| rules.weight(&Prioritizer::Allocatable(resource)) != 0);
        if !may_enter_or_leave && !is_rescored && !may_change_topology {
            return None;
        }
        if is_selected || !ranking.has_cutoff() {
            return Some(IMMEDIATELY);
        }
        let shifts_scale =
            |cluster: Option<&Cluster>| cluster.is_some_and(|cluster| !ranking.is_within_scale(id, cluster, rules));
        if (was_matched && shifts_scale(change.old)) || (is_matched && shifts_scale(change.new)) {
            return Some(IMMEDIATELY);
        }
        self.after_unselected_changed(id, ranking, rules, fleet)
    }

    /// For a change to the cluster's AddOnPlacementScore named `resource`. This also updates `matches`.
    pub fn after_scores_change(
        &mut self,
        id: ClusterId,
        resource: &str,
        rules: &Rules,
        fleet: &Fleet,
    ) -> Option<Timestamp> {
        let was_complete = self.matches.is_complete();
        if rules.predicates.reads.as_ref().is_some_and(|reads| reads.uses_score(resource)) {
            self.matches.retest(id, Some(rules), fleet);
            if self.matches.may_match(id) {
                self.mark_dirty(id);
            }
        }
        if !self.matches.is_complete() {
            return was_complete.then_some(IMMEDIATELY);
        }
        let ranking = self.summary.ranking.as_ref()?;
        let is_ranked_by_it = rules.prioritizers.iter().any(|(prioritizer, _)| match prioritizer {
            Prioritizer::AddOn(score) => score.resource_name == resource,
            _ => false,
        });
        if !is_ranked_by_it {
            return None;
        }
        if self.summary.selected.contains(id) || self.summary.kept.contains(id) {
            return Some(IMMEDIATELY);
        }
        self.after_unselected_changed(id, ranking, rules, fleet)
    }

    pub fn mark_dirty(&mut self, id: ClusterId) {
        self.dirty = self.dirty.take().and_then(|dirty| dirty.with([id]));
    }

    /// For an unselected cluster whose total may have changed. While it ranks too low, only the expiry of one of its
    /// scores can call for a run.
    fn after_unselected_changed(
        &self,
        id: ClusterId,
        ranking: &Ranking,
        rules: &Rules,
        fleet: &Fleet,
    ) -> Option<Timestamp> {
        if !self.matches.matched.contains(id) {
            return None;
        }
        if ranking.is_below_cutoff(id, rules, fleet) { ranking.expiry(id, rules, fleet) } else { Some(IMMEDIATELY) }
    }
}
