//! Decides each recorded key that no writing policy asks for any more.

use crate::decide::context::{ActivePolicy, Decision, TargetContext};
use crate::field::{Field, split_taint_id};
use crate::finding::{Objection, Problem, Request};
use crate::guards::namespace_selectors::Consequences;
use crate::policy::{Policy, Purpose};
use crate::record::Origin;

/// What becomes of a recorded value.
enum Fate<'c> {
    /// It stays, and so does its record.
    Keep,
    /// It stays as someone else's.
    Release,
    /// It goes, and is this problem until then.
    Remove(Problem<'c>),
}

impl<'a, 'c> TargetContext<'a, 'c> {
    pub(super) fn remove_if_unwanted(
        &self,
        key: &'c str,
        origin: &Origin,
        requests: &[Request<'c>],
        decision: &mut Decision<'c>,
    ) {
        let holder = self.active_policy(&origin.policy);
        let (fate, may_write) = match holder {
            Some((rank, active)) if !active.ready || requests.iter().any(|request| request.rank == rank) => return,
            Some((rank, active)) => (
                self.fate(key, origin, rank, active.policy, decision),
                active.writes && active.policy.confirmed && !active.policy.is_paused,
            ),
            None if !self.cluster.input.pruned.contains(&origin.policy) => return,
            None if origin.adopted || self.competing_writer(key).is_some() => (Fate::Release, true),
            None => (Fate::Remove(Problem::Leftover), true),
        };
        // A policy that cannot be evaluated yet may want the value.
        let is_undecided = |active: &ActivePolicy<'_>| {
            !active.ready && active.writes && active.policy.targets().contains(&self.target.kind)
        };
        let may_write = may_write && !self.cluster.active_policies.iter().any(is_undecided);
        match fate {
            Fate::Keep => return,
            Fate::Remove(problem) if self.is_ours(key) => {
                // Its controller would put it back. The record stays, so that it goes once that has stopped.
                if let Some(writer) = self.competing_writer(key) {
                    let rank = holder.map(|(rank, _)| rank).filter(|rank| !decision.has_problem(*rank, key));
                    decision.problems.extend(rank.map(|rank| (rank, key, Problem::Stale("the policy", writer))));
                    return;
                }
                let objection = self.objection(key, None, &decision.changes, may_write);
                let is_refused = objection.is_some();
                let needs_consent = is_refused && !matches!(objection, Some(Objection::SelectorKey(_)));
                let problem = objection.map_or(problem, |objection| Problem::Refused(None, objection));
                decision.problems.extend(holder.map(|(rank, _)| (rank, key, problem)));
                decision.unpruned.extend((needs_consent && holder.is_none()).then_some(key));
                if is_refused || !may_write {
                    return;
                }
                decision.changes.insert(key.to_owned(), None);
            }
            Fate::Remove(_) | Fate::Release => {}
        }
        if may_write {
            decision.record.0.remove(key);
        }
    }

    /// For a value that this policy has recorded, and has no request for.
    fn fate(
        &self,
        key: &'c str,
        origin: &Origin,
        rank: usize,
        policy: &'a Policy,
        decision: &mut Decision<'c>,
    ) -> Fate<'c> {
        let sources = self.sources_of(policy).filter(|(route, _)| route.from == origin.from);
        let sources = Vec::from_iter(sources.map(|(_, source)| source.ok().flatten()));
        let is_unread = sources.iter().any(Option::is_none);
        // A taint whose effect is changed stays until its successor can be written.
        let is_same = |other: &str| split_taint_id(other).0 == split_taint_id(key).0;
        let has_no_successor = decision.problems.iter().any(|(_, of_key, problem)| {
            matches!(problem, Problem::Invalid(..) | Problem::Refused(Some(_), _)) && is_same(of_key)
        });
        let is_declared = sources.iter().flatten().any(|source| source.offers(self.field).contains_key(key));
        let lasting = match self.consequences_of_glob(key, origin, policy) {
            Some(Consequences { opens: Some(opens), protects: Some(protects) }) => {
                Problem::OpensAndProtects { opens, protects }
            }
            Some(Consequences { protects: Some(protects), .. }) => Problem::SelectsNamespaces(protects),
            Some(Consequences { opens: Some(opens), .. }) => return Fate::Remove(Problem::OpensAccess(opens)),
            Some(_) if decision.already_met.contains(&(rank, key)) => return Fate::Keep,
            _ if is_unread || has_no_successor => return Fate::Keep,
            _ if origin.adopted && (is_declared || sources.is_empty()) => return Fate::Release,
            _ => return Fate::Remove(Problem::Leftover),
        };
        // This finding replaces the one about the source's new value, if there is one, because it says more.
        decision.problems.retain(|(of_rank, of_key, _)| (*of_rank, *of_key) != (rank, key));
        decision.problems.push((rank, key, lasting));
        Fate::Keep
    }

    /// What a label does on this namespace, if a glob wrote it and some object now selects namespaces by its key.
    fn consequences_of_glob(&self, key: &str, origin: &Origin, policy: &Policy) -> Option<Consequences<'c>> {
        if self.selecting_namespaces(key).is_none() || !self.is_ours(key) {
            return None;
        }
        let routes = || policy.routes.iter().filter(|route| (route.from, route.to) == (origin.from, self.target.kind));
        let is_globbed = routes().any(|route| route.asks_for(Field::Labels, key, Purpose::Unknown))
            && !routes().any(|route| route.names(key));
        is_globbed.then(|| self.cluster.namespace_selectors.consequences(key, &origin.value))
    }
}
