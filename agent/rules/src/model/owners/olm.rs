//! Operator Lifecycle Manager: a Subscription's declaration applies to the Deployments that its ClusterServiceVersion
//! lists.
//!
//! It does not apply to operands, catalog pods or unpack Jobs.

use std::sync::Arc;

use berth_crds::kind::Kind;
use k8s_openapi::api::core::v1::{self as core, Affinity};
use serde_json::Value;

use crate::model::namespace::Namespace;
use crate::model::owners::declaration::Declaration;
use crate::model::owners::integration::{OwnerIntegration, OwnerLookup, PodLocation, non_empty_text};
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
const POD_ANNOTATION: &str = "olm.operatorNamespace";

pub(super) static INTEGRATION: OwnerIntegration = OwnerIntegration {
    key: "subscriptions",
    kinds: &[SUBSCRIPTIONS, VERSIONS],
    pod_location: PodLocation::OwnerNamespace { annotation: POD_ANNOTATION },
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
        Ok(Declaration {
            node_selector: config.get("nodeSelector")?,
            tolerations: config.get("tolerations")?.unwrap_or_default(),
            affinity: config.get("affinity")?.map(replaced_parts).unwrap_or_default(),
            ..Declaration::default()
        })
    });
    OwnerFacts {
        declaration,
        links: ["installedCSV", "currentCSV"].iter().filter_map(|field| non_empty_text(&status[field])).collect(),
    }
}

/// To OLM, both `affinity: {}` and `podAntiAffinity: {}` remove all of a pod's affinity.
fn replaced_parts(affinity: Affinity) -> Affinity {
    if affinity != Affinity::default() && affinity.pod_anti_affinity != Some(Default::default()) {
        return affinity;
    }
    Affinity {
        node_affinity: Some(Default::default()),
        pod_affinity: Some(Default::default()),
        pod_anti_affinity: Some(Default::default()),
    }
}

fn may_have_pods_in(owners: &Owners, namespace: &Namespace) -> bool {
    owners.within(&SUBSCRIPTIONS, &namespace.name).next().is_some()
}

fn owner_of<'a>(owners: &'a Owners, pod: &Pod, namespace: &Namespace) -> Option<&'a Arc<OwnerObject>> {
    let deployment = pod.deployment()?;
    let lists_deployment = |name: &String| {
        let version = owners.get(&VERSIONS, &namespace.name, name);
        version.is_some_and(|version| version.facts.links.iter().any(|listed| listed == deployment))
    };
    // A Subscription that has the version installed wins over one that is still installing it.
    let subscriptions = owners.within(&SUBSCRIPTIONS, &namespace.name);
    let ranked = subscriptions
        .filter_map(|subscription| Some((subscription.facts.links.iter().position(lists_deployment)?, subscription)));
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, subscription)| subscription)
}

fn lookups(owners: &Owners, new: &core::Pod, namespace: &Namespace) -> Vec<OwnerLookup> {
    let metadata = &new.metadata;
    let marked = metadata.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(POD_ANNOTATION));
    let installed = |subscription: &Arc<OwnerObject>| {
        subscription.facts.links.iter().any(|version| owners.get(&VERSIONS, &namespace.name, version).is_some())
    };
    let installing = !owners.within(&SUBSCRIPTIONS, &namespace.name).all(installed);
    let deployed = metadata.owner_references.iter().flatten().any(|owner| owner.kind == "ReplicaSet");
    let kinds = INTEGRATION.kinds.iter().filter(|_| deployed && (marked || installing));
    kinds.map(|kind| OwnerLookup { kind, namespace: Some(namespace.name.clone()), name: None }).collect()
}
