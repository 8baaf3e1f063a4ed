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
    /// What it wants for the pod.
    asked: Arc<Intent>,
    /// The same without the parts that it has lost to another member.
    pub intent: Arc<Intent>,
}

impl Member<'_> {
    fn lose(&mut self, parts: &[Rejected]) {
        if !parts.is_empty() {
            self.intent = Arc::new(self.intent.without(parts));
        }
    }

    /// Whether all that it wants is a key whose value is not known.
    pub fn adds_nothing(&self) -> bool {
        self.asked.missing_cluster_label.is_some() && self.asked.constraints == Constraints::default()
    }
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
                let overriding = member.intent.overriding_tolerations(&so_far);
                member.lose(&overriding);
                let rejected = member.intent.add_to(&mut so_far);
                member.lose(&rejected);
                for lost in rejected.into_iter().chain(overriding) {
                    let winner = winner_over(&lost, earlier).map_or(member.policy, |winner| winner.policy);
                    contradictions.push(Contradiction { winner, loser: member.policy, lost });
                }
            }
        }
        Self { intent: together(&members), members, contradictions }
    }

    /// What some of the members want together. What one has lost to a member that is left out is its own again.
    pub fn intent_of(&self, some: &[&Member]) -> Arc<Intent> {
        if some.len() == self.members.len() {
            return self.intent.clone();
        }
        let anew =
            |&&Member { policy, ref asked, .. }: &&_| Member { policy, asked: asked.clone(), intent: asked.clone() };
        Combination::new(some.iter().map(anew).collect()).intent
    }

    pub fn member(&self, policy: &Policy) -> Option<&Member<'a>> {
        self.members.iter().find(|member| member.policy.id == policy.id)
    }

    /// The contradictions that this policy has won or lost.
    pub fn contradictions_of(&self, policy: &'a Policy) -> impl Iterator<Item = &Contradiction<'a>> {
        self.contradictions.iter().filter(|found| found.winner.id == policy.id || found.loser.id == policy.id)
    }

    /// A policy that lacks a label of the cluster, and that label's key.
    pub fn unresolved(&self) -> Option<(&'a Policy, &str)> {
        self.members.iter().find_map(|member| Some((member.policy, member.intent.missing_cluster_label.as_deref()?)))
    }
}

/// The first member that contradicts the part by itself. If only several together do, it is the last that narrows the
/// pod's nodes.
fn winner_over<'a, 'm>(lost: &Rejected, earlier: &'m [Member<'a>]) -> Option<&'m Member<'a>> {
    let contradicts = |Member { intent, .. }: &&Member| {
        intent.constraints.is_overridden_by(&lost.constraints)
            || intent.constraints.clone().add(&lost.constraints).is_err()
    };
    let narrows = |member: &&Member| {
        let Constraints { node_selector, required, .. } = &member.intent.constraints;
        !required.is_empty() || (lost.why == Rejection::Contradicts && !node_selector.is_empty())
    };
    earlier.iter().find(contradicts).or_else(|| earlier.iter().rfind(narrows))
}

/// What the members want together, once none contradicts another.
fn together(members: &[Member]) -> Arc<Intent> {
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
    steering.map(|(policy, intent)| Member { policy, asked: intent.clone(), intent }).collect()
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
