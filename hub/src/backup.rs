//! What a backup holds. `berth backup` writes it, and `--restore` reads it.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::api::{ApiResource, GroupVersionKind};

pub use crate::fleet::{REVISION_LABEL, pin::SECRET_TYPE as KEY_SECRET_TYPE};

/// The Secret with the CA that agents trust.
pub const CA_SECRET: &str = "berth-ca";

/// Where the objects of one of the hub's CRDs are, if a backup holds them. A report is its agent's to write, and a
/// Preview lasts only minutes.
pub fn resource_of(crd: &Crd) -> Option<ApiResource> {
    let (spec, names) = (&crd.spec, &crd.spec.names);
    let version = GroupVersionKind::gvk(&spec.group, &spec.versions.first()?.name, &names.kind);
    (!["ClusterReport", "Preview"].contains(&&*names.kind))
        .then(|| ApiResource::from_gvk_with_plural(&version, &names.plural))
}
