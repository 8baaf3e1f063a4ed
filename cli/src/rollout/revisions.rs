//! A policy's kept specs, and which of them an undo goes back to.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

/// The fields that say how a spec travels and is kept. No revision holds them.
const PACE: [&str; 2] = ["rollout", "revisionHistoryLimit"];

#[derive(Debug, Serialize)]
pub struct Kept {
    /// The generation that the policy had.
    pub revision: i64,
    /// When it went to every cluster. Absent for a current spec that has not.
    pub released: Option<Timestamp>,
    pub current: bool,
    /// The fields that differ from the revision before.
    pub changed: Vec<String>,
    pub spec: Value,
}

/// The oldest first. Takes each revision's number, time and spec.
pub fn list(mut stored: Vec<(i64, Option<Timestamp>, Value)>, current: &Value, generation: i64) -> Vec<Kept> {
    let current = with_pace_of(current, &Value::Null);
    stored.sort_by_key(|(revision, ..)| *revision);
    if stored.last().is_none_or(|(.., spec)| *spec != current) {
        stored.push((generation, None, current.clone()));
    }
    let mut kept = Vec::<Kept>::new();
    for (revision, released, spec) in stored {
        let changed = kept.last().map(|before| changed_fields(&before.spec, &spec)).unwrap_or_default();
        kept.push(Kept { revision, released, current: spec == current, changed, spec });
    }
    kept
}

pub fn choose(kept: &[Kept], revision: Option<i64>) -> Result<&Kept> {
    let numbers = Vec::from_iter(kept.iter().map(|kept| kept.revision.to_string())).join(", ");
    match revision {
        Some(wanted) => kept
            .iter()
            .find(|kept| kept.revision == wanted)
            .with_context(|| format!("it has no revision {wanted}; use one of {numbers}")),
        None => kept
            .iter()
            .rfind(|kept| !kept.current)
            .context("the hub keeps no earlier spec of it; edit it, or set restore: true to take its moves back"),
    }
}

pub fn with_pace_of(spec: &Value, other: &Value) -> Value {
    let mut fields = spec.as_object().cloned().unwrap_or_default();
    fields.retain(|field, _| !PACE.contains(&field.as_str()));
    fields.extend(PACE.into_iter().filter_map(|field| Some((field.into(), other.get(field)?.clone()))));
    fields.into()
}

pub fn changed_fields(old: &Value, new: &Value) -> Vec<String> {
    let fields =
        BTreeSet::from_iter([old, new].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys()));
    fields.into_iter().filter(|field| old[field] != new[field]).cloned().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_undo_goes_to_the_last_spec_that_differs_and_keeps_the_rollout() {
        let stored =
            || [(4, "Enforce"), (1, "Audit")].map(|(revision, mode)| (revision, None, json!({"mode": mode}))).to_vec();
        let current = |mode| json!({"mode": mode, "rollout": {"type": "ProgressivePerGroup"}});
        let chosen = |mode, revision| choose(&list(stored(), &current(mode), 6), revision).map(|kept| kept.revision);
        assert_eq!(chosen("Evict", None).unwrap(), 4, "an edit that is still on its way");
        assert_eq!(chosen("Enforce", None).unwrap(), 1, "one that has been released");
        assert_eq!(chosen("Evict", Some(1)).unwrap(), 1);
        assert_eq!(chosen("Evict", Some(2)).unwrap_err().to_string(), "it has no revision 2; use one of 1, 4, 6");
        assert!(choose(&list(Vec::new(), &current("Audit"), 1), None).is_err());
        assert_eq!(with_pace_of(&json!({"mode": "Audit"}), &current("Evict")), current("Audit"));
    }
}
