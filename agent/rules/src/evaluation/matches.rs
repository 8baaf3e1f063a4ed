//! Finds the pods that each policy targets, and the policies that steer each of them.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::evaluation::untraced::subscriptions_by_source;
use crate::eviction::input::EvalInput;
use crate::eviction::targeted_pod::TargetedPod;
use crate::findings::owner_faults::{self, OwnerFault};
use crate::model::cluster::Cluster;
use crate::model::namespace::Namespace;
use crate::model::owners::registry::DeclaringOwner;
use crate::model::owners::store::OwnerObject;
use crate::model::pod::Pod;
use crate::policy::combination::{Combination, Member, members};
use crate::policy::intent::Intent;
use crate::policy::policies::Policy;

/// A pod that a policy targets.
pub(crate) struct Match<'a> {
    namespace: &'a Namespace,
    pub pod: &'a Pod,
    /// What the policy wants for the pod, without what it has lost to another.
    pub intent: Arc<Intent>,
    /// The policy and those that apply beside it, or that would if it governed the pod.
    pub combination: Rc<Combination<'a>>,
    replacement_pod: OnceCell<Box<Pod>>,
    /// The Exclusive policy that governs the pod instead, because it has precedence.
    pub overridden_by: Option<&'a Policy>,
}

impl<'a> Match<'a> {
    pub fn targeted(&'a self, cluster: &'a Cluster) -> TargetedPod<'a> {
        TargetedPod {
            cluster,
            namespace: self.namespace,
            pod: self.pod,
            intent: &self.intent,
            combination: &self.combination,
            replacement_pod: &self.replacement_pod,
        }
    }
}

/// Lets the pods that the same policies steer share one combination.
#[derive(Default)]
struct Combinations<'a>(HashMap<Vec<*const Policy>, Rc<Combination<'a>>>);

impl<'a> Combinations<'a> {
    fn of(&mut self, members: Vec<Member<'a>>) -> Rc<Combination<'a>> {
        // With an owner's declaration, the same policies want something else for each owner's pods.
        if members.iter().any(|member| member.intent.owner.is_some()) {
            return Rc::new(Combination::new(members));
        }
        let policies = members.iter().map(|member| std::ptr::from_ref(member.policy)).collect();
        self.0.entry(policies).or_insert_with(|| Rc::new(Combination::new(members))).clone()
    }
}

/// What one policy targets.
#[derive(Default)]
pub(crate) struct Matches<'a> {
    pub pods: Vec<Match<'a>>,
    /// How many more pods the policy targets that are exempt or in a protected namespace.
    pub exempt: u32,
    /// The templates of the owners that cannot create their pods, each with the API server's reason.
    pub refused: Vec<(&'a Pod, &'a str)>,
    /// The pods for which the policy wants nothing, but which it reports on behalf of an owner.
    pub faults: Vec<(&'a Pod, OwnerFault)>,
}

impl<'a> Matches<'a> {
    /// Adds the namespace's stuck unpack pods, which these Subscriptions may wait for, unless they are matched already.
    fn add_unpack_pods(&mut self, cluster: &'a Cluster, namespace: &Namespace, subscriptions: &[&OwnerObject]) {
        let is_stuck = |pod: &&Pod| pod.is_stuck() && pod.unpacks_a_bundle();
        for pod in cluster.pods_in(&namespace.name).filter(is_stuck) {
            let mut known = self.pods.iter().map(|found| found.pod).chain(self.faults.iter().map(|(pod, _)| *pod));
            if !known.any(|known| known.uid == pod.uid) {
                self.faults.push((pod, owner_faults::stuck_unpack_pod(pod, subscriptions.iter().copied())));
            }
        }
    }
}

impl<'a> EvalInput<'a> {
    /// For each policy, the pods that it targets in these namespaces.
    pub(crate) fn matches(&self, namespaces: impl IntoIterator<Item = &'a Namespace>) -> Vec<Matches<'a>> {
        let mut matches: Vec<_> = self.policies.iter().map(|_| Matches::default()).collect();
        let sources = Vec::from_iter(self.policies.iter().map(|policy| subscriptions_by_source(self.cluster, policy)));
        let mut combinations = Combinations::default();
        for namespace in namespaces {
            self.match_namespace(namespace, None, &mut matches, &mut combinations);
            for (sources, matches) in sources.iter().zip(&mut matches) {
                if let Some(subscriptions) = sources.get(namespace.name.as_str())
                    && !self.cluster.protects(namespace)
                {
                    matches.add_unpack_pods(self.cluster, namespace, subscriptions);
                }
            }
        }
        matches
    }

    /// Like [`Self::matches`], for one pod of the namespace.
    pub(crate) fn matches_of(&self, namespace: &'a Namespace, pod: &'a Pod) -> Vec<Matches<'a>> {
        let mut matches: Vec<_> = self.policies.iter().map(|_| Matches::default()).collect();
        self.match_namespace(namespace, Some(pod), &mut matches, &mut Combinations::default());
        matches
    }

    /// Adds the pods of one namespace, or `only` one of them, to the matches of each policy that targets them.
    fn match_namespace(
        &self,
        namespace: &'a Namespace,
        only: Option<&'a Pod>,
        matches: &mut [Matches<'a>],
        combinations: &mut Combinations<'a>,
    ) {
        let cluster = self.cluster;
        let mut relevant: Vec<_> = self
            .policies
            .iter()
            .zip(matches)
            .filter(|(policy, _)| policy.looks_in(namespace, &cluster.owners))
            .collect();
        if relevant.is_empty() {
            return;
        }
        let protected = cluster.protects(namespace);
        let whole = only.is_none().then_some(namespace.name.as_str()).into_iter();
        let existing = whole.clone().flat_map(|name| cluster.pods_in(name)).chain(only);
        let existing = existing.filter(|pod| !pod.terminating).map(|pod| (pod, None));
        let refused = whole.flat_map(|name| cluster.refused_pods(name));
        let refused = refused.filter(|_| !protected).map(|(pod, why)| (pod, Some(why)));
        for (pod, refusal) in existing.chain(refused) {
            let declaring_owners = cluster.declaring_owners(pod, namespace);
            let intents = Vec::from_iter(
                relevant.iter().map(|(policy, _)| (*policy, policy.intent_for(pod, namespace, &declaring_owners))),
            );
            let matching = || intents.iter().filter_map(|(policy, intent)| Some((*policy, intent.clone()?)));
            let in_force = combinations.of(members(matching(), None));
            let governor = in_force.members.iter().map(|member| member.policy).find(|policy| !policy.is_additive);
            for ((policy, matches), (_, intent)) in relevant.iter_mut().zip(&intents) {
                if intent.is_none() {
                    if refusal.is_none() && !pod.exempt && !protected {
                        let fault = self.fault_without_intent(policy, namespace, pod, &declaring_owners, &in_force);
                        matches.faults.extend(fault.map(|fault| (pod, fault)));
                    }
                    continue;
                }
                let steers = in_force.member(policy).is_some();
                let overridden_by = governor.filter(|_| policy.governs() && !steers);
                match refusal {
                    // Only the policies that steer a refused pod report it, besides those in the mode Audit.
                    Some(_) if overridden_by.is_some() => {}
                    Some(reason) => matches.refused.push((pod, reason)),
                    None if pod.exempt || protected => matches.exempt += 1,
                    None => {
                        let combination =
                            if steers { in_force.clone() } else { combinations.of(members(matching(), Some(policy))) };
                        let Some(intent) = combination.member(policy).map(|member| member.intent.clone()) else {
                            continue;
                        };
                        let replacement_pod = OnceCell::new();
                        matches.pods.push(Match {
                            namespace,
                            pod,
                            intent,
                            combination,
                            replacement_pod,
                            overridden_by,
                        });
                    }
                }
            }
        }
    }

    /// What is wrong with a pod whose owner the policy targets, although neither of them asks for anything.
    fn fault_without_intent(
        &self,
        policy: &Policy,
        namespace: &Namespace,
        pod: &Pod,
        declaring_owners: &[DeclaringOwner],
        in_force: &Combination,
    ) -> Option<OwnerFault> {
        let DeclaringOwner { integration, record, .. } =
            declaring_owners.iter().find(|owner| policy.matches_through(pod, owner))?;
        if integration.best_effort && pod.is_stuck() {
            return Some(owner_faults::stuck_unpack_pod(pod, record.members()));
        }
        // A selector that another policy has given the pod is not left over from the owner.
        owner_faults::of_pod(self.cluster, namespace, pod, integration, record, &in_force.intent.constraints)
    }
}
