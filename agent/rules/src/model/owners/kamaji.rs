//! Kamaji: a TenantControlPlane's declaration applies to the Deployment of the same name.
//!
//! Several control planes and other workloads may share the namespace.

use std::sync::Arc;

use berth_crds::kind::Kind;
use k8s_openapi::api::core::v1 as core;
use serde_json::Value;

use crate::model::namespace::Namespace;
use crate::model::owners::declaration::Declaration;
use crate::model::owners::integration::{OwnerIntegration, OwnerLookup, PodLocation, PodMark, label};
use crate::model::owners::store::{OwnerFacts, OwnerObject, Owners};
use crate::model::pod::Pod;

const CONTROL_PLANES: Kind = Kind::new("kamaji.clastix.io", "v1alpha1", "TenantControlPlane", "tenantcontrolplanes");
/// The Deployment selects its pods by this label. A user can override all the others.
const NAME_LABEL: &str = "kamaji.clastix.io/name";

pub(super) static INTEGRATION: OwnerIntegration = OwnerIntegration {
    matched_by: |target| target.tenant_control_planes.clone(),
    kinds: &[CONTROL_PLANES],
    pod_location: PodLocation::OwnerNamespace(PodMark::Label(NAME_LABEL)),
    best_effort: false,
    remedy: Some(
        "let Kamaji finish its rollout, and check that the TenantControlPlane lacks the annotation \
         kamaji.clastix.io/paused",
    ),
    read,
    owners_for: |owners, namespace| owners.within(&CONTROL_PLANES, &namespace.name).collect(),
    may_have_pods_in: |owners, namespace| owners.within(&CONTROL_PLANES, &namespace.name).next().is_some(),
    owner_of,
    lookups,
};

fn read(_: &Kind, object: &Value) -> OwnerFacts {
    let deployment = &object["spec"]["controlPlane"]["deployment"];
    let mut declaration = Declaration::read(deployment, "spec.controlPlane.deployment", Declaration::as_in_a_pod);
    // Kamaji has no default that an empty selector could clear.
    declaration.node_selector.take_if(|selector| selector.is_empty());
    OwnerFacts { declaration, ..OwnerFacts::default() }
}

fn owner_of(owners: &Owners, pod: &Pod, namespace: &Namespace) -> Option<Arc<OwnerObject>> {
    let name = pod.labels.get(NAME_LABEL).filter(|name| pod.deployment() == Some(*name))?;
    owners.get(&CONTROL_PLANES, &namespace.name, name).cloned()
}

fn lookups(_: &Owners, new: &core::Pod, namespace: &Namespace) -> Vec<OwnerLookup> {
    Vec::from_iter(label(new, NAME_LABEL).map(|name| OwnerLookup::named(&CONTROL_PLANES, namespace, name)))
}
