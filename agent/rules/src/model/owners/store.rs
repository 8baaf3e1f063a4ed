//! The summaries of the objects that declare where pods run, and of those that lead from a pod to such an object.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use berth_crds::key::ObjectKey;
use berth_crds::kind::Kind;

use crate::model::maps::{Labels, Namespaced};
use crate::model::owners::declaration::Declaration;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct OwnerFacts {
    pub declaration: Declaration,
    /// Names of the objects that this one points to.
    pub links: Vec<String>,
    /// The owners that this one stands for, if a pod could be that of any of them.
    pub group: Vec<Arc<OwnerObject>>,
    /// The name that a HostedCluster's annotation gives its ManagedCluster.
    pub managed_cluster: Option<String>,
    pub size_class: Option<SizeClass>,
    /// The namespace of a Subscription's catalog.
    pub source_namespace: Option<String>,
    /// Why a Subscription has installed nothing yet, in OLM's words.
    pub waiting_for: Option<String>,
}

/// The size of the nodes on which a HostedCluster's request-serving pods belong.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SizeClass {
    pub name: String,
    /// Whether HyperShift selects those nodes by their size, so that one without a size is wrong too.
    pub is_required: bool,
}

/// The summary of one of a product's objects.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct OwnerObject {
    pub kind: &'static str,
    /// It is empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    pub facts: OwnerFacts,
}

impl OwnerObject {
    /// The owners that this one stands for. Usually that is itself alone.
    pub fn members(&self) -> impl Iterator<Item = &Self> {
        self.facts.group.iter().map(Arc::as_ref).chain(self.facts.group.is_empty().then_some(self))
    }
}

impl fmt::Display for OwnerObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, ObjectKey::new(&self.namespace, &self.name))
    }
}

/// The objects of all products in one cluster. A clone shares them, so it is cheap.
#[derive(Debug, Clone, Default)]
pub struct Owners(pub(super) BTreeMap<&'static str, Namespaced<Arc<OwnerObject>>>);

impl Owners {
    pub fn forget(&mut self, kind: &Kind) {
        self.0.remove(kind.kind);
    }

    pub(super) fn get(&self, kind: &Kind, namespace: &str, name: &str) -> Option<&Arc<OwnerObject>> {
        self.0.get(kind.kind)?.get(namespace)?.get(name)
    }

    pub(super) fn all<'a>(&'a self, kind: &Kind) -> impl Iterator<Item = &'a Arc<OwnerObject>> + use<'a> {
        self.0.get(kind.kind).into_iter().flat_map(BTreeMap::values).flat_map(BTreeMap::values)
    }

    pub(super) fn within<'a>(
        &'a self,
        kind: &Kind,
        namespace: &str,
    ) -> impl Iterator<Item = &'a Arc<OwnerObject>> + use<'a> {
        self.0.get(kind.kind).and_then(|namespaces| namespaces.get(namespace)).into_iter().flat_map(BTreeMap::values)
    }
}
