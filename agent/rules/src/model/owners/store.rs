//! The summaries of the objects that declare where pods run, and of those that lead from a pod to such an object.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use berth_crds::kind::Kind;

use crate::model::maps::{Labels, Namespaced};
use crate::model::owners::declaration::Declaration;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct OwnerFacts {
    pub declaration: Declaration,
    /// Names of the objects that this one points to.
    pub links: Vec<String>,
}

/// The summary of one of a product's objects.
#[derive(Debug, PartialEq)]
pub(crate) struct OwnerObject {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    pub facts: OwnerFacts,
}

impl fmt::Display for OwnerObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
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

    pub(super) fn within<'a>(
        &'a self,
        kind: &Kind,
        namespace: &str,
    ) -> impl Iterator<Item = &'a Arc<OwnerObject>> + use<'a> {
        self.0.get(kind.kind).and_then(|namespaces| namespaces.get(namespace)).into_iter().flat_map(BTreeMap::values)
    }
}
