//! How a change to a policy travels through the fleet, and the hub's record of how far it has come.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::MicroTime, util::intstr::IntOrString};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    RuleError,
    policy::read_strictly,
    validate::{FieldError, at, first, require},
};
use crate::duration;

/// A policy's spec as agents get it and as [`super::Rule::parse`] reads it: without the fields that only the hub uses.
pub fn agent_spec(spec: &Value) -> Value {
    let mut spec = spec.clone();
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|field, _| !matches!(&**field, "placementRef" | "rollout" | "revisionHistoryLimit"));
    }
    spec
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    /// All sends a change to every cluster at once. ProgressivePerGroup sends it to one decision group at a time.
    #[serde(rename = "type")]
    pub type_: RolloutType,
    /// How long a group must stay compliant before the next one gets the change.
    #[schemars(length(max = 32))]
    pub min_success_time: String,
    /// How long a cluster has to become compliant before it counts as failed.
    #[schemars(length(max = 32))]
    pub progress_deadline: String,
    /// How many clusters may fail without halting the rollout: a number, or a percentage of those selected, rounded down.
    pub max_failures: IntOrString,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            type_: RolloutType::All,
            min_success_time: "0s".into(),
            progress_deadline: "30m".into(),
            max_failures: IntOrString::Int(0),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutType {
    #[default]
    All,
    ProgressivePerGroup,
}

/// The checked values of a [`Rollout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    pub min_success_time: Duration,
    pub progress_deadline: Duration,
    pub max_failures: MaxFailures,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxFailures {
    Count(usize),
    Percent(usize),
}

impl MaxFailures {
    pub fn of(self, selected: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => selected * percent / 100,
        }
    }

    fn read(value: &IntOrString) -> Option<Self> {
        match value {
            IntOrString::Int(count) => usize::try_from(*count).ok().map(Self::Count),
            IntOrString::String(text) => match text.strip_suffix('%') {
                Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
                None => text.parse().ok().map(Self::Count),
            },
        }
    }
}

/// What a policy's spec says of its rollout.
#[derive(Deserialize)]
pub(super) struct RolloutPart {
    rollout: Option<Rollout>,
}

impl RolloutPart {
    pub(super) fn faults(&self) -> Vec<FieldError> {
        let Some(rollout) = &self.rollout else { return Vec::new() };
        let deadline = duration::parse(&rollout.progress_deadline);
        let is_too_short = deadline.as_ref().is_ok_and(|deadline| deadline.as_secs() == 0);
        let in_range = MaxFailures::read(&rollout.max_failures).is_some();
        [
            at("spec.rollout.minSuccessTime", duration::parse(&rollout.min_success_time)),
            at("spec.rollout.progressDeadline", deadline),
            require(!is_too_short, "spec.rollout.progressDeadline", "would fail every cluster; use 1s or more"),
            require(in_range, "spec.rollout.maxFailures", "is out of range; use a number from 0, or 0% to 100%"),
        ]
        .concat()
    }
}

impl Rollout {
    /// Reads and checks the `rollout` of a policy's whole spec. There is no pace if all clusters get a change at once.
    pub fn parse(spec: &Value) -> Result<Option<Pace>, RuleError> {
        let part: RolloutPart = read_strictly(&json!({"rollout": spec["rollout"]}))?;
        first(part.faults())?;
        Ok(part
            .rollout
            .filter(|rollout| rollout.type_ == RolloutType::ProgressivePerGroup)
            .and_then(|rollout| rollout.pace()))
    }

    fn pace(&self) -> Option<Pace> {
        Some(Pace {
            min_success_time: duration::parse(&self.min_success_time).ok()?,
            progress_deadline: duration::parse(&self.progress_deadline).ok()?,
            max_failures: MaxFailures::read(&self.max_failures)?,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutPhase {
    #[default]
    Progressing,
    Halted,
    Complete,
}

/// How far the latest valid generation has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutStatus {
    /// Progressing, Halted or Complete.
    pub phase: RolloutPhase,
    /// The generation that is rolled out.
    pub generation: i64,
    /// The generation that clusters get until it is their turn. Absent if none has been released.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released_generation: Option<i64>,
    /// The number of steps that have begun.
    pub step: u32,
    /// The index of the decision group of the current step. Absent in a last step for clusters that joined a group after its step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<u32>,
    /// The number of selected clusters that get this generation.
    pub updated: u32,
    /// The number of clusters that have failed.
    pub failed: u32,
    /// The first 20 clusters that failed, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<RolloutFailure>,
    /// When this step began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_started_at: Option<MicroTime>,
    /// Since when this step's clusters have all been compliant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compliant_since: Option<MicroTime>,
    /// When Pauses have held this step. That time counts towards neither minSuccessTime nor progressDeadline.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<PausedPeriod>,
    /// The hub's own record of which clusters get this generation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admitted: Option<Admitted>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PausedPeriod {
    /// When it began.
    pub from: MicroTime,
    /// When it ended. Absent while it lasts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<MicroTime>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RolloutFailure {
    /// The cluster.
    pub name: String,
    /// What went wrong there.
    pub message: String,
}

/// Each list of clusters is in base64, with eight bytes of a digest for each cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Admitted {
    /// A digest of the spec, without its rollout, that the clusters were admitted to.
    pub spec: String,
    /// The Placement that this spec names. The clusters keep the spec under it while a later edit is refused.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub placement: String,
    /// The clusters that have passed.
    pub passed: String,
    /// The clusters that have their turn.
    pub trying: String,
    /// The clusters that have failed.
    pub failed: String,
    /// The clusters that came with moves of an earlier generation, whose failure is not held against this one.
    pub mending: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_named_with_its_field() {
        let cases = [
            (json!(null), Ok(None)),
            (json!({"maxFailures": 3}), Ok(None)),
            (json!({"type": "ProgressivePerGroup"}), Ok(Some(0))),
            (json!({"type": "ProgressivePerGroup", "maxFailures": 3}), Ok(Some(3))),
            (json!({"type": "ProgressivePerGroup", "maxFailures": "10%"}), Ok(Some(1))),
            (json!({"maxFailures": -1}), Err("spec.rollout.maxFailures: ")),
            (json!({"maxFailures": "101%"}), Err("spec.rollout.maxFailures: ")),
            (json!({"minSuccessTime": "5"}), Err("spec.rollout.minSuccessTime: ")),
            (json!({"progressDeadline": "0s"}), Err("spec.rollout.progressDeadline: ")),
            (json!({"pause": true}), Err("the field spec.rollout.pause")),
        ];
        for (rollout, expected) in cases {
            let spec = json!({"placementRef": {"name": "a"}, "rollout": rollout, "mode": "Audit"});
            assert_eq!(agent_spec(&spec), json!({"mode": "Audit"}));
            match (Rollout::parse(&spec), expected) {
                (Ok(pace), Ok(allowed)) => assert_eq!(pace.map(|pace| pace.max_failures.of(19)), allowed, "{spec}"),
                (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
                (read, _) => panic!("{spec}: {read:?}"),
            }
        }
    }
}
