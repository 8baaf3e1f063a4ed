//! The webhook's answer: a JSON Patch that steers one new pod.
//!
//! The patch writes only the fields that change, so whatever this version does not know of a pod survives.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation};
use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};

use crate::steer::Subject;
use crate::{Cluster, Constraints, Namespace, Owners, PLACED_BY, Policies, Summariser, UNSTEERED};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// How to change `new`, a pod being created in `namespace`. `None` leaves it as it is.
pub fn admit(cluster: &Cluster, policies: &Policies, namespace: &Namespace, new: &core::Pod) -> Option<Patch> {
    admit_with(&cluster.owners, cluster, policies, namespace, new)
}

/// Like [`admit`], with `owners` that are fresher than the cluster's.
pub fn admit_with(
    owners: &Owners,
    cluster: &Cluster,
    policies: &Policies,
    namespace: &Namespace,
    new: &core::Pod,
) -> Option<Patch> {
    let mut pod = Summariser::default().summarise(new)?;
    pod.namespace = namespace.name.clone().into();
    if pod.node.is_some() || cluster.protects(namespace) {
        return None;
    }
    let (policy, intent) = policies.governing(&pod, namespace, &owners.declarers(cluster, &pod, namespace))?;
    let steered = Subject { cluster, namespace, pod: &pod, intent: &intent }.steer(&pod.constraints).ok()?;

    let mut edits = Edits { pod: editable(new), operations: Vec::new() };
    edits.constraints(&pod.constraints, &steered);
    if let Some(declared) = intent.declared() {
        let affinity = json!(declared.affinity);
        for part in ["podAffinity", "podAntiAffinity"].into_iter().filter(|part| affinity[part].is_object()) {
            edits.set(&["spec", "affinity", part], affinity[part].clone());
        }
    }
    intent.missing_labels(&pod).for_each(|(key, value)| edits.set(&["metadata", "labels", key], json!(value)));
    edits.set(&["metadata", "annotations", PLACED_BY], json!(policy.id.to_string()));
    if steered != *pod.constraints && edits.get(&["metadata", "annotations", UNSTEERED]).is_none() {
        edits.set(&["metadata", "annotations", UNSTEERED], json!(pod.constraints).to_string().into());
    }
    (!edits.operations.is_empty()).then_some(Patch(edits.operations))
}

/// The fields of the pod that a patch may touch.
fn editable(core::Pod { metadata, spec, .. }: &core::Pod) -> Value {
    let spec = spec
        .as_ref()
        .map(|it| json!({"nodeSelector": it.node_selector, "tolerations": it.tolerations, "affinity": it.affinity}));
    let mut pod = json!({"metadata": {"labels": metadata.labels, "annotations": metadata.annotations}, "spec": spec});
    for part in ["metadata", "spec"] {
        pod[part].as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    }
    pod
}

struct Edits {
    /// The [`editable`] fields as the operations so far leave them.
    pod: Value,
    operations: Vec<PatchOperation>,
}

impl Edits {
    fn constraints(&mut self, own: &Constraints, steered: &Constraints) {
        self.set(&["spec", "nodeSelector"], json!(steered.node_selector));
        self.list(&["spec", "tolerations"], &own.tolerations, &steered.tolerations);
        let required = Some(&steered.required).filter(|terms| !terms.is_empty());
        let required = required.map_or(json!({}), |terms| json!({"nodeSelectorTerms": terms}));
        self.set(&["spec", "affinity", "nodeAffinity", REQUIRED], required);
        self.list(&["spec", "affinity", "nodeAffinity", PREFERRED], &own.preferred, &steered.preferred);
    }

    /// Turns the list at `path` from `own` into `all`, by appending if that is enough.
    fn list<T: serde::Serialize + PartialEq>(&mut self, path: &[&str], own: &[T], all: &[T]) {
        match all.strip_prefix(own).filter(|_| !own.is_empty()) {
            Some(added) => added.iter().for_each(|item| self.set(&[path, &["-"]].concat(), json!(item))),
            None => self.set(path, json!(all)),
        }
    }

    /// Writes `value` at `path`, with any parent that is missing. An empty map or list removes the field.
    fn set(&mut self, path: &[&str], value: Value) {
        let is_empty = |value: &Value| *value == json!({}) || *value == json!([]);
        if self.get(path).filter(|old| !is_empty(old)) == Some(&value).filter(|new| !is_empty(new)) {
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
