//! The parts of a Placement that say which clusters it prefers: prioritizers and spread.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema;

const TOPOLOGY_KEY: &str =
    r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PrioritizerPolicy {
    /// Additive starts from Steady and Balance, each of weight 1. Exact uses only `configurations`.
    pub mode: String,
    /// Prioritizers to add, or to give another weight.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub configurations: Vec<PrioritizerConfig>,
}

impl Default for PrioritizerPolicy {
    fn default() -> Self {
        Self { mode: "Additive".into(), configurations: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("required" = ["scoreCoordinate"]))]
pub struct PrioritizerConfig {
    /// Where the score comes from.
    // Objects stored by an older API can lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score_coordinate: Option<ScoreCoordinate>,
    /// What the score is multiplied by. 0 turns the prioritizer off, and a negative weight prefers low scores.
    #[serde(default = "schema::one")]
    #[schemars(range(min = -10, max = 10))]
    pub weight: i32,
}

impl Default for PrioritizerConfig {
    fn default() -> Self {
        Self { score_coordinate: None, weight: schema::one() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("required" = ["type"]))]
pub struct ScoreCoordinate {
    /// Whether `builtIn` or `addOn` applies.
    #[serde(default, rename = "type")]
    pub type_: ScoreCoordinateType,
    /// Steady, Balance, ResourceAllocatableCPU or ResourceAllocatableMemory.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub built_in: String,
    /// A score that another program reports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub add_on: Option<AddOnScoreRef>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ScoreCoordinateType {
    #[default]
    BuiltIn,
    AddOn,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddOnScoreRef {
    /// The name of an AddOnPlacementScore in each cluster's namespace.
    pub resource_name: String,
    /// The name of an entry in its `status.scores`.
    pub score_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpreadPolicy {
    /// The topologies to spread over, the most important first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub spread_constraints: Vec<SpreadConstraint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpreadConstraint {
    /// A label or claim. Each of its values is one topology.
    #[schemars(length(max = 316), pattern(TOPOLOGY_KEY))]
    pub topology_key: String,
    /// Whether `topologyKey` names a label or a claim.
    pub topology_key_type: TopologyKeyType,
    /// How many more selected clusters a topology may have than the emptiest one.
    #[serde(default = "schema::one")]
    #[schemars(range(min = 1))]
    pub max_skew: i32,
    /// Whether to stop or go on when `maxSkew` cannot be kept.
    #[serde(default)]
    pub when_unsatisfiable: UnsatisfiableSpread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TopologyKeyType {
    Label,
    Claim,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UnsatisfiableSpread {
    DoNotSchedule,
    #[default]
    ScheduleAnyway,
}
