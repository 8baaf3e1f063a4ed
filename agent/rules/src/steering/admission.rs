//! The webhook's decision for one new pod.
//!
//! The API server calls the webhook again if later admission changes the pod. Each call therefore starts from the
//! constraints that the pod had before it was steered, and may undo an earlier call's patch.

use std::collections::BTreeSet;

use jiff::Timestamp;
use json_patch::Patch;
use k8s_openapi::api::core::v1::{self as core, NodeSelectorRequirement, NodeSelectorTerm};
use serde_json::json;

use crate::model::cluster::Cluster;
use crate::model::constraints::Constraints;
use crate::model::namespace::Namespace;
use crate::model::owners::store::Owners;
use crate::model::pod::{PLACED_BY, Pod, Summariser, UNSTEERED};
use crate::policy::combination::Member;
use crate::policy::policies::Policies;
use crate::steering::fallback::Steered;
use crate::steering::patch::Edits;
use crate::steering::steer::NewPod;

/// Everything that steering a new pod depends on.
#[derive(Clone, Copy)]
pub struct Admission<'a> {
    pub cluster: &'a Cluster,
    /// The cluster's owners, or a copy that live reads have brought up to date.
    pub owners: &'a Owners,
    pub policies: &'a Policies,
    pub namespace: &'a Namespace,
    /// Those of the pod's [`claim_holders`] that are not about to be evicted.
    pub claim_holders: &'a [Pod],
    pub now: Timestamp,
}

impl Admission<'_> {
    /// How to change `new`, a pod that is being created. `None` leaves it as it is.
    pub fn patch(&self, new: &core::Pod) -> Option<Patch> {
        let Self { cluster, namespace, .. } = *self;
        let pod = summarise(cluster, namespace, new)?;
        let declaring_owners = self.owners.declaring_owners(&cluster.namespaces, &pod, namespace);
        let combination = self.policies.combination(&pod, namespace, &declaring_owners, None)?;
        let members = Vec::from_iter(combination.members.iter().filter(|member| !member.adds_nothing()));
        let earlier = combination.intent_of(&of_earlier_call(&members, new));
        let forced = cluster.forced_selector(namespace, &pod.constraints);
        let mut steering = NewPod { cluster, namespace, pod: &pod, intent: &earlier, forced };
        let own = before_steering(&mut steering);

        let mut edits = Edits::new(new);
        let steered = steering.steer_by_most(&combination, &members, &own, |steered| self.reaches_its_claims(steered));
        let steered = steered.filter(|_| !cluster.restart_loops.would_continue(&pod, self.now.as_second()));
        let Some(Steered { members, intent, constraints: steered }) = steered else {
            edits.constraints(&pod.constraints, &own);
            edits.annotate(PLACED_BY, None);
            edits.annotate(UNSTEERED, None);
            return edits.finish();
        };
        edits.constraints(&pod.constraints, &steered);
        if let Some(declaration) = intent.declaration() {
            let affinity = json!(declaration.affinity);
            for part in ["podAffinity", "podAntiAffinity"].into_iter().filter(|part| affinity[part].is_object()) {
                edits.set(&["spec", "affinity", part], affinity[part].clone());
            }
        }
        for (key, value) in intent.missing_labels(&pod) {
            edits.set(&["metadata", "labels", key], json!(value));
        }
        let names = Vec::from_iter(members.iter().map(|member| member.policy.id.to_string()));
        edits.annotate(PLACED_BY, Some(names.join(",")));
        edits.annotate(UNSTEERED, (steered != own).then(|| json!(own).to_string()));
        edits.finish()
    }

    /// Whether the steered pod may still run on the nodes where its claims are in use. A ReadWriteOnce claim that is in
    /// use ties the pod to one node, although the scheduler does not know that.
    fn reaches_its_claims(&self, steered: &Constraints) -> bool {
        self.claim_holders.iter().filter_map(|holder| self.cluster.node_of(holder)).all(|node| steered.selects(node))
    }
}

/// The pods that keep one of the new pod's claims attached to their node.
///
/// If `listed` is given, it must hold all pods of the namespace, and is searched instead of the cluster's pods.
pub fn claim_holders(cluster: &Cluster, namespace: &Namespace, new: &core::Pod, listed: Option<&[Pod]>) -> Vec<Pod> {
    let Some(pod) = summarise(cluster, namespace, new) else { return Vec::new() };
    let holders: Vec<_> = match listed {
        Some(listed) => cluster.claim_holders_among(&pod, || listed.iter()).collect(),
        None => cluster.claim_holders(&pod).collect(),
    };
    holders.into_iter().map(|(_, holder)| holder).filter(|holder| !holder.terminating).cloned().collect()
}

/// Returns `None` for a pod that is never steered: one that names its node, or is in a protected namespace.
fn summarise(cluster: &Cluster, namespace: &Namespace, new: &core::Pod) -> Option<Pod> {
    let mut pod = Summariser::default().summarise(new)?;
    pod.namespace = namespace.name.clone().into();
    (pod.node.is_none() && !cluster.protects(namespace)).then_some(pod)
}

/// The members that the pod's annotation names, or all if it names none of them.
fn of_earlier_call<'a>(members: &[&'a Member<'a>], new: &core::Pod) -> Vec<&'a Member<'a>> {
    let Some(names) = new.metadata.annotations.as_ref().and_then(|annotations| annotations.get(PLACED_BY)) else {
        return members.to_vec();
    };
    let names = BTreeSet::from_iter(names.split(','));
    let named = Vec::from_iter(members.iter().copied().filter(|member| names.contains(&*member.policy.id.to_string())));
    if named.is_empty() { members.to_vec() } else { named }
}

/// The pod's constraints without those that an earlier call added.
///
/// The pod's author could have written the annotation that records the earlier constraints. So the annotation is
/// believed only if the pod has everything that steering those constraints would give, and whatever else the pod has is
/// added to the result. A forged annotation can therefore hide nothing but Berth's own patch.
fn before_steering(steering: &mut NewPod) -> Constraints {
    let now = &*steering.pod.constraints;
    let recorded = &*steering.pod.unsteered;
    let after_steering = steering.merged(recorded);
    if now == recorded || !now.include(&after_steering) {
        return now.clone();
    }
    let mut own = recorded.clone();
    for (key, value) in now.node_selector.iter().filter(|(key, _)| !after_steering.node_selector.contains_key(*key)) {
        let was_restored = own.node_selector.insert(key.clone(), value.clone()).is_some();
        // A hosted OpenShift cluster does not show its default selector, yet refuses a pod that lacks one of its keys.
        if was_restored && steering.cluster.is_openshift() {
            steering.forced.insert(key.clone(), value.clone());
        }
    }
    own.tolerations.extend(now.tolerations.iter().filter(|added| !after_steering.tolerations.contains(added)).cloned());
    own.preferred.extend(now.preferred.iter().filter(|added| !after_steering.preferred.contains(added)).cloned());
    if json!(now.required) != json!(after_steering.required) {
        own.required = without_additions(&now.required, &recorded.required, &after_steering.required);
    }
    own
}

/// The terms `now`, without the requirements that steering added when it turned `before` into `steered`.
fn without_additions(
    now: &[NodeSelectorTerm],
    before: &[NodeSelectorTerm],
    steered: &[NodeSelectorTerm],
) -> Vec<NodeSelectorTerm> {
    let has = |terms: &[NodeSelectorTerm], requirement: &NodeSelectorRequirement| {
        let mut lists = terms.iter().flat_map(|term| [&term.match_expressions, &term.match_fields]).flatten();
        lists.any(|list| list.contains(requirement))
    };
    let mut terms = Vec::new();
    for mut term in now.iter().cloned() {
        for list in [&mut term.match_expressions, &mut term.match_fields] {
            if let Some(list) = list {
                list.retain(|requirement| has(before, requirement) || !has(steered, requirement));
            }
            list.take_if(|list| list.is_empty());
        }
        if term == NodeSelectorTerm::default() {
            // Steering added this whole term, so the pod itself required no node affinity.
            return Vec::new();
        }
        if !terms.contains(&term) {
            terms.push(term);
        }
    }
    terms
}
