//! Works out the constraints that a new pod gets under an intent, or why it must be left as it is.
//!
//! The webhook and the prediction of a replacement both come through here. Other admission may still change the
//! result, which is why the agent dry-runs a replacement before it evicts.

use berth_crds::berth::{Strategy, WhenUnsatisfiable};
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};

use crate::findings::cause::{Cause, NoFitContext};
use crate::fit::eventual::eventual_fit;
use crate::fit::obstacle::NoFit;
use crate::fit::occupancy::Occupancy;
use crate::fit::platform;
use crate::model::cluster::Cluster;
use crate::model::constraints::Constraints;
use crate::model::maps::Labels;
use crate::model::namespace::Namespace;
use crate::model::operators::Operator;
use crate::model::pod::Pod;
use crate::model::toleration::covers;
use crate::policy::intent::Intent;

const HOSTNAME: &str = "kubernetes.io/hostname";

/// A pod that is being admitted.
pub(crate) struct NewPod<'a> {
    pub cluster: &'a Cluster,
    pub namespace: &'a Namespace,
    pub pod: &'a Pod,
    pub intent: &'a Intent,
    /// The selector keys without which admission would refuse the pod.
    pub forced: Labels,
}

impl<'a> NewPod<'a> {
    /// The constraints that the webhook gives a pod that arrives with `own`, or why it leaves the pod unchanged.
    pub fn steer(&self, own: &Constraints) -> Result<Constraints, Cause<'a>> {
        if let Some(owner) = self.intent.owner.as_deref()
            && let Some(error) = &owner.facts.declaration.invalid
        {
            return Err(Cause::InvalidDeclaration { owner, error });
        }
        let steered = self.merged(own);
        let contradicted = |selector: &Labels| {
            let mut keys = selector.iter();
            let (key, value) =
                keys.find(|(key, value)| steered.node_selector.get(*key).is_some_and(|new| new != *value))?;
            Some((key.clone(), value.clone()))
        };
        if let Some((key, value)) = contradicted(&self.forced) {
            return Err(Cause::NamespaceSelector { key, value });
        }
        // Admission merges a RuntimeClass's selector in again after the webhook, and refuses a pod that contradicts it.
        if let Some((key, value)) = self.runtime_keys(own).and_then(contradicted) {
            return Err(Cause::RuntimeClass { key, value });
        }
        if self.leaves_its_host(own, &steered) {
            return Err(Cause::TiedToNode);
        }
        let whitelist = &self.namespace.toleration_whitelist;
        let mut added = steered.tolerations.iter().filter(|toleration| !own.tolerations.contains(toleration));
        let refused = added.find(|added| !whitelist.is_empty() && !whitelist.iter().any(|wide| covers(wide, added)));
        if let Some(refused) = refused {
            return Err(Cause::TolerationWhitelist { key: refused.key.clone().unwrap_or_default() });
        }
        let operator = self.pod.owner.as_deref().and_then(Operator::of);
        let may_wait = self.intent.when_unsatisfiable == WhenUnsatisfiable::Pend
            && !operator.is_some_and(|operator| operator.replaces_unschedulable_pods);
        if !may_wait && let Err(no_fit) = eventual_fit(self.cluster, self.pod, &steered) {
            return Err(Cause::Unsatisfiable(self.with_context(no_fit)));
        }
        if self.intent.is_best_effort()
            && let Err(no_fit) = Occupancy::of(self.cluster).fit(self.pod, &steered)
        {
            return Err(Cause::NoNodeFits(self.with_context(no_fit)));
        }
        Ok(steered)
    }

    fn with_context(&self, no_fit: NoFit<'a>) -> NoFitContext<'a> {
        NoFitContext { no_fit, cluster: self.cluster, pod: self.pod, intent: self.intent }
    }

    /// `own` merged with the intent, without any check that the result is safe.
    pub fn merged(&self, own: &Constraints) -> Constraints {
        let mut steered = own.clone();
        let declaration = self.intent.declaration();
        let must_stay =
            |key: &String| key == HOSTNAME || self.forced.contains_key(key) || self.runtime_keys(own).is_some();
        if declaration.is_some_and(|declaration| declaration.node_selector.is_some()) {
            // A helper runs another image than the owner's own pods, so it keeps its platform.
            let keeps_platform = self.intent.is_best_effort();
            steered.node_selector.retain(|key, _| must_stay(key) || (keeps_platform && platform::is_key(key)));
        } else if self.intent.strategy >= Strategy::Replace {
            steered.node_selector.retain(|key, _| platform::is_key(key) || must_stay(key));
        }
        if self.intent.strategy == Strategy::ReplaceAll {
            steered.preferred.clear();
            if !names_hosts(&own.required) {
                steered.required = platform::terms(&own.required);
            }
        }
        if let Some(declaration) = declaration {
            if declaration.affinity.node_affinity.is_some() {
                steered.preferred.clear();
                if !names_hosts(&own.required) {
                    steered.required.clear();
                }
            }
            steered
                .merge(&Constraints { tolerations: declaration.default_tolerations.clone(), ..Constraints::default() });
        }
        steered.merge(&self.intent.constraints);
        steered
    }

    /// The selector keys that may come from the pod's RuntimeClass. A pod does not show which keys those are, so all of
    /// its own keys count.
    fn runtime_keys<'b>(&self, own: &'b Constraints) -> Option<&'b Labels> {
        self.pod.needs.has_runtime_class.then_some(&own.node_selector)
    }

    /// Whether the pod selects its node by name, as a pod with data on that node's disk does, and steering would keep
    /// it off that node.
    fn leaves_its_host(&self, own: &Constraints, steered: &Constraints) -> bool {
        let host = own.node_selector.get(HOSTNAME);
        if host.is_none() && !names_hosts(&own.required) {
            return false;
        }
        let is_renamed = host.is_some() && steered.node_selector.get(HOSTNAME) != host;
        is_renamed || !self.cluster.nodes.values().any(|node| steered.selects(node))
    }
}

/// Whether this required node affinity admits only nodes that it lists by name.
fn names_hosts(terms: &[NodeSelectorTerm]) -> bool {
    let lists = |requirements: &Option<Vec<NodeSelectorRequirement>>, key: &str| {
        requirements.iter().flatten().any(|requirement| requirement.key == key && requirement.operator == "In")
    };
    let names_host = |term: &NodeSelectorTerm| {
        lists(&term.match_expressions, HOSTNAME) || lists(&term.match_fields, "metadata.name")
    };
    !terms.is_empty() && terms.iter().all(names_host)
}
