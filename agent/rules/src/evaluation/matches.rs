//! Finds the pods that each policy targets, and the policy that governs each of them.

use std::cell::OnceCell;
use std::sync::Arc;

use crate::evaluation::untraced::subscriptions_by_source;
use crate::eviction::input::EvalInput;
use crate::eviction::targeted_pod::TargetedPod;
use crate::findings::owner_faults::{self, OwnerFault};
use crate::model::cluster::Cluster;
use crate::model::constraints::Constraints;
use crate::model::namespace::Namespace;
use crate::model::owners::registry::DeclaringOwner;
use crate::model::owners::store::OwnerObject;
use crate::model::pod::Pod;
use crate::policy::intent::Intent;
use crate::policy::policies::Policy;

/// A pod that a policy targets.
pub(crate) struct Match<'a> {
    namespace: &'a Namespace,
    pub pod: &'a Pod,
    pub intent: Arc<Intent>,
    replacement_pod: OnceCell<Box<Pod>>,
    /// The policy that governs the pod instead, because it has precedence.
    pub overridden_by: Option<&'a Policy>,
}

impl<'a> Match<'a> {
    pub fn targeted(&'a self, cluster: &'a Cluster) -> TargetedPod<'a> {
        TargetedPod {
            cluster,
            namespace: self.namespace,
            pod: self.pod,
            intent: &self.intent,
            replacement_pod: &self.replacement_pod,
        }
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
        for namespace in namespaces {
            self.match_namespace(namespace, &mut matches);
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

    /// Adds the pods of one namespace to the matches of each policy that targets them.
    fn match_namespace(&self, namespace: &'a Namespace, matches: &mut [Matches<'a>]) {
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
        let existing = cluster.pods_in(&namespace.name).filter(|pod| !pod.terminating).map(|pod| (pod, None));
        let refused = cluster.refused_pods(&namespace.name).filter(|_| !protected).map(|(pod, why)| (pod, Some(why)));
        for (pod, refusal) in existing.chain(refused) {
            let declaring_owners = cluster.declaring_owners(pod, namespace);
            let mut governor = None;
            for (policy, matches) in &mut relevant {
                let Some(intent) = policy.intent_for(pod, namespace, &declaring_owners) else {
                    if refusal.is_none() && !pod.exempt && !protected {
                        let fault = self.fault_without_intent(policy, namespace, pod, &declaring_owners);
                        matches.faults.extend(fault.map(|fault| (pod, fault)));
                    }
                    continue;
                };
                let overridden_by = if policy.governs() { governor } else { None };
                if policy.governs() && governor.is_none() {
                    governor = Some(*policy);
                }
                match refusal {
                    // Only the policy that governs a refused pod reports it, besides those in the mode Audit.
                    Some(_) if overridden_by.is_some() => {}
                    Some(reason) => matches.refused.push((pod, reason)),
                    None if pod.exempt || protected => matches.exempt += 1,
                    None => matches.pods.push(Match {
                        namespace,
                        pod,
                        intent,
                        replacement_pod: OnceCell::new(),
                        overridden_by,
                    }),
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
    ) -> Option<OwnerFault> {
        let DeclaringOwner { integration, record, .. } =
            declaring_owners.iter().find(|owner| policy.matches_through(pod, owner))?;
        if integration.best_effort && pod.is_stuck() {
            return Some(owner_faults::stuck_unpack_pod(pod, record.members()));
        }
        // A selector that another policy has given the pod is not left over from the owner.
        let governing = if pod.is_stuck() { self.policies.governing(pod, namespace, declaring_owners) } else { None };
        let nothing = Constraints::default();
        let wanted = governing.as_ref().map_or(&nothing, |(_, intent)| &intent.constraints);
        owner_faults::of_pod(self.cluster, namespace, pod, integration, record, wanted)
    }
}
