//! The annotations in which Berth records which labels it wrote on a target, and the edit that changes the labels and
//! the record together.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{Hash, Hasher};

use berth_crds::berth::{LabelSource, LabelTarget};
use berth_crds::names;
use berth_rules::Labels;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The keys that Berth may change and remove, separated by commas.
pub const KEYS_ANNOTATION: &str = "berth.dev/labels";
/// A JSON object that gives, for each of those keys, the policy, the kind of source and the value that was written.
pub const ORIGINS_ANNOTATION: &str = "berth.dev/label-origins";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub policy: String,
    pub from: LabelSource,
    pub value: String,
}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.policy, &self.value).hash(state);
    }
}

/// The labels that Berth owns on one target. A key without an origin was handed to Berth by a person, and any policy
/// may take it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct OwnedLabels(pub BTreeMap<String, Option<Origin>>);

impl OwnedLabels {
    pub fn read(annotations: &Labels) -> Self {
        let origins = annotations.get(ORIGINS_ANNOTATION).and_then(|text| serde_json::from_str(text).ok());
        let mut origins: BTreeMap<String, Origin> = origins.unwrap_or_default();
        let keys = annotations.get(KEYS_ANNOTATION).into_iter().flat_map(|text| text.split(',')).map(str::trim);
        let keys = keys.filter(|key| names::label_key(key).is_ok()).collect::<BTreeSet<_>>();
        Self(keys.into_iter().map(|key| (key.to_owned(), origins.remove(key))).collect())
    }

    pub fn origin(&self, key: &str) -> Option<&Origin> {
        self.0.get(key)?.as_ref()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Target {
    pub kind: LabelTarget,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(formatter, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}

/// One write to one object.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Edit {
    #[serde(flatten)]
    pub target: Target,
    /// The new value of each label that changes. `None` removes it.
    pub labels: BTreeMap<String, Option<String>>,
    /// The resource version that the edit was decided from.
    #[serde(skip)]
    pub version: String,
    #[serde(skip)]
    pub(crate) record: OwnedLabels,
}

impl Edit {
    /// The edit as a merge patch. It touches no other writer's key, and fails if the object has changed since it was
    /// read.
    pub fn patch(&self) -> Value {
        let keys = Vec::from_iter(self.record.0.keys().map(String::as_str));
        let origins =
            BTreeMap::from_iter(self.record.0.iter().filter_map(|(key, origin)| Some((key, origin.as_ref()?))));
        let annotations = json!({
            KEYS_ANNOTATION: (!keys.is_empty()).then(|| keys.join(",")),
            ORIGINS_ANNOTATION: (!origins.is_empty()).then(|| json!(origins).to_string()),
        });
        json!({"metadata": {"resourceVersion": self.version, "labels": self.labels, "annotations": annotations}})
    }
}
