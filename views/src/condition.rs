//! Status conditions, as the classifiers read them and as rows show them.

use berth_crds::condition::{self, Condition, Status};
use serde::{Deserialize, Serialize};

/// A condition without its times, so that a row changes only when there is something new to show.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConditionRow {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

pub(crate) fn rows(conditions: &[Condition]) -> Vec<ConditionRow> {
    let row = |condition: &Condition| ConditionRow {
        type_: condition.type_.clone(),
        status: condition.status.clone(),
        reason: condition.reason.clone(),
        message: condition.message.clone(),
    };
    conditions.iter().map(row).collect()
}

/// The status and the message of the condition of this type.
pub(crate) fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<(Status, &'a str)> {
    let found = condition::find(conditions, type_)?;
    let status = match found.status.as_str() {
        "True" => Status::True,
        "False" => Status::False,
        _ => Status::Unknown,
    };
    Some((status, &found.message))
}
