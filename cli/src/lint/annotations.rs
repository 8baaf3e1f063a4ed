//! Points to the annotations and labels of a Placement that were meant for Berth but have no effect, such as a misspelt one.

use berth_scheduler::{IneffectiveKey, ineffective_keys};
use serde::Deserialize;

use super::mistake::{Mistake, Topic};
use crate::input::Document;

pub fn annotations(placement: &Document) -> Vec<Mistake> {
    let metadata = Deserialize::deserialize(&placement.object["metadata"]).unwrap_or_default();
    let mistake = |IneffectiveKey { field, key, message }| {
        Mistake::new(Topic::Annotation, placement, vec!["metadata".into(), field.into(), key.into()], &message)
    };
    ineffective_keys(&metadata).map(mistake).collect()
}
