//! Operator Lifecycle Manager: a Subscription's declaration applies to the Deployments that its ClusterServiceVersion
//! lists.
//!
//! It does not apply to operands, catalog pods or unpack Jobs.

use std::sync::Arc;

use berth_crds::kind::Kind;
use berth_crds::names::clip;
use k8s_openapi::api::core::v1::{self as core, Affinity};
use serde_json::Value;

use crate::model::namespace::Namespace;
use crate::model::owners::declaration::Declaration;
use crate::model::owners::integration::{OwnerIntegration, OwnerLookup, PodLocation, PodMark, non_empty_text};
use crate::model::owners::store::{OwnerFacts, OwnerObject, Owners};
use crate::model::pod::Pod;

const SUBSCRIPTIONS: Kind = Kind::new("operators.coreos.com", "v1alpha1", "Subscription", "subscriptions");
/// OLM copies a ClusterServiceVersion into every namespace that its operator serves. The copies are large and own
/// nothing.
const VERSIONS: Kind = Kind {
    kind: "ClusterServiceVersion",
    plural: "clusterserviceversions",
    labels: "!olm.copiedFrom",
    ..SUBSCRIPTIONS
};
/// OLM puts this annotation on every operator's pods.
pub(super) const POD_ANNOTATION: &str = "olm.operatorNamespace";

pub(crate) static INTEGRATION: OwnerIntegration = OwnerIntegration {
    matched_by: |target| target.subscriptions.clone(),
    kinds: &[SUBSCRIPTIONS, VERSIONS],
    pod_location: PodLocation::OwnerNamespace(PodMark::Annotation(POD_ANNOTATION)),
    best_effort: false,
    remedy: None,
    read,
    owners_for: |owners, namespace| owners.within(&SUBSCRIPTIONS, &namespace.name).collect(),
    may_have_pods_in,
    owner_of,
    lookups,
};

/// A Subscription links to its installed ClusterServiceVersion, and then to the one that is being installed. A
/// ClusterServiceVersion links to its Deployments.
fn read(kind: &Kind, object: &Value) -> OwnerFacts {
    let spec = &object["spec"];
    let status = &object["status"];
    if *kind == VERSIONS {
        let copied = status["reason"] == "Copied" || object["metadata"]["labels"]["olm.copiedFrom"].is_string();
        let deployments = spec["install"]["spec"]["deployments"].as_array().filter(|_| !copied);
        let links =
            deployments.into_iter().flatten().filter_map(|deployment| non_empty_text(&deployment["name"])).collect();
        return OwnerFacts { links, ..OwnerFacts::default() };
    }
    let declaration = Declaration::read(&spec["config"], "spec.config", |config| {
        let affinity = config.get("affinity")?.map(replaced_parts).unwrap_or_default();
        Ok(Declaration { affinity, ..Declaration::as_in_a_pod(config)? })
    });
    let links: Vec<_> =
        ["installedCSV", "currentCSV"].iter().filter_map(|field| non_empty_text(&status[field])).collect();
    OwnerFacts {
        declaration,
        source_namespace: non_empty_text(&spec["sourceNamespace"]),
        waiting_for: waiting_for(status).filter(|_| links.is_empty()),
        links,
        ..OwnerFacts::default()
    }
}

/// The first condition that is true. Each type of a Subscription's conditions stands for a failure or a wait.
fn waiting_for(status: &Value) -> Option<String> {
    let condition = status["conditions"].as_array()?.iter().find(|condition| condition["status"] == "True")?;
    let parts = Vec::from_iter(["type", "message"].iter().filter_map(|field| non_empty_text(&condition[field])));
    Some(clip(&parts.join(": "), 300))
}

/// To OLM, both `affinity: {}` and `podAntiAffinity: {}` remove all of a pod's affinity.
fn replaced_parts(affinity: Affinity) -> Affinity {
    if affinity != Affinity::default() && affinity.pod_anti_affinity != Some(Default::default()) {
        return affinity;
    }
    no_affinity()
}

/// A declared affinity that removes each part of a pod's own.
pub(super) fn no_affinity() -> Affinity {
    Affinity {
        node_affinity: Some(Default::default()),
        pod_affinity: Some(Default::default()),
        pod_anti_affinity: Some(Default::default()),
    }
}

fn may_have_pods_in(owners: &Owners, namespace: &Namespace) -> bool {
    owners.within(&SUBSCRIPTIONS, &namespace.name).next().is_some()
}

fn owner_of(owners: &Owners, pod: &Pod, namespace: &Namespace) -> Option<Arc<OwnerObject>> {
    let deployment = pod.deployment()?;
    let lists_deployment = |name: &String| {
        let version = owners.get(&VERSIONS, &namespace.name, name);
        version.is_some_and(|version| version.facts.links.iter().any(|listed| listed == deployment))
    };
    // A Subscription that has the version installed wins over one that is still installing it.
    let subscriptions = owners.within(&SUBSCRIPTIONS, &namespace.name);
    let ranked = subscriptions
        .filter_map(|subscription| Some((subscription.facts.links.iter().position(lists_deployment)?, subscription)));
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, subscription)| subscription.clone())
}

fn lookups(owners: &Owners, new: &core::Pod, namespace: &Namespace) -> Vec<OwnerLookup> {
    let installed = |subscription: &Arc<OwnerObject>| {
        subscription.facts.links.iter().any(|version| owners.get(&VERSIONS, &namespace.name, version).is_some())
    };
    let installing = !owners.within(&SUBSCRIPTIONS, &namespace.name).all(installed);
    let deployed = new.metadata.owner_references.iter().flatten().any(|owner| owner.kind == "ReplicaSet");
    let kinds = INTEGRATION.kinds.iter().filter(|_| deployed && (has_pod_annotation(new) || installing));
    kinds.map(|kind| OwnerLookup::within(kind, namespace)).collect()
}

pub(super) fn has_pod_annotation(new: &core::Pod) -> bool {
    new.metadata.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(POD_ANNOTATION))
}

pub(crate) fn subscriptions(owners: &Owners) -> impl Iterator<Item = &Arc<OwnerObject>> {
    owners.all(&SUBSCRIPTIONS)
}

/// The namespace's Subscriptions whose status names no ClusterServiceVersion.
pub(crate) fn without_csv<'a>(
    owners: &'a Owners,
    namespace: &Namespace,
) -> impl Iterator<Item = &'a Arc<OwnerObject>> + use<'a> {
    owners.within(&SUBSCRIPTIONS, &namespace.name).filter(|subscription| subscription.facts.links.is_empty())
}

/// Whether the namespace has an operator whose ClusterServiceVersion no Subscription names.
pub(crate) fn has_unclaimed_csv(owners: &Owners, namespace: &Namespace) -> bool {
    let is_claimed = |version: &Arc<OwnerObject>| {
        owners
            .within(&SUBSCRIPTIONS, &namespace.name)
            .any(|subscription| subscription.facts.links.contains(&version.name))
    };
    owners.within(&VERSIONS, &namespace.name).any(|version| !version.facts.links.is_empty() && !is_claimed(version))
}
