//! The webhook's answer: a JSON Patch that steers one new pod.
//!
//! The patch writes only the fields that change, so whatever this version does not know of a pod survives.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchOperation};
use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};

use crate::steer::Subject;
use crate::{Cluster, Constraints, Namespace, PLACED_BY, Policies, Summariser, UNSTEERED};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// How to change `new`, a pod being created in `namespace`. `None` leaves it as it is.
pub fn admit(cluster: &Cluster, policies: &Policies, namespace: &Namespace, new: &core::Pod) -> Option<Patch> {
    let mut pod = Summariser::default().summarise(new)?;
    pod.namespace = namespace.name.clone().into();
    if pod.node.is_some() || cluster.protects(namespace) {
        return None;
    }
    let (policy, intent) = policies.governing(&pod, namespace)?;
    let steered = Subject { cluster, namespace, pod: &pod, intent }.steer(&pod.constraints).ok()?;

    let mut edits = Edits::default();
    edits.constraints(new.spec.as_ref()?, &pod.constraints, &steered);
    let annotations = new.metadata.annotations.as_ref();
    let annotation = |key| annotations?.get(key);
    let mut notes = Vec::new();
    if annotation(PLACED_BY) != Some(&policy.id.to_string()) {
        notes.push((PLACED_BY, policy.id.to_string()));
    }
    if steered != *pod.constraints && annotation(UNSTEERED).is_none() {
        notes.push((UNSTEERED, json!(pod.constraints).to_string()));
    }
    if annotations.is_none() {
        edits.add(&["metadata", "annotations"], json!({}));
    }
    notes.into_iter().for_each(|(key, value)| edits.add(&["metadata", "annotations", key], value.into()));
    (!edits.0.is_empty()).then_some(Patch(edits.0))
}

#[derive(Default)]
struct Edits(Vec<PatchOperation>);

impl Edits {
    fn constraints(&mut self, spec: &core::PodSpec, own: &Constraints, steered: &Constraints) {
        if steered.node_selector != own.node_selector {
            self.add(&["spec", "nodeSelector"], json!(steered.node_selector));
        }
        self.append(&["spec", "tolerations"], &own.tolerations, &steered.tolerations);
        if steered.required == own.required && steered.preferred == own.preferred {
            return;
        }
        if spec.affinity.is_none() {
            self.add(&["spec", "affinity"], json!({}));
        }
        if spec.affinity.as_ref().is_none_or(|affinity| affinity.node_affinity.is_none()) {
            self.add(&["spec", "affinity", "nodeAffinity"], json!({}));
        }
        if steered.required != own.required {
            self.add(&["spec", "affinity", "nodeAffinity", REQUIRED], json!({"nodeSelectorTerms": steered.required}));
        }
        self.append(&["spec", "affinity", "nodeAffinity", PREFERRED], &own.preferred, &steered.preferred);
    }

    /// Grows the list at `path` from `own` to `all`, which starts with `own`.
    fn append<T: serde::Serialize>(&mut self, path: &[&str], own: &[T], all: &[T]) {
        if own.is_empty() && !all.is_empty() {
            return self.add(path, json!(all));
        }
        all.iter().skip(own.len()).for_each(|item| self.add(&[path, &["-"]].concat(), json!(item)));
    }

    fn add(&mut self, path: &[&str], value: Value) {
        self.0.push(PatchOperation::Add(AddOperation { path: PointerBuf::from_tokens(path.iter().copied()), value }));
    }
}
