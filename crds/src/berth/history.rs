//! HistoryPage: what has happened in the fleet, kept on the hub for longer than Events last.
//!
//! Entries hold typed facts. Their messages are made by whoever shows them.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MoveReport, MoveResult, PolicyName};

/// On a HistoryPage: its [`Topic`].
pub const TOPIC_LABEL: &str = "berth.dev/history";

/// The most clusters that one entry names as added, and as removed.
pub const MAX_NAMED_CLUSTERS: usize = 20;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "HistoryPage", no_spec)]
#[kube(derive = "PartialEq", derive = "Default")]
#[kube(doc = "A HistoryPage holds a part of the fleet's history. The hub writes it, and `berth history` reads it.")]
pub struct HistoryPageBody {
    /// In the order in which they were recorded.
    #[serde(default)]
    pub entries: Vec<HistoryEntry>,
}

/// Each topic has pages and a limit of its own, so that a flood in one displaces nothing in another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Moves,
    Placements,
    Policies,
}

impl Topic {
    pub const ALL: [Self; 3] = [Self::Moves, Self::Placements, Self::Policies];

    pub fn label(self) -> &'static str {
        match self {
            Self::Moves => "moves",
            Self::Placements => "placements",
            Self::Policies => "policies",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EntryType {
    Move,
    DecisionsChanged,
    RemovalsApproved,
    PlacementDeleted,
    PolicyCreated,
    PolicyEdited,
    PolicyDeleted,
    RolloutStep,
    RolloutHalted,
    RolloutComplete,
    Paused,
    Resumed,
    PauseExpired,
    EntriesDropped,
}

/// One thing that has happened. It has only the fields that concern its type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    /// Entries with the same ID are about the same thing, and count once.
    pub id: String,
    /// When it happened. For a move, that is its start by the agent's clock.
    pub time: MicroTime,
    /// What has happened.
    #[serde(rename = "type")]
    pub type_: EntryType,
    /// The cluster of a move.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    /// The policy that it concerns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<PolicyName>,
    /// That policy's generation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    /// The field manager that last wrote the spec of the policy or the Pause.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub manager: String,
    /// The Placement that it concerns, as namespace/name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub placement: String,
    /// The namespace of the evicted pod.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The evicted pod.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pod: String,
    /// Its node, if it had one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub from_node: String,
    /// The node of its replacement, if that has one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub to_node: String,
    /// How the move has ended, or Started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<MoveResult>,
    /// Whether the move was to return the pod to its own constraints.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restores: bool,
    /// The clusters that have entered and left the Placement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clusters: Option<ClusterChanges>,
    /// The decision group of a rollout's step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<u32>,
    /// The name of the Pause.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pause: String,
    /// The policies that the Pause names. There is none if it applies to all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<PolicyName>,
    /// The number of dropped entries, of approved removals, or of the clusters that a rollout has reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// What the other fields cannot say, such as the reason of a Pause or of a failure.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

/// One change to a Placement's decisions, of any size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterChanges {
    /// The number of clusters that have entered.
    pub added_count: u32,
    /// The first 20 of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<String>,
    /// The number of clusters that have left, for each reason.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub removed_counts: BTreeMap<String, u32>,
    /// The first 20 of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<RemovedCluster>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RemovedCluster {
    /// The cluster.
    pub name: String,
    /// Its verdict in `berth explain placement`, such as Tainted, or Deleted.
    pub reason: String,
    /// The taint, the label or the like that has led to that.
    pub detail: String,
}

impl ClusterChanges {
    pub fn removed_count(&self) -> u32 {
        self.removed_counts.values().fold(0, |sum, count| sum.saturating_add(*count))
    }

    pub fn names(&self, cluster: &str) -> bool {
        self.added.iter().chain(self.removed.iter().map(|removed| &removed.name)).any(|name| name == cluster)
    }

    /// Whether it counts clusters that it does not name.
    pub fn is_cut_short(&self) -> bool {
        self.added_count as usize > self.added.len() || self.removed_count() as usize > self.removed.len()
    }
}

impl fmt::Display for ClusterChanges {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        match &self.added[..] {
            _ if self.added_count == 0 => {}
            named if named.len() == self.added_count as usize && named.len() <= 3 => {
                parts.push(format!("{} entered", named.join(", ")));
            }
            _ => parts.push(format!("{} clusters entered", self.added_count)),
        }
        if self.removed_count() <= 3 {
            parts.extend(
                self.removed.iter().map(|RemovedCluster { name, detail, .. }| format!("{name} left: {detail}")),
            );
        } else {
            let reasons = Vec::from_iter(self.removed_counts.iter().map(|(reason, count)| format!("{count} {reason}")));
            parts.push(format!("{} clusters left ({})", self.removed_count(), reasons.join(", ")));
        }
        formatter.write_str(&parts.join("; "))
    }
}

impl HistoryEntry {
    pub fn new(type_: EntryType, id: String, time: jiff::Timestamp) -> Self {
        Self {
            id,
            time: MicroTime(time),
            type_,
            cluster: String::new(),
            policy: None,
            generation: None,
            manager: String::new(),
            placement: String::new(),
            namespace: String::new(),
            pod: String::new(),
            from_node: String::new(),
            to_node: String::new(),
            result: None,
            restores: false,
            clusters: None,
            group: None,
            pause: String::new(),
            policies: Vec::new(),
            count: None,
            detail: String::new(),
        }
    }

    pub fn of_move(id: String, cluster: &str, report: MoveReport) -> Self {
        let MoveReport { policy, generation, namespace, pod, from_node, to_node, result, restores, detail, .. } =
            report;
        Self {
            cluster: cluster.into(),
            policy: Some(policy),
            generation: Some(generation),
            namespace,
            pod,
            from_node,
            to_node,
            result: Some(result),
            restores,
            detail,
            ..Self::new(EntryType::Move, id, report.started_at.0)
        }
    }

    /// Of two entries with one ID, whether this one is the later word. A move's start never replaces its end.
    pub fn supersedes(&self, other: &Self) -> bool {
        (other.result == Some(MoveResult::Started) && self.result != other.result)
            || (self.type_ == EntryType::EntriesDropped && self.count > other.count)
    }

    pub fn message(&self) -> String {
        let Self { placement, pause, detail, .. } = self;
        let policy = self.policy.as_ref().map(ToString::to_string).unwrap_or_default();
        let (generation, count) = (self.generation.unwrap_or_default(), self.count.unwrap_or_default());
        let by = if self.manager.is_empty() { String::new() } else { format!(" by {}", self.manager) };
        let rollout = format!("The rollout of generation {generation} of {policy}");
        match self.type_ {
            EntryType::Move => format!("{policy} {}", self.describe_move()),
            EntryType::DecisionsChanged => {
                let doubt = if detail.is_empty() { String::new() } else { format!(" ({detail})") };
                format!("Placement {placement}: {}{doubt}", self.clusters.clone().unwrap_or_default())
            }
            EntryType::RemovalsApproved => format!("Placement {placement}: the removal of {count} was approved"),
            EntryType::PlacementDeleted => format!("Placement {placement} was deleted, so all its clusters left"),
            EntryType::PolicyCreated => format!("{policy} was created{by}, in the mode {detail}"),
            EntryType::PolicyEdited => {
                format!("{policy} was edited{by}: generation {generation}, in the mode {detail}")
            }
            EntryType::PolicyDeleted => format!("{policy} was deleted"),
            EntryType::RolloutStep => match self.group {
                Some(group) => format!("{rollout} reached decision group {group}; {count} have it"),
                None => format!("{rollout} reached the clusters that joined late; {count} have it"),
            },
            EntryType::RolloutHalted => format!("{rollout} halted: {detail}"),
            EntryType::RolloutComplete => format!("{rollout} is complete"),
            EntryType::Paused => format!("Pause {pause} was set{by}, for {detail}"),
            EntryType::Resumed => format!("Pause {pause} was deleted"),
            EntryType::PauseExpired => format!("Pause {pause} has expired"),
            EntryType::EntriesDropped => format!("The history lacks {count} of its entries: {detail}"),
        }
    }

    fn describe_move(&self) -> String {
        let Self { namespace, pod, from_node, to_node, detail, .. } = self;
        let from = if from_node.is_empty() { String::new() } else { format!(" from {from_node}") };
        let to = if to_node.is_empty() { String::new() } else { format!(" to {to_node}") };
        let back = if self.restores { ", back under its own constraints" } else { "" };
        match self.result.unwrap_or(MoveResult::Started) {
            MoveResult::Started => format!("evicted {namespace}/{pod}{from}; no result is known"),
            MoveResult::Moved => format!("moved {namespace}/{pod}{from}{to}{back}"),
            MoveResult::Failed => format!("evicted {namespace}/{pod}{from}, and the move failed: {detail}"),
            MoveResult::Dropped => format!("evicted {namespace}/{pod}{from}, and then its owner or the policy changed"),
        }
    }
}
