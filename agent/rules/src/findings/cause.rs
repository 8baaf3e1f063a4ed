//! Every reason why a pod is not, or not yet, where its policy wants it, each with its remedy.

use berth_crds::berth::{Mode, Move, Owner, Restriction, Risk, Strategy};
use berth_crds::names::clip;

use crate::findings::denial::Denial;
use crate::findings::empty_pool;
use crate::findings::failed_move::why_failed;
use crate::findings::wording::{Wording, not_allowed, restricted, say};
use crate::fit::obstacle::{NoFit, NodeObstacle};
use crate::fit::platform::PlatformChange;
use crate::model::cluster::Cluster;
use crate::model::disruption::OptOut;
use crate::model::operators::Operator;
use crate::model::owners::store::OwnerObject;
use crate::model::pod::Pod;
use crate::model::restart_loops::LOOP_LENGTH;
use crate::policy::combination::Contradiction;
use crate::policy::intent::{Intent, MAX_COMBINED_TERMS, Rejection};
use crate::policy::policies::Policy;

pub(crate) enum Cause<'a> {
    NamespaceSelector {
        key: String,
        value: String,
    },
    RuntimeClass {
        key: String,
        value: String,
    },
    TolerationWhitelist {
        key: String,
    },
    TiedToNode,
    Unsatisfiable(NoFitContext<'a>),
    /// The scheduler finds no node for this pod. The second field is set if labels, taints or volumes are the reason.
    Unschedulable(&'a Pod, Option<NoFitContext<'a>>),
    /// An owner cannot create its pods, for this reason.
    CreationRefused(&'a str),
    InvalidDeclaration {
        owner: &'a OwnerObject,
        error: &'a String,
    },
    /// These parts of the policy contradict the owner.
    Conflict(&'a [String]),
    Contradiction(&'a Contradiction<'a>),
    /// This policy's `nodeSelectorFrom` reads this label, which the ManagedCluster lacks.
    MissingClusterLabel(&'a Policy, &'a str),
    /// The pod also breaks this other policy, which does not permit the eviction.
    OtherPolicy(&'a Policy, Box<Cause<'a>>),
    /// This operator controls the pod, through this owner in this namespace.
    RestartedByOperator(&'static Operator, &'a Owner, &'a str),
    RestartLoop(&'a Owner),
    /// The pod's node satisfies the policy, but the pod lacks constraints that would keep it on such a node.
    NotSteered,
    /// The mode in force does not move pods.
    Mode(&'a Policy),
    NotRecreated(Option<&'a Owner>),
    NotAllowed {
        risks: Vec<Risk>,
        volume: Option<&'a String>,
        opt_out: Option<OptOut>,
    },
    SiblingNotReady(&'a Pod),
    SiblingTerminating(&'a Pod),
    OtherScheduler(&'a str),
    Gated,
    OtherPlatform(PlatformChange<'a>),
    NoNodeFits(NoFitContext<'a>),
    WebhookUnreachable(&'a str),
    NamespaceExcluded,
    AgentRollingOut,
    /// The cluster lacks a usable spec for this NodePlacement.
    PolicyUnusable(&'a str),
    HubUnconfirmed,
    Restricted(&'a Restriction),
    Denied(&'a Denial),
    /// The pod waits for other moves to finish.
    Queued,
    Moving(&'a Move),
    MoveFailed(&'a Move, &'a Cluster),
    FailsOpen,
    Overridden(&'a Policy),
    /// A policy that is not at hand has steered the pod away from what its owner declares.
    SteeredOnPurpose,
    Protected,
    Exempt,
}

/// Why no node fits a pod, together with what is needed to work out a remedy.
pub(crate) struct NoFitContext<'a> {
    pub no_fit: NoFit<'a>,
    pub cluster: &'a Cluster,
    pub pod: &'a Pod,
    pub intent: &'a Intent,
}

impl Cause<'_> {
    /// Whether the pod's turn will come without anybody's help, or once a Pause has ended.
    pub fn is_waiting(&self) -> bool {
        match self {
            Self::Restricted(restriction) => restriction.reason != Restriction::UNKNOWN_TIME_ZONE,
            Self::Queued | Self::Moving(_) | Self::SiblingTerminating(_) | Self::AgentRollingOut => true,
            Self::HubUnconfirmed | Self::Denied(Denial::RoomContested(_)) => true,
            _ => false,
        }
    }

    pub fn wording(&self) -> Wording {
        match self {
            Self::NamespaceSelector { key, value } => say(
                "NamespaceSelector",
                format!("admission forces {key}={value} on this namespace's pods and would refuse another value"),
                "change the namespace's node-selector annotation; an empty one turns the cluster's default off",
            ),
            Self::RuntimeClass { key, value } => say(
                "RuntimeClass",
                format!("the pod's RuntimeClass may demand {key}={value}, and admission would refuse another value"),
                "take that key out of the RuntimeClass or the pod's template, or select the nodes by another key",
            ),
            Self::TolerationWhitelist { key } => say(
                "TolerationWhitelist",
                format!("the namespace's whitelist would refuse a pod with the policy's toleration for {key:?}"),
                "add it to the namespace's annotation scheduler.alpha.kubernetes.io/tolerationsWhitelist",
            ),
            Self::TiedToNode => say(
                "TiedToNode",
                "the pod names its node by hostname, as one with data there does, and the policy rules that node out",
                "make that node meet the policy, change the hostname in the workload, or leave it out of the targets",
            ),
            Self::Unsatisfiable(no_node) => say("Unsatisfiable", format!("once steered, {no_node}"), no_node.remedy()),
            Self::Unschedulable(pod, no_node) => {
                let scheduler_says = pod.waiting_for.as_deref().map_or("it gives no reason", String::as_str);
                let message = format!("the scheduler finds no node for it: {scheduler_says}");
                match no_node {
                    Some(no_node) => say("Unsatisfiable", format!("{message}; {no_node}"), no_node.remedy()),
                    None => say(
                        "Unschedulable",
                        message,
                        "add nodes that meet the policy, free room on them, or leave the pod out of the targets",
                    ),
                }
            }
            Self::CreationRefused(reason) => say(
                "AdmissionRefused",
                format!("it cannot create its pods: {reason}"),
                "change the rule that refuses them, or the workload; if the policy's selector or tolerations are \
                 refused, allow them or leave the workload out of the targets",
            ),
            Self::InvalidDeclaration { owner, error } => say(
                "InvalidDeclaration",
                format!("no pod could carry what {owner} declares: {error}"),
                format!("correct that field of the {}", owner.kind),
            ),
            Self::Conflict(parts) => say(
                "OwnerDeclares",
                format!(
                    "the policy's {} contradicts what this object declares, which has precedence",
                    parts.join(" and ")
                ),
                "change one of the two, or leave this object out of the policy's targets",
            ),
            Self::Contradiction(Contradiction { winner, loser, lost }) => {
                let (part, winner, loser) = (&lost.name, &winner.id, &loser.id);
                let problem = match lost.why {
                    Rejection::Contradicts => format!("contradicts {winner}"),
                    Rejection::TooManyTerms => {
                        format!("would make over {MAX_COMBINED_TERMS} terms of node affinity with {winner}")
                    }
                };
                say(
                    "PoliciesContradict",
                    format!("the {part} of {loser} {problem}, which has precedence and stands"),
                    "change one of the two policies, or narrow its targets so that no pod matches both",
                )
            }
            Self::MissingClusterLabel(policy, label) => say(
                "MissingClusterLabel",
                format!(
                    "the nodeSelectorFrom of {} reads the label {label}, which is not known for this cluster",
                    policy.id
                ),
                "give the ManagedCluster that label, or leave the cluster out of the policy's Placement",
            ),
            Self::OtherPolicy(other, cause) => {
                let Wording { reason, message, remedy } = cause.wording();
                let other = &other.id;
                say(
                    reason,
                    format!("the pod also breaks {other}, and under that policy {message}"),
                    format!("for {other}: {remedy}"),
                )
            }
            Self::RestartedByOperator(operator, owner, namespace) => say(
                "NotRecreated",
                format!("{} restarts this pod in an order of its own, so Berth does not evict it", operator.name),
                format!(
                    "have {} restart its pods, which are then steered: {}",
                    operator.name,
                    (operator.restart)(namespace, &owner.name)
                ),
            ),
            Self::RestartLoop(owner) => say(
                "RestartLoop",
                format!(
                    "{owner} replaced {LOOP_LENGTH} steered pods of this name in a row, so this one was left unchanged"
                ),
                format!(
                    "put the policy's selector, affinity and tolerations into {owner}, or leave it out of the targets"
                ),
            ),
            Self::NotSteered => say(
                "NotSteered",
                "the pod is on a node that satisfies the policy, but lacks part of what would keep it there",
                "none is needed in the modes Enforce and Evict, where its next pod is steered",
            ),
            Self::Mode(policy) if policy.capped => say(
                "MaxMode",
                format!("this cluster's agent caps the policy at {}, which moves no pod", policy.mode),
                "raise the agent's --max-mode (the Helm value maxMode, which also grants the RBAC permissions)",
            ),
            Self::Mode(policy) if policy.mode == Mode::Audit => {
                say("AuditOnly", "the mode Audit only reports", "set mode to Enforce for new pods, or Evict for all")
            }
            Self::Mode(_) => {
                say("EnforceOnly", "the mode Enforce steers only new pods", "restart the pod, or set mode to Evict")
            }
            Self::NotRecreated(None) => say(
                "NotRecreated",
                "the pod has no owner that would recreate it",
                "recreate it yourself, or let it finish",
            ),
            Self::NotRecreated(Some(owner)) => say(
                "NotRecreated",
                format!("Berth cannot tell what a {} does after an eviction", owner.kind),
                "restart the pod in the way that its owner supports, or let it finish",
            ),
            Self::NotAllowed { risks, volume, opt_out } => not_allowed(risks, *volume, *opt_out),
            Self::SiblingNotReady(sibling) => say(
                "SiblingNotReady",
                format!("its sibling {} is not Ready", sibling.name),
                "wait for that pod, or repair it",
            ),
            Self::SiblingTerminating(sibling) => say(
                "Queued",
                format!("the pod waits for its sibling {} to terminate", sibling.name),
                "wait; if that pod is stuck, check its finalizers and its node",
            ),
            Self::OtherScheduler(scheduler) => say(
                "OtherScheduler",
                format!("its replacement would go to the scheduler {scheduler}, whose choice Berth cannot predict"),
                "check that this scheduler can place it as the policy says, then delete the pod yourself",
            ),
            Self::Gated => say(
                "SchedulingGated",
                "its replacement would wait behind a scheduling gate, and Berth cannot tell for how long",
                "delete the pod yourself when the gate's controller will let a new one through",
            ),
            Self::OtherPlatform(PlatformChange { key, from, to, node }) => say(
                "OtherPlatform",
                format!("the pod runs on {key}={from}, and its replacement could go to {node}, which has {to}"),
                format!("name {key} in the selector or the required node affinity of the policy or the pod"),
            ),
            Self::NoNodeFits(no_node) => say("NoNodeFits", format!("for its replacement, {no_node}"), no_node.remedy()),
            Self::WebhookUnreachable(error) => say(
                "WebhookUnreachable",
                format!("new pods are not known to be steered: {error}"),
                "check the agent's RBAC permissions, its Service, and any firewall between the API server and its webhook port",
            ),
            Self::NamespaceExcluded => say(
                "NamespaceExcluded",
                "new pods are not steered here, because another controller excludes this namespace from the webhook",
                "take the namespace out of the policy's targets, or change its labels so that it meets the \
                 namespaceSelector in the MutatingWebhookConfiguration berth-agent",
            ),
            Self::AgentRollingOut => say(
                "Queued",
                "no pod is evicted while old and new replicas of the agent both answer the webhook",
                "wait for the rollout of the Deployment berth-agent",
            ),
            Self::PolicyUnusable(other) => say(
                "PolicyUnusable",
                format!("no pod is evicted while this cluster lacks a usable spec for the NodePlacement {other}"),
                "see that policy's status on the hub; correct or delete it, or upgrade the agent",
            ),
            Self::HubUnconfirmed => say(
                "HubUnconfirmed",
                "no pod is evicted while the hub does not confirm this generation of the policy",
                "restore the agent's connection to the hub",
            ),
            Self::Restricted(restriction) => restricted(restriction),
            Self::Denied(denial) => denial.wording(),
            Self::Queued => say("Queued", "the pod waits for other moves", "wait, or raise eviction.maxUnavailable"),
            Self::Moving(record) => {
                say("Moving", format!("its owner is replacing {}", record.pod), "wait for the replacement")
            }
            Self::MoveFailed(record, cluster) => say(
                "MoveFailed",
                why_failed(record, cluster),
                "repair the workload, then change the policy, for instance its eviction.timeout, to try again",
            ),
            Self::FailsOpen => say(
                "FailClosedNotAllowed",
                "the policy has failurePolicy: Fail, but pods are still created unsteered while this agent is down",
                "set the Helm value allowFailClosed, which is the agent's --allow-fail-closed",
            ),
            Self::Overridden(winner) => say(
                "Overridden",
                format!("the policy {} governs this pod", winner.id),
                "if that is not intended, narrow its targets or change a priority",
            ),
            Self::SteeredOnPurpose => say(
                "Overridden",
                "a NodePlacement has steered this pod away from what its CatalogSource declares",
                "none is needed; the pod's annotation berth.dev/placed-by names that policy",
            ),
            Self::Exempt => say(
                "Exempt",
                "no policy touches a DaemonSet's pod, a mirror pod, or a KubeVirt machine or disk",
                "to place it, edit the object that makes it",
            ),
            Self::Protected => say(
                "Protected",
                "this is a system or run-level namespace, the agent's own, or one in its --protect-namespaces (the Helm value protectNamespaces)",
                "take the namespace out of the policy's targets",
            ),
        }
    }
}

impl NoFitContext<'_> {
    fn remedy(&self) -> String {
        if let Some(remedy) = empty_pool::remedy(self.cluster, self.intent) {
            return remedy;
        }
        let mut remedy = self.no_fit.remedy().to_owned();
        if self.no_fit.0.keys().all(|obstacle| *obstacle == NodeObstacle::Labels) {
            let (own, strategy) = (&self.pod.unsteered, self.intent.strategy);
            if !own.node_selector.is_empty() && strategy < Strategy::Replace {
                remedy += "; strategy Replace drops the pod's own selector";
            }
            if !own.required.is_empty() && strategy < Strategy::ReplaceAll {
                remedy += "; strategy ReplaceAll drops the pod's own node affinity";
            }
        }
        remedy
    }
}

impl std::fmt::Display for NoFitContext<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.intent.combined_from[..] {
            [] => write!(formatter, "{}", self.no_fit),
            policies => write!(formatter, "{} (under {} together)", self.no_fit, clip(&policies.join(" and "), 200)),
        }
    }
}
