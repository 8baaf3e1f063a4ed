//! Finds the pods that each policy targets, and the policy that governs each of them.

use std::cell::OnceCell;
use std::sync::Arc;

use crate::eviction::input::EvalInput;
use crate::eviction::targeted_pod::TargetedPod;
use crate::model::cluster::Cluster;
use crate::model::namespace::Namespace;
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
}

impl<'a> EvalInput<'a> {
    /// For each policy, the pods that it targets in these namespaces.
    pub(crate) fn matches(&self, namespaces: impl IntoIterator<Item = &'a Namespace>) -> Vec<Matches<'a>> {
        let mut matches: Vec<_> = self.policies.iter().map(|_| Matches::default()).collect();
        for namespace in namespaces {
            self.match_namespace(namespace, &mut matches);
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
                let Some(intent) = policy.intent_for(pod, namespace, &declaring_owners) else { continue };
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
}
