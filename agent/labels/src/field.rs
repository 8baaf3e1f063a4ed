//! Labels and taints follow the same rules, so both are handled as maps from a key to a value.

use std::fmt;

use berth_crds::berth::NodeTaint;
use serde::Deserialize;
use serde_json::Value;

/// The part of a target that is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Labels,
    /// A Node may have one taint for each key and effect. So in a map, a taint is found under its [`taint_id`].
    Taints,
}

impl fmt::Display for Field {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::Labels { "label" } else { "taint" })
    }
}

/// `key:effect`, as kubectl writes it.
pub fn taint_id(key: &str, effect: &str) -> String {
    format!("{key}:{effect}")
}

/// The key and the effect in a [`taint_id`].
pub fn split_taint_id(id: &str) -> (&str, &str) {
    id.rsplit_once(':').unwrap_or((id, ""))
}

pub fn taint_of(id: &str, value: &str) -> NodeTaint {
    let (key, effect) = split_taint_id(id);
    NodeTaint { key: key.into(), value: value.into(), effect: effect.into() }
}

/// One entry in the list of taints of a Node, a Machine or a template.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Value")]
pub(crate) struct ListedTaint {
    pub id: String,
    /// The entry as it was read. A patch replaces the whole list, and must give the others' entries back unchanged.
    pub entry: Value,
}

impl From<Value> for ListedTaint {
    fn from(entry: Value) -> Self {
        let [key, effect] = ["key", "effect"].map(|field| entry[field].as_str().unwrap_or_default());
        Self { id: taint_id(key, effect), entry }
    }
}

impl ListedTaint {
    pub fn value(&self) -> &str {
        self.entry["value"].as_str().unwrap_or_default()
    }
}
