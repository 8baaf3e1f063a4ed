//! One write to one object. It changes the labels, the taints and their records together.

use std::collections::BTreeMap;
use std::fmt;

use berth_crds::berth::LabelTarget;
use serde::Serialize;
use serde_json::{Value, json};

use crate::field::{Field, ListedTaint, taint_of};
use crate::record::Record;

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

/// The new value of each key that changes. `None` removes it.
pub type Changes = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub target: Target,
    pub labels: Changes,
    pub taints: Changes,
    /// The resource version that the edit was decided from.
    pub version: String,
    /// The records that change.
    pub(crate) records: Vec<(Field, Record)>,
    /// The target's taints before the edit, if any of them changes.
    pub(crate) old_taints: Vec<ListedTaint>,
}

impl Edit {
    /// The edit as a merge patch. It fails if the object has changed since it was read, so it loses no other writer's
    /// label or taint.
    pub fn patch(&self) -> Value {
        let mut patch = json!({"metadata": {"resourceVersion": self.version, "labels": self.labels}});
        for (field, record) in &self.records {
            record.write(*field, &mut patch["metadata"]["annotations"]);
        }
        if !self.taints.is_empty() {
            let kept = self.old_taints.iter().filter(|old| !self.taints.contains_key(&old.id));
            let written = self.taints.iter().filter_map(|(id, value)| Some(json!(taint_of(id, value.as_ref()?))));
            patch["spec"]["taints"] = kept.map(|old| old.entry.clone()).chain(written).collect();
        }
        patch
    }
}
