//! What Berth must know about a product in order to follow its declarations.

use std::sync::Arc;

use berth_crds::berth::{OwnerMatch, Target};
use berth_crds::kind::Kind;
use berth_crds::names::dns_subdomain;
use k8s_openapi::api::core::v1 as core;
use serde_json::Value;

use crate::model::namespace::Namespace;
use crate::model::owners::store::{OwnerFacts, OwnerObject, Owners};
use crate::model::pod::Pod;

/// How Berth reads a product whose objects declare where pods run.
#[derive(Debug)]
pub(crate) struct OwnerIntegration {
    /// The owners that a policy's target asks for, or `None` if the target is not about these pods.
    pub matched_by: fn(&Target) -> Option<OwnerMatch>,
    /// The kind that holds the declaration, and the kinds that lead from a pod to it.
    pub kinds: &'static [Kind],
    pub pod_location: PodLocation,
    /// Whether the pods are short-lived helpers, for which a wrong node is better than a wait. They are steered only if a
    /// node has room now, and never fail closed.
    pub best_effort: bool,
    /// How to fix a pod that lacks the declaration without Berth, if that is not by correcting its controller.
    pub remedy: Option<&'static str>,
    /// Reads an object of one of these kinds.
    pub read: fn(&Kind, &Value) -> OwnerFacts,
    /// The owners whose pods run in the namespace.
    pub owners_for: for<'a> fn(&'a Owners, &Namespace) -> Vec<&'a Arc<OwnerObject>>,
    /// Whether the namespace may hold pods of an owner.
    pub may_have_pods_in: fn(&Owners, &Namespace) -> bool,
    /// The owner of a pod, if it has one.
    pub owner_of: fn(&Owners, &Pod, &Namespace) -> Option<Arc<OwnerObject>>,
    /// What to read from the API server to find the owner of a new pod. The list is empty if the pod cannot have one.
    pub lookups: fn(&Owners, &core::Pod, &Namespace) -> Vec<OwnerLookup>,
}

impl PartialEq for OwnerIntegration {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// Where an owner's pods run. This lets the API server select them for the webhook before Berth has seen the owner.
#[derive(Debug, Clone, Copy)]
pub(crate) enum PodLocation {
    /// The pods have a namespace to themselves, which has this label. With `None`, its value may be any.
    DedicatedNamespace { label: &'static str, value: Option<&'static str> },
    /// The pods run in the owner's namespace, beside others that lack this mark.
    OwnerNamespace(PodMark),
}

/// The key of a label or an annotation that a product puts on its pods.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PodMark {
    Annotation(&'static str),
    Label(&'static str),
}

/// A list request to the API server. It is limited to one namespace and one name, where those are given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OwnerLookup {
    pub kind: &'static Kind,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl OwnerLookup {
    pub(super) fn all(kind: &'static Kind) -> Self {
        Self { kind, namespace: None, name: None }
    }

    pub(super) fn within(kind: &'static Kind, namespace: &Namespace) -> Self {
        Self { namespace: Some(namespace.name.clone()), ..Self::all(kind) }
    }

    pub(super) fn named(kind: &'static Kind, namespace: &Namespace, name: &str) -> Self {
        Self { name: Some(name.into()), ..Self::within(kind, namespace) }
    }
}

/// The value of a new pod's label, unless that is absent or empty.
///
/// The API server validates a pod only after admission, so a value that is no object's name counts as absent too.
pub(super) fn label<'a>(new: &'a core::Pod, key: &str) -> Option<&'a str> {
    new.metadata.labels.as_ref()?.get(key).map(String::as_str).filter(|name| dns_subdomain(name).is_ok())
}

/// The text in `value`, unless that is absent or empty.
pub(crate) fn non_empty_text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}
