//! The clusters in a Placement's sets, and those of them that match its predicates.
//!
//! Neither depends on the time or on earlier decisions, so both are computed once and then updated one cluster at a
//! time. A cluster that needs CEL stays pending until [`ClusterMatches::evaluate`] is called with a budget.

use std::collections::HashMap;
use std::sync::Arc;

use berth_cel::{Budget, Facts, Reads};
use berth_crds::selector::SelectorError;

use crate::index::{CelInputCache, ClusterId, ClusterIds, Fleet, Sets};
use crate::spec::{CelFailure, Rules};
use crate::util::FastMap;

/// What fetching one cluster's CEL input is charged, in CEL steps.
const STEPS_TO_FETCH: u64 = 100;
/// The same for a cluster whose answer is known from another.
const STEPS_TO_RECALL: u64 = 10;
/// The most answers that one Placement remembers.
const MAX_ANSWERS: usize = 16 * 1024;
/// The CEL steps that all of a Placement's expressions together may spend on one cluster.
const STEPS_PER_CLUSTER: u64 = 2 * Budget::PER_EVALUATION;

#[derive(Default)]
pub struct ClusterMatches {
    /// Whether the namespace is bound to any set that exists.
    pub has_binding: bool,
    /// The bound sets that the Placement uses, in name order.
    pub sets: Vec<Arc<str>>,
    /// The first of those sets whose selector is invalid.
    pub invalid_set: Option<(Arc<str>, SelectorError)>,
    /// The members of those sets.
    pub available: ClusterIds,
    /// The available clusters that match a predicate.
    pub matched: ClusterIds,
    /// The unmatched clusters on which an expression failed.
    pub failures: HashMap<ClusterId, CelFailure>,
    /// The clusters for which CEL has yet to be evaluated. While there are any, `matched` is incomplete.
    pending: ClusterIds,
    /// The CEL steps spent since `pending` was last empty.
    unfinished_steps: u64,
    /// The answers since then, by the address of the facts and by the predicates that were evaluated. Each keeps its
    /// facts, so that the address is not reused.
    answers: FastMap<(usize, u64), (bool, Arc<Facts>)>,
}

impl ClusterMatches {
    /// A misconfigured Placement has no `rules`. It uses every bound set, and matches nothing.
    pub fn new(namespace: &str, rules: Option<&Rules>, fleet: &Fleet, sets: &Sets) -> Self {
        let named_sets = rules.map_or(&[][..], |rules| &rules.cluster_sets);
        let mut matches = Self::default();
        for (name, set) in sets.bound_to(namespace) {
            matches.has_binding = true;
            if named_sets.is_empty() || named_sets.iter().any(|named| **named == **name) {
                matches.sets.push(name.clone());
                matches.available.add_all(&set.members);
                if let Err(error) = &set.selector {
                    matches.invalid_set.get_or_insert_with(|| (name.clone(), error.clone()));
                }
            }
        }
        if let Some(rules) = rules {
            (matches.matched, matches.pending) = rules.predicates.by_selectors_among(&matches.available, fleet);
        }
        // Among these are the unreadable clusters, whose labels do not count.
        for id in fleet.tainted().iter() {
            matches.retest(id, rules, fleet);
        }
        matches
    }

    /// Returns whether the cluster has entered or left the Placement's sets.
    pub fn update_membership(&mut self, id: ClusterId, sets: &Sets) -> bool {
        let is_available = self.sets.iter().filter_map(|name| sets.get(name)).any(|set| set.members.contains(id));
        let was_available = self.available.set(id, is_available);
        was_available != is_available
    }

    /// Tests one cluster against the selectors. If the result depends on CEL, the cluster becomes pending.
    pub fn retest(&mut self, id: ClusterId, rules: Option<&Rules>, fleet: &Fleet) {
        let is_match = match (rules, fleet.cluster(id)) {
            (Some(rules), Some(cluster)) if self.available.contains(id) => {
                // An unreadable cluster cannot be tested. Its taint keeps Placements from newly selecting it.
                if cluster.is_unreadable { Some(true) } else { rules.predicates.by_selectors(cluster) }
            }
            _ => Some(false),
        };
        self.matched.set(id, is_match == Some(true));
        self.pending.set(id, is_match.is_none());
        self.failures.remove(&id);
    }

    /// Whether the cluster matches or is pending.
    pub fn may_match(&self, id: ClusterId) -> bool {
        self.matched.contains(id) || self.pending.contains(id)
    }

    /// Whether no cluster is pending.
    pub fn is_complete(&self) -> bool {
        self.pending.is_empty()
    }

    /// The CEL steps spent so far on an evaluation that is not finished.
    pub fn unfinished_steps(&self) -> u64 {
        self.unfinished_steps
    }

    /// Evaluates pending clusters until `budget` steps are spent, and returns the steps spent. It finishes each cluster
    /// that it starts, so it can exceed the budget by the cost of one cluster.
    pub fn evaluate(&mut self, rules: &Rules, fleet: &Fleet, inputs: &mut CelInputCache, budget: u64) -> u64 {
        let may_remember = !rules.predicates.reads.as_ref().is_some_and(Reads::uses_scores);
        let max_clusters = usize::try_from(budget.div_ceil(STEPS_TO_RECALL)).unwrap_or(usize::MAX);
        let batch: Vec<_> = self.pending.iter().take(max_clusters).collect();
        let mut spent = 0;
        for id in batch {
            if spent >= budget {
                break;
            }
            self.pending.set(id, false);
            let (Some(cluster), Some(facts)) = (fleet.cluster(id), inputs.facts(id)) else { continue };
            let question = (Arc::as_ptr(facts).addr(), rules.predicates.evaluated_for(cluster));
            if let Some((is_match, _)) = self.answers.get(&question) {
                self.matched.set(id, *is_match);
                spent += STEPS_TO_RECALL;
                continue;
            }
            let scores = |resource: &str| fleet.scores(id, resource).map(|scores| scores.all());
            let mut cluster_budget = Budget::new(STEPS_PER_CLUSTER);
            let result = rules.predicates.evaluate(cluster, facts, &scores, &mut cluster_budget);
            self.matched.set(id, result == Ok(true));
            match result {
                Ok(is_match) if may_remember && self.answers.len() < MAX_ANSWERS => {
                    self.answers.insert(question, (is_match, facts.clone()));
                }
                Ok(_) => {}
                Err(failure) => _ = self.failures.insert(id, failure),
            }
            spent += cluster_budget.spent() + STEPS_TO_FETCH;
        }
        self.unfinished_steps += spent;
        if self.is_complete() {
            (self.unfinished_steps, self.answers) = (0, FastMap::default());
        }
        spent
    }
}
