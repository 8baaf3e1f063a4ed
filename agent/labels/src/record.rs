//! The annotations in which Berth records which labels and taints of a target are its own.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use berth_crds::berth::{LabelSource, validate};
use berth_crds::names;
use berth_rules::Labels;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::field::{Field, taint_of};

impl Field {
    /// The annotation with the keys that Berth may change and remove, separated by commas.
    pub const fn keys_annotation(self) -> &'static str {
        match self {
            Self::Labels => "berth.dev/labels",
            Self::Taints => "berth.dev/taints",
        }
    }

    /// The annotation with a JSON object that gives the origin of each of those keys.
    pub const fn origins_annotation(self) -> &'static str {
        match self {
            Self::Labels => "berth.dev/label-origins",
            Self::Taints => "berth.dev/taint-origins",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub policy: String,
    pub from: LabelSource,
    pub value: String,
    /// Whether the target had it before Berth came. It then goes only when its source drops it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.policy, &self.value).hash(state);
    }
}

/// The labels, or the taints, that Berth owns on one target. A key without an origin was handed to Berth by a person,
/// and any policy may take it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Record(pub BTreeMap<String, Option<Origin>>);

impl Record {
    pub fn read(field: Field, annotations: &Labels) -> Self {
        let origins = annotations.get(field.origins_annotation()).and_then(|text| serde_json::from_str(text).ok());
        let mut origins: BTreeMap<String, Value> = origins.unwrap_or_default();
        let keys = annotations.get(field.keys_annotation()).into_iter().flat_map(|text| text.split(',')).map(str::trim);
        let is_valid = |key: &&str| match field {
            Field::Labels => names::label_key(key).is_ok(),
            Field::Taints => validate::taint(&taint_of(key, "")).is_ok(),
        };
        let keys = BTreeSet::from_iter(keys.filter(is_valid));
        // Each is read by itself, so that one from a newer agent hides no other.
        let mut origin = |key: &str| serde_json::from_value(origins.remove(key)?).ok();
        Self(keys.into_iter().map(|key| (key.to_owned(), origin(key))).collect())
    }

    /// Puts the record into the annotations of a merge patch.
    pub fn write(&self, field: Field, annotations: &mut Value) {
        let keys = Vec::from_iter(self.0.keys().map(String::as_str));
        let origins = BTreeMap::from_iter(self.0.iter().filter_map(|(key, origin)| Some((key, origin.as_ref()?))));
        annotations[field.keys_annotation()] = json!((!keys.is_empty()).then(|| keys.join(",")));
        annotations[field.origins_annotation()] = json!((!origins.is_empty()).then(|| json!(origins).to_string()));
    }

    pub fn origin(&self, key: &str) -> Option<&Origin> {
        self.0.get(key)?.as_ref()
    }
}
