//! Collects what the policies ask for on one target.

use std::collections::BTreeMap;

use berth_crds::berth::{LabelTarget, validate};
use berth_crds::names;
use berth_rules::is_temporary_taint;

use crate::decide::context::{Coverage, Decision, TargetContext};
use crate::field::{Field, split_taint_id, taint_of};
use crate::finding::{Problem, Request};
use crate::keys;
use crate::policy::{Policy, Purpose, Route};
use crate::snapshot::SelectingObject;
use crate::sources::source::{MissingSource, Source};

/// By key, in order of precedence.
pub(super) type Requests<'c> = BTreeMap<&'c str, Vec<Request<'c>>>;

/// A request, and whether only a glob asks for a key that must be named.
type Asked<'c> = (Request<'c>, bool);

impl<'a, 'c> TargetContext<'a, 'c> {
    /// The requests that may be carried out. The others become problems.
    pub(super) fn requests(&self, decision: &mut Decision<'c>) -> Requests<'c> {
        let mut requests = Requests::new();
        for (rank, active) in self.cluster.active_policies.iter().enumerate().filter(|(_, active)| active.ready) {
            for (key, (request, only_by_glob)) in self.requests_of(rank, active.policy, decision) {
                match self.why_not_copied(key, request, only_by_glob) {
                    None => requests.entry(key).or_default().push(request),
                    Some(_) if self.current(key) == Some(request.offer.value) => decision.already_met.push((rank, key)),
                    Some(problem) => decision.problems.push((rank, key, problem)),
                }
            }
        }
        requests.retain(|key, requests| {
            requests.retain(|request| self.unheard_holder(key).is_none_or(|rank| request.rank < rank));
            !requests.is_empty()
        });
        // What a Machine has kept from an older template is no fault while another rule asks for it.
        decision
            .problems
            .retain(|(_, key, problem)| !matches!(problem, Problem::Stale(..)) || !requests.contains_key(key));
        requests
    }

    /// The rank of the policy that wrote this key from a NodePool which is not known now. It may still want that value.
    fn unheard_holder(&self, key: &str) -> Option<usize> {
        let origin = self.target.summary.record(self.field).origin(key)?;
        let (rank, holder) = self.active_policy(&origin.policy).filter(|(_, holder)| holder.writes)?;
        let mut sources = self.sources_of(holder.policy).filter(|(route, _)| route.from == origin.from);
        sources.any(|(_, source)| matches!(source, Err(MissingSource::NodePoolsUnknown(_)))).then_some(rank)
    }

    /// The policy's rules for this kind of target, each with the target's source.
    pub(super) fn sources_of(
        &self,
        policy: &'a Policy,
    ) -> impl Iterator<Item = (&'a Route, Result<Option<&'c Source<'c>>, MissingSource<'c>>)> {
        let routes = policy.routes.iter().enumerate().filter(|(_, route)| route.to == self.target.kind);
        routes.map(move |(index, route)| {
            (route, self.cluster.sources.of_rule(policy, index).map_or(Ok(None), |sources| sources.of(&self.target)))
        })
    }

    /// Of a policy's rules, the first that asks for a key counts.
    fn requests_of(
        &self,
        rank: usize,
        policy: &'a Policy,
        decision: &mut Decision<'c>,
    ) -> BTreeMap<&'c str, Asked<'c>> {
        let mut requested = BTreeMap::<_, Asked>::new();
        let mut coverage = Coverage::NoTarget;
        let mut missing = None;
        for (route, source) in
            self.sources_of(policy).filter(|(route, _)| route.selects(self.target.summary, &policy.id))
        {
            let Ok(Some(source)) = source else {
                coverage = coverage.max(Coverage::NoSource);
                missing = missing.or(source.err());
                continue;
            };
            if !source.labels.satisfy(&route.sources) {
                coverage = coverage.max(Coverage::SourceNotSelected);
                continue;
            }
            coverage = coverage.max(Coverage::NoKey);
            let offers = source.offers(self.field).iter();
            for (key, &offer) in offers.filter(|(key, offer)| route.asks_for(self.field, key, offer.purpose)) {
                coverage = Coverage::Compared;
                let only_by_glob = self.must_be_named(key) && !route.names(key);
                // A rule whose glob may not copy the key gives way to a later rule.
                if requested.get(&**key).is_none_or(|&(_, earlier_only_by_glob)| earlier_only_by_glob) {
                    requested.insert(&**key, (Request { rank, from: route.from, source, offer }, only_by_glob));
                }
            }
            for &(field, key, writer) in source.stale.iter().filter(|_| !policy.is_declared_intent()) {
                if field == self.field && route.asks_for(field, key, Purpose::Nodes) && !decision.has_problem(rank, key)
                {
                    coverage = Coverage::Compared;
                    decision.problems.push((rank, key, Problem::Stale(&source.name, writer)));
                }
            }
        }
        if coverage > Coverage::NoTarget {
            decision.coverage.insert(rank, coverage);
        }
        // A missing source is reported once, with the labels.
        let missing = missing.filter(|_| self.field == Field::Labels);
        decision.problems.extend(missing.map(|missing| (rank, "", Problem::MissingSource(missing))));
        requested
    }

    fn must_be_named(&self, key: &str) -> bool {
        self.field == Field::Labels && (keys::is_privileged(key) || self.selecting_namespaces(key).is_some())
    }

    /// For a namespace: an object that selects namespaces by this key.
    pub(super) fn selecting_namespaces(&self, key: &str) -> Option<SelectingObject<'c>> {
        self.cluster.namespace_selectors.using(key).filter(|_| self.target.kind == LabelTarget::Namespace)
    }

    /// Why this rule may not copy the value, if there is a reason.
    fn why_not_copied(&self, key: &str, request: Request<'c>, only_by_glob: bool) -> Option<Problem<'c>> {
        if only_by_glob
            && !keys::is_privileged(key)
            && let Some(selecting) = self.selecting_namespaces(key)
        {
            return Some(Problem::SelectsNamespaces(selecting));
        }
        // A value in a template or a spec can be any text, and one invalid value would get the whole patch refused.
        let value = request.offer.value;
        let validity = match self.field {
            Field::Labels => names::label_key(key).and(names::label_value(value)).map_err(|error| error.to_string()),
            Field::Taints => validate::taint(&taint_of(key, value)),
        };
        match validity {
            Err(error) => Some(Problem::Invalid(request, error)),
            Ok(()) if only_by_glob => Some(Problem::NotNamed),
            Ok(()) if self.field == Field::Taints && is_temporary_taint(split_taint_id(key).0) => {
                Some(Problem::TemporaryTaint)
            }
            Ok(()) => None,
        }
    }
}
