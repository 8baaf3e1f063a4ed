//! Builds the JSON Patch that steers one new pod.
//!
//! The patch writes only the fields that change, so it keeps the fields of a pod that this version does not know.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation};
use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};

use crate::model::constraints::Constraints;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// The fields of the pod that a patch may touch.
fn editable(core::Pod { metadata, spec, .. }: &core::Pod) -> Value {
    let spec = spec.as_ref().map(
        |spec| json!({"nodeSelector": spec.node_selector, "tolerations": spec.tolerations, "affinity": spec.affinity}),
    );
    let mut pod = json!({"metadata": {"labels": metadata.labels, "annotations": metadata.annotations}, "spec": spec});
    for part in ["metadata", "spec"] {
        if let Some(fields) = pod[part].as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
    }
    pod
}

pub(crate) struct Edits {
    /// The [`editable`] fields, with the operations so far applied.
    pod: Value,
    operations: Vec<PatchOperation>,
}

impl Edits {
    pub fn new(pod: &core::Pod) -> Self {
        Self { pod: editable(pod), operations: Vec::new() }
    }

    /// The patch, or `None` if nothing changes.
    pub fn finish(self) -> Option<Patch> {
        (!self.operations.is_empty()).then_some(Patch(self.operations))
    }

    /// Sets an annotation, or removes it.
    pub fn annotate(&mut self, key: &str, value: Option<String>) {
        self.set(&["metadata", "annotations", key], value.map_or(json!({}), Value::from));
    }

    pub fn constraints(&mut self, own: &Constraints, steered: &Constraints) {
        if own == steered {
            return;
        }
        self.set(&["spec", "nodeSelector"], json!(steered.node_selector));
        self.list(&["spec", "tolerations"], &own.tolerations, &steered.tolerations);
        let required =
            if steered.required.is_empty() { json!({}) } else { json!({"nodeSelectorTerms": steered.required}) };
        self.set(&["spec", "affinity", "nodeAffinity", REQUIRED], required);
        self.list(&["spec", "affinity", "nodeAffinity", PREFERRED], &own.preferred, &steered.preferred);
    }

    /// Turns the list at `path` from `own` into `all`, by appending if that is enough.
    fn list<T: serde::Serialize + PartialEq>(&mut self, path: &[&str], own: &[T], all: &[T]) {
        if !own.is_empty()
            && let Some(added) = all.strip_prefix(own)
        {
            for item in added {
                self.set(&[path, &["-"]].concat(), json!(item));
            }
        } else {
            self.set(path, json!(all));
        }
    }

    /// Writes `value` at `path`, with any parent that is missing. An empty map or list removes the field.
    pub fn set(&mut self, path: &[&str], value: Value) {
        let is_empty = |value: &Value| *value == json!({}) || *value == json!([]);
        let is_unchanged = match self.get(path) {
            Some(old) if !is_empty(old) => *old == value,
            _ => is_empty(&value),
        };
        if is_unchanged {
            return;
        }
        if is_empty(&value) {
            return self.push(PatchOperation::Remove(RemoveOperation { path: pointer(path) }));
        }
        for parent in (1..path.len()).map(|depth| &path[..depth]) {
            if self.get(parent).is_none() {
                self.push(PatchOperation::Add(AddOperation { path: pointer(parent), value: json!({}) }));
            }
        }
        self.push(PatchOperation::Add(AddOperation { path: pointer(path), value }));
    }

    fn get(&self, path: &[&str]) -> Option<&Value> {
        path.iter().try_fold(&self.pod, |value, key| value.get(key))
    }

    fn push(&mut self, operation: PatchOperation) {
        if json_patch::patch(&mut self.pod, std::slice::from_ref(&operation)).is_ok() {
            self.operations.push(operation);
        }
    }
}

fn pointer(path: &[&str]) -> PointerBuf {
    PointerBuf::from_tokens(path.iter().copied())
}
