//! Which generation of each of a Placement's policies a cluster gets.
//!
//! This follows from stored objects alone, so all replicas agree and none needs the leader. A staged generation goes
//! only to clusters that the policy's status admits to that very spec.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use berth_crds::berth::{Admitted, Capabilities, EvictionTerms, PlacementName};
use berth_proto::v1;
use jiff::Timestamp;

use super::{
    desired::DesiredPolicies,
    policy::{MAX_PLACEMENT_BYTES, Policy},
    revision::{PolicyKey, Reads, Version},
};
use crate::fleet::cluster_hash::{self, ClusterHash, ClusterHashSet};

/// What a policy takes in an Assignment beside its spec.
const OVERHEAD: usize = 512;

#[derive(Clone, PartialEq)]
enum Serving {
    Nothing,
    /// The agent keeps steering by what it has, and evicts and removes nothing.
    KeepLastGood,
    Spec(Arc<Version>),
}

/// What the clusters get of one policy.
#[derive(PartialEq)]
pub struct PolicyTarget {
    /// Without a spec.
    policy: v1::Policy,
    created: Option<Timestamp>,
    /// Those of its latest generation.
    terms: Option<Arc<EvictionTerms>>,
    admitted: ClusterHashSet,
    for_admitted: Serving,
    for_others: Serving,
}

#[derive(Default)]
pub struct PolicyTargets {
    pub items: Vec<PolicyTarget>,
    /// By the items that admit a cluster, so that clusters which get the same share one copy.
    by_admission: Mutex<HashMap<Vec<bool>, Arc<DesiredPolicies>>>,
}

impl PolicyTargets {
    /// If the policies exceed the size of one Assignment, the oldest are served.
    pub fn new<'a>(placement: &PlacementName, policies: impl Iterator<Item = (&'a PolicyKey, &'a mut Policy)>) -> Self {
        let is_served_here = |key: &PolicyKey, policy: &Policy| {
            key.namespace == placement.namespace && policy.trusted && policy.placements().any(|name| name == *placement)
        };
        let mut policies: Vec<_> = policies.filter(|(key, policy)| is_served_here(key, policy)).collect();
        policies.sort_by_key(|(_, policy)| policy.created);
        let mut items = Vec::new();
        let mut size = 0;
        for (key, policy) in policies {
            let mut item = PolicyTarget::new(key, policy, placement);
            let coming = policy.version.as_ref().ok().filter(|_| policy.placement == *placement);
            let specs = coming.into_iter().chain(item.for_others.version());
            size += specs.map(|version| version.spec.len()).max().unwrap_or(0) + OVERHEAD;
            let crowded_out = size > MAX_PLACEMENT_BYTES;
            if crowded_out {
                (item.for_admitted, item.for_others) = (Serving::KeepLastGood, Serving::KeepLastGood);
            }
            if policy.placement == *placement {
                policy.crowded_out = crowded_out;
            }
            items.push(item);
        }
        // Past this, even the names alone would be too many.
        items.truncate(2 * MAX_PLACEMENT_BYTES / OVERHEAD);
        Self { items, ..Self::default() }
    }

    pub fn desired(&self, cluster: ClusterHash) -> Arc<DesiredPolicies> {
        let admits = self.items.iter().map(|item| item.admitted.contains(&cluster)).collect();
        let mut by_admission = self.by_admission.lock().unwrap_or_else(PoisonError::into_inner);
        let shared = by_admission.entry(admits).or_insert_with_key(|admits| {
            let mut desired = DesiredPolicies::default();
            for (item, admitted) in self.items.iter().zip(admits) {
                match if *admitted { &item.for_admitted } else { &item.for_others } {
                    Serving::Nothing => {}
                    Serving::KeepLastGood => desired.push(item.policy.clone(), item.created, None, None),
                    Serving::Spec(version) => {
                        desired.push(item.policy.clone(), item.created, Some(version), item.terms.as_ref())
                    }
                }
            }
            desired.into()
        });
        shared.clone()
    }

    /// Whether some cluster may have a policy that reads NodePools.
    pub fn reads_node_pools(&self) -> bool {
        self.items.iter().any(|item| {
            [&item.for_admitted, &item.for_others].into_iter().any(|serving| match serving {
                Serving::Nothing => false,
                Serving::KeepLastGood => Reads::at_most(&item.policy.kind).node_pools,
                Serving::Spec(version) => version.reads.node_pools,
            })
        })
    }

    /// Whether some cluster may get a policy without a spec, or with one that the oldest agents cannot read.
    pub fn may_be_unusable(&self) -> bool {
        let mut servings = self.items.iter().flat_map(|item| [&item.for_admitted, &item.for_others]);
        servings.any(|serving| match serving {
            Serving::Nothing => false,
            Serving::KeepLastGood => true,
            Serving::Spec(version) => version.needs != Capabilities::default(),
        })
    }
}

impl Serving {
    fn version(&self) -> Option<&Arc<Version>> {
        if let Self::Spec(version) = self { Some(version) } else { None }
    }
}

impl PolicyTarget {
    fn new(key: &PolicyKey, policy: &Policy, placement: &PlacementName) -> Self {
        let (kind, name, uid) = (key.kind.clone(), key.name.clone(), policy.uid.clone());
        let wire = v1::Policy { kind, name, uid, generation: policy.generation, spec_json: String::new() };
        let same_for_all = |serving: Serving| Self {
            policy: wire.clone(),
            created: policy.created,
            terms: policy.terms.clone(),
            admitted: ClusterHashSet::new(),
            for_admitted: serving.clone(),
            for_others: serving,
        };
        if policy.version.as_ref().is_ok_and(|version| version.klusterlets.is_some()) {
            return same_for_all(Serving::Nothing);
        }
        if !policy.is_staged() {
            return same_for_all(match (policy.placement == *placement, policy.accepted()) {
                (true, _) => policy.version.clone().map_or(Serving::KeepLastGood, Serving::Spec),
                (false, None) => Serving::KeepLastGood,
                (false, Some(_)) => Serving::Nothing,
            });
        }
        let outdated = policy.released_generation() > policy.released.as_ref().map(|version| version.generation);
        let released = match &policy.released {
            _ if outdated || policy.may_have_skipped() => Serving::KeepLastGood,
            Some(released) if released.placement == placement.name => Serving::Spec(released.clone()),
            _ => Serving::Nothing,
        };
        let is_here = |record: &&Admitted| {
            policy.placement == *placement || record.placement == placement.name && policy.accepted().is_none()
        };
        let Some(record) = policy.admitted().filter(is_here) else { return same_for_all(released) };
        let for_admitted = match &policy.version {
            Ok(version) if version.digest == record.spec => Serving::Spec(version.clone()),
            // Going back to the released spec would move pods for a refused edit, or twice for an accepted one.
            _ => Serving::KeepLastGood,
        };
        let admitted =
            [&record.passed, &record.trying, &record.failed].into_iter().flat_map(|stored| cluster_hash::read(stored));
        Self { admitted: admitted.collect(), for_admitted, ..same_for_all(released) }
    }
}
