//! The owners that recreate pods, and what one says about itself when it is read just before a move.
//!
//! Pods alone do not show a replica that is missing, an owner that is going away, or a template that has changed.

use berth_crds::berth::{Owner, Risk};
use serde_json::Value;

use crate::{Denial, Labels, Pod};

/// Labels that a StatefulSet gives a new pod beside those of its template.
const MEMBER_LABELS: [&str; 3] =
    ["statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", "controller-revision-hash"];

/// The resource under which the API server serves `owner`, if its kind is known to recreate pods.
pub fn owner_resource(owner: &Owner) -> Option<&'static str> {
    let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
    match (group, owner.kind.as_str()) {
        ("apps", "ReplicaSet") => Some("replicasets"),
        ("apps", "StatefulSet") => Some("statefulsets"),
        ("", "ReplicationController") => Some("replicationcontrollers"),
        ("operators.coreos.com", "CatalogSource") => Some("catalogsources"),
        _ => None,
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Workload {
    pub(crate) gone: bool,
    pub(crate) replicas: u64,
    /// `None` for a kind that does not count its pods.
    pub(crate) ready: Option<u64>,
    pre_bound: bool,
    /// The revision that a StatefulSet gives its new pods.
    revision: Option<String>,
    /// The labels of its template, if it has one.
    labels: Option<Labels>,
}

impl Workload {
    /// `object` is what the API server holds under the owner's name, if anything.
    pub fn read(owner: &Owner, object: Option<&Value>) -> Self {
        let is_owner =
            |it: &&Value| it["metadata"]["uid"] == *owner.uid && it["metadata"]["deletionTimestamp"].is_null();
        let Some(object) = object.filter(is_owner) else { return Self { gone: true, ..Self::default() } };
        let (spec, status) = (&object["spec"], &object["status"]);
        let replicas = spec["replicas"].as_u64();
        Self {
            gone: false,
            replicas: replicas.unwrap_or(1),
            ready: replicas.map(|_| status["readyReplicas"].as_u64().unwrap_or(0)),
            pre_bound: spec["template"]["spec"]["nodeName"].as_str().is_some_and(|name| !name.is_empty()),
            revision: status["updateRevision"].as_str().map(str::to_owned),
            labels: serde_json::from_value(spec["template"]["metadata"]["labels"].clone()).ok(),
        }
    }

    /// `pod`, with the labels that its replacement has when it reaches the webhook.
    pub(crate) fn successor(&self, pod: &Pod) -> Pod {
        let Some(mut labels) = self.labels.clone() else { return pod.clone() };
        labels.extend(MEMBER_LABELS.iter().filter_map(|key| Some((key.to_string(), pod.labels.get(*key)?.clone()))));
        Pod { labels: labels.into(), ..pod.clone() }
    }

    /// Checks that evicting `pod` yields a like pod, and that the others carry the load meanwhile.
    pub(crate) fn permits(&self, pod: &Pod, allow: &[Risk]) -> Result<(), Denial> {
        if self.gone || self.replicas == 0 {
            return Err(Denial::OwnerGone);
        }
        if self.pre_bound {
            return Err(Denial::PreBound);
        }
        if pod.node.is_none() {
            return Ok(());
        }
        if self.revision.as_ref().zip(pod.labels.get("controller-revision-hash")).is_some_and(|(new, own)| new != own) {
            return Err(Denial::OwnerUpdating);
        }
        match self.ready {
            Some(ready) if ready + u64::from(!pod.ready) < self.replicas => {
                Err(Denial::ReplicasNotReady { ready, replicas: self.replicas })
            }
            _ if self.replicas == 1 && !allow.contains(&Risk::SingleReplica) => Err(Denial::LastReplica),
            _ => Ok(()),
        }
    }
}
