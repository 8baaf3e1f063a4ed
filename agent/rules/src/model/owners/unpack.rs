//! OLM's unpack Jobs, which extract an operator's bundle before it is installed.
//!
//! Such a Job runs in its CatalogSource's namespace, and OLM has no field that places it. A pod that stays Pending fails
//! the install, so steering it is best effort.
//!
//! Only a ConfigMap says which CatalogSource a Job is for, and the agent may not read other namespaces' ConfigMaps. So
//! the pod belongs to all CatalogSources of its namespace together, and gets what they have in common.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{self as core, Affinity};

use crate::model::namespace::Namespace;
use crate::model::owners::catalog;
use crate::model::owners::declaration::Declaration;
use crate::model::owners::integration::{OwnerIntegration, OwnerLookup, PodLocation, PodMark, label};
use crate::model::owners::store::{OwnerFacts, OwnerObject, Owners};
use crate::model::pod::{Pod, UNPACK_LABEL};
use crate::model::workload::CATALOGS;

pub(super) static INTEGRATION: OwnerIntegration = OwnerIntegration {
    matched_by: |target| target.catalog_sources.clone(),
    kinds: &[CATALOGS],
    pod_location: PodLocation::OwnerNamespace(PodMark::Label(UNPACK_LABEL)),
    best_effort: true,
    remedy: Some("OLM has no field that places an unpack Job; a NodePlacement with a catalogSources target steers it"),
    read: catalog::read,
    owners_for: |owners, namespace| owners.within(&CATALOGS, &namespace.name).collect(),
    may_have_pods_in: |owners, namespace| owners.within(&CATALOGS, &namespace.name).next().is_some(),
    owner_of,
    lookups,
};

/// The first CatalogSource lends its name to the group.
fn owner_of(owners: &Owners, pod: &Pod, namespace: &Namespace) -> Option<Arc<OwnerObject>> {
    if !pod.unpacks_a_bundle() {
        return None;
    }
    let group = Vec::from_iter(owners.within(&CATALOGS, &namespace.name).cloned());
    let first = OwnerObject::clone(group.first()?);
    let declaration = group.iter().map(|catalog| choice_of_nodes(&catalog.facts.declaration)).reduce(in_common)?;
    Some(Arc::new(OwnerObject { facts: OwnerFacts { declaration, group, ..OwnerFacts::default() }, ..first }))
}

/// Leaves out the pod affinity, which is about the catalog's own pod.
fn choice_of_nodes(declaration: &Declaration) -> Declaration {
    if declaration.invalid.is_some() {
        return Declaration::default();
    }
    Declaration {
        node_selector: declaration.node_selector.clone().filter(|selector| !selector.is_empty()),
        tolerations: declaration.tolerations.clone(),
        affinity: Affinity { node_affinity: declaration.affinity.node_affinity.clone(), ..Affinity::default() },
        ..Declaration::default()
    }
}

fn in_common(mut common: Declaration, other: Declaration) -> Declaration {
    let other_selector = other.node_selector.unwrap_or_default();
    if let Some(selector) = &mut common.node_selector {
        selector.retain(|key, value| other_selector.get(key) == Some(value));
    }
    common.node_selector.take_if(|selector| selector.is_empty());
    common.tolerations.retain(|toleration| other.tolerations.contains(toleration));
    if common.affinity != other.affinity {
        common.affinity = Affinity::default();
    }
    common
}

fn lookups(_: &Owners, new: &core::Pod, namespace: &Namespace) -> Vec<OwnerLookup> {
    Vec::from_iter(label(new, UNPACK_LABEL).map(|_| OwnerLookup::within(&CATALOGS, namespace)))
}
