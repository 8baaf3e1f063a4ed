//! OLM v1: a ClusterExtension's declaration applies to the Deployments that it has installed in its `spec.namespace`.
//!
//! There is no ClusterServiceVersion. Labels on each Deployment, and not on its pods, name the ClusterExtension.

use std::sync::Arc;

use berth_crds::kind::Kind;
use k8s_openapi::api::core::v1::{self as core, Affinity};
use serde_json::Value;

use crate::model::namespace::Namespace;
use crate::model::owners::declaration::Declaration;
use crate::model::owners::integration::{OwnerIntegration, OwnerLookup, PodLocation, PodMark, non_empty_text};
use crate::model::owners::olm::{POD_ANNOTATION, has_pod_annotation, no_affinity};
use crate::model::owners::store::{OwnerFacts, OwnerObject, Owners};
use crate::model::pod::Pod;

pub(super) const EXTENSIONS: Kind =
    Kind::new("olm.operatorframework.io", "v1", "ClusterExtension", "clusterextensions");
const DEPLOYMENTS: Kind = Kind {
    labels: "olm.operatorframework.io/owner-kind=ClusterExtension",
    ..Kind::new("apps", "v1", "Deployment", "deployments")
};

pub(super) static INTEGRATION: OwnerIntegration = OwnerIntegration {
    matched_by: |target| target.cluster_extensions.clone(),
    kinds: &[EXTENSIONS, DEPLOYMENTS],
    pod_location: PodLocation::OwnerNamespace(PodMark::Annotation(POD_ANNOTATION)),
    best_effort: false,
    remedy: Some(
        "check the ClusterExtension's conditions, and that OLM has the feature gate DeploymentConfig; \
         or let a NodePlacement correct each new pod",
    ),
    read,
    owners_for: |owners, namespace| installed_in(owners, namespace).collect(),
    may_have_pods_in: |owners, namespace| installed_in(owners, namespace).next().is_some(),
    owner_of,
    lookups,
};

/// A Deployment links to its ClusterExtension, and that links to the namespace that it installs into.
fn read(kind: &Kind, object: &Value) -> OwnerFacts {
    if *kind == DEPLOYMENTS {
        let labels = &object["metadata"]["labels"];
        let is_installed = labels["olm.operatorframework.io/owner-kind"] == EXTENSIONS.kind;
        let extension = non_empty_text(&labels["olm.operatorframework.io/owner-name"]).filter(|_| is_installed);
        return OwnerFacts { links: extension.into_iter().collect(), ..OwnerFacts::default() };
    }
    let spec = &object["spec"];
    let config = &spec["config"]["inline"]["deploymentConfig"];
    let declaration = Declaration::read(config, "spec.config.inline.deploymentConfig", |config| {
        let affinity = config.get("affinity")?.map(replaced_parts).unwrap_or_default();
        Ok(Declaration { affinity, ..Declaration::as_in_a_pod(config)? })
    });
    OwnerFacts { declaration, links: non_empty_text(&spec["namespace"]).into_iter().collect(), ..OwnerFacts::default() }
}

/// `affinity: {}` removes all of a pod's affinity. A required node affinity without terms counts as absent, although no
/// pod could have one.
fn replaced_parts(mut affinity: Affinity) -> Affinity {
    if affinity == Affinity::default() {
        return no_affinity();
    }
    if let Some(nodes) = &mut affinity.node_affinity {
        let required = &mut nodes.required_during_scheduling_ignored_during_execution;
        required.take_if(|required| required.node_selector_terms.is_empty());
    }
    affinity
}

fn installed_in<'a>(owners: &'a Owners, namespace: &Namespace) -> impl Iterator<Item = &'a Arc<OwnerObject>> {
    owners.within(&EXTENSIONS, "").filter(|extension| extension.facts.links.contains(&namespace.name))
}

fn owner_of(owners: &Owners, pod: &Pod, namespace: &Namespace) -> Option<Arc<OwnerObject>> {
    let deployment = owners.get(&DEPLOYMENTS, &namespace.name, pod.deployment()?)?;
    // Anyone can label a Deployment, so the label counts only in the extension's own namespace.
    let extension = owners.get(&EXTENSIONS, "", deployment.facts.links.first()?)?;
    extension.facts.links.contains(&namespace.name).then(|| extension.clone())
}

fn lookups(_: &Owners, new: &core::Pod, namespace: &Namespace) -> Vec<OwnerLookup> {
    if !has_pod_annotation(new) {
        return Vec::new();
    }
    vec![OwnerLookup::within(&DEPLOYMENTS, namespace), OwnerLookup::all(&EXTENSIONS)]
}
