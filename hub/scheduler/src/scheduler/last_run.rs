//! What a Placement's last run found, and from it, whether a change calls for another.
//!
//! Each `follow` method returns the time by which the Placement needs a run, if at all. It may ask for a run that
//! turns out to change nothing. It never withholds one that would, apart from the delay that Balance is allowed.

use jiff::Timestamp;

use crate::filter::matches::ClusterMatches;
use crate::index::cluster::{Cluster, Resource};
use crate::index::fleet::{ClusterId, ClusterIds, Fleet};
use crate::index::sets::Sets;
use crate::run::incremental::DirtyClusters;
use crate::score::select::Selection;
use crate::score::table::{REBALANCE_AFTER, Ranking};
use crate::spec::rules::{Prioritizer, Rules};

const AT_ONCE: Timestamp = Timestamp::MIN;

/// How a cluster's facts differ from before. The fleet already has the new ones.
pub struct ClusterChange<'a> {
    id: ClusterId,
    old: Option<&'a Cluster>,
    labels_or_claims: bool,
    taints: bool,
    readability: bool,
    resources: Vec<Resource>,
}

impl<'a> ClusterChange<'a> {
    pub fn new(id: ClusterId, old: Option<&'a Cluster>, fleet: &Fleet) -> Self {
        let differs = |test: &dyn Fn(&Cluster, &Cluster) -> bool| {
            old.zip(fleet.cluster(id)).is_none_or(|(old, new)| test(old, new))
        };
        let resources = [Resource::Cpu, Resource::Memory].into_iter();
        Self {
            id,
            old,
            labels_or_claims: differs(&|old, new| old.labels != new.labels || old.claims != new.claims),
            taints: differs(&|old, new| old.taints != new.taints),
            readability: old.zip(fleet.cluster(id)).is_some_and(|(old, new)| old.is_unreadable != new.is_unreadable),
            resources: resources
                .filter(|&it| differs(&|old, new| old.allocatable(it) != new.allocatable(it)))
                .collect(),
        }
    }

    pub fn is_relabelled(&self) -> bool {
        self.labels_or_claims
    }
}

/// The part of a selection that outlives its run.
pub struct SelectionSummary {
    ranking: Option<Ranking>,
    pub selected: ClusterIds,
    kept: ClusterIds,
    not_before: Timestamp,
}

impl SelectionSummary {
    pub fn of(Selection { table, cutoff, selected, kept, never_converged, .. }: Selection, now: Timestamp) -> Self {
        // Unchecked, a choice that turns against itself each time that it is written would write without pause.
        let not_before = now.checked_add(REBALANCE_AFTER).ok().filter(|_| never_converged).unwrap_or(AT_ONCE);
        Self { ranking: table.map(|table| table.into_ranking(cutoff)), selected, kept, not_before }
    }
}

pub struct LastRun {
    pub matches: ClusterMatches,
    ranking: Option<Ranking>,
    pub selected: ClusterIds,
    /// Present while a short run will do.
    pub dirty: Option<DirtyClusters>,
    /// The clusters that the brake keeps. The status says why each would leave.
    kept: ClusterIds,
    /// Whether nothing is selected, so that the status counts the clusters by cause.
    is_empty: bool,
    /// The earliest time for a run that only its own writes call for.
    pub not_before: Timestamp,
}

impl LastRun {
    pub fn new(
        matches: ClusterMatches,
        SelectionSummary { ranking, selected, kept, not_before }: SelectionSummary,
    ) -> Self {
        Self { matches, ranking, is_empty: selected.count() == 0, selected, dirty: None, kept, not_before }
    }

    /// Before the first run.
    pub fn blank(matches: ClusterMatches) -> Self {
        Self::new(
            matches,
            SelectionSummary {
                ranking: None,
                selected: ClusterIds::default(),
                kept: ClusterIds::default(),
                not_before: AT_ONCE,
            },
        )
    }

    /// Also brings the pool up to date. `alters_cel` is whether a field that the expressions read has changed.
    pub fn after_cluster_change(
        &mut self,
        change: &ClusterChange,
        alters_cel: bool,
        rules: Option<&Rules>,
        fleet: &Fleet,
        sets: &Sets,
    ) -> Option<Timestamp> {
        let id = change.id;
        let is_only_resized = !(change.labels_or_claims || change.taints || change.readability || alters_cel);
        if is_only_resized && self.ranking.is_none() && self.kept.is_empty() {
            return None;
        }
        let standing = |matches: &ClusterMatches| (matches.available.contains(id), matches.matched.contains(id));
        let (was_available, was_matched) = standing(&self.matches);
        let (was_complete, had_failed) = (self.matches.is_complete(), self.matches.failures.contains_key(&id));
        let selectors_agree = || {
            let both = rules.zip(change.old.zip(fleet.cluster(id)));
            both.is_some_and(|(rules, (old, new))| rules.predicates.selectors_agree(old, new))
        };
        let is_retested = change.labels_or_claims && (self.matches.update_membership(id, sets) || !selectors_agree())
            || alters_cel
            || change.readability;
        if is_retested {
            self.matches.test(id, rules, fleet);
        }
        if (is_retested || change.taints) && (was_matched || self.matches.may_match(id)) {
            self.mark_dirty(id);
        }
        if !self.matches.is_complete() || !was_complete || is_retested && had_failed {
            // A Placement that is still evaluating is on the agenda already, and must not jump the queue.
            return was_complete.then_some(AT_ONCE);
        }
        let (is_available, is_matched) = standing(&self.matches);
        let is_selected = self.selected.contains(id);
        if self.kept.contains(id) || was_available != is_available && (is_selected || self.is_empty) {
            return Some(AT_ONCE);
        }
        let rules = rules.filter(|_| was_matched || is_matched)?;
        if is_selected && change.labels_or_claims && !rules.named_groups.is_empty() {
            return Some(AT_ONCE);
        }
        let may_enter_or_leave = was_matched != is_matched || change.taints;
        let is_moved = change.labels_or_claims && !rules.spread.is_empty();
        let Some(ranking) = &self.ranking else {
            return may_enter_or_leave.then_some(AT_ONCE);
        };
        let is_rescored = change.resources.iter().any(|&it| rules.weight(&Prioritizer::Allocatable(it)) != 0);
        if !may_enter_or_leave && !is_rescored && !is_moved {
            return None;
        }
        let mut as_candidate =
            change.old.filter(|_| was_matched).into_iter().chain(fleet.cluster(id).filter(|_| is_matched));
        if is_selected
            || !ranking.has_cutoff()
            || !as_candidate.all(|cluster| ranking.is_within_scale(id, cluster, rules))
        {
            return Some(AT_ONCE);
        }
        self.after_unselected_changed(id, rules, fleet)
    }

    pub fn after_scores_change(
        &mut self,
        id: ClusterId,
        resource: &str,
        rules: &Rules,
        fleet: &Fleet,
    ) -> Option<Timestamp> {
        let was_complete = self.matches.is_complete();
        if rules.predicates.reads.as_ref().is_some_and(|reads| reads.uses_score(resource)) {
            self.matches.test(id, Some(rules), fleet);
            if self.matches.may_match(id) {
                self.mark_dirty(id);
            }
        }
        if !self.matches.is_complete() {
            return was_complete.then_some(AT_ONCE);
        }
        let reads =
            |(prioritizer, _): &_| matches!(prioritizer, Prioritizer::AddOn(it) if it.resource_name == resource);
        if self.ranking.is_none() || !rules.prioritizers.iter().any(reads) {
            return None;
        }
        if self.selected.contains(id) || self.kept.contains(id) {
            Some(AT_ONCE)
        } else {
            self.after_unselected_changed(id, rules, fleet)
        }
    }

    fn mark_dirty(&mut self, id: ClusterId) {
        self.dirty = self.dirty.take().and_then(|dirty| dirty.with([id]));
    }

    /// For a cluster that is not selected and whose total may have changed.
    fn after_unselected_changed(&self, id: ClusterId, rules: &Rules, fleet: &Fleet) -> Option<Timestamp> {
        let ranking = self.ranking.as_ref().filter(|_| self.matches.matched.contains(id))?;
        if ranking.is_below_cutoff(id, rules, fleet) { ranking.expiry(id, rules, fleet) } else { Some(AT_ONCE) }
    }
}
