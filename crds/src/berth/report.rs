//! ClusterReport: what one agent really observes under each policy.
//!
//! Types and reasons are plain strings, so that a hub can store what an agent of another version finds.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FootprintReport, GuestReport, MAX_SOURCES, SourceKind, SourceReport, SourceState};

/// The most findings that one ClusterReport lists, over all its policies. Counts stay exact.
pub const MAX_FINDINGS: usize = 100;
/// The most node pools that one ClusterReport lists, over all its policies.
pub const MAX_POOLS: usize = 100;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "ClusterReport", category = "berth", no_spec)]
#[kube(derive = "PartialEq", derive = "Default")]
#[kube(doc = "A ClusterReport holds what the agent of the cluster with the same name observes. The hub writes it.")]
#[kube(shortname = "creport")]
#[kube(printcolumn(name = "Connected", type_ = "boolean", json_path = ".link.connected"))]
#[kube(printcolumn(name = "Policies", type_ = "integer", json_path = ".summary.policies"))]
#[kube(printcolumn(name = "Compliant", type_ = "integer", json_path = ".summary.compliant"))]
#[kube(printcolumn(name = "Findings", type_ = "integer", json_path = ".summary.findings"))]
#[kube(printcolumn(name = "Agent", type_ = "string", json_path = ".link.agentVersion"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct ClusterReportBody {
    /// The agent's latest stream to the hub.
    #[serde(default)]
    pub link: Link,
    /// When the hub last stored the agent's observations. While the stream is open, nothing has changed since.
    #[serde(default, rename = "reportedAt", skip_serializing_if = "Option::is_none")]
    pub reported_at: Option<Time>,
    /// Totals over all policies.
    #[serde(default)]
    pub summary: ReportSummary,
    /// One entry for each policy that the cluster holds.
    #[serde(default)]
    pub policies: Vec<PolicyReport>,
    /// The free slots for each Footprint that the cluster is sent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub footprints: Vec<FootprintReport>,
    /// For a hosting cluster: its guests' NodePools, while a LabelPropagation reads NodePools.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guests: Vec<GuestReport>,
    /// What needs attention in the cluster, apart from its policies' findings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
    /// Asks the replica that serves the stream whether its agent still answers, because another wants to connect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub challenge: Option<Challenge>,
    /// Another agent with this cluster's key, which the hub has refused.
    #[serde(default, rename = "secondAgent", skip_serializing_if = "Option::is_none")]
    pub second_agent: Option<SecondAgent>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Link {
    /// Whether the stream was open when its replica last wrote. A replica that was killed leaves this true.
    pub connected: bool,
    /// The hub replica that serves the stream, by the name of its Lease.
    pub replica: String,
    /// Tells this stream from the agent's earlier ones.
    pub session: String,
    /// The agent's version.
    pub agent_version: String,
    /// What the agent can do beyond the first release. The hub sends it no spec that needs more.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Vec<String>,
    /// Why the cluster's own API server is failing, if it is.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub failure: String,
    /// A random name for the agent's process.
    #[serde(rename = "agentID", skip_serializing_if = "String::is_empty")]
    pub agent_id: String,
    /// The UID of the cluster's namespace kube-system.
    #[serde(rename = "kubeSystemUID", skip_serializing_if = "String::is_empty")]
    pub kube_system_uid: String,
    /// Whether the agent does not lead, and only reports the failure that keeps it from leading.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub standby: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Challenge {
    /// The stream that waits for the answer.
    pub session: String,
    /// Whether the connected agent has answered. If it does not, its stream is closed.
    pub answered: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SecondAgent {
    /// The IP address that its connection came from, which may be a proxy's.
    pub address: String,
    /// A random name for its process.
    #[serde(rename = "agentID", skip_serializing_if = "String::is_empty")]
    pub agent_id: String,
    /// Those of up to seven other processes that were refused before it, the latest first.
    #[serde(rename = "earlierAgentIDs", skip_serializing_if = "Vec::is_empty")]
    pub earlier_agent_ids: Vec<String>,
    /// The UID of the namespace kube-system in its cluster, if it sent one.
    #[serde(rename = "kubeSystemUID", skip_serializing_if = "String::is_empty")]
    pub kube_system_uid: String,
    /// When it was last refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_at: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Warning {
    /// What is wrong, such as WithdrawnPolicy or WrongToken.
    pub reason: String,
    /// The namespace on the hub that it concerns, unless it concerns the whole cluster.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The cause and the fix.
    pub message: String,
}

impl Warning {
    /// The agent has a token or a `--cluster-name` that is meant for another cluster.
    pub const WRONG_TOKEN: &str = "WrongToken";
    /// The cluster's API server does not store what the hub sends.
    pub const WRITE_REFUSED: &str = "WriteRefused";
    /// A policy that the hub no longer sends applies until `--settle` is over.
    pub const WITHDRAWN_POLICY: &str = "WithdrawnPolicy";
    /// The cluster has more ClusterClaims than its ManagedCluster lists.
    pub const CLAIMS_OMITTED: &str = "ClaimsOmitted";
    /// More Placements without a policy select the cluster than it gets Assignments for.
    pub const ASSIGNMENTS_OMITTED: &str = "AssignmentsOmitted";
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReportSummary {
    /// The number of policies.
    pub policies: u32,
    /// The number of policies that the cluster complies with.
    pub compliant: u32,
    /// The number of findings, listed or not.
    pub findings: u32,
}

/// The state of one generation of one policy in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyReport {
    /// The policy's kind.
    pub kind: String,
    /// The policy's namespace on the hub.
    pub namespace: String,
    /// The policy's name.
    pub name: String,
    /// The policy's UID on the hub.
    pub uid: String,
    /// The generation that the agent checked.
    pub generation: i64,
    /// The mode in force, which the agent's --max-mode may have lowered.
    pub mode: String,
    /// Whether the cluster is as the policy says.
    pub compliant: bool,
    /// Why the agent cannot apply the policy, if it cannot.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub error: String,
    /// The number of objects that the policy covers.
    pub checked: u32,
    /// How many of those are pods that no policy may touch, such as a DaemonSet's.
    #[serde(skip_serializing_if = "is_zero")]
    pub exempt: u32,
    /// The number of moves under way.
    pub moving: u32,
    /// The number of moves that have failed.
    pub failed_moves: u32,
    /// The number of moves that this generation has completed.
    #[serde(skip_serializing_if = "is_zero")]
    pub moved: u32,
    /// The number of Misplaced pods that only wait: for other moves, a window, the end of a Pause, or the hub.
    #[serde(skip_serializing_if = "is_zero")]
    pub waiting: u32,
    /// The exact number of findings of each type.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<String, u32>,
    /// The most serious findings. The whole report lists at most 100.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// For a ClusterImport: how each source stands, the worst first. The whole report lists at most 500.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceReport>,
    /// For a NodePlacement: the node pools that run its pods, the worst first. The whole report lists at most 100.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolReport>,
}

/// The pods of one policy in one node pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PoolReport {
    /// The pool that the nodes' provider names in a label, and the nodes' roles. It is empty if they have neither.
    pub name: String,
    /// The number of nodes in the pool.
    pub nodes: u32,
    /// The number of the policy's pods on them.
    pub pods: u32,
    /// How many of those are Misplaced.
    pub misplaced: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl PolicyReport {
    /// Completes the report of a ClusterImport. Each source that is not imported is also a finding.
    pub fn with_sources(mut self, kind: SourceKind, mut sources: Vec<SourceReport>) -> Self {
        sources.sort_by_key(SourceReport::state);
        for source in &sources {
            let type_ = match source.state() {
                SourceState::Failed => FindingType::ImportFailed.to_string(),
                SourceState::Waiting => FindingType::ImportWaiting.to_string(),
                SourceState::Imported => continue,
            };
            *self.counts.entry(type_.clone()).or_default() += 1;
            if self.findings.len() < MAX_FINDINGS {
                let SourceReport { namespace, name, reason, message, .. } = source.clone();
                let kind = kind.object_kind().into();
                self.findings.push(Finding { type_, reason, kind, namespace, name, message, ..Finding::default() });
            }
        }
        self.checked = sources.len().try_into().unwrap_or(u32::MAX);
        self.compliant = self.counts.is_empty() && self.error.is_empty();
        sources.truncate(MAX_SOURCES);
        Self { sources, ..self }
    }

    /// Whether the agent applied the policy and found nothing that it targets.
    ///
    /// A pod that is exempt, overridden, protected, moving or refused by admission is a match.
    pub fn matches_nothing(&self) -> bool {
        // These findings are about the agent, which reports them whatever the policy targets.
        let about_the_agent = [FindingType::NotSteering, FindingType::FailsOpen];
        let found_a_target = self.counts.iter().any(|(type_, count)| {
            *count > 0 && !type_.parse().is_ok_and(|type_: FindingType| about_the_agent.contains(&type_))
        });
        let objects = [self.checked, self.exempt, self.moving, self.failed_moves];
        self.error.is_empty() && objects == [0; 4] && !found_a_target
    }
}

/// One object that is not as the policy says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Finding {
    /// What is wrong, such as Misplaced or Unpinned.
    #[serde(rename = "type")]
    pub type_: String,
    /// Why it is still so, in one word.
    pub reason: String,
    /// The object's kind.
    pub kind: String,
    /// The object's namespace.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// What the object belongs to, as Kind/name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub owner: String,
    /// The node that a pod is on.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node: String,
    /// That node's pool.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pool: String,
    /// The cause, in a sentence.
    pub message: String,
    /// What would fix it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub remedy: String,
}

/// The types of finding that this version reports, the most serious first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FindingType {
    /// The API server does not reach the webhook, so new pods are not steered.
    NotSteering,
    /// A replacement did not become Ready in time, and its owner has not recovered.
    MoveFailed,
    /// An owner lacks pods, because admission refuses to create them.
    Refused,
    /// The pod's node breaks the rule, or the pod is Pending for want of the rule.
    Misplaced,
    /// The pod carries the rule, and the scheduler finds no node for it.
    Pending,
    /// The policy contradicts another policy, or what another party has declared.
    Conflict,
    /// A label or a taint is missing, out of date or left over.
    Mislabelled,
    /// An owner's pods or a Node's NodePool cannot be found, so they cannot be checked.
    Unchecked,
    /// A cluster cannot be imported without a person's help.
    ImportFailed,
    /// A cluster is not imported yet, or its agent is not connected.
    ImportWaiting,
    /// The policy asks to fail closed, and this cluster's agent does not allow that.
    FailsOpen,
    /// The pod is on a node that satisfies the policy, but only by chance.
    Unpinned,
    /// Another policy governs the pod or the label.
    Overridden,
    /// The policy targets a namespace or a label that is never touched.
    Protected,
}

impl FindingType {
    pub const ALL: [Self; 14] = [
        Self::NotSteering,
        Self::MoveFailed,
        Self::Refused,
        Self::Misplaced,
        Self::Pending,
        Self::Conflict,
        Self::Mislabelled,
        Self::Unchecked,
        Self::ImportFailed,
        Self::ImportWaiting,
        Self::FailsOpen,
        Self::Unpinned,
        Self::Overridden,
        Self::Protected,
    ];

    pub fn breaks_compliance(self) -> bool {
        !matches!(self, Self::FailsOpen | Self::Unpinned | Self::Overridden | Self::Protected)
    }
}

impl std::str::FromStr for FindingType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|known| known.to_string().eq_ignore_ascii_case(text));
        found.ok_or_else(|| format!("use one of {}", Self::ALL.map(|known| known.to_string()).join(", ")))
    }
}

impl std::fmt::Display for FindingType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_policy_matches_nothing_only_without_any_trace_of_a_target() {
        let cases = [
            ("an empty report", json!({}), true),
            ("findings about the agent", json!({"counts": {"NotSteering": 1, "FailsOpen": 1}}), true),
            ("a count of zero", json!({"counts": {"Misplaced": 0}}), true),
            ("a pod that is in place", json!({"checked": 1}), false),
            ("only exempt pods", json!({"checked": 2, "exempt": 2}), false),
            ("only overridden pods", json!({"counts": {"Overridden": 2}}), false),
            ("only refused pods", json!({"counts": {"Refused": 1}}), false),
            ("only a protected namespace", json!({"counts": {"Protected": 1}}), false),
            ("a finding of a newer agent", json!({"counts": {"Unheard": 1}}), false),
            ("the only pod is being replaced", json!({"moving": 1}), false),
            ("the agent could not look", json!({"error": "the spec cannot be read"}), false),
        ];
        for (case, report, expected) in cases {
            assert_eq!(from_value::<PolicyReport>(report).unwrap().matches_nothing(), expected, "{case}");
        }
    }
}
