//! The Pauses that apply.

use berth_crds::berth::{PauseScope, PolicyName};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PauseRow {
    pub name: String,
    pub reason: String,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// It is empty for all policies.
    pub policies: Vec<PolicyName>,
    /// As kubectl's `--selector` takes it. It is empty for all clusters.
    pub cluster_selector: String,
    /// The number of clusters that have confirmed it.
    pub confirmed: u64,
    #[serde(skip)]
    pub scope: PauseScope,
}

impl PauseRow {
    pub fn new(pause: &Value) -> Self {
        let (metadata, status, scope) = (&pause["metadata"], &pause["status"], PauseScope::read(&pause["spec"]));
        let is_current = status["observedGeneration"] == metadata["generation"];
        Self {
            name: metadata["name"].as_str().unwrap_or_default().into(),
            reason: scope.reason.clone(),
            since: metadata["creationTimestamp"].as_str().and_then(|text| text.parse().ok()),
            until: scope.until,
            policies: scope.policies.clone(),
            cluster_selector: scope.clusters.to_string(),
            confirmed: status["confirmed"].as_u64().filter(|_| is_current).unwrap_or_default(),
            scope,
        }
    }
}
