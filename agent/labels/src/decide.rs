//! Decides the labels of one object.
//!
//! A label is changed or removed only while it has the value that Berth recorded. A decision that has been carried out
//! leads to no further edit.

use std::collections::{BTreeMap, HashMap};

use berth_crds::{
    berth::{LabelSource, LabelTarget},
    names,
};

use crate::{
    Policy, Situation,
    finding::{Claim, Fault},
    keys,
    object::Item,
    record::{Origin, Record},
    sources::{MACHINE_APIS, Rival, Source},
};

/// A policy in this survey.
pub struct Entrant<'a> {
    pub policy: &'a Policy,
    /// Whether everything that it reads is completely known.
    pub ready: bool,
    pub writes: bool,
    pub cluster: Option<Source<'a>>,
}

/// One target with all that bears on it.
pub struct Case<'a> {
    pub situation: &'a Situation<'a>,
    /// In order of precedence.
    pub entrants: &'a [Entrant<'a>],
    pub kind: LabelTarget,
    pub item: &'a Item,
    pub machine: Option<&'a Item>,
    pub machine_set: Option<&'a Source<'a>>,
    pub hosted_cluster: Option<&'a Source<'a>>,
    pub namespace: Option<&'a Source<'a>>,
    /// For a pod: the keys that controllers in its namespace select by, each with the kind of one that does.
    pub selector_keys: Option<&'a HashMap<&'a str, &'static str>>,
}

#[derive(Default)]
pub struct Verdict<'a> {
    /// The ranks of the policies that cover the target.
    pub covered: Vec<usize>,
    /// Each with its policy's rank and its key.
    pub faults: Vec<(usize, &'a str, Fault<'a>)>,
    pub labels: BTreeMap<String, Option<String>>,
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
            if let Some(origin) = origin.as_ref().filter(|_| !claims.iter().any(|it| self.entrants[it.rank].writes)) {
                self.retire(key, origin, claims, &mut verdict);
            }
        }
        verdict
    }

    fn source(&self, from: LabelSource, entrant: &'a Entrant<'a>) -> Option<&'a Source<'a>> {
        match from {
            LabelSource::MachineSet => self.machine_set,
            LabelSource::HostedCluster => self.hosted_cluster,
            LabelSource::ManagedCluster => entrant.cluster.as_ref(),
            LabelSource::Namespace => self.namespace,
        }
    }

    fn rival(&self, key: &str) -> Option<Rival<'a>> {
        let apis = MACHINE_APIS.iter().filter(|_| self.kind == LabelTarget::Node);
        apis.filter_map(|api| api.rival(key, self.item, self.machine)).next()
    }

    fn selected_by(&self, key: &str) -> Option<&'static str> {
        self.selector_keys?.get(key).copied()
    }

    /// By key, each policy's first wish, if it may be granted.
    fn claims(&self, verdict: &mut Verdict<'a>) -> BTreeMap<&'a str, Vec<Claim<'a>>> {
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for (rank, entrant) in self.entrants.iter().enumerate().filter(|(_, entrant)| entrant.ready) {
            let (mut wishes, mut covered) = (BTreeMap::new(), false);
            let routes = entrant.policy.routes.iter();
            for route in routes.filter(|route| route.to == self.kind && route.selects(self.item, &entrant.policy.id)) {
                let source = self.source(route.from, entrant).filter(|source| route.sources.matches(source.labels));
                let Some(source) = source else { continue };
                covered = true;
                for (&key, &offer) in source.offers.iter().filter(|(key, it)| route.asks_for(key, it.bookkeeping)) {
                    let unnamed = keys::is_protected(key) && !route.names(key);
                    let wish = (Claim { rank, from: route.from, source: &source.name, offer }, unnamed);
                    wishes
                        .entry(key)
                        .and_modify(|old: &mut (_, bool)| {
                            if old.1 {
                                *old = wish
                            }
                        })
                        .or_insert(wish);
                }
            }
            verdict.covered.extend(covered.then_some(rank));
            for (key, (claim, unnamed)) in wishes {
                match self.bar(key, claim, unnamed) {
                    None => claims.entry(key).or_default().push(claim),
                    Some(_) if self.item.label(key) == Some(claim.offer.value) => {}
                    Some(fault) => verdict.faults.push((rank, key, fault)),
                }
            }
        }
        claims
    }

    fn bar(&self, key: &str, claim: Claim<'a>, unnamed: bool) -> Option<Fault<'a>> {
        // A label in a template or a spec is any text, and one bad label would get the whole patch refused.
        match names::label_key(key).and_then(|()| names::label_value(claim.offer.value)) {
            Err(error) => Some(Fault::Invalid(claim, error.to_string())),
            Ok(()) if unnamed => Some(Fault::NotNamed),
            Ok(()) if !self.situation.limits.allows(key) => Some(Fault::NotAllowed),
            Ok(()) => self.selected_by(key).map(Fault::SelectorKey),
        }
    }

    /// Grants the first claim that may write, and finds what stands against each.
    fn settle(&self, key: &'a str, claims: &[Claim<'a>], verdict: &mut Verdict<'a>) {
        let (current, ours) = (self.item.label(key), self.item.is_ours(key));
        let obstacle = |claim: &Claim<'a>| {
            let differs = |value: &str| value != claim.offer.value;
            let contested = self.rival(key).filter(|rival| differs(rival.value)).map(|it| Fault::Contested(*claim, it));
            contested.or_else(|| current.filter(|it| !ours && differs(it)).map(|it| Fault::Taken(*claim, it)))
        };
        let winner = claims.iter().find(|claim| self.entrants[claim.rank].writes);
        for claim in claims.iter().filter(|claim| current != Some(claim.offer.value)) {
            let fault = match winner.filter(|it| it.rank < claim.rank && it.offer.value != claim.offer.value) {
                Some(winner) => Fault::Overridden(self.entrants[winner.rank].policy),
                None => obstacle(claim).unwrap_or(Fault::Unwritten(*claim, current)),
            };
            verdict.faults.push((claim.rank, key, fault));
        }
        let holder = self.item.record.origin(key).and_then(|origin| self.entrant(&origin.policy));
        let Some(winner) = winner.filter(|_| holder.is_none_or(|(_, holder)| holder.ready)) else { return };
        if obstacle(winner).is_some() || (current.is_some() && !ours) {
            verdict.record.0.remove(key);
            return;
        }
        let (policy, value) = (self.entrants[winner.rank].policy.id.clone(), winner.offer.value.to_owned());
        if current != Some(&value) {
            verdict.labels.insert(key.into(), Some(value.clone()));
        }
        verdict.record.0.insert(key.into(), Some(Origin { policy, from: winner.from, value }));
    }

    fn entrant(&self, id: &str) -> Option<(usize, &'a Entrant<'a>)> {
        self.entrants.iter().enumerate().find(|(_, entrant)| entrant.policy.id == id)
    }

    /// Deals with a recorded label that no writing policy asks for.
    fn retire(&self, key: &'a str, origin: &Origin, claims: &[Claim<'a>], verdict: &mut Verdict<'a>) {
        if !self.situation.limits.allows(key) || self.selected_by(key).is_some() {
            return;
        }
        let removable = self.item.is_ours(key) && self.rival(key).is_none();
        let granted = match self.entrant(&origin.policy) {
            Some((rank, entrant)) => {
                let routed = entrant.policy.routes.iter().any(|it| (it.from, it.to) == (origin.from, self.kind));
                let unread = routed && self.source(origin.from, entrant).is_none();
                let invalid = verdict.faults.iter().any(|it| matches!(it, (_, of, Fault::Invalid(..)) if *of == key));
                if !entrant.ready || unread || invalid || claims.iter().any(|claim| claim.rank == rank) {
                    return;
                }
                verdict.faults.extend(removable.then_some((rank, key, Fault::Leftover)));
                entrant.writes && entrant.policy.confirmed
            }
            None => self.situation.pruned.contains(&origin.policy),
        };
        // A policy that cannot be judged yet may want the label.
        let undecided = |it: &Entrant<'_>| !it.ready && it.writes && it.policy.targets().contains(&self.kind);
        if granted && !self.entrants.iter().any(undecided) {
            verdict.record.0.remove(key);
            verdict.labels.extend(removable.then(|| (key.to_owned(), None)));
        }
    }
}
