//! What a Placement's last run found, and from it, whether a change calls for another.
//!
//! Each `follow` method returns the time by which the Placement needs a run, if at all. It may ask for a run that
//! turns out to change nothing. It never withholds one that would, apart from the delay that Balance is allowed.

use jiff::Timestamp;

use crate::amend::Doubts;
use crate::cluster::{Cluster, Resource};
use crate::fleet::{Fleet, Slot, Slots};
use crate::pool::Pool;
use crate::rank::{REBALANCE_AFTER, Ranking};
use crate::rules::{Prioritizer, Rules};
use crate::select::Selection;
use crate::sets::Sets;

const AT_ONCE: Timestamp = Timestamp::MIN;

/// How a cluster's facts differ from before. The fleet already has the new ones.
pub struct Change<'a> {
    slot: Slot,
    old: Option<&'a Cluster>,
    labels_or_claims: bool,
    taints: bool,
    readability: bool,
    resources: Vec<Resource>,
}

impl<'a> Change<'a> {
    pub fn new(slot: Slot, old: Option<&'a Cluster>, fleet: &Fleet) -> Self {
        let differs = |test: &dyn Fn(&Cluster, &Cluster) -> bool| {
            old.zip(fleet.cluster(slot)).is_none_or(|(old, new)| test(old, new))
        };
        let resources = [Resource::Cpu, Resource::Memory].into_iter();
        Self {
            slot,
            old,
            labels_or_claims: differs(&|old, new| old.labels != new.labels || old.claims != new.claims),
            taints: differs(&|old, new| old.taints != new.taints),
            readability: old.zip(fleet.cluster(slot)).is_some_and(|(old, new)| old.is_unreadable != new.is_unreadable),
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
pub struct Trace {
    ranking: Option<Ranking>,
    pub selected: Slots,
    kept: Slots,
    rest_until: Timestamp,
}

impl Trace {
    pub fn of(Selection { board, bar, selected, kept, is_restless, .. }: Selection, now: Timestamp) -> Self {
        // Unchecked, a choice that turns against itself each time that it is written would write without pause.
        let rest_until = now.checked_add(REBALANCE_AFTER).ok().filter(|_| is_restless).unwrap_or(AT_ONCE);
        Self { ranking: board.map(|board| board.into_ranking(bar)), selected, kept, rest_until }
    }
}

pub struct Memory {
    pub pool: Pool,
    ranking: Option<Ranking>,
    pub selected: Slots,
    /// Present while a short run will do.
    pub doubts: Option<Doubts>,
    /// The clusters that the brake keeps. The status says why each would leave.
    kept: Slots,
    /// Whether nothing is selected, so that the status counts the clusters by cause.
    is_empty: bool,
    /// The earliest time for a run that only its own writes call for.
    pub rest_until: Timestamp,
}

impl Memory {
    pub fn new(pool: Pool, Trace { ranking, selected, kept, rest_until }: Trace) -> Self {
        Self { pool, ranking, is_empty: selected.count() == 0, selected, doubts: None, kept, rest_until }
    }

    /// Before the first run.
    pub fn blank(pool: Pool) -> Self {
        Self::new(
            pool,
            Trace { ranking: None, selected: Slots::default(), kept: Slots::default(), rest_until: AT_ONCE },
        )
    }

    /// Also brings the pool up to date. `alters_cel` is whether a field that the expressions read has changed.
    pub fn follow_cluster(
        &mut self,
        change: &Change,
        alters_cel: bool,
        rules: Option<&Rules>,
        fleet: &Fleet,
        sets: &Sets,
    ) -> Option<Timestamp> {
        let slot = change.slot;
        let is_only_resized = !(change.labels_or_claims || change.taints || change.readability || alters_cel);
        if is_only_resized && self.ranking.is_none() && self.kept.is_empty() {
            return None;
        }
        let standing = |pool: &Pool| (pool.available.contains(slot), pool.matched.contains(slot));
        let (was_available, was_matched) = standing(&self.pool);
        let (was_complete, had_failed) = (self.pool.is_complete(), self.pool.failures.contains_key(&slot));
        let selectors_agree = || {
            let both = rules.zip(change.old.zip(fleet.cluster(slot)));
            both.is_some_and(|(rules, (old, new))| rules.predicates.selectors_agree(old, new))
        };
        let is_retested = change.labels_or_claims && (self.pool.update_membership(slot, sets) || !selectors_agree())
            || alters_cel
            || change.readability;
        if is_retested {
            self.pool.test(slot, rules, fleet);
        }
        if (is_retested || change.taints) && (was_matched || self.pool.may_match(slot)) {
            self.doubt(slot);
        }
        if !self.pool.is_complete() || !was_complete || is_retested && had_failed {
            // A Placement that is still evaluating is on the agenda already, and must not jump the queue.
            return was_complete.then_some(AT_ONCE);
        }
        let (is_available, is_matched) = standing(&self.pool);
        let is_selected = self.selected.contains(slot);
        if self.kept.contains(slot) || was_available != is_available && (is_selected || self.is_empty) {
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
            change.old.filter(|_| was_matched).into_iter().chain(fleet.cluster(slot).filter(|_| is_matched));
        if is_selected
            || !ranking.has_bar()
            || !as_candidate.all(|cluster| ranking.is_within_scale(slot, cluster, rules))
        {
            return Some(AT_ONCE);
        }
        self.follow_rival(slot, rules, fleet)
    }

    pub fn follow_scores(&mut self, slot: Slot, resource: &str, rules: &Rules, fleet: &Fleet) -> Option<Timestamp> {
        let was_complete = self.pool.is_complete();
        if rules.predicates.reads.as_ref().is_some_and(|reads| reads.uses_score(resource)) {
            self.pool.test(slot, Some(rules), fleet);
            if self.pool.may_match(slot) {
                self.doubt(slot);
            }
        }
        if !self.pool.is_complete() {
            return was_complete.then_some(AT_ONCE);
        }
        let reads =
            |(prioritizer, _): &_| matches!(prioritizer, Prioritizer::AddOn(it) if it.resource_name == resource);
        if self.ranking.is_none() || !rules.prioritizers.iter().any(reads) {
            return None;
        }
        if self.selected.contains(slot) || self.kept.contains(slot) {
            Some(AT_ONCE)
        } else {
            self.follow_rival(slot, rules, fleet)
        }
    }

    fn doubt(&mut self, slot: Slot) {
        self.doubts = self.doubts.take().and_then(|doubts| doubts.with([slot]));
    }

    /// For a cluster that is not selected and whose total may have changed.
    fn follow_rival(&self, slot: Slot, rules: &Rules, fleet: &Fleet) -> Option<Timestamp> {
        let ranking = self.ranking.as_ref().filter(|_| self.pool.matched.contains(slot))?;
        if ranking.is_below_bar(slot, rules, fleet) { ranking.expiry(slot, rules, fleet) } else { Some(AT_ONCE) }
    }
}
