//! The policies of one Placement in the form in which agents get them.
//!
//! All clusters that get the same share one copy. So do all older agents from which the same specs are withheld.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use berth_crds::berth::{Capabilities, EvictionTerms, NODE_PLACEMENT, PolicyReport};
use berth_proto::v1;
use jiff::Timestamp;

use super::revision::{Reads, Version};

#[derive(Debug, Default)]
pub struct DesiredPolicies {
    pub policies: Vec<v1::Policy>,
    pub reads: Reads,
    /// Those of the policies that may evict only at times, or not while they lag behind a stricter edit.
    pub conditional: Vec<Conditional>,
    /// One for each of `policies`.
    traits: Vec<SpecTraits>,
    /// The copies that lack some specs, by the agents that they are for.
    reduced: Mutex<HashMap<Recipient, Arc<DesiredPolicies>>>,
}

#[derive(Clone, Debug)]
pub struct Conditional {
    /// The NodePlacement's name.
    pub name: String,
    pub generation: i64,
    pub served: Arc<EvictionTerms>,
    /// Those of its latest generation.
    pub newest: Option<Arc<EvictionTerms>>,
}

/// What decides whether an agent may have a spec.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::fleet) struct SpecTraits {
    created: Option<Timestamp>,
    needs: Capabilities,
    evicts: bool,
}

/// All that matters about an agent when specs are withheld.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Recipient {
    pub capabilities: Capabilities,
    /// If this is false, the agent gets no spec in the mode Evict.
    pub may_evict: bool,
}

impl Recipient {
    fn may_have(self, spec: SpecTraits) -> bool {
        self.capabilities.check(spec.needs).is_ok() && (self.may_evict || !spec.evicts)
    }
}

impl DesiredPolicies {
    /// Adds a policy. Without a `version` it has no spec, and the agent keeps the one that it has.
    pub(in crate::fleet) fn push(
        &mut self,
        mut policy: v1::Policy,
        created: Option<Timestamp>,
        version: Option<&Version>,
        newest: Option<&Arc<EvictionTerms>>,
    ) {
        let mut traits = SpecTraits { created, ..SpecTraits::default() };
        if let Some(version) = version {
            policy.generation = version.generation;
            policy.spec_json = version.spec.clone();
            traits = SpecTraits { created, needs: version.needs, evicts: version.terms.is_some() };
            if let Some(served) =
                version.terms.clone().filter(|served| Some(served) != newest || !served.windows.is_always_open())
            {
                self.conditional.push(Conditional {
                    name: policy.name.clone(),
                    generation: version.generation,
                    served,
                    newest: newest.cloned(),
                });
            }
        }
        self.reads.add(version.map_or_else(|| Reads::at_most(&policy.kind), |version| version.reads));
        self.policies.push(policy);
        self.traits.push(traits);
    }

    /// The first NodePlacement that an agent has no usable spec for: the hub sends none, the agent is too old for it,
    /// or the agent `reports` that it cannot read it.
    pub(in crate::fleet) fn unusable_node_placement(
        &self,
        agent: Capabilities,
        reports: &[PolicyReport],
    ) -> Option<&v1::Policy> {
        for (policy, traits) in self.policies.iter().zip(&self.traits) {
            if policy.kind != NODE_PLACEMENT {
                continue;
            }
            let is_unreadable = reports.iter().any(|report| {
                !report.error.is_empty() && report.uid == policy.uid && report.generation == policy.generation
            });
            if policy.spec_json.is_empty() || agent.check(traits.needs).is_err() || is_unreadable {
                return Some(policy);
            }
        }
        None
    }

    /// The policies that are sent in the mode Evict.
    pub(in crate::fleet) fn evicting(&self) -> impl Iterator<Item = &v1::Policy> {
        self.policies.iter().zip(&self.traits).filter(|(_, traits)| traits.evicts).map(|(policy, _)| policy)
    }

    /// A copy without the specs that `recipient` may not have, or `None` if it may have them all.
    pub(in crate::fleet) fn reduced_for(&self, recipient: Recipient) -> Option<Arc<Self>> {
        if self.traits.iter().all(|traits| recipient.may_have(*traits)) {
            return None;
        }
        let mut reduced = self.reduced.lock().unwrap_or_else(PoisonError::into_inner);
        let reduce = || self.without_specs(|_, traits| !recipient.may_have(traits)).into();
        Some(reduced.entry(recipient).or_insert_with(reduce).clone())
    }

    /// For an agent that is stopped for a restriction: like [`Self::reduced_for`], but a policy that it lacks comes in
    /// the mode Enforce. It has no earlier spec of that one to steer by. `None` if it lacks none that evicts.
    pub(in crate::fleet) fn lowered_for(&self, recipient: Recipient, reports: &[PolicyReport]) -> Option<Arc<Self>> {
        let is_lowered = |policy: &v1::Policy, traits: SpecTraits| {
            traits.evicts
                && recipient.capabilities.check(traits.needs).is_ok()
                && reports.iter().all(|report| report.uid != policy.uid)
        };
        self.policies.iter().zip(&self.traits).find(|(policy, traits)| is_lowered(policy, **traits))?;
        let mut lowered =
            self.without_specs(|policy, traits| !recipient.may_have(traits) && !is_lowered(policy, traits));
        for (policy, _) in
            lowered.policies.iter_mut().zip(&self.traits).filter(|(policy, traits)| is_lowered(policy, **traits))
        {
            let mut spec: serde_json::Value = serde_json::from_str(&policy.spec_json).ok()?;
            spec["mode"] = "Enforce".into();
            policy.spec_json = spec.to_string();
        }
        Some(lowered.into())
    }

    pub(in crate::fleet) fn without_specs(&self, is_withheld: impl Fn(&v1::Policy, SpecTraits) -> bool) -> Self {
        let (mut policies, mut reads) = (self.policies.clone(), self.reads);
        for (policy, traits) in policies.iter_mut().zip(&self.traits) {
            if is_withheld(policy, *traits) {
                policy.spec_json = String::new();
                reads.add(Reads::at_most(&policy.kind));
            }
        }
        let traits = self.traits.clone();
        Self { policies, reads, conditional: self.conditional.clone(), traits, reduced: Mutex::default() }
    }

    /// When each policy was created, and its UID.
    pub(in crate::fleet) fn ages(&self) -> impl Iterator<Item = (Option<Timestamp>, &str)> {
        self.traits.iter().zip(&self.policies).map(|(traits, policy)| (traits.created, policy.uid.as_str()))
    }
}

/// Two are equal if an agent could not tell them apart.
impl PartialEq for DesiredPolicies {
    fn eq(&self, other: &Self) -> bool {
        self.policies == other.policies && self.reads == other.reads
    }
}
