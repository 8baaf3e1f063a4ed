//! What all the policies that steer one pod want together: the first Exclusive one that matches it, and every Additive one.
//!
//! They are added in order of precedence. A part of a policy that no node could meet beside the earlier ones is left out,
//! and recorded as a contradiction. The result depends on nothing but the policies and the pod.

use std::sync::Arc;

use berth_crds::berth::WhenUnsatisfiable;

use crate::model::constraints::Constraints;
use crate::model::namespace::Namespace;
use crate::model::owners::registry::DeclaringOwner;
use crate::model::pod::Pod;
use crate::policy::intent::{Intent, Rejected, Rejection};
use crate::policy::policies::{Policies, Policy};

/// One of the policies that steer a pod.
pub(crate) struct Member<'a> {
    pub policy: &'a Policy,
    /// What it wants for the pod. In a [`Combination`], that is without the parts that it has lost.
    pub intent: Arc<Intent>,
}

pub(crate) struct Contradiction<'a> {
    pub winner: &'a Policy,
    pub loser: &'a Policy,
    pub lost: Rejected,
}

pub(crate) struct Combination<'a> {
    /// In order of precedence.
    pub members: Vec<Member<'a>>,
    pub contradictions: Vec<Contradiction<'a>>,
    /// What the members want together.
    pub intent: Arc<Intent>,
}

impl<'a> Combination<'a> {
    /// `members` must be in order of precedence.
    pub fn new(mut members: Vec<Member<'a>>) -> Self {
        let mut contradictions = Vec::new();
        if members.len() > 1 {
            let mut so_far = Constraints::default();
            for index in 0..members.len() {
                let (earlier, [member, ..]) = members.split_at_mut(index) else { continue };
                let rejected = member.intent.add_to(&mut so_far);
                if !rejected.is_empty() {
                    member.intent = Arc::new(member.intent.without(&rejected));
                }
                for lost in rejected {
                    let winner = winner_over(&lost, earlier, member).policy;
                    contradictions.push(Contradiction { winner, loser: member.policy, lost });
                }
            }
        }
        Self { intent: together(&Vec::from_iter(&members)), members, contradictions }
    }

    pub fn member(&self, policy: &Policy) -> Option<&Member<'a>> {
        self.members.iter().find(|member| member.policy.id == policy.id)
    }

    /// The contradictions that this policy has won or lost.
    pub fn contradictions_of(&self, policy: &'a Policy) -> impl Iterator<Item = &Contradiction<'a>> {
        self.contradictions.iter().filter(|found| found.winner.id == policy.id || found.loser.id == policy.id)
    }

    /// A policy that would steer the pod if the cluster had a label, and that label's key.
    pub fn unresolved(&self) -> Option<(&'a Policy, &str)> {
        self.members.iter().find_map(|member| Some((member.policy, member.intent.missing_cluster_label.as_deref()?)))
    }
}

/// The first member that contradicts the part by itself, which may be the rest of the `loser`. If only several together
/// do, it is the last that narrows the pod's nodes.
fn winner_over<'a, 'm>(lost: &Rejected, earlier: &'m [Member<'a>], loser: &'m Member<'a>) -> &'m Member<'a> {
    let contradicts = |member: &&Member| member.intent.constraints.clone().add(&lost.constraints).is_err();
    let narrows = |member: &&Member| {
        let Constraints { node_selector, required, .. } = &member.intent.constraints;
        !required.is_empty() || (lost.why == Rejection::Contradicts && !node_selector.is_empty())
    };
    earlier.iter().chain([loser]).find(contradicts).or_else(|| earlier.iter().rfind(narrows)).unwrap_or(loser)
}

/// What these members of one combination want together.
pub(crate) fn together(members: &[&Member]) -> Arc<Intent> {
    if let [only] = members {
        return only.intent.clone();
    }
    let intents = || members.iter().map(|member| &*member.intent);
    // An invalid declaration must keep the pod from being steered, whichever member it came with.
    let is_invalid = |intent: &&Intent| intent.declaration().is_some_and(|declaration| declaration.invalid.is_some());
    let declared = intents().find(is_invalid).or_else(|| intents().find(|intent| intent.owner.is_some()));
    let all_pend = intents().all(|intent| intent.when_unsatisfiable == WhenUnsatisfiable::Pend);
    let mut constraints = Constraints::default();
    intents().for_each(|intent| constraints.merge(&intent.constraints));
    Arc::new(Intent {
        constraints,
        strategy: intents().map(|intent| intent.strategy).max().unwrap_or_default(),
        when_unsatisfiable: if all_pend { WhenUnsatisfiable::Pend } else { WhenUnsatisfiable::Skip },
        owner: declared.and_then(|intent| intent.owner.clone()),
        integration: declared.and_then(|intent| intent.integration),
        combined_from: members.iter().map(|member| member.policy.id.to_string()).collect(),
        ..Intent::default()
    })
}

/// Of the `matching` policies, in order of precedence, those that steer the pod. With `including`, they are those that
/// would if that policy were in force and no other Exclusive one outranked it.
pub(crate) fn members<'a>(
    matching: impl Iterator<Item = (&'a Policy, Arc<Intent>)>,
    including: Option<&Policy>,
) -> Vec<Member<'a>> {
    let mut has_exclusive = including.is_some_and(|included| !included.is_additive);
    let steering = matching.filter(|(policy, _)| {
        including.is_some_and(|included| included.id == policy.id)
            || (policy.governs() && (policy.is_additive || !std::mem::replace(&mut has_exclusive, true)))
    });
    steering.map(|(policy, intent)| Member { policy, intent }).collect()
}

impl Policies {
    /// The policies that steer the pod, or `None` if there are none. See [`members`] for `including`.
    pub(crate) fn combination(
        &self,
        pod: &Pod,
        namespace: &Namespace,
        declaring_owners: &[DeclaringOwner],
        including: Option<&Policy>,
    ) -> Option<Combination<'_>> {
        let matching = self.iter().filter(|_| !pod.exempt);
        let matching =
            matching.filter_map(|policy| Some((policy, policy.intent_for(pod, namespace, declaring_owners)?)));
        let members = members(matching, including);
        (!members.is_empty()).then(|| Combination::new(members))
    }
}
