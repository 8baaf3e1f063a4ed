//! OLM's catalogs: a CatalogSource's declaration applies to the pod that serves it, and to the pod that polls its image.

use std::sync::Arc;

use berth_crds::kind::Kind;
use k8s_openapi::api::core::v1 as core;
use serde_json::Value;

use crate::model::namespace::Namespace;
use crate::model::owners::declaration::Declaration;
use crate::model::owners::integration::{OwnerIntegration, OwnerLookup, PodLocation, PodMark, label};
use crate::model::owners::store::{OwnerFacts, OwnerObject, Owners};
use crate::model::pod::{CATALOG_POLL, Pod};
use crate::model::workload::CATALOGS;

/// Every catalog pod has this label. It names the CatalogSource on the serving pod, and is empty on a polling pod.
const CATALOG_LABEL: &str = "olm.catalogSource";

pub(super) static INTEGRATION: OwnerIntegration = OwnerIntegration {
    matched_by: |target| target.catalog_sources.clone(),
    kinds: &[CATALOGS],
    pod_location: PodLocation::OwnerNamespace(PodMark::Label(CATALOG_LABEL)),
    best_effort: false,
    remedy: Some("delete the pod, so that OLM creates one from spec.grpcPodConfig"),
    read,
    owners_for: |owners, namespace| owners.within(&CATALOGS, &namespace.name).collect(),
    may_have_pods_in: |owners, namespace| owners.within(&CATALOGS, &namespace.name).next().is_some(),
    owner_of,
    lookups,
};

pub(super) fn read(_: &Kind, object: &Value) -> OwnerFacts {
    let config = &object["spec"]["grpcPodConfig"];
    OwnerFacts {
        declaration: Declaration::read(config, "spec.grpcPodConfig", Declaration::as_in_a_pod),
        ..OwnerFacts::default()
    }
}

fn owner_of(owners: &Owners, pod: &Pod, namespace: &Namespace) -> Option<Arc<OwnerObject>> {
    let name = match &pod.owner {
        Some(owner) => Some(owner.name.as_str()).filter(|_| owner.kind == CATALOGS.kind),
        // The summary of a polling pod has no owner, so that the pod does not count as a replica.
        None => {
            [CATALOG_LABEL, CATALOG_POLL].iter().find_map(|key| pod.labels.get(key).filter(|name| !name.is_empty()))
        }
    };
    owners.get(&CATALOGS, &namespace.name, name?).cloned()
}

fn lookups(_: &Owners, new: &core::Pod, namespace: &Namespace) -> Vec<OwnerLookup> {
    let name = label(new, CATALOG_LABEL).or_else(|| label(new, CATALOG_POLL));
    Vec::from_iter(name.map(|name| OwnerLookup::named(&CATALOGS, namespace, name)))
}
