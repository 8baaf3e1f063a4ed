//! Puts back what a client of API v0.4, v0.5 or v0.7 drops from an object without knowing it.
//!
//! Such a client reads into a struct that lacks the newer fields, and sends that struct back. So a field that is left
//! out is restored, one that is given stands, even if it is empty, and an edit with two readings is refused. What
//! the write shows to be deliberate stands, as it would through v1beta1.

mod intent;
mod ownership;
mod predicates;
mod prioritizers;

use serde_json::{Value, json};

use self::intent::Intent;
use crate::ocm::PlacementSpec;

/// The longest list whose entries are matched up.
pub const MAX_ENTRIES: usize = 500;

/// What an update writes. The API server ignores the rest of the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Spec,
    Status,
}

#[derive(Debug, PartialEq)]
pub struct Guarded {
    pub object: Value,
    /// The paths of the restored fields that are worth a warning.
    pub kept: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum GuardError {
    #[error("cannot tell which of spec.predicates each celSelector belongs to after this edit; use v1beta1")]
    Predicates,
    #[error(
        "cannot tell which score each entry without a name in spec.prioritizerPolicy.configurations stands for after \
         this edit; use v1beta1"
    )]
    Prioritizers,
    #[error("{0} has more than {MAX_ENTRIES} entries, which is too many to match up; use v1beta1")]
    TooLong(&'static str),
    #[error(
        "spec.prioritizerPolicy.configurations[{0}] has a name that its scoreCoordinate contradicts, so the name would \
         have no effect; make them agree, or remove one"
    )]
    Contradiction(usize),
}

/// The object that the sender of `new` meant. Both objects are v1alpha1, with the schema's defaults applied.
///
/// `manager` is the field manager that the request names, or empty.
pub fn guard(old: &Value, new: &Value, part: Part, manager: &str) -> Result<Guarded, GuardError> {
    let intent = Intent::new(old, new, manager);
    let mut update = Guarded { object: new.clone(), kept: Vec::new() };
    match part {
        Part::Spec => {
            let fields =
                ["tolerations", "prioritizerPolicy", "spreadPolicy", "decisionStrategy", "sortBy", "scoreRateLimit"];
            let dropped = Vec::from_iter(fields.into_iter().filter(|field| !intent.means(&["spec", field])));
            update.restore(old, "spec", &dropped, &json!(PlacementSpec::default()));
            // An old controller may apply what it has read, so its traces outweigh an apply, unless it applied the
            // stored predicates itself.
            let has_traces =
                predicates::are_from_old_struct(new) && new["spec"]["predicates"] != old["spec"]["predicates"];
            let is_echo = has_traces && !intent.is_from_tool() && !intent.applied_alone(&["spec", "predicates"]);
            if is_echo || !intent.means(&["spec", "predicates"]) {
                predicates::restore(old, &mut update)?;
            }
            if is_echo
                || prioritizers::has_nameless(new)
                || !intent.means(&["spec", "prioritizerPolicy", "configurations"])
            {
                prioritizers::restore(old, &mut update)?;
            } else {
                prioritizers::accept(old, &mut update)?;
            }
            ownership::restore(old, new, &mut update.object);
        }
        Part::Status if intent.is_from_tool() => {}
        Part::Status => {
            update.restore(old, "status", &["decisionGroups", "lastScoreUpdateTime"], &Value::Null);
            update.restore_scores(old);
        }
    }
    Ok(update)
}

impl Guarded {
    fn restore(&mut self, old: &Value, section: &str, fields: &[&str], defaults: &Value) {
        for &field in fields {
            let was = &old[section][field];
            if !was.is_null() && self.object[section][field].is_null() {
                put(&mut self.object, &[section, field], was.clone());
                if *was != defaults[field] && !is_empty(was) {
                    self.kept.push(format!("{section}.{field}"));
                }
            }
        }
    }

    /// A cluster that stays in a PlacementDecision keeps its score.
    fn restore_scores(&mut self, old: &Value) {
        let scored = entries(&old["status"]["decisions"]).iter().filter(|entry| !entry["score"].is_null());
        let scores: std::collections::HashMap<_, _> =
            scored.map(|entry| (&entry["clusterName"], &entry["score"])).collect();
        let decisions = self.object.pointer_mut("/status/decisions").and_then(Value::as_array_mut);
        let mut restored = false;
        for entry in decisions.into_iter().flatten().filter(|entry| entry["score"].is_null()) {
            if let Some(&score) = scores.get(&entry["clusterName"]) {
                put(entry, &["score"], score.clone());
                restored = true;
            }
        }
        self.kept.extend(restored.then(|| "status.decisions[].score".into()));
    }
}

fn entries(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Whether a value says nothing. Go clients write `{}` for every struct that is not set.
fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
        _ => false,
    }
}

/// A value without what is empty in it.
fn compact(value: &Value) -> Value {
    match value {
        _ if is_empty(value) => Value::Null,
        Value::Array(items) => items.iter().map(compact).collect(),
        Value::Object(fields) => {
            fields.iter().filter(|(_, value)| !is_empty(value)).map(|(key, value)| (key, compact(value))).collect()
        }
        _ => value.clone(),
    }
}

/// Sets a field, and creates the objects on the way to it. Something else in the way is left for validation to refuse.
fn put(target: &mut Value, path: &[&str], value: Value) {
    match path {
        [] => *target = value,
        [field, rest @ ..] if target.is_object() || target.is_null() => put(&mut target[field], rest, value),
        _ => {}
    }
}

/// Which old entry of a list each new one continues.
struct Pairs {
    origins: Vec<Option<usize>>,
    taken: Vec<bool>,
}

impl Pairs {
    fn new(path: &'static str, old: &[Value], new: &[Value]) -> Result<Self, GuardError> {
        if old.len().max(new.len()) > MAX_ENTRIES {
            return Err(GuardError::TooLong(path));
        }
        Ok(Self { origins: vec![None; new.len()], taken: vec![false; old.len()] })
    }

    /// Pairs each free new entry with the first free old one for which `same(old, new)` holds.
    fn join(&mut self, same: impl Fn(usize, usize) -> bool) {
        for (new, origin) in self.origins.iter_mut().enumerate().filter(|(_, origin)| origin.is_none()) {
            *origin = (0..self.taken.len()).find(|&old| !self.taken[old] && same(old, new));
            origin.iter().for_each(|&old| self.taken[old] = true);
        }
    }

    fn joined(&self) -> impl Iterator<Item = (usize, usize)> {
        self.origins.iter().enumerate().filter_map(|(new, &old)| Some((old?, new)))
    }

    fn free_old(&self) -> impl Iterator<Item = usize> {
        (0..self.taken.len()).filter(|&old| !self.taken[old])
    }

    fn free_new(&self) -> impl Iterator<Item = usize> {
        (0..self.origins.len()).filter(|&new| self.origins[new].is_none())
    }
}
