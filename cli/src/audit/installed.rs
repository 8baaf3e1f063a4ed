//! What a managed cluster shows of its agent: the policies and moves in its Assignments, and the flags of its pod.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use berth_charts::Flags;
use berth_crds::berth::{AssignedPolicy, Assignment, AssignmentSpec, LABEL_PROPAGATION, Mode, Move, Rule};
use berth_crds::selector::Selector;
use berth_labels::{Labels, Limits};
use berth_rules::{Kind, Policy, PolicyId, exclusions};
use serde::Deserialize;
use serde_json::Value;

use crate::input::Document;

const AGENT: &str = "berth-agent";
const ASSIGNMENTS: Kind = Kind::new("berth.dev", "v1alpha1", "Assignment", "assignments");
const WEBHOOKS: Kind =
    Kind::new("admissionregistration.k8s.io", "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");

#[derive(Default)]
pub struct Installed {
    /// The NodePlacements, each in its own mode.
    pub policies: Vec<Policy>,
    pub moves: Vec<Move>,
    /// The policies that went missing during an outage. They evict nothing.
    pub withdrawn: BTreeSet<PolicyId>,
    /// A NodePlacement that cannot be read, as `namespace/name`. No other evicts meanwhile.
    pub unusable: Option<String>,
    pub cluster_labels: Option<Labels>,
    /// `None` if no pod of the agent is to be seen.
    pub limits: Option<Limits>,
    /// Matches the namespaces that no cloud has excluded from the webhook. `None` if none is registered.
    pub webhook: Option<Selector>,
}

impl Installed {
    pub const KINDS: [Kind; 2] = [ASSIGNMENTS, WEBHOOKS];

    /// Takes in any object. An error leaves out only what it names.
    pub fn add(&mut self, document: &Document) -> anyhow::Result<()> {
        if WEBHOOKS.describes(&document.object) && document.object["metadata"]["name"] == AGENT {
            self.webhook = Some(exclusions::steerable(&document.read()?, &[]));
        }
        if document.kind() == "Pod" && self.limits.is_none() {
            self.limits = limits(&document.object);
        }
        if ASSIGNMENTS.describes(&document.object) { self.assign(document.read()?) } else { Ok(()) }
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
        outcome
    }

    /// The installed policies but for those of the same name as one that is `given`.
    pub fn beside<'a>(&'a self, given: &'a [Policy]) -> impl Iterator<Item = &'a Policy> {
        let same = |a: &PolicyId, b: &PolicyId| a.namespace == b.namespace && a.name == b.name;
        self.policies.iter().filter(move |policy| !given.iter().any(|it| same(&it.id, &policy.id)))
    }

    pub fn max_mode(&self) -> Option<Mode> {
        self.limits.as_ref().map(|limits| limits.max_mode)
    }
}

/// Each policy of an Assignment that is not about labels, in its own mode, or why it is left out.
pub fn node_policies(spec: &AssignmentSpec) -> impl Iterator<Item = (&AssignedPolicy, anyhow::Result<Policy>)> {
    spec.policies.iter().filter(|assigned| assigned.kind != LABEL_PROPAGATION).map(|assigned| {
        let (namespace, name) = (spec.placement.namespace.clone(), assigned.name.clone());
        let id = PolicyId { namespace, name, uid: assigned.uid.clone(), generation: assigned.generation };
        let read = || match assigned.parse()? {
            Rule::Node(rule) => Ok(Policy::new(id.clone(), &rule, Mode::Evict)?),
            Rule::Label(_) => bail!("it is about labels"),
        };
        (assigned, read().with_context(|| format!("{} {id} is left out", assigned.kind)))
    })
}

/// The flags of the agent, if this is a running pod of its chart.
fn limits(pod: &Value) -> Option<Limits> {
    let label = |key: &str| &pod["metadata"]["labels"][format!("app.kubernetes.io/{key}")];
    if label("name") != AGENT || label("component") != "server" || pod["status"]["phase"] != "Running" {
        return None;
    }
    let args = Vec::<String>::deserialize(&pod["spec"]["containers"][0]["args"]).ok()?;
    let values = |flag: &str| Vec::from_iter(Flags(&args).list(flag).into_iter().map(String::from));
    let mut protect_namespaces = values("--protect-namespaces");
    protect_namespaces.extend(pod["metadata"]["namespace"].as_str().map(str::to_owned));
    let max_mode = values("--max-mode").pop().map_or(Some(Limits::default().max_mode), |mode| mode.parse().ok())?;
    Some(Limits { max_mode, allow_labels: values("--allow-labels"), protect_namespaces })
}
