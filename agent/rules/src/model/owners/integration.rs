//! What Berth must know about a product in order to follow its declarations.

use std::sync::Arc;

use berth_crds::kind::Kind;
use k8s_openapi::api::core::v1 as core;
use serde_json::Value;

use crate::model::namespace::Namespace;
use crate::model::owners::store::{OwnerFacts, OwnerObject, Owners};
use crate::model::pod::Pod;

/// How Berth reads a product whose objects declare where pods run.
#[derive(Debug)]
pub(crate) struct OwnerIntegration {
    /// Its key in a policy's target.
    pub key: &'static str,
    /// The kind that holds the declaration, and the kinds that lead from a pod to it.
    pub kinds: &'static [Kind],
    pub pod_location: PodLocation,
    /// Reads an object of one of these kinds.
    pub read: fn(&Kind, &Value) -> OwnerFacts,
    /// The owners whose pods run in the namespace.
    pub owners_for: for<'a> fn(&'a Owners, &Namespace) -> Vec<&'a Arc<OwnerObject>>,
    /// Whether the namespace may hold pods of an owner.
    pub may_have_pods_in: fn(&Owners, &Namespace) -> bool,
    /// The owner of a pod, if it has one.
    pub owner_of: for<'a> fn(&'a Owners, &Pod, &Namespace) -> Option<&'a Arc<OwnerObject>>,
    /// What to read from the API server to find the owner of a new pod. The list is empty if the pod cannot have one.
    pub lookups: fn(&Owners, &core::Pod, &Namespace) -> Vec<OwnerLookup>,
}

impl PartialEq for OwnerIntegration {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

/// Where an owner's pods run. This lets the API server select them for the webhook before Berth has seen the owner.
#[derive(Debug, Clone, Copy)]
pub(crate) enum PodLocation {
    /// The pods have a namespace to themselves, which has this label.
    DedicatedNamespace { label: &'static str, value: &'static str },
    /// The pods run in the owner's namespace, and have this annotation.
    OwnerNamespace { annotation: &'static str },
}

/// A list request to the API server. It is limited to one namespace and one name, where those are given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OwnerLookup {
    pub kind: &'static Kind,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

/// The text in `value`, unless that is absent or empty.
pub(crate) fn non_empty_text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}
