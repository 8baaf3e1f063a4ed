//! What all kinds of policy share: the link to a Placement, the mode, the status and the way a spec is read.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    CLUSTER_IMPORT, ImportRule, ImportStatus, LABEL_PROPAGATION, LabelRule, NodeRule, RolloutStatus,
    validate::FieldError,
};
use crate::{condition::Condition, names::clip};

pub const NODE_PLACEMENT: &str = "NodePlacement";

/// The condition that says whether a policy's targets find anything.
pub const MATCHED: &str = "Matched";
/// The reason of [`MATCHED`] when they find nothing in any cluster.
pub const NO_MATCH: &str = "NoMatch";
/// The reason of [`MATCHED`] when they find nothing in some clusters.
pub const PARTIAL_MATCH: &str = "PartialMatch";
/// The reason of a [`Shortfall`] whose spec is withheld to stop evictions, on account of another policy.
pub const EVICTIONS_SUSPENDED: &str = "EvictionsSuspended";

/// The largest spec of one policy, as compact JSON.
pub const MAX_POLICY_BYTES: usize = 32 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum PolicyKind {
    NodePlacement,
    LabelPropagation,
    ClusterImport,
}

impl PolicyKind {
    pub const ALL: [Self; 3] = [Self::NodePlacement, Self::LabelPropagation, Self::ClusterImport];

    pub fn of(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::NodePlacement => NODE_PLACEMENT,
            Self::LabelPropagation => LABEL_PROPAGATION,
            Self::ClusterImport => CLUSTER_IMPORT,
        }
    }
}

/// One policy on the hub.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct PolicyName {
    /// The policy's kind.
    pub kind: PolicyKind,
    /// Its namespace.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: String,
    /// Its name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

impl PolicyName {
    /// `None` if there is no such kind of policy.
    pub fn new(kind: &str, namespace: &str, name: &str) -> Option<Self> {
        Some(Self { kind: PolicyKind::of(kind)?, namespace: namespace.into(), name: name.into() })
    }

    pub fn is(&self, kind: &str, namespace: &str, name: &str) -> bool {
        (self.kind.name(), &*self.namespace, &*self.name) == (kind, namespace, name)
    }
}

impl fmt::Display for PolicyName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}/{}", self.kind.name(), self.namespace, self.name)
    }
}

/// A Placement in the policy's own namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PlacementRef {
    /// The Placement's name.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Audit,
    Enforce,
    Evict,
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut modes = [Self::Audit, Self::Enforce, Self::Evict].into_iter();
        modes.find(|mode| mode.to_string().eq_ignore_ascii_case(text)).ok_or("use Audit, Enforce or Evict")
    }
}

// The modes of a kind of policy that evicts nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WriteMode {
    #[default]
    Audit,
    Enforce,
}

impl From<WriteMode> for Mode {
    fn from(mode: WriteMode) -> Self {
        match mode {
            WriteMode::Audit => Self::Audit,
            WriteMode::Enforce => Self::Enforce,
        }
    }
}

/// The part of a policy that an agent acts on.
#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    Node(NodeRule),
    Label(LabelRule),
    Import(ImportRule),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("this version of Berth does not know {0}; correct it, or upgrade Berth here")]
    Unknown(String),
    #[error("the spec cannot be read: {0}; correct it, or upgrade Berth here")]
    Unreadable(String),
    #[error("the spec has {0} bytes and the limit is {MAX_POLICY_BYTES}; split the policy")]
    TooLarge(usize),
    #[error(transparent)]
    Invalid(#[from] FieldError),
}

impl Rule {
    /// Reads and checks a spec that has been through [`super::agent_spec`].
    ///
    /// An unknown field is an error. It may narrow the policy, and ignoring it would move the wrong pods.
    pub fn parse(kind: &str, spec: &Value) -> Result<Self, RuleError> {
        match kind {
            NODE_PLACEMENT => {
                let rule: NodeRule = read_strictly(spec)?;
                rule.validate()?;
                Ok(Self::Node(rule))
            }
            LABEL_PROPAGATION => {
                let rule: LabelRule = read_strictly(spec)?;
                rule.validate()?;
                Ok(Self::Label(rule))
            }
            CLUSTER_IMPORT => {
                let rule: ImportRule = read_strictly(spec)?;
                rule.validate()?;
                Ok(Self::Import(rule))
            }
            _ => Err(RuleError::Unknown(format!("the kind {:?}", clip(kind, 63)))),
        }
    }
}

pub(super) fn read_strictly<T: DeserializeOwned>(spec: &Value) -> Result<T, RuleError> {
    let size = spec.to_string().len();
    if size > MAX_POLICY_BYTES {
        return Err(RuleError::TooLarge(size));
    }
    let mut unknown = None;
    let read = serde_ignored::deserialize(spec, |path| {
        // The path shows each `Option` that it passes through as `?`.
        unknown.get_or_insert_with(|| path.to_string().replace(".?", ""));
    });
    match unknown {
        Some(path) => Err(RuleError::Unknown(format!("the field spec.{}", clip(&path, 200)))),
        None => read.map_err(|error| RuleError::Unreadable(clip(&error.to_string(), 200))),
    }
}

/// How the policy stands across the clusters that its Placement selects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// The Placement of the last generation that went to every cluster. A refused edit does not change it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub placement: String,
    /// The number of clusters that the policy is sent to, and of those that only their health keeps from it.
    pub selected: u32,
    /// The clusters that have confirmed this generation and found nothing wrong.
    pub compliant: u32,
    /// The clusters that found something wrong, or cannot use the policy.
    pub non_compliant: u32,
    /// The clusters that are out of reach or have not confirmed this generation.
    pub unknown: u32,
    /// The first 20 clusters that are non-compliant or unknown, in that order.
    pub clusters: Vec<Shortfall>,
    /// The progress of a rollout of the type ProgressivePerGroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutStatus>,
    /// Accepted, RolledOut, Compliant and Matched, for GitOps tools Ready and Stalled, and Paused while a Pause applies.
    pub conditions: Vec<Condition>,
    /// It is empty, except in a ClusterImport, whose schema alone has these fields.
    #[serde(flatten)]
    #[schemars(skip)]
    pub imports: ImportStatus,
}

/// Why one cluster is not compliant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shortfall {
    /// The cluster. Its ClusterReport has the same name.
    pub name: String,
    /// NonCompliant or Unknown.
    pub state: String,
    /// AgentTooOld, EvictionsSuspended or TooManyPolicies, if the hub withholds the policy's spec from the cluster.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// What is wrong there.
    pub message: String,
}
