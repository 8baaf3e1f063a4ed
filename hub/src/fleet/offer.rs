//! Which generation of each of a Placement's policies a cluster gets.
//!
//! This follows from stored objects alone, so all replicas agree and none needs the leader. A staged generation goes
//! only to clusters that the policy's status admits to that very spec.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use berth_crds::berth::{Admitted, Capabilities, PlacementName};
use berth_proto::v1;
use jiff::Timestamp;

use super::{
    bundle::Bundle,
    policy::{MAX_PLACEMENT_BYTES, Policy},
    revision::{PolicyKey, Version},
    roster::{self, Mark, Roster},
};

/// What a policy takes in an Assignment beside its spec.
const OVERHEAD: usize = 512;

#[derive(Clone, PartialEq)]
enum Serving {
    Nothing,
    /// The agent keeps steering by what it has, and evicts and removes nothing.
    Keep,
    Spec(Arc<Version>),
}

#[derive(PartialEq)]
pub struct Item {
    /// Without a spec.
    policy: v1::Policy,
    created: Option<Timestamp>,
    admitted: Roster,
    for_admitted: Serving,
    for_others: Serving,
}

#[derive(Default)]
pub struct Offer {
    pub items: Vec<Item>,
    /// By the items that admit a cluster, so that clusters which get the same share one copy.
    bundles: Mutex<HashMap<Vec<bool>, Arc<Bundle>>>,
}

impl Offer {
    /// When there is no room for all, the oldest are served.
    pub fn new<'a>(placement: &PlacementName, policies: impl Iterator<Item = (&'a PolicyKey, &'a mut Policy)>) -> Self {
        let here = |policy: &Policy| policy.trusted && policy.placements().any(|it| it == *placement);
        let mut policies: Vec<_> =
            policies.filter(|(key, it)| key.namespace == placement.namespace && here(it)).collect();
        policies.sort_by_key(|(_, policy)| policy.created);
        let (mut items, mut size) = (Vec::new(), 0);
        for (key, policy) in policies {
            let mut item = Item::new(key, policy, placement);
            let coming = policy.version.as_ref().ok().filter(|_| policy.placement == *placement);
            let specs = coming.into_iter().chain(item.for_others.version());
            size += specs.map(|version| version.spec.len()).max().unwrap_or(0) + OVERHEAD;
            let crowded_out = size > MAX_PLACEMENT_BYTES;
            if crowded_out {
                (item.for_admitted, item.for_others) = (Serving::Keep, Serving::Keep);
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

    pub fn bundle(&self, cluster: Mark) -> Arc<Bundle> {
        let admits = self.items.iter().map(|item| item.admitted.contains(&cluster)).collect();
        let mut bundles = self.bundles.lock().unwrap_or_else(PoisonError::into_inner);
        let shared = bundles.entry(admits).or_insert_with_key(|admits| {
            let mut bundle = Bundle::default();
            for (item, admitted) in self.items.iter().zip(admits) {
                match if *admitted { &item.for_admitted } else { &item.for_others } {
                    Serving::Nothing => {}
                    Serving::Keep => bundle.push(item.policy.clone(), item.created, None),
                    Serving::Spec(version) => bundle.push(item.policy.clone(), item.created, Some(version)),
                }
            }
            bundle.into()
        });
        shared.clone()
    }

    /// Whether some cluster may get a policy without a spec, or with one that the oldest agents cannot read.
    pub fn may_be_unusable(&self) -> bool {
        let mut servings = self.items.iter().flat_map(|item| [&item.for_admitted, &item.for_others]);
        servings.any(|serving| match serving {
            Serving::Nothing => false,
            Serving::Keep => true,
            Serving::Spec(version) => version.needs != Capabilities::default(),
        })
    }
}

impl Serving {
    fn version(&self) -> Option<&Arc<Version>> {
        if let Self::Spec(version) = self { Some(version) } else { None }
    }
}

impl Item {
    fn new(key: &PolicyKey, policy: &Policy, placement: &PlacementName) -> Self {
        let (kind, name, uid) = (key.kind.clone(), key.name.clone(), policy.uid.clone());
        let wire = v1::Policy { kind, name, uid, generation: policy.generation, spec_json: String::new() };
        let alike = |serving: Serving| Self {
            policy: wire.clone(),
            created: policy.created,
            admitted: Roster::new(),
            for_admitted: serving.clone(),
            for_others: serving,
        };
        if !policy.is_staged() {
            return alike(match (policy.placement == *placement, policy.accepted()) {
                (true, _) => policy.version.clone().map_or(Serving::Keep, Serving::Spec),
                (false, None) => Serving::Keep,
                (false, Some(_)) => Serving::Nothing,
            });
        }
        let outdated = policy.released_generation() > policy.released.as_ref().map(|it| it.generation);
        let released = match &policy.released {
            _ if outdated || policy.may_have_skipped() => Serving::Keep,
            Some(released) if released.placement == placement.name => Serving::Spec(released.clone()),
            _ => Serving::Nothing,
        };
        let is_here = |record: &&Admitted| {
            policy.placement == *placement || record.placement == placement.name && policy.accepted().is_none()
        };
        let Some(record) = policy.admitted().filter(is_here) else { return alike(released) };
        let for_admitted = match &policy.version {
            Ok(version) if version.digest == record.spec => Serving::Spec(version.clone()),
            // Going back to the released spec would move pods for a refused edit, or twice for an accepted one.
            _ => Serving::Keep,
        };
        let admitted = [&record.passed, &record.trying, &record.failed].into_iter().flat_map(|it| roster::read(it));
        Self { admitted: admitted.collect(), for_admitted, ..alike(released) }
    }
}
