//! Decides the labels of one object.
//!
//! A label is changed or removed only while it still has the value that Berth recorded. Deciding again after the edit
//! has been applied gives no further edit.

use std::collections::{BTreeMap, HashMap};

use berth_crds::berth::{LabelSource, LabelTarget};
use berth_crds::names;

use crate::finding::{Claim, Fault};
use crate::input::Situation;
use crate::keys;
use crate::namespace_selectors::{Consequences, NamespaceSelectors, Selecting};
use crate::object::Item;
use crate::policy::Policy;
use crate::record::{Origin, Record};
use crate::sources::lineage::{Lineage, MACHINE_APIS};
use crate::sources::source::{Purpose, Rival, Source};

/// A policy, with what one evaluation has worked out about it.
pub struct Entrant<'a> {
    pub policy: &'a Policy,
    /// Whether every kind that the policy reads has been listed completely.
    pub ready: bool,
    /// Whether the mode in force lets the policy write labels.
    pub writes: bool,
    /// The ManagedCluster as a source, if its labels are known.
    pub cluster: Option<Source<'a>>,
}

/// One target, with everything that its labels depend on.
pub struct Case<'a> {
    pub situation: &'a Situation<'a>,
    /// The policies in order of precedence. A policy's index here is its rank.
    pub entrants: &'a [Entrant<'a>],
    pub kind: LabelTarget,
    pub item: &'a Item,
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
pub struct Verdict<'a> {
    /// For each policy that selects the target, its rank and how far it got.
    pub coverage: Vec<(usize, Coverage)>,
    /// The rank and the key of each label that may not be written, but that the target already has.
    already_met: Vec<(usize, &'a str)>,
    /// The problems that were found, each with its policy's rank and its label key.
    pub faults: Vec<(usize, &'a str, Fault<'a>)>,
    /// The new value of each label that changes. `None` removes the label.
    pub labels: BTreeMap<String, Option<String>>,
    /// The target's record after the changes.
    pub record: Record,
}

impl<'a> Case<'a> {
    pub fn decide(&self) -> Verdict<'a> {
        let mut verdict = Verdict { record: Record::clone(&self.item.record), ..Verdict::default() };
        let claims = self.claims(&mut verdict);
        for (key, claims) in &claims {
            self.settle(key, claims, &mut verdict);
        }
        for (key, origin) in &self.item.record.0 {
            let claims = claims.get(key.as_str()).map_or(&[][..], Vec::as_slice);
            if let Some(origin) = origin
                && !claims.iter().any(|claim| self.entrants[claim.rank].writes)
            {
                self.retire(key, origin, claims, &mut verdict);
            }
        }
        verdict
    }

    fn source(&self, from: LabelSource, entrant: &'a Entrant<'a>) -> Option<&'a Source<'a>> {
        match from {
            LabelSource::MachineSet => self.lineage?.set.as_ref(),
            LabelSource::HostedCluster => self.hosted_cluster,
            LabelSource::ManagedCluster => entrant.cluster.as_ref(),
            LabelSource::Namespace => self.namespace,
        }
    }

    /// For a Node: another controller that keeps writing this label.
    fn rival(&self, key: &str) -> Option<Rival<'a>> {
        if self.kind != LabelTarget::Node {
            return None;
        }
        let machine = self.lineage.and_then(|lineage| lineage.machine);
        MACHINE_APIS.iter().find_map(|api| api.rival(key, self.item, machine))
    }

    /// For a pod: the kind of a controller that selects pods by this key.
    fn selected_by(&self, key: &str) -> Option<&'static str> {
        self.selector_keys?.get(key).copied()
    }

    /// For a namespace: an object that selects namespaces by this key.
    fn selecting_namespaces(&self, key: &str) -> Option<Selecting<'a>> {
        if self.kind == LabelTarget::Namespace { self.namespace_selectors.using(key) } else { None }
    }

    /// For each key, the requests of the policies that may write it, in order of precedence. Of a policy's rules, the
    /// first that asks for the key counts.
    fn claims(&self, verdict: &mut Verdict<'a>) -> BTreeMap<&'a str, Vec<Claim<'a>>> {
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for (rank, entrant) in self.entrants.iter().enumerate().filter(|(_, entrant)| entrant.ready) {
            let mut wishes = BTreeMap::new();
            let mut coverage = Coverage::NoTarget;
            let mut unlinked = None;
            let routes = entrant.policy.routes.iter();
            for route in routes.filter(|route| route.to == self.kind && route.selects(self.item, &entrant.policy.id)) {
                let Some(source) = self.source(route.from, entrant) else {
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
                for (&key, &offer) in source.offers.iter().filter(|(key, offer)| route.asks_for(key, offer.purpose)) {
                    coverage = Coverage::Compared;
                    let needs_name = keys::is_protected(key) || self.selecting_namespaces(key).is_some();
                    let unnamed = needs_name && !route.names(key);
                    let claim = Claim { rank, from: route.from, source: &source.name, offer };
                    // A rule whose glob may not copy the key gives way to a later rule.
                    if wishes.get(key).is_none_or(|&(_, earlier_is_unnamed)| earlier_is_unnamed) {
                        wishes.insert(key, (claim, unnamed));
                    }
                }
            }
            if coverage > Coverage::NoTarget {
                verdict.coverage.push((rank, coverage));
            }
            if let Some(why) = unlinked {
                verdict.faults.push((rank, "", Fault::Unlinked(why)));
            }
            for (key, (claim, unnamed)) in wishes {
                match self.bar(key, claim, unnamed) {
                    None => claims.entry(key).or_default().push(claim),
                    Some(_) if self.item.label(key) == Some(claim.offer.value) => verdict.already_met.push((rank, key)),
                    Some(fault) => verdict.faults.push((rank, key, fault)),
                }
            }
        }
        claims
    }

    /// Why this label may not be written, if there is a reason. `unnamed` says that only a glob asks for a key that
    /// must be named.
    fn bar(&self, key: &str, claim: Claim<'a>, unnamed: bool) -> Option<Fault<'a>> {
        if unnamed
            && !keys::is_protected(key)
            && let Some(selecting) = self.selecting_namespaces(key)
        {
            return Some(Fault::SelectsNamespaces(selecting));
        }
        // A label in a template or a spec can be any text, and one invalid label would get the whole patch refused.
        match names::label_key(key).and_then(|()| names::label_value(claim.offer.value)) {
            Err(error) => Some(Fault::Invalid(claim, error.to_string())),
            Ok(()) if unnamed => Some(Fault::NotNamed),
            Ok(()) if !self.situation.limits.allows(key) => Some(Fault::NotAllowed),
            Ok(()) => self.selected_by(key).map(Fault::SelectorKey),
        }
    }

    /// Decides one label: the first request of a policy that may write wins. Every request that the target does not
    /// meet gets a finding.
    fn settle(&self, key: &'a str, claims: &[Claim<'a>], verdict: &mut Verdict<'a>) {
        let current = self.item.label(key);
        let ours = self.item.is_ours(key);
        let obstacle = |claim: &Claim<'a>| {
            if let Some(rival) = self.rival(key)
                && rival.value != claim.offer.value
            {
                return Some(Fault::Contested(*claim, rival));
            }
            match current {
                Some(value) if !ours && value != claim.offer.value => Some(Fault::Taken(*claim, value)),
                _ => None,
            }
        };
        let winner = claims.iter().find(|claim| self.entrants[claim.rank].writes);
        for claim in claims.iter().filter(|claim| current != Some(claim.offer.value)) {
            let fault =
                match winner.filter(|winner| winner.rank < claim.rank && winner.offer.value != claim.offer.value) {
                    Some(winner) => Fault::Overridden(self.entrants[winner.rank].policy),
                    None => obstacle(claim).unwrap_or(Fault::Unwritten(*claim, current)),
                };
            verdict.faults.push((claim.rank, key, fault));
        }
        let Some(winner) = winner else { return };
        // The policy that wrote the label may still want it, so wait until that policy can be evaluated.
        let holder = self.item.record.origin(key).and_then(|origin| self.entrant(&origin.policy));
        if holder.is_some_and(|(_, holder)| !holder.ready) {
            return;
        }
        if obstacle(winner).is_some() || (current.is_some() && !ours) {
            verdict.record.0.remove(key);
            return;
        }
        let policy = self.entrants[winner.rank].policy.id.clone();
        let value = winner.offer.value.to_owned();
        if current != Some(&value) {
            verdict.labels.insert(key.into(), Some(value.clone()));
        }
        verdict.record.0.insert(key.into(), Some(Origin { policy, from: winner.from, value }));
    }

    fn entrant(&self, id: &str) -> Option<(usize, &'a Entrant<'a>)> {
        self.entrants.iter().enumerate().find(|(_, entrant)| entrant.policy.id == id)
    }

    /// What a label does on this namespace, if a glob wrote it and some object now selects namespaces by its key.
    fn consequences_of_glob(&self, key: &str, origin: &Origin, policy: &Policy) -> Option<Consequences<'a>> {
        if self.selecting_namespaces(key).is_none() || !self.item.is_ours(key) {
            return None;
        }
        let routes = || policy.routes.iter().filter(|route| (route.from, route.to) == (origin.from, self.kind));
        let is_globbed =
            routes().any(|route| route.asks_for(key, Purpose::Unknown)) && !routes().any(|route| route.names(key));
        is_globbed.then(|| self.namespace_selectors.consequences(key, &origin.value))
    }

    /// Removes a recorded label that no writing policy asks for any more, if that is safe.
    fn retire(&self, key: &'a str, origin: &Origin, claims: &[Claim<'a>], verdict: &mut Verdict<'a>) {
        if !self.situation.limits.allows(key) || self.selected_by(key).is_some() {
            return;
        }
        let removable = self.item.is_ours(key) && self.rival(key).is_none();
        let granted = match self.entrant(&origin.policy) {
            Some((rank, entrant)) => {
                let routed =
                    entrant.policy.routes.iter().any(|route| (route.from, route.to) == (origin.from, self.kind));
                let unread = routed && self.source(origin.from, entrant).is_none();
                let invalid = verdict
                    .faults
                    .iter()
                    .any(|(_, of_key, fault)| *of_key == key && matches!(fault, Fault::Invalid(..)));
                if !entrant.ready || claims.iter().any(|claim| claim.rank == rank) {
                    return;
                }
                let (fault, stays) = match self.consequences_of_glob(key, origin, entrant.policy) {
                    Some(Consequences { opens: Some(opens), protects: Some(protects) }) => {
                        (Fault::OpensAndProtects { opens, protects }, true)
                    }
                    Some(Consequences { protects: Some(protects), .. }) => (Fault::SelectsNamespaces(protects), true),
                    Some(Consequences { opens: Some(opens), .. }) => (Fault::OpensAccess(opens), false),
                    Some(_) if verdict.already_met.contains(&(rank, key)) => return,
                    _ if unread || invalid => return,
                    _ => (Fault::Leftover, false),
                };
                if stays {
                    // This finding replaces the one about the source's new value, if there is one, because it says
                    // more.
                    verdict.faults.retain(|(of_rank, of_key, _)| (*of_rank, *of_key) != (rank, key));
                    return verdict.faults.push((rank, key, fault));
                }
                if removable {
                    verdict.faults.push((rank, key, fault));
                }
                entrant.writes && entrant.policy.confirmed
            }
            None => self.situation.pruned.contains(&origin.policy),
        };
        // A policy that cannot be evaluated yet may want the label.
        let undecided =
            |entrant: &Entrant<'_>| !entrant.ready && entrant.writes && entrant.policy.targets().contains(&self.kind);
        if granted && !self.entrants.iter().any(undecided) {
            verdict.record.0.remove(key);
            if removable {
                verdict.labels.insert(key.to_owned(), None);
            }
        }
    }
}
