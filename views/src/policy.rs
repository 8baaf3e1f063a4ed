//! The state of a policy of any kind across its clusters.

use std::sync::Arc;

use berth_crds::{
    berth::{
        Capabilities, ImportStatus, MATCHED, NO_MATCH, PARTIAL_MATCH, PolicyStatus, RolloutPhase, RolloutStatus,
        Shortfall, Windows,
    },
    condition::Status,
};
use serde::Serialize;
use serde_json::Value;

use crate::condition::{self, ConditionRow};

pub(crate) const ACCEPTED: &str = "Accepted";
pub(crate) const COMPLIANT: &str = "Compliant";

/// What the views need of a policy of any kind.
pub struct Policy {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub spec: Value,
    /// The name in `placementRef`.
    pub placement: String,
    pub mode: String,
    /// What an agent must support to be sent this generation.
    pub required_capabilities: Capabilities,
    /// False for a ClusterImport of klusterlets, which the hub carries out itself.
    pub is_sent_to_agents: bool,
    pub windows: Windows,
    pub status: PolicyStatus,
}

/// Declared worst first, which is the order in which policies are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum PolicyState {
    NotAccepted,
    NonCompliant,
    NoClusters,
    Unknown,
    Compliant,
}

impl PolicyState {
    /// `generation` is the one in the policy's metadata. A status that describes an older one counts for nothing.
    pub fn of(generation: i64, status: &PolicyStatus) -> Self {
        classify(generation, status).0
    }
}

fn classify(generation: i64, status: &PolicyStatus) -> (PolicyState, &str) {
    let is_current = status.observed_generation >= generation;
    let Some(compliant) = condition::find(&status.conditions, COMPLIANT).filter(|_| is_current) else {
        return (PolicyState::Unknown, "The hub has not seen this generation yet");
    };
    if let Some((Status::False, message)) = condition::find(&status.conditions, ACCEPTED) {
        return (PolicyState::NotAccepted, message);
    }
    match compliant {
        (Status::True, _) => (PolicyState::Compliant, ""),
        (Status::False, message) if status.selected == 0 => (PolicyState::NoClusters, message),
        (Status::False, message) => (PolicyState::NonCompliant, message),
        (Status::Unknown, message) => (PolicyState::Unknown, message),
    }
}

pub fn is_halted(rollout: Option<&RolloutStatus>) -> bool {
    rollout.is_some_and(|rollout| rollout.phase == RolloutPhase::Halted)
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyRow {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub generation: i64,
    pub placement: String,
    pub mode: String,
    pub state: PolicyState,
    pub message: String,
    pub selected: u32,
    pub compliant: u32,
    pub non_compliant: u32,
    pub unknown: u32,
    /// The first clusters that are not compliant.
    pub clusters: Vec<Shortfall>,
    /// Without its times and the hub's own bookkeeping.
    pub rollout: Option<RolloutStatus>,
    pub conditions: Vec<ConditionRow>,
    /// Whether the counts and `clusters` are about this generation.
    #[serde(skip)]
    pub is_status_current: bool,
    #[serde(skip)]
    pub uid: String,
    #[serde(skip)]
    pub spec: Arc<Value>,
    #[serde(skip)]
    pub required_capabilities: Capabilities,
    #[serde(skip)]
    pub is_sent_to_agents: bool,
    #[serde(skip)]
    pub windows: Windows,
    /// The counts and the sources of a ClusterImport.
    #[serde(flatten)]
    pub imports: ImportStatus,
}

impl PolicyRow {
    pub fn new(policy: Policy) -> Self {
        let Policy {
            kind,
            namespace,
            name,
            uid,
            generation,
            spec,
            placement,
            mode,
            required_capabilities,
            is_sent_to_agents,
            windows,
            status,
        } = policy;
        let (state, message) = classify(generation, &status);
        let message = match state {
            PolicyState::Compliant => no_match_note(&status).unwrap_or_default(),
            _ => message.into(),
        };
        let shown = |rollout| RolloutStatus {
            step_started_at: None,
            compliant_since: None,
            pauses: Vec::new(),
            admitted: None,
            ..rollout
        };
        Self {
            kind,
            namespace,
            name,
            generation,
            placement,
            mode,
            state,
            message,
            selected: status.selected,
            compliant: status.compliant,
            non_compliant: status.non_compliant,
            unknown: status.unknown,
            clusters: status.clusters,
            rollout: status.rollout.map(shown),
            conditions: condition::rows(&status.conditions),
            is_status_current: status.observed_generation >= generation,
            uid,
            spec: spec.into(),
            required_capabilities,
            is_sent_to_agents,
            windows,
            imports: status.imports,
        }
    }

    pub fn is_halted(&self) -> bool {
        is_halted(self.rollout.as_ref())
    }
}

/// A policy that matches nothing is Compliant, but probably mistyped.
fn no_match_note(status: &PolicyStatus) -> Option<String> {
    let matched = berth_crds::condition::find(&status.conditions, MATCHED)?;
    let is_notable = [NO_MATCH, PARTIAL_MATCH].contains(&matched.reason.as_str());
    is_notable.then(|| format!("{}: {}", matched.reason, matched.message))
}
