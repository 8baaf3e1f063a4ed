//! What a managed cluster shows of its agent: the policies and moves in its Assignments, and the flags of its pod.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow};
use berth_crds::berth::{AssignedPolicy, Assignment, AssignmentSpec, Mode, Move, NodePools};
use berth_crds::kind::Kind;
use berth_crds::selector::Selector;
use berth_labels::Limits;
use berth_rules::Labels;
use berth_rules::{Policy, PolicyId, exclusions};
use clap::CommandFactory;
use serde::Deserialize;
use serde_json::Value;

use crate::input::Document;

const AGENT: &str = "berth-agent";
pub const ASSIGNMENT: Kind = Kind::new("berth.dev", "v1alpha1", "Assignment", "assignments");
const WEBHOOKS: Kind =
    Kind::new("admissionregistration.k8s.io", "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");

#[derive(Default)]
pub struct Installed {
    /// The NodePlacements, each in its own mode.
    pub policies: Vec<Policy>,
    pub moves: Vec<Move>,
    /// The policies that went missing during an outage. They evict nothing.
    pub withdrawn: BTreeSet<PolicyId>,
    /// A NodePlacement that cannot be read, as `namespace/name`. While there is one, no policy evicts.
    pub unusable: Option<String>,
    pub cluster_labels: Option<Labels>,
    pub node_pools: Option<NodePools>,
    /// `None` if no running pod of the agent was found.
    pub limits: Option<Limits>,
    /// Matches the namespaces that no cloud has excluded from the webhook. `None` if none is registered.
    pub webhook: Option<Selector>,
}

impl Installed {
    pub const KINDS: [Kind; 2] = [ASSIGNMENT, WEBHOOKS];

    /// Reads what an object says about the agent, if anything. After an error, the rest of the object still counts.
    pub fn add(&mut self, document: &Document) -> anyhow::Result<()> {
        if WEBHOOKS.describes(&document.object) && document.object["metadata"]["name"] == AGENT {
            self.webhook = Some(exclusions::steerable(&document.read()?, &[]));
        }
        if document.kind() == "Pod" && self.limits.is_none() && is_running_agent(&document.object) {
            self.limits = Some(limits(&document.object)?);
        }
        if ASSIGNMENT.describes(&document.object) { self.assign(document.read()?) } else { Ok(()) }
    }

    fn assign(&mut self, assignment: Assignment) -> anyhow::Result<()> {
        self.moves.extend(assignment.moves());
        let spec = assignment.spec;
        let mut outcome = Ok(());
        for (assigned, policy) in node_policies(&spec) {
            match policy {
                Ok(policy) => {
                    let is_withdrawn = spec.withdrawn_at.is_some() || assigned.withdrawn_at.is_some();
                    self.withdrawn.extend(is_withdrawn.then(|| policy.id.clone()));
                    self.policies.push(policy);
                }
                Err(error) => {
                    if assigned.kind == "NodePlacement" {
                        self.unusable = Some(format!("{}/{}", spec.placement.namespace, assigned.name));
                    }
                    outcome = outcome.and(Err(error));
                }
            }
        }
        self.cluster_labels = self.cluster_labels.take().or(spec.cluster_labels);
        self.node_pools = self.node_pools.take().or(spec.node_pools);
        outcome
    }

    /// The installed policies, except those that a `given` policy of the same name replaces.
    pub fn not_replaced_by<'a>(&'a self, given: &'a [Policy]) -> impl Iterator<Item = &'a Policy> {
        let same = |a: &PolicyId, b: &PolicyId| a.namespace == b.namespace && a.name == b.name;
        self.policies.iter().filter(move |policy| !given.iter().any(|other| same(&other.id, &policy.id)))
    }

    pub fn max_mode(&self) -> Option<Mode> {
        self.limits.as_ref().map(|limits| limits.max_mode)
    }
}

/// Each NodePlacement of an Assignment, without the agent's cap on its mode, or the reason why it cannot be read.
pub fn node_policies(spec: &AssignmentSpec) -> impl Iterator<Item = (&AssignedPolicy, anyhow::Result<Policy>)> {
    spec.policies.iter().filter_map(|assigned| {
        let id = PolicyId::of(&spec.placement, assigned);
        let policy = Policy::from_assigned(spec, assigned, Mode::Evict)?;
        Some((assigned, policy.with_context(|| format!("{} {id} is left out", assigned.kind))))
    })
}

pub fn is_agent(object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    labels["app.kubernetes.io/name"] == AGENT && labels["app.kubernetes.io/component"] == "server"
}

fn is_running_agent(pod: &Value) -> bool {
    is_agent(pod) && pod["status"]["phase"] == "Running" && pod["spec"]["containers"][0]["args"].is_array()
}

/// Reads the flags of the agent's pod with the agent's own parser.
fn limits(pod: &Value) -> anyhow::Result<Limits> {
    let args = Vec::<String>::deserialize(&pod["spec"]["containers"][0]["args"])?;
    // This process's environment says nothing about the agent's.
    let parser = berth_agent::Options::command().no_binary_name(true).mut_args(|flag| flag.env(None));
    let flags = parser.try_get_matches_from(args).map_err(|error| {
        let text = error.to_string();
        let cause = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
        anyhow!("the agent's limits are unknown, since its flags cannot be read: {cause}; use the berth of its version")
    })?;
    let list = |id: &str| Vec::from_iter(flags.get_many::<String>(id).into_iter().flatten().cloned());
    let mut protect_namespaces = list("protect_namespaces");
    protect_namespaces.extend(pod["metadata"]["namespace"].as_str().map(str::to_owned));
    let max_mode = *flags.get_one("max_mode").context("the agent has no --max-mode")?;
    Ok(Limits { max_mode, allow_labels: list("allow_labels"), protect_namespaces })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn limits_of(args: &[&str]) -> anyhow::Result<Limits> {
        limits(&json!({"metadata": {"namespace": "own"}, "spec": {"containers": [{"args": args}]}}))
    }

    #[test]
    fn the_agent_s_limits_are_read_as_the_agent_reads_them() {
        let given = limits_of(&["--max-mode", "Evict", "--protect-namespaces=a,b*", "--allow-labels=c, d"]).unwrap();
        assert_eq!(given.max_mode, Mode::Evict);
        assert_eq!(given.protect_namespaces, ["a", "b*", "own"]);
        assert_eq!(given.allow_labels, ["c", "d"]);
        assert_eq!(limits_of(&[]).unwrap().max_mode, Mode::Enforce);

        let error = limits_of(&["--from-a-newer-agent"]).unwrap_err().to_string();
        assert!(error.contains("--from-a-newer-agent") && error.contains("berth of its version"), "{error}");
    }
}
