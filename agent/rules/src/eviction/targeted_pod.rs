//! A pod that a policy targets: whether it is compliant, and how its replacement would be steered.

use std::cell::OnceCell;

use berth_crds::berth::Mode;

use crate::eviction::replacement;
use crate::findings::cause::{Cause, NoFitContext};
use crate::findings::lacking::lacking;
use crate::findings::owner_faults::{self, OwnerFault};
use crate::fit::eventual::eventual_fit;
use crate::fit::obstacle::NoFit;
use crate::model::cluster::Cluster;
use crate::model::constraints::Constraints;
use crate::model::maps::Labels;
use crate::model::namespace::Namespace;
use crate::model::pod::Pod;
use crate::model::workload::CATALOGS;
use crate::policy::combination::Combination;
use crate::policy::intent::Intent;
use crate::policy::policies::Policy;
use crate::steering::steer::NewPod;

#[derive(Clone, Copy)]
pub(crate) struct TargetedPod<'a> {
    pub cluster: &'a Cluster,
    pub namespace: &'a Namespace,
    pub pod: &'a Pod,
    /// What the policy wants, without what it has lost to another. The pod is judged by this.
    pub intent: &'a Intent,
    /// The policy and those that apply beside it. The pod's replacement is steered by all of them.
    pub combination: &'a Combination<'a>,
    /// Caches [`Self::replacement_pod`], which few pods ever need.
    pub replacement_pod: &'a OnceCell<Box<Pod>>,
}

/// How a pod is not compliant. Each variant is, or holds, the type of a finding.
pub(crate) enum Violation<'a> {
    Misplaced,
    Unpinned,
    Pending(Cause<'a>),
    /// No eviction would fix this.
    OwnerFault(OwnerFault),
}

impl<'a> TargetedPod<'a> {
    /// The predicted replacement. It has the constraints with which it would reach the webhook, and the pod affinity
    /// that the webhook would give it.
    pub fn replacement_pod(&self) -> &'a Pod {
        self.replacement_pod.get_or_init(|| {
            let owner = self.pod.owner.as_deref();
            let workload = owner.and_then(|owner| self.cluster.workloads.get(&self.pod.namespace, owner));
            Box::new(self.combination.intent.with_declared_affinity(replacement::predict(self.pod, workload)))
        })
    }

    /// The constraints that the pod's replacement would have after the webhook, or why it would not be steered.
    pub fn replacement_constraints(&self) -> Result<Constraints, Cause<'a>> {
        if let Some((policy, label)) = self.combination.unresolved() {
            return Err(Cause::MissingClusterLabel(policy, label));
        }
        let new = self.new_pod();
        let mut own = Constraints::clone(&new.pod.constraints);
        for (key, value) in &new.forced {
            // Admission refuses a pod whose own selector contradicts the namespace's, before any webhook sees it.
            if own.node_selector.entry(key.clone()).or_insert_with(|| value.clone()) != value {
                return Err(Cause::NamespaceSelector { key: key.clone(), value: value.clone() });
            }
        }
        new.steer(&own)
    }

    pub fn new_pod(&self) -> NewPod<'a> {
        let Self { cluster, namespace, combination, .. } = *self;
        NewPod { cluster, namespace, intent: &combination.intent, pod: self.replacement_pod(), forced: self.forced() }
    }

    /// The selector that admission is known to force on every pod of the namespace.
    pub fn forced(&self) -> Labels {
        // Kubernetes' own annotation needs an admission plugin that is off by default. If the pod has the selector's
        // keys, the plugin is taken to be on.
        if self.namespace.selector_needs_plugin && !self.cluster.is_openshift() {
            return self.cluster.forced_selector(self.namespace, &self.pod.constraints);
        }
        self.cluster.namespace_selector(self.namespace).cloned().unwrap_or_default()
    }

    pub fn with_context(&self, no_fit: NoFit<'a>) -> NoFitContext<'a> {
        NoFitContext { no_fit, cluster: self.cluster, pod: self.pod, intent: &self.combination.intent }
    }

    /// The policies beside `policy` that are in the mode Evict, and under which the pod is Misplaced too.
    pub fn also_broken(self, policy: &Policy) -> Vec<&'a Policy> {
        let others = self.combination.members.iter().filter(|other| other.policy.id != policy.id);
        let broken = others.filter(|other| {
            other.policy.mode == Mode::Evict
                && matches!(Self { intent: &other.intent, ..self }.violation(), Some(Violation::Misplaced))
        });
        broken.map(|other| other.policy).collect()
    }

    pub fn violation(&self) -> Option<Violation<'a>> {
        if let Some(policy) = &self.intent.restores {
            return self.pod.was_changed_by(policy).then_some(Violation::Misplaced);
        }
        if self.intent.missing_cluster_label.is_some() {
            return None;
        }
        if self.cluster.hides_nodes {
            return self.violation_without_nodes();
        }
        match self.violation_of_intent() {
            Some(Violation::Misplaced) => Some(Violation::Misplaced),
            milder => self.owner_fault().map(Violation::OwnerFault).or(milder),
        }
    }

    /// Whether this catalog pod came with its declaration, and a policy has replaced that. OpenShift resets the declaration
    /// of its default catalogs, so that is the only way to move them.
    pub fn overrides_its_catalog(&self) -> bool {
        let Self { pod, intent, .. } = *self;
        intent.owner.as_ref().is_some_and(|owner| owner.kind == CATALOGS.kind)
            && pod.unsteered.include(&intent.constraints)
            && !pod.constraints.include(&intent.constraints)
    }

    fn owner_fault(&self) -> Option<OwnerFault> {
        let Self { cluster, namespace, pod, intent, combination, .. } = *self;
        let wanted = &combination.intent.constraints;
        owner_faults::of_pod(cluster, namespace, pod, intent.integration?, intent.owner.as_ref()?, wanted)
    }

    /// What the pod alone shows. The scheduler has held a pod to the constraints that it carries.
    fn violation_without_nodes(&self) -> Option<Violation<'a>> {
        match lacking(self.pod, self.intent) {
            Some(lacking) => Some(Violation::OwnerFault(owner_faults::node_hidden(&lacking))),
            None => self.pod.unschedulable.then_some(Violation::Pending(Cause::Unschedulable(self.pod, None))),
        }
    }

    fn violation_of_intent(&self) -> Option<Violation<'a>> {
        let Self { cluster, pod, intent, .. } = *self;
        let pinned = pod.constraints.include(&intent.constraints);
        let unlabelled = || intent.missing_labels(pod).next().is_some();
        let invalid = intent.declaration().is_some_and(|declaration| declaration.invalid.is_some());
        let unreadable = intent.declaration().is_some_and(|declaration| declaration.unreadable);
        match cluster.node_of(pod) {
            // What its owner declares is only borrowed for such a pod, and to help it find a node.
            Some(_) if intent.is_best_effort() && intent.declaration().is_some() => None,
            Some(node) if unreadable || !intent.constraints.selects(node) => Some(Violation::Misplaced),
            Some(_) if !pinned || unlabelled() || invalid => Some(Violation::Unpinned),
            None if pod.unschedulable && !pinned => Some(Violation::Misplaced),
            None if pod.unschedulable => self.why_pending(),
            _ => None,
        }
    }

    /// Classifies a pod that has the policy's constraints, and for which the scheduler has found no node.
    fn why_pending(&self) -> Option<Violation<'a>> {
        let Self { cluster, pod, intent, .. } = *self;
        let no_node = eventual_fit(cluster, pod, &pod.constraints).err().map(|no_fit| self.with_context(no_fit));
        if no_node.is_some() {
            // An older generation of the policy may have steered this pod. If a new pod would find a node, an eviction
            // fixes it.
            let eviction_would_fix = self
                .replacement_constraints()
                .is_ok_and(|fresh| eventual_fit(cluster, self.replacement_pod(), &fresh).is_ok());
            if eviction_would_fix {
                return Some(Violation::Misplaced);
            }
        }
        let narrows = !intent.constraints.node_selector.is_empty() || !intent.constraints.required.is_empty();
        if no_node.is_some() || narrows || pod.is_steered() || pod.unpacks_a_bundle() {
            Some(Violation::Pending(Cause::Unschedulable(pod, no_node)))
        } else {
            None
        }
    }
}
