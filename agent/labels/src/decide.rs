//! Decides the labels of one object.
//!
//! A label is changed or removed only while it still has the value that Berth recorded. Deciding again after the edit
//! has been applied gives no further edit.

use std::collections::{BTreeMap, HashMap};

use berth_crds::berth::{LabelSource, LabelTarget};
use berth_crds::names;

use crate::finding::{LabelRequest, Problem};
use crate::input::EvalInput;
use crate::keys;
use crate::namespace_selectors::{Consequences, NamespaceSelectors, SelectingObject};
use crate::object::ObjectSummary;
use crate::policy::Policy;
use crate::record::{Origin, OwnedLabels};
use crate::sources::lineage::{Lineage, MACHINE_APIS};
use crate::sources::source::{CompetingWriter, Purpose, Source};

/// A policy, with what one evaluation has worked out about it.
pub struct ActivePolicy<'a> {
    pub policy: &'a Policy,
    /// Whether every kind that the policy reads has been listed completely.
    pub ready: bool,
    /// Whether the mode in force lets the policy write labels.
    pub writes: bool,
    /// The ManagedCluster as a source, if its labels are known.
    pub cluster: Option<Source<'a>>,
}

/// One target, with everything that its labels depend on.
pub struct TargetContext<'a> {
    pub input: &'a EvalInput<'a>,
    /// The policies in order of precedence. A policy's index here is its rank.
    pub active_policies: &'a [ActivePolicy<'a>],
    pub kind: LabelTarget,
    pub summary: &'a ObjectSummary,
    pub lineage: Option<&'a Lineage<'a>>,
    pub hosted_cluster: Option<&'a Source<'a>>,
    pub namespace: Option<&'a Source<'a>>,
    /// For a pod: the keys that controllers in its namespace select by, each with the kind of one that does.
    pub selector_keys: Option<&'a HashMap<&'a str, &'static str>>,
    pub namespace_selectors: &'a NamespaceSelectors<'a>,
}

/// How far a policy's rules get with a target. For a whole cluster, the target that gets furthest counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    /// No rule selects the target.
    #[default]
    NoTarget,
    /// The target has no source of the rule's kind.
    NoSource,
    /// The rule's `selector` does not match the source.
    SourceNotSelected,
    /// The target is in a namespace that is never touched.
    Protected,
    /// The source has no label that the rule asks for.
    NoKey,
    /// The target's labels were compared with the source's.
    Compared,
}

#[derive(Default)]
pub struct LabelDecision<'a> {
    /// For each policy that selects the target, its rank and how far it got.
    pub coverage: Vec<(usize, Coverage)>,
    /// The rank and the key of each label that may not be written, but that the target already has.
    already_met: Vec<(usize, &'a str)>,
    /// The problems that were found, each with its policy's rank and its label key.
    pub problems: Vec<(usize, &'a str, Problem<'a>)>,
    /// The new value of each label that changes. `None` removes the label.
    pub labels: BTreeMap<String, Option<String>>,
    /// The target's record after the changes.
    pub record: OwnedLabels,
}

impl<'a> TargetContext<'a> {
    pub fn decide(&self) -> LabelDecision<'a> {
        let mut decision =
            LabelDecision { record: OwnedLabels::clone(&self.summary.record), ..LabelDecision::default() };
        let requests = self.requests(&mut decision);
        for (key, requests) in &requests {
            self.decide_label(key, requests, &mut decision);
        }
        for (key, origin) in &self.summary.record.0 {
            let requests = requests.get(key.as_str()).map_or(&[][..], Vec::as_slice);
            if let Some(origin) = origin
                && !requests.iter().any(|request| self.active_policies[request.rank].writes)
            {
                self.remove_if_unwanted(key, origin, requests, &mut decision);
            }
        }
        decision
    }

    fn source(&self, from: LabelSource, active: &'a ActivePolicy<'a>) -> Option<&'a Source<'a>> {
        match from {
            LabelSource::MachineSet => self.lineage?.set.as_ref(),
            LabelSource::HostedCluster => self.hosted_cluster,
            LabelSource::ManagedCluster => active.cluster.as_ref(),
            LabelSource::Namespace => self.namespace,
        }
    }

    /// For a Node: another controller that keeps writing this label.
    fn competing_writer(&self, key: &str) -> Option<CompetingWriter<'a>> {
        if self.kind != LabelTarget::Node {
            return None;
        }
        let machine = self.lineage.and_then(|lineage| lineage.machine);
        MACHINE_APIS.iter().find_map(|api| api.competing_writer(key, self.summary, machine))
    }

    /// For a pod: the kind of a controller that selects pods by this key.
    fn selected_by(&self, key: &str) -> Option<&'static str> {
        self.selector_keys?.get(key).copied()
    }

    /// For a namespace: an object that selects namespaces by this key.
    fn selecting_namespaces(&self, key: &str) -> Option<SelectingObject<'a>> {
        if self.kind == LabelTarget::Namespace { self.namespace_selectors.using(key) } else { None }
    }

    /// For each key, the requests of the policies that may write it, in order of precedence. Of a policy's rules, the
    /// first that asks for the key counts.
    fn requests(&self, decision: &mut LabelDecision<'a>) -> BTreeMap<&'a str, Vec<LabelRequest<'a>>> {
        let mut requests = BTreeMap::<_, Vec<_>>::new();
        for (rank, active) in self.active_policies.iter().enumerate().filter(|(_, active)| active.ready) {
            let mut requested = BTreeMap::new();
            let mut coverage = Coverage::NoTarget;
            let mut unlinked = None;
            let routes = active.policy.routes.iter();
            for route in routes.filter(|route| route.to == self.kind && route.selects(self.summary, &active.policy.id))
            {
                let Some(source) = self.source(route.from, active) else {
                    coverage = coverage.max(Coverage::NoSource);
                    if route.from == LabelSource::MachineSet {
                        unlinked = self.lineage.and_then(|lineage| lineage.broken.as_deref());
                    }
                    continue;
                };
                if !route.sources.matches(source.labels) {
                    coverage = coverage.max(Coverage::SourceNotSelected);
                    continue;
                }
                coverage = coverage.max(Coverage::NoKey);
                for (&key, &source_label) in
                    source.offered_labels.iter().filter(|(key, source_label)| route.asks_for(key, source_label.purpose))
                {
                    coverage = Coverage::Compared;
                    let needs_name = keys::is_protected(key) || self.selecting_namespaces(key).is_some();
                    let only_by_glob = needs_name && !route.names(key);
                    let request = LabelRequest { rank, from: route.from, source: &source.name, source_label };
                    // A rule whose glob may not copy the key gives way to a later rule.
                    if requested.get(key).is_none_or(|&(_, earlier_only_by_glob)| earlier_only_by_glob) {
                        requested.insert(key, (request, only_by_glob));
                    }
                }
            }
            if coverage > Coverage::NoTarget {
                decision.coverage.push((rank, coverage));
            }
            if let Some(why) = unlinked {
                decision.problems.push((rank, "", Problem::Unlinked(why)));
            }
            for (key, (request, only_by_glob)) in requested {
                match self.why_forbidden(key, request, only_by_glob) {
                    None => requests.entry(key).or_default().push(request),
                    Some(_) if self.summary.label(key) == Some(request.source_label.value) => {
                        decision.already_met.push((rank, key))
                    }
                    Some(problem) => decision.problems.push((rank, key, problem)),
                }
            }
        }
        requests
    }

    /// Why this label may not be written, if there is a reason. `only_by_glob` says that only a glob asks for a key
    /// that must be named.
    fn why_forbidden(&self, key: &str, request: LabelRequest<'a>, only_by_glob: bool) -> Option<Problem<'a>> {
        if only_by_glob
            && !keys::is_protected(key)
            && let Some(selecting) = self.selecting_namespaces(key)
        {
            return Some(Problem::SelectsNamespaces(selecting));
        }
        // A label in a template or a spec can be any text, and one invalid label would get the whole patch refused.
        match names::label_key(key).and_then(|()| names::label_value(request.source_label.value)) {
            Err(error) => Some(Problem::Invalid(request, error.to_string())),
            Ok(()) if only_by_glob => Some(Problem::NotNamed),
            Ok(()) if !self.input.limits.allows(key) => Some(Problem::NotAllowed),
            Ok(()) => self.selected_by(key).map(Problem::SelectorKey),
        }
    }

    /// Decides one label: the first request of a policy that may write wins. Every request that the target does not
    /// meet gets a finding.
    fn decide_label(&self, key: &'a str, requests: &[LabelRequest<'a>], decision: &mut LabelDecision<'a>) {
        let current = self.summary.label(key);
        let ours = self.summary.is_ours(key);
        let obstacle = |request: &LabelRequest<'a>| {
            if let Some(competing_writer) = self.competing_writer(key)
                && competing_writer.value != request.source_label.value
            {
                return Some(Problem::Contested(*request, competing_writer));
            }
            match current {
                Some(value) if !ours && value != request.source_label.value => Some(Problem::Taken(*request, value)),
                _ => None,
            }
        };
        let winner = requests.iter().find(|request| self.active_policies[request.rank].writes);
        for request in requests.iter().filter(|request| current != Some(request.source_label.value)) {
            let value = request.source_label.value;
            let problem = match winner {
                Some(winner) if winner.rank < request.rank && winner.source_label.value != value => {
                    Problem::Overridden(self.active_policies[winner.rank].policy)
                }
                _ => obstacle(request).unwrap_or(Problem::Unwritten(*request, current)),
            };
            decision.problems.push((request.rank, key, problem));
        }
        let Some(winner) = winner else { return };
        // The policy that wrote the label may still want it, so wait until that policy can be evaluated.
        let holder = self.summary.record.origin(key).and_then(|origin| self.active_policy(&origin.policy));
        if holder.is_some_and(|(_, holder)| !holder.ready) {
            return;
        }
        if obstacle(winner).is_some() || (current.is_some() && !ours) {
            decision.record.0.remove(key);
            return;
        }
        let policy = self.active_policies[winner.rank].policy.id.clone();
        let value = winner.source_label.value.to_owned();
        if current != Some(&value) {
            decision.labels.insert(key.into(), Some(value.clone()));
        }
        decision.record.0.insert(key.into(), Some(Origin { policy, from: winner.from, value }));
    }

    fn active_policy(&self, id: &str) -> Option<(usize, &'a ActivePolicy<'a>)> {
        self.active_policies.iter().enumerate().find(|(_, active)| active.policy.id == id)
    }

    /// What a label does on this namespace, if a glob wrote it and some object now selects namespaces by its key.
    fn consequences_of_glob(&self, key: &str, origin: &Origin, policy: &Policy) -> Option<Consequences<'a>> {
        if self.selecting_namespaces(key).is_none() || !self.summary.is_ours(key) {
            return None;
        }
        let routes = || policy.routes.iter().filter(|route| (route.from, route.to) == (origin.from, self.kind));
        let is_globbed =
            routes().any(|route| route.asks_for(key, Purpose::Unknown)) && !routes().any(|route| route.names(key));
        is_globbed.then(|| self.namespace_selectors.consequences(key, &origin.value))
    }

    /// Removes a recorded label that no writing policy asks for any more, if that is safe.
    fn remove_if_unwanted(
        &self,
        key: &'a str,
        origin: &Origin,
        requests: &[LabelRequest<'a>],
        decision: &mut LabelDecision<'a>,
    ) {
        if !self.input.limits.allows(key) || self.selected_by(key).is_some() {
            return;
        }
        let removable = self.summary.is_ours(key) && self.competing_writer(key).is_none();
        let may_remove = match self.active_policy(&origin.policy) {
            Some((rank, active)) => {
                // A label stays while its source cannot be found, or while the source's value is invalid.
                let routed =
                    active.policy.routes.iter().any(|route| (route.from, route.to) == (origin.from, self.kind));
                let unread = routed && self.source(origin.from, active).is_none();
                let invalid = decision
                    .problems
                    .iter()
                    .any(|(_, of_key, problem)| *of_key == key && matches!(problem, Problem::Invalid(..)));
                if !active.ready || requests.iter().any(|request| request.rank == rank) {
                    return;
                }
                let (problem, stays) = match self.consequences_of_glob(key, origin, active.policy) {
                    Some(Consequences { opens: Some(opens), protects: Some(protects) }) => {
                        (Problem::OpensAndProtects { opens, protects }, true)
                    }
                    Some(Consequences { protects: Some(protects), .. }) => (Problem::SelectsNamespaces(protects), true),
                    Some(Consequences { opens: Some(opens), .. }) => (Problem::OpensAccess(opens), false),
                    Some(_) if decision.already_met.contains(&(rank, key)) => return,
                    _ if unread || invalid => return,
                    _ => (Problem::Leftover, false),
                };
                if stays {
                    // This finding replaces the one about the source's new value, if there is one, because it says
                    // more.
                    decision.problems.retain(|(of_rank, of_key, _)| (*of_rank, *of_key) != (rank, key));
                    decision.problems.push((rank, key, problem));
                    return;
                }
                if removable {
                    decision.problems.push((rank, key, problem));
                }
                active.writes && active.policy.confirmed
            }
            None => self.input.pruned.contains(&origin.policy),
        };
        // A policy that cannot be evaluated yet may want the label.
        let undecided =
            |active: &ActivePolicy<'_>| !active.ready && active.writes && active.policy.targets().contains(&self.kind);
        if may_remove && !self.active_policies.iter().any(undecided) {
            decision.record.0.remove(key);
            if removable {
                decision.labels.insert(key.to_owned(), None);
            }
        }
    }
}
