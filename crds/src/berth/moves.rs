//! The agent's record of the pods that it is moving.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the agent has done under this Assignment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AssignmentStatus {}
