//! The clusters that a Placement can draw on: the members of its sets, and those that match its predicates.
//!
//! Neither depends on the time or on earlier decisions. So a pool is built once and then follows each cluster's
//! changes, one cluster at a time. A cluster that needs CEL waits for [`ClusterMatches::evaluate`], whose caller sets the pace.

use std::collections::HashMap;
use std::sync::Arc;

use berth_cel::Budget;
use berth_crds::selector::SelectorError;

use crate::index::cel_input::CelInputCache;
use crate::index::fleet::{ClusterId, ClusterIds, Fleet};
use crate::index::sets::Sets;
use crate::spec::predicate::Failure;
use crate::spec::rules::Rules;

/// What it costs to fetch one cluster's facts, in the steps of a CEL budget.
const STEPS_TO_FETCH: u64 = 100;
/// The work that all of a Placement's expressions may do for one cluster.
const STEPS_PER_CLUSTER: u64 = 2 * Budget::PER_EVALUATION;

pub struct ClusterMatches {
    /// Whether the namespace is bound to any set that exists.
    pub has_binding: bool,
    /// The bound sets that the Placement uses, in name order.
    pub sets: Vec<Arc<str>>,
    /// The first of them whose selector is invalid.
    pub faulty_set: Option<(Arc<str>, SelectorError)>,
    pub available: ClusterIds,
    pub matched: ClusterIds,
    /// The unmatched clusters on which an expression failed.
    pub failures: HashMap<ClusterId, Failure>,
    /// The clusters that wait for CEL. While there are any, `matched` is incomplete.
    pending: ClusterIds,
    /// The CEL steps spent since `pending` was last empty.
    unfinished_steps: u64,
}

impl ClusterMatches {
    /// Without rules, as for a misconfigured Placement, every bound set is used and nothing matches.
    pub fn new(namespace: &str, rules: Option<&Rules>, fleet: &Fleet, sets: &Sets) -> Self {
        let named = rules.map_or(&[][..], |rules| &rules.cluster_sets);
        let is_used = |name: &str| named.is_empty() || named.iter().any(|listed| listed == name);
        let used: Vec<_> = sets.bound_to(namespace).filter(|(name, _)| is_used(name)).collect();
        let mut available = ClusterIds::default();
        used.iter().for_each(|(_, set)| available.add_all(&set.members));
        let mut matches = Self {
            has_binding: sets.bound_to(namespace).next().is_some(),
            sets: used.iter().map(|&(name, _)| name.clone()).collect(),
            faulty_set: used.iter().find_map(|&(name, set)| Some((name.clone(), set.selector.as_ref().err()?.clone()))),
            available: available.clone(),
            matched: ClusterIds::default(),
            failures: HashMap::new(),
            pending: ClusterIds::default(),
            unfinished_steps: 0,
        };
        available.iter().for_each(|id| matches.test(id, rules, fleet));
        matches
    }

    /// Returns whether the cluster has entered or left the sets.
    pub fn update_membership(&mut self, id: ClusterId, sets: &Sets) -> bool {
        let available = self.sets.iter().filter_map(|name| sets.get(name)).any(|set| set.members.contains(id));
        self.available.set(id, available) != available
    }

    /// Forgets the answer for one cluster, and finds the new one unless that takes CEL.
    pub fn test(&mut self, id: ClusterId, rules: Option<&Rules>, fleet: &Fleet) {
        let placement = rules.zip(fleet.cluster(id)).filter(|_| self.available.contains(id));
        let answer = placement.map_or(Some(false), |(rules, cluster)| {
            if cluster.is_unreadable { Some(true) } else { rules.predicates.by_selectors(cluster) }
        });
        self.matched.set(id, answer == Some(true));
        self.pending.set(id, answer.is_none());
        self.failures.remove(&id);
    }

    /// Whether the cluster matches, or may turn out to.
    pub fn may_match(&self, id: ClusterId) -> bool {
        self.matched.contains(id) || self.pending.contains(id)
    }

    pub fn is_complete(&self) -> bool {
        self.pending.is_empty()
    }

    /// The CEL steps spent so far on an evaluation that is not finished.
    pub fn unfinished_steps(&self) -> u64 {
        self.unfinished_steps
    }

    /// Evaluates pending clusters until `budget` steps are spent, and returns the steps spent. It finishes each cluster
    /// that it starts, so it can exceed the budget by the cost of one cluster.
    pub fn evaluate(&mut self, rules: Option<&Rules>, fleet: &Fleet, cel_inputs: &CelInputCache, budget: u64) -> u64 {
        let Some(rules) = rules else { return 0 };
        let most = usize::try_from(budget.div_ceil(STEPS_TO_FETCH)).unwrap_or(usize::MAX);
        let mut spent = 0;
        for id in self.pending.iter().take(most).collect::<Vec<_>>() {
            if spent >= budget {
                break;
            }
            self.pending.set(id, false);
            let Some((cluster, facts)) = fleet.cluster(id).zip(cel_inputs.facts(id)) else { continue };
            let scores = |resource: &str| fleet.scores(id, resource).map(|scores| scores.all());
            let mut cluster_budget = Budget::new(STEPS_PER_CLUSTER);
            let answer = rules.predicates.evaluate(cluster, facts, &scores, &mut cluster_budget);
            self.matched.set(id, answer == Ok(true));
            if let Err(failure) = answer {
                self.failures.insert(id, failure);
            }
            spent += cluster_budget.spent() + STEPS_TO_FETCH;
        }
        self.unfinished_steps = if self.is_complete() { 0 } else { self.unfinished_steps + spent };
        spent
    }
}
