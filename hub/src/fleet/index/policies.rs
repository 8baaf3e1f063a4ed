//! Keeps each Placement's targets in step with the policies and their ControllerRevisions.

use std::{collections::BTreeSet, sync::Arc};

use berth_crds::{berth::PlacementName, key::ObjectKey};
use k8s_openapi::api::apps::v1::ControllerRevision;

use super::state::{Affected, Index, put};
use crate::fleet::policies::{
    policy::Policy,
    revision::{PolicyKey, Revision, Version},
    targets::PolicyTargets,
};

impl Index {
    pub fn put_policy(&mut self, key: PolicyKey, policy: Option<Policy>) -> Affected {
        let old = self.policies.remove(&key);
        let mut placements = Vec::from_iter(old.iter().flat_map(Policy::placements));
        if let Some(mut policy) = policy {
            policy.released = self.newest_revision(&key, &policy);
            policy.former = old.filter(|old| old.uid == policy.uid).and_then(|old| old.last_for_all().cloned());
            // After a restore of etcd, the policy may be older than what this process has seen of it.
            policy.former.take_if(|former| former.generation > policy.generation);
            policy.has_placement = self.has_placement(&policy.placement);
            // Its own Placement goes before the former ones, since whether it fits there decides what those get.
            placements.retain(|old| policy.placements().all(|new| new != *old));
            placements.extend(policy.placements());
            self.policies.insert(key, policy);
        }
        let mut affected = Vec::new();
        for placement in placements {
            let targets = PolicyTargets::new(&placement, self.policies.iter_mut());
            if self.policy_targets.get(&placement).map_or(&[][..], |old| &old.items) != targets.items {
                affected.extend(self.decided(&placement).cloned());
                if targets.reads_node_pools()
                    != self.policy_targets.get(&placement).is_some_and(PolicyTargets::reads_node_pools)
                {
                    affected.extend(self.guests.keys().cloned());
                }
                put(&mut self.policy_targets, placement, (!targets.items.is_empty()).then_some(targets));
            }
        }
        Affected::Clusters(affected)
    }

    fn newest_revision(&self, key: &PolicyKey, policy: &Policy) -> Option<Arc<Version>> {
        let own = self.revisions.values().filter(|revision| revision.policy == *key && revision.uid == policy.uid);
        // One from a generation that the policy has not reached would outrank every real one.
        let reached = own.map(|revision| &revision.version).filter(|version| version.generation <= policy.generation);
        reached.max_by_key(|version| version.generation).cloned()
    }

    pub fn put_revision(&mut self, key: ObjectKey, stored: Option<ControllerRevision>) -> Affected {
        let new = stored.as_ref().and_then(Revision::read);
        let owners = self.revisions.get(&key).into_iter().chain(&new).map(|revision| revision.policy.clone()).collect();
        put(&mut self.revisions, key, new);
        self.put_again(owners)
    }

    /// Updates the policies of a Placement that may have been created or deleted.
    pub(super) fn review_policies(&mut self, placement: &PlacementName) -> Affected {
        let exists = self.has_placement(placement);
        let is_outdated = |policy: &Policy| policy.placement == *placement && policy.has_placement != exists;
        let outdated = self.policies.iter().filter(|(_, policy)| is_outdated(policy));
        self.put_again(outdated.map(|(key, _)| key.clone()).collect())
    }

    fn put_again(&mut self, policies: BTreeSet<PolicyKey>) -> Affected {
        let mut affected = Vec::new();
        for key in policies {
            let policy = self.policies.get(&key).cloned();
            self.put_policy(key, policy).add_to(&mut affected);
        }
        Affected::Clusters(affected)
    }
}
