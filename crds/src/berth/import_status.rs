//! How each source of a ClusterImport stands, as a hosting cluster reports it and as the policy's status lists it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most sources that one cluster imports and lists, and that one ClusterImport's status lists. Counts stay exact.
pub const MAX_SOURCES: usize = 500;

/// The part of a status that only a ClusterImport has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ImportStatus {
    /// The number of sources whose cluster has joined and is connected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imported: Option<u32>,
    /// The number of sources that wait for something that comes by itself, or for the mode Enforce.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<u32>,
    /// The number of sources that need a person's help.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<u32>,
    /// The first 500 sources: the failed ones, the waiting ones, and then the imported ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceReport>,
}

/// One object that stands for a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SourceReport {
    /// The hosting cluster. A ClusterReport leaves it out.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub host: String,
    /// The source's namespace.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The source's name.
    pub name: String,
    /// The name of its ManagedCluster.
    pub cluster: String,
    /// Imported, Waiting or Failed.
    pub state: String,
    /// Why, in one word.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The cause and the fix.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// Declared worst first, which is the order in which sources are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SourceState {
    Failed,
    Waiting,
    Imported,
}

/// What came of the last attempt to import a source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImportOutcome {
    pub state: SourceState,
    pub reason: String,
    pub message: String,
}

impl ImportOutcome {
    pub fn new(state: SourceState, reason: &str, message: impl Into<String>) -> Self {
        Self { state, reason: reason.into(), message: message.into() }
    }

    pub fn imported() -> Self {
        Self::new(SourceState::Imported, "", "")
    }

    pub fn waiting(reason: &str, message: impl Into<String>) -> Self {
        Self::new(SourceState::Waiting, reason, message)
    }

    pub fn failed(reason: &str, message: impl Into<String>) -> Self {
        Self::new(SourceState::Failed, reason, message)
    }
}

impl SourceReport {
    pub fn new(namespace: &str, name: &str, cluster: &str, outcome: &ImportOutcome) -> Self {
        Self {
            host: String::new(),
            namespace: namespace.into(),
            name: name.into(),
            cluster: cluster.into(),
            state: outcome.state.to_string(),
            reason: outcome.reason.clone(),
            message: outcome.message.clone(),
        }
    }

    /// A state that this version does not know counts as failed.
    pub fn state(&self) -> SourceState {
        match &*self.state {
            "Imported" => SourceState::Imported,
            "Waiting" => SourceState::Waiting,
            _ => SourceState::Failed,
        }
    }
}

impl fmt::Display for SourceState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}
