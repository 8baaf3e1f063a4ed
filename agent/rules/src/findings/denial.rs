//! The reasons for which a move is denied once the agent asks the API server, each with its remedy.

use berth_crds::berth::Risk;

use crate::findings::wording::{Wording, not_allowed, say};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Denial {
    OwnerGone,
    PreBound,
    LabelledLater,
    OwnerUpdating,
    ReplicasNotReady {
        ready: u64,
        replicas: u64,
    },
    LastReplica,
    /// The dry run of the replacement was refused, for this reason.
    AdmissionRefused(String),
    /// The dry run returned a replacement that lacks this.
    NotSteered(String),
    /// The policy has `restore`, and the replacement would count as steered by it.
    StillSteered,
    /// The replacement from the dry run fails a check that the predicted replacement passed.
    Replacement(Wording),
    /// The pod's replacement may need the same capacity as the replacement of this other pod.
    RoomContested(String),
    /// The agent lacks this RBAC rule, such as `create pods`.
    NoPermission(&'static str),
    DisruptionBudget(String),
    SeveralBudgets,
    Failed(String),
}

impl Denial {
    pub(crate) fn wording(&self) -> Wording {
        match self {
            Self::OwnerGone => say(
                "NotRecreated",
                "its owner is gone, being deleted or scaled to zero",
                "wait for the pod to be removed, or delete it",
            ),
            Self::PreBound => say(
                "PreBound",
                "its owner's template or admission sets nodeName, so a replacement would not be steered",
                "remove nodeName from the template, or leave the pod out with a podSelector",
            ),
            Self::LabelledLater => say(
                "LabelledLater",
                "its owner's template has other labels, so this policy would not steer a replacement",
                "in podSelector, use only labels that pods have when they are created",
            ),
            Self::OwnerUpdating => say(
                "OwnerUpdating",
                "its StatefulSet has a newer template, which an eviction could roll out",
                "finish the StatefulSet's update",
            ),
            Self::ReplicasNotReady { ready, replicas } => say(
                "SiblingNotReady",
                format!("its owner has {ready} of {replicas} replicas Ready"),
                "wait for the missing replicas, or repair them",
            ),
            Self::LastReplica => not_allowed(&[Risk::SingleReplica], None, None),
            Self::AdmissionRefused(reason) => say(
                "AdmissionRefused",
                format!("admission would refuse its replacement: {reason}"),
                "change the workload or the rule that refuses it; the agent keeps trying",
            ),
            Self::NotSteered(lacking) => say(
                "ReplacementNotSteered",
                format!("in a dry run, its replacement came out of admission without {lacking}"),
                "look for other admission that changes this pod's node selector, affinity or tolerations, with \
                 kubectl create --dry-run=server -o yaml; the agent keeps trying",
            ),
            Self::StillSteered => say(
                "StillSteered",
                "its replacement would count as steered by this policy again",
                "if the owner's template has the annotation berth.dev/placed-by, remove it; the agent keeps trying",
            ),
            Self::Replacement(wording) => wording.clone(),
            Self::RoomContested(other) => say(
                "Queued",
                format!("the pod waits for the replacement of {other}, which may need the same room as its own"),
                "wait, or add nodes",
            ),
            Self::NoPermission(rule) => say(
                "NoPermission",
                format!("the agent lacks the RBAC rule \"{rule}\", which it needs before it evicts"),
                format!("upgrade the agent's chart with maxMode=Evict, or add \"{rule}\" to its ClusterRole"),
            ),
            Self::DisruptionBudget(answer) => say(
                "DisruptionBudget",
                format!("a PodDisruptionBudget refuses the eviction: {answer}"),
                "add a replica or relax the budget; the agent keeps trying",
            ),
            Self::SeveralBudgets => say(
                "SeveralBudgets",
                "more than one PodDisruptionBudget selects the pod, so Kubernetes refuses every eviction",
                "narrow or delete all but one of them",
            ),
            Self::Failed(error) => {
                say("EvictionFailed", error, "check the agent's permissions and the API server; the agent keeps trying")
            }
        }
    }
}
